package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/upgrade"
)

func setNotReady(w *plantest.World, node string) { w.Node(node).Status.Conditions = nil }

func namesIn(wave model.Wave) string {
	var names []string
	for _, node := range wave.Nodes {
		names = append(names, node.Plan.Name)
	}
	return strings.Join(names, " ")
}

func reasonsOf(blockers []upgrade.Blocker) []upgrade.Reason {
	var reasons []upgrade.Reason
	for _, blocker := range blockers {
		reasons = lists.AppendNew(reasons, blocker.Reason)
	}
	return reasons
}

func TestThePlanForAPoolOfThreeBrokers(t *testing.T) {
	const second = upgrade.Duration(time.Second)
	w := plantest.RingWorld(3)
	w.Estimates = observed.Estimates{CopyRate: 10, MachineTime: 60 * second}
	plan := w.Plan(w.OldNodes()...)
	require.Empty(t, plan.Blockers)
	require.Equal(t, []upgrade.Wave{
		{Nodes: []string{"old-0"}, AtOnce: 1, SurgeBrokers: 1, Bytes: 300, BytesPerBroker: 300, Estimate: 120 * second},
		{Nodes: []string{"old-1"}, AtOnce: 1, Bytes: 300, BytesPerBroker: 300, Estimate: 120 * second},
		{Nodes: []string{"old-2"}, AtOnce: 1, Bytes: 300, BytesPerBroker: 300, Estimate: 120 * second},
		{SurgeBrokers: 1, Bytes: 300, BytesPerBroker: 300, Estimate: 30 * second},
	}, plan.Waves)
	for i, target := range []string{"broker-3", "broker-0", "broker-1"} {
		require.Equal(t, target, plan.Nodes[i].Broker.Heir)
	}
	require.Equal(t, upgrade.Bytes(1200), plan.Bytes)
	require.Equal(t, 390*second, plan.Estimate)
	require.Equal(t, upgrade.Machines{Surge: 1}, plan.Machines)
	require.Contains(t, plan.PointOfNoReturn, "in wave 1, when the disk of broker-0 is deleted")

	w.Request.Throttle = 5
	require.Equal(t, 510*second, w.Plan(w.OldNodes()...).Estimate, "a throttle overrides the assumed rate")
}

func TestMoreMachinesMakeFewerWaves(t *testing.T) {
	w := plantest.RingWorld(6)
	w.MachineAction, w.Request.MaxUnavailable = model.MachineReplace, "3"
	plan := w.Plan(w.OldNodes()...)
	require.Empty(t, plan.Blockers)
	require.Equal(t, []string{"old-0 old-1 old-2", "old-3 old-4 old-5", ""}, plantest.WavesOf(plan))
	require.Equal(t, upgrade.Machines{Surge: 3, SurgeToAdd: 2, Replacements: 6}, plan.Machines)
	require.Equal(t, upgrade.Bytes(2700), plan.Bytes)

	w.Request.Canary = 1
	require.Equal(t, "old-0", plantest.WavesOf(w.Plan(w.OldNodes()...))[0], "the canary goes alone")
}

func TestThePointOfNoReturn(t *testing.T) {
	for want, arrange := range map[string]func(*plantest.World){
		"when the cluster removes broker 10":        (*plantest.World).UseRedpandaRules,
		"none, because no broker's disk is deleted": (*plantest.World).KeepDisks,
	} {
		w := plantest.RingWorld(3)
		arrange(w)
		require.Contains(t, w.Plan(w.OldNodes()...).PointOfNoReturn, want)
	}
}

func TestEveryBlockerIsListedAtOnce(t *testing.T) {
	w := plantest.NewWorld("a", "b", "c")
	w.Cluster.State.Unhealthy = []string{"2 behind"}
	w.Node("new-0").Spec.Unschedulable = true
	w.AddPod("debug", "old-1", "")
	w.AddPod("app", "old-1", "ReplicaSet").Labels = map[string]string{"app": "app"}
	w.AddPDB("app", 1, 1)
	w.Volumes[2].Spec = plantest.CSIVolume("x")

	blockers := w.Plan(w.OldNodes()...).Blockers
	require.ElementsMatch(t, []upgrade.Reason{
		upgrade.ReasonUnhealthy, upgrade.ReasonNowhereToSchedule, upgrade.ReasonBarePod, upgrade.ReasonEviction, upgrade.ReasonVolume,
	}, reasonsOf(blockers))
	require.Len(t, sets.New(blockers...), len(blockers), "each is listed once")
	for _, blocker := range blockers {
		require.NotEmpty(t, blocker.Fix, blocker)
	}
}

