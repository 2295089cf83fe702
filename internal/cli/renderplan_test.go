package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestAPlanSaysWhatIsDeletedAndWhatBlocksIt(t *testing.T) {
	const minute = upgrade.Duration(time.Minute)
	steps := []upgrade.Step{upgrade.StepCordon, upgrade.StepDrain}
	plan := upgrade.Plan{
		Nodes: []upgrade.NodePlan{
			{Name: "plain-0", Evictions: 1, Steps: steps},
			{Name: "plain-1", Evictions: 2, Steps: steps},
			{Name: "old-0", Steps: append(steps, upgrade.StepWaitHealthy), Broker: &upgrade.BrokerPlan{
				Cluster: "streaming/broker", System: "kafka", Pod: "broker-0", ID: new(int32(0)), Rack: "a", Fate: upgrade.FateMove,
				Replicas: 12, Bytes: 3 << 29, Heir: "broker-3", DeletesClaims: []string{"datadir-broker-0"}, SurgeBrokers: 1,
			}, Others: []upgrade.BrokerPlan{{
				Cluster: "streaming/broker", System: "kafka", Pod: "controller-0", Voter: true, Fate: upgrade.FateRebuild, DeletesClaims: []string{"metadata"},
			}}},
		},
		Waves: []upgrade.Wave{
			{Nodes: []string{"plain-0", "plain-1"}, AtOnce: 2, Estimate: 10 * minute},
			{Nodes: []string{"old-0"}, Rack: "a", AtOnce: 1, SurgeBrokers: 1, Bytes: 3 << 29, Estimate: 6*minute + 1e9},
			{Rack: "a", SurgeBrokers: 1, Bytes: 3 << 29, Estimate: minute / 4},
		},
		Skipped: []string{"old-1"}, EarlyCordon: true, Bytes: 3 << 30, Machines: upgrade.Machines{Surge: 1, Replacements: 3},
		Estimate: 76 * minute, Assumes: "5m for each machine", PointOfNoReturn: "in wave 2",
		Notes: []string{"The upgrade waits for approval."}, Blockers: []upgrade.Blocker{stalled},
	}
	require.Equal(t, `Plan for 3 nodes on https://k8s

Summary:
  Status              BLOCKED by 1 blocker (stalled), listed at the end
  Skipped             1 node, already upgraded according to expect: old-1
  Nodes               3 to upgrade, in 3 waves
  Brokers             1 broker and 1 voter of kafka cluster streaming/broker
  Other pods          3 to evict
  Data to copy        3 GiB
  Machines            3 to replace, and 1 for surge brokers (1 already there, 0 to add)
  Cordon              all the nodes, before the first node is drained
  Duration            about 1h16m, assuming 5m for each machine
  Point of no return  in wave 2

Data that will be destroyed:
  kafka cluster streaming/broker
    DELETES  PVC datadir-broker-0, once the broker is proven empty
    DELETES  PVC metadata, once the other voters are all caught up
    DELETES  the disks of the temporary surge brokers, once they are proven empty

Waves, in order:
  WAVE  TIME  NODE   POD           ID     ACTION
  At most 2 nodes out of service at a time:
  1     10m   2 nodes without brokers: plain-0, plain-1
  In rack a, at most 1 node out of service at a time:
  2     6m    add 1 temporary surge broker to streaming/broker
              old-0  broker-0      0      move 1.5 GiB to broker-3
              old-0  controller-0  voter  rebuild from other voters
  3     15s   restore replica placement (copies 1.5 GiB), then remove 1 surge broker

Steps for each node:
  plain-0, plain-1:
    cordon → drain
  old-0:
    cordon → drain → wait until healthy

Notes:
  - The upgrade waits for approval.

Blockers, which must be fixed before the upgrade can start:
  ! streaming/broker-0: nothing moves [stalled]
    Fix: Free some disk.
`, renderPlan(plan, "https://k8s", planWidth))
}

func TestABlockedPlanDoesNotPromiseThatNothingIsDestroyed(t *testing.T) {
	assert.Contains(t, renderPlan(upgrade.Plan{Blockers: []upgrade.Blocker{stalled}}, "lab", planWidth), "Check again once the blockers have cleared.")
}

func TestPodsOfSeveralNamespacesAreShownWithTheirNamespace(t *testing.T) {
	node := upgrade.NodePlan{Name: "old-0", Others: []upgrade.BrokerPlan{{Cluster: "a/kafka", Pod: "kafka-0"}, {Cluster: "b/kafka", Pod: "kafka-0"}}}
	text := renderPlan(upgrade.Plan{Nodes: []upgrade.NodePlan{node}, Waves: []upgrade.Wave{{Nodes: []string{"old-0"}}}}, "lab", planWidth)
	assert.Regexp(t, `old-0  a/kafka-0 .*\n +old-0  b/kafka-0 `, text)
}

func TestOtherControllersAndGhostsRepeatNoBlocker(t *testing.T) {
	autoscaler := upgrade.Rival{Kind: upgrade.RivalKarpenter, Subject: "NodePool default", Handling: upgrade.RivalHeldOff, Detail: "annotated"}
	balancer := upgrade.Rival{Kind: upgrade.RivalCruiseControl, Subject: "pod cc", Handling: upgrade.RivalBlocks, Detail: "self-healing is on"}
	text := renderPlan(upgrade.Plan{
		Rivals: []upgrade.Rival{autoscaler, autoscaler, balancer}, Ghosts: []upgrade.Ghost{removableGhost, blockedGhost},
		Blockers: append([]upgrade.Blocker{{Reason: upgrade.ReasonRival, Message: "in pod cc, self-healing is on"}}, blockedGhost.Blockers...),
	}, "lab", planWidth)
	for _, phrase := range []string{
		"karpenter (NodePool default) held-off: annotated", "cruise-control (pod cc) blocks: see the blockers below", "self-healing is on",
		"replaced by broker 3, removable", "replaced by broker 4, but its removal is blocked", "orders/0",
	} {
		assert.Equal(t, 1, strings.Count(text, phrase), phrase)
	}
}
