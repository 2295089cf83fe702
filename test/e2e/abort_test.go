package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestAbortBeforeThePointOfNoReturn(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{})
	defer r.alsoInSimulation(abortMidMove)()
	disk := r.diskUID("broker-0")
	r.startWorker()
	r.startWithMovesPaused("--provider", "lab", "--throttle", "1GiB")
	require.Equal(t, []string{"new-0", "new-1", "old-0", "old-1", "old-2"}, r.nodeNames(), "a machine for the surge broker and one for the replacement")

	assert.Contains(t, r.decant(0, "abort", id).stdout.String(), "aborting")
	r.awaitStep(upgrade.StepRemoveSurge)
	r.Redpanda.ResumeMoves()
	status := r.awaitCleanEnd(upgrade.PhaseAborted)
	assert.Equal(t, upgrade.AbortRolledBack, status.Abort)
	assert.Contains(t, r.decant(1, "watch", id).stdout.String(), "aborted before the point of no return")
	assert.Equal(t, disk, r.diskUID("broker-0"))
	assert.Equal(t, []int{0, 1, 2}, r.memberIDs())
	assert.Equal(t, []string{"old-0", "old-1", "old-2"}, r.nodeNames())
	assert.Contains(t, r.decant(1, "abort", id).stderr.String(), "already ended")
}

func TestCancellingTheWorkflowKeepsSomebodyElsesCordon(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	r.shell("kubectl cordon old-0")
	r.startWorker()
	r.startWithMovesPaused()
	r.shell("temporal workflow cancel --workflow-id " + id)
	assert.Equal(t, upgrade.AbortRolledBack, r.awaitPhase(upgrade.PhaseAborted).Abort)
	assert.Equal(t, []string{"old-0 is cordoned"}, r.leftovers())
	assert.False(t, r.Redpanda.Members()[0].Draining)
}

// Redpanda removes the broker while no worker runs, so the workflow still believes that the broker is being emptied.
func TestAbortJustAfterThePointOfNoReturn(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1})
	disk, bootID := r.diskUID("broker-0"), r.node("old-0").Status.NodeInfo.BootID
	worker := r.startWorker()
	r.startWithMovesPaused("--provider", "lab-reboot")
	worker.stop(syscall.SIGTERM)
	restoreAPI := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, "/0/decommission") {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, request)
	})
	r.Redpanda.ResumeMoves()
	r.eventually("the removal", func(context.Context) bool { return !slices.Contains(r.memberIDs(), 0) })

	r.shell("temporal workflow signal --name abort --workflow-id " + id)
	r.startWorker()
	r.awaitStep(upgrade.StepRecall)
	restoreAPI()
	status := r.awaitCleanEnd(upgrade.PhaseAborted)
	assert.Equal(t, upgrade.AbortRolledForward, status.Abort)
	assert.Contains(t, status.Message, "after the point of no return")
	assert.NotEqual(t, disk, r.diskUID("broker-0"))
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
	assert.Equal(t, bootID, r.node("old-0").Status.NodeInfo.BootID, "an abort upgrades no machine")
}

func TestAbortWaitsForADecommissionThatIsInFlight(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	r.Redpanda.PauseMoves()
	late := make(chan func() int, 1)
	fix := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method != http.MethodPut || !strings.HasSuffix(request.URL.Path, "/decommission") {
			next.ServeHTTP(w, request)
			return
		}
		select {
		case late <- r.timeOutAndDelay(w, request, next):
		default:
		}
	})
	waitingWorker := r.withShortStallAfter().withConfig("lateWriteLimit: 1h").startWorker()
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonUnreachable, "504")
	r.decant(0, "abort", id)
	r.awaitWaitingFor("old-0", "a write that got no answer")

	fix()
	require.Equal(t, http.StatusOK, (<-late)())
	waitingWorker.stop(syscall.SIGTERM)
	r.startWorker() // This worker has the default lateWriteLimit, which has already passed.
	assert.Equal(t, upgrade.AbortRolledBack, r.awaitCleanEnd(upgrade.PhaseAborted).Abort)
	assert.False(t, r.Redpanda.Members()[0].Draining)
}

