package health_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/observed"
)

func TestProvenDeadNeedsEvidenceAndANodeThatIsNotReady(t *testing.T) {
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	since := func(ready corev1.ConditionStatus, afterNoon time.Duration, taint string) *corev1.Node {
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeDiskPressure, LastTransitionTime: metav1.NewTime(noon.Add(24 * time.Hour))},
			{Type: corev1.NodeReady, Status: ready, LastTransitionTime: metav1.NewTime(noon.Add(afterNoon))},
		}}}
		if taint != "" {
			node.Spec.Taints = []corev1.Taint{{Key: taint, Effect: corev1.TaintEffectNoExecute}}
		}
		return node
	}
	provider, person := observed.MachineState{Provider: "fleet", State: "off"}, observed.MachineState{DeclaredAt: noon}
	for name, state := range map[string]struct {
		node     *corev1.Node
		state    observed.MachineState
		evidence string
	}{
		"NotReady alone":                          {since(corev1.ConditionFalse, 0, corev1.TaintNodeNotReady), observed.MachineState{}, ""},
		"unreachable for a month":                 {since(corev1.ConditionUnknown, -30*24*time.Hour, corev1.TaintNodeUnreachable), observed.MachineState{}, ""},
		"never reported":                          {&corev1.Node{}, observed.MachineState{}, ""},
		"a provider reports it off":               {since(corev1.ConditionUnknown, 0, ""), provider, "provider fleet says that the machine is off"},
		"reported off, but Ready":                 {since(corev1.ConditionTrue, 0, ""), provider, ""},
		"out of service":                          {since(corev1.ConditionUnknown, 0, corev1.TaintNodeOutOfService), observed.MachineState{}, "out-of-service"},
		"out of service, but Ready":               {since(corev1.ConditionTrue, 0, corev1.TaintNodeOutOfService), observed.MachineState{}, ""},
		"declared dead":                           {since(corev1.ConditionUnknown, -time.Hour, ""), person, "dead at 2026-03-01T12:00:00Z"},
		"declared dead, but Ready":                {since(corev1.ConditionTrue, -time.Hour, ""), person, ""},
		"declared dead before Kubernetes noticed": {since(corev1.ConditionUnknown, health.NodeDetectionDelay, ""), person, "a person declared"},
		"declared dead in an earlier outage":      {since(corev1.ConditionUnknown, health.NodeDetectionDelay+time.Second, ""), person, ""},
		"declared dead, and never reported":       {&corev1.Node{}, person, "a person declared"},
		"a state without a provider":              {since(corev1.ConditionUnknown, 0, ""), observed.MachineState{State: "off"}, ""},
	} {
		evidence, proven := health.ProvenDead(state.node, state.state)
		assert.Equal(t, state.evidence != "", proven, name)
		assert.Equal(t, proven, evidence != "", name)
		assert.Contains(t, evidence, state.evidence, name)
	}
}
