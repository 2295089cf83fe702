package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload/strimzi"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

const poolChanged = "the pool is changed"

// addPool describes the scene's brokers by Strimzi's resources. It returns a way to set a field of either.
func addPool(s *scene) (set func(resource string, value any, path ...string)) {
	group := schema.GroupVersion{Group: "kafka.strimzi.io", Version: "v1"}
	object := func(kind string, spec, status map[string]any) runtime.Object {
		return &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": group.String(), "kind": kind, "spec": spec, "status": status,
			"metadata": map[string]any{"namespace": streaming, "name": "events", "labels": map[string]any{strimzi.ClusterLabel: "events"}},
		}}
	}
	custom := dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), object("Kafka", map[string]any{}, map[string]any{}),
		object("KafkaNodePool", map[string]any{"replicas": int64(4)}, map[string]any{"nodeIds": nodeIDs(4)}))
	custom.PrependReactor("patch", "kafkanodepools", func(clienttesting.Action) (bool, runtime.Object, error) {
		s.effects = append(s.effects, poolChanged)
		return false, nil, nil
	})
	s.Kube.WithCustom(custom)
	// The resources are read only beside a pod of Strimzi's.
	s.kube.AddWorkload(kubernetes.Workload{Namespace: streaming, Name: "events", Replicas: 1, Nodes: []string{"plain-0"}, Labels: map[string]string{
		strimzi.KindLabel: "Kafka", strimzi.ClusterLabel: "events", "strimzi.io/name": "events-kafka",
	}})
	return func(resource string, value any, path ...string) {
		stored, err := custom.Tracker().Get(group.WithResource(resource), streaming, "events")
		require.NoError(s.t, err)
		require.NoError(s.t, unstructured.SetNestedField(stored.(*unstructured.Unstructured).Object, value, path...))
		require.NoError(s.t, custom.Tracker().Update(group.WithResource(resource), stored, streaming))
	}
}

func nodeIDs(count int64) (ids []any) {
	for id := range count {
		ids = append(ids, id)
	}
	return ids
}

func TestAPoolIsResizedOnlyWhereThatIsSafe(t *testing.T) {
	var set func(string, any, ...string)
	unchecked := obstacle{"not to check a scale-down", func(*scene) {
		set("kafkas", "true", "metadata", "annotations", "strimzi.io/skip-broker-scaledown-check")
	}}
	grow := func(s *scene) string {
		return perform(s, s.AddSuccessors, model.Successors{Cluster: s.cluster, Pool: "events", NewIDs: map[int32]int32{3: 4}})
	}
	t.Run("a successor is added", trial{system: brokers.Kafka, prepare: func(s *scene) { set = addPool(s) }, step: grow, effects: []any{poolChanged}, obstacle: map[string]obstacle{
		"the operator checks no scale-down": unchecked,
		"the upgrade is paused":             paused,
	}}.run)

	succeeded := func(s *scene) {
		retiring(s)
		s.member.Pool, s.member.DiskAction, set = "events", upgrade.FateReplace, addPool(s)
		grow(s)
		set("kafkanodepools", nodeIDs(5), "status", "nodeIds")
	}
	t.Run("a broker is removed", trial{system: brokers.Kafka, prepare: succeeded, step: scaleAway, effects: []any{poolChanged}, obstacle: map[string]obstacle{
		"it has received a replica":         {"is assigned", newTopic},
		"the operator checks no scale-down": unchecked,
		"the upgrade is paused":             paused,
	}}.run)
}

func TestASuccessorIsAcceptedOnlyAsItWasAskedFor(t *testing.T) {
	const pods = "events-events" // as Strimzi names those of the pool
	var (
		set func(string, any, ...string)
		in  SuccessorJoin
	)
	ask := func(s *scene) {
		set, in = addPool(s), SuccessorJoin{Successors: model.Successors{Cluster: s.cluster, Pool: "events", NewIDs: map[int32]int32{3: 4}}}
		perform(s, s.AddSuccessors, in.Successors)
		set("kafkanodepools", nodeIDs(5), "status", "nodeIds")
		s.kube.Scale(streaming, pods, 5)
	}
	await := func(s *scene) string {
		s.elapse(time.Minute)
		return perform(s, s.AwaitSuccessors, in)
	}
	trial{system: brokers.Kafka, set: pods, prepare: ask, step: await, effects: []any{passed}, obstacle: map[string]obstacle{
		"the operator has not acted":    {"the Strimzi operator to give", func(*scene) { set("kafkanodepools", nodeIDs(4), "status", "nodeIds") }},
		"the operator chose another id": {"where Decant asked for", func(*scene) { set("kafkanodepools", append(nodeIDs(4), int64(7)), "status", "nodeIds") }},
		"its pod is missing":            {"to be created", func(s *scene) { s.kube.Scale(streaming, pods, 4) }},
		"it has another broker's disk":  {"it has that broker's disk", func(*scene) { in.Peers = []model.Peer{{Pod: "earlier", ID: 4}} }},
		"a broker lags":                 {"under-replicated", func(s *scene) { s.lag(pods + "-1") }},
		"it is in another rack": {`it came up in rack \"west\"`, func(s *scene) {
			s.brokers.Racks = true
			for _, node := range []string{"old-0", "old-1", "old-2", "old-3", "plain-0"} {
				s.kube.Cordon(node, true)
			}
			s.kube.AddMachine(kubernetes.MachineSpec{Name: "new-0", Zone: "west"})
		}},
	}}.run(t)
}
