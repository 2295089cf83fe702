package e2e

// Situations that have hurt real clusters, on the Redpanda simulator. kafka_test.go and kafka_soak_test.go have those that need Kafka.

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

func (r *rig) memberIDs() []int {
	var ids []int
	for _, member := range r.Redpanda.Members() {
		ids = append(ids, member.ID)
	}
	return ids
}

// decommissions lists the paths of the decommissions that took effect.
func (r *rig) decommissions() []string {
	var paths []string
	for _, write := range r.Redpanda.Writes() {
		if write.Applied && strings.HasSuffix(write.Path, "/decommission") {
			paths = append(paths, write.Path)
		}
	}
	return paths
}

// startPaused begins an upgrade of old-0 and returns once its move has begun and stands still.
func (r *rig) startPaused(arguments ...string) {
	r.t.Helper()
	r.Redpanda.PauseMoves()
	r.start(append([]string{"--nodes", "old-0"}, arguments...)...)
	r.awaitMove()
}

func TestNowhereToGo(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{SpareNodes: 1, CachePVC: true})
	r.worker()
	blocker := blockerOf(t, r.plan(3, "--nodes", "old-0", "--surge", "never"), upgrade.ReasonReplicationFactor)
	assert.Contains(t, blocker.Message, "orders")
	assert.Contains(t, blocker.Message, "__consumer_offsets")
	r.decant(3, "upgrade", "--nodes", "old-0", "--surge", "never", "--yes")
	assert.Empty(t, r.Redpanda.Writes())

	planned := r.plan(0, "--nodes", "old-0").Nodes[0].Broker
	assert.Equal(t, 1, planned.SurgeBrokers)
	require.Len(t, planned.DeletesClaims, 2, "the cache claim is node-bound too")
	before := []string{string(r.claim(planned.DeletesClaims[0]).UID), string(r.claim(planned.DeletesClaims[1]).UID)}

	r.start("--nodes", "old-0", "--provider", "lab")
	status := r.finish(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"/v1/brokers/0/decommission", "/v1/brokers/3/decommission"}, r.decommissions())
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
	assert.Equal(t, []string{"broker-0", "broker-1", "broker-2"}, r.brokers())
	assert.Equal(t, []string{"new-0", "new-1", "old-1", "old-2"}, r.nodeNames())
	for i, name := range planned.DeletesClaims {
		assert.NotEqual(t, before[i], string(r.claim(name).UID))
		assert.True(t, slices.ContainsFunc(status.Nodes[0].Proofs, func(p upgrade.Proof) bool {
			return strings.Contains(p.Subject, before[i]) && strings.Contains(p.Evidence, "finished")
		}), "no proof for %s in %v", name, status.Nodes[0].Proofs)
	}
}

func TestRepeatDecommission(t *testing.T) {
	for name, repeatAfterRemoval := range map[string]bool{"400 while draining": false, "404 once removed": true} {
		t.Run(name, func(t *testing.T) {
			r := newRedpandaRig(t, lab.Options{Brokers: 4})
			if !repeatAfterRemoval {
				r.Redpanda.PauseMoves()
			}
			var lost atomic.Bool
			r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
				if request.Method == http.MethodPut && !lost.Swap(true) {
					redpanda.LoseReply(request, next)
				}
				if request.Method == http.MethodPut && repeatAfterRemoval {
					assert.Eventually(t, func() bool { return !slices.Contains(r.memberIDs(), 0) }, patience, tick)
				}
				next.ServeHTTP(w, request)
			})
			r.worker()
			r.start("--nodes", "old-0", "--provider", "lab-reboot")
			answer := map[bool]int{false: http.StatusBadRequest, true: http.StatusNotFound}[repeatAfterRemoval]
			r.eventually("the repeat", func(context.Context) bool {
				return slices.ContainsFunc(r.Redpanda.Writes(), func(w redpanda.Write) bool { return w.Status == answer })
			})
			r.Redpanda.ResumeMoves()
			r.finish(upgrade.PhaseSucceeded)
			assert.Equal(t, []int{1, 2, 3, 4}, r.memberIDs())
		})
	}
}

