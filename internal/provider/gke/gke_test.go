package gke

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
	"github.com/decant/decant/test/lab/cloud"
	fake "github.com/decant/decant/test/lab/gke"
)

func TestEachKeyAddsOneMachineAcrossWorkers(t *testing.T) {
	f := newFixture(t)
	var workers sync.WaitGroup
	for i := range 15 {
		workers.Go(func() {
			_, err := f.provider().Add(t.Context(), fmt.Sprint("key-", i%5), model.Machine{Zone: zoneB})
			assert.NoError(t, err)
		})
	}
	workers.Wait()
	names := map[string]bool{}
	for i := range 10 {
		names[f.add(fmt.Sprint("key-", i%5), zoneB)] = true
	}
	assert.Len(t, names, 5)
	assert.Equal(t, 5, f.Size(fake.NewPool, zoneB))
	assert.Zero(t, f.Size(fake.NewPool, zoneA))
}

func TestAddSurvivesALostReply(t *testing.T) {
	f := newFixture(t)
	f.LoseReply("createInstances")
	assert.Regexp(t, `^gke-lab-new-\w{8}-\w{10}$`, f.add("key", zoneA))
	assert.Equal(t, 1, f.calls("createInstances"))
}

func TestALongBaseNameIsTruncated(t *testing.T) {
	assert.Len(t, instanceName(strings.Repeat("a", 58), "key"), 63)
}

func TestAddIsRefusedUntilTheCauseIsFixed(t *testing.T) {
	for text, cause := range map[string]func(*fixture) func(){
		"ZONE_RESOURCE_POOL_EXHAUSTED":         func(f *fixture) func() { return f.StockOut(zoneA) },
		"Quota 'CPUS' exceeded":                func(f *fixture) func() { return f.ExhaustQuota() },
		"CONDITION_NOT_MET":                    func(f *fixture) func() { return f.FailOperations("createInstances") },
		"compute.instanceGroupManagers.update": func(f *fixture) func() { return f.Deny("createInstances") },
	} {
		t.Run(text, func(t *testing.T) {
			f := newFixture(t)
			fix, g := cause(f), f.provider()
			name, _ := g.Add(t.Context(), "key", model.Machine{Zone: zoneA})
			assert.Empty(t, name)
			_, err := g.Add(t.Context(), "key", model.Machine{Zone: zoneA})
			providertest.RequireRefusal(t, err, text)
			fix()
			assert.Equal(t, provider.Running, f.state(model.Machine{Node: f.add("key", zoneA)}))
			assert.Equal(t, 1, f.Size(fake.NewPool, zoneA))
		})
	}
}

// The cluster autoscaler deletes an instance that could not be created.
func TestAPendingInstanceThatSomebodyDeletedIsCreatedAgain(t *testing.T) {
	f := newFixture(t)
	restock := f.StockOut(zoneA)
	_, err := f.provider().Add(t.Context(), "key", model.Machine{Zone: zoneA})
	require.NoError(t, err)
	stuck := model.Machine{Node: instanceName("gke-lab-new-5eed0000", "key")}
	assert.Equal(t, provider.Pending, f.state(stuck))
	require.NoError(t, f.provider().Remove(t.Context(), "other", stuck))
	assert.Equal(t, provider.Gone, f.state(stuck))
	restock()
	assert.Equal(t, stuck.Node, f.add("key", zoneA))
}

func TestRemoveDeletesOnlyTheNamedMachine(t *testing.T) {
	f := newFixture(t)
	var last model.Machine
	for i := range 5 {
		last = f.boot(fmt.Sprint("old-", i), fake.OldPool, zoneA)
	}
	unfreeze := f.Freeze()
	f.LoseReply("deleteInstances")
	providertest.RequirePlainError(t, f.provider().Remove(t.Context(), "key", last), "deleting instance old-4")
	require.NoError(t, f.provider().Remove(t.Context(), "key", last))
	assert.Equal(t, provider.Running, f.state(last), "the deletion is only scheduled")
	unfreeze()
	assert.Equal(t, provider.Gone, f.state(last))
	require.NoError(t, f.provider().Remove(t.Context(), "key", last))
	assert.Equal(t, 4, f.Size(fake.OldPool, zoneA))
	assert.Equal(t, 1, f.calls("deleteInstances"))
}

