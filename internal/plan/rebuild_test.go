package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// kill takes node old-i and its broker down, as Kafka shows that: fenced, out of sync, and at no address.
func (w *world) kill(i int) {
	broker := &w.found.State.Brokers[i]
	pod := w.pod(broker.Pod)
	w.Node(pod.Spec.NodeName).Status.Conditions[0].Status, pod.Status.Conditions = corev1.ConditionUnknown, nil
	delete(w.found.Answers, broker.Pod)
	broker.Alive, broker.Pod = false, ""
	for i, partition := range w.found.State.Partitions {
		if slices.Contains(partition.Replicas, broker.ID) {
			w.found.State.Partitions[i].Lagging = append(partition.Lagging, broker.ID)
		}
	}
	w.found.State.Unhealthy = []string{"brokers down"}
}

func (w *world) rebuilding() *world {
	w.request.Disk = upgrade.DiskRebuild
	w.Rebuilds = RebuildsOf(w.request, noon)
	return w
}

// withDeadNode has old-0 dead by its provider's word, and a request to rebuild.
func withDeadNode() *world {
	w := threeBrokers().rebuilding()
	w.kill(0)
	w.Testimony = map[string]Testimony{"old-0": {Provider: "cloud", State: "off"}}
	return w
}

func (w *world) addPartition(topic string, minInSync int, replicas ...int32) {
	added := partition(topic, 1, replicas...)
	added.MinInSync = minInSync
	w.found.State.Partitions = append(w.found.State.Partitions, added)
}

func TestWhatBlocksTheRebuildOfALiveNode(t *testing.T) {
	for name, s := range map[string]situation{
		"nothing, with no room to move":  {func(w *world) { w.Nodes = w.Nodes[:3] }, "", ""},
		"an only copy":                   {func(w *world) { w.addPartition("solo", 1, 10) }, upgrade.ReasonOnlyCopy, "solo/0"},
		"an only copy, outage or not":    {func(w *world) { w.addPartition("solo", 1, 10); w.request.AllowOutage = []string{"*"} }, upgrade.ReasonOnlyCopy, "solo/0"},
		"too few copies for writes":      {func(w *world) { w.addPartition("pair", 2, 10, 11) }, upgrade.ReasonOutage, "pair/0"},
		"not if that outage is accepted": {func(w *world) { w.addPartition("pair", 2, 10, 11); w.request.AllowOutage = []string{"pair"} }, "", ""},
		"an unhealthy cluster":           {func(w *world) { w.found.State.Unhealthy = []string{"no leader"} }, upgrade.ReasonUnhealthy, "no leader"},
		"no seed server":                 {func(w *world) { w.answer(func(i *Identity) { i.FoundsNewCluster = true }) }, upgrade.ReasonFoundsNewCluster, "found a cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			s.arrange(w)
			s.check(t, w.rebuilding().plan("old-0").Blockers)
		})
	}
}

func TestWhatBlocksTheRebuildOfANodeThatIsDown(t *testing.T) {
	for name, s := range map[string]situation{
		"nothing":                     {func(*world) {}, "", ""},
		"NotReady alone":              {func(w *world) { w.Testimony = nil }, upgrade.ReasonNodeDown, "does not prove"},
		"a machine that runs":         {func(w *world) { w.Testimony["old-0"] = Testimony{Doubt: "it is running"} }, upgrade.ReasonNodeDown, "it is running"},
		"not with a person's word":    {func(w *world) { w.Testimony["old-0"] = Testimony{DeclaredAt: noon} }, "", ""},
		"an only copy":                {func(w *world) { w.addPartition("solo", 1, 10) }, upgrade.ReasonOnlyCopy, "solo/0"},
		"the last replica in sync":    {func(w *world) { w.found.State.Partitions[0].Lagging = []int32{11, 12} }, upgrade.ReasonOnlyCopy, "orders/0"},
		"another copy that is behind": {func(w *world) { w.found.State.Partitions[0].Lagging = []int32{10, 11} }, upgrade.ReasonOutage, "orders/0"},
		"a voter that is behind": {func(w *world) {
			w.found.State.Voters = []Voter{{ID: 10, Pod: "broker-0"}, {ID: 11, Pod: "broker-1", Leader: true, CaughtUp: true}, {ID: 12, Pod: "broker-2"}}
		}, upgrade.ReasonVoter, "voter 12"},
	} {
		t.Run(name, func(t *testing.T) {
			w := withDeadNode()
			s.arrange(w)
			s.check(t, w.plan("old-0").Blockers)
		})
	}
}

