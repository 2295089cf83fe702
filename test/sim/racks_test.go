package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/sim/brokers"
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
