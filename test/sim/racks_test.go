package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/test/sim/brokers"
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

// The machine joins between two polls of AwaitScheduled, just before the broker's disk is deleted.
func TestReplacementStaysInItsRackIfANodeHasJustJoinedAnother(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Racks, scenario.SpareNodes, scenario.PollInterval = 3, 0, 10*time.Minute
	scenario.Request.Nodes, scenario.Request.Disk, scenario.Request.Strategy = []string{"old-1"}, upgrade.DiskRebuild, upgrade.StrategyLazy
	outcome := runWith(t, scenario, func(r *run) {
		r.timeline.Every(50*time.Millisecond, func() {
			if r.activityCounts["AwaitOut"] > 0 && r.person.machinesAdded == 0 {
				r.person.addMachine("rack-0")
			}
		})
	})
	assert.False(t, requireSuccess(t, scenario, outcome).BrokerChangedZone)
}
