package plan

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

func TestWhatBlocksKeepingADisk(t *testing.T) {
	keep := func(change func(*world)) func(*world) { return func(w *world) { w.keepDisks(); change(w) } }
	single := func(allowed ...string) func(*world) {
		return keep(func(w *world) {
			w.found.State.Partitions = append(w.found.State.Partitions, partition("scratch", 1, 10))
			w.request.AllowOutage = allowed
		})
	}
	const volume, outage = upgrade.ReasonVolume, upgrade.ReasonOutage
	checkPlans(t, map[string]situation{
		"the provider reboots":                      {arrange: (*world).keepDisks},
		"the provider replaces":                     {keep(func(w *world) { w.MachineAction, w.request.DiskSurvives = MachineReplace, true }), volume, "replaces machines"},
		"somebody else upgrades":                    {keep(func(w *world) { w.MachineAction = MachineExternal }), volume, "cannot know"},
		"and vouches for the disk":                  {arrange: keep(func(w *world) { w.MachineAction, w.request.DiskSurvives = MachineExternal, true })},
		"a network disk outlives it all":            {arrange: keep(func(w *world) { w.MachineAction = MachineReplace; w.storeOn(networkVolume()) })},
		"the data goes with the pod":                {keep(func(w *world) { w.asRedpanda(); w.storeIn(emptyDir) }), volume, "no disk to keep"},
		"a topic has one replica":                   {single(), outage, "scratch"},
		"another outage is accepted":                {single("orders"), outage, "scratch"},
		"its outage is accepted":                    {arrange: single("scratch")},
		"any outage is accepted":                    {arrange: single("*")},
		"two brokers on the node share a partition": {keep((*world).joinFirstTwo), outage, "orders"},
		"two brokers on the node share none":        {arrange: keep(func(w *world) { w.joinFirstTwo(); w.found.State.Partitions = nil })},
		"no outage covers the brokers' own quorum": {keep(func(w *world) {
			w.asRedpanda()
			w.joinFirstTwo()
			w.request.AllowOutage = []string{"*"}
		}), upgrade.ReasonVoter, "lose its majority"},
		"two of three voters are on the node": {keep(func(w *world) { w.addControllers("old-0", "old-0", "old-1") }), upgrade.ReasonVoter, "while 2 stopped"},
	})
}

// joinFirstTwo puts broker-1 and its disk on old-0.
func (w *world) joinFirstTwo() {
	w.pod("broker-1").Spec.NodeName, w.Volumes[1].Spec.NodeAffinity = "old-0", localVolume("old-0").NodeAffinity
}

func TestTwoBrokersOnANodeAreEmptiedTogether(t *testing.T) {
	w := threeBrokers()
	w.joinFirstTwo()
	w.MachineAction = MachineReplace
	wave := w.nextWave("old-0")
	require.Empty(t, wave.Blockers)
	require.Equal(t, []int32{10, 11}, wave.Leaving(w.found.Ref))
	require.Equal(t, 2, wave.Surges[0].Brokers)
}

// fence stops broker-i as Kafka then shows it: at no address, and out of sync wherever another replica is in sync.
func (w *world) fence(i int) {
	fenced := &w.found.State.Brokers[i]
	w.pod(fenced.Pod).Status.Conditions = nil
	fenced.Pod, fenced.Alive, w.found.State.Unhealthy = "", false, []string{"brokers down"}
	for j, p := range w.found.State.Partitions {
		if setOf(p.Replicas)[fenced.ID] && len(p.Replicas)-len(p.Lagging) > 1 {
			w.found.State.Partitions[j].Lagging = append(p.Lagging, fenced.ID)
		}
	}
}

