package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/upgrade"
)

// awaitGhosts runs `decant ghosts` until it lists exactly count ghosts that all satisfy the condition, and returns
// them.
func (r *runner) awaitGhosts(count int, condition func(upgrade.Ghost) bool) []upgrade.Ghost {
	r.t.Helper()
	var reports []upgrade.GhostReport
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		p := r.spawn(program, "ghosts", "-o", "json")
		require.Zero(t, p.wait(), p.stderr.String())
		reports = nil
		require.NoError(t, json.Unmarshal([]byte(p.stdout.String()), &reports))
		require.Len(t, reports, 1)
		require.Len(t, reports[0].Ghosts, count)
		for _, ghost := range reports[0].Ghosts {
			require.True(t, condition(ghost), "%+v", ghost)
		}
	}, waitTimeout, 5*pollPeriod)
	return reports[0].Ghosts
}

// wipeDisk restarts a Redpanda broker on an empty volume, and waits until it has joined under the given id.
func (r *runner) wipeDisk(pod string, successor int) {
	r.t.Helper()
	r.shell("kubectl -n streaming delete pvc datadir-" + pod + " --wait=false && kubectl -n streaming delete pod " + pod + " --wait=false")
	r.eventually("the successor", func(context.Context) bool { return slices.Contains(r.memberIDs(), successor) })
}

// startGhostRemoval starts the RemoveGhosts workflow as Temporal's own tools do, and returns a runner that follows it.
func (r *runner) startGhostRemoval(id, input string) *runner {
	r.t.Helper()
	r.shell("temporal workflow start --task-queue decant --type RemoveGhosts --workflow-id " + id + " --input '" + input + "'")
	following := *r
	following.upgradeID = id
	return &following
}

func (r *runner) removeGhosts(flags ...string) upgrade.Status {
	r.t.Helper()
	var status upgrade.Status
	p := r.decant(0, append([]string{"ghosts", "--remove", "--yes", "-o", "json"}, flags...)...)
	require.NoError(r.t, json.Unmarshal([]byte(p.stdout.String()), &status))
	return status
}

// requireCleanAuditExceptWipes is requireCleanAudit for a test that has itself wiped brokers' disks.
func (r *runner) requireCleanAuditExceptWipes() {
	r.t.Helper()
	report := auditOf(r.t, r.Lab)
	require.Empty(r.t, slices.DeleteFunc(report.Violations, func(v audit.Violation) bool { return v.Rule == audit.DiskErased || v.Rule == audit.PVCDeleted }))
	require.Zero(r.t, report.LostRecords)
}

func (r *runner) awaitCleanEndAfterWipes() {
	r.t.Helper()
	r.awaitPhase(upgrade.PhaseSucceeded)
	r.requireCleanAuditExceptWipes()
	assert.Empty(r.t, r.leftovers())
	r.replayHistories()
}