func TestNothingIsRebuiltWhileSeveralBrokersAreDown(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"fenced":            func(w *world) { w.kill(3) },
		"only its node":     func(w *world) { w.Node("old-3").Status.Conditions[0].Status = corev1.ConditionUnknown },
		"only its process":  func(w *world) { w.found.State.Brokers[3].Alive = false },
		"on the same node ": func(w *world) { w.pod("broker-3").Spec.NodeName = "old-0" },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld("", "", "", "").rebuilding()
			w.kill(0)
			w.Testimony = map[string]Testimony{"old-0": {DeclaredAt: noon}}
			require.Empty(t, w.plan("old-0").Blockers)
			arrange(w)
			assert.Contains(t, reasonsOf(w.plan("old-0").Blockers), upgrade.ReasonBrokersDown)
		})
	}
}

func TestADeadBrokerIsKnownByWhomItsClusterMisses(t *testing.T) {
	w := withDeadNode()
	decision := w.decide()
	require.Len(t, decision.Members, 1)
	assert.Equal(t, int32(10), decision.Members[0].ID, "not its ordinal")
	assert.True(t, decision.Down && decision.Members[0].Refills())
	assert.Equal(t, upgrade.Bytes(100), w.plan("old-0").Bytes)

	w.found.State.Brokers, w.found.State.Partitions = w.found.State.Brokers[1:], nil
	assert.True(t, w.decide().Members[0].Unjoined, "a broker that holds nothing is not listed, and is given no id")
}

func TestADeadBrokerIsNotTakenForAnotherThatIsDown(t *testing.T) {
	w := newWorld("", "", "", "").rebuilding()
	w.kill(3)
	w.Testimony = map[string]Testimony{"old-3": {DeclaredAt: noon}}
	// Broker 13 is empty and so not listed, and broker 12 has crashed on a node that is Ready.
	w.found.State.Brokers = w.found.State.Brokers[:3]
	w.found.State.Brokers[2].Alive, w.found.State.Brokers[2].Pod = false, ""
	decision := w.decideNode("old-3")
	assert.Empty(t, decision.Members)
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)

	w.dropPod("broker-2")
	decision = w.decideNode("old-3")
	assert.Empty(t, decision.Members, "nor for one whose pod is being made anew")
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)
}

func TestWhichAbsentPodsMayBeBrokers(t *testing.T) {
	w := strimziWorld()
	w.addPool("lone", "broker", poolStorage{Type: "persistent-claim"})
	lone := w.addPooled(&w.NodePools[2], 7, "new-0")
	assert.Empty(t, w.absentBrokers(w.found))

	for _, pod := range []string{"events-brokers-1", "events-controllers-11", lone} {
		w.dropPod(pod)
	}
	assert.Equal(t, []string{"events-brokers-1", lone}, w.absentBrokers(w.found), "the other controllers show that theirs is no set of brokers")

	w.Claims = nil
	assert.Empty(t, w.absentBrokers(w.found), "a pod with no disk has no id")
}

func TestOnlyAMateThatWasStoppedIsExcused(t *testing.T) {
	w := threeBrokers()
	w.found.State.Brokers[1].Alive = false
	w.found.Excuse([]Mate{{Cluster: w.found.Ref.String(), Node: "old-1", Pod: "broker-1", ID: 11}})
	assert.NotEmpty(t, w.OthersDown(w.found, "old-0"))
	w.Stopped = map[string]bool{"old-1": true}
	assert.Empty(t, w.OthersDown(w.found, "old-0"))
}

func TestWhereBrokersVoteNoMateIsExcusedBesideARebuild(t *testing.T) {
	for _, c := range []struct {
		vote    bool
		fate    upgrade.Fate
		blocked bool
	}{{true, upgrade.FateRebuild, true}, {true, upgrade.FateMove, false}, {false, upgrade.FateRebuild, false}} {
		w := threeBrokers()
		member := w.pin(t)
		member.Fate, w.found.State.BrokersVote = c.fate, c.vote
		w.found.State.Brokers[0].Alive, w.found.State.Brokers[1].Alive, w.Stopped = false, false, map[string]bool{"old-1": true}
		w.found.ExcuseBeside(member, []Mate{{Cluster: w.found.Ref.String(), Node: "old-1", Pod: "broker-1", ID: 11}})
		assert.Equal(t, c.blocked, len(w.OthersDown(w.found, member.Node)) > 0, c)
	}
}

