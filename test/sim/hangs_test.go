package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// Each test in this file covers a situation in which an upgrade could wait forever without reporting a blocker.

func TestAbortAsksForANodeIfABrokerHasNone(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.SpareNodes, scenario.Request.Provider, scenario.Request.Disk = 0, ProviderReboot, upgrade.DiskRebuild
	scenario.Incidents = []Incident{
		{Fault: FaultNodeDeath, During: "ReadRequest", Nth: 1, Target: "old-0"}, {Fault: FaultAbort, During: "AwaitClaimsGone", Nth: 1},
	}
	outcome := Run(t, scenario)
	require.Empty(t, outcome.Violations)
	requireInOrder(t, outcome.Trace, "FAULT    abort", "nowhere-to-schedule: streaming/broker-0", "status   aborted")
}

func TestCordonedNewMachineBlocksWithTheUncordonCommand(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Incidents = []Incident{{Fault: FaultCordon, During: "AwaitMachine", Nth: 1, Delay: 21 * time.Second, Target: "added-1"}}
	requireInOrder(t, runToSuccess(t, scenario).Trace, "machine: added-1", "uncordons added-1, as the blocker asks")
}

func TestRebootIsRequestedAgainAfterALateAttemptRebooted(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Request.Provider, scenario.Request.Disk = ProviderReboot, upgrade.DiskKeep
	outcome := runInterceptingWrite(t, scenario, 1, "reboot machine", func(r *run, write *call) Fault {
		r.timeline.After(35*time.Second, func() { _ = r.applyWrite(write) })
		r.inject(Incident{Fault: FaultQuota, Duration: 30 * time.Second})
		r.timeline.After(2*time.Second, func() { r.kube.Cordon("old-0", false) })
		return ""
	})
	requireInOrder(t, outcome.Trace, "after its activity has ended", "machine stopped",
		"decant   reboot machine old-0", "machine stopped", "status   succeeded")
}

func TestRebuildDuringAMoveKeepsBrokersApartAndInTheirRacks(t *testing.T) {
	for _, noAntiAffinity := range []bool{false, true} {
		scenario := basicScenario(brokers.Kafka)
		scenario.Brokers, scenario.Racks, scenario.NoAntiAffinity = 6, 3, noAntiAffinity
		if noAntiAffinity {
			scenario.Request.Strategy = upgrade.StrategyLazy
		}
		scenario.Incidents = []Incident{{Fault: FaultNodeDeath, During: "AwaitOut", Nth: 1, Target: "old-1"}}
		runToSuccess(t, scenario)
	}
}

func TestSurgeBrokerStaysIfATopicNeedsItAfterItsDecommissionBegan(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	outcome := runWith(t, scenario, func(r *run) {
		created := false
		r.timeline.Every(50*time.Millisecond, func() {
			if !created && slices.Contains(r.outcome.Writes, "delete claim streaming/datadir-broker-0") && r.latestAttempt.Activity == "Decommission" {
				created = r.cluster.CreateTopic(brokers.Topic{Name: "everywhere", Partitions: 1, Replicas: 4}) == nil
				r.topicCreatedAt["everywhere"] = time.Now()
			}
		})
	})
	requireInOrder(t, requireSuccess(t, scenario, outcome).Trace, "start    PinSurge",
		"blocked  replication-factor: streaming/broker-3", "start    PinSurge", "start    EndSurge")
}

func TestRebuildOfARemovedBrokerIsNotBlockedByAnotherRemovedBroker(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.Brokers, scenario.SpareNodes = 5, 2
	scenario.Request.Nodes, scenario.Request.Surge = []string{"old-0", "old-1"}, "2"
	scenario.Incidents = []Incident{
		{Fault: FaultPause, During: "AwaitEmpty", Nth: 2, Delay: 10 * time.Second, Duration: 6 * time.Minute},
		{Fault: FaultRebuild, During: "AwaitEmpty", Nth: 2, Delay: 4 * time.Minute, Target: "old-0"},
		{Fault: FaultRebuild, During: "AwaitEmpty", Nth: 2, Delay: 5 * time.Minute, Target: "old-1"},
	}
	requireInOrder(t, runToSuccess(t, scenario).Trace, "start    Seize", "violate the pod's disruption budget", "delete pod streaming/broker-")
}

