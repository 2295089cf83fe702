//go:build soak

package e2e

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/upgrade"
)

// requireBrokerPool requires three replicas with the given ids, and that the pools have their original annotations.
func (r *runner) requireBrokerPool(ids string) {
	r.t.Helper()
	assert.Equal(r.t, "3 "+ids+` {"strimzi.io/next-node-ids":"`+strimzi.BrokerIDRange+`"}`,
		r.shell(`kubectl -n streaming get kafkanodepool brokers -o jsonpath='{.spec.replicas} {.status.nodeIds} {.metadata.annotations}'`))
	assert.NotContains(r.t, r.shell(`kubectl -n streaming get kafkanodepools -o jsonpath='{.items[*].metadata.annotations}'`), "decant/")
}

// denyEvictions registers a webhook, in addition to Drain Cleaner, that denies evictions until the returned function is
// called. It denies them only once the node is cordoned, so that the plan passes.
func (r *runner) denyEvictions(node, message string) (allowEvictions func()) {
	r.t.Helper()
	var allowed atomic.Bool
	server := httptest.NewTLSServer(strimzi.AdmissionFunc(func(ctx context.Context, request *admissionv1.AdmissionRequest) (*metav1.Status, error) {
		live, err := r.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
		if err != nil || !live.Spec.Unschedulable || allowed.Load() || request.Namespace != lab.Namespace {
			return nil, err
		}
		return &metav1.Status{Code: http.StatusInternalServerError, Message: message}, nil
	}))
	r.t.Cleanup(server.Close)
	webhook := strimzi.EvictionWebhook("freeze", server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	_, err := r.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(r.t.Context(), webhook, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return func() { allowed.Store(true) }
}

// Each node has a broker with two PVCs, and a controller. They share one PDB, and Drain Cleaner handles their
// evictions.
func TestStrimziMovesOneNodeAndKeepsAnother(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Strimzi: true, Colocate: true, MoveTime: fastMove})
	placement, pvcs := k.placement(), k.pvcUIDs()
	anonymous := k.withConfig("clusters: []").plan(3, "--nodes", "old-0", "--provider", "lab")
	assert.Contains(t, blockerOf(t, anonymous, upgrade.ReasonUnreachable).Message, "needs a KafkaUser")
	byPassword := k.withConfig("clusters: [{name: events, namespace: streaming, system: kafka, kafkaUser: " + strimzi.PasswordUser + "}]")
	plan := byPassword.plan(0, "--nodes", "old-0", "--provider", "lab")
	assert.Equal(t, "events-brokers-3", plan.Nodes[0].Broker.Heir)
	assert.Equal(t, []string{"data-0-events-brokers-0", "data-1-events-brokers-0"}, plan.Nodes[0].Broker.DeletesClaims)

	k.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab")
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	k.requireBrokerPool("[1,2,3]")
	assert.Equal(t, []int32{1, 2, 3}, k.registeredBrokers())
	assert.Equal(t, []string{"new-0", "old-1", "old-2"}, k.nodeNames())
	for _, replicas := range placement {
		replicas[slices.Index(replicas, 0)] = 3
	}
	k.requirePlacement(placement)
	moved := auditOf(t, k.Lab)
	assert.InEpsilon(t, moved.BytesStored/3, moved.BytesMoved, 0.02, "one broker's share is copied, once")
	assert.InEpsilon(t, int64(plan.Bytes), moved.BytesMoved, 0.02)
	now := k.pvcUIDs()
	assert.Len(t, now, len(pvcs))
	assert.NotContains(t, now, "data-0-events-brokers-0")
	assert.NotContains(t, now, "data-1-events-brokers-0")
	assert.NotEqual(t, pvcs["data-0-events-controllers-9000"], now["data-0-events-controllers-9000"])

	allowEvictions, broker := k.denyEvictions("old-1", "there is a change freeze"), k.pod("events-brokers-1").UID
	k.start("--nodes", "old-1", "--disk", "keep", "--provider", "lab-reboot")
	k.awaitWaitingFor("old-1", "there is a change freeze")
	assert.Equal(t, broker, k.pod("events-brokers-1").UID)
	allowEvictions()
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotEqual(t, broker, k.pod("events-brokers-1").UID)
	assert.Equal(t, now, k.pvcUIDs())
	assert.Equal(t, moved.BytesMoved, auditOf(t, k.Lab).BytesMoved)

	record := k.Strimzi.Actions()
	assert.Subset(t, record.DeniedEvictions, []string{"events-controllers-9000", "events-brokers-1"})
	assert.Empty(t, record.AnnotatedPods, "no eviction has made Drain Cleaner request a restart")
}

// Every deletion of the old broker's PVCs times out, so each upgrade stalls with that broker out of its pool and its
// disks intact. In the first upgrade, a topic is also created between Decant's proof and the operator's own check.
func TestARollbackRestoresAStrimziBrokerWithItsID(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Strimzi: true, SpareNodes: 1, MoveTime: fastMove, BytesPerBroker: 2 << 20})
	placement, pvcs := k.placement(), k.pvcUIDs()
	var lateTopic sync.Once
	var deletions atomic.Int32
	k.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if isPVCDeletion(request) && strings.HasSuffix(request.URL.Path, "events-brokers-0") {
			deletions.Add(1)
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		if request.Method == http.MethodPatch {
			patch, err := io.ReadAll(request.Body)
			assert.NoError(t, err)
			request.Body = io.NopCloser(bytes.NewReader(patch))
			if bytes.Contains(patch, []byte(`"strimzi.io/remove-node-ids":"[0]"`)) {
				lateTopic.Do(func() {
					assert.NoError(t, k.createTopic("late", 0, 1, 2))
					assert.Eventually(t, func() bool { return k.placement()["late/0"] != nil }, waitTimeout, pollPeriod)
				})
			}
		}
		apiServer.ServeHTTP(w, request)
	}).startWorker()
	placement["late/0"] = []int32{0, 1, 2}
	runUntilTheDeletion := func() {
		earlier := deletions.Load()
		k.start("--nodes", "old-0")
		k.eventually("the deletion of a PVC", func(context.Context) bool { return deletions.Load() > earlier })
		assert.Equal(t, "[1,2,3]", k.shell(`kubectl -n streaming get kafkanodepool brokers -o jsonpath='{.status.nodeIds}'`))
	}
	requireAsBefore := func() {
		k.requireBrokerPool("[0,1,2]")
		k.requirePlacement(placement)
		assert.Equal(t, pvcs, k.pvcUIDs())
		assert.Equal(t, []int32{0, 1, 2}, k.registeredBrokers())
	}

	runUntilTheDeletion()
	k.decant(0, "abort", id)
	status := k.awaitCleanEnd(upgrade.PhaseAborted)
	assert.Equal(t, upgrade.AbortRolledBack, status.Abort)
	assert.Len(t, slices.DeleteFunc(status.Nodes[0].Steps, func(record upgrade.StepRecord) bool { return record.Step != upgrade.StepMove }), 2)
	requireAsBefore()

	runUntilTheDeletion()
	k.shell("temporal workflow terminate --workflow-id " + id)
	k.eventually("the children to end", func(ctx context.Context) bool {
		described, err := k.temporal.DescribeWorkflow(ctx, id+".node.old-0", "")
		return err == nil && described.RawResponse.GetWorkflowExecutionInfo().GetCloseTime() != nil
	})
	assert.Contains(t, k.decant(0, "cleanup", "--dry-run").stdout.String(), "streaming/events")
	k.decant(0, "cleanup", "--yes")
	k.requireCleanAudit()
	assert.Empty(t, k.leftovers())
	requireAsBefore()
}
