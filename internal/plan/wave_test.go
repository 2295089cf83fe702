package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// ring is one rack in which each broker leads a partition of 100 bytes, and follows the two before it.
func ring(brokers int) *world {
	w := newWorld(make([]string, brokers)...)
	w.found.State.Partitions = nil
	for i := range brokers {
		id := func(offset int) int32 { return int32(10 + (i+offset)%brokers) }
		w.found.State.Partitions = append(w.found.State.Partitions, partition(fmt.Sprint("t", i), 100, id(0), id(1), id(2)))
	}
	return w
}

func (w *world) keepDisks() { w.request.Disk, w.MachineAction = upgrade.DiskKeep, MachineReboot }

func (w *world) stop(node string) { w.Node(node).Status.Conditions = nil }

func namesIn(wave Wave) string {
	var names []string
	for _, node := range wave.Nodes {
		names = append(names, node.Plan.Name)
	}
	return strings.Join(names, " ")
}

func reasonsOf(blockers []upgrade.Blocker) []upgrade.Reason {
	var reasons []upgrade.Reason
	for _, blocker := range blockers {
		reasons = appendNew(reasons, blocker.Reason)
	}
	return reasons
}

func TestThePlanForAPoolOfThreeBrokers(t *testing.T) {
	const second = upgrade.Duration(time.Second)
	w := ring(3)
	w.Pace = Pace{CopyRate: 10, MachineTime: 60 * second}
	plan := w.plan(w.pool()...)
	require.Empty(t, plan.Blockers)
	require.Equal(t, []upgrade.Wave{
		{Nodes: []string{"old-0"}, AtOnce: 1, SurgeBrokers: 1, Bytes: 300, Estimate: 120 * second},
		{Nodes: []string{"old-1"}, AtOnce: 1, Bytes: 300, Estimate: 120 * second},
		{Nodes: []string{"old-2"}, AtOnce: 1, Bytes: 300, Estimate: 120 * second},
		{SurgeBrokers: 1, Bytes: 300, Estimate: 30 * second},
	}, plan.Waves)
	for i, heir := range []string{"broker-3", "broker-0", "broker-1"} {
		require.Equal(t, heir, plan.Nodes[i].Broker.Heir)
	}
	require.Equal(t, upgrade.Bytes(1200), plan.Bytes)
	require.Equal(t, 390*second, plan.Estimate)
	require.Equal(t, upgrade.Machines{Surge: 1}, plan.Machines)
	require.Contains(t, plan.PointOfNoReturn, "in wave 1, when the disk of broker-0 is deleted")

	w.request.Throttle = 5
	require.Equal(t, 510*second, w.plan(w.pool()...).Estimate, "a throttle outranks the assumed rate")
}

func TestMoreMachinesMakeFewerWaves(t *testing.T) {
	w := ring(6)
	w.MachineAction, w.request.MaxUnavailable = MachineReplace, "3"
	plan := w.plan(w.pool()...)
	require.Empty(t, plan.Blockers)
	require.Equal(t, []string{"old-0 old-1 old-2", "old-3 old-4 old-5", ""}, wavesOf(plan))
	require.Equal(t, upgrade.Machines{Surge: 3, SurgeToAdd: 2, Replacements: 6}, plan.Machines)
	require.Equal(t, upgrade.Bytes(2700), plan.Bytes)

	w.request.Canary = 1
	require.Equal(t, "old-0", wavesOf(w.plan(w.pool()...))[0], "the canary goes alone")
}

func TestThePointOfNoReturn(t *testing.T) {
	for want, arrange := range map[string]func(*world){
		"when the cluster removes broker 10": (*world).asRedpanda,
		"none for any data":                  (*world).keepDisks,
	} {
		w := ring(3)
		arrange(w)
		require.Contains(t, w.plan(w.pool()...).PointOfNoReturn, want)
	}
}

func TestEveryBlockerIsListedAtOnce(t *testing.T) {
	w := newWorld("a", "b", "c")
	w.found.State.Unhealthy = []string{"2 behind"}
	w.Node("new-0").Spec.Unschedulable = true
	w.addPod("debug", "old-1", "")
	w.addPod("app", "old-1", "ReplicaSet").Labels = map[string]string{"app": "app"}
	w.addBudget("app", 1, 1)
	w.Volumes[2].Spec = csiVolume("x")

	blockers := w.plan(w.pool()...).Blockers
	require.ElementsMatch(t, []upgrade.Reason{
		upgrade.ReasonUnhealthy, upgrade.ReasonNowhereToSchedule, upgrade.ReasonBarePod, upgrade.ReasonEviction, upgrade.ReasonVolume,
	}, reasonsOf(blockers))
	require.Len(t, setOf(blockers), len(blockers), "each is listed once")
	for _, blocker := range blockers {
		require.NotEmpty(t, blocker.Fix, blocker)
	}
}