func TestALateRemoveDoesNotDeleteANewVMOfTheSameName(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", fake.OldPool, zoneA)
	require.NoError(t, f.provider().Remove(t.Context(), "key", machine))
	require.Equal(t, provider.Gone, f.state(machine))
	f.boot("old-0", fake.OldPool, zoneA)
	require.NoError(t, f.provider().Remove(t.Context(), "key", machine))
	assert.Equal(t, provider.Running, f.state(machine))
}

func TestAFailedRemovalIsTriedAgainOnlyForTheSameVM(t *testing.T) {
	f := newFixture(t)
	same, recreated := f.boot("old-0", fake.OldPool, zoneA), f.boot("old-1", fake.OldPool, zoneA)
	fix := f.FailOperations("deleteInstances")
	providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "key-0", same), "CONDITION_NOT_MET")
	providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "key-1", recreated), "CONDITION_NOT_MET")
	fix()
	failed := time.Now()
	require.Eventually(t, func() bool { return time.Since(failed) > time.Millisecond }, time.Minute, time.Millisecond, "timestamps have milliseconds")
	f.states.Delete(recreated.Node)

	require.NoError(t, f.provider().Remove(t.Context(), "key-0", same))
	providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "key-1", recreated), "may be a newer VM")
	assert.Equal(t, provider.Gone, f.state(same))
	assert.Equal(t, provider.Running, f.state(recreated))
}

func TestARemovalThatMayHaveBegunIsNotARefusal(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", fake.OldPool, zoneA)
	f.FailOperationAfterEffect("deleteInstances")
	f.FailOperations("deleteInstances")
	providertest.RequirePlainError(t, f.provider().Remove(t.Context(), "key", machine), "CONDITION_NOT_MET")
	assert.Equal(t, provider.Gone, f.state(machine))
}

func TestARemovalWhoseOperationCannotBeReadIsNotARefusal(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", fake.OldPool, zoneA)
	f.Deny("zoneOperations.wait")
	providertest.RequirePlainError(t, f.provider().Remove(t.Context(), "key", machine), "compute.zoneOperations.get")
	assert.Equal(t, provider.Gone, f.state(machine))
}

func TestMachinesOutsideTheClusterAreRefused(t *testing.T) {
	f := newFixture(t)
	f.boot("old-0", fake.OldPool, zoneA)
	f.states.Store("database", cloud.Running)
	for text, machine := range map[string]model.Machine{
		"in no node pool":              {Node: "database", ProviderID: "gce://lab-project/zone-a/database"},
		"is in project elsewhere":      {Node: "old-0", ProviderID: "gce://elsewhere/zone-a/old-0"},
		"not a Compute Engine machine": {Node: "old-0", ProviderID: "aws:///zone-a/i-0"},
		"old-0 is in no node pool":     {Node: "old-0"},
	} {
		providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "key", machine), text)
		machine.Zone = zoneA
		_, err := f.provider().Review(t.Context(), []model.Machine{machine})
		providertest.RequireRefusal(t, err, text)
	}
	assert.Zero(t, f.calls("deleteInstances"))
}

func TestState(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", fake.OldPool, zoneA)
	for status, want := range map[string]provider.State{
		"STAGING": provider.Pending, "RUNNING": provider.Running, "STOPPING": provider.Running,
		"SUSPENDED": provider.Running, "REPAIRING": provider.Running, "TERMINATED": provider.Off,
	} {
		f.SetStatus(machine.Node, status)
		assert.Equal(t, want, f.state(machine), status)
	}
	f.SetStatus(machine.Node, "HIBERNATING")
	_, err := f.provider().State(t.Context(), machine)
	providertest.RequirePlainError(t, err, "unknown status")

	f.Freeze()
	f.states.Delete(machine.Node)
	assert.Equal(t, provider.Pending, f.state(machine), "its group will recreate it")
	f.states.Store("abandoned", cloud.Running)
	assert.Equal(t, provider.Running, f.state(model.Machine{ProviderID: "gce://lab-project/zone-a/abandoned"}))
}

func TestAMachineThatGKEUpgradedIsGone(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", fake.OldPool, zoneA)
	_, err := f.UpgradeNode(t.Context(), machine.Node, time.Hour)
	require.NoError(t, err)
	assert.Equal(t, provider.Gone, f.state(machine))
	assert.Equal(t, 1, f.Size(fake.OldPool, zoneA))
}

