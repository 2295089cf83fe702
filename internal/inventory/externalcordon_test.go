package inventory_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/plan/plantest"
)

func TestASeparationTaintIsNotAnExternalCordon(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Node("old-1").Spec.Taints = []corev1.Taint{{Key: "decant/apart-1-2", Effect: corev1.TaintEffectNoSchedule}}
	assert.False(t, inventory.ExternalCordonOf(w.Node("old-1"), false).SuggestsDrainOf(w.PodNamed("broker-1")))
}
