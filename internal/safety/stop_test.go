package safety_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

func TestWhatBlocksKeepingADisk(t *testing.T) {
	keep := func(change func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) { w.KeepDisks(); change(w) }
	}
	single := func(allowed ...string) func(*plantest.World) {
		return keep(func(w *plantest.World) {
			w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, plantest.Partition("scratch", 1, 10))
			w.Request.AllowOutage = allowed
		})
	}
	const volume, outage = upgrade.ReasonVolume, upgrade.ReasonOutage
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the provider reboots":                          {Arrange: (*plantest.World).KeepDisks},
		"the provider replaces":                         {Arrange: keep(func(w *plantest.World) { w.MachineAction, w.Request.DiskSurvives = model.MachineReplace, true }), WantReason: volume, WantText: "replaces machines"},
		"somebody else upgrades":                        {Arrange: keep(func(w *plantest.World) { w.MachineAction = model.MachineExternal }), WantReason: volume, WantText: "cannot know"},
		"somebody else upgrades, and the disk survives": {Arrange: keep(func(w *plantest.World) { w.MachineAction, w.Request.DiskSurvives = model.MachineExternal, true })},
		"a network disk outlives a replaced machine": {Arrange: keep(func(w *plantest.World) {
			w.MachineAction = model.MachineReplace
			w.SetFirstPersistentVolume(plantest.NetworkVolume())
		})},
		"the data goes with the pod":                {Arrange: keep(func(w *plantest.World) { w.UseRedpandaRules(); w.SetFirstVolumeSource(plantest.EmptyDir) }), WantReason: volume, WantText: "no disk to keep"},
		"a topic has one replica":                   {Arrange: single(), WantReason: outage, WantText: "scratch"},
		"another outage is accepted":                {Arrange: single("orders"), WantReason: outage, WantText: "scratch"},
		"its outage is accepted":                    {Arrange: single("scratch")},
		"any outage is accepted":                    {Arrange: single("*")},
		"two brokers on the node share a partition": {Arrange: keep(colocateFirstTwo), WantReason: outage, WantText: "orders"},
		"two brokers on the node share none":        {Arrange: keep(func(w *plantest.World) { colocateFirstTwo(w); w.Cluster.State.Partitions = nil })},
		"no outage covers the brokers' own quorum": {Arrange: keep(func(w *plantest.World) {
			w.UseRedpandaRules()
			colocateFirstTwo(w)
			w.Request.AllowOutage = []string{"*"}
		}), WantReason: upgrade.ReasonVoter, WantText: "lose its majority"},
		"two of three voters are on the node": {Arrange: keep(func(w *plantest.World) { w.AddControllers("old-0", "old-0", "old-1") }), WantReason: upgrade.ReasonVoter, WantText: "while 2 stopped"},
	})
}

// colocateFirstTwo puts broker-1 and its disk on old-0.
func colocateFirstTwo(w *plantest.World) {
	w.PodNamed("broker-1").Spec.NodeName, w.Volumes[1].Spec.NodeAffinity = "old-0", plantest.LocalVolume("old-0").NodeAffinity
}

func TestTwoBrokersOnANodeAreEmptiedTogether(t *testing.T) {
	w := plantest.ThreeBrokers()
	colocateFirstTwo(w)
	w.MachineAction = model.MachineReplace
	wave := w.NextWave("old-0")
	require.Empty(t, wave.Blockers)
	require.Equal(t, []int32{10, 11}, wave.Leaving(w.Cluster.Ref))
	require.Equal(t, 2, wave.Surges[0].Brokers)
}