// plainPool has a node in each zone given, with one pod that asks for a core.
func plainPool(zones ...string) *world {
	w := &world{Snapshot: Snapshot{MachineAction: MachineExternal}, request: upgrade.Request{}.WithDefaults()}
	for i, zone := range zones {
		node := w.addNode(fmt.Sprint("old-", i), zone)
		node.Labels["pool"] = "old"
		w.addPod(fmt.Sprint("app-", i), node.Name, "ReplicaSet").Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	}
	return w
}

func TestNodesThatAreDownCountAgainstTheBudget(t *testing.T) {
	const budget = upgrade.ReasonBudget
	for name, c := range map[string]struct {
		maxUnavailable upgrade.Choice
		down, upgraded []string
		want           []upgrade.Reason
	}{
		"one down spends a budget of one":  {"1", []string{"old-0"}, nil, []upgrade.Reason{budget, upgrade.ReasonUnhealthy}},
		"one down leaves room in two":      {"2", []string{"old-0"}, nil, nil},
		"a percentage rounds down":         {"49%", []string{"old-0"}, nil, []upgrade.Reason{budget, upgrade.ReasonUnhealthy}},
		"half of four":                     {"50%", []string{"old-0"}, nil, nil},
		"its own rack can go on":           {upgrade.Rack, []string{"old-0"}, nil, nil},
		"two racks are down":               {upgrade.Rack, []string{"old-0", "old-1"}, nil, []upgrade.Reason{budget, upgrade.ReasonUnhealthy}},
		"an upgraded node is down":         {"1", []string{"old-0"}, []string{"old-0"}, []upgrade.Reason{budget}},
		"it is down, and one node is left": {"1", []string{"old-0"}, []string{"old-0", "old-1", "old-2"}, []upgrade.Reason{budget}},
		"it is down, and none is left":     {"1", []string{"old-0"}, []string{"old-0", "old-1", "old-2", "old-3"}, nil},
		"the only node left is down":       {"1", []string{"old-3"}, []string{"old-0", "old-1", "old-2"}, []upgrade.Reason{upgrade.ReasonUnhealthy}},
	} {
		t.Run(name, func(t *testing.T) {
			w := plainPool("a", "b", "a", "b")
			w.request.MaxUnavailable, w.request.Expect = c.maxUnavailable, &upgrade.Expect{OSImage: "new"}
			for _, node := range c.down {
				w.stop(node)
			}
			for _, node := range c.upgraded {
				w.Node(node).Status.NodeInfo.OSImage = "new"
			}
			plan := w.plan(w.pool()...)
			require.Equal(t, c.want, reasonsOf(plan.Blockers))
			require.Equal(t, c.upgraded, plan.Skipped)
			require.Len(t, plan.Nodes, 4-len(c.upgraded))
		})
	}
}

func TestABudgetCountsEachOtherNodeOnce(t *testing.T) {
	a, b, c := Target{Name: "a", Rack: "x"}, Target{Name: "b", Rack: "x"}, Target{Name: "c", Rack: "y"}
	require.True(t, Budget{Nodes: 2}.Admits(a, []Target{a, b, b}))
	require.False(t, Budget{Nodes: 2}.Admits(a, []Target{b, c}))
	require.True(t, BudgetOf(upgrade.Rack, 3).Admits(a, []Target{b}))
	require.False(t, BudgetOf(upgrade.Rack, 3).Admits(a, []Target{c}))
	require.Equal(t, Budget{Nodes: 1}, BudgetOf("1%", 3))
}

func TestARackAtATime(t *testing.T) {
	w := plainPool("b", "a", "b", "a")
	w.request.MaxUnavailable = upgrade.Rack
	require.Equal(t, []string{"old-1 old-3", "old-0 old-2"}, wavesOf(w.plan(w.pool()...)))
	delete(w.Node("old-2").Labels, corev1.LabelTopologyZone)
	situation{reason: upgrade.ReasonRacks, says: "old-2"}.check(t, w.plan(w.pool()...).Blockers)
}

