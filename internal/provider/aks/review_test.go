package aks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aks"
)

func TestReview(t *testing.T) {
	f := newFixture(t)
	var machines []model.Machine
	for i := range 6 {
		machines = append(machines, f.boot(fmt.Sprint("old-", i), "old", []string{zone1, zone2}[i%2]))
	}
	f.Set(fake.OldPool, "enableAutoScaling", true)
	f.Set(fake.OldPool, "mode", "System")
	f.Set(fake.OldPool, "provisioningState", "Upgrading")
	notes, err := f.provider().Review(t.Context(), machines[1:])
	require.NoError(t, err)
	want := []string{"old has the autoscaler on", "old is a system pool", "state Upgrading", "new1, on version 1.34.3", "new2, on version", "channel is NodeImage"}
	require.Len(t, notes, len(want))
	for i, text := range want {
		assert.Contains(t, notes[i], text)
	}
	assert.Len(t, f.Requests(), 4, "the cluster, and three pages of machines")

	_, err = f.provider().Review(t.Context(), machines)
	providertest.RequireRefusal(t, err, "whose last machine cannot be removed")
	_, err = f.provider(func(s *Settings) { s.NewPools = map[string]string{zone1: new1} }).Review(t.Context(), machines)
	providertest.RequireRefusal(t, err, `no node pool for the zone "region-2", where old-1 is`)
	f.DeletePool(new2)
	_, err = f.provider().Review(t.Context(), machines)
	providertest.RequireRefusal(t, err, "has no node pool new2")
}

func TestAProbeOnlyReadsAndNamesWhatIsWrong(t *testing.T) {
	f := newFixture(t)
	findings, err := f.provider().Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, findings.Checked, "node pools new1, new2")
	require.Equal(t, []string{"managedClusters.get", "machines.list", "machines.list"}, f.Requests())

	for _, method := range []string{"managedClusters.get", "machines.list"} {
		grant := f.Deny(method)
		_, err = f.provider().Probe(t.Context())
		providertest.RequireRefusal(t, err, "403")
		grant()
	}
	_, err = f.provider(func(s *Settings) { s.NewPools = map[string]string{zone1: new2} }).Probe(t.Context())
	providertest.RequireRefusal(t, err, "might not be in "+zone1)

	t.Setenv("AZURE_CLIENT_SECRET", "another-secret")
	_, err = f.provider().Probe(t.Context())
	providertest.RequireRefusal(t, err, "does not accept the worker's credentials")
}
