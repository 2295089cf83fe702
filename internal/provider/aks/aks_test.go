package aks

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
)

// providerAnHourLater returns a provider whose clock is so far ahead that every retry is due.
func (f *fixture) providerAnHourLater() *AKS {
	a := f.provider()
	a.now = func() time.Time { return time.Now().Add(time.Hour) }
	return a
}

func TestEachKeyAddsOneMachineAcrossWorkers(t *testing.T) {
	f := newFixture(t)
	f.boot("there-before", "new", zone1)
	var workers sync.WaitGroup
	names := make([]string, 8)
	for i := range names {
		workers.Go(func() {
			// A poll fails if a machine appears between its two list requests, so it is repeated.
			for try := 0; names[i] == "" && try < maxPolls; try++ {
				names[i], _ = f.tryAdd(fmt.Sprint("run/", i%4))
			}
		})
	}
	workers.Wait()
	assert.Equal(t, names[:4], names[4:])
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(names))), 4)
	assert.NotContains(t, names, "there-before")
	for i, name := range names[:4] {
		assert.Equal(t, name, f.add(fmt.Sprint("run/", i)))
	}
	assert.Equal(t, 5, f.Size(new1))
	assert.Zero(t, f.Size(new2))
}

func TestAddSurvivesALostReply(t *testing.T) {
	f := newFixture(t)
	f.LoseReply("agentPools.put")
	_, err := f.tryAdd("run/a")
	providertest.RequirePlainError(t, err, "changing node pool new1")
	assert.Equal(t, "aks-new1-25481572-vmss00000a", f.add("run/a"))
	assert.Equal(t, 1, f.calls("agentPools.put"))
}

func TestAWriteFromAStaleReadIsAConflict(t *testing.T) {
	f := newFixture(t)
	a := f.provider()
	stale, err := a.api.readPool(t.Context(), new1)
	require.NoError(t, err)
	f.add("run/a")
	assert.True(t, isConflict(a.api.putPool(t.Context(), stale, 0, nil)))
}

func TestANewMachineIsFoundWhenItReusesAnInstanceID(t *testing.T) {
	f := newFixture(t)
	first, second := f.add("run/a"), f.add("run/b")
	require.NoError(t, f.provider().Remove(t.Context(), "run/return", model.Machine{Node: first}))
	assert.Equal(t, first, f.add("run/c"))
	assert.Equal(t, second, f.add("run/b"))
	assert.Equal(t, 2, f.Size(new1))
}

func TestScaleUpTagsAreLimitedAndRemovedWithoutChangingThePool(t *testing.T) {
	f := newFixture(t)
	f.Set(new1, "tags", map[string]any{"team": "streaming"})
	f.Set(new1, "inventedLater", map[string]any{"on": true})
	before := f.Properties(new1)
	for i := range maxRecords + 2 {
		f.add(fmt.Sprint("run/", i))
	}
	other := f.add("other/a")
	assert.Len(t, f.Properties(new1)["tags"], maxRecords+1)
	assert.Contains(t, f.Properties(new1)["tags"], recordTagFor("run/3"))
	assert.NotContains(t, f.Properties(new1)["tags"], recordTagFor("run/2"))

	require.NoError(t, f.provider().EndRun(t.Context(), "run"))
	unfreeze := f.Freeze()
	providertest.RequirePlainError(t, f.provider().EndRun(t.Context(), "other"), "in the state Updating")
	unfreeze()
	assert.Equal(t, other, f.add("other/a"))
	require.NoError(t, f.provider().EndRun(t.Context(), "other"))
	f.awaitOperations()
	f.DeletePool(new2)
	writes := f.calls("agentPools.put")
	require.NoError(t, f.provider().EndRun(t.Context(), "run"))
	assert.Equal(t, writes, f.calls("agentPools.put"))

	after := f.Properties(new1)
	maps.Copy(before, map[string]any{"count": float64(maxRecords + 3), "eTag": after["eTag"]})
	assert.Equal(t, before, after)
}

func TestAddIsRefusedUntilTheZoneHasCapacity(t *testing.T) {
	f := newFixture(t)
	f.add("run/before")
	restock := f.StockOut(zone1)
	_, err := f.tryAdd("run/a")
	providertest.RequireRefusal(t, err, "ZonalAllocationFailed")
	f.awaitOperations()

	unfreeze := f.Freeze()
	for range 2 { // The first poll starts the retry, and the second runs during it.
		_, again := f.providerAnHourLater().Add(t.Context(), "run/a", inZone1)
		assert.Equal(t, err, again)
	}
	restock()
	unfreeze()
	f.awaitOperations()
	assert.Equal(t, provider.Running, f.state(model.Machine{Node: f.add("run/a")}))
	assert.Equal(t, 2, f.Size(new1))
}

func TestAnAbandonedScaleUpIsTakenOver(t *testing.T) {
	f := newFixture(t)
	restock := f.StockOut(zone1)
	_, err := f.tryAdd("aborted/a")
	providertest.RequireRefusal(t, err, "ZonalAllocationFailed")
	f.awaitOperations()
	writes := f.calls("agentPools.put")
	require.NoError(t, f.provider().EndRun(t.Context(), "aborted"))
	assert.Equal(t, writes, f.calls("agentPools.put"), "a write would request the machine again")

	restock()
	_, err = f.providerAnHourLater().Add(t.Context(), "run/a", inZone1)
	providertest.RequireRefusal(t, err, "ZonalAllocationFailed")
	f.awaitOperations()
	f.add("run/a")
	assert.Equal(t, 1, f.Size(new1))
	assert.NotContains(t, f.Properties(new1)["tags"], recordTagFor("aborted/a"))
}

