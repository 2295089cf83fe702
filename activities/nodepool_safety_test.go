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

// addPool adds Strimzi's Kafka and KafkaNodePool resources for the fixture's brokers. It returns a function that sets a
// field of either resource.
func addPool(f *fixture) (set func(resource string, value any, path ...string)) {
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
		f.effects = append(f.effects, poolChanged)
		return false, nil, nil
	})
	f.Kube.WithCustom(custom)
	// Decant reads these resources only if there is a pod with Strimzi's labels.
	f.kube.AddWorkload(kubernetes.Workload{Namespace: streaming, Name: "events", Replicas: 1, Nodes: []string{"plain-0"}, Labels: map[string]string{
		strimzi.KindLabel: "Kafka", strimzi.ClusterLabel: "events", "strimzi.io/name": "events-kafka",
	}})
	return func(resource string, value any, path ...string) {
		stored, err := custom.Tracker().Get(group.WithResource(resource), streaming, "events")
		require.NoError(f.t, err)
		require.NoError(f.t, unstructured.SetNestedField(stored.(*unstructured.Unstructured).Object, value, path...))
		require.NoError(f.t, custom.Tracker().Update(group.WithResource(resource), stored, streaming))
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
	unchecked := unsafeCase{"not to check a scale-down", func(*fixture) {
		set("kafkas", "true", "metadata", "annotations", "strimzi.io/skip-broker-scaledown-check")
	}}
	grow := func(f *fixture) string {
		return runActivity(f, f.AddSuccessors, model.Successors{Cluster: f.cluster, Pool: "events", NewIDs: map[int32]int32{3: 4}})
	}
	t.Run("a successor is added", guardTest{system: brokers.Kafka, prepare: func(f *fixture) { set = addPool(f) }, run: grow, effects: []any{poolChanged}, unsafeCases: map[string]unsafeCase{
		"the operator checks no scale-down": unchecked,
		"the upgrade is paused":             paused,
	}}.test)

	succeeded := func(f *fixture) {
		prepareScaleDown(f)
		f.member.Pool, f.member.DiskAction, set = "events", upgrade.FateReplace, addPool(f)
		grow(f)
		set("kafkanodepools", nodeIDs(5), "status", "nodeIds")
	}
	t.Run("a broker is removed", guardTest{system: brokers.Kafka, prepare: succeeded, run: scaleDown, effects: []any{poolChanged}, unsafeCases: map[string]unsafeCase{
		"it has received a replica":         {"is assigned", addLateTopic},
		"the operator checks no scale-down": unchecked,
		"the upgrade is paused":             paused,
	}}.test)
}

func TestASuccessorIsAcceptedOnlyAsItWasAskedFor(t *testing.T) {
	const pods = "events-events" // the prefix that Strimzi gives the pool's pods
	var (
		set func(string, any, ...string)
		in  SuccessorJoin
	)
	ask := func(f *fixture) {
		set, in = addPool(f), SuccessorJoin{Successors: model.Successors{Cluster: f.cluster, Pool: "events", NewIDs: map[int32]int32{3: 4}}}
		runActivity(f, f.AddSuccessors, in.Successors)
		set("kafkanodepools", nodeIDs(5), "status", "nodeIds")
		f.kube.Scale(streaming, pods, 5)
	}
	await := func(f *fixture) string {
		f.elapse(time.Minute)
		return runActivity(f, f.AwaitSuccessors, in)
	}
	guardTest{system: brokers.Kafka, statefulSet: pods, prepare: ask, run: await, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
		"the operator has not acted":    {"the Strimzi operator to give", func(*fixture) { set("kafkanodepools", nodeIDs(4), "status", "nodeIds") }},
		"the operator chose another id": {"where Decant asked for", func(*fixture) { set("kafkanodepools", append(nodeIDs(4), int64(7)), "status", "nodeIds") }},
		"its pod is missing":            {"to be created", func(f *fixture) { f.kube.Scale(streaming, pods, 4) }},
		"it has another broker's disk":  {"it has that broker's disk", func(*fixture) { in.Peers = []model.Peer{{Pod: "earlier", ID: 4}} }},
		"a broker lags":                 {"under-replicated", func(f *fixture) { f.makeLag(pods + "-1") }},
		"it is in another rack": {`the new broker started in rack \"west\"`, func(f *fixture) {
			f.brokers.Racks = true
			for _, node := range []string{"old-0", "old-1", "old-2", "old-3", "plain-0"} {
				f.kube.Cordon(node, true)
			}
			f.kube.AddMachine(kubernetes.MachineSpec{Name: "new-0", Zone: "west"})
		}},
	}}.test(t)
}
