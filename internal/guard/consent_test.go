package guard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

const evening, morning = "2030-01-31T18:00:00Z", "2030-01-31T06:00:00Z"

func onDrain(mode string, until ...string) map[string]string {
	annotations := map[string]string{guard.OnDrain: mode}
	for _, text := range until {
		annotations[guard.OnDrainUntil] = text
	}
	return annotations
}

func TestConsent(t *testing.T) {
	departing := inventory.ExternalCordon{RemovalTaint: "karpenter.sh/disrupted"}
	for name, c := range map[string]struct {
		own, neighbours     map[string]string
		shared              bool
		closure             inventory.ExternalCordon
		disk                upgrade.Disk
		lapsed, faultNaming string
	}{
		"no annotation":                       {},
		"keep":                                {own: onDrain("keep"), disk: upgrade.DiskKeep},
		"move with an expiry":                 {own: onDrain("move", evening), disk: upgrade.DiskMove},
		"move with proof of a departure":      {own: onDrain("move"), closure: departing, disk: upgrade.DiskMove},
		"move that was forgotten":             {own: onDrain("move"), lapsed: "needs decant/on-drain-until"},
		"move that has expired":               {own: onDrain("move", morning), lapsed: "expired at " + morning},
		"an expiry outranks a departure":      {own: onDrain("move", morning), closure: departing, lapsed: "expired"},
		"keep that has expired":               {own: onDrain("keep", morning), lapsed: "expired"},
		"an expiry alone":                     {own: map[string]string{guard.OnDrainUntil: evening}},
		"a misspelt mode":                     {own: onDrain("Move", evening), faultNaming: `"Move"`},
		"an unreadable expiry":                {own: onDrain("move", "tomorrow"), faultNaming: `"tomorrow"`},
		"keep on a machine that is going":     {own: onDrain("keep"), closure: departing, faultNaming: "going away with its disks"},
		"a neighbour's keep holds it too":     {shared: true, neighbours: onDrain("keep"), disk: upgrade.DiskKeep},
		"a neighbour's move moves nothing":    {shared: true, neighbours: onDrain("move", evening), faultNaming: "delete a disk of streaming/broker"},
		"both move":                           {shared: true, own: onDrain("move", evening), neighbours: onDrain("move", evening), disk: upgrade.DiskMove},
		"one moves, and the other would keep": {shared: true, own: onDrain("move", evening), neighbours: onDrain("keep"), faultNaming: "differ"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			if c.shared {
				w.AddCluster("other", "old", "", "", "")
				w.StatefulSets[1].Annotations = c.neighbours
			}
			w.FirstStatefulSet().Annotations = c.own
			consent := guard.ConsentFor(w.Snapshot, w.PodNamed("broker-0"), w.Node("old-0"), c.closure, plantest.Noon)
			assert.Equal(t, c.disk, consent.Disk)
			assert.Equal(t, c.lapsed == "", consent.Lapsed == "", consent.Lapsed)
			assert.Contains(t, consent.Lapsed, c.lapsed)
			assert.Equal(t, c.faultNaming == "", consent.Fault == "", consent.Fault)
			assert.Contains(t, consent.Fault, c.faultNaming)
		})
	}
}

func TestConsentCoversAVoterAndNoStranger(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.FirstStatefulSet().Annotations = onDrain("keep")
	w.AddPod("controller-0", "old-0", "StatefulSet")
	w.AddPod("postgres-0", "old-0", "StatefulSet")
	w.Cluster.State.Voters = []model.Voter{{Pod: "controller-0"}}
	assert.Equal(t, guard.Consent{Disk: upgrade.DiskKeep}, guard.ConsentFor(w.Snapshot, w.PodNamed("controller-0"), w.Node("old-0"), inventory.ExternalCordon{}, plantest.Noon))
	assert.Equal(t, guard.Consent{}, guard.ConsentFor(w.Snapshot, w.PodNamed("postgres-0"), w.Node("old-0"), inventory.ExternalCordon{}, plantest.Noon))
}

