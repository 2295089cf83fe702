package e2e

// These tests reproduce, on the Redpanda simulator, situations that have harmed real clusters. kafka_test.go and
// kafka_soak_test.go have the situations that need Kafka.

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/upgrade"
)

func (r *runner) memberIDs() []int {
	var ids []int
	for _, member := range r.Redpanda.Members() {
		ids = append(ids, member.ID)
	}
	return ids
}

// decommissions lists the paths of the decommissions that took effect.
func (r *runner) decommissions() []string {
	var paths []string
	for _, write := range r.Redpanda.Writes() {
		if write.Applied && strings.HasSuffix(write.Path, "/decommission") {
			paths = append(paths, write.Path)
		}
	}
	return paths
}

// startWithMovesPaused pauses Redpanda's moves, starts an upgrade of old-0, and returns once the upgrade's move has
// begun.
func (r *runner) startWithMovesPaused(arguments ...string) {
	r.t.Helper()
	r.Redpanda.PauseMoves()
	r.start(append([]string{"--nodes", "old-0"}, arguments...)...)
	r.awaitMove()
}

func TestAMoveNeedsASurgeBrokerWhenEveryBrokerHasEveryPartition(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1, CachePVC: true})
	r.startWorker()
	blocker := blockerOf(t, r.plan(3, "--nodes", "old-0", "--surge", "never"), upgrade.ReasonReplicationFactor)
	assert.Contains(t, blocker.Message, "orders")
	assert.Contains(t, blocker.Message, "__consumer_offsets")
	r.decant(3, "upgrade", "--nodes", "old-0", "--surge", "never", "--yes")
	assert.Empty(t, r.Redpanda.Writes())

	planned := r.plan(0, "--nodes", "old-0").Nodes[0].Broker
	assert.Equal(t, 1, planned.SurgeBrokers)
	require.Len(t, planned.DeletesClaims, 2, "the cache PVC is bound to the node too")
	before := []string{string(r.pvc(planned.DeletesClaims[0]).UID), string(r.pvc(planned.DeletesClaims[1]).UID)}

	r.start("--nodes", "old-0", "--provider", "lab")
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"/v1/brokers/0/decommission", "/v1/brokers/3/decommission"}, r.decommissions())
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
	assert.Equal(t, []string{"broker-0", "broker-1", "broker-2"}, r.brokerPods())
	assert.Equal(t, []string{"new-0", "new-1", "old-1", "old-2"}, r.nodeNames())
	for i, name := range planned.DeletesClaims {
		assert.NotEqual(t, before[i], string(r.pvc(name).UID))
		assert.True(t, slices.ContainsFunc(status.Nodes[0].Proofs, func(p upgrade.Proof) bool {
			return strings.Contains(p.Subject, before[i]) && strings.Contains(p.Evidence, "finished")
		}), "no proof for %s in %v", name, status.Nodes[0].Proofs)
	}
}

func TestADecommissionWhoseReplyIsLostIsRepeatedSafely(t *testing.T) {
	for name, repeatAfterRemoval := range map[string]bool{"400 while draining": false, "404 once removed": true} {
		t.Run(name, func(t *testing.T) {
			r := newRedpandaRunner(t, lab.Options{Brokers: 4})
			if !repeatAfterRemoval {
				r.Redpanda.PauseMoves()
			}
			var lost atomic.Bool
			r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
				isDecommission := request.Method == http.MethodPut && strings.HasSuffix(request.URL.Path, "/decommission")
				if isDecommission && !lost.Swap(true) {
					redpanda.LoseReply(request, next)
				}
				if isDecommission && repeatAfterRemoval {
					assert.Eventually(t, func() bool { return !slices.Contains(r.memberIDs(), 0) }, waitTimeout, pollPeriod)
				}
				next.ServeHTTP(w, request)
			})
			r.startWorker()
			r.start("--nodes", "old-0", "--provider", "lab-reboot")
			answer := map[bool]int{false: http.StatusBadRequest, true: http.StatusNotFound}[repeatAfterRemoval]
			r.eventually("the repeat", func(context.Context) bool {
				return slices.ContainsFunc(r.Redpanda.Writes(), func(w redpanda.Write) bool { return w.Status == answer })
			})
			r.Redpanda.ResumeMoves()
			r.awaitCleanEnd(upgrade.PhaseSucceeded)
			assert.Equal(t, []int{1, 2, 3, 4}, r.memberIDs())
		})
	}
}

func TestTheBrokerIDIsNotTakenFromThePodOrdinal(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{IDs: map[int]int{1: 7, 3: 1}}})
	r.shell("kubectl -n streaming annotate pod broker-1 operator.redpanda.com/node-id=1")
	r.startWorker()
	r.start("--nodes", "old-1", "--provider", "lab-reboot")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"/v1/brokers/7/decommission"}, r.decommissions())
}

