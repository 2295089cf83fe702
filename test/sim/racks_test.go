package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

// Each test in this file tempts a replacement broker with a free node in another rack.

// The only free node of the broker's rack is plain-1, which has a PreferNoSchedule taint because it awaits its upgrade.
func TestReplacementStaysInItsRackIfTheFreeNodeThereIsAvoidedToo(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Racks, scenario.SpareNodes, scenario.PlainNodes = 3, 3, 2
	scenario.Request = upgrade.Request{Nodes: []string{"old-1", "plain-1"}, Provider: ProviderReboot, Canary: 1, EarlyCordon: upgrade.False}
	assert.False(t, runToSuccess(t, scenario).BrokerChangedZone)
}

// The broker's pod is Pending until its machine has been replaced. The only free node, new-0, is in another rack.
func TestReplacementStaysInItsRackWhileItsTemplateChanges(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Racks, scenario.PollInterval = 3, time.Second
	scenario.Request.Nodes, scenario.Request.Disk, scenario.Request.Strategy = []string{"old-1"}, upgrade.DiskRebuild, upgrade.StrategyLazy
	scenario.Incidents = []Incident{{Fault: FaultUnschedulableTemplate, During: "AwaitRemoval", Nth: 1, Duration: 15 * time.Second}}
	assert.False(t, runToSuccess(t, scenario).BrokerChangedZone)
}

// The node new-0 opens between two polls of AwaitScheduled, just before the broker's disk is deleted.
func TestReplacementStaysInItsRackIfANodeOfAnotherHasJustOpened(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Racks, scenario.PollInterval = 3, 5*time.Minute
	scenario.Request.Nodes, scenario.Request.Disk, scenario.Request.Strategy = []string{"old-1"}, upgrade.DiskRebuild, upgrade.StrategyLazy
	outcome := runWith(t, scenario, func(r *run) {
		r.server.OnStart = func(attempt *temporal.Attempt) {
			r.onActivityStart(attempt)
			r.kube.Taint("new-0", corev1.Taint{Key: "starting", Effect: corev1.TaintEffectNoSchedule}, r.activityCounts["DeleteClaims"] == 0)
		}
	})
	assert.False(t, requireSuccess(t, scenario, outcome).BrokerChangedZone)
}

// runWithNodeOpeningInOtherRack opens new-0, which is in rack-0, while the pod of broker-1 is Pending. Decant's taint
// on that node is removed, so that the scheduler is first, as it can be with a node that an autoscaler has just added.
func runWithNodeOpeningInOtherRack(t *testing.T, scenario Scenario, meanwhile func(*run)) Outcome {
	scenario.Racks = 3
	scenario.Request.Strategy, scenario.Request.Surge = upgrade.StrategyLazy, upgrade.Never
	outcome := runWith(t, scenario, func(r *run) {
		r.timeline.Every(100*time.Millisecond, func() {
			meanwhile(r)
			r.kube.Taint("new-0", corev1.Taint{Key: "starting", Effect: corev1.TaintEffectNoSchedule}, r.activityCounts["AwaitRemoval"] == 0)
			for _, taint := range r.kube.Node("new-0").Spec.Taints {
				if !r.checker.BrokerChangedZone && strings.HasPrefix(taint.Key, "decant/apart-") {
					r.kube.Taint("new-0", taint, false)
				}
			}
		})
	})
	require.True(t, outcome.BrokerChangedZone, strings.Join(outcome.Trace, "\n"))
	return outcome
}

func TestReplacementThatMissesItsRackReturns(t *testing.T) {
	for _, system := range []brokers.Kind{brokers.Kafka, brokers.Redpanda} {
		for phase, incidents := range map[upgrade.Phase][]Incident{
			upgrade.PhaseSucceeded: nil,
			upgrade.PhaseAborted:   {{Fault: FaultAbort, During: "AwaitMachine", Nth: 1}},
		} {
			t.Run(fmt.Sprint(system, " ", phase), func(t *testing.T) {
				scenario := basicScenario(system)
				scenario.Brokers, scenario.Request.Nodes, scenario.Incidents = 6, []string{"old-1", "old-4"}, incidents
				outcome := runWithNodeOpeningInOtherRack(t, scenario, func(*run) {})
				require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
				assert.Equal(t, phase, outcome.Status.Phase)
				racks := lists.Map(outcome.Final.Members, func(member check.Member) string { return member.Rack })
				assert.ElementsMatch(t, []string{"rack-0", "rack-0", "rack-1", "rack-1", "rack-2", "rack-2"}, racks)
				if system == brokers.Kafka {
					assert.Equal(t, sortedLoads(outcome.Initial), sortedLoads(outcome.Final))
				}
			})
		}
	}
}

func TestAnAbortDoesNotWaitForANodeInTheMissedRack(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Brokers, scenario.Request.Nodes = 6, []string{"old-1"}
	scenario.Incidents = []Incident{{Fault: FaultAbort, During: "AwaitReturn", Nth: 1}}
	outcome := runWithNodeOpeningInOtherRack(t, scenario, func(r *run) {
		if r.activityCounts["AwaitReturn"] > 0 {
			r.kube.Taint("added-1", corev1.Taint{Key: "closed", Effect: corev1.TaintEffectNoSchedule}, true)
		}
	})
	assert.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
	assert.Regexp(t, "Rack rack-1 of streaming/broker is now one broker short", outcome.Status.Notes)
}

// A rebuilt broker has replicas from the moment that it starts, so Decant cannot return it as it would an empty broker.
func TestRebuiltBrokerThatMissesItsRackIsReported(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Request.Nodes, scenario.Request.Disk = []string{"old-1"}, upgrade.DiskRebuild
	outcome := runWithNodeOpeningInOtherRack(t, scenario, func(*run) {})
	assert.Regexp(t, `streaming/broker-1 was scheduled on node new-0, which lacks the label .*=rack-1.*Rack rack-1 of streaming/broker is now one broker short`, outcome.Status.Notes)
}
