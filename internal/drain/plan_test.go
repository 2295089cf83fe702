package drain_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestWhichPodsAreEvictedAndWhichBlock(t *testing.T) {
	const bare, local = upgrade.ReasonBarePod, upgrade.ReasonLocalData
	with := func(source corev1.VolumeSource) func(*plantest.World, *corev1.Pod) {
		return func(_ *plantest.World, pod *corev1.Pod) { plantest.Mount(pod, "data", source) }
	}
	withPVC := func(spec corev1.PersistentVolumeSpec) func(*plantest.World, *corev1.Pod) {
		return func(w *plantest.World, pod *corev1.Pod) { plantest.Mount(pod, "data", w.AddPVC("data", spec)) }
	}
	for name, c := range map[string]struct {
		owner   string
		arrange func(*plantest.World, *corev1.Pod)
		stays   bool
		reason  upgrade.Reason
	}{
		"a Deployment's pod": {owner: "ReplicaSet"},
		"a DaemonSet's pod":  {owner: "DaemonSet", stays: true},
		"a DaemonSet's data": {owner: "DaemonSet", arrange: with(plantest.HostPath), stays: true, reason: local},
		"a finished job's hostPath": {owner: "Job", reason: local, arrange: func(w *plantest.World, pod *corev1.Pod) {
			with(plantest.HostPath)(w, pod)
			pod.Status.Phase = corev1.PodSucceeded
		}},
		"a mirror pod": {arrange: func(_ *plantest.World, p *corev1.Pod) {
			p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
		}, stays: true},
		"a bare pod":            {reason: bare},
		"a finished bare pod":   {arrange: func(_ *plantest.World, p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }},
		"an emptyDir":           {owner: "ReplicaSet", arrange: with(plantest.EmptyDir), reason: local},
		"an emptyDir in memory": {owner: "ReplicaSet", arrange: with(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})},
		"a writable hostPath":   {owner: "ReplicaSet", arrange: with(plantest.HostPath), reason: local},
		"a host's socket":       {owner: "ReplicaSet", arrange: with(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Type: new(corev1.HostPathSocket)}})},
		"a network PVC":         {owner: "StatefulSet", arrange: withPVC(plantest.NetworkVolume())},
		"a local PVC":           {owner: "StatefulSet", arrange: withPVC(plantest.LocalVolume("new-0")), reason: local},
		"a PVC of unknown kind": {owner: "StatefulSet", arrange: withPVC(plantest.CSIVolume("x")), reason: local},
		"a local PVC that no pod mounts": {
			owner: "ReplicaSet", arrange: func(w *plantest.World, _ *corev1.Pod) { w.AddPVC("data", plantest.LocalVolume("new-0")) }, reason: local,
		},
		"a finished job's local PVC": {owner: "Job", reason: local, arrange: func(w *plantest.World, pod *corev1.Pod) {
			withPVC(plantest.LocalVolume("new-0"))(w, pod)
			pod.Status.Phase = corev1.PodSucceeded
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			pod, node := w.AddPod("app", "new-0", c.owner), w.Node("new-0")
			if c.arrange != nil {
				c.arrange(w, pod)
			}
			toDrain := drain.PlanFor(w.Snapshot, node, nil, model.Allowances{BarePods: c.reason != bare, LocalData: c.reason != local})
			require.Equal(t, c.stays, len(toDrain.Evict) == 0)
			plantest.Case{WantReason: c.reason}.Check(t, toDrain.Blockers)
			require.Empty(t, drain.PlanFor(w.Snapshot, node, nil, model.Allowances{BarePods: c.reason == bare, LocalData: c.reason == local}).Blockers)
		})
	}
}

func TestAnEmptyDirAllowanceCoversNothingElse(t *testing.T) {
	w := plantest.ThreeBrokers()
	pod, node := w.AddPod("app", "new-0", "ReplicaSet"), w.Node("new-0")
	plantest.Mount(pod, "storage", plantest.EmptyDir)
	require.Empty(t, drain.PlanFor(w.Snapshot, node, nil, model.Allowances{EmptyDirs: true}).Blockers)
	plantest.Mount(pod, "data", w.AddPVC("data", plantest.LocalVolume("new-0")))
	plantest.Case{WantReason: upgrade.ReasonLocalData}.Check(t, drain.PlanFor(w.Snapshot, node, nil, model.Allowances{EmptyDirs: true}).Blockers)
}

func TestNoAllowanceCoversTheDiskOfABrokerWithoutAPod(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Request.AllowLocalDataLoss = true
	w.Pods = slices.DeleteFunc(w.Pods, func(pod corev1.Pod) bool { return pod.Name == "broker-0" })
	w.Cluster.Pods = w.Cluster.Pods[1:]
	plantest.Case{WantReason: upgrade.ReasonLocalData}.Check(t, w.DecideFirstNode().Blockers)
	require.NotEmpty(t, plantest.MachineBlockers(w.Snapshot, w.Node("old-0"), model.AllowancesOf(w.Request, w.MachineAction), nil))
}
