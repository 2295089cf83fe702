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

// runInterceptingWrite runs a scenario in which intercept chooses the fault of the nth write that contains the text.
func runInterceptingWrite(t *testing.T, scenario Scenario, nth int, text string, intercept func(*run, *call) Fault) Outcome {
	scenario.PollInterval = time.Second
	outcome := runWith(t, scenario, func(r *run) {
		r.faultOverride = func(write *call) Fault {
			if !write.IsWrite || !strings.Contains(write.Verb+" "+write.Subject, text) {
				return ""
			}
			nth--
			if nth > 0 {
				return ""
			}
			r.faultOverride = nil
			return intercept(r, write)
		}
	})
	t.Log(strings.Join(outcome.Trace, "\n"))
	require.Empty(t, outcome.Violations)
	return outcome
}

// abortDuringWrite aborts an upgrade just as it sends the first write that contains the text. That write arrives as
// late as possible.
func abortDuringWrite(t *testing.T, scenario Scenario, text string, workerDies bool) Outcome {
	outcome := runInterceptingWrite(t, scenario, 1, text, func(r *run, write *call) Fault {
		r.timeline.After(maxWriteDelay, func() { _ = r.applyWrite(write) })
		r.inject(Incident{Fault: FaultAbort})
		if workerDies {
			return FaultCrashBeforeWrite
		}
		return faultWithheldWrite
	})
	require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
	return outcome
}

func TestAbortWaitsForAnInFlightWrite(t *testing.T) {
	for name, c := range map[string]struct {
		system brokers.Kind
		disk   upgrade.Disk
		words  string
	}{
		"the lock":                          {brokers.Kafka, upgrade.DiskMove, "create"},
		"a throttle":                        {brokers.Kafka, upgrade.DiskMove, string(brokers.Throttle)},
		"a decommission":                    {brokers.Redpanda, upgrade.DiskMove, string(brokers.Decommission)},
		"a maintenance flag":                {brokers.Redpanda, upgrade.DiskKeep, string(brokers.EnterMaintenance)},
		"the maintenance flag of a rebuild": {brokers.Redpanda, upgrade.DiskRebuild, string(brokers.EnterMaintenance)},
	} {
		for suffix, workerDies := range map[string]bool{" times out": false, " is followed by a crash": true} {
			t.Run(name+suffix, func(t *testing.T) {
				t.Parallel()
				scenario := basicScenario(c.system)
				scenario.Brokers, scenario.Request.Provider, scenario.Request.Disk = 4, ProviderReboot, c.disk
				if c.disk == upgrade.DiskMove {
					scenario.Request.Surge, scenario.Request.Throttle = upgrade.Never, 20<<20
				}
				requireInOrder(t, abortDuringWrite(t, scenario, c.words, workerDies).Trace, "start    Outwait", "after its activity has ended")

				scenario.NoLateWriteWait = true
				assert.NotEmpty(t, abortDuringWrite(t, scenario, c.words, workerDies).LateWriteLeftovers, "without the wait, the write leaves something behind")
			})
		}
	}
}

func TestAbortDoesNotWaitIfEveryWriteWasAnswered(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		scenario := basicScenario(system)
		scenario.Incidents = incidentsDuringMove(FaultAbort, "")
		outcome := Run(t, scenario)
		require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
		assert.NotContains(t, strings.Join(outcome.Trace, "\n"), "Outwait")
	})
}

func TestAbortRemovesATemporaryPVCAnnotation(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Request.Nodes, scenario.Request.EarlyCordon = []string{"old-0", "old-1"}, upgrade.True
	scenario.NoLateWriteWait = true // otherwise the retried activity has the time to remove the annotation itself
	scenario.Incidents = []Incident{{Fault: FaultPodDeleted, During: "Steer", Nth: 1, Target: "broker-1"}}
	outcome := runInterceptingWrite(t, scenario, 2, "patch claim streaming/datadir-broker-1", func(r *run, _ *call) Fault {
		r.inject(Incident{Fault: FaultAbort})
		return FaultCrashBeforeWrite
	})
	requireInOrder(t, outcome.Trace, "crash before a write: patch claim", "start    Unlock", "patch claim streaming/datadir-broker-1")
}

func TestAbortWaitsForAnInFlightNodeLock(t *testing.T) {
	requireInOrder(t, abortDuringWrite(t, basicScenario(brokers.Kafka), "patch node", false).Trace,
		"start    Outwait", "after its activity has ended", "start    Unlock")
}

func TestUncordonJustBeforePVCDeletionDoesNotRestartTheBrokerOnThatPVC(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		traceOfRun := func(aborted bool) []string {
			return runInterceptingWrite(t, basicScenario(system), 1, "delete claim", func(r *run, write *call) Fault {
				r.inject(Incident{Fault: FaultUncordon, Target: "old-0"})
				r.faultOverride = func(*call) Fault { return FaultError } // so that Decant does not see the pod in time
				r.timeline.After(5*time.Second, func() {
					r.faultOverride = nil
					_ = r.applyWrite(write)
				})
				if aborted {
					r.timeline.After(30*time.Second, func() { r.inject(Incident{Fault: FaultAbort}) })
				}
				return faultWithheldWrite
			}).Trace
		}
		for aborted, end := range map[bool]string{false: "status   succeeded", true: "status   aborted"} {
			trace := traceOfRun(aborted)
			requireInOrder(t, trace, "person uncordons", "decant   delete claim", end)
			assert.NotContains(t, strings.Join(trace, "\n"), "started again on a PVC")
		}
	})
}
