package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// Each of these could wait for ever without saying what for.

func TestAnAbortThatLeavesABrokerNoNodeAsksForOne(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.SpareNodes, scenario.Request.Provider, scenario.Request.Disk = 0, ProviderReboot, upgrade.DiskRebuild
	scenario.Incidents = []Incident{{Fault: FaultDeath, During: "ReadRequest", Nth: 1, Target: "old-0"}, {Fault: FaultAbort, During: "AwaitClaimsGone", Nth: 1}}
	outcome := Run(t, scenario)
	require.Empty(t, outcome.Violations)
	inOrder(t, outcome.Trace, "FAULT    abort", "nowhere-to-schedule: streaming/broker-0", "status   aborted")
}

func TestACordonOnANewMachineIsNamedWithItsCommand(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.Incidents = []Incident{{Fault: FaultCordon, During: "AwaitMachine", Nth: 1, Delay: 21 * time.Second, Target: "added-1"}}
	inOrder(t, succeed(t, scenario).Trace, "machine: added-1", "lifts their cordon from added-1, as they are asked to")
}

func TestARebootThatALateAttemptCarriedOutIsOrderedAnew(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.Request.Provider, scenario.Request.Disk = ProviderReboot, upgrade.DiskKeep
	outcome := ambush(t, scenario, 1, "reboot machine", func(r *run, write *trip) Fault {
		r.timeline.After(35*time.Second, func() { _ = r.write(write) })
		r.strike(Incident{Fault: FaultQuota, Lasts: 30 * time.Second})
		r.timeline.After(2*time.Second, func() { r.kube.Cordon("old-0", false) })
		return ""
	})
	inOrder(t, outcome.Trace, "after its activity has ended", "machine stopped", "decant   reboot machine old-0", "machine stopped", "status   succeeded")
}

func TestARebuildBesideAMoveKeepsBothBrokersApartAndInTheirRacks(t *testing.T) {
	for _, noAntiAffinity := range []bool{false, true} {
		scenario := Basic(brokers.Kafka)
		scenario.Brokers, scenario.Racks, scenario.NoAntiAffinity = 6, 3, noAntiAffinity
		if noAntiAffinity {
			scenario.Request.Strategy = upgrade.StrategyLazy
		}
		scenario.Incidents = []Incident{{Fault: FaultDeath, During: "AwaitOut", Nth: 1, Target: "old-1"}}
		succeed(t, scenario)
	}
}

func TestASurgeBrokerThatANewTopicComesToNeedStays(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	outcome := playWith(t, scenario, func(r *run) {
		created := false
		r.timeline.Every(50*time.Millisecond, func() {
			if !created && slices.Contains(r.outcome.Writes, "delete claim streaming/datadir-broker-0") && r.latest.Activity == "Decommission" {
				created = r.cluster.CreateTopic(brokers.Topic{Name: "everywhere", Partitions: 1, Replicas: 4}) == nil
				r.topicBorn["everywhere"] = time.Now()
			}
		})
	})
	inOrder(t, succeeded(t, scenario, outcome).Trace, "start    PinSurge", "blocked  replication-factor: streaming/broker-3", "start    PinSurge", "start    EndSurge")
}

func TestARemovedBrokerThatIsToBeRebuiltIsNotHeldByAnotherRemovedOne(t *testing.T) {
	scenario := Basic(brokers.Redpanda)
	scenario.Brokers, scenario.SpareNodes = 5, 2
	scenario.Request.Nodes, scenario.Request.Surge = []string{"old-0", "old-1"}, "2"
	scenario.Incidents = []Incident{
		{Fault: FaultPause, During: "AwaitEmpty", Nth: 2, Lasts: 6 * time.Minute},
		{Fault: FaultRebuild, During: "AwaitEmpty", Nth: 2, Delay: 4 * time.Minute, Target: "old-0"},
		{Fault: FaultRebuild, During: "AwaitEmpty", Nth: 2, Delay: 5 * time.Minute, Target: "old-1"},
	}
	inOrder(t, succeed(t, scenario).Trace, "start    Seize", "violate the pod's disruption budget", "delete pod streaming/broker-")
}

func TestABrokerComesBackIfTheVoterBesideItCannotStopAfterAll(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.Voting, scenario.Request.Disk = brokers.Separate, upgrade.DiskRebuild
	outcome := ambush(t, scenario, 1, "evict pod streaming/controller-0", func(r *run, _ *trip) Fault {
		r.strike(Incident{Fault: FaultPowerCut, Target: "old-1", Lasts: 10 * time.Minute})
		return FaultCrashBefore
	})
	inOrder(t, outcome.Trace, "evict pod streaming/broker-0", "let the members of old-0 back", "patch pod streaming/broker-0", "fixed    power cut", "status   succeeded")
}

func TestAPendingBrokerWhoseNewDiskIsOnTheOldNodeIsNamedAsTheCause(t *testing.T) {
	scenario := Basic(brokers.Kafka)
	scenario.Request.Provider = ProviderReboot
	outcome := playWith(t, scenario, func(r *run) {
		opened := false
		r.timeline.Every(20*time.Millisecond, func() {
			if !opened && r.latest != nil && r.latest.Activity == "AwaitClaimsGone" {
				opened = true
				r.strike(Incident{Fault: FaultUncordon, Target: "old-0"})
				r.timeline.After(5*time.Minute, func() { r.strike(Incident{Fault: FaultPodDeleted, Target: "broker-0"}) })
			}
		})
	})
	require.Empty(t, outcome.Violations)
	inOrder(t, outcome.Trace, "FAULT    pod deleted: broker-0", "layout: streaming/broker-0", "status   aborted")
}
