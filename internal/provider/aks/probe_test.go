package aks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/providertest"
)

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