func TestClosure(t *testing.T) {
	taint := func(key string, effect corev1.TaintEffect) []corev1.Taint {
		return []corev1.Taint{{Key: key, Effect: effect}}
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{
		{Key: "dedicated", Operator: corev1.TolerationOpExists}, {Key: inventory.AutoscalerTaint, Operator: corev1.TolerationOpExists},
	}}}
	for name, c := range map[string]struct {
		spec         corev1.NodeSpec
		ours, closed bool
	}{
		"open":                              {},
		"a cordon whose taint trails":       {spec: corev1.NodeSpec{Unschedulable: true}, closed: true},
		"an uncordon whose taint trails":    {spec: corev1.NodeSpec{Taints: []corev1.Taint{inventory.CordonTaint}}},
		"Decant's own cordon":               {spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{inventory.CordonTaint}}, ours: true},
		"somebody's taint":                  {spec: corev1.NodeSpec{Taints: taint("upgrading", corev1.TaintEffectNoSchedule)}, closed: true},
		"the taint of a dedicated pool":     {spec: corev1.NodeSpec{Taints: taint("dedicated", corev1.TaintEffectNoSchedule)}},
		"a departure, even if tolerated":    {spec: corev1.NodeSpec{Taints: taint(inventory.AutoscalerTaint, corev1.TaintEffectNoSchedule)}, closed: true},
		"a mere hint":                       {spec: corev1.NodeSpec{Taints: taint("DeletionCandidateOfClusterAutoscaler", corev1.TaintEffectPreferNoSchedule)}},
		"pressure, which is nobody's drain": {spec: corev1.NodeSpec{Taints: taint(corev1.TaintNodeDiskPressure, corev1.TaintEffectNoSchedule)}},
	} {
		t.Run(name, func(t *testing.T) {
			closure := inventory.ExternalCordonOf(&corev1.Node{Spec: c.spec}, c.ours)
			assert.Equal(t, c.closed, closure.Excludes(pod))
			assert.Equal(t, c.closed, closure.StillApplies(closure.TaintsAgainst(pod)))
		})
	}
}

func TestDrainDeadline(t *testing.T) {
	onEKS := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"eks.amazonaws.com/nodegroup": "old"}}}
	assert.Nil(t, provider.DrainDeadline(&corev1.Node{}, plantest.Noon, 0))
	assert.Equal(t, &upgrade.Deadline{At: plantest.Noon.Add(15 * time.Minute), Of: "EKS's limit of 15m0s on a drain"}, provider.DrainDeadline(onEKS, plantest.Noon, 0))
	assert.Equal(t, plantest.Noon.Add(time.Hour), provider.DrainDeadline(onEKS, plantest.Noon, time.Hour).At)
}

func TestOtherPodsDoNotHoldUpATriggeredMove(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddPod("bare", "old-0", "").OwnerReferences = nil
	require.Equal(t, upgrade.ReasonBarePod, w.DecideFirstNode().Blockers[0].Reason)

	w.Request.Trigger = upgrade.TriggerDrain
	assert.Empty(t, w.DecideFirstNode().Blockers)
	assert.Zero(t, w.DecideFirstNode().Plan.Evictions, "they are the drainer's")

	w.Request.Trigger, w.MachineAction = upgrade.TriggerHold, model.MachineReplace
	assert.Empty(t, w.DecideFirstNode().Blockers)
	assert.Equal(t, 1, w.DecideFirstNode().Plan.Evictions)
}

func TestAHeldMachineLeavesItsReplacementToTheProvider(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Request.Trigger, w.MachineAction = upgrade.TriggerHold, model.MachineReplace
	assert.Equal(t, upgrade.Machines{Surge: 1, SurgeToAdd: 1}, w.Plan("old-0").Machines, "the one spare node is kept for the broker's return")
}

func TestAPlanDoesNotTakeABrokerBetweenPodsForNoBroker(t *testing.T) {
	for _, trigger := range []upgrade.Trigger{"", upgrade.TriggerDrain, upgrade.TriggerHold} {
		w := plantest.ThreeBrokers()
		if w.Request.Trigger = trigger; trigger == "" {
			w.Request.Disk, w.Request.DiskSurvives = upgrade.DiskKeep, true
		}
		w.Pods, w.Cluster.Pods = w.Pods[:2], w.Cluster.Pods[:2]
		blockers := w.DecideNode("old-2").Blockers
		require.Len(t, blockers, 1)
		assert.Equal(t, "streaming/datadir-broker-2", blockers[0].Subject)

		w.FirstStatefulSet().Spec.Replicas = new(int32(2))
		assert.Empty(t, w.DecideNode("old-2").Blockers, "a claim that was left by scaling down holds nothing up")
	}
}

func TestGKEsMaintenanceTaintDoesNotProveThatTheMachineGoes(t *testing.T) {
	taints := []corev1.Taint{{Key: "cloud.google.com/impending-node-termination", Effect: corev1.TaintEffectNoSchedule}}
	closure := inventory.ExternalCordonOf(&corev1.Node{Spec: corev1.NodeSpec{Taints: taints}}, false)
	assert.True(t, closure.Excludes(&corev1.Pod{}))
	assert.Empty(t, guard.ConsentIn("broker", map[string]string{guard.OnDrain: "move"}, closure, plantest.Noon).Disk)
	assert.Equal(t, upgrade.DiskKeep, guard.ConsentIn("broker", map[string]string{guard.OnDrain: "keep"}, closure, plantest.Noon).Disk)
}
