package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

func TestThePlanForABrokerOnALocalDisk(t *testing.T) {
	w := threeBrokers()
	w.addPod("app", "old-0", "ReplicaSet")
	plan := w.plan("old-0")
	require.Empty(t, plan.Blockers)
	require.Equal(t, upgrade.NodePlan{
		Name: "old-0", Evictions: 1,
		Broker: &upgrade.BrokerPlan{
			Cluster: "streaming/broker", System: "kafka", Pod: "broker-0", ID: new(int32(10)),
			Fate: upgrade.FateMove, Heir: "broker-3", Replicas: 1, Bytes: 100, DeletesClaims: []string{"datadir-broker-0"}, SurgeBrokers: 1,
		},
		Steps: []upgrade.Step{
			"inspect", "cordon", "make room", "decommission", "wait for partition movement",
			"delete PVC", "drain", "upgrade the machine", "uncordon", "wait until healthy",
		},
	}, plan.Nodes[0])
}

func TestANetworkDiskIsKept(t *testing.T) {
	w := threeBrokers()
	w.storeOn(networkVolume())
	decision := w.decide()
	require.Empty(t, decision.Blockers)
	require.True(t, decision.Plan.Broker.KeepsDisk)
	require.Empty(t, decision.Members[0].Claims)
	require.Equal(t, []upgrade.Step{"inspect", "cordon", "drain", "stop, keeping the disk", "upgrade the machine", "uncordon", "wait until healthy"}, decision.Plan.Steps)
}

func TestAPlainNodeIsOnlyDrainedAndNeedsNoUncordonOnceRemoved(t *testing.T) {
	w := threeBrokers()
	w.found.Err = errors.New("a cluster elsewhere is down")
	decision := w.decideNode("new-0")
	require.Empty(t, decision.Blockers)
	require.Equal(t, []upgrade.Step{"inspect", "cordon", "drain", "upgrade the machine", "uncordon"}, decision.Plan.Steps)

	w.MachineAction = MachineReplace
	require.NotContains(t, w.decideNode("new-0").Plan.Steps, upgrade.StepUncordon)
}

