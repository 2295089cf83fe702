package clusterapi

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

var (
	_ provider.Reviewer             = (*Provider)(nil)
	_ provider.AutoscalingSuspender = (*Provider)(nil)
	_ provider.LifecycleHookManager = (*Provider)(nil)
)

// world is Cluster API's objects on a server in memory, with no controller: a test writes what one would report.
// What depends on the controllers' decisions is tested against the real ones, in test/e2e.
// MachineDeployment "brokers" has the nodes a, b and c in zone-0, and "far" has d in zone-1.
type world struct {
	t      *testing.T
	server *server
	admin  dynamic.Interface
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, server: &server{objects: map[string]map[string]*unstructured.Unstructured{}, now: time.Now().Add(-time.Hour)}}
	w.admin = w.server.client(func(_ clienttesting.Action, serve func() error) error { return serve() })
	w.create("Cluster", `{metadata: {name: lab}}`)
	for name, nodes := range map[string][]string{"brokers": {"a", "b", "c"}, "far": {"d"}} {
		metadata := fmt.Sprintf("{name: %s, labels: {%s: lab, %s: %[1]s}}", name, clusterLabel, deploymentLabel)
		w.create("MachineDeployment", `{metadata: %s, status: {conditions: [{type: Paused, status: "False"}]}, spec: {replicas: %d, rollout: {strategy: {type: OnDelete}},
			template: {metadata: {annotations: {%s: ""}}, spec: {failureDomain: %s}}}}`, metadata, len(nodes), preDrainHook, pin(nodes[0]).Zone)
		w.create("MachineSet", `{metadata: %s, spec: {replicas: %d}, status: {observedGeneration: 1}}`, metadata, len(nodes))
		for _, node := range nodes {
			w.addMachine(name, node)
		}
	}
	return w
}

func (w *world) addMachine(deployment, node string) {
	w.create("Node", `{metadata: {name: %s}}`, node)
	w.create("Machine", `{spec: {providerID: %q}, status: {nodeRef: {name: %s}}, metadata: {name: machine-%[2]s, finalizers: [machine], annotations: {%s: ""},
		labels: {%s: lab, %s: %s}, ownerReferences: [{kind: MachineSet, name: %[6]s, controller: true}]}}`, pin(node).ProviderID, node, preDrainHook, clusterLabel, deploymentLabel, deployment)
}

func resourceOf(kind string) schema.GroupVersionResource {
	return settings().resource(strings.ToLower(kind) + "s")
}

func (w *world) create(kind, format string, args ...any) {
	object := &unstructured.Unstructured{}
	encoded, err := yaml.YAMLToJSON(fmt.Appendf(nil, strings.ReplaceAll(format, "\t", ""), args...))
	require.NoError(w.t, err)
	require.NoError(w.t, utiljson.Unmarshal(encoded, &object.Object))
	object.SetGroupVersionKind(resourceOf(kind).GroupVersion().WithKind(kind))
	_, err = w.admin.Resource(resourceOf(kind)).Create(w.t.Context(), object, metav1.CreateOptions{})
	require.NoError(w.t, err)
}

func settings() Settings {
	return Settings{Namespace: "fleet", Cluster: "lab", AddTo: []string{"brokers", "far"}, Hook: true}
}

// through returns a provider that never waits, and whose requests pass through the interceptor.
func (w *world) through(intercept func(clienttesting.Action, func() error) error) *Provider {
	p, err := New(settings(), w.server.client(intercept))
	require.NoError(w.t, err)
	p.patience = -time.Second
	return p
}

func (w *world) provider() *Provider {
	return w.through(func(_ clienttesting.Action, serve func() error) error { return serve() })
}

var errCut = errors.New("the connection was cut")

func writes(action clienttesting.Action) bool {
	return action.GetVerb() != "get" && action.GetVerb() != "list"
}

func requireRefusal(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.True(t, provider.IsRefusal(err), "%v", err)
}

func pin(node string) model.Machine {
	zone := "zone-0"
	if node == "d" {
		zone = "zone-1"
	}
	return model.Machine{Node: node, Zone: zone, ProviderID: "cloud://" + node}
}

func (w *world) patch(kind, name, patch string) {
	_, err := w.admin.Resource(resourceOf(kind)).Patch(w.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

func (w *world) machineName(node string) string {
	found, err := w.provider().machineOf(w.t.Context(), pin(node))
	require.NoError(w.t, err)
	return found.Name
}

func (w *world) deleteMachine(node string) {
	require.NoError(w.t, w.admin.Resource(resourceOf("Machine")).Delete(w.t.Context(), w.machineName(node), metav1.DeleteOptions{}))
}

// replicas are those of the MachineDeployment or the MachineSet "brokers".
func (w *world) replicas(resource string) int64 {
	replicas, _, _ := unstructured.NestedInt64(w.server.of(resource)["brokers"].Object, "spec", "replicas")
	return replicas
}

func (w *world) requireNoMarks() {
	w.t.Helper()
	for _, mark := range []string{"decant/", pausedAnnotation, removalHook} {
		require.NotContains(w.t, w.server.String(), mark)
	}
}