func TestWhenThePoolIsCordonedEarly(t *testing.T) {
	beside := func(cores, pods string) func(*world) {
		return func(w *world) {
			w.addNode("new-0", "a").Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cores), corev1.ResourcePods: resource.MustParse(pods)}
		}
	}
	roomy := beside("2", "2")
	for name, c := range map[string]struct {
		arrange func(*world)
		want    bool
	}{
		"there is no other node":         {func(*world) {}, false},
		"another node holds every pod":   {roomy, true},
		"it has cores for only one":      {beside("1500m", "2"), false},
		"it has a slot for only one":     {beside("2", "1"), false},
		"it is cordoned":                 {func(w *world) { roomy(w); w.Node("new-0").Spec.Unschedulable = true }, false},
		"the pods select the old pool":   {func(w *world) { roomy(w); w.pod("app-1").Spec.NodeSelector = map[string]string{"pool": "old"} }, false},
		"the machines reboot in place":   {func(w *world) { roomy(w); w.MachineAction = MachineReboot }, false},
		"each replacement arrives first": {func(w *world) { w.MachineAction = MachineReplace }, true},
		"each replacement arrives last":  {func(w *world) { w.MachineAction, w.request.Strategy = MachineReplace, upgrade.StrategyLazy }, false},
		"the request insists":            {func(w *world) { w.request.EarlyCordon = upgrade.True }, true},
		"the request refuses":            {func(w *world) { roomy(w); w.request.EarlyCordon = upgrade.False }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := plainPool("a", "a")
			c.arrange(w)
			require.Equal(t, c.want, w.plan(w.pool()...).EarlyCordon)
		})
	}
}

func TestBrokersThatRepelEachOtherNeedANodeEachForAnEarlyCordon(t *testing.T) {
	w := ring(3)
	w.addNode("new-1", "")
	require.False(t, w.plan(w.pool()...).EarlyCordon)
	w.addNode("new-2", "")
	decision := Decide(w.request, w.pool(), w.Snapshot)
	require.True(t, decision.Plan.EarlyCordon)
	require.Len(t, decision.Anchors, 3)
	require.Equal(t, Anchor{
		Namespace: namespace, Pod: "broker-0", Node: "old-0", NodeUID: "uid-old-0", Claims: []Claim{{Name: "datadir-broker-0", UID: "uid-datadir-broker-0"}},
	}, decision.Anchors[0])
}

func TestABrokerOnANetworkDiskIsNotShutOutByAnEarlyCordon(t *testing.T) {
	w := ring(3)
	w.MachineAction = MachineReplace
	require.True(t, w.plan(w.pool()...).EarlyCordon)
	w.storeOn(networkVolume())
	require.False(t, w.plan(w.pool()...).EarlyCordon)
}

// addSecondSet gives the cluster empty brokers, with ids from 20, on nodes outside the pool.
func (w *world) addSecondSet(brokers int) {
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: meta(namespace, "next"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(brokers))}})
	for i := range brokers {
		node := w.addNode(fmt.Sprint("next-node-", i), "")
		w.addBroker(w.found, "next", fmt.Sprint("next-", i), node.Name, int32(20+i), "")
	}
}