func TestWhatBlocksANode(t *testing.T) {
	onNetworkDisk := func(change func(*Partition)) func(*world) {
		return func(w *world) {
			w.storeOn(networkVolume())
			change(&w.found.State.Partitions[0])
		}
	}
	checkPlans(t, map[string]situation{
		"the node is not Ready":             {func(w *world) { w.Node("old-0").Status.Conditions[0].Status = corev1.ConditionUnknown }, upgrade.ReasonNodeDown, "not Ready"},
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
		"two clusters share the node":       {arrange: func(w *world) { w.addCluster("logs", "old", "", "", "") }},
		"brokers tolerate a cordon": {func(w *world) {
			w.set().Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, upgrade.ReasonLayout, "tolerate a cordon"},
		"a restart would stop writes":   {onNetworkDisk(func(p *Partition) { p.MinInSync = 3 }), upgrade.ReasonOutage, "orders"},
		"a restart takes the only copy": {onNetworkDisk(func(p *Partition) { p.Replicas, p.MinInSync = []int32{10}, 0 }), upgrade.ReasonOutage, "orders"},
		"a restart would come mid-move": {onNetworkDisk(func(p *Partition) { p.Moving = true }), upgrade.ReasonUnhealthy, "orders"},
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

func TestANodeThatHasVanishedIsSkipped(t *testing.T) {
	w := threeBrokers()
	w.Nodes = w.Nodes[1:]
	require.Equal(t, SkipVanished, w.decide().Skip)

	w = threeBrokers()
	require.Equal(t, SkipVanished, DecideNode(w.request, "old-0", w.Snapshot).Skip, "a namesake does not bear the upgrade's mark")
}

// addControllers puts pod controller-i, a caught-up voter on a local disk, on each node. The first one leads.
func (w *world) addControllers(nodes ...string) {
	w.request.AllowLocalDataLoss = true // which must not reach a voter's disk
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: meta(namespace, "controller")})
	for i, node := range nodes {
		pod := w.addPod(fmt.Sprint("controller-", i), node, "StatefulSet")
		pod.OwnerReferences[0].Name = "controller"
		mount(pod, "metadata", w.addClaim("metadata-"+pod.Name, localVolume(node)))
		w.found.State.Voters = append(w.found.State.Voters, Voter{ID: int32(100 + i), Pod: pod.Name, Leader: i == 0, CaughtUp: true})
	}
}

func TestAVoterBlocksItsNodeUnlessTheQuorumCanDoWithoutIt(t *testing.T) {
	const voter = upgrade.ReasonVoter
	three := func(w *world) { w.addControllers("old-0", "old-1", "old-2") }
	checkPlans(t, map[string]situation{
		"one of three":             {arrange: three},
		"the only one":             {func(w *world) { w.addControllers("old-0") }, voter, "lose its majority"},
		"one of two":               {func(w *world) { w.addControllers("old-0", "old-1") }, voter, "lose its majority"},
		"on another node":          {arrange: func(w *world) { w.addControllers("old-1") }},
		"another is behind":        {func(w *world) { three(w); w.found.State.Voters[2].CaughtUp = false }, upgrade.ReasonUnhealthy, "controller-2 is down or behind"},
		"two of five are here":     {func(w *world) { w.addControllers("old-0", "old-0", "old-1", "old-2", "old-2") }, voter, "only one at a time"},
		"down, with its disk here": {func(w *world) { three(w); w.pod("controller-0").Spec.NodeName = "" }, upgrade.ReasonLayout, "controller-0"},
		"the only one, combined with the broker": {func(w *world) {
			w.found.State.Voters = []Voter{{ID: 10, Pod: "broker-0", Leader: true, CaughtUp: true}}
		}, voter, "lose its majority"},
	})
}

func TestAPodIsKnownByItsAddress(t *testing.T) {
	pod := threeBrokers().pod("broker-0")
	pod.Status.PodIP = "127.1.0.1"
	for host, want := range map[string]bool{
		"broker-0.broker.streaming.svc.cluster.local": true, "127.1.0.1": true, "broker-0": true,
		"broker-0.broker.other.svc.cluster.local": false, "broker-01": false, "": false,
		"broker-0.streaming.svc.cluster.local": true, "broker-0.other.svc.cluster.local": false, "broker-0.example.com": true,
	} {
		require.Equal(t, want, HasAddress(pod, host), host)
	}

	// Koperator's pods have random names.
	pod.Name = "events-0-q4x7z"
	require.False(t, HasAddress(pod, "events-0.streaming.svc.cluster.local"))
	pod.Labels = map[string]string{"kafka_cr": "events", "brokerId": "0"}
	require.True(t, HasAddress(pod, "events-0.streaming.svc.cluster.local"))
	pod.Labels, pod.Spec.Hostname = nil, "events-0"
	require.True(t, HasAddress(pod, "events-0.events-headless.streaming.svc.cluster.local"))
}

func TestAPossibleVoterBlocksItsNodeWhileItsClusterCannotBeAsked(t *testing.T) {
	for _, runsOn := range []string{"new-0", ""} {
		w := threeBrokers()
		w.addControllers("new-0")
		w.pod("controller-0").Spec.NodeName = runsOn
		w.found.State, w.found.Err = Cluster{}, errors.New("refused")
		situation{reason: upgrade.ReasonUnreachable}.check(t, w.decideNode("new-0").Blockers)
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
	require.Equal(t, []Target{{Name: "plain-0", Rack: "a"}}, decision.Plain)
	require.Equal(t, []Group{
		{Clusters: []ClusterRef{audit.Ref}, Nodes: []string{"other-0"}},
		{Clusters: []ClusterRef{w.found.Ref}, Nodes: []string{"old-3", "old-1", "old-0"}},
	}, decision.Groups)
	require.Equal(t, []string{"plain-0", "other-0", "", "old-1", "", "old-3", "old-0", ""}, wavesOf(decision.Plan))
	var surges []int
	for _, node := range decision.Plan.Nodes[1:] {
		surges = append(surges, node.Broker.SurgeBrokers)
	}
	require.Equal(t, []int{1, 1, 1, 0}, surges, "one surge broker serves a whole rack")
}

func TestTheFingerprintFollowsTheMachinesAndNotTheirOrder(t *testing.T) {
	w := threeBrokers()
	fingerprint := func(nodes ...string) string {
		machines, first, _ := strings.Cut(Decide(w.request, nodes, w.Snapshot).Plan.Fingerprint, "/")
		require.Equal(t, nodes[0], first)
		return machines
	}
	before := fingerprint("old-0", "old-1")
	require.Equal(t, before, fingerprint("old-1", "old-0"))
	w.Node("old-1").UID = "namesake"
	require.NotEqual(t, before, fingerprint("old-0", "old-1"))
}

func TestThePlanCountsTheMachinesToAddInEveryRack(t *testing.T) {
	w := newWorld("a", "b", "c")
	w.MachineAction = MachineReboot
	plan := w.plan(w.pool()...)
	require.Len(t, plan.Blockers, 2)
	require.Equal(t, 2, plan.Machines.SurgeToAdd)
}

func TestAStatefulSetWithoutABudgetLosesOneNodeAtATime(t *testing.T) {
	w := plainPool("a", "a")
	w.keepDisks()
	w.request.MaxUnavailable = "2"
	require.Equal(t, 2, w.plan(w.pool()...).Waves[0].AtOnce)
	for _, node := range w.pool() {
		pod := w.addNeighbour("StatefulSet", "db", node)
		mount(pod, "data", w.addNeighbourClaim("data-"+pod.Name, localVolume(node)))
	}
	decision := Decide(w.request, w.pool(), w.Snapshot)
	require.Contains(t, strings.Join(decision.Plan.Notes, " "), "it has no PodDisruptionBudget, so its nodes go one at a time")
	require.Equal(t, 1, decision.Plan.Waves[0].AtOnce)
	require.False(t, decision.Budget.Admits(decision.Plain[1], decision.Plain[:1]))
}

func TestABlockedPlanStillSaysThatDisksGoAndWhoVotes(t *testing.T) {
	w := threeBrokers()
	w.addControllers("old-0", "old-1", "old-2")
	w.found.Controllers, w.found.Err = []string{"controller-0"}, errors.New("no answer")
	plan := w.plan("old-0")
	require.True(t, plan.Blocked())
	require.Contains(t, plan.PointOfNoReturn, "would then be deleted")
	require.Equal(t, "broker-0", plan.Nodes[0].Broker.Pod)
	require.True(t, plan.Nodes[0].Others[0].Voter)
}
