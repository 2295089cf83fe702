package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

// Each test in this file covers a situation in which an upgrade could leave something unwanted behind.

func TestAbortWaitsUntilARebuiltBrokerHasItsOwnNode(t *testing.T) {
	for _, noAntiAffinity := range []bool{false, true} {
		scenario := basicScenario(brokers.Kafka)
		scenario.SpareNodes, scenario.NoAntiAffinity, scenario.Request.Provider, scenario.Request.Disk = 0, noAntiAffinity, ProviderReboot, upgrade.DiskKeep
		scenario.Incidents = []Incident{
			{Fault: FaultNodeDeath, During: "Lock", Nth: 1, Target: "old-0"}, {Fault: FaultAbort, During: "AwaitRestart", Nth: 1, Delay: 10 * time.Second},
		}
		outcome := runWith(t, scenario, func(r *run) { r.timeline.After(30*time.Second, func() { r.kube.Destroy("old-0") }) })
		require.Empty(t, outcome.Violations)
		requireInOrder(t, outcome.Trace, "FAULT    abort", "start    LeaveCordon", "nowhere-to-schedule: streaming/broker-0",
			"person   ", "start    UntaintApart", "start    AwaitRefill", "status   aborted")
	}
}

func TestSurplusMachineThatJoinsDuringItsRemovalIsCordonedFirst(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Incidents = []Incident{{Fault: FaultAbort, During: "AwaitMachine", Nth: 1, Delay: 10 * time.Second}}
	outcome := runInterceptingWrite(t, scenario, 1, "remove machine added-1", func(*run, *call) Fault { return FaultCrashBeforeWrite })
	requireInOrder(t, outcome.Trace, "crash before a write: remove machine added-1", "decant   patch node added-1",
		"decant   remove machine added-1", "status   aborted")
}

func TestReplacingALostMachineTwiceLeavesNoSurplusMachine(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.SpareNodes = 0
	scenario.Incidents = []Incident{
		{Fault: FaultNodeDeath, During: "AwaitEmpty", Nth: 1, Target: "added-1"},
		{Fault: FaultRebuild, During: "AwaitRemoval", Nth: 1, Delay: 5 * time.Second, Target: "old-0"},
	}
	requireInOrder(t, runToSuccess(t, scenario).Trace, "add machine like added-1", "machine: added-1", "add machine like old-0")
}

func TestAbortDeletesThePVCsOfAMachineThatIsReplacedDuringTheAbort(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.SpareNodes, scenario.Request.Provider, scenario.Request.AllowDataLossOf = 2, upgrade.ProviderExternal, []string{databaseName}
	scenario.Database = Database{Node: "old-0", Storage: kubernetes.Local}
	outcome := runWith(t, scenario, func(r *run) {
		aborted := false
		r.timeline.Every(50*time.Millisecond, func() {
			if !aborted && r.latestAttempt != nil && r.latestAttempt.Activity == "AwaitRestart" {
				aborted = true
				r.inject(Incident{Fault: FaultAbort})
				r.timeline.After(time.Second, func() { r.person.replaceMachine("old-0") })
			}
		})
	})
	require.Empty(t, outcome.Violations)
	requireInOrder(t, outcome.Trace, "FAULT    abort", "end      canceled", "start    Finish", "start    DeleteLostPVCs", "status   aborted")
}
