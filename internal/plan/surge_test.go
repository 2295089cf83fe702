package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestHowMuchSurgeIsAdded(t *testing.T) {
	for name, c := range map[string]struct {
		racks   []string
		surge   upgrade.Choice
		arrange func(*plantest.World)
		want    model.Surge
	}{
		"three brokers at factor 3":              {racks: []string{"", "", ""}, want: model.Surge{Brokers: 1, ReplicasBefore: 3}},
		"a fourth broker has room":               {racks: []string{"", "", "", ""}, surge: upgrade.Never},
		"the fourth is in another rack":          {racks: []string{"a", "b", "c", "b"}, want: model.Surge{Brokers: 1, ReplicasBefore: 4}},
		"a count above the number of free nodes": {racks: []string{"", "", ""}, surge: "2", want: model.Surge{Brokers: 2, MachinesToAdd: 1, ReplicasBefore: 3}},
		"the fourth is full": {
			racks: []string{"", "", "", ""}, arrange: func(w *plantest.World) { w.Cluster.State.Brokers[3].Disk.Free = 150 }, want: model.Surge{Brokers: 1, ReplicasBefore: 4},
		},
		"an earlier node's surge broker is reused": {
			racks: []string{"", "", "", ""}, surge: "1", arrange: func(w *plantest.World) { w.SetSurgeBrokers(1) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.NewWorld(c.racks...)
			w.MachineAction, w.Request = model.MachineReplace, upgrade.Request{Surge: c.surge}.WithDefaults()
			if c.arrange != nil {
				c.arrange(w)
			}
			wave := w.NextWave("old-0")
			require.Empty(t, wave.Blockers)
			surge := model.SurgeOf(wave.Surges, w.Cluster.Ref)
			require.Equal(t, c.want, model.Surge{Brokers: surge.Brokers, MachinesToAdd: surge.MachinesToAdd, ReplicasBefore: surge.ReplicasBefore})
		})
	}
}

func TestWhatBlocksASurge(t *testing.T) {
	operator := func(w *plantest.World) {
		w.FirstStatefulSet().OwnerReferences = []metav1.OwnerReference{{Kind: "Redpanda", Name: "main", Controller: new(true)}}
	}
	deletesOnScaling := func(w *plantest.World) {
		w.FirstStatefulSet().Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenScaled: "Delete"}
	}
	noFreeNode := func(w *plantest.World) { w.Node("new-0").Spec.Unschedulable = true }
	plantest.CheckPlans(t, map[string]plantest.Case{
		"nowhere to go and surge is never": {Arrange: func(w *plantest.World) { w.Request.Surge = upgrade.Never }, WantReason: upgrade.ReasonReplicationFactor, WantText: "orders"},
		"the count is used up": {Arrange: func(w *plantest.World) {
			w.Request.Surge = "1"
			w.SetSurgeBrokers(1)
		}, WantReason: upgrade.ReasonReplicationFactor, WantText: "orders"},
		"a partition fits on no disk":              {Arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Bytes = 950 }, WantReason: upgrade.ReasonDiskSpace, WantText: "orders"},
		"no free node":                             {Arrange: noFreeNode, WantReason: upgrade.ReasonNowhereToSchedule, WantText: "1 more machine"},
		"no free node, and the provider reboots":   {Arrange: func(w *plantest.World) { noFreeNode(w); w.MachineAction = model.MachineReboot }, WantReason: upgrade.ReasonNowhereToSchedule, WantText: "1 more machine"},
		"another upgrade has locked the free node": {Arrange: func(w *plantest.World) { w.Locks = map[string]string{"new-0": "other"} }, WantReason: upgrade.ReasonNowhereToSchedule, WantText: "1 more machine"},
		"an operator owns the replicas":            {Arrange: operator, WantReason: upgrade.ReasonSurge, WantText: "Redpanda main"},
		"the operator is paused":                   {Arrange: func(w *plantest.World) { operator(w); w.Request.ReplicasOwnerPaused = true }},
		"Argo CD owns the replicas": {Arrange: func(w *plantest.World) {
			w.FirstStatefulSet().Annotations = map[string]string{"argocd.argoproj.io/tracking-id": "x"}
		}, WantReason: upgrade.ReasonSurge, WantText: "Argo CD"},
		"Flux owns the replicas": {Arrange: func(w *plantest.World) {
			w.FirstStatefulSet().Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "x"}
		}, WantReason: upgrade.ReasonSurge, WantText: "Flux"},
		"scaling down deletes a Kafka broker's PVC":            {Arrange: deletesOnScaling, WantReason: upgrade.ReasonSurge, WantText: "before the stopped broker is proven empty"},
		"scaling down deletes a removed Redpanda broker's PVC": {Arrange: func(w *plantest.World) { deletesOnScaling(w); w.UseRedpandaRules() }},
		"a leftover PVC": {Arrange: func(w *plantest.World) { w.AddPVC("datadir-broker-3", plantest.LocalVolume("gone")) }, WantReason: upgrade.ReasonSurge, WantText: "datadir-broker-3"},
		"a leftover PVC at shifted ordinals": {Arrange: func(w *plantest.World) {
			w.FirstStatefulSet().Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 5}
			w.AddPVC("datadir-broker-8", plantest.LocalVolume("gone"))
		}, WantReason: upgrade.ReasonSurge, WantText: "datadir-broker-8"},
	})
}

func TestAFreeNodeInAnotherRackIsAvoided(t *testing.T) {
	for _, key := range []string{corev1.LabelTopologyZone, "example.com/rack"} {
		w := plantest.NewWorld("a", "b", "c")
		w.Node("new-0").Labels[corev1.LabelTopologyZone] = "b"
		for _, node := range w.Nodes {
			rack := node.Labels[corev1.LabelTopologyZone]
			node.Labels[corev1.LabelTopologyZone] = "one-zone"
			node.Labels[key] = rack
		}
		wave := w.NextWave("old-0")
		plantest.Case{WantReason: upgrade.ReasonNowhereToSchedule, WantText: "in rack a"}.Check(t, wave.Blockers)
		require.Equal(t, []string{"new-0"}, wave.Avoid, key)
	}
}

func TestACordonedNodeInAnotherRackIsAvoided(t *testing.T) {
	w := plantest.NewWorld("a", "b", "c")
	w.Node("new-0").Labels[corev1.LabelTopologyZone] = "a"
	w.AddNode("apps-0", "b").Spec.Taints = []corev1.Taint{inventory.CordonTaint}
	require.Equal(t, []string{"apps-0"}, w.NextWave("old-0").Avoid)
}

func TestANodeThatAwaitsItsUpgradeDoesNotCountAsFree(t *testing.T) {
	w := plantest.ThreeBrokers()
	plantest.Case{WantReason: upgrade.ReasonNowhereToSchedule}.Check(t, plan.Decide(w.Request, []string{"old-0", "new-0"}, w.Snapshot).Plan.Blockers)
}