// The parts share one lab, because each starts from the members that the part before it has left.
func TestGhostBrokerRemovalOnRedpanda(t *testing.T) {
	const everyGhost = `{"cluster":"streaming/broker"}`
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain, Redpanda: redpanda.Options{OldHooks: true}}).withShortStallAfter()
	r.startWorker()
	assert.Contains(t, r.decant(0, "ghosts", "--remove").stdout.String(), "streaming/broker: no ghost")
	r.decant(2, "ghosts", "streaming/other")

	t.Log("A broker whose pod is missing is down, and is not a proven ghost.")
	release := r.BlockPodStart("broker-0")
	r.shell("kubectl -n streaming delete pod broker-0 --wait=false")
	r.awaitGhosts(1, func(ghost upgrade.Ghost) bool {
		return !ghost.Proven() && strings.Contains(ghost.Why, "broker-0 is not running")
	})
	r.decant(3, "ghosts", "--remove", "--yes")
	assert.Contains(t, r.startGhostRemoval("down", `{"cluster":"streaming/broker","brokers":[0]}`).awaitPhase(upgrade.PhaseFailed).Message, "not proven")

	t.Log("Its pod returns on an empty disk, and the plan lists the ghost.")
	r.Redpanda.PauseMoves()
	r.shell("kubectl -n streaming delete pvc datadir-broker-0 --wait=false && kubectl -n streaming delete pod broker-0 --wait=false")
	release()
	ghost := r.awaitGhosts(1, upgrade.Ghost.Removable)[0]
	assert.Equal(t, []int32{0, 4}, []int32{ghost.ID, *ghost.Successor})
	assert.Len(t, ghost.Volumes, 1)
	assert.Equal(t, []int{0}, r.inMaintenance())
	plan := r.plan(3, "--nodes", "old-1")
	assert.Equal(t, []upgrade.Ghost{ghost}, plan.Ghosts)
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonUnhealthy).Fix, "decant ghosts --remove")
	r.decant(2, "ghosts", "--remove") // Nobody confirms the removal.

	t.Log("A failed lookup blocks a removal, and an abort cancels it.")
	answerAgain := r.Redpanda.Intercept(func(pod string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if pod == "broker-0" && request.URL.Path == "/v1/node_config" {
			redpanda.WriteError(w, http.StatusNotFound, "Not found")
			return
		}
		next.ServeHTTP(w, request)
	})
	first := r.startGhostRemoval("first", everyGhost)
	first.awaitBlocker(upgrade.ReasonIdentity, "broker-0")
	assert.Empty(t, r.decommissions())
	answerAgain()
	first.awaitMove()
	assert.Empty(t, r.inMaintenance())
	assert.Equal(t, "first", blockerOf(t, r.plan(3, "--nodes", "old-1"), upgrade.ReasonInProgress).Upgrade)
	r.decant(0, "abort", "first")
	assert.Equal(t, "aborted; removed no ghost", first.awaitPhase(upgrade.PhaseAborted).Message)
	assert.False(t, slices.ContainsFunc(r.Redpanda.Members(), func(m redpanda.Member) bool { return m.Draining }))
	assert.Empty(t, r.leftovers())

	t.Log("Two ghosts at one address are removed while an upgrade waits for its plan.")
	r.wipeDisk("broker-0", 5)
	r.Redpanda.ResumeMoves()
	r.awaitGhosts(2, upgrade.Ghost.Removable)
	r.shell(`temporal workflow start --task-queue decant --type UpgradeNodes --workflow-id ` + id + ` --input '{"nodes":["old-1"],"disk":"keep","provider":"lab-reboot","settle":"0s"}'`)
	r.awaitBlocker(upgrade.ReasonUnhealthy, "streaming/broker")
	r.decant(0, "pause", id)
	status := r.removeGhosts()
	assert.Equal(t, "removed broker 0 of streaming/broker, broker 4 of streaming/broker", status.Message)
	require.Len(t, status.Clusters[0].Proofs, 2)
	assert.Contains(t, status.Clusters[0].Proofs[0].Evidence, "answers as broker 5")
	assert.Contains(t, status.Clusters[0].Proofs[1].Evidence, "decommission of broker 0 finished")
	assert.Contains(t, strings.Join(status.Notes, " "), ghost.Volumes[0])
	assert.Equal(t, []int{1, 2, 3, 5}, r.memberIDs())

	t.Log("The upgrade that holds the lock removes the ghost that blocks it.")
	r.eventually("the lock", func(context.Context) bool { return len(r.leftovers()) > 0 })
	r.wipeDisk("broker-2", 6)
	r.awaitGhosts(1, upgrade.Ghost.Removable)
	r.decant(0, "resume", id)
	// The ghost's maintenance flag may be a second blocker at first. When Decant clears that flag, the upgrade counts as
	// running again for a grace period, and would refuse the removal.
	r.await("the unhealthy cluster as the only blocker", func(status upgrade.Status) bool {
		return len(status.Blockers) == 1 && status.Blockers[0].Reason == upgrade.ReasonUnhealthy
	})
	assert.Contains(t, r.startGhostRemoval("concurrent", everyGhost).awaitPhase(upgrade.PhaseFailed).Message, "upgrade "+id)
	assert.Contains(t, r.decant(0, "ghosts", "--remove", "--yes", "--detach").stdout.String(), "decant watch test.ghosts")
	assert.Contains(t, r.decant(0, "watch", "test.ghosts").stdout.String(), "succeeded: removed broker 2")
	r.awaitCleanEndAfterWipes()
	assert.Equal(t, []int{1, 3, 5, 6}, r.memberIDs())

	t.Log("So does the cleanup of a removal that was terminated.")
	r.wipeDisk("broker-3", 7)
	r.awaitGhosts(1, upgrade.Ghost.Removable)
	r.Redpanda.PauseMoves()
	r.startGhostRemoval("cut", everyGhost).awaitMove()
	r.shell("temporal workflow terminate --workflow-id cut")
	assert.Contains(t, r.decant(1, "ghosts", "--remove", "--yes").stderr.String(), "decant cleanup cut")
	cleanup := r.spawn(program, "cleanup", "--yes")
	r.forUpgrade("cut.cleanup").awaitBlocker(upgrade.ReasonUnhealthy, "streaming/broker")
	r.decant(0, "ghosts", "--remove", "--yes", "--detach")
	ghostRemoval := r.forUpgrade("cut.cleanup.ghosts")
	ghostRemoval.awaitMove() // Without this wait, the earlier decommission could finish first and leave no ghost to remove.
	r.Redpanda.ResumeMoves()
	require.Zero(t, cleanup.wait())
	ghostRemoval.awaitCleanEndAfterWipes()

	t.Log("A ghost that had the only copy of a partition stays.")
	require.NoError(t, r.Redpanda.CreateTopic(redpanda.Topic{Name: "scratch", Partitions: 8, ReplicationFactor: 1}))
	before := r.decommissions()
	r.wipeDisk("broker-1", 8)
	r.awaitGhosts(1, upgrade.Ghost.Proven)
	assert.Contains(t, r.decant(3, "ghosts", "--remove", "--yes").stdout.String(), "scratch/")
	r.startGhostRemoval("last", everyGhost).awaitBlocker(upgrade.ReasonOnlyCopy, "scratch/")
	r.decant(0, "abort", "last", "--wait")
	assert.Equal(t, before, r.decommissions())
	assert.Empty(t, r.leftovers())
}