func TestRetriesAreSpacedOut(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	records, writes := scaleUps{recordTagFor("run/a"): {StartedAt: start}}, 0
	for now := start; now.Before(start.Add(10 * time.Minute)); now = now.Add(time.Second) {
		stuck := pool{ProvisioningState: failed, Count: 1}
		mustWait, err := records.mustWait(stuck, now)
		if !mustWait {
			next := records.nextStep("run/a", stuck, nil, now)
			assert.Equal(t, 1, next.count)
			records, err, writes = next.records, next.err, writes+1
		}
		providertest.RequireRefusal(t, err, "no reason given")
	}
	assert.Equal(t, 9, writes)
}

func TestAddIsRefusedUntilTheQuotaIsRaised(t *testing.T) {
	f := newFixture(t)
	raise := f.ExhaustQuota()
	_, err := f.tryAdd("run/a")
	providertest.RequireRefusal(t, err, "Insufficient regional vcpu quota")
	assert.LessOrEqual(t, f.calls("agentPools.put"), 5)
	assert.NotContains(t, f.Properties(new1), "tags")
	raise()
	f.add("run/a")
	assert.Equal(t, 1, f.Size(new1))
}

func TestUnsuitableNewPoolsAreRefused(t *testing.T) {
	for text, c := range map[string]struct {
		property string
		value    any
	}{
		"has the autoscaler on":   {"enableAutoScaling", true},
		"is in the zones [1 2]":   {"availabilityZones", []any{"1", "2"}},
		"is in the zones []":      {"availabilityZones", nil},
		"mode Deallocate":         {"scaleDownMode", "Deallocate"},
		"type VirtualMachines":    {"type", "VirtualMachines"},
		"is stopped":              {"powerState", map[string]any{"code": "Stopped"}},
		"1.34.3 to 1.35":          {"orchestratorVersion", "1.35"},
		"in the state Failed":     {"provisioningState", "Failed"},
		"in the state Canceled":   {"provisioningState", "Canceled"},
		"not as Decant wrote it:": {"tags", map[string]any{recordTagPrefix + "0": "{}"}},
	} {
		t.Run(text, func(t *testing.T) {
			f := newFixture(t)
			f.Set(new1, c.property, c.value)
			_, err := f.tryAdd("run/a")
			providertest.RequireRefusal(t, err, text)
			_, err = f.provider().Review(t.Context(), []model.Machine{f.boot("old-0", "old", zone1)})
			providertest.RequireRefusal(t, err, text)
			assert.Zero(t, f.calls("agentPools.put"))
		})
	}
}

func TestAPoolWithNoZonesAndNoPatchVersionIsSuitable(t *testing.T) {
	assert.NoError(t, pool{Type: "VirtualMachineScaleSets", OrchestratorVersion: "1.34", CurrentOrchestratorVersion: "1.34.3"}.checkCanAdd("0"))
}

func TestThrottlingIsRetriedAndIsNeverARefusal(t *testing.T) {
	f := newFixture(t)
	f.Throttle("agentPools.put", 1)
	f.add("run/a")

	f.Throttle("agentPools.get", 1000)
	a, before := f.provider(), f.calls("agentPools.get")
	for range 3 {
		_, err := a.Add(t.Context(), "run/b", inZone1)
		providertest.RequirePlainError(t, err, "429 Throttled")
	}
	assert.Equal(t, before+1, f.calls("agentPools.get"))
}

func TestCredentialsAndPermissions(t *testing.T) {
	f := newFixture(t)
	f.Deny("machines.list")
	_, err := f.tryAdd("run/a")
	providertest.RequireRefusal(t, err, "AuthorizationFailed")

	t.Setenv("AZURE_CLIENT_SECRET", "hunter2")
	_, err = f.tryAdd("run/a")
	providertest.RequireRefusal(t, err, "does not accept the worker's credentials")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestSettings(t *testing.T) {
	for text, change := range map[string]func(*Settings){
		"subscription must be":  func(s *Settings) { s.Subscription = "Production" },
		"resourceGroup must be": func(s *Settings) { s.ResourceGroup = ".." },
		"cluster must be":       func(s *Settings) { s.Cluster = "" },
		"newPools must name":    func(s *Settings) { s.NewPools = nil },
		"newPools.0 must be":    func(s *Settings) { s.NewPools = map[string]string{"0": "new-pool"} },
		"endpoint must be":      func(s *Settings) { s.Endpoint = "http://host" },
	} {
		settings := Settings{Subscription: "00000000-0000-0000-0000-000000000001", ResourceGroup: "Shop_(prod)", Cluster: "main", NewPools: map[string]string{"0": "v135"}}
		_, err := New(settings)
		require.NoError(t, err)
		change(&settings)
		_, err = New(settings)
		require.ErrorContains(t, err, text)
	}
}
