package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// strimziWorld is the cluster events. Node old-i has broker i, on two claims, and controller 10+i. Node new-0 is spare.
func strimziWorld(racks ...string) *world {
	if racks == nil {
		racks = []string{"", "", ""}
	}
	w := &world{Snapshot: Snapshot{MachineAction: MachineReboot, MinFreePercent: 10}, request: upgrade.Request{}.WithDefaults()}
	w.found = &Found{
		Ref: ClusterRef{Namespace: namespace, Name: "events", System: "kafka", ID: "id"}, Answers: map[string]Answer{},
		State: Cluster{ID: "id", KeepsEmptyMembers: true, ListsLagging: true, Partitions: []Partition{partition("orders", 100, 0, 1, 2)}},
	}
	w.StorageClasses = defaultClass()
	w.Clusters, w.Kafkas = []*Found{w.found}, []Kafka{{ObjectMeta: meta(namespace, "events")}}
	w.addPool("brokers", "broker", poolStorage{Type: "jbod", Volumes: []poolStorage{{Type: "persistent-claim"}, {Type: "persistent-claim", ID: 1}}})
	w.addPool("controllers", "controller", poolStorage{Type: "persistent-claim"})
	for i, rack := range racks {
		node, id := fmt.Sprint("old-", i), int32(i)
		w.addNode(node, rack).Labels["pool"] = "old"
		w.addPooledBroker(id, node, rack)
		if i < 3 {
			pod := w.addPooled(&w.NodePools[1], 10+id, node)
			w.found.State.Voters = append(w.found.State.Voters, Voter{ID: 10 + id, Pod: pod, CaughtUp: true, Leader: i == 2})
		}
	}
	w.addNode("new-0", racks[0])
	return w
}

func (w *world) addPool(name, role string, storage poolStorage) {
	pool := NodePool{ObjectMeta: meta(namespace, name)}
	pool.Labels, pool.Annotations = map[string]string{StrimziClusterLabel: "events"}, map[string]string{}
	pool.Spec.Roles, pool.Spec.Storage = []string{role}, storage
	w.NodePools = append(w.NodePools, pool)
}

func (w *world) addPooled(pool *NodePool, id int32, node string) string {
	pod := w.addPod(pool.PodName(id), node, podSetKind)
	pod.OwnerReferences[0].Name = pool.podSet()
	pod.Labels = map[string]string{
		StrimziKindLabel: "Kafka", StrimziClusterLabel: "events", componentLabel: "events-kafka", poolLabel: pool.Name,
		brokerRoleLabel: fmt.Sprint(pool.Spec.Roles[0] == "broker"), controllerRoleLabel: fmt.Sprint(pool.Spec.Roles[0] == "controller"),
	}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
	}}}
	for i, claim := range pool.claimNames(pod.Name) {
		mount(pod, fmt.Sprint("data-", i), w.addClaim(claim, localVolume(node)))
		w.Claim(namespace, claim).Labels = pod.Labels
	}
	pool.Spec.Replicas, pool.Status.NodeIDs = pool.Spec.Replicas+1, append(pool.Status.NodeIDs, id)
	return pod.Name
}

func (w *world) addPooledBroker(id int32, node, rack string) {
	member := broker(id, rack, 900)
	member.Pod = w.addPooled(w.brokerPool(), id, node)
	w.found.Pods, w.found.State.Brokers = append(w.found.Pods, member.Pod), append(w.found.State.Brokers, member)
	w.found.Answers[member.Pod] = Answer{Identity: Identity{ClusterID: "id", BrokerID: id, DiskID: "disk", DataDirs: []string{"/data-0/log", "/data-1/log"}}}
}

func (w *world) brokerPool() *NodePool { return &w.NodePools[0] }

// succeed adds broker 13 on the spare node, as an upgrade of old-0 would.
func (w *world) succeed() PoolMark {
	w.addPooledBroker(13, "new-0", "")
	mark := PoolMark{IDs: []int32{0, 1, 2, 13}, Successors: map[int32]int32{0: 13}, Annotation: NextNodeIDs, Changed: []int32{13}}
	w.PoolMarks, w.brokerPool().Annotations[NextNodeIDs] = map[string]PoolMark{"streaming/brokers": mark}, "[13]"
	return mark
}

func (w *world) dropPod(name string) {
	w.Pods = slices.DeleteFunc(w.Pods, func(pod corev1.Pod) bool { return pod.Name == name })
	w.found.Pods = slices.DeleteFunc(w.found.Pods, func(pod string) bool { return pod == name })
}

func heirsOf(plan upgrade.Plan) (heirs []string) {
	for _, node := range plan.Nodes {
		heirs = append(heirs, node.Broker.Heir)
	}
	return heirs
}

