package aks

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aks"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kubelet"
)

const (
	zone1, zone2 = "region-1", "region-2"
	new1, new2   = "new1", "new2"
	// maxPolls is far more than any operation of the fake needs.
	maxPolls = 100
)

var inZone1 = model.Machine{Node: "old-0", Zone: zone1}

// fixture is a fake Azure API. It fails the test if the provider makes AKS drain a node.
type fixture struct {
	*fake.Server
	t        *testing.T
	settings Settings
	states   sync.Map
}

func newFixture(t *testing.T) *fixture {
	server, err := fake.Start(fake.Options{Dir: t.TempDir(), Zones: []string{zone1, zone2}})
	require.NoError(t, err)
	t.Cleanup(func() {
		server.Close()
		assert.Empty(t, server.Drains())
	})
	providertest.SetEnv(t, server.Env())
	var config struct{ AKS Settings }
	require.NoError(t, yaml.UnmarshalStrict([]byte(server.Provider()), &config))
	f := &fixture{Server: server, t: t, settings: config.AKS}
	server.Attach(f)
	return f
}

// provider returns a new provider with no cached state, as another worker would have.
func (f *fixture) provider(changes ...func(*Settings)) *AKS {
	settings := f.settings
	for _, change := range changes {
		change(&settings)
	}
	a, err := New(settings)
	require.NoError(f.t, err)
	return a
}

func (f *fixture) boot(name, pool, zone string) model.Machine {
	machine := kubelet.Machine{Name: name, Labels: map[string]string{"pool": pool, corev1.LabelTopologyZone: zone}}
	f.CustomizeMachine(&machine)
	f.states.Store(name, cloud.Running)
	return model.Machine{Node: name, UID: "uid", ProviderID: machine.ProviderID, Zone: zone, Labels: machine.Labels}
}

func (f *fixture) AddNamed(_ context.Context, name, zone, _ string) error {
	f.boot(name, "new", zone)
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

// tryAdd repeats Add in the first zone until it returns a name or an error.
func (f *fixture) tryAdd(key string) (name string, err error) {
	for range maxPolls {
		if name, err = f.provider().Add(f.t.Context(), key, inZone1); name != "" || err != nil {
			return name, err
		}
	}
	return "", assert.AnError
}

func (f *fixture) add(key string) string {
	f.t.Helper()
	name, err := f.tryAdd(key)
	require.NoError(f.t, err)
	return name
}

func (f *fixture) state(machine model.Machine) provider.State {
	f.t.Helper()
	state, err := f.provider().State(f.t.Context(), machine)
	require.NoError(f.t, err)
	return state
}

// awaitOperations polls until no pool is busy. The fake's operations advance only when it receives requests.
func (f *fixture) awaitOperations() {
	f.t.Helper()
	for a := f.provider(); ; {
		cluster, err := a.api.readCluster(f.t.Context())
		require.NoError(f.t, err)
		if !slices.ContainsFunc(cluster.AgentPoolProfiles, pool.isBusy) {
			return
		}
	}
}

func (f *fixture) calls(method string) int {
	return providertest.Count(f.Requests(), method)
}