func TestUnknownIsNotGone(t *testing.T) {
	f := newFixture(t)
	target, err := url.Parse(f.URL)
	require.NoError(t, err)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/instances/") {
			http.Error(w, "no route for "+r.Header.Get("Authorization"), http.StatusNotFound)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	absent := model.Machine{Node: "absent", ProviderID: "gce://lab-project/zone-a/absent"}
	require.Equal(t, provider.Gone, f.state(absent))

	for text, c := range map[string]struct {
		change  func(*Settings)
		machine model.Machine
	}{
		"404 Not Found":                {func(s *Settings) { s.ComputeEndpoint = proxy.URL }, absent},
		"'projects/other' was not":     {func(s *Settings) { s.Project = "other" }, model.Machine{Node: "absent"}},
		"is in project lab-project":    {func(s *Settings) { s.Project = "other" }, absent},
		"locations/other/clusters/lab": {func(s *Settings) { s.Location = "other" }, absent},
		"no node pool other":           {func(s *Settings) { s.NewPool = "other" }, model.Machine{Node: "absent"}},
		"zones/zone-z' was not found":  {func(*Settings) {}, model.Machine{ProviderID: "gce://lab-project/zone-z/absent"}},
	} {
		state, err := f.provider(c.change).State(t.Context(), c.machine)
		require.ErrorContains(t, err, text)
		assert.NotContains(t, err.Error(), "Bearer")
		assert.Empty(t, state, text)
		assert.ErrorContains(t, f.provider(c.change).Remove(t.Context(), "key", c.machine), text)
	}
}

func TestThrottlingIsRetriedAndIsNeverARefusal(t *testing.T) {
	f := newFixture(t)
	f.Throttle("clusters.get", 1)
	f.Throttle("createInstances", 1)
	f.add("key", zoneA)
	assert.Equal(t, 1, f.Size(fake.NewPool, zoneA))

	f.Throttle("listManagedInstances", 1000)
	before := f.calls("listManagedInstances")
	_, err := f.provider().Add(t.Context(), "key", model.Machine{Zone: zoneA})
	providertest.RequirePlainError(t, err, "Rate Limit Exceeded")
	assert.LessOrEqual(t, f.calls("listManagedInstances")-before, 6)
}

func TestCredentials(t *testing.T) {
	f := newFixture(t)
	f.RevokeKey()
	_, err := f.provider().Review(t.Context(), nil)
	providertest.RequireRefusal(t, err, "does not accept the worker's credentials")

	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(t.TempDir(), "absent.json"))
	_, err = f.provider().Review(t.Context(), nil)
	providertest.RequireRefusal(t, err, "absent.json")
}

func TestSettings(t *testing.T) {
	for text, change := range map[string]func(*Settings){
		"project must be":           func(s *Settings) { s.Project = "123456" },
		"location must be":          func(s *Settings) { s.Location = "" },
		"cluster must be":           func(s *Settings) { s.Cluster = "a/b" },
		"newPool must be":           func(s *Settings) { s.NewPool = "" },
		"computeEndpoint must be":   func(s *Settings) { s.ComputeEndpoint = "https://user:secret@host" },
		"containerEndpoint must be": func(s *Settings) { s.ContainerEndpoint = "host" },
	} {
		settings := Settings{Project: "example.com:shop", Location: "europe-west1", Cluster: "main", NewPool: "v135"}
		_, err := New(settings)
		require.NoError(t, err)
		change(&settings)
		_, err = New(settings)
		require.ErrorContains(t, err, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestMachineStateReportsOnlyTheProvidersOwnMachines(t *testing.T) {
	f := newFixture(t)
	own := f.boot("old-0", fake.OldPool, zoneA)
	var reader provider.OwnershipChecker = f.provider()
	for _, id := range []string{"", "aws:///a/i-0123456789abcdef0", strings.Replace(own.ProviderID, f.settings.Project, "other", 1)} {
		state, err := reader.StateIfOwned(t.Context(), model.Machine{Node: "on-premises", UID: "uid", ProviderID: id})
		require.NoError(t, err)
		require.Equal(t, provider.Foreign, state, id)
	}
	require.Empty(t, f.Requests())

	f.SetStatus(own.Node, "TERMINATED")
	state, err := reader.StateIfOwned(t.Context(), own)
	require.NoError(t, err)
	require.Equal(t, provider.Off, state)
}