func TestAPoolsBrokersAreReplacedAndEachByteMovesOnce(t *testing.T) {
	for name, c := range map[string]struct {
		racks        []string
		action       MachineAction
		replacements int
	}{
		"one spare serves them all":  {nil, MachineReboot, 0},
		"each takes its replacement": {nil, MachineReplace, 3},
		"in its own rack":            {[]string{"a", "b", "c"}, MachineReplace, 3},
	} {
		t.Run(name, func(t *testing.T) {
			w := strimziWorld(c.racks...)
			w.MachineAction = c.action
			plan := w.plan(w.pool()...)
			require.Empty(t, plan.Blockers)
			require.Equal(t, []string{"old-0", "old-1", "old-2"}, wavesOf(plan), "there is no hand-back")
			require.Equal(t, []string{"events-brokers-13", "events-brokers-14", "events-brokers-15"}, heirsOf(plan))
			require.Equal(t, upgrade.Bytes(300), plan.Bytes)
			require.Equal(t, upgrade.Machines{Replacements: c.replacements}, plan.Machines)

			node := plan.Nodes[0]
			require.Equal(t, upgrade.FateReplace, node.Broker.Fate)
			require.Equal(t, []string{"data-0-events-brokers-0", "data-1-events-brokers-0"}, node.Broker.DeletesClaims)
			require.Equal(t, upgrade.FateRebuild, node.Others[0].Fate)
			require.Equal(t, []string{"data-events-controllers-10"}, node.Others[0].DeletesClaims)
			require.Contains(t, plan.Notes[0], "ends with its 3 replicas")
		})
	}
}

func TestAWaveOfSuccessorsIsAsWideAsItsMachines(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world)
		want    map[int32]int32
	}{
		"one spare":       {func(*world) {}, map[int32]int32{3: 13}},
		"two spares":      {func(w *world) { w.addNode("new-1", "") }, map[int32]int32{3: 13, 4: 14}},
		"replacements":    {func(w *world) { w.MachineAction = MachineReplace }, map[int32]int32{3: 13, 4: 14}},
		"a bounded surge": {func(w *world) { w.MachineAction, w.request.Surge = MachineReplace, "1" }, map[int32]int32{3: 13}},
	} {
		w := strimziWorld("", "", "", "", "")
		w.request.MaxUnavailable = "2"
		c.arrange(w)
		wave := w.nextWave("old-3", "old-4")
		require.Empty(t, wave.Blockers, name)
		require.Equal(t, []Succession{{Cluster: w.found.Ref, Pool: "brokers", Successors: c.want}}, wave.Successions, name)
		require.Zero(t, wave.Machines+len(wave.Surges), name)
	}
}

func TestWhichIDASuccessorGets(t *testing.T) {
	declare := func(ids string) func(*world) {
		return func(w *world) { w.brokerPool().Annotations[NextNodeIDs] = ids }
	}
	for name, c := range map[string]struct {
		arrange func(*world)
		want    int32
	}{
		"one above every node's":        {func(*world) {}, 13},
		"within the pool's own range":   {declare("[0-9]"), 3},
		"that no other pool has":        {declare("[10, 12 - 11, 20]"), 20},
		"the range is used up":          {declare("[0-2]"), 13},
		"the range is malformed":        {declare("3-9"), 13},
		"not that of a leftover claim":  {func(w *world) { w.addClaim("data-1-events-brokers-13", localVolume("gone")) }, 14},
		"the one that was added before": {func(w *world) { w.succeed() }, 13},
		"the range that a mark has put aside": {func(w *world) {
			declare("[77]")(w)
			w.PoolMarks = map[string]PoolMark{"streaming/brokers": {IDs: []int32{0, 1, 2}, Annotation: NextNodeIDs, Changed: []int32{77}, Earlier: new("[5-9]"), Successors: map[int32]int32{5: 2}}}
		}, 6},
	} {
		w := strimziWorld()
		c.arrange(w)
		wave := w.nextWave("old-0")
		require.Empty(t, wave.Blockers, name)
		require.Equal(t, map[int32]int32{0: c.want}, wave.Successions[0].Successors, name)
	}
}

func TestTheSuccessorInheritsEvenBesideAnotherEmptyBroker(t *testing.T) {
	w := strimziWorld("", "", "", "")
	require.Equal(t, []string{"events-brokers-13"}, heirsOf(w.plan("old-0")))
}

