package gke

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/providertest"
)

func TestAProbeOnlyReadsAndNamesWhatIsWrong(t *testing.T) {
	f := newFixture(t)
	result, err := f.provider().Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Checked, "node pool "+f.settings.NewPool)
	require.Equal(t, []string{"clusters.get", "listManagedInstances"}, f.Requests())

	for method, permission := range map[string]string{"clusters.get": "container.clusters.get", "listManagedInstances": "compute.instanceGroupManagers.get"} {
		grant := f.Deny(method)
		_, err = f.provider().Probe(t.Context())
		providertest.RequireRefusal(t, err, permission)
		grant()
	}
	_, err = f.provider(func(s *Settings) { s.NewPool = "misspelt" }).Probe(t.Context())
	providertest.RequireRefusal(t, err, "has no node pool misspelt")
}