func TestBrokerRestartsIfTheVoterOnItsNodeCannotBeStopped(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.VoterPlacement, scenario.Request.Disk = brokers.SeparateVoters, upgrade.DiskRebuild
	outcome := runInterceptingWrite(t, scenario, 1, "evict pod streaming/controller-0", func(r *run, _ *call) Fault {
		r.inject(Incident{Fault: FaultPowerLoss, Target: "old-1", Duration: 10 * time.Minute})
		return FaultCrashBeforeWrite
	})
	requireInOrder(t, outcome.Trace, "evict pod streaming/broker-0", "allow members back onto old-0",
		"patch pod streaming/broker-0", "fixed    power cut", "status   succeeded")
}

func TestPendingBrokerWithANewDiskOnTheOldNodeIsReportedAsABlocker(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Request.Provider = ProviderReboot
	outcome := runWith(t, scenario, func(r *run) {
		opened := false
		r.timeline.Every(20*time.Millisecond, func() {
			if !opened && r.latestAttempt != nil && r.latestAttempt.Activity == "AwaitClaimsGone" {
				opened = true
				r.inject(Incident{Fault: FaultUncordon, Target: "old-0"})
				r.timeline.After(5*time.Minute, func() { r.inject(Incident{Fault: FaultPodDeleted, Target: "broker-0"}) })
			}
		})
	})
	require.Empty(t, outcome.Violations)
	requireInOrder(t, outcome.Trace, "FAULT    pod deleted: broker-0", "layout: streaming/broker-0", "status   aborted")
}

// The topic is created at several moments, some of which fall between the stops of the two surge brokers.
func TestASurgeBrokerThatGetsAReplicaAsItStopsIsBroughtBack(t *testing.T) {
	broughtBack := 0
	for delay := 300 * time.Millisecond; delay < 1500*time.Millisecond; delay += 200 * time.Millisecond {
		scenario := basicScenario(brokers.Kafka)
		scenario.SpareNodes, scenario.Request.Surge = 2, "2"
		scenario.Incidents = []Incident{{Fault: FaultNewTopic, During: "ScaleAway", Nth: 2, Delay: delay}}
		if strings.Contains(strings.Join(runToSuccess(t, scenario).Trace, "\n"), "undo any scale-down of broker-3") {
			broughtBack++
		}
	}
	require.Positive(t, broughtBack)
}

// The abort leaves old-0 cordoned, because the provider may have received the request to remove it. The replicas cannot
// return until the broker runs, and from Kafka 4.3 on only that broker can lift its cordon.
func TestAbortAsksForANodeForTheBrokerThatMustTakeItsReplicasBack(t *testing.T) {
	for _, hasCordons := range []bool{false, true} {
		scenario := basicScenario(brokers.Kafka)
		scenario.NewKafka, scenario.Request.Strategy = hasCordons, upgrade.StrategyLazy
		scenario.Incidents = []Incident{{Fault: FaultAbort, During: "GiveUpMachine", Nth: 1, Delay: 10 * time.Second}}
		outcome := runWith(t, scenario, func(r *run) {
			r.faultOverride = func(c *call) Fault {
				if c.Verb+" "+c.Subject == "remove machine old-0" {
					return faultWithheldWrite
				}
				return ""
			}
			r.timeline.Every(time.Second, func() { // the person acts only after a quiet minute, and so misses the earlier blockers
				if r.activityCounts["HandBack"] == 0 {
					r.person.lastEventAt = time.Now()
				}
			})
		})
		t.Log(strings.Join(outcome.Trace, "\n"))
		require.Empty(t, outcome.Violations)
		requireInOrder(t, outcome.Trace, "start    HandBack", "nowhere-to-schedule: streaming/broker-0", "adds a machine", "status   aborted")
	}
}
