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
)

// fixture has Cluster API's objects on an in-memory server. There are no controllers, so a test writes the status that
// a controller would report. Behaviour that depends on the controllers' decisions is tested against the real
// controllers, in test/e2e.
//
// MachineDeployment "brokers" has the nodes a, b and c in zone-0, and "far" has the node d in zone-1.
type fixture struct {
	t      *testing.T
	server *server
	admin  dynamic.Interface
}

func newFixture(t *testing.T) *fixture {
	w := &fixture{t: t, server: &server{objects: map[string]map[string]*unstructured.Unstructured{}, now: time.Now().Add(-time.Hour)}}
	w.admin = w.server.client(func(_ clienttesting.Action, serve func() error) error { return serve() })
	w.create("Cluster", `{metadata: {name: lab}}`)
	for name, nodes := range map[string][]string{"brokers": {"a", "b", "c"}, "far": {"d"}} {
		metadata := fmt.Sprintf("{name: %s, labels: {%s: lab, %s: %[1]s}}", name, clusterLabel, deploymentLabel)
		w.create("MachineDeployment", `{metadata: %s, status: {conditions: [{type: Paused, status: "False"}]}, spec: {replicas: %d, rollout: {strategy: {type: OnDelete}},
			template: {metadata: {annotations: {%s: ""}}, spec: {failureDomain: %s}}}}`, metadata, len(nodes), preDrainHook, machineFor(nodes[0]).Zone)
		w.create("MachineSet", `{metadata: %s, spec: {replicas: %d}, status: {observedGeneration: 1}}`, metadata, len(nodes))
		for _, node := range nodes {
			w.addMachine(name, node)
		}
	}
	return w
}

func (w *fixture) addMachine(deployment, node string) {
	w.create("Node", `{metadata: {name: %s}}`, node)
	w.create("Machine", `{spec: {providerID: %q}, status: {nodeRef: {name: %s}}, metadata: {name: machine-%[2]s, finalizers: [machine], annotations: {%s: ""},
		labels: {%s: lab, %s: %s}, ownerReferences: [{kind: MachineSet, name: %[6]s, controller: true}]}}`, machineFor(node).ProviderID, node, preDrainHook, clusterLabel, deploymentLabel, deployment)
}

func resourceOf(kind string) schema.GroupVersionResource {
	return settings().resource(strings.ToLower(kind) + "s")
}

func (w *fixture) create(kind, format string, args ...any) {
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

// providerWith returns a provider that never waits, and whose requests pass through the interceptor.
func (w *fixture) providerWith(intercept func(clienttesting.Action, func() error) error) *Provider {
	p, err := New(settings(), w.server.client(intercept))
	require.NoError(w.t, err)
	p.maxWait = -time.Second
	return p
}

func (w *fixture) provider() *Provider {
	return w.providerWith(func(_ clienttesting.Action, serve func() error) error { return serve() })
}

var errDisconnected = errors.New("the connection was cut")

func isWrite(action clienttesting.Action) bool {
	return action.GetVerb() != "get" && action.GetVerb() != "list"
}

func machineFor(node string) model.Machine {
	zone := "zone-0"
	if node == "d" {
		zone = "zone-1"
	}
	return model.Machine{Node: node, Zone: zone, ProviderID: "cloud://" + node}
}

func (w *fixture) patch(kind, name, body string) {
	_, err := w.admin.Resource(resourceOf(kind)).Patch(w.t.Context(), name, types.MergePatchType, []byte(body), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

func (w *fixture) machineName(node string) string {
	found, err := w.provider().machineOf(w.t.Context(), machineFor(node))
	require.NoError(w.t, err)
	return found.Name
}

func (w *fixture) deleteMachine(node string) {
	require.NoError(w.t, w.admin.Resource(resourceOf("Machine")).Delete(w.t.Context(), w.machineName(node), metav1.DeleteOptions{}))
}

// replicas returns the replicas of the MachineDeployment or the MachineSet "brokers".
func (w *fixture) replicas(resource string) int64 {
	replicas, _, _ := unstructured.NestedInt64(w.server.of(resource)["brokers"].Object, "spec", "replicas")
	return replicas
}

func (w *fixture) requireNoDecantAnnotations() {
	w.t.Helper()
	for _, annotation := range []string{"decant/", pausedAnnotation, preTerminateHook} {
		require.NotContains(w.t, w.server.String(), annotation)
	}
}
