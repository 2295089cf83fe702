package gke

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	fake "github.com/decant/decant/test/lab/gke"
)

func TestMachineStateReportsOnlyTheProvidersOwnMachines(t *testing.T) {
	f := newFixture(t)
	own := f.boot("old-0", fake.OldPool, zoneA)
	var reader provider.StateReader = f.provider()
	for _, id := range []string{"", "aws:///a/i-0123456789abcdef0", strings.Replace(own.ProviderID, f.settings.Project, "other", 1)} {
		state, err := reader.MachineState(t.Context(), model.Machine{Node: "on-premises", UID: "uid", ProviderID: id})
		require.NoError(t, err)
		require.Equal(t, provider.Foreign, state, id)
	}
	require.Empty(t, f.Requests())

	f.SetStatus(own.Node, "TERMINATED")
	state, err := reader.MachineState(t.Context(), own)
	require.NoError(t, err)
	require.Equal(t, provider.Off, state)
}
