package clusterapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

func TestBadSettings(t *testing.T) {
	for want, invalidate := range map[string]func(*Settings){
		"namespace must":     func(s *Settings) { s.Namespace = "" },
		"cluster must":       func(s *Settings) { s.Cluster = "a,b" },
		"addTo must":         func(s *Settings) { s.AddTo = nil },
		`addTo: "my pool"`:   func(s *Settings) { s.AddTo = []string{"my pool"} },
		"v1beta2 or v1beta1": func(s *Settings) { s.Version = "v1" },
	} {
		invalid := settings()
		invalidate(&invalid)
		_, err := New(invalid, nil)
		require.ErrorContains(t, err, want)
	}
}

func TestThePermissionsAreThoseThatAreUsed(t *testing.T) {
	w, used, listed := newFixture(t), map[string]bool{}, map[string]bool{}
	p := w.providerWith(func(action clienttesting.Action, serve func() error) error {
		used[action.GetVerb()+" "+action.GetResource().Resource] = true
		return serve()
	})
	w.removeStepByStep(p, "a")
	require.NoError(t, p.EndRun(t.Context(), "run"))
	require.NoError(t, p.Release(t.Context(), w.onlyHook()))
	for _, permission := range settings().Permissions() {
		listed[permission.Verb+" "+permission.Resource] = true
	}
	require.Equal(t, listed, used)
	require.Empty(t, Settings{Kubeconfig: "elsewhere"}.Permissions())
}

func TestReviewNotesWhatElseActsOnTheMachines(t *testing.T) {
	w := newFixture(t)
	review := func(p *Provider) []string {
		notes, err := p.Review(t.Context(), []model.Machine{machineFor("a"), machineFor("b")})
		require.NoError(t, err)
		return notes
	}
	w.addMachine("brokers", "e")
	w.patch("Machine", "machine-e", `{"metadata":{"ownerReferences":[{"kind":"MachineSet","name":"newer","controller":true}]}}`)
	w.patch("MachineDeployment", "far", `{"spec":{"paused":true}}`)
	w.patch("MachineDeployment", "brokers", `{"metadata":{"labels":{"`+topologyLabel+`":"md-0"}}}`)
	w.patch("Cluster", "lab", `{"spec":{"topology":{"workers":{"machineDeployments":[{"name":"md-0"}]}}}}`)
	require.Empty(t, review(w.provider()))

	hookless := w.provider()
	hookless.settings.Hook = false
	require.Contains(t, review(hookless)[0], "blocks every removal")

	w.patch("MachineDeployment", "brokers", `{"metadata":{"annotations":{"`+autoscalerAnnotation+`":"9"}},"spec":{"rollout":{"strategy":{"type":"RollingUpdate"}}}}`)
	w.patch("Machine", w.machineName("c"), `{"metadata":{"annotations":null}}`)
	notes := review(w.provider())
	require.Len(t, notes, 3)
	for i, want := range []string{"cluster autoscaler", "rolling update", "would not wait for Decant"} {
		require.Contains(t, notes[i], want)
	}
}

func TestFailuresAreReadInBothVersions(t *testing.T) {
	for text, want := range map[string]string{
		`{conditions: [{type: InfrastructureReady, status: "False", reason: InstanceProvisionFailed, message: none left}]}`: "none left false",
		`{conditions: [{type: InfrastructureReady, status: "False", reason: NotReady, message: QUOTA_EXCEEDED}]}`:           "QUOTA_EXCEEDED false",
		`{conditions: [{type: InfrastructureReady, status: "False", reason: WaitingForBootstrapData}]}`:                     " false",
		`{conditions: [{type: InfrastructureReady, status: Unknown, reason: InternalError}]}`:                               " false",
		`{deprecated: {v1beta1: {failureMessage: never}}}`:                                                                  "never true",
		`{failureMessage: never}`: "never true",
		`{conditions: [{type: Ready}], v1beta2: {conditions: [{type: InfrastructureReady, status: "False", reason: Failed}]}}`: "Failed false",
	} {
		var m machine
		require.NoError(t, yaml.Unmarshal([]byte(text), &m.Status))
		message, terminal := m.failure()
		require.Equal(t, want, fmt.Sprint(message, " ", terminal), text)
	}
}

func TestAnotherManagementClusterIsReachedByItsKubeconfig(t *testing.T) {
	var throttled atomic.Bool
	remote := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Header.Get("Authorization") != "Bearer fresh":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path != "/apis/cluster.x-k8s.io/v1beta1/namespaces/fleet/machines":
			w.WriteHeader(http.StatusNotFound)
		case !throttled.Swap(true):
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			fmt.Fprint(w, `{"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineList", "items": [{"metadata": {"name": "m"},
				"status": {"nodeRef": {"kind": "Node", "name": "a"}, "conditions": [{"type": "Ready", "status": "False", "severity": "Info"}]}}]}`)
		}
	}))
	defer remote.Close()
	elsewhere := settings()
	elsewhere.Kubeconfig, elsewhere.Version = filepath.Join(t.TempDir(), "kubeconfig"), v1beta1
	p, err := New(elsewhere, nil)
	require.NoError(t, err)
	stateWith := func(kubeconfig string) (provider.State, error) {
		require.NoError(t, os.WriteFile(elsewhere.Kubeconfig, []byte(kubeconfig), 0o600))
		return p.State(t.Context(), model.Machine{Node: "a"})
	}
	withToken := func(token string) string {
		return fmt.Sprintf(`
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: %s}}]`, remote.URL, token)
	}

	_, err = p.ActiveHooks(t.Context())
	require.ErrorContains(t, err, "does not exist")
	_, err = stateWith("hush")
	require.EqualError(t, err, elsewhere.Kubeconfig+" cannot be read as a kubeconfig")
	_, err = stateWith("")
	require.ErrorContains(t, err, "no configuration")
	_, err = stateWith(withToken("stale"))
	require.ErrorContains(t, err, "credentials")
	state, err := stateWith(withToken("fresh"))
	require.NoError(t, err)
	require.Equal(t, provider.Running, state)
}