// Brokers 10 and 13 are a wave. Topic x is on 10 to 12, and y on 13 to 15.
func TestWhetherABrokerMayStop(t *testing.T) {
	const unhealthy = upgrade.ReasonUnhealthy
	add := func(w *world, p Partition) { w.found.State.Partitions = append(w.found.State.Partitions, p) }
	for name, s := range map[string]situation{
		"all is well":                  {arrange: func(*world) {}},
		"its mate has stopped":         {arrange: func(w *world) { w.fence(3) }},
		"its mate is in maintenance":   {arrange: func(w *world) { w.found.State.Brokers[3].InMaintenance = true }},
		"a stranger is in maintenance": {func(w *world) { w.found.State.Brokers[4].InMaintenance = true }, upgrade.ReasonMaintenance, "broker 14 at the address of broker-4"},
		"a ghost holds the maintenance slot": {func(w *world) {
			w.found.State.Brokers = append(w.found.State.Brokers, Broker{ID: 7, InMaintenance: true})
		}, upgrade.ReasonMaintenance, "broker 7, which is down"},
		"a stranger is down":                 {func(w *world) { w.fence(4) }, unhealthy, "brokers down"},
		"a stranger is down beside its mate": {func(w *world) { w.fence(3); w.fence(4) }, unhealthy, "broker 14 is down"},
		"a peer lags behind its mate's absence": {func(w *world) {
			w.fence(3)
			w.found.State.Partitions[0].Lagging = []int32{11}
		}, unhealthy, "under-replicated: x/0"},
		"its fenced mate was the last in sync": {func(w *world) {
			w.found.State.Partitions[1].Lagging = []int32{14, 15}
			w.fence(3)
		}, unhealthy, "under-replicated: y/0"},
		"a new topic is on both mates": {func(w *world) { add(w, partition("late", 0, 10, 13, 14)) }, upgrade.ReasonOutage, "late"},
		"a replica is moving to it":    {func(w *world) { w.found.State.Partitions[0].Moving = true }, unhealthy, "x"},
		// The assignment shows only the target, whose replicas may have nothing yet.
		"a replica may be moving off it": {func(w *world) {
			w.found.State.Partitions[0].Replicas, w.found.State.Partitions[0].Moving = []int32{14, 15, 12}, true
		}, unhealthy, "x"},
		"the wave does not list it": {func(w *world) { w.found.Excused = nil; add(w, partition("scratch", 0, 10)) }, upgrade.ReasonOutage, "scratch"},
		"a mate of another cluster has the same id": {func(w *world) {
			w.found.Excuse([]Mate{{Cluster: "streaming/logs", Pod: "broker-3", ID: 13, Keeps: true}})
			w.fence(3)
		}, unhealthy, "brokers down"},
		"a voter is behind":           {func(w *world) { w.addControllers("old-1", "old-2", "old-4"); w.found.State.Voters[1].CaughtUp = false }, unhealthy, "controller-1"},
		"it is on another disk":       {func(w *world) { w.claim().UID = "replacement" }, upgrade.ReasonIdentity, "no longer broker 10"},
		"the cluster does not answer": {func(w *world) { w.found.Err = errors.New("refused") }, upgrade.ReasonUnreachable, "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			w := ring(6)
			w.found.State.Partitions = []Partition{partition("x", 1, 10, 11, 12), partition("y", 1, 13, 14, 15)}
			w.keepDisks()
			w.request.MaxUnavailable = "2"
			wave := w.nextWave("old-0", "old-3")
			w.found.Excuse(wave.Mates())
			s.arrange(w)
			s.check(t, w.MayStop(w.found, wave.Nodes[0].Members[0], nil))
		})
	}
}

func TestAVotersDiskIsDispensableOnlyBesideACaughtUpMajority(t *testing.T) {
	own, leader := Voter{ID: 1, Pod: "own"}, Voter{ID: 2, Pod: "leader", Leader: true, CaughtUp: true}
	follower, behind := Voter{ID: 3, Pod: "follower", CaughtUp: true}, Voter{ID: 4, Host: "elsewhere"}
	for name, c := range map[string]struct {
		voters []Voter
		want   bool
	}{
		"the other two are caught up":     {[]Voter{own, leader, follower}, true},
		"it has already lost its seat":    {[]Voter{leader, follower}, true},
		"one of five is behind":           {[]Voter{own, leader, follower, follower, behind}, false},
		"there is no leader":              {[]Voter{own, follower, follower}, false},
		"the other one is not a majority": {[]Voter{own, leader}, false},
		"it is alone":                     {[]Voter{{Pod: "own", Leader: true, CaughtUp: true}}, false},
		"the list is empty":               {nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			evidence, proven := Cluster{Voters: c.voters}.Dispensable("own")
			require.Equal(t, c.want, proven, evidence)
		})
	}
}

