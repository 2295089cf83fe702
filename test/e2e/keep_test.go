package e2e

// These tests upgrade nodes whose disks survive, on the Redpanda simulator. quorums_soak_test.go has the tests that
// need Kafka or ZooKeeper.

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/upgrade"
)

var keepAll = []string{"-l", "pool=old", "--disk", "keep", "--provider", "lab-reboot"}

func (r *runner) inMaintenance() []int {
	var ids []int
	for _, member := range r.Redpanda.Members() {
		if member.Maintenance {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

// callAdminAPI calls Redpanda's admin API, as somebody other than Decant would.
func (r *runner) callAdminAPI(method, path string) {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), method, r.Redpanda.AdminURL("broker-1")+path, nil)
	require.NoError(r.t, err)
	answer, err := r.Redpanda.Client().Do(request)
	require.NoError(r.t, err)
	require.NoError(r.t, answer.Body.Close())
	require.Equal(r.t, http.StatusOK, answer.StatusCode)
}

func TestTheNextBrokerWaitsUntilAReadyBrokerHasCaughtUp(t *testing.T) {
	for name, version := range map[string]redpanda.Version{"with restart probes": redpanda.Version26_2, "without restart probes": 0} {
		t.Run(name, func(t *testing.T) {
			const catchUp, settle = 3 * time.Second, time.Second
			r := newRedpandaRunner(t, lab.Options{Redpanda: redpanda.Options{Version: version}})
			defer r.alsoInSimulation()()
			r.Redpanda.SetCatchUpTime(catchUp)
			disk := r.diskUID("broker-0")
			var tooSoon atomic.Bool
			r.Redpanda.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
				if request.Method == http.MethodPut && slices.ContainsFunc(r.Redpanda.Members(), func(m redpanda.Member) bool { return !m.InSync }) {
					tooSoon.Store(true)
				}
				next.ServeHTTP(w, request)
			})
			r.startWorker()
			r.decant(0, "upgrade", "--yes", "--detach", "--id", id, "--settle", settle.String(), "--nodes", "old-0,old-1", "--disk", "keep", "--provider", "lab-reboot", "--max-unavailable", "2")
			status := r.awaitCleanEnd(upgrade.PhaseSucceeded)

			assert.False(t, tooSoon.Load(), "a broker was put into maintenance while another was behind")
			healthy := stepRecordOf(t, status, "old-0", upgrade.StepWaitHealthy)
			assert.GreaterOrEqual(t, healthy.FinishedAt.Sub(healthy.StartedAt), catchUp+settle)
			assert.False(t, stepRecordOf(t, status, "old-1", upgrade.StepCordon).StartedAt.Before(healthy.FinishedAt))
			assert.True(t, slices.ContainsFunc(r.Redpanda.Writes(), func(w redpanda.Write) bool { return w.Applied && w.Path == "/v1/brokers/1/maintenance" }))
			assert.Empty(t, r.inMaintenance())
			assert.Equal(t, disk, r.diskUID("broker-0"))
			assert.Zero(t, r.Redpanda.BytesMoved())
		})
	}
}

func TestMaintenanceModeIsClearedOnlyForAProvenGhost(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 5, Redpanda: redpanda.Options{OldHooks: true}}).withShortStallAfter()
	r.startWorker()
	r.start("--nodes", "old-0,old-1", "--disk", "keep", "--provider", "lab-reboot", "--canary", "1")
	r.awaitPhase(upgrade.PhaseAwaitingApproval)

	// A broker in maintenance mode that is down may come back, so its flag is not stale.
	r.callAdminAPI(http.MethodPut, "/v1/brokers/4/maintenance")
	assert.Contains(t, r.decant(3, "plan", "--nodes", "old-2").stdout.String(), "in-progress")
	release := r.BlockPodStart("broker-4")
	r.shell("kubectl -n streaming delete pod broker-4 --wait=false")
	r.decant(0, "approve", id)
	r.awaitBlocker(upgrade.ReasonMaintenance, "broker 4 at the address of broker-4, which is down")
	assert.Equal(t, []int{4}, r.inMaintenance())

	// Its pod then answers as another broker, which proves that the old broker is a ghost.
	r.shell("kubectl -n streaming delete pvc datadir-broker-4 --wait=false && kubectl -n streaming delete pod broker-4 --wait=false")
	release()
	r.eventually("the stale flag to be cleared", func(context.Context) bool { return len(r.inMaintenance()) == 0 })
	assert.Equal(t, []int{0, 1, 2, 3, 4, 5}, r.memberIDs())
	r.awaitBlocker(upgrade.ReasonUnhealthy, "streaming/broker")
	r.callAdminAPI(http.MethodPut, "/v1/brokers/4/decommission")
	r.awaitPhase(upgrade.PhaseSucceeded)
	assert.Empty(t, r.leftovers())
}

func TestARebootThatWipesTheDiskBlocksTheUpgrade(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Redpanda: redpanda.Options{OldHooks: true}})
	r.Cloud.WipeOnReboot("old-0")
	r.startWorker()
	r.start(keepAll...)
	r.awaitBlocker(upgrade.ReasonDiskLost, "came back as broker 3, not 0")
	r.decant(0, "abort", id)
	status := r.awaitPhase(upgrade.PhaseAborted)
	assert.Contains(t, strings.Join(status.Notes, " "), "should have kept its disk")
	assert.Equal(t, []string{"old-0"}, r.nodesInCloudCalls("/reboot"))
	assert.Empty(t, r.inMaintenance(), "Decant clears the maintenance flag that it had set on the ghost")
	assert.Empty(t, r.leftovers())
}

func TestKeepNeedsAllowOutageAndDiskSurvives(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Redpanda: redpanda.Options{Version: redpanda.Version26_2}})
	require.NoError(t, r.Redpanda.CreateTopic(redpanda.Topic{Name: "scratch", Partitions: 3, ReplicationFactor: 1}))
	request := []string{"--nodes", "old-0", "--disk", "keep"}
	plan := r.plan(3, request...)
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonOutage).Message, "scratch")
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonVolume).Fix, "diskSurvives")
	assert.Contains(t, blockerOf(t, r.plan(3, append(request, "--provider", "lab")...), upgrade.ReasonVolume).Message, "replaces machines")

	// An abort after the handover brings the broker back, in spite of a cordon that is not Decant's.
	r.shell("kubectl cordon old-0")
	r.startWorker()
	r.start(append(request, "--disk-survives", "--allow-outage", "scratch")...)
	r.awaitHandover("old-0")
	assert.Empty(t, r.pod("broker-0").Spec.NodeName)
	r.decant(0, "abort", id)
	assert.Equal(t, upgrade.AbortRolledBack, r.awaitPhase(upgrade.PhaseAborted).Abort)
	assert.Equal(t, "old-0", r.pod("broker-0").Spec.NodeName)
	assert.Empty(t, r.inMaintenance())
	assert.Equal(t, []string{"old-0 is cordoned"}, r.leftovers())
}
