package sim

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// abortOver aborts an upgrade as it sends the first write that contains the words. The write arrives as late as any can.
func abortOver(t *testing.T, scenario Scenario, words string, workerDies bool) (outcome Outcome) {
	scenario.PollInterval, scenario.Slowness = time.Second, 1
	synctest.Test(t, func(*testing.T) {
		r := newRun(scenario)
		r.ambush = func(write *trip) Fault {
			if !write.Writes || !strings.Contains(write.Verb+" "+write.Subject, words) {
				return ""
			}
			r.ambush = nil
			r.timeline.After(mostLateness, func() { _ = r.write(write) })
			r.strike(Incident{Fault: FaultAbort})
			if workerDies {
				return FaultCrashBefore
			}
			return faultHeld
		}
		outcome = r.play()
	})
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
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