func TestIDIsNotOrdinal(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{IDs: map[int]int{1: 7, 3: 1}}})
	r.shell("kubectl -n streaming annotate pod broker-1 operator.redpanda.com/node-id=1")
	r.worker()
	r.start("--nodes", "old-1", "--provider", "lab-reboot")
	r.finish(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"/v1/brokers/7/decommission"}, r.decommissions())
}

func TestIDLookupFails(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4})
	answer := r.Redpanda.Intercept(func(pod string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if pod == "broker-0" && request.URL.Path == "/v1/node_config" {
			redpanda.WriteError(w, http.StatusServiceUnavailable, "Service unavailable")
			return
		}
		next.ServeHTTP(w, request)
	})
	r.worker()
	blockerOf(t, r.plan(3, "--nodes", "old-0"), upgrade.ReasonIdentity)

	// Started without the command line's check, the upgrade waits for the answer.
	require.NoError(t, r.upgrades.Start(t.Context(), id, upgrade.Request{Nodes: []string{"old-0"}, Provider: "lab-reboot", Settle: new(upgrade.Duration)}))
	r.awaitBlocker(upgrade.ReasonIdentity, "broker-0")
	assert.Empty(t, r.Redpanda.Writes())
	assert.Empty(t, r.leftovers())
	answer()
	r.finish(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"/v1/brokers/0/decommission"}, r.decommissions())
}

func TestEmptyAnswer(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4}).impatient()
	disk := r.disk("broker-0")
	r.worker()
	r.startPaused("--provider", "lab-reboot")

	var empty atomic.Bool
	mend := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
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
	assert.Equal(t, disk, r.disk("broker-0"))

	mend()
	r.Redpanda.ResumeMoves()
	r.finish(upgrade.PhaseSucceeded)
}

func TestMoveErrors(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{Version: redpanda.Version26_2}}).impatient()
	disk := r.disk("broker-0")
	r.worker()
	r.startPaused("--provider", "lab-reboot")
	r.awaitBlocker(upgrade.ReasonStalled, "no progress")

	mend := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, "/decommission") {
			redpanda.WriteError(w, http.StatusInternalServerError, "Unable to get decommission status for 0 - raft error")
			return
		}
		next.ServeHTTP(w, request)
	})
	r.awaitBlocker(upgrade.ReasonUnreachable, "raft error")
	assert.Equal(t, disk, r.disk("broker-0"))
	mend()
	r.Redpanda.ResumeMoves()
	r.finish(upgrade.PhaseSucceeded)
}

// The disks fill up between the plan's check and Redpanda's own placement.
func TestMoveErrorsWithRedpandasReason(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, Redpanda: redpanda.Options{Version: redpanda.Version26_2}}).impatient()
	disk := r.disk("broker-0")
	resize := func(bytes int64) {
		for ordinal := 1; ordinal <= 3; ordinal++ {
			r.Redpanda.SetDiskCapacity(redpanda.PodName(ordinal), bytes)
		}
	}
	mend := r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodPut {
			resize(1 << 20)
		}
		next.ServeHTTP(w, request)
	})
	r.worker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.awaitBlocker(upgrade.ReasonStalled, "No eligible node found")
	assert.Equal(t, disk, r.disk("broker-0"))
	mend()
	resize(20 << 30)
	r.finish(upgrade.PhaseSucceeded)
}

func TestPodKilledMidMove(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, SpareNodes: 1})
	disk := r.disk("broker-0")
	r.worker()
	r.startPaused("--provider", "lab-reboot")

	assert.Equal(t, "old-0", r.killPod("broker-0").Spec.NodeName)
	assert.Equal(t, disk, r.disk("broker-0"))
	assert.True(t, r.node("old-0").Spec.Unschedulable)

	r.Redpanda.ResumeMoves()
	r.finish(upgrade.PhaseSucceeded)
	assert.NotContains(t, r.pod("broker-0").Annotations, "decant/revived", "the replacement must not inherit the toleration")
}