func TestBrokersRetireFromTheLastAndEachByteMovesOnce(t *testing.T) {
	w := ring(3)
	w.addSecondSet(3)
	w.MachineAction, w.request.MaxUnavailable = MachineReplace, "2"
	decision := Decide(w.request, w.pool(), w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	require.Equal(t, []string{"streaming/broker"}, decision.Retiring)
	require.Equal(t, []string{"old-2 old-1", "old-0"}, wavesOf(decision.Plan))
	require.Equal(t, upgrade.Bytes(900), decision.Plan.Bytes)
	require.Zero(t, decision.Plan.Machines)
}

func TestWhenBrokersRetire(t *testing.T) {
	add := func(w *world, count int, p Partition) {
		for i := range count {
			p.Index = int32(i)
			w.found.State.Partitions = append(w.found.State.Partitions, p)
		}
	}
	holdsData := func(w *world) { add(w, 1, partition("theirs", 100, 20, 21, 22)) }
	for name, c := range map[string]struct {
		arrange func(*world)
		retires bool
		blocked upgrade.Reason
	}{
		"the second set holds data":               {arrange: holdsData},
		"it holds few partitions, but large ones": {arrange: func(w *world) { holdsData(w); add(w, 30, partition("small", 1, 10, 11, 12)) }},
		"a new topic has landed on it": {arrange: func(w *world) {
			add(w, 1, partition("late", 0, 20, 21, 22))
			add(w, 30, partition("small", 1, 10, 11, 12))
		}, retires: true},
		"neither holds anything yet":             {arrange: func(w *world) { w.found.State.Partitions = nil }},
		"it holds data, and the request insists": {arrange: func(w *world) { holdsData(w); w.request.Retire = upgrade.True }, retires: true},
		"one of it is in another rack":           {arrange: func(w *world) { w.found.State.Brokers[5].Rack = "b" }},
		"it is on the pool too":                  {arrange: func(w *world) { w.Node("next-node-0").Labels["pool"] = "old" }},
		"the request refuses":                    {arrange: func(w *world) { w.request.Retire = upgrade.False }},
		"the request counts a surge":             {arrange: func(w *world) { w.request.Surge = "1" }},
		"the disks are kept":                     {arrange: (*world).keepDisks},
		"the last pod is not on the pool":        {arrange: func(w *world) { delete(w.Node("old-2").Labels, "pool") }},
		"one has a network disk":                 {arrange: func(w *world) { w.storeOn(networkVolume()) }},
		"the request insists on what cannot be": {
			arrange: func(w *world) { delete(w.Node("old-2").Labels, "pool"); w.request.Retire = upgrade.True }, blocked: upgrade.ReasonLayout,
		},
		"Flux would scale it up again": {
			arrange: func(w *world) { w.set().Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "x"} }, retires: true, blocked: upgrade.ReasonSurge,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := ring(3)
			w.addSecondSet(3)
			c.arrange(w)
			decision := Decide(w.request, w.pool(), w.Snapshot)
			require.Equal(t, c.retires, len(decision.Retiring) > 0)
			situation{reason: c.blocked}.check(t, decision.Plan.Blockers)
		})
	}
}

// A StatefulSet shrinks only from its end, so a wave that left a gap could never finish.
func TestNoBrokerRetiresAheadOfALaterOne(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world)
		want    string
	}{
		"nothing is in the way":             {func(*world) {}, "old-2 old-1 old-0"},
		"the middle node is blocked":        {func(w *world) { w.addPod("debug", "old-1", "") }, "old-2"},
		"the last does not say who it is":   {func(w *world) { w.found.Answers["broker-2"] = Answer{Err: errors.New("refused")} }, ""},
		"the middle does not say who it is": {func(w *world) { w.found.Answers["broker-1"] = Answer{Err: errors.New("refused")} }, "old-2"},
		"the last two nodes have voters":    {func(w *world) { w.addControllers("new-0", "old-1", "old-2") }, "old-2"},
	} {
		t.Run(name, func(t *testing.T) {
			w := ring(3)
			w.addSecondSet(3)
			w.Retiring, w.request.MaxUnavailable = []string{"streaming/broker"}, "3"
			c.arrange(w)
			wave := w.nextWave(w.pool()...)
			require.Equal(t, c.want, namesIn(wave))
			require.Equal(t, c.want == "", len(wave.Blockers) > 0)
		})
	}
}

func TestABlockedNodeGivesWayToTheOthersOfItsRack(t *testing.T) {
	w := ring(3)
	w.addPod("debug", "old-0", "")
	wave := w.nextWave("old-0", "old-1")
	require.Equal(t, "old-1", namesIn(wave))
	require.Empty(t, wave.Blockers)
	require.False(t, wave.EndsRack)

	wave = w.nextWave("old-0", "gone")
	require.Empty(t, wave.Nodes)
	require.Equal(t, SkipVanished, wave.Skipped[0].Skip)
	situation{reason: upgrade.ReasonBarePod}.check(t, wave.Blockers)
}