func TestWhatBlocksAMoveUnderStrimzi(t *testing.T) {
	annotate := func(key string) func(*world) {
		return func(w *world) { w.Kafkas[0].Annotations = map[string]string{key: "True"} }
	}
	argo := func(w *world) { w.brokerPool().Annotations["argocd.argoproj.io/tracking-id"] = "x" }
	noSpare := func(w *world) { w.Node("new-0").Spec.Unschedulable = true }
	overrides := func(ids ...int32) func(*world) {
		return func(w *world) {
			listener := KafkaListener{Name: "outside"}
			for _, id := range ids {
				listener.Configuration.Brokers = append(listener.Configuration.Brokers, BrokerOverride{Broker: id})
			}
			w.Kafkas[0].Spec.Kafka.Listeners = []KafkaListener{listener}
		}
	}
	const surge, nowhere = upgrade.ReasonSurge, upgrade.ReasonNowhereToSchedule
	for name, s := range map[string]situation{
		"paused":              {annotate(pausedAnnotation), upgrade.ReasonRival, "paused"},
		"no scale-down check": {annotate(skipCheckAnnotation), surge, "not to check"},
		"autoRebalance":       {func(w *world) { w.Kafkas[0].Spec.CruiseControl.AutoRebalance = make([]struct{}, 1) }, upgrade.ReasonRival, "Cruise Control"},
		"deleteClaim":         {func(w *world) { w.brokerPool().Spec.Storage.Volumes[1].DeleteClaim = true }, surge, "before the stopped broker is proven empty"},
		"a claim still says so": {func(w *world) {
			w.Claim(namespace, "data-1-events-brokers-0").Annotations = map[string]string{deleteClaimAnnotation: "true"}
		}, surge, "before the stopped broker is proven empty"},
		"deleteClaim on controllers":    {arrange: func(w *world) { w.NodePools[1].Spec.Storage.DeleteClaim = true }},
		"GitOps owns the pool":          {argo, surge, "Argo CD manages this KafkaNodePool"},
		"and is paused":                 {arrange: func(w *world) { argo(w); w.request.ReplicasOwnerPaused = true }},
		"somebody is scaling it":        {func(w *world) { w.brokerPool().Spec.Replicas = 2 }, surge, "being scaled"},
		"surge is never":                {func(w *world) { w.request.Surge = upgrade.Never }, surge, "surge does not allow"},
		"no spare":                      {noSpare, nowhere, "1 more machine"},
		"no spare, and a replacement":   {arrange: func(w *world) { noSpare(w); w.MachineAction = MachineReplace }},
		"which comes only afterwards":   {func(w *world) { noSpare(w); w.MachineAction, w.request.Strategy = MachineReplace, upgrade.StrategyLazy }, nowhere, "1 more machine"},
		"a partition fits on no disk":   {func(w *world) { w.found.State.Partitions[0].Bytes = 950 }, upgrade.ReasonDiskSpace, "orders"},
		"a listener knows the old id":   {overrides(0, 1, 2), surge, "none for its successor, broker 13"},
		"and the new one":               {arrange: overrides(0, 1, 2, 13)},
		"no pool":                       {func(w *world) { w.NodePools = w.NodePools[1:] }, upgrade.ReasonLayout, "no KafkaNodePool"},
		"the pool has other ids":        {func(w *world) { w.brokerPool().Status.NodeIDs[0] = 7 }, upgrade.ReasonIdentity, "not its node id"},
		"a controller that has no vote": {func(w *world) { w.found.State.Voters[0].Pod = "" }, upgrade.ReasonVoter, "no voter at its address"},
		"a claim that the pool lacks": {func(w *world) {
			mount(w.pod("events-controllers-10"), "extra", w.addClaim("extra", localVolume("old-0")))
		}, upgrade.ReasonVolume, "does not declare"},
		"a combined node": {arrange: func(w *world) {
			w.dropPod("events-controllers-10")
			w.Claims = slices.DeleteFunc(w.Claims, func(claim corev1.PersistentVolumeClaim) bool { return claim.Name == "data-events-controllers-10" })
			w.found.State.Voters[0].Pod = "events-brokers-0"
		}},
		"controllers tolerate a cordon": {func(w *world) {
			w.Kafkas[0].Spec.Kafka.Template.Pod = &podTemplate{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}
		}, upgrade.ReasonLayout, "StrimziPodSet streaming/events-controllers tolerate"},
		"a claim whose pod is away": {func(w *world) {
			w.dropPod("events-controllers-10")
			w.request.AllowLocalDataLoss = true
		}, upgrade.ReasonLocalData, "claim of Strimzi cluster events"},
	} {
		t.Run(name, func(t *testing.T) {
			w := strimziWorld()
			s.arrange(w)
			s.check(t, w.plan("old-0").Blockers)
		})
	}
}