func TestClaimRace(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, SpareNodes: 1}).impatient().configured("finalizers: [example.com/slow]")
	disk := r.disk("broker-0")
	r.shell(`kubectl -n streaming patch pvc datadir-broker-0 -p '{"metadata":{"finalizers":["example.com/slow"]}}'`)

	// The claim's deletion is held back until the StatefulSet has recreated the pod over it.
	evicted := r.pod("broker-0").UID
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if isClaimDeletion(request) {
			assert.Eventually(t, func() bool { return r.podWasRecreated(request.Context(), "broker-0", evicted) }, patience, tick)
		}
		apiServer.ServeHTTP(w, request)
	}).worker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.eventually("the old claim to be terminating", func(context.Context) bool { return r.claim("datadir-broker-0").DeletionTimestamp != nil })
	require.Equal(t, corev1.PodPending, r.pod("broker-0").Status.Phase)

	r.shell(`kubectl -n streaming patch pvc datadir-broker-0 --type=merge -p '{"metadata":{"finalizers":null}}'`)
	r.finish(upgrade.PhaseSucceeded)
	assert.Equal(t, corev1.PodRunning, r.pod("broker-0").Status.Phase)
	assert.NotEqual(t, disk, r.disk("broker-0"))
}

func isClaimDeletion(request *http.Request) bool {
	return request.Method == http.MethodDelete && strings.Contains(request.URL.Path, "/persistentvolumeclaims/")
}

// The first deletion times out on its way, and is delivered once the upgrade is over.
func TestLateDelete(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4})
	deliveries := make(chan func() int, 1)
	var delayed atomic.Bool
	r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if !isClaimDeletion(request) || delayed.Swap(true) {
			apiServer.ServeHTTP(w, request)
			return
		}
		deliveries <- r.delay(w, request, apiServer)
	}).worker()
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.finish(upgrade.PhaseSucceeded)

	replacement := r.disk("broker-0")
	assert.Equal(t, http.StatusConflict, (<-deliveries)())
	assert.Equal(t, replacement, r.disk("broker-0"))
	r.requireCleanAudit()
}

func TestFoundsNewCluster(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4})
	r.worker()
	lonely := redpanda.Seeds{EmptyStartsCluster: true}
	r.Redpanda.SetSeeds(lonely)
	assert.Contains(t, blockerOf(t, r.plan(3, "--nodes", "old-0"), upgrade.ReasonFoundsNewCluster).Fix, "seed_servers")

	// A change that no check could see before the wipe is caught by the cluster's id, before the next node.
	r.Redpanda.SetSeeds(redpanda.Seeds{Pods: []string{"broker-0", "broker-1", "broker-2"}})
	next := r.disk("broker-1")
	r.start("--nodes", "old-0,old-1")
	r.awaitOffer("old-0")
	r.Redpanda.SetSeeds(lonely)
	r.decant(0, "node-done", id)
	r.awaitBlocker(upgrade.ReasonIdentity, "not to "+r.Redpanda.ClusterUUIDs()[0])
	assert.Len(t, r.Redpanda.ClusterUUIDs(), 2)
	assert.Equal(t, next, r.disk("broker-1"))
	assert.False(t, r.node("old-1").Spec.Unschedulable)
	r.await("the workflow to hear of it", func(status upgrade.Status) bool { return len(status.BlockedSince) > 0 })
}

func TestSwappedDisks(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Brokers: 4, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain})
	volume := r.claim("datadir-broker-0").Spec.VolumeName
	r.worker()
	r.start("--nodes", "old-0")
	r.awaitOffer("old-0")
	r.shell("kubectl wait --for=jsonpath='{.status.phase}'=Released pv/" + volume)
	assert.Equal(t, "datadir-broker-0", r.shell("kubectl get pv "+volume+" -o jsonpath='{.spec.claimRef.name}'"), "Decant must not free the volume")

	r.shell("kubectl patch pv " + volume + ` -p '{"spec":{"claimRef":null}}' && kubectl wait --for=jsonpath='{.status.phase}'=Available pv/` + volume)
	r.decant(0, "node-done", id, "old-0")
	r.awaitBlocker(upgrade.ReasonIdentity, "started as broker 0")
	assert.Equal(t, volume, r.claim("datadir-broker-0").Spec.VolumeName)

	// A person gives the pod a blank disk, and the upgrade goes on.
	r.shell("kubectl -n streaming wait --for=jsonpath='{.status.phase}'=Running pod/broker-0")
	r.shell("kubectl -n streaming delete pvc datadir-broker-0 --wait=false && kubectl -n streaming delete pod broker-0 --wait=false")
	status := r.finish(upgrade.PhaseSucceeded)
	require.Len(t, status.Notes, 1)
	assert.Contains(t, status.Notes[0], volume)
}