func TestNamingANodeHoldsForOneOutage(t *testing.T) {
	rebuilds, node := Rebuilds{Asked: []Rebuild{{upgrade.Rebuild{Node: "old-0"}, noon}}}, withDeadNode().Node("old-0")
	for after, covered := range map[time.Duration]bool{-time.Hour: true, 50 * time.Second: true, time.Hour: false} {
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(noon.Add(after))
		assert.Equal(t, covered, rebuilds.Cover(node), after)
	}
}

func TestOnlyARequestRebuilds(t *testing.T) {
	w := withDeadNode()
	w.request.Disk, w.Rebuilds = upgrade.DiskMove, Rebuilds{}
	assert.Contains(t, w.plan("old-0").Blockers, NodeDown("old-0"))
	assert.Contains(t, w.plan("old-1").Blockers, NodeDown("old-0"), "it is named wherever it is in the way")
}

func TestANodeThatIsGoneHasOnlyItsDisksSeenTo(t *testing.T) {
	w := withDeadNode()
	w.Nodes, w.pod("broker-0").Spec.NodeName, w.MachineAction = w.Nodes[1:], "", MachineReplace
	assert.Equal(t, []upgrade.Blocker{NodeDown("old-0")}, w.DownHosts(w.found))
	w.AddLost(Named("old-0", "never-was")...)
	require.Equal(t, []string{"old-0"}, w.Lost)
	planned := w.plan("old-0")
	require.Empty(t, planned.Blockers)
	assert.Equal(t, []upgrade.Step{upgrade.StepInspect, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy}, planned.Nodes[0].Steps)
	assert.Zero(t, planned.Machines.Replacements)
}

func TestBrokersAreRebuiltOneAtATime(t *testing.T) {
	w := newWorld("a", "a", "a", "a", "a", "a").rebuilding()
	w.request.MaxUnavailable = "3"
	assert.Equal(t, []string{"old-3", "old-4", "old-5"}, wavesOf(w.plan("old-3", "old-4", "old-5")))
}

func TestARebuildThatIsAskedForMidway(t *testing.T) {
	decide := func(w *world, in Interruption) Wave {
		w.request.Disk, w.Rebuilds = upgrade.DiskMove, Rebuilds{Asked: []Rebuild{{upgrade.Rebuild{Node: in.Machine.Node}, noon}}}
		in.Clusters = []ClusterRef{w.found.Ref}
		return DecideRebuild(w.request, in, nil, w.Snapshot)
	}
	old := Machine{Node: "old-0"}
	assert.Len(t, decide(withDeadNode(), Interruption{Machine: old}).Nodes, 1)
	assert.Equal(t, SkipNotDown, decide(threeBrokers(), Interruption{Machine: old}).Skipped[0].Skip)
	assert.Equal(t, SkipNoMembers, decide(withDeadNode(), Interruption{Machine: Machine{Node: "typo"}}).Skipped[0].Skip)

	w := threeBrokers()
	pinned := w.pin(t)
	w.found.State.Brokers[0].Leaving, w.found.Answers = true, nil
	wave := decide(w, Interruption{Machine: old, InWork: true, Pinned: []Member{pinned}})
	require.Empty(t, wave.Blockers, "a live node whose move stands still")
	assert.Equal(t, pinned.Claims, wave.Nodes[0].Members[0].Claims)

	w.Node("old-0").Status.Conditions[0].LastTransitionTime = metav1.NewTime(noon.Add(time.Second))
	assert.Equal(t, SkipReturned, decide(w, Interruption{Machine: old, InWork: true, Pinned: []Member{pinned}}).Skipped[0].Skip)
}

func TestALiveNodeThatCannotBeRebuiltInItsTurnIsMoved(t *testing.T) {
	w := threeBrokers()
	w.Rebuilds = Rebuilds{Asked: []Rebuild{{upgrade.Rebuild{Node: "old-0"}, noon}}}
	assert.Equal(t, upgrade.FateRebuild, w.decide().Members[0].Fate)
	w.addPartition("solo", 1, 10)
	assert.Equal(t, upgrade.FateMove, w.decide().Members[0].Fate)
}

func TestAnEmptiedMachineStaysWhileSeveralOthersAreDown(t *testing.T) {
	w := threeBrokers()
	w.kill(1)
	assert.Empty(t, w.SeveralDown(w.found, "old-0"))
	w.kill(2)
	assert.Equal(t, []upgrade.Reason{upgrade.ReasonBrokersDown}, reasonsOf(w.SeveralDown(w.found, "old-0")))
}