// poolWithoutBrokers has a node in each zone given, with one pod that requests one CPU.
func poolWithoutBrokers(zones ...string) *plantest.World {
	w := &plantest.World{Snapshot: observed.Snapshot{Objects: inventory.Objects{Kinds: kinds.All}, MachineAction: model.MachineExternal}, Request: upgrade.Request{}.WithDefaults()}
	for i, zone := range zones {
		node := w.AddNode(fmt.Sprint("old-", i), zone)
		node.Labels["pool"] = "old"
		w.AddPod(fmt.Sprint("app-", i), node.Name, "ReplicaSet").Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	}
	return w
}

func TestNodesThatAreDownCountAgainstMaxUnavailable(t *testing.T) {
	const limit = upgrade.ReasonBudget
	for name, c := range map[string]struct {
		maxUnavailable upgrade.Choice
		down, upgraded []string
		want           []upgrade.Reason
	}{
		"one node down uses up a limit of one":        {"1", []string{"old-0"}, nil, []upgrade.Reason{limit, upgrade.ReasonUnhealthy}},
		"one node down leaves room in a limit of two": {"2", []string{"old-0"}, nil, nil},
		"a percentage rounds down":                    {"49%", []string{"old-0"}, nil, []upgrade.Reason{limit, upgrade.ReasonUnhealthy}},
		"half of four":                                {"50%", []string{"old-0"}, nil, nil},
		"its own rack can go on":                      {upgrade.Rack, []string{"old-0"}, nil, nil},
		"two racks are down":                          {upgrade.Rack, []string{"old-0", "old-1"}, nil, []upgrade.Reason{limit, upgrade.ReasonUnhealthy}},
		"an upgraded node is down":                    {"1", []string{"old-0"}, []string{"old-0"}, []upgrade.Reason{limit}},
		"it is down, and one node is left":            {"1", []string{"old-0"}, []string{"old-0", "old-1", "old-2"}, []upgrade.Reason{limit}},
		"it is down, and none is left":                {"1", []string{"old-0"}, []string{"old-0", "old-1", "old-2", "old-3"}, nil},
		"the only node left is down":                  {"1", []string{"old-3"}, []string{"old-0", "old-1", "old-2"}, []upgrade.Reason{upgrade.ReasonUnhealthy}},
	} {
		t.Run(name, func(t *testing.T) {
			w := poolWithoutBrokers("a", "b", "a", "b")
			w.Request.MaxUnavailable, w.Request.Expect = c.maxUnavailable, &upgrade.Expect{OSImage: "new"}
			for _, node := range c.down {
				setNotReady(w, node)
			}
			for _, node := range c.upgraded {
				w.Node(node).Status.NodeInfo.OSImage = "new"
			}
			plan := w.Plan(w.OldNodes()...)
			require.Equal(t, c.want, reasonsOf(plan.Blockers))
			require.Equal(t, c.upgraded, plan.Skipped)
			require.Len(t, plan.Nodes, 4-len(c.upgraded))
		})
	}
}

func TestMaxUnavailableCountsEachOtherNodeOnce(t *testing.T) {
	a, b, c := model.PoolNode{Name: "a", Rack: "x"}, model.PoolNode{Name: "b", Rack: "x"}, model.PoolNode{Name: "c", Rack: "y"}
	require.True(t, model.MaxUnavailable{Nodes: 2}.Allows(a, []model.PoolNode{a, b, b}))
	require.False(t, model.MaxUnavailable{Nodes: 2}.Allows(a, []model.PoolNode{b, c}))
	require.True(t, plan.MaxUnavailableOf(upgrade.Rack, 3).Allows(a, []model.PoolNode{b}))
	require.False(t, plan.MaxUnavailableOf(upgrade.Rack, 3).Allows(a, []model.PoolNode{c}))
	require.Equal(t, model.MaxUnavailable{Nodes: 1}, plan.MaxUnavailableOf("1%", 3))
}

func TestARackAtATime(t *testing.T) {
	w := poolWithoutBrokers("b", "a", "b", "a")
	w.Request.MaxUnavailable = upgrade.Rack
	require.Equal(t, []string{"old-1 old-3", "old-0 old-2"}, plantest.WavesOf(w.Plan(w.OldNodes()...)))
	delete(w.Node("old-2").Labels, corev1.LabelTopologyZone)
	plantest.Case{WantReason: upgrade.ReasonRacks, WantText: "old-2"}.Check(t, w.Plan(w.OldNodes()...).Blockers)
}