// Brokers 10 and 13 are a wave. Topic x is on 10 to 12, and y on 13 to 15.
func TestWhetherABrokerMayStop(t *testing.T) {
	const unhealthy = upgrade.ReasonUnhealthy
	add := func(w *plantest.World, p observed.Partition) {
		w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, p)
	}
	for name, s := range map[string]plantest.Case{
		"all is well":                                 {Arrange: func(*plantest.World) {}},
		"the other wave member has stopped":           {Arrange: func(w *plantest.World) { w.FenceBroker(3) }},
		"the other wave member is in maintenance":     {Arrange: func(w *plantest.World) { w.Cluster.State.Brokers[3].InMaintenance = true }},
		"a broker outside the wave is in maintenance": {Arrange: func(w *plantest.World) { w.Cluster.State.Brokers[4].InMaintenance = true }, WantReason: upgrade.ReasonMaintenance, WantText: "broker 14 at the address of broker-4"},
		"a ghost broker is in maintenance": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Brokers = append(w.Cluster.State.Brokers, observed.Broker{ID: 7, InMaintenance: true})
		}, WantReason: upgrade.ReasonMaintenance, WantText: "broker 7, which is down"},
		"a broker outside the wave is down":         {Arrange: func(w *plantest.World) { w.FenceBroker(4) }, WantReason: unhealthy, WantText: "brokers down"},
		"a wave member and another broker are down": {Arrange: func(w *plantest.World) { w.FenceBroker(3); w.FenceBroker(4) }, WantReason: unhealthy, WantText: "broker 14 is down"},
		"a peer lags while a wave member is down": {Arrange: func(w *plantest.World) {
			w.FenceBroker(3)
			w.Cluster.State.Partitions[0].Lagging = []int32{11}
		}, WantReason: unhealthy, WantText: "under-replicated: x/0"},
		"a fenced wave member was the last in sync": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Partitions[1].Lagging = []int32{14, 15}
			w.FenceBroker(3)
		}, WantReason: unhealthy, WantText: "under-replicated: y/0"},
		"a new topic is on both wave members": {Arrange: func(w *plantest.World) { add(w, plantest.Partition("late", 0, 10, 13, 14)) }, WantReason: upgrade.ReasonOutage, WantText: "late"},
		"a replica is moving to it":           {Arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Moving = true }, WantReason: unhealthy, WantText: "x"},
		// The assignment shows only the move's target, whose replicas may have no data yet.
		"a replica may be moving off it": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Partitions[0].Replicas, w.Cluster.State.Partitions[0].Moving = []int32{14, 15, 12}, true
		}, WantReason: unhealthy, WantText: "x"},
		"the wave does not list it": {Arrange: func(w *plantest.World) { w.Cluster.ExpectedDown = nil; add(w, plantest.Partition("scratch", 0, 10)) }, WantReason: upgrade.ReasonOutage, WantText: "scratch"},
		"a wave member of another cluster has the same id": {Arrange: func(w *plantest.World) {
			w.Cluster.ExpectDown([]model.WaveMember{{Cluster: "streaming/logs", Pod: "broker-3", ID: 13, KeepsDisk: true}})
			w.FenceBroker(3)
		}, WantReason: unhealthy, WantText: "brokers down"},
		"a voter is behind": {Arrange: func(w *plantest.World) {
			w.AddControllers("old-1", "old-2", "old-4")
			w.Cluster.State.Voters[1].CaughtUp = false
		}, WantReason: unhealthy, WantText: "controller-1"},
		"it is on another disk":       {Arrange: func(w *plantest.World) { w.FirstPVC().UID = "replacement" }, WantReason: upgrade.ReasonIdentity, WantText: "no longer broker 10"},
		"the cluster does not answer": {Arrange: func(w *plantest.World) { w.Cluster.Err = errors.New("refused") }, WantReason: upgrade.ReasonUnreachable, WantText: "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.RingWorld(6)
			w.Cluster.State.Partitions = []observed.Partition{plantest.Partition("x", 1, 10, 11, 12), plantest.Partition("y", 1, 13, 14, 15)}
			w.KeepDisks()
			w.Request.MaxUnavailable = "2"
			wave := w.NextWave("old-0", "old-3")
			w.Cluster.ExpectDown(wave.Members())
			s.Arrange(w)
			s.Check(t, plantest.RestartBlockers(w.Snapshot, w.Cluster, wave.Nodes[0].Members[0], nil))
		})
	}
}

func TestAVoterMayLoseItsDiskOnlyIfTheOthersAreACaughtUpMajority(t *testing.T) {
	own, leader := model.Voter{ID: 1, Pod: "own"}, model.Voter{ID: 2, Pod: "leader", Leader: true, CaughtUp: true}
	follower, behind := model.Voter{ID: 3, Pod: "follower", CaughtUp: true}, model.Voter{ID: 4, Host: "elsewhere"}
	for name, c := range map[string]struct {
		voters []model.Voter
		want   bool
	}{
		"the other two are caught up":     {[]model.Voter{own, leader, follower}, true},
		"it has already left the quorum":  {[]model.Voter{leader, follower}, true},
		"one of five is behind":           {[]model.Voter{own, leader, follower, follower, behind}, false},
		"there is no leader":              {[]model.Voter{own, follower, follower}, false},
		"the other one is not a majority": {[]model.Voter{own, leader}, false},
		"it is alone":                     {[]model.Voter{{Pod: "own", Leader: true, CaughtUp: true}}, false},
		"the list is empty":               {nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			evidence, proven := safety.CanLoseVoter(observed.Cluster{Voters: c.voters}, "own")
			require.Equal(t, c.want, proven, evidence)
		})
	}
}