func TestAWordCountsOnlyForItsNodeAndForWhatItSays(t *testing.T) {
	w := withDeadNode()
	rebuilds := Rebuilds{Asked: []Rebuild{{upgrade.Rebuild{Node: "old-1"}, noon}, {upgrade.Rebuild{Node: "old-2", Dead: true}, noon}}}
	assert.False(t, rebuilds.Cover(w.Node("old-0")))
	assert.Zero(t, rebuilds.DeclaredDeadAt("old-0"))
	assert.Zero(t, rebuilds.DeclaredDeadAt("old-1"))
	assert.Equal(t, noon, rebuilds.DeclaredDeadAt("old-2"))
}

func TestARequestToMoveOrKeepRebuildsNoNodeEvenIfItIsGone(t *testing.T) {
	w := withDeadNode()
	w.Nodes = w.Nodes[1:]
	for _, w.request.Disk = range []upgrade.Disk{upgrade.DiskMove, upgrade.DiskKeep} {
		w.Rebuilds = RebuildsOf(w.request, noon)
		assert.Zero(t, w.Rebuilds)
		w.AddLost(Named("old-0")...)
		assert.Empty(t, w.Lost)
	}
}

func TestADeadBrokerIsNotGuessedAmongSeveralAtItsAddress(t *testing.T) {
	w := withDeadNode()
	w.found.State.Fenced = []Broker{{ID: 7, Pod: "broker-0"}, {ID: 10, Pod: "broker-0"}}
	decision := w.decide()
	assert.Empty(t, decision.Members)
	assert.Contains(t, reasonsOf(decision.Blockers), upgrade.ReasonBrokersDown)
}

func TestAnEarlierPinHoldsOnlyOnThePinnedDisk(t *testing.T) {
	w := threeBrokers()
	w.Interrupted = &Interruption{Pinned: []Member{w.pin(t)}}
	w.claim().UID = "replacement"
	w.renumber(13)
	member, blockers := w.pinSilent(w.found, w.pod("broker-0"), w.Node("old-0"))
	require.Empty(t, blockers)
	assert.Equal(t, int32(13), member.ID)
}

func TestAPinnedMemberWhoseStatefulSetIsGoneBlocksItsRebuild(t *testing.T) {
	w := threeBrokers()
	in := Interruption{Machine: Machine{Node: "old-0"}, InWork: true, Pinned: []Member{w.pin(t)}, Clusters: []ClusterRef{w.found.Ref}}
	w.Rebuilds.Asked = []Rebuild{{Rebuild: upgrade.Rebuild{Node: "old-0"}, At: time.Now()}}
	require.Empty(t, DecideRebuild(w.request, in, nil, w.Snapshot).Blockers)

	w.StatefulSets = nil
	blockers := DecideRebuild(w.request, in, nil, w.Snapshot).Blockers
	require.NotEmpty(t, blockers)
	assert.Equal(t, upgrade.ReasonLayout, blockers[0].Reason)
}

func TestNoRebuildCostsVotingBrokersTheirMajority(t *testing.T) {
	for _, c := range []struct {
		*world
		blocked bool
	}{{threeBrokers(), false}, {newWorld("", ""), true}} {
		c.asRedpanda()
		c.found.State.Partitions = nil
		assert.Equal(t, c.blocked, slices.Contains(reasonsOf(c.rebuilding().decide().Blockers), upgrade.ReasonVoter))
	}
}

func TestNoNodeIsRebuiltWithABrokerOfAClusterThatIsNotLocked(t *testing.T) {
	w := withDeadNode()
	other := w.addCluster("other", "old", "", "", "")
	w.Rebuilds = Rebuilds{Asked: []Rebuild{{upgrade.Rebuild{Node: "old-0"}, noon}}}
	in, inTheWay := Interruption{Machine: Machine{Node: "old-0"}, Clusters: []ClusterRef{w.found.Ref}}, BrokerInTheWay(w.pod("other-0"), "old-0")
	assert.Contains(t, DecideRebuild(w.request, in, nil, w.Snapshot).Blockers, inTheWay)
	in.Clusters = append(in.Clusters, other.Ref)
	assert.NotContains(t, DecideRebuild(w.request, in, nil, w.Snapshot).Blockers, inTheWay)
}
