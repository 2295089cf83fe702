package aks

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

func TestMachineStateReportsOnlyTheProvidersOwnMachines(t *testing.T) {
	f := newFixture(t)
	own := f.boot("old-0", "old", zone1)
	var reader provider.StateReader = f.provider()
	for _, id := range []string{"", "aws:///a/i-0123456789abcdef0", strings.Replace(own.ProviderID, f.settings.Subscription, "other", 1)} {
		state, err := reader.MachineState(t.Context(), model.Machine{Node: "aks-old-25481572-vmss00009z", UID: "uid", ProviderID: id})
		require.NoError(t, err)
		require.Equal(t, provider.Foreign, state, id)
	}
	require.Empty(t, f.Requests())

	f.SetPower(own.Node, "deallocated")
	state, err := reader.MachineState(t.Context(), own)
	require.NoError(t, err)
	require.Equal(t, provider.Off, state)
}
