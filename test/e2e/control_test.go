package e2e

// These tests cover pauses, canaries, maintenance windows, gates, and the cleanup after a workflow is terminated.

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/prometheus"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/upgrade"
)

func (r *runner) signal(name string) {
	r.shell("temporal workflow signal --workflow-id " + id + " --name " + name)
}

func TestAPauseLetsTheMoveFinishAndKeepsWaitingBrokersScheduled(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	disks := []any{r.diskUID("broker-0"), r.diskUID("broker-1")}
	r.startWorker()
	r.Redpanda.PauseMoves()
	r.start("--nodes", "old-0,old-1", "--provider", "lab", "--surge", "never", "--canary", "1")
	r.awaitMove()
	assert.Equal(t, []string{"old-0", "old-1"}, r.cordonedNodes())
	assert.Contains(t, r.decant(2, "approve", id).stderr.String(), "not awaiting approval")
	r.signal(upgrade.SignalApprove)

	assert.Contains(t, r.decant(0, "pause", id).stdout.String(), "is paused")
	assert.Contains(t, r.decant(0, "list").stdout.String(), "paused")
	assert.Equal(t, "old-1", r.killPod("broker-1").Spec.NodeName, "a broker whose node waits comes back")
	r.Redpanda.ResumeMoves()
	status := r.awaitWaitingFor("old-0", "room within maxUnavailable")
	assert.Equal(t, upgrade.PhasePaused, status.Phase)
	assert.NotContains(t, r.memberIDs(), 0, "the move went on")
	assert.Equal(t, disks, []any{r.diskUID("broker-0"), r.diskUID("broker-1")})

	r.signal(upgrade.SignalResume)
	r.awaitPhase(upgrade.PhaseAwaitingApproval) // The approval that was sent too early did not count.
	assert.Equal(t, disks[1], r.diskUID("broker-1"))
	r.signal(upgrade.SignalApprove)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotContains(t, r.pod("broker-1").Annotations, "decant/revived", "the replacement must not inherit the toleration")
}

// The step is already waiting for a PodDisruptionBudget when the pause arrives.
func TestAPauseReachesAStepThatIsWaiting(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2})
	r.shell("kubectl cordon plain-0 plain-1 && kubectl delete pod --field-selector spec.nodeName=plain-1 -l app=web")
	onNode := "kubectl get pods -l app=web --field-selector spec.nodeName=plain-0 -o name"
	pod := r.shell(onNode)
	r.startWorker()
	r.start("--nodes", "plain-0", "--provider", "lab-reboot")
	r.awaitWaitingFor("plain-0", "permission to evict")
	r.decant(0, "pause", id)
	r.shell("kubectl uncordon plain-1 && kubectl wait --for=jsonpath='{.status.disruptionsAllowed}'=1 pdb/web")
	r.awaitWaitingFor("plain-0", "a resume")
	assert.Equal(t, pod, r.shell(onNode))

	r.decant(0, "abort", id)
	r.awaitPhase(upgrade.PhaseAborted)
	assert.Equal(t, []string{"plain-0 is cordoned"}, r.leftovers(), "that cordon was not Decant's")
	assert.Empty(t, r.Cloud.Calls())
}

func TestNothingChangesOutsideTheMaintenanceWindow(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2})
	zone, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(t, err)
	window := func(from, to time.Duration) string {
		return time.Now().In(zone).Add(from).Format("15:04") + "-" + time.Now().In(zone).Add(to).Format("15:04")
	}
	request := []string{"-l", "pool=old", "--provider", "lab", "--time-zone", zone.String(), "--windows", window(2*time.Hour, 3*time.Hour)}
	r.startWorker()
	r.start(request...)
	r.awaitBlocker(upgrade.ReasonWindow, "JST")
	assert.Empty(t, r.cordonedNodes())
	r.decant(0, "abort", id, "--wait")
	assert.Empty(t, r.Cloud.Calls())

	r.start(append(request, "--windows", window(-time.Hour, time.Hour))...)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestTheGateIsAskedAgainBeforeEachDisruption(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	programs, err := tools.Find()
	require.NoError(t, err)
	monitor, err := prometheus.Start(t.Context(), programs, t.TempDir())
	require.NoError(t, err)
	t.Cleanup(monitor.Stop)
	critical := map[string]string{"severity": "critical"}
	require.NoError(t, monitor.Fire(t.Context(), "Harmless", map[string]string{"severity": "info"}))
	require.NoError(t, monitor.Fire(t.Context(), "ConsumerLag", critical))
	r = r.withConfig(fmt.Sprintf(`gates: {pages: {prometheus: {url: %q, match: 'severity="critical"'}}}`, monitor.URL))
	assert.Contains(t, r.decant(2, "plan", "--nodes", "old-0", "--gates", "page").stderr.String(), "pages")

	disk := r.diskUID("broker-0")
	r.startWorker()
	r.Redpanda.PauseMoves()
	r.start("--nodes", "old-0", "--provider", "lab-reboot", "--gates", "pages")
	r.awaitBlocker(upgrade.ReasonGate, "ConsumerLag")
	assert.Empty(t, r.cordonedNodes())
	require.NoError(t, monitor.Resolve(t.Context(), "ConsumerLag"))
	r.awaitMove()

	monitor.Stop()
	r.Redpanda.ResumeMoves()
	r.awaitBlocker(upgrade.ReasonGate, "cannot tell")
	assert.Equal(t, disk, r.diskUID("broker-0"))
	require.NoError(t, monitor.Restart(t.Context()))
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestCleanupAfterATerminate(t *testing.T) {
	for name, removed := range map[string]bool{"mid-move": false, "past the point of no return": true} {
		t.Run(name, func(t *testing.T) {
			r := newRedpandaRunner(t, lab.Options{SpareNodes: 1})
			disk := r.diskUID("broker-0")
			r.startWorker()
			r.Redpanda.PauseMoves()
			r.start("-l", "pool=old", "--provider", "lab-reboot", "--early-cordon", "true", "--throttle", "1GiB")
			r.awaitMove()
			assert.Contains(t, r.decant(0, "cleanup", "--yes").stdout.String(), "is still running")
			r.decant(1, "cleanup", id, "--yes")

			r.terminate("old-0")
			if removed {
				r.Redpanda.ResumeMoves()
				r.eventually("the removal", func(context.Context) bool { return !slices.Contains(r.memberIDs(), 0) })
			}
			shown := r.decant(0, "cleanup", "--dry-run").stdout.String()
			assert.Regexp(t, `(?s)cluster locks +streaming/broker.*surge brokers +streaming/broker-3.*cordons +old-0 to old-2`, shown)
			r.decant(2, "cleanup")
			require.Len(t, r.cordonedNodes(), 3)

			cleanup := r.spawn(program, "cleanup", "--yes")
			cleanup.awaitOutput(string(upgrade.StepRemoveSurge))
			r.Redpanda.ResumeMoves()
			require.Zero(t, cleanup.wait())
			assert.Empty(t, r.leftovers())
			r.requireCleanAudit()
			assert.Equal(t, map[bool][]int{false: {0, 1, 2}, true: {1, 2, 4}}[removed], r.memberIDs())
			assert.Equal(t, removed, disk != r.diskUID("broker-0"))
			assert.Contains(t, r.decant(0, "cleanup").stdout.String(), "Nothing is left")
		})
	}
}