func TestTheSurgeOfCombinedBrokersAndControllersIsOnlyABroker(t *testing.T) {
	combined := func(voters int, more func(*world)) func(*world) {
		return func(w *world) {
			for _, b := range w.found.State.Brokers[:voters] {
				w.found.State.Voters = append(w.found.State.Voters, Voter{ID: b.ID, Pod: b.Pod, Leader: b.ID == 10, CaughtUp: true})
			}
			w.set().Spec.Selector = &metav1.LabelSelector{}
			more(w)
		}
	}
	checkPlans(t, map[string]situation{
		"a further pod would vote":      {combined(3, func(*world) {}), upgrade.ReasonVoter, "must be only a broker"},
		"it says that it would not":     {arrange: combined(3, func(w *world) { w.set().Annotations = map[string]string{surgeRoles: "broker"} })},
		"the disk is kept, so no surge": {arrange: combined(3, (*world).keepDisks)},
	})

	w := threeBrokers()
	combined(3, func(w *world) { w.addSecondSet(1) })(w)
	w.request.Surge = "1"
	wave := w.nextWave("old-0")
	require.Empty(t, wave.Blockers)
	require.Equal(t, "next", wave.Surges[0].StatefulSet)
}

func TestClustersThatShareANodeAreOneGroup(t *testing.T) {
	w := threeBrokers()
	logs, audit := w.addCluster("logs", "other", "", "", ""), w.addCluster("audit", "third", "", "", "")
	w.pod("logs-0").Spec.NodeName, w.Volumes[3].Spec.NodeAffinity = "old-2", localVolume("old-2").NodeAffinity
	w.keepDisks()
	decision := Decide(w.request, []string{"old-0", "other-1", "third-0", "old-2"}, w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	require.Equal(t, []Group{
		{Clusters: []ClusterRef{audit.Ref}, Nodes: []string{"third-0"}},
		{Clusters: []ClusterRef{w.found.Ref, logs.Ref}, Nodes: []string{"old-0", "other-1", "old-2"}},
	}, decision.Groups)
	require.Len(t, decision.Clusters, 3)
}

func TestAWaveHasOneVoterAndTheLeaderGoesLast(t *testing.T) {
	w := ring(6)
	w.addControllers("old-0", "old-1", "old-2")
	w.MachineAction, w.request.MaxUnavailable = MachineReplace, "3"
	plan := w.plan(w.pool()...)
	require.Empty(t, plan.Blockers)
	require.Equal(t, []string{"old-1 old-3 old-4", "old-2 old-5", "old-0", ""}, wavesOf(plan))
	require.Equal(t, upgrade.FateRebuild, plan.Nodes[0].Others[0].Fate)
}

func TestTheLeadersRackGoesLast(t *testing.T) {
	w := newWorld("a", "b", "c")
	w.addControllers("old-0", "old-1", "old-2")
	w.keepDisks()
	require.Equal(t, []string{"old-1", "old-2", "old-0"}, wavesOf(w.plan(w.pool()...)))
}

func TestBrokersThatKeepTheirDisksStopTogetherOnlyWhereThatIsSafe(t *testing.T) {
	oneByOne := []string{"old-0", "old-3", "old-1", "old-4", "old-2", "old-5"}
	for name, c := range map[string]struct {
		arrange func(*world)
		want    []string
	}{
		"each shares a partition with the next": {func(*world) {}, oneByOne},
		"an accepted outage widens no wave":     {func(w *world) { w.request.AllowOutage = []string{"*"} }, oneByOne},
		"two halves share nothing": {func(w *world) {
			w.found.State.Partitions = []Partition{partition("x", 1, 10, 11, 12), partition("y", 1, 13, 14, 15)}
		}, []string{"old-0 old-3", "old-1 old-4", "old-2 old-5"}},
		"a disruption budget would let them go only in turn": {func(w *world) {
			w.found.State.Partitions = []Partition{partition("x", 1, 10, 11, 12), partition("y", 1, 13, 14, 15)}
			w.addBudget("broker", 6, 5)
		}, oneByOne},
		"the cluster does not say which replicas lag": {func(w *world) { w.asRedpanda(); w.found.State.Partitions = nil }, oneByOne},
	} {
		t.Run(name, func(t *testing.T) {
			w := ring(6)
			w.found.State.Partitions = append(w.found.State.Partitions, partition("wide", 1, 10, 11, 12, 13, 14, 15))
			w.found.State.Partitions[6].MinInSync = 5
			w.keepDisks()
			w.request.MaxUnavailable = "100%"
			c.arrange(w)
			plan := w.plan(slices.Clone(oneByOne)...)
			require.Empty(t, plan.Blockers)
			require.Equal(t, c.want, wavesOf(plan))
			require.Zero(t, plan.Bytes)
		})
	}
}
