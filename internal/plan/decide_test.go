package plan

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

func TestThePlanForABrokerOnALocalDisk(t *testing.T) {
	w := threeBrokers()
	w.addPod("app", "old-0", "ReplicaSet")
	decision := w.decide()
	require.Empty(t, decision.Blockers)
	require.Equal(t, upgrade.NodePlan{
		Name: "old-0", Evictions: 1,
		Broker: &upgrade.BrokerPlan{
			Cluster: "streaming/broker", System: "kafka", Pod: "broker-0", ID: new(int32(10)),
			Replicas: 1, Bytes: 100, DeletesClaims: []string{"datadir-broker-0"}, SurgeBrokers: 1,
		},
		Steps: []upgrade.Step{
			"inspect", "cordon", "make room", "decommission", "wait for partition movement",
			"delete PVC", "drain", "upgrade the machine", "uncordon", "wait until healthy",
		},
	}, decision.Plan)
}

func TestANetworkDiskIsKept(t *testing.T) {
	w := threeBrokers()
	w.storeOn(networkVolume())
	decision := w.decide()
	require.Empty(t, decision.Blockers)
	require.True(t, decision.Plan.Broker.KeepsDisk)
	require.Empty(t, decision.Member.Claims)
	require.Equal(t, []upgrade.Step{"inspect", "cordon", "drain", "upgrade the machine", "uncordon", "wait until healthy"}, decision.Plan.Steps)
}

func TestAPlainNodeIsOnlyDrainedAndNeedsNoUncordonOnceRemoved(t *testing.T) {
	w := threeBrokers()
	w.found.Err = errors.New("a cluster elsewhere is down")
	decision := DecideNode(w.request, "new-0", nil, w.Snapshot)
	require.Empty(t, decision.Blockers)
	require.Equal(t, []upgrade.Step{"inspect", "cordon", "drain", "upgrade the machine", "uncordon"}, decision.Plan.Steps)

	w.MachineAction = MachineReplace
	require.NotContains(t, DecideNode(w.request, "new-0", nil, w.Snapshot).Plan.Steps, upgrade.StepUncordon)
}

func TestWhatBlocksANode(t *testing.T) {
	onNetworkDisk := func(change func(*Partition)) func(*world) {
		return func(w *world) {
			w.storeOn(networkVolume())
			change(&w.found.State.Partitions[0])
		}
	}
	checkPlans(t, map[string]situation{
		"the node has vanished":             {func(w *world) { w.Nodes = w.Nodes[1:] }, upgrade.ReasonInterference, "no longer exists"},
		"the node is not Ready":             {func(w *world) { w.Node("old-0").Status.Conditions[0].Status = corev1.ConditionUnknown }, upgrade.ReasonUnhealthy, "not Ready"},
		"another upgrade holds the node":    {func(w *world) { w.Locks = map[string]string{"old-0": "first"} }, upgrade.ReasonInProgress, "upgrade first"},
		"another upgrade holds the cluster": {func(w *world) { w.Locks = map[string]string{"streaming/broker": "first"} }, upgrade.ReasonInProgress, "upgrade first"},
		"the cluster does not answer":       {func(w *world) { w.found.Err = errors.New("refused") }, upgrade.ReasonUnreachable, "refused"},
		"replicas are behind":               {func(w *world) { w.found.State.Unhealthy = []string{"2 behind"} }, upgrade.ReasonUnhealthy, "2 behind"},
		"a peer is not Ready":               {func(w *world) { w.pod("broker-1").Status.Conditions = nil }, upgrade.ReasonUnhealthy, "broker-1 is not Ready"},
		"a peer is Ready but fenced":        {func(w *world) { w.found.State.Brokers[1].Alive = false }, upgrade.ReasonUnhealthy, "broker-1 is not a live member"},
		"a peer is being decommissioned":    {func(w *world) { w.found.State.Brokers[1].Leaving = true }, upgrade.ReasonUnhealthy, "broker 11"},
		"it would found a new cluster":      {func(w *world) { w.answer(func(i *Identity) { i.FoundsNewCluster = true }) }, upgrade.ReasonFoundsNewCluster, "seed server"},
		"a bare pod is beside it":           {func(w *world) { w.addPod("debug", "old-0", "") }, upgrade.ReasonBarePod, "debug"},
		"the bare pod is allowed":           {arrange: func(w *world) { w.addPod("debug", "old-0", ""); w.request.AllowBarePods = true }},
		"two clusters share the node":       {func(w *world) { w.addCluster("logs", "old", "") }, upgrade.ReasonLayout, "several brokers"},
		"brokers tolerate a cordon": {func(w *world) {
			w.set().Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, upgrade.ReasonLayout, "tolerate a cordon"},
		"a restart would stop writes":   {onNetworkDisk(func(p *Partition) { p.MinInSync = 3 }), upgrade.ReasonReplicationFactor, "orders"},
		"a restart takes the only copy": {onNetworkDisk(func(p *Partition) { p.Replicas, p.MinInSync = []int32{10}, 0 }), upgrade.ReasonReplicationFactor, "orders"},
		"a restart would come mid-move": {onNetworkDisk(func(p *Partition) { p.Moving = true }), upgrade.ReasonReplicationFactor, "orders"},
	})
}

func TestABrokerThatIsDownStillCountsWhereItsDiskIs(t *testing.T) {
	w := threeBrokers()
	w.request.AllowLocalDataLoss = true
	w.pod("broker-0").Spec.NodeName, w.pod("broker-0").Status.Conditions = "", nil
	decision := w.decide()
	require.NotNil(t, decision.Plan.Broker)
	require.NotEmpty(t, decision.Blockers)
}

// addController puts a stateful pod with a local disk on the node, and a voter at the address.
func (w *world) addController(node, address string) *corev1.Pod {
	w.request.AllowLocalDataLoss = true // which must not reach a voter's disk
	w.found.State.Voters = []Voter{{ID: 100, Host: address}}
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: meta(namespace, "owner")})
	pod := w.addPod("controller-0", node, "StatefulSet")
	pod.Status.PodIP = "127.1.0.1"
	mount(pod, "metadata", w.addClaim("metadata", localVolume(node)))
	return pod
}

