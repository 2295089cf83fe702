package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

func TestHowMuchSurgeIsAdded(t *testing.T) {
	for name, c := range map[string]struct {
		racks   []string
		surge   upgrade.Choice
		arrange func(*world)
		want    Surge
	}{
		"three brokers at factor 3":      {racks: []string{"", "", ""}, want: Surge{Brokers: 1, From: 3}},
		"a fourth broker has room":       {racks: []string{"", "", "", ""}, surge: upgrade.Never},
		"the fourth is in another rack":  {racks: []string{"a", "b", "c", "b"}, want: Surge{Brokers: 1, From: 4}},
		"a count beyond the spare nodes": {racks: []string{"", "", ""}, surge: "2", want: Surge{Brokers: 2, Machines: 1, From: 3}},
		"the fourth is full": {
			racks: []string{"", "", "", ""}, arrange: func(w *world) { w.found.State.Brokers[3].Disk.Free = 150 }, want: Surge{Brokers: 1, From: 4},
		},
		"an earlier node's surge serves": {
			racks: []string{"", "", "", ""}, surge: "1", arrange: func(w *world) { w.Surged = map[string]int{"streaming/broker": 1} },
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.racks...)
			w.MachineAction, w.request = MachineReplace, upgrade.Request{Surge: c.surge}.WithDefaults()
			if c.arrange != nil {
				c.arrange(w)
			}
			wave := w.nextWave("old-0")
			require.Empty(t, wave.Blockers)
			surge := surgeOf(wave.Surges, w.found.Ref)
			require.Equal(t, c.want, Surge{Brokers: surge.Brokers, Machines: surge.Machines, From: surge.From})
		})
	}
}

func TestWhatBlocksASurge(t *testing.T) {
	operator := func(w *world) {
		w.set().OwnerReferences = []metav1.OwnerReference{{Kind: "Redpanda", Name: "main", Controller: new(true)}}
	}
	deletesOnScaling := func(w *world) {
		w.set().Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenScaled: "Delete"}
	}
	noSpare := func(w *world) { w.Node("new-0").Spec.Unschedulable = true }
	checkPlans(t, map[string]situation{
		"nowhere to go and surge is never": {func(w *world) { w.request.Surge = upgrade.Never }, upgrade.ReasonReplicationFactor, "orders"},
		"the count is used up": {func(w *world) {
			w.request.Surge, w.Surged = "1", map[string]int{"streaming/broker": 1}
		}, upgrade.ReasonReplicationFactor, "orders"},
		"a partition fits on no disk":        {func(w *world) { w.found.State.Partitions[0].Bytes = 950 }, upgrade.ReasonDiskSpace, "orders"},
		"no spare node":                      {noSpare, upgrade.ReasonNowhereToSchedule, "1 more machine"},
		"no spare and the provider reboots":  {func(w *world) { noSpare(w); w.MachineAction = MachineReboot }, upgrade.ReasonNowhereToSchedule, "1 more machine"},
		"another upgrade holds the spare":    {func(w *world) { w.Locks = map[string]string{"new-0": "other"} }, upgrade.ReasonNowhereToSchedule, "1 more machine"},
		"an operator owns the replicas":      {operator, upgrade.ReasonSurge, "Redpanda main"},
		"the operator is paused":             {arrange: func(w *world) { operator(w); w.request.ReplicasOwnerPaused = true }},
		"Argo CD owns the replicas":          {func(w *world) { w.set().Annotations = map[string]string{"argocd.argoproj.io/tracking-id": "x"} }, upgrade.ReasonSurge, "Argo CD"},
		"Flux owns the replicas":             {func(w *world) { w.set().Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "x"} }, upgrade.ReasonSurge, "Flux"},
		"scaling deletes a Kafka claim":      {deletesOnScaling, upgrade.ReasonSurge, "before the stopped broker is proven empty"},
		"scaling deletes a removed member's": {arrange: func(w *world) { deletesOnScaling(w); w.asRedpanda() }},
		"a leftover claim":                   {func(w *world) { w.addClaim("datadir-broker-3", localVolume("gone")) }, upgrade.ReasonSurge, "datadir-broker-3"},
		"a leftover claim at shifted ordinals": {func(w *world) {
			w.set().Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 5}
			w.addClaim("datadir-broker-8", localVolume("gone"))
		}, upgrade.ReasonSurge, "datadir-broker-8"},
	})
}

func TestASpareInAnotherRackIsAvoided(t *testing.T) {
	for _, key := range []string{corev1.LabelTopologyZone, "example.com/rack"} {
		w := newWorld("a", "b", "c")
		w.Node("new-0").Labels[corev1.LabelTopologyZone] = "b"
		for _, node := range w.Nodes {
			rack := node.Labels[corev1.LabelTopologyZone]
			node.Labels[corev1.LabelTopologyZone] = "one-zone"
			node.Labels[key] = rack
		}
		wave := w.nextWave("old-0")
		situation{reason: upgrade.ReasonNowhereToSchedule, says: "in rack a"}.check(t, wave.Blockers)
		require.Equal(t, []string{"new-0"}, wave.Avoid, key)
	}
}

func TestANodeInAnotherRackThatMayOpenIsAvoided(t *testing.T) {
	w := newWorld("a", "b", "c")
	w.Node("new-0").Labels[corev1.LabelTopologyZone] = "a"
	w.addNode("plain-0", "b").Spec.Taints = []corev1.Taint{CordonTaint}
	require.Equal(t, []string{"plain-0"}, w.nextWave("old-0").Avoid)
}

func TestANodeThatAwaitsItsUpgradeIsNoSpare(t *testing.T) {
	w := threeBrokers()
	situation{reason: upgrade.ReasonNowhereToSchedule}.check(t, Decide(w.request, []string{"old-0", "new-0"}, w.Snapshot).Plan.Blockers)
}