func TestAFailedBrokerIDLookupBlocksTheUpgrade(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	answer := r.Redpanda.Intercept(func(pod string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if pod == "broker-0" && request.URL.Path == "/v1/node_config" {
			redpanda.WriteError(w, http.StatusServiceUnavailable, "Service unavailable")
			return
		}
		next.ServeHTTP(w, request)
	})
	r.startWorker()
	blockerOf(t, r.plan(3, "--nodes", "old-0"), upgrade.ReasonIdentity)

	// An upgrade that is started without the command line's check waits until the broker answers.
	require.NoError(t, r.upgrades.Start(t.Context(), id, upgrade.Request{Nodes: []string{"old-0"}, Provider: "lab-reboot", Settle: new(upgrade.Duration)}))
	r.awaitBlocker(upgrade.ReasonIdentity, "broker-0")
	assert.Empty(t, r.Redpanda.Writes())
	assert.Empty(t, r.leftovers())
	answer()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"/v1/brokers/0/decommission"}, r.decommissions())
}

func TestAnEmptyBrokerListDoesNotEndAMove(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4}).withShortStallAfter()
	disk := r.diskUID("broker-0")
	r.startWorker()
	r.startWithMovesPaused("--provider", "lab-reboot")

	var empty atomic.Bool
	fix := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		switch {
		case request.URL.Path != "/v1/brokers":
			next.ServeHTTP(w, request)
		case empty.Load():
			_, _ = io.WriteString(w, "[]")
		default:
			redpanda.WriteError(w, http.StatusServiceUnavailable, "Unable to get cluster health: timeout")
		}
	})
	r.awaitBlocker(upgrade.ReasonUnreachable, "Unable to get cluster health")
	empty.Store(true)
	r.awaitBlocker(upgrade.ReasonUnreachable, "empty")
	r.awaitStep(upgrade.StepMove)
	assert.Equal(t, disk, r.diskUID("broker-0"))

	fix()
	r.Redpanda.ResumeMoves()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestAStalledOrUnreadableMoveBlocksAndKeepsTheDisk(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{Version: redpanda.Version26_2}}).withShortStallAfter()
	disk := r.diskUID("broker-0")
	r.startWorker()
	r.startWithMovesPaused("--provider", "lab-reboot")
	r.awaitBlocker(upgrade.ReasonStalled, "no progress")

	fix := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, "/decommission") {
			redpanda.WriteError(w, http.StatusInternalServerError, "Unable to get decommission status for 0 - raft error")
			return
		}
		next.ServeHTTP(w, request)
	})
	r.awaitBlocker(upgrade.ReasonUnreachable, "raft error")
	assert.Equal(t, disk, r.diskUID("broker-0"))
	fix()
	r.Redpanda.ResumeMoves()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

// The disks fill up between the plan's check and Redpanda's own placement.
func TestAStalledMoveShowsRedpandasReason(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{Version: redpanda.Version26_2}}).withShortStallAfter()
	disk := r.diskUID("broker-0")
	resize := func(bytes int64) {
		for ordinal := 1; ordinal <= 3; ordinal++ {
			r.Redpanda.SetDiskCapacity(redpanda.PodName(ordinal), bytes)
		}
	}
	fix := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodPut && strings.HasSuffix(request.URL.Path, "/decommission") {
			resize(1 << 20)
		}
		next.ServeHTTP(w, request)
	})
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.awaitBlocker(upgrade.ReasonStalled, "No eligible node found")
	assert.Equal(t, disk, r.diskUID("broker-0"))
	fix()
	resize(20 << 30)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestAPodKilledMidMoveReturnsToItsDisk(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, SpareNodes: 1})
	disk := r.diskUID("broker-0")
	r.startWorker()
	r.startWithMovesPaused("--provider", "lab-reboot")

	assert.Equal(t, "old-0", r.killPod("broker-0").Spec.NodeName)
	assert.Equal(t, disk, r.diskUID("broker-0"))
	assert.True(t, r.node("old-0").Spec.Unschedulable)

	r.Redpanda.ResumeMoves()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotContains(t, r.pod("broker-0").Annotations, "decant/revived", "the replacement must not inherit the toleration")
}