func TestAVoterBlocksItsNode(t *testing.T) {
	const address, voter = "controller-0.controller.streaming.svc.cluster.local", upgrade.ReasonVoter
	checkPlans(t, map[string]situation{
		"known by its DNS name":    {func(w *world) { w.addController("old-0", address) }, voter, "controller-0"},
		"known by its IP address":  {func(w *world) { w.addController("old-0", "127.1.0.1") }, voter, "controller-0"},
		"down, with its disk here": {func(w *world) { w.addController("old-0", address).Spec.NodeName = "" }, voter, "controller-0"},
		"combined with the broker": {func(w *world) { w.found.State.Voters = []Voter{{ID: 10, Host: "proxy"}} }, voter, "broker-0"},
		"on another node":          {arrange: func(w *world) { w.addController("old-1", address) }},
		"a namesake in another namespace": {arrange: func(w *world) {
			w.addController("old-0", "controller-0.controller.other.svc.cluster.local")
		}},
	})
}

func TestAPossibleVoterBlocksItsNodeWhileItsClusterCannotBeAsked(t *testing.T) {
	for _, runsOn := range []string{"new-0", ""} {
		w := threeBrokers()
		w.addController("new-0", "").Spec.NodeName = runsOn
		w.found.State, w.found.Err = Cluster{}, errors.New("refused")
		situation{reason: upgrade.ReasonUnreachable}.check(t, DecideNode(w.request, "new-0", nil, w.Snapshot).Blockers)
	}
}

func TestPlainNodesGoFirstAndBrokersByClusterAndRack(t *testing.T) {
	w := newWorld("b", "a", "c", "b")
	w.MachineAction = MachineReplace
	w.found.State.Partitions = append(w.found.State.Partitions, partition("wide", 1, 10, 11, 12, 13))
	audit := w.addCluster("audit", "other", "", "", "")
	w.addNode("plain-0", "a")

	decision := Decide(w.request, []string{"old-3", "old-1", "other-0", "old-0", "plain-0"}, w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	require.Equal(t, []string{"plain-0"}, decision.Plain)
	require.Equal(t, []ClusterWork{
		{Cluster: audit.Ref, Racks: [][]string{{"other-0"}}},
		{Cluster: w.found.Ref, Racks: [][]string{{"old-1"}, {"old-3", "old-0"}}},
	}, decision.Clusters)
	var surges []int
	for _, node := range decision.Plan.Nodes[1:] {
		surges = append(surges, node.Broker.SurgeBrokers)
	}
	require.Equal(t, []int{1, 1, 1, 0}, surges, "one surge broker serves a whole rack")
}

func TestTheFingerprintFollowsTheMachinesAndNotTheirOrder(t *testing.T) {
	w := threeBrokers()
	fingerprint := func(nodes ...string) string { return Decide(w.request, nodes, w.Snapshot).Plan.Fingerprint }
	before := fingerprint("old-0", "old-1")
	require.Equal(t, before, fingerprint("old-1", "old-0"))
	w.Node("old-1").UID = "namesake"
	require.NotEqual(t, before, fingerprint("old-0", "old-1"))
}
