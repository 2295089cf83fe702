package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// ownedBy has an operator create the brokers' pods itself.
func (w *world) ownedBy(apiVersion, kind string) {
	w.StatefulSets = nil
	for i := range w.Pods {
		w.Pods[i].OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "bus", Controller: new(true)}}
	}
}

// generateName renames a broker's pod as the API server would name it for Koperator.
func (w *world) generateName(i int, stem, suffix string) {
	old, name := w.found.Pods[i], stem+suffix
	pod := w.pod(old)
	pod.Name, pod.GenerateName = name, stem
	w.found.Pods[i], w.found.State.Brokers[i].Pod, w.found.Answers[name] = name, name, w.found.Answers[old]
}

func TestAnOwnerThatDecantCannotScale(t *testing.T) {
	kubeBlocks := func(more func(*world)) func(*world) {
		return func(w *world) {
			w.ownedBy("workloads.kubeblocks.io/v1", "InstanceSet")
			more(w)
		}
	}
	checkPlans(t, map[string]situation{
		"keep":           {arrange: kubeBlocks((*world).keepDisks)},
		"a network disk": {arrange: kubeBlocks(func(w *world) { w.storeOn(networkVolume()) })},
		"move":           {kubeBlocks(func(*world) {}), upgrade.ReasonLayout, "InstanceSet streaming/bus neither add a broker"},
		"rebuild":        {kubeBlocks(func(w *world) { w.request.Disk = upgrade.DiskRebuild }), upgrade.ReasonLayout, "create a new PVC"},
		"names that cannot be told apart": {kubeBlocks(func(w *world) {
			w.keepDisks()
			w.generateName(0, "bus-", "aaaaa")
			w.generateName(1, "bus-", "bbbbb")
		}), upgrade.ReasonLayout, "random suffix"},
	})
}

func TestAMemberIsFollowedToItsNextGeneratedName(t *testing.T) {
	w := threeBrokers()
	w.ownedBy("kafka.banzaicloud.io/v1beta1", "KafkaCluster")
	w.keepDisks()
	w.generateName(0, "bus-1-", "aaaaa")
	w.generateName(1, "bus-10-", "aaaaa")
	decision := Decide(w.request, []string{"old-0"}, w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	member := w.decide().Members[0]

	w.generateName(0, "bus-1-", "bbbbb")
	pod := w.pod("bus-1-bbbbb")
	pod.Spec.NodeName, pod.Status.Conditions = "", nil
	assert.Equal(t, pod.Name, w.Current(member).Pod)
	require.Len(t, decision.Anchors, 1)
	assert.True(t, decision.Anchors[0].IsPod(pod.Name))
	assert.False(t, decision.Anchors[0].IsPod("bus-10-aaaaa"))
	assert.Empty(t, w.Vacated(w.Node("old-0"), AllowancesOf(w.request, w.MachineAction), []Member{member}))
	w.found.Excuse([]Mate{member.AsMate()})
	assert.Empty(t, w.podProblems(w.found))
}

func TestStrimzisDualRoleNodesGetATemporaryPoolOfBrokers(t *testing.T) {
	w := strimziWorld()
	w.brokerPool().Spec.Roles = []string{"broker", "controller"}
	w.Pods, w.NodePools, w.found.State.Voters = w.Pods[:0], w.NodePools[:1], nil
	w.Claims, w.Volumes, w.found.Pods, w.found.State.Brokers = nil, nil, nil, nil
	w.brokerPool().Spec.Replicas, w.brokerPool().Status.NodeIDs = 0, nil
	for i, node := range w.pool() {
		w.addPooledBroker(int32(i), node, "")
		w.found.State.Voters = append(w.found.State.Voters, Voter{ID: int32(i), Pod: w.found.Pods[i], CaughtUp: true, Leader: i == 2})
	}
	require.Empty(t, w.plan(w.pool()...).Blockers)
	wave := w.nextWave(w.pool()...)
	assert.Equal(t, upgrade.FateMove, wave.Nodes[0].Members[0].Fate)
	assert.Equal(t, []Surge{{
		Cluster: w.found.Ref, Pool: "brokers-surge", CopyOf: "brokers", Like: "events-brokers-0", Beside: "old-0",
		Pods: []string{"events-brokers-surge-3"}, IDs: []int32{3}, Brokers: 1, Hosts: 1,
	}}, wave.Surges)

	w.Kafkas[0].Annotations = map[string]string{skipCheckAnnotation: "true"}
	situation{reason: upgrade.ReasonSurge, says: "not to check a scale-down"}.check(t, w.plan("old-0").Blockers)
}

func TestOperatorsThatOwnAStatefulSetArePaused(t *testing.T) {
	for _, c := range []struct{ apiVersion, kind, annotation string }{
		{"redpanda.vectorized.io/v1alpha1", "Cluster", "redpanda.vectorized.io/managed"},
		{"platform.confluent.io/v1beta1", "Kafka", "platform.confluent.io/block-reconcile"},
	} {
		t.Run(c.kind, func(t *testing.T) {
			w := threeBrokers()
			w.set().OwnerReferences = []metav1.OwnerReference{{APIVersion: c.apiVersion, Kind: c.kind, Name: "bus", Controller: new(true)}}
			decision := Decide(w.request, []string{"old-0"}, w.Snapshot)
			require.Empty(t, decision.Plan.Blockers)
			require.Len(t, decision.Rivals.Pauses, 1)
			pause := decision.Rivals.Pauses[0]
			assert.Contains(t, pause.Operator().Annotations, c.annotation)
			assert.Empty(t, w.Unsettled(pause))
			*w.set().Spec.Replicas = 4
			assert.Contains(t, w.Unsettled(pause), c.annotation, "the operator would remove a surge broker that stays")
		})
	}
}
