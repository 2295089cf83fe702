package preflight

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
)

func TestABrokerThatChangesRacksMustFitTheOtherRack(t *testing.T) {
	const zone = corev1.LabelTopologyZone
	spread := func(f *fixture) {
		f.template().TopologySpreadConstraints = parse[[]corev1.TopologySpreadConstraint](t,
			`[{maxSkew: 1, topologyKey: `+zone+`, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}]`)
	}
	peerInB := func(f *fixture, name string) {
		f.Pods = append(f.Pods, parse[corev1.Pod](t, `{metadata: {namespace: ns, name: `+name+`}, spec: {nodeName: next}}`))
	}
	for name, c := range map[string]struct {
		arrange func(*fixture)
		problem string
	}{
		"nothing ties it": {arrange: func(*fixture) {}},
		"a node selector": {func(f *fixture) { f.template().NodeSelector = map[string]string{zone: "a"} }, "lacks the label " + zone + "=a"},
		"a storage class of one zone": {func(f *fixture) {
			f.StorageClasses[0].AllowedTopologies = parse[[]corev1.TopologySelectorTerm](t, `[{matchLabelExpressions: [{key: `+zone+`, values: [a]}]}]`)
		}, "allowedTopologies"},
		"an even spread, which the surge broker keeps": {arrange: func(f *fixture) { spread(f); peerInB(f, "b-0") }},
		"a spread with the other zone ahead":           {func(f *fixture) { spread(f); peerInB(f, "b-0"); peerInB(f, "b-1") }, "maxSkew 1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			next := f.Objects.Nodes[0].DeepCopy()
			next.Name, next.Labels = "next", map[string]string{corev1.LabelHostname: "next", zone: "b"}
			f.Objects.Nodes[0].Labels[zone], f.Objects.Nodes = "a", append(f.Objects.Nodes, *next)
			node := &f.Work.Nodes[0]
			node.Action, node.GetsNewMachine = model.MachineReplace, true
			node.RackChange = &model.RackChange{RackKey: zone, To: "b", Like: model.MachineOf(next)}
			f.Surges = []model.Surge{{Cluster: node.Members[0].Cluster, Brokers: 1}}
			c.arrange(f)
			findings, err := f.run(t)
			require.NoError(t, err)
			if c.problem == "" {
				require.Empty(t, findings.Blockers)
				return
			}
			require.Len(t, findings.Blockers, 1)
			require.Contains(t, findings.Blockers[0].Message, c.problem)
		})
	}
}
