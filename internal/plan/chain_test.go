package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

// zonedWorld has the brokers in the racks a, b and c by turns. Each broker has one replica of 100 bytes.
func zonedWorld(brokers int) *plantest.World {
	w := plantest.NewWorld(strings.Split(strings.Repeat("abc", brokers/3), "")...)
	w.MachineAction, w.MayChain, w.Cluster.State.Partitions = model.MachineReplace, true, nil
	for first := int32(10); first < int32(10+brokers); first += 3 {
		w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, plantest.Partition(fmt.Sprint("t", first), 100, first, first+1, first+2))
	}
	return w
}

// rackChangesOf lists the planned changes of rack, such as "broker-0:b".
func rackChangesOf(decision model.Decision) string {
	var changes []string
	for _, node := range decision.Nodes {
		if node.RackChange != nil {
			changes = append(changes, node.Members[0].Pod+":"+node.RackChange.To)
		}
	}
	return strings.Join(changes, " ")
}

func TestWhichBrokersChangeRacks(t *testing.T) {
	const wholeChain = "broker-0:b broker-1:c broker-2:a"
	for name, c := range map[string]struct {
		brokers int
		nodes   []string
		arrange func(*plantest.World)
		changes string
		bytes   upgrade.Bytes
	}{
		"three brokers":     {brokers: 3, changes: wholeChain, bytes: 400},
		"six brokers":       {brokers: 6, changes: "broker-3:b broker-4:c broker-5:a", bytes: 700},
		"one node per rack": {brokers: 6, nodes: []string{"old-0", "old-1", "old-2"}, changes: wholeChain, bytes: 400},
		"two of the racks":  {brokers: 3, nodes: []string{"old-0", "old-2"}, changes: "broker-0:c broker-2:a", bytes: 300},
		"one rack":          {brokers: 6, nodes: []string{"old-0", "old-3"}, bytes: 300},
		"a canary of one":   {brokers: 3, arrange: func(w *plantest.World) { w.Request.Canary = 1 }, changes: "broker-1:c broker-2:b", bytes: 500},
		"a canary that ends inside a rack": {
			brokers: 6, arrange: func(w *plantest.World) { w.Request.Canary = 3 }, changes: "broker-1:a broker-3:b broker-4:c broker-5:b", bytes: 800,
		},
		"two at once, but one node per rack": {brokers: 3, arrange: func(w *plantest.World) { w.Request.MaxUnavailable = "2" }, changes: wholeChain, bytes: 400},
		"two surge brokers":                  {brokers: 6, arrange: func(w *plantest.World) { w.Request.MaxUnavailable = "2" }, bytes: 1200},
		"the run began without chains":       {brokers: 3, arrange: func(w *plantest.World) { w.MayChain = false }, bytes: 600},
		"the lazy strategy":                  {brokers: 3, arrange: func(w *plantest.World) { w.Request.Strategy = upgrade.StrategyLazy }, bytes: 600},
		"the StatefulSet opts out": {brokers: 3, bytes: 600, arrange: func(w *plantest.World) {
			w.FirstStatefulSet().Annotations = map[string]string{"decant/keep-zones": "true"}
		}},
		"a provider that reboots": {brokers: 3, bytes: 600, arrange: func(w *plantest.World) {
			w.MachineAction = model.MachineReboot
			w.AddNode("new-1", "b")
			w.AddNode("new-2", "c")
		}},
		"racks that no label names": {brokers: 3, bytes: 600, arrange: func(w *plantest.World) {
			for i := range w.Cluster.State.Brokers {
				w.Cluster.State.Brokers[i].Rack = fmt.Sprint("static-", i)
			}
		}},
		"a StatefulSet per zone": {brokers: 3, nodes: []string{"old-0", "zonal"}, bytes: 400, arrange: func(w *plantest.World) {
			w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: plantest.ObjectMeta(plantest.Namespace, "d"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(1))}})
			w.AddBroker(w.Cluster, "d", "d-0", w.AddNode("zonal", "d").Name, 20, "d")
			w.Cluster.State.Partitions[0].Replicas = []int32{10, 11, 12, 20}
		}},
		"a voter on the first node": {
			brokers: 3, arrange: func(w *plantest.World) { w.AddControllers("new-0", "old-0", w.AddNode("other", "b").Name) }, changes: "broker-1:c broker-2:b", bytes: 500,
		},
		"a network volume": {brokers: 3, changes: "broker-0:b broker-1:a", bytes: 500, arrange: func(w *plantest.World) {
			plantest.Mount(w.PodNamed("broker-2"), "logs", w.AddPVC("logs-broker-2", plantest.NetworkVolume()))
		}},
		"a load balancer in chosen subnets": {brokers: 3, changes: "broker-0:b broker-1:a", bytes: 500, arrange: func(w *plantest.World) {
			w.Cluster.PodSetup.Services = []corev1.Service{{
				ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"service.beta.kubernetes.io/aws-load-balancer-subnets": "subnet-c"}},
				Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{appsv1.StatefulSetPodNameLabel: "broker-2"}},
			}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := zonedWorld(c.brokers)
			if c.nodes == nil {
				c.nodes = w.OldNodes()
			}
			if c.arrange != nil {
				c.arrange(w)
			}
			decision := plan.Decide(w.Request, c.nodes, w.Snapshot)
			require.Empty(t, decision.Plan.Blockers)
			require.Equal(t, c.changes, rackChangesOf(decision))
			require.Equal(t, c.bytes, decision.Plan.Bytes)
			require.Equal(t, c.changes != "", decision.HasChain)
		})
	}
}