func TestWhenThePoolIsCordonedEarly(t *testing.T) {
	addNode := func(cores, pods string) func(*plantest.World) {
		return func(w *plantest.World) {
			w.AddNode("new-0", "a").Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cores), corev1.ResourcePods: resource.MustParse(pods)}
		}
	}
	withRoom := addNode("2", "2")
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    bool
	}{
		"there is no other node":         {func(*plantest.World) {}, false},
		"every pod fits on another node": {withRoom, true},
		"it has cores for only one":      {addNode("1500m", "2"), false},
		"it has a slot for only one":     {addNode("2", "1"), false},
		"it is cordoned":                 {func(w *plantest.World) { withRoom(w); w.Node("new-0").Spec.Unschedulable = true }, false},
		"the pods select the old pool": {func(w *plantest.World) {
			withRoom(w)
			w.PodNamed("app-1").Spec.NodeSelector = map[string]string{"pool": "old"}
		}, false},
		"the machines reboot in place":   {func(w *plantest.World) { withRoom(w); w.MachineAction = model.MachineReboot }, false},
		"each replacement arrives first": {func(w *plantest.World) { w.MachineAction = model.MachineReplace }, true},
		"each replacement arrives last": {func(w *plantest.World) {
			w.MachineAction, w.Request.Strategy = model.MachineReplace, upgrade.StrategyLazy
		}, false},
		"the request sets it to true":  {func(w *plantest.World) { w.Request.EarlyCordon = upgrade.True }, true},
		"the request sets it to false": {func(w *plantest.World) { withRoom(w); w.Request.EarlyCordon = upgrade.False }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := poolWithoutBrokers("a", "a")
			c.arrange(w)
			require.Equal(t, c.want, w.Plan(w.OldNodes()...).EarlyCordon)
		})
	}
}

func TestBrokersWithAntiAffinityNeedANodeEachForAnEarlyCordon(t *testing.T) {
	w := plantest.RingWorld(3)
	w.AddNode("new-1", "")
	require.False(t, w.Plan(w.OldNodes()...).EarlyCordon)
	w.AddNode("new-2", "")
	decision := plan.Decide(w.Request, w.OldNodes(), w.Snapshot)
	require.True(t, decision.Plan.EarlyCordon)
	require.Len(t, decision.NodeLocalPods, 3)
	require.Equal(t, model.NodeLocalPod{
		Namespace: plantest.Namespace, Pod: "broker-0", Node: "old-0", NodeUID: "uid-old-0", PVCs: []model.PVC{{Name: "datadir-broker-0", UID: "uid-datadir-broker-0"}},
	}, decision.NodeLocalPods[0])
}

func TestABrokerOnANetworkDiskPreventsAnEarlyCordon(t *testing.T) {
	w := plantest.RingWorld(3)
	w.MachineAction = model.MachineReplace
	require.True(t, w.Plan(w.OldNodes()...).EarlyCordon)
	w.SetFirstPersistentVolume(plantest.NetworkVolume())
	require.False(t, w.Plan(w.OldNodes()...).EarlyCordon)
}

