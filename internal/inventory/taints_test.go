package inventory_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
)

func TestExternalCordon(t *testing.T) {
	taint := func(key string, effect corev1.TaintEffect) []corev1.Taint {
		return []corev1.Taint{{Key: key, Effect: effect}}
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{
		{Key: "dedicated", Operator: corev1.TolerationOpExists}, {Key: inventory.AutoscalerTaint, Operator: corev1.TolerationOpExists},
	}}}
	for name, c := range map[string]struct {
		spec               corev1.NodeSpec
		byDecant, excludes bool
	}{
		"no cordon and no taint":                  {},
		"a cordon before its taint is added":      {spec: corev1.NodeSpec{Unschedulable: true}, excludes: true},
		"an uncordon before its taint is removed": {spec: corev1.NodeSpec{Taints: []corev1.Taint{inventory.CordonTaint}}},
		"Decant's own cordon":                     {spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{inventory.CordonTaint}}, byDecant: true},
		"somebody's taint":                        {spec: corev1.NodeSpec{Taints: taint("upgrading", corev1.TaintEffectNoSchedule)}, excludes: true},
		"the taint of a dedicated pool":           {spec: corev1.NodeSpec{Taints: taint("dedicated", corev1.TaintEffectNoSchedule)}},
		"a removal taint, even if tolerated":      {spec: corev1.NodeSpec{Taints: taint(inventory.AutoscalerTaint, corev1.TaintEffectNoSchedule)}, excludes: true},
		"a PreferNoSchedule taint":                {spec: corev1.NodeSpec{Taints: taint("DeletionCandidateOfClusterAutoscaler", corev1.TaintEffectPreferNoSchedule)}},
		"disk pressure, which is not a drain":     {spec: corev1.NodeSpec{Taints: taint(corev1.TaintNodeDiskPressure, corev1.TaintEffectNoSchedule)}},
	} {
		t.Run(name, func(t *testing.T) {
			cordon := inventory.ExternalCordonOf(&corev1.Node{Spec: c.spec}, c.byDecant)
			assert.Equal(t, c.excludes, cordon.SuggestsDrainOf(pod))
			assert.Equal(t, c.excludes, cordon.StillApplies(cordon.DrainTaintKeys(pod)))
		})
	}
}