// addBudget selects the pods labelled with the app, as its controller would have counted them.
func (w *world) addBudget(app string, pods, healthy int32) *policyv1.PodDisruptionBudget {
	w.Budgets = append(w.Budgets, policyv1.PodDisruptionBudget{
		ObjectMeta: meta(namespace, app),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status:     policyv1.PodDisruptionBudgetStatus{ExpectedPods: pods, DesiredHealthy: healthy},
	})
	return &w.Budgets[len(w.Budgets)-1]
}

func TestAPodThatCanNeverBeEvictedBlocksThePlan(t *testing.T) {
	const eviction = upgrade.ReasonEviction
	app := func(change func(*corev1.Pod, *policyv1.PodDisruptionBudget)) func(*world) {
		return func(w *world) {
			pod := w.addPod("app", "old-0", "ReplicaSet")
			pod.Labels = map[string]string{"app": "app"}
			change(pod, w.addBudget("app", 1, 1))
		}
	}
	checkPlans(t, map[string]situation{
		"the budget lets one broker go":   {arrange: func(w *world) { w.addBudget("broker", 3, 2) }},
		"the budget lets no broker go":    {func(w *world) { w.addBudget("broker", 3, 3) }, eviction, "all its 3 pod(s)"},
		"two budgets select it":           {func(w *world) { w.addBudget("broker", 3, 2); w.addBudget("broker", 3, 2) }, eviction, "two disruption budgets"},
		"a single replica must stay":      {app(func(*corev1.Pod, *policyv1.PodDisruptionBudget) {}), eviction, "streaming/app"},
		"the budget has just been edited": {arrange: app(func(_ *corev1.Pod, b *policyv1.PodDisruptionBudget) { b.Generation++ })},
		"it is of another namespace":      {arrange: app(func(_ *corev1.Pod, b *policyv1.PodDisruptionBudget) { b.Namespace = "other" })},
		"the pod has finished":            {arrange: app(func(p *corev1.Pod, _ *policyv1.PodDisruptionBudget) { p.Status.Phase = corev1.PodSucceeded })},
		"unhealthy pods may always go": {arrange: app(func(p *corev1.Pod, b *policyv1.PodDisruptionBudget) {
			p.Status.Conditions, b.Spec.UnhealthyPodEvictionPolicy = nil, new(policyv1.AlwaysAllow)
		})},
	})
}

func TestOnlyASharedBudgetThatCanNeverLetBothGoIsPassed(t *testing.T) {
	for name, c := range map[string]struct {
		label   string
		healthy int32
		want    bool
	}{
		"it lets one go":          {"broker", 5, true},
		"it lets both go":         {"broker", 4, false},
		"each has its own budget": {"controller", 5, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			w.keepDisks()
			w.addControllers("old-0", "old-1", "old-2")
			w.pod("controller-0").Labels = map[string]string{"app": c.label}
			w.addBudget("broker", 6, c.healthy)
			w.addBudget("controller", 3, 2)
			w.answer(func(i *Identity) { i.DiskID = "first" })
			decision := w.decide()
			require.Empty(t, decision.Blockers)
			require.False(t, decision.Members[0].PastBudget)
			require.Equal(t, c.want, decision.Members[1].PastBudget)
			require.Equal(t, c.want, len(decision.Notes) > 0, "the plan says so")
		})
	}
}

func TestAMachineWithAKeptDiskIsGivenUpOnlyOnceItsMembersHaveStopped(t *testing.T) {
	for name, c := range map[string]struct {
		survives bool
		situation
	}{
		"the broker waits for its node": {true, situation{arrange: func(*world) {}}},
		"it runs there again":           {true, situation{func(w *world) { w.pod("broker-0").Spec.NodeName = "old-0" }, upgrade.ReasonInterference, "again"}},
		"it is on a node that is down": {true, situation{func(w *world) {
			w.pod("broker-0").Spec.NodeName, w.Node("old-0").Status.Conditions[0].Status = "old-0", corev1.ConditionUnknown
		}, upgrade.ReasonNodeDown, "not Ready"}},
		"another broker is there":    {true, situation{(*world).joinFirstTwo, upgrade.ReasonLayout, "broker-1"}},
		"the disk would not survive": {false, situation{func(*world) {}, upgrade.ReasonLayout, "broker-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			kept := []Member{w.pin(t)}
			w.pod("broker-0").Spec.NodeName = ""
			c.arrange(w)
			c.check(t, w.Vacated(w.Node("old-0"), Allowances{DiskSurvives: c.survives, LocalData: true}, kept))
		})
	}
}