func TestAPodRecreatedBeforeItsPVCIsDeletedGetsANewPVC(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, SpareNodes: 1}).withShortStallAfter().withConfig("finalizers: [example.com/slow]")
	disk := r.diskUID("broker-0")
	r.shell(`kubectl -n streaming patch pvc datadir-broker-0 -p '{"metadata":{"finalizers":["example.com/slow"]}}'`)

	// The proxy delays the PVC's deletion until the StatefulSet has recreated the pod with the old PVC.
	evicted := r.pod("broker-0").UID
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if isPVCDeletion(request) {
			assert.Eventually(t, func() bool { return r.podWasRecreated(request.Context(), "broker-0", evicted) }, waitTimeout, pollPeriod)
		}
		apiServer.ServeHTTP(w, request)
	}).startWorker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.eventually("the old PVC to be terminating", func(context.Context) bool { return r.pvc("datadir-broker-0").DeletionTimestamp != nil })
	require.Equal(t, corev1.PodPending, r.pod("broker-0").Status.Phase)

	r.shell(`kubectl -n streaming patch pvc datadir-broker-0 --type=merge -p '{"metadata":{"finalizers":null}}'`)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, corev1.PodRunning, r.pod("broker-0").Status.Phase)
	assert.NotEqual(t, disk, r.diskUID("broker-0"))
}

func isPVCDeletion(request *http.Request) bool {
	return request.Method == http.MethodDelete && strings.Contains(request.URL.Path, "/persistentvolumeclaims/")
}

// The first deletion times out, and reaches the API server only after the upgrade has ended.
func TestALatePVCDeletionDoesNotDeleteTheReplacement(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	deliveries := make(chan func() int, 1)
	var delayed atomic.Bool
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if !isPVCDeletion(request) || delayed.Swap(true) {
			apiServer.ServeHTTP(w, request)
			return
		}
		deliveries <- r.timeOutAndDelay(w, request, apiServer)
	}).startWorker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)

	replacement := r.diskUID("broker-0")
	assert.Equal(t, http.StatusConflict, (<-deliveries)())
	assert.Equal(t, replacement, r.diskUID("broker-0"))
	r.requireCleanAudit()
}

func TestABrokerThatFoundsANewClusterBlocksTheUpgrade(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	r.startWorker()
	noSeeds := redpanda.Seeds{EmptyStartsCluster: true}
	r.Redpanda.SetSeeds(noSeeds)
	assert.Contains(t, blockerOf(t, r.plan(3, "--nodes", "old-0"), upgrade.ReasonFoundsNewCluster).Fix, "seed_servers")

	// The seeds change after the last check before the wipe. The cluster id reveals that before the next node begins.
	r.Redpanda.SetSeeds(redpanda.Seeds{Pods: []string{"broker-0", "broker-1", "broker-2"}})
	next := r.diskUID("broker-1")
	r.start("--nodes", "old-0,old-1")
	r.awaitHandover("old-0")
	r.Redpanda.SetSeeds(noSeeds)
	r.decant(0, "node-done", id)
	r.awaitBlocker(upgrade.ReasonIdentity, "not to "+r.Redpanda.ClusterUUIDs()[0])
	assert.Len(t, r.Redpanda.ClusterUUIDs(), 2)
	assert.Equal(t, next, r.diskUID("broker-1"))
	assert.False(t, r.node("old-1").Spec.Unschedulable)
	r.await("the workflow to record the blocker", func(status upgrade.Status) bool { return len(status.BlockedSince) > 0 })
}

func TestABrokerThatReturnsOnItsOldDiskBlocksTheUpgrade(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain})
	volume := r.pvc("datadir-broker-0").Spec.VolumeName
	r.startWorker()
	r.start("--nodes", "old-0")
	r.awaitHandover("old-0")
	r.shell("kubectl wait --for=jsonpath='{.status.phase}'=Released pv/" + volume)
	assert.Equal(t, "datadir-broker-0", r.shell("kubectl get pv "+volume+" -o jsonpath='{.spec.claimRef.name}'"), "Decant must not free the volume")

	r.shell("kubectl patch pv " + volume + ` -p '{"spec":{"claimRef":null}}' && kubectl wait --for=jsonpath='{.status.phase}'=Available pv/` + volume)
	r.decant(0, "node-done", id, "old-0")
	r.awaitBlocker(upgrade.ReasonIdentity, "started as broker 0")
	assert.Equal(t, volume, r.pvc("datadir-broker-0").Spec.VolumeName)

	// A person gives the pod an empty disk, and the upgrade continues.
	r.shell("kubectl -n streaming wait --for=jsonpath='{.status.phase}'=Running pod/broker-0")
	r.shell("kubectl -n streaming delete pvc datadir-broker-0 --wait=false && kubectl -n streaming delete pod broker-0 --wait=false")
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	require.Len(t, status.Notes, 1)
	assert.Contains(t, status.Notes[0], volume)
}