func TestBrokersRetireFromTheLastAndEachByteMovesOnce(t *testing.T) {
	w := plantest.RingWorld(3)
	w.AddSecondStatefulSet(3)
	w.MachineAction, w.Request.MaxUnavailable = model.MachineReplace, "2"
	decision := plan.Decide(w.Request, w.OldNodes(), w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	require.Equal(t, []string{"streaming/broker"}, decision.Retiring)
	require.Equal(t, []string{"old-2 old-1", "old-0"}, plantest.WavesOf(decision.Plan))
	require.Equal(t, upgrade.Bytes(900), decision.Plan.Bytes)
	require.Zero(t, decision.Plan.Machines)
}

func TestWhenBrokersRetire(t *testing.T) {
	add := func(w *plantest.World, count int, p observed.Partition) {
		for i := range count {
			p.Index = int32(i)
			w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, p)
		}
	}
	hasData := func(w *plantest.World) { add(w, 1, plantest.Partition("theirs", 100, 20, 21, 22)) }
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		retires bool
		blocked upgrade.Reason
	}{
		"the second set has data":               {arrange: hasData},
		"it has few partitions, but large ones": {arrange: func(w *plantest.World) { hasData(w); add(w, 30, plantest.Partition("small", 1, 10, 11, 12)) }},
		"a new topic has landed on it": {arrange: func(w *plantest.World) {
			add(w, 1, plantest.Partition("late", 0, 20, 21, 22))
			add(w, 30, plantest.Partition("small", 1, 10, 11, 12))
		}, retires: true},
		"neither set has data yet":                 {arrange: func(w *plantest.World) { w.Cluster.State.Partitions = nil }},
		"it has data, and the request sets retire": {arrange: func(w *plantest.World) { hasData(w); w.Request.Retire = upgrade.True }, retires: true},
		"one of its brokers is in another rack":    {arrange: func(w *plantest.World) { w.Cluster.State.Brokers[5].Rack = "b" }},
		"it is on the pool too":                    {arrange: func(w *plantest.World) { w.Node("next-node-0").Labels["pool"] = "old" }},
		"the request sets it to false":             {arrange: func(w *plantest.World) { w.Request.Retire = upgrade.False }},
		"the request sets a surge count":           {arrange: func(w *plantest.World) { w.Request.Surge = "1" }},
		"the disks are kept":                       {arrange: (*plantest.World).KeepDisks},
		"the last pod is not on the pool":          {arrange: func(w *plantest.World) { delete(w.Node("old-2").Labels, "pool") }},
		"one has a network disk":                   {arrange: func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.NetworkVolume()) }},
		"the request sets retire, which is impossible": {
			arrange: func(w *plantest.World) { delete(w.Node("old-2").Labels, "pool"); w.Request.Retire = upgrade.True }, blocked: upgrade.ReasonLayout,
		},
		"Flux would scale it up again": {
			arrange: func(w *plantest.World) {
				w.FirstStatefulSet().Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "x"}
			}, retires: true, blocked: upgrade.ReasonSurge,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.RingWorld(3)
			w.AddSecondStatefulSet(3)
			c.arrange(w)
			decision := plan.Decide(w.Request, w.OldNodes(), w.Snapshot)
			require.Equal(t, c.retires, len(decision.Retiring) > 0)
			plantest.Case{WantReason: c.blocked}.Check(t, decision.Plan.Blockers)
		})
	}
}

// A StatefulSet shrinks only from its end, so a wave that left a gap could never finish.
func TestNoBrokerRetiresAheadOfALaterOne(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    string
	}{
		"nothing is in the way":      {func(*plantest.World) {}, "old-2 old-1 old-0"},
		"the middle node is blocked": {func(w *plantest.World) { w.AddPod("debug", "old-1", "") }, "old-2"},
		"the last broker does not report its id": {func(w *plantest.World) {
			w.Cluster.Identities["broker-2"] = observed.IdentityResult{Err: errors.New("refused")}
		}, ""},
		"the middle broker does not report its id": {func(w *plantest.World) {
			w.Cluster.Identities["broker-1"] = observed.IdentityResult{Err: errors.New("refused")}
		}, "old-2"},
		"the last two nodes have voters": {func(w *plantest.World) { w.AddControllers("new-0", "old-1", "old-2") }, "old-2"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.RingWorld(3)
			w.AddSecondStatefulSet(3)
			w.Retiring, w.Request.MaxUnavailable = []string{"streaming/broker"}, "3"
			c.arrange(w)
			wave := w.NextWave(w.OldNodes()...)
			require.Equal(t, c.want, namesIn(wave))
			require.Equal(t, c.want == "", len(wave.Blockers) > 0)
		})
	}
}

func TestABlockedNodeIsPassedOverForTheOthersOfItsRack(t *testing.T) {
	w := plantest.RingWorld(3)
	w.AddPod("debug", "old-0", "")
	wave := w.NextWave("old-0", "old-1")
	require.Equal(t, "old-1", namesIn(wave))
	require.Empty(t, wave.Blockers)
	require.False(t, wave.EndsRack)

	wave = w.NextWave("old-0", "gone")
	require.Empty(t, wave.Nodes)
	require.Equal(t, model.SkipNodeGone, wave.Skipped[0].Skip)
	plantest.Case{WantReason: upgrade.ReasonBarePod}.Check(t, wave.Blockers)
}

