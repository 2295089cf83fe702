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
	r := newRedpandaRig(t, lab.Options{})
	defer r.alsoInSimulation(abortMidMove)()
	disk := r.disk("broker-0")
	r.worker()
	r.startPaused("--provider", "lab", "--throttle", "1GiB")
	require.Equal(t, []string{"new-0", "new-1", "old-0", "old-1", "old-2"}, r.nodeNames(), "a machine for the surge broker and one for the replacement")

	assert.Contains(t, r.decant(0, "abort", id).stdout.String(), "aborting")
	r.awaitStep(upgrade.StepRemoveSurge)
	r.Redpanda.ResumeMoves()
	status := r.finish(upgrade.PhaseAborted)
	assert.Equal(t, upgrade.AbortRolledBack, status.Abort)
	assert.Contains(t, r.decant(1, "watch", id).stdout.String(), "aborted before the point of no return")
	assert.Equal(t, disk, r.disk("broker-0"))
	assert.Equal(t, []int{0, 1, 2}, r.memberIDs())
	assert.Equal(t, []string{"old-0", "old-1", "old-2"}, r.nodeNames())
	assert.Contains(t, r.decant(1, "abort", id).stderr.String(), "already ended")
}

func TestCancelKeepsSomebodyElsesCordon(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4})
	r.shell("kubectl cordon old-0")
	r.worker()
	r.startPaused()
	r.shell("temporal workflow cancel --workflow-id " + id)
	assert.Equal(t, upgrade.AbortRolledBack, r.awaitEnd(upgrade.PhaseAborted).Abort)
	assert.Equal(t, []string{"old-0 is cordoned"}, r.leftovers())
	assert.False(t, r.Redpanda.Members()[0].Draining)
}

// Redpanda removes the member while no worker runs, so the workflow still believes that it is moving.
func TestAbortJustAfterThePointOfNoReturn(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{SpareNodes: 1})
	disk, bootID := r.disk("broker-0"), r.node("old-0").Status.NodeInfo.BootID
	worker := r.worker()
	r.startPaused("--provider", "lab-reboot")
	worker.stop(syscall.SIGTERM)
	blind := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, "/0/decommission") {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, request)
	})
	r.Redpanda.ResumeMoves()
	r.eventually("the removal", func(context.Context) bool { return !slices.Contains(r.memberIDs(), 0) })

	r.shell("temporal workflow signal --name abort --workflow-id " + id)
	r.worker()
	r.awaitStep(upgrade.StepRecall)
	blind()
	status := r.finish(upgrade.PhaseAborted)
	assert.Equal(t, upgrade.AbortRolledForward, status.Abort)
	assert.Contains(t, status.Message, "after the point of no return")
	assert.NotEqual(t, disk, r.disk("broker-0"))
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
	assert.Equal(t, bootID, r.node("old-0").Status.NodeInfo.BootID, "an abort upgrades no machine")
}

func TestAbortOutwaitsADecommissionThatIsOnItsWay(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4})
	r.Redpanda.PauseMoves()
	late := make(chan func() int, 1)
	mend := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method != http.MethodPut || !strings.HasSuffix(request.URL.Path, "/decommission") {
			next.ServeHTTP(w, request)
			return
		}
		select {
		case late <- r.delay(w, request, next):
		default:
		}
	})
	patient := r.impatient().configured("lateWriteLimit: 1h").worker()
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonUnreachable, "504")
	r.decant(0, "abort", id)
	r.awaitWaiting("old-0", "a write that got no answer")

	mend()
	require.Equal(t, http.StatusOK, (<-late)())
	patient.stop(syscall.SIGTERM)
	r.worker() // whose limit has passed
	assert.Equal(t, upgrade.AbortRolledBack, r.finish(upgrade.PhaseAborted).Abort)
	assert.False(t, r.Redpanda.Members()[0].Draining)
}

func TestAbortFencesAScaleUpThatGotNoAnswer(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{SpareNodes: 1}).impatient()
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
	}).worker()
	version := func() string {
		return r.shell("kubectl -n streaming get statefulset broker -o jsonpath={.metadata.resourceVersion}")
	}
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonUnreachable, "statefulsets")
	unanswered := version()
	r.decant(0, "abort", id)
	r.finish(upgrade.PhaseAborted)
	assert.NotEqual(t, unanswered, version(), "the unanswered patch names a resource version, which must no longer match")
	assert.Len(t, r.brokers(), 3)
}

func TestAbortWhileTheSurgeBrokerCannotStart(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{SpareNodes: 1}).impatient()
	r.BlockPodStart("broker-3")
	r.worker()
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonOverdue, "broker-3")
	r.decant(0, "abort", id, "--wait")
	r.finish(upgrade.PhaseAborted)
	assert.Equal(t, []string{"broker-0", "broker-1", "broker-2"}, r.brokers())
	assert.Empty(t, r.Redpanda.Writes())
}

func TestAbortWaitsQuietlyForHealthBeforeItDropsAnUnscheduledSurge(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{SpareNodes: 1}).impatient()
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/statefulsets/") {
			_, err := r.Client.CoreV1().Nodes().Patch(request.Context(), "new-0", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
			assert.NoError(t, err)
		}
		apiServer.ServeHTTP(w, request)
	}).worker()
	r.start("--nodes", "old-0")
	r.awaitBlocker(upgrade.ReasonOverdue, "unschedulable")
	mend := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.URL.Path == "/v1/cluster/health_overview" {
			_, _ = io.WriteString(w, `{"is_healthy":false,"under_replicated_partitions":["kafka/orders/0"]}`)
			return
		}
		next.ServeHTTP(w, request)
	})
	r.decant(0, "abort", id)
	r.awaitBlocker(upgrade.ReasonOverdue, "under-replicated")
	mend()
	r.awaitEnd(upgrade.PhaseAborted)
	assert.Equal(t, []string{"new-0 is cordoned"}, r.leftovers())
	assert.Len(t, r.brokers(), 3)
}

func TestAbortKeepsBrokersOffAMachineThatMayBeGoing(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, SpareNodes: 1})
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) }))
	t.Cleanup(silent.Close)
	r = r.impatient().configured(fmt.Sprintf("providers: {silent: {webhook: {url: %q, action: reboot}}}", silent.URL))
	r.worker()
	r.start("--nodes", "old-0", "--provider", "silent")
	r.awaitBlocker(upgrade.ReasonUnreachable, "provider silent")
	r.decant(0, "abort", id)
	status := r.awaitEnd(upgrade.PhaseAborted)
	assert.Equal(t, []string{"old-0 is cordoned"}, r.leftovers())
	require.Len(t, status.Notes, 1)
	assert.Contains(t, status.Notes[0], "old-0 stays cordoned")
	assert.Equal(t, "new-0", r.pod("broker-0").Spec.NodeName)
	r.requireCleanAudit()
}

func TestTerminatedChildLeavesEverythingAndSaysSo(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{SpareNodes: 1})
	r.worker()
	r.startPaused()
	require.NoError(t, r.temporal.TerminateWorkflow(t.Context(), id+".node.old-0", "", "a slip of the hand"))
	assert.Contains(t, r.awaitEnd(upgrade.PhaseFailed).Message, "locks are left in place")
	assert.Contains(t, r.brokers(), "broker-3")
	assert.Contains(t, r.decant(1, "upgrade", "--nodes", "old-1", "--yes").stderr.String(), "held by upgrade "+id)
}
