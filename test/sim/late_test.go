package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// ambush runs a scenario in which strike decides the fate of the nth write that contains the words.
func ambush(t *testing.T, scenario Scenario, nth int, words string, strike func(*run, *trip) Fault) Outcome {
	scenario.PollInterval = time.Second
	outcome := playWith(t, scenario, func(r *run) {
		r.ambush = func(write *trip) Fault {
			if !write.Writes || !strings.Contains(write.Verb+" "+write.Subject, words) {
				return ""
			}
			if nth--; nth > 0 {
				return ""
			}
			r.ambush = nil
			return strike(r, write)
		}
	})
	t.Log(strings.Join(outcome.Trace, "\n"))
	require.Empty(t, outcome.Violations)
	return outcome
}

// abortOver aborts an upgrade as it sends the first write that contains the words. The write arrives as late as any can.
func abortOver(t *testing.T, scenario Scenario, words string, workerDies bool) Outcome {
	outcome := ambush(t, scenario, 1, words, func(r *run, write *trip) Fault {
		r.timeline.After(mostLateness, func() { _ = r.write(write) })
		r.strike(Incident{Fault: FaultAbort})
		if workerDies {
			return FaultCrashBefore
		}
		return faultHeld
	})
	require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
	return outcome
}

func TestAnAbortOutwaitsAWriteThatIsOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		system brokers.Kind
		disk   upgrade.Disk
		words  string
	}{
		"the lock":           {brokers.Kafka, upgrade.DiskMove, "create"},
		"a throttle":         {brokers.Kafka, upgrade.DiskMove, string(brokers.Throttle)},
		"a decommission":     {brokers.Redpanda, upgrade.DiskMove, string(brokers.Decommission)},
		"a maintenance flag": {brokers.Redpanda, upgrade.DiskKeep, string(brokers.EnterMaintenance)},
		"a rebuild's flag":   {brokers.Redpanda, upgrade.DiskRebuild, string(brokers.EnterMaintenance)},
	} {
		for suffix, workerDies := range map[string]bool{" times out": false, " is the worker's last": true} {
			t.Run(name+suffix, func(t *testing.T) {
				t.Parallel()
				scenario := Basic(c.system)
				scenario.Brokers, scenario.Request.Provider, scenario.Request.Disk = 4, ProviderReboot, c.disk
				if c.disk == upgrade.DiskMove {
					scenario.Request.Surge, scenario.Request.Throttle = upgrade.Never, 20<<20
				}
				inOrder(t, abortOver(t, scenario, c.words, workerDies).Trace, "start    Outwait", "after its activity has ended")

				scenario.Hasty = true
				assert.NotEmpty(t, abortOver(t, scenario, c.words, workerDies).Strays, "without the wait, the write leaves something behind")
			})
		}
	}
}

func TestAnAbortOutwaitsNothingIfEveryWriteWasAnswered(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := Basic(system)
		scenario.Incidents = midMove(FaultAbort, "")
		outcome := Run(t, scenario)
		require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
		assert.NotContains(t, strings.Join(outcome.Trace, "\n"), "Outwait")
	})
}

func TestAMarkThatWasSetForAMomentDoesNotOutliveTheRun(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.Request.Nodes, scenario.Request.EarlyCordon = []string{"old-0", "old-1"}, upgrade.True
	scenario.Incidents = []Incident{{Fault: FaultPodDeleted, During: "Steer", Nth: 1, Target: "broker-1"}}
	outcome := ambush(t, scenario, 2, "patch claim streaming/datadir-broker-1", func(r *run, _ *trip) Fault {
		r.strike(Incident{Fault: FaultAbort})
		return FaultCrashBefore
	})
	inOrder(t, outcome.Trace, "crash before a write: patch claim", "start    Unlock", "patch claim streaming/datadir-broker-1")
}

func TestAnAbortOutwaitsTheLockOfANode(t *testing.T) {
	inOrder(t, abortOver(t, Basic(brokers.Kafka), "patch node", false).Trace, "start    Outwait", "after its activity has ended", "start    Unlock")
}

func TestAnUncordonJustBeforeAPVCsDeletionLetsNoBrokerBack(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		slipBack := func(aborted bool) []string {
			return ambush(t, Basic(system), 1, "delete claim", func(r *run, write *trip) Fault {
				r.strike(Incident{Fault: FaultUncordon, Target: "old-0"})
				r.ambush = func(*trip) Fault { return FaultError } // so that Decant does not see the pod in time
				r.timeline.After(5*time.Second, func() { r.ambush, _ = nil, r.write(write) })
				if aborted {
					r.timeline.After(30*time.Second, func() { r.strike(Incident{Fault: FaultAbort}) })
				}
				return faultHeld
			}).Trace
		}
		for aborted, end := range map[bool]string{false: "status   succeeded", true: "status   aborted"} {
			trace := slipBack(aborted)
			inOrder(t, trace, "person uncordons", "decant   delete claim", end)
			assert.NotContains(t, strings.Join(trace, "\n"), "got back onto a claim")
		}
	})
}