func TestAPodThatCanNeverBeEvictedBlocksThePlan(t *testing.T) {
	const eviction = upgrade.ReasonEviction
	app := func(change func(*corev1.Pod, *policyv1.PodDisruptionBudget)) func(*plantest.World) {
		return func(w *plantest.World) {
			pod := w.AddPod("app", "old-0", "ReplicaSet")
			pod.Labels = map[string]string{"app": "app"}
			change(pod, w.AddPDB("app", 1, 1))
		}
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the PDB allows one eviction":     {Arrange: func(w *plantest.World) { w.AddPDB("broker", 3, 2) }},
		"the PDB allows no eviction":      {Arrange: func(w *plantest.World) { w.AddPDB("broker", 3, 3) }, WantReason: eviction, WantText: "all its 3 pod(s)"},
		"two PDBs select it":              {Arrange: func(w *plantest.World) { w.AddPDB("broker", 3, 2); w.AddPDB("broker", 3, 2) }, WantReason: eviction, WantText: "two PodDisruptionBudgets"},
		"a single replica must stay":      {Arrange: app(func(*corev1.Pod, *policyv1.PodDisruptionBudget) {}), WantReason: eviction, WantText: "streaming/app"},
		"the PDB has just been edited":    {Arrange: app(func(_ *corev1.Pod, b *policyv1.PodDisruptionBudget) { b.Generation++ })},
		"the PDB is in another namespace": {Arrange: app(func(_ *corev1.Pod, b *policyv1.PodDisruptionBudget) { b.Namespace = "other" })},
		"the pod has finished":            {Arrange: app(func(p *corev1.Pod, _ *policyv1.PodDisruptionBudget) { p.Status.Phase = corev1.PodSucceeded })},
		"unhealthy pods may always be evicted": {Arrange: app(func(p *corev1.Pod, b *policyv1.PodDisruptionBudget) {
			p.Status.Conditions, b.Spec.UnhealthyPodEvictionPolicy = nil, new(policyv1.AlwaysAllow)
		})},
	})
}

func TestASharedPDBIsBypassedOnlyIfItCanNeverAllowBothEvictions(t *testing.T) {
	for name, c := range map[string]struct {
		label   string
		healthy int32
		want    bool
	}{
		"it allows one eviction":   {"broker", 5, true},
		"it allows both evictions": {"broker", 4, false},
		"each has its own PDB":     {"controller", 5, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			w.KeepDisks()
			w.AddControllers("old-0", "old-1", "old-2")
			w.PodNamed("controller-0").Labels = map[string]string{"app": c.label}
			w.AddPDB("broker", 6, c.healthy)
			w.AddPDB("controller", 3, 2)
			w.ChangeFirstIdentity(func(i *observed.Identity) { i.DiskID = "first" })
			decision := w.DecideFirstNode()
			require.Empty(t, decision.Blockers)
			require.False(t, decision.Members[0].BypassesPDB)
			require.Equal(t, c.want, decision.Members[1].BypassesPDB)
			require.Equal(t, c.want, len(decision.Notes) > 0, "the plan says so")
		})
	}
}

func TestAMachineWithAKeptDiskMayRebootOnlyOnceItsMembersHaveStopped(t *testing.T) {
	for name, c := range map[string]struct {
		survives bool
		plantest.Case
	}{
		"the broker waits for its node": {true, plantest.Case{Arrange: func(*plantest.World) {}}},
		"it runs there again":           {true, plantest.Case{Arrange: func(w *plantest.World) { w.PodNamed("broker-0").Spec.NodeName = "old-0" }, WantReason: upgrade.ReasonInterference, WantText: "again"}},
		"it is on a node that is down": {true, plantest.Case{Arrange: func(w *plantest.World) {
			w.PodNamed("broker-0").Spec.NodeName, w.Node("old-0").Status.Conditions[0].Status = "old-0", corev1.ConditionUnknown
		}, WantReason: upgrade.ReasonNodeDown, WantText: "not Ready"}},
		"another broker is there":    {true, plantest.Case{Arrange: colocateFirstTwo, WantReason: upgrade.ReasonLayout, WantText: "broker-1"}},
		"the disk would not survive": {false, plantest.Case{Arrange: func(*plantest.World) {}, WantReason: upgrade.ReasonLayout, WantText: "broker-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			kept := []model.Member{w.RecordFirstMember(t)}
			w.PodNamed("broker-0").Spec.NodeName = ""
			c.Arrange(w)
			c.Check(t, plantest.MachineBlockers(w.Snapshot, w.Node("old-0"), model.Allowances{DiskSurvives: c.survives, LocalData: true}, kept))
		})
	}
}