func TestTheSurgeOfCombinedBrokersAndControllersIsOnlyABroker(t *testing.T) {
	combined := func(voters int, more func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) {
			for _, b := range w.Cluster.State.Brokers[:voters] {
				w.Cluster.State.Voters = append(w.Cluster.State.Voters, model.Voter{ID: b.ID, Pod: b.Pod, Leader: b.ID == 10, CaughtUp: true})
			}
			w.FirstStatefulSet().Spec.Selector = &metav1.LabelSelector{}
			more(w)
		}
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"a further pod would vote": {Arrange: combined(3, func(*plantest.World) {}), WantReason: upgrade.ReasonVoter, WantText: "must be only a broker"},
		"an annotation says that it would not vote": {Arrange: combined(3, func(w *plantest.World) {
			w.FirstStatefulSet().Annotations = map[string]string{"decant/surge-roles": "broker"}
		})},
		"the disk is kept, so no surge": {Arrange: combined(3, (*plantest.World).KeepDisks)},
	})

	w := plantest.ThreeBrokers()
	combined(3, func(w *plantest.World) { w.AddSecondStatefulSet(1) })(w)
	w.Request.Surge = "1"
	wave := w.NextWave("old-0")
	require.Empty(t, wave.Blockers)
	require.Equal(t, "next", wave.Surges[0].StatefulSet)
}

func TestClustersThatShareANodeAreOneGroup(t *testing.T) {
	w := plantest.ThreeBrokers()
	logs, audit := w.AddCluster("logs", "other", "", "", ""), w.AddCluster("audit", "third", "", "", "")
	w.PodNamed("logs-0").Spec.NodeName, w.Volumes[3].Spec.NodeAffinity = "old-2", plantest.LocalVolume("old-2").NodeAffinity
	w.KeepDisks()
	decision := plan.Decide(w.Request, []string{"old-0", "other-1", "third-0", "old-2"}, w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	require.Equal(t, []model.Group{
		{Clusters: []model.ClusterRef{audit.Ref}, Nodes: []string{"third-0"}},
		{Clusters: []model.ClusterRef{w.Cluster.Ref, logs.Ref}, Nodes: []string{"old-0", "other-1", "old-2"}},
	}, decision.Groups)
	require.Len(t, decision.Clusters, 3)
}

func TestAWaveHasOneVoterAndTheLeaderGoesLast(t *testing.T) {
	w := plantest.RingWorld(6)
	w.AddControllers("old-0", "old-1", "old-2")
	w.MachineAction, w.Request.MaxUnavailable = model.MachineReplace, "3"
	plan := w.Plan(w.OldNodes()...)
	require.Empty(t, plan.Blockers)
	require.Equal(t, []string{"old-1 old-3 old-4", "old-2 old-5", "old-0", ""}, plantest.WavesOf(plan))
	require.Equal(t, upgrade.FateRebuild, plan.Nodes[0].Others[0].Fate)
}

func TestTheLeadersRackGoesLast(t *testing.T) {
	w := plantest.NewWorld("a", "b", "c")
	w.AddControllers("old-0", "old-1", "old-2")
	w.KeepDisks()
	require.Equal(t, []string{"old-1", "old-2", "old-0"}, plantest.WavesOf(w.Plan(w.OldNodes()...)))
}

func TestBrokersThatKeepTheirDisksStopTogetherOnlyWhereThatIsSafe(t *testing.T) {
	oneByOne := []string{"old-0", "old-3", "old-1", "old-4", "old-2", "old-5"}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    []string
	}{
		"each shares a partition with the next": {func(*plantest.World) {}, oneByOne},
		"an accepted outage widens no wave":     {func(w *plantest.World) { w.Request.AllowOutage = []string{"*"} }, oneByOne},
		"two halves share nothing": {func(w *plantest.World) {
			w.Cluster.State.Partitions = []observed.Partition{plantest.Partition("x", 1, 10, 11, 12), plantest.Partition("y", 1, 13, 14, 15)}
		}, []string{"old-0 old-3", "old-1 old-4", "old-2 old-5"}},
		"a PDB allows only one at a time": {func(w *plantest.World) {
			w.Cluster.State.Partitions = []observed.Partition{plantest.Partition("x", 1, 10, 11, 12), plantest.Partition("y", 1, 13, 14, 15)}
			w.AddPDB("broker", 6, 5)
		}, oneByOne},
		"the cluster does not say which replicas lag": {func(w *plantest.World) { w.UseRedpandaRules(); w.Cluster.State.Partitions = nil }, oneByOne},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.RingWorld(6)
			w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, plantest.Partition("wide", 1, 10, 11, 12, 13, 14, 15))
			w.Cluster.State.Partitions[6].MinInSync = 5
			w.KeepDisks()
			w.Request.MaxUnavailable = "100%"
			c.arrange(w)
			plan := w.Plan(slices.Clone(oneByOne)...)
			require.Empty(t, plan.Blockers)
			require.Equal(t, c.want, plantest.WavesOf(plan))
			require.Zero(t, plan.Bytes)
		})
	}
}