func TestThePlanShowsTheChain(t *testing.T) {
	w := zonedWorld(3)
	planned := w.Plan(w.OldNodes()...)
	var waves []string
	for i, wave := range planned.Waves[:3] {
		waves = append(waves, fmt.Sprint(wave.Rack, " ", wave.SurgeBrokers, " ", planned.Nodes[i].Broker.Heir))
	}
	require.Equal(t, []string{"a 1 broker-3", "b 0 broker-0", "c 0 broker-1"}, waves)
	require.Len(t, planned.Waves, 4)
	require.Equal(t, []any{"a", 1}, []any{planned.Waves[3].Rack, planned.Waves[3].SurgeBrokers})
	require.Equal(t, upgrade.Machines{Surge: 1, Replacements: 3}, planned.Machines)
	require.Contains(t, strings.Join(planned.Notes, "\n"), "broker-0 from a to b, broker-1 from b to c, broker-2 from c to a")
}

// afterFirstLink returns a World in which broker-0 has restarted in the given zone and reports the given rack. Its
// replica is on the surge broker, broker 13.
func afterFirstLink(zone, rack string) (*plantest.World, model.Chain) {
	w := zonedWorld(3)
	chain := model.Chain{Cluster: w.Cluster.Ref, RackKey: corev1.LabelTopologyZone, Links: []model.Link{
		{Pod: "broker-0", ID: 10, PVCs: []model.PVC{{Name: w.FirstPVC().Name, UID: "deleted"}}, Target: new(int32(13)), From: "a", To: "b"},
	}}
	w.Node("old-0").Labels[corev1.LabelTopologyZone], w.Cluster.State.Brokers[0].Rack = zone, rack
	w.AddBroker(w.Cluster, "broker", "broker-3", "new-0", 13, "a")
	*w.FirstStatefulSet().Spec.Replicas++
	w.SetSurgeBrokers(1)
	w.Cluster.State.Partitions = []observed.Partition{plantest.Partition("orders", 100, 13, 11, 12)}
	w.Unfinished = sets.New("old-1", "old-2")
	return w, chain
}

func TestAReplacementGetsReplicasOnlyInThePlannedRack(t *testing.T) {
	for _, c := range []struct{ zone, rack, problem string }{
		{"b", "b", ""},
		{"b", "a", `broker-0 runs on a node with topology.kubernetes.io/zone=b, but reports the rack "a"`},
		{"c", "b", "broker-0 does not run on a node with topology.kubernetes.io/zone=b"},
	} {
		w, chain := afterFirstLink(c.zone, c.rack)
		wave := plan.NextWave(w.Request, model.RemainingNodes{
			Nodes: []string{"old-1", "old-2"}, Rack: new("b"), MaxUnavailable: model.MaxUnavailable{Nodes: 1}, Chain: chain, MayChain: true,
		}, w.Snapshot)
		require.Equal(t, c.problem, wave.BreaksChain)
		require.Equal(t, c.problem == "", wave.EntersNextRack())
		require.Equal(t, c.problem != "", len(wave.Nodes) == 0)
	}
}

func TestAChainEndsOnlyWhenItsFirstRackHasItsBrokerBack(t *testing.T) {
	decide := func(zone, rack string) (model.ChainEnd, []upgrade.Blocker) {
		w, chain := afterFirstLink(zone, rack)
		return plan.DecideChainEnd(w.Snapshot, w.Cluster, chain)
	}
	for _, rack := range []string{"b", "a"} {
		end, blockers := decide("b", rack)
		require.Empty(t, blockers)
		require.Equal(t, []string{"broker-0", "a"}, []string{end.Return.Node.Members[0].Pod, end.Return.Node.RackChange.To})
		require.Empty(t, end.Replacements)
	}

	end, blockers := decide("a", "a")
	require.Empty(t, blockers)
	require.Equal(t, model.ChainEnd{Replacements: []model.Replacement{{OldID: 10, Rack: "a", Target: new(int32(13)), NewID: new(int32(10)), InChain: true}}}, end)

	_, blockers = decide("a", "b")
	plantest.Case{WantReason: upgrade.ReasonRacks, WantText: `reports the rack "b"`}.Check(t, blockers)
}