func TestAbortFencesAScaleUpThatGotNoAnswer(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1}).withShortStallAfter()
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/statefulsets/") {
			patch, err := io.ReadAll(request.Body)
			assert.NoError(t, err)
			if bytes.Contains(patch, []byte(`"replicas"`)) {
				w.WriteHeader(http.StatusGatewayTimeout)
				return
			}
			request.Body = io.NopCloser(bytes.NewReader(patch))
		}
		apiServer.ServeHTTP(w, request)
	}).startWorker()
	version := func() string {
		return r.shell("kubectl -n streaming get statefulset broker -o jsonpath={.metadata.resourceVersion}")
	}
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonUnreachable, "statefulsets")
	unanswered := version()
	r.decant(0, "abort", id)
	r.awaitCleanEnd(upgrade.PhaseAborted)
	assert.NotEqual(t, unanswered, version(), "the unanswered patch names a resource version, which must no longer match")
	assert.Len(t, r.brokerPods(), 3)
}

func TestAbortWhileTheSurgeBrokerCannotStart(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1}).withShortStallAfter()
	r.BlockPodStart("broker-3")
	r.startWorker()
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonOverdue, "broker-3")
	r.decant(0, "abort", id, "--wait")
	r.awaitCleanEnd(upgrade.PhaseAborted)
	assert.Equal(t, []string{"broker-0", "broker-1", "broker-2"}, r.brokerPods())
	assert.Empty(t, r.decommissions())
	assert.Zero(t, r.Redpanda.BytesMoved())
}

func TestAbortWaitsForHealthBeforeRemovingAnUnscheduledSurgeBroker(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1}).withShortStallAfter()
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/statefulsets/") {
			_, err := r.Client.CoreV1().Nodes().Patch(request.Context(), "new-0", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
			assert.NoError(t, err)
		}
		apiServer.ServeHTTP(w, request)
	}).startWorker()
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonOverdue, "unschedulable")
	fix := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.URL.Path == "/v1/cluster/health_overview" {
			_, _ = io.WriteString(w, `{"is_healthy":false,"under_replicated_partitions":["kafka/orders/0"]}`)
			return
		}
		next.ServeHTTP(w, request)
	})
	r.decant(0, "abort", id)
	r.awaitBlocker(upgrade.ReasonOverdue, "under-replicated")
	fix()
	r.awaitPhase(upgrade.PhaseAborted)
	assert.Equal(t, []string{"new-0 is cordoned"}, r.leftovers())
	assert.Len(t, r.brokerPods(), 3)
}

func TestAbortKeepsANodeCordonedIfItsRebootRequestGotNoAnswer(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, SpareNodes: 1})
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) }))
	t.Cleanup(silent.Close)
	r = r.withShortStallAfter().withConfig(fmt.Sprintf("providers: {silent: {webhook: {url: %q, action: reboot}}}", silent.URL))
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "silent")
	r.awaitBlocker(upgrade.ReasonUnreachable, "provider silent")
	r.decant(0, "abort", id)
	status := r.awaitPhase(upgrade.PhaseAborted)
	assert.Equal(t, []string{"old-0 is cordoned"}, r.leftovers())
	require.Len(t, status.Notes, 1)
	assert.Contains(t, status.Notes[0], "old-0 stays cordoned")
	assert.Equal(t, "new-0", r.pod("broker-0").Spec.NodeName)
	r.requireCleanAudit()
}

func TestATerminatedChildWorkflowFailsTheUpgradeAndLeavesTheLocks(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1})
	r.startWorker()
	r.startWithMovesPaused()
	require.NoError(t, r.temporal.TerminateWorkflow(t.Context(), id+".node.old-0", "", "terminated by mistake"))
	assert.Contains(t, r.awaitPhase(upgrade.PhaseFailed).Message, "locks are left in place")
	assert.Contains(t, r.brokerPods(), "broker-3")
	assert.Contains(t, r.decant(1, "upgrade", "--nodes", "old-1", "--yes").stderr.String(), "held by upgrade "+id)
}
