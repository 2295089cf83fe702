package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func requireContainsOrEmpty(t *testing.T, want, got string) {
	t.Helper()
	if want == "" {
		require.Empty(t, got)
	} else {
		require.Contains(t, got, want)
	}
}

func TestWhetherANodeIsAsExpected(t *testing.T) {
	node := plantest.ThreeBrokers().Node("old-0")
	node.Status.NodeInfo = corev1.NodeSystemInfo{KubeletVersion: "v1.35.2-gke.1", OSImage: "Ubuntu 24.04.1 LTS"}
	for name, c := range map[string]struct {
		expect upgrade.Expect
		want   string
	}{
		"every field matches":       {upgrade.Expect{KubeletVersion: "v1.35", OSImage: "Ubuntu 24.04", Labels: map[string]string{"pool": "old"}}, ""},
		"the patch release":         {upgrade.Expect{KubeletVersion: "v1.35.2"}, ""},
		"a version with a last dot": {upgrade.Expect{KubeletVersion: "v1.35."}, ""},
		"half of a component":       {upgrade.Expect{KubeletVersion: "v1.3"}, "the node's kubelet is v1.35.2-gke.1"},
		"only the kubelet matches":  {upgrade.Expect{KubeletVersion: "v1.35", OSImage: "Ubuntu 26"}, "the node's OS image"},
		"a label has another value": {upgrade.Expect{Labels: map[string]string{"pool": "new"}}, "pool=new"},
		"an empty label is missing": {upgrade.Expect{Labels: map[string]string{"patched": ""}}, "patched="},
	} {
		t.Run(name, func(t *testing.T) { requireContainsOrEmpty(t, c.want, plan.WhyNotUpgraded(node, &c.expect)) })
	}
}

func TestAnUpgradedBrokersNodeIsSkipped(t *testing.T) {
	w := plantest.RingWorld(5)
	w.Request.Expect, w.Request.Surge = &upgrade.Expect{OSImage: "new"}, upgrade.Never
	w.Node("old-4").Status.NodeInfo.OSImage = "new"
	plan := w.Plan(w.OldNodes()...)
	require.Equal(t, []string{"old-4"}, plan.Skipped)
	require.Len(t, plan.Nodes, 4)
	require.Equal(t, model.SkipUpgraded, w.DecideNode("old-4").Skip)
}

func TestWhetherANewMachineIsUsable(t *testing.T) {
	taint := func(key string, effect corev1.TaintEffect) func(*plantest.World) {
		return func(w *plantest.World) { w.Node("new-0").Spec.Taints = []corev1.Taint{{Key: key, Effect: effect}} }
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    string
	}{
		"it has the old node's taint":     {taint("dedicated", corev1.TaintEffectNoSchedule), ""},
		"it has a separation taint":       {taint("decant/apart-1", corev1.TaintEffectNoSchedule), ""},
		"it has a PreferNoSchedule taint": {taint("avoid", corev1.TaintEffectPreferNoSchedule), ""},
		"its network is not up":           {taint("cni-not-ready", corev1.TaintEffectNoExecute), "cni-not-ready"},
		"it has not joined":               {func(w *plantest.World) { w.Nodes = w.Nodes[:3] }, "not joined"},
		"it is not Ready":                 {func(w *plantest.World) { setNotReady(w, "new-0") }, "not Ready"},
		"it is cordoned":                  {func(w *plantest.World) { w.Node("new-0").Spec.Unschedulable = true }, "cordoned"},
		"it is in another zone":           {func(w *plantest.World) { w.Node("new-0").Labels[corev1.LabelTopologyZone] = "b" }, `zone "b"`},
		"its disk provisioner is down":    {func(w *plantest.World) { w.AddPod("provisioner", "new-0", "DaemonSet").Status.Conditions = nil }, "provisioner"},
		"an application's pod is down":    {func(w *plantest.World) { w.AddPod("app", "new-0", "ReplicaSet").Status.Conditions = nil }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.NewWorld("a", "b", "c")
			w.Node("old-0").Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
			c.arrange(w)
			requireContainsOrEmpty(t, c.want, plan.WhyUnusable(w.Objects, "new-0", model.MachineOf(w.Node("old-0"))))
		})
	}
}