func TestKeepAsksNothingOfThePoolsAndSharesOneBudget(t *testing.T) {
	w := strimziWorld()
	w.request.Disk, w.NodePools, w.Kafkas[0].Annotations = upgrade.DiskKeep, nil, map[string]string{pausedAnnotation: "true"}
	w.Budgets = []policyv1.PodDisruptionBudget{{
		ObjectMeta: meta(namespace, "events-kafka"), Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 6, DesiredHealthy: 5},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{componentLabel: "events-kafka"}}},
	}}
	node := w.decide()
	require.Empty(t, node.Blockers)
	require.Len(t, node.Having(upgrade.FateKeep), 2)
	require.Equal(t, []bool{false, true}, []bool{node.Members[0].PastBudget, node.Members[1].PastBudget})
	require.Len(t, w.AnchorsOn(w.Node("old-0")), 2)
}

func TestAControllerIsKnownByItsLabelsAlone(t *testing.T) {
	w := strimziWorld()
	w.found.State, w.found.Pods = Cluster{}, nil
	require.Equal(t, []Resident{{w.found, w.pod("events-controllers-10")}}, w.ResidentsOn(w.Node("old-0")))

	drain := w.DrainOf(w.Node("old-0"), []*corev1.Pod{w.pod("events-brokers-0")}, Allowances{DiskSurvives: true, LocalData: true})
	require.Empty(t, drain.Evict)
	situation{reason: upgrade.ReasonLayout, says: "events-controllers-10"}.check(t, drain.Blockers)
}

func TestAStrimziPodsAnnotationsAreItsPoolsAndThenItsClusters(t *testing.T) {
	w := strimziWorld()
	w.Kafkas[0].Annotations, w.brokerPool().Annotations = map[string]string{"a": "cluster", "b": "cluster"}, map[string]string{"a": "pool"}
	pod := w.pod("events-brokers-0")
	require.True(t, Stateful(pod))
	name, annotations := w.SetAnnotations(pod)
	require.Equal(t, "KafkaNodePool streaming/brokers", name)
	require.Equal(t, map[string]string{"a": "pool", "b": "cluster"}, annotations)

	w.NodePools = nil
	name, annotations = w.SetAnnotations(pod)
	require.Equal(t, "Kafka streaming/events", name)
	require.Equal(t, w.Kafkas[0].Annotations, annotations)

	pod.Labels[StrimziKindLabel] = "KafkaConnect"
	require.False(t, Stateful(pod))
}

func TestWhatIsLeftOfAnInterruptedSuccession(t *testing.T) {
	w := strimziWorld()
	mark := w.succeed()
	going := w.DismissFromPool(w.found, w.brokerPool(), mark, true).Members
	require.Len(t, going, 1)
	require.Equal(t, []any{"brokers", int32(13), int32(13), false, 2}, []any{going[0].Pool, going[0].Position, going[0].ID, going[0].Unjoined, len(going[0].Claims)})
	require.Empty(t, w.Absentees(w.found.Ref, w.brokerPool(), mark))

	// The old broker is out of the pool, and has both its claims.
	mark.IDs = []int32{1, 2, 13}
	w.dropPod("events-brokers-0")
	delete(w.found.Answers, "events-brokers-0")
	w.found.State.Brokers, w.found.State.Partitions[0].Replicas = w.found.State.Brokers[1:], []int32{13, 1, 2}
	require.Equal(t, "events-brokers-0", w.Absentees(w.found.Ref, w.brokerPool(), mark)[0].Pod)

	// With one deleted it cannot come back, and the other is to go too.
	w.Claims = w.Claims[1:]
	require.Empty(t, w.Absentees(w.found.Ref, w.brokerPool(), mark))
	going = w.DismissFromPool(w.found, w.brokerPool(), mark, true).Members
	require.True(t, going[0].Unjoined)
	require.Equal(t, "data-1-events-brokers-0", going[0].Claims[0].Name)

	w.Claims = w.Claims[1:]
	require.Equal(t, Dismissal{}, w.DismissFromPool(w.found, w.brokerPool(), mark, true))
}

func TestABrokerIsOutOfItsPoolOnlyOnTheOperatorsWord(t *testing.T) {
	for name, c := range map[string]struct {
		replicas int
		ids      []int32
		out      bool
	}{
		"dropped":            {3, []int32{1, 2, 13}, true},
		"not yet":            {3, []int32{0, 1, 2, 13}, false},
		"on its way back":    {4, []int32{1, 2, 13}, false},
		"the status is gone": {0, nil, false},
	} {
		w := strimziWorld()
		w.brokerPool().Spec.Replicas, w.brokerPool().Status.NodeIDs = c.replicas, c.ids
		require.Equal(t, c.out, w.OutOfPool(Member{Cluster: w.found.Ref, Pool: "brokers"}), name)
	}
}
