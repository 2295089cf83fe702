package gke

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
	"github.com/decant/decant/test/lab/cloud"
	fake "github.com/decant/decant/test/lab/gke"
	"github.com/decant/decant/test/lab/kubelet"
)

const zoneA, zoneB = "zone-a", "zone-b"

// fixture is a fake of Google's APIs.
type fixture struct {
	*fake.Server
	t        *testing.T
	settings Settings
	states   sync.Map
}

func newFixture(t *testing.T) *fixture {
	server, err := fake.Start(fake.Options{Dir: t.TempDir(), Zones: []string{zoneA, zoneB}})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	providertest.SetEnv(t, server.Env())
	var config struct{ GKE Settings }
	require.NoError(t, yaml.UnmarshalStrict([]byte(server.Provider()), &config))
	f := &fixture{Server: server, t: t, settings: config.GKE}
	server.Attach(f)
	return f
}

// provider returns a new provider with no cached state, as another worker would have.
func (f *fixture) provider(changes ...func(*Settings)) *GKE {
	settings := f.settings
	for _, change := range changes {
		change(&settings)
	}
	g, err := New(settings)
	require.NoError(f.t, err)
	return g
}

func (f *fixture) boot(name, pool, zone string) model.Machine {
	machine := kubelet.Machine{Name: name, Labels: map[string]string{"pool": pool, corev1.LabelTopologyZone: zone}}
	f.CustomizeMachine(&machine)
	f.states.Store(name, cloud.Running)
	return model.Machine{Node: name, UID: "uid", ProviderID: machine.ProviderID, Zone: zone, Labels: machine.Labels}
}

func (f *fixture) AddNamed(_ context.Context, name, zone, _ string) error {
	f.boot(name, fake.NewPool, zone)
	return nil
}

func (f *fixture) Remove(_ context.Context, name string) error {
	f.states.Delete(name)
	return nil
}

func (f *fixture) State(name, _ string) cloud.State {
	if state, ok := f.states.Load(name); ok {
		return state.(cloud.State)
	}
	return cloud.Gone
}

func (f *fixture) DrainAndDestroy(ctx context.Context, name string, _ time.Duration) (bool, error) {
	return true, f.Remove(ctx, name)
}

// add repeats Add until it returns a name.
func (f *fixture) add(key, zone string) string {
	f.t.Helper()
	for range 3 {
		name, err := f.provider().Add(f.t.Context(), key, model.Machine{Zone: zone})
		require.NoError(f.t, err)
		if name != "" {
			return name
		}
	}
	require.FailNow(f.t, "the machine got no name")
	return ""
}

func (f *fixture) state(machine model.Machine) provider.State {
	f.t.Helper()
	state, err := f.provider().State(f.t.Context(), machine)
	require.NoError(f.t, err)
	return state
}

func (f *fixture) calls(method string) int {
	return providertest.Count(f.Requests(), method)
}
