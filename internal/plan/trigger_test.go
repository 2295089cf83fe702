package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestOtherPodsDoNotBlockATriggeredMove(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddPod("bare", "old-0", "").OwnerReferences = nil
	require.Equal(t, upgrade.ReasonBarePod, w.DecideFirstNode().Blockers[0].Reason)

	w.Request.Trigger = upgrade.TriggerDrain
	assert.Empty(t, w.DecideFirstNode().Blockers)
	assert.Zero(t, w.DecideFirstNode().Plan.Evictions, "the drain evicts the other pods, and Decant does not")

	w.Request.Trigger, w.MachineAction = upgrade.TriggerHold, model.MachineReplace
	assert.Empty(t, w.DecideFirstNode().Blockers)
	assert.Equal(t, 1, w.DecideFirstNode().Plan.Evictions)
}

func TestTheProviderReplacesAMachineThatWaitsAtALifecycleHook(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Request.Trigger, w.MachineAction = upgrade.TriggerHold, model.MachineReplace
	assert.Equal(t, upgrade.Machines{Surge: 1, SurgeToAdd: 1}, w.Plan("old-0").Machines, "the one free node is kept for the broker's return")
}

func TestABrokerWhosePodIsMissingBlocksThePlanOfItsNode(t *testing.T) {
	for _, trigger := range []upgrade.Trigger{"", upgrade.TriggerDrain, upgrade.TriggerHold} {
		w := plantest.ThreeBrokers()
		w.Request.Trigger = trigger
		if trigger == "" {
			w.Request.Disk, w.Request.DiskSurvives = upgrade.DiskKeep, true
		}
		w.Pods, w.Cluster.Pods = w.Pods[:2], w.Cluster.Pods[:2]
		blockers := w.DecideNode("old-2").Blockers
		require.Len(t, blockers, 1)
		assert.Equal(t, "streaming/datadir-broker-2", blockers[0].Subject)

		w.FirstStatefulSet().Spec.Replicas = new(int32(2))
		assert.Empty(t, w.DecideNode("old-2").Blockers, "a PVC that a scale-down left behind blocks nothing")
	}
}
