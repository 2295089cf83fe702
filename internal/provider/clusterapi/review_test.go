package clusterapi

import (
	"testing"

	"github.com/stretchr/testify/require"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/provider/providertest"
)

func TestAProbeOnlyReadsAndNamesWhatIsWrong(t *testing.T) {
	w := newFixture(t)
	p := w.providerWith(func(action clienttesting.Action, serve func() error) error {
		require.False(t, isWrite(action), action)
		return serve()
	})
	result, err := p.Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Checked, "MachineDeployments brokers, far")
	require.Empty(t, result.Warnings)

	p.settings.Hook = false
	result, err = p.Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Warnings[0], "blocks every removal")

	p.settings.AddTo = []string{"misspelt"}
	_, err = p.Probe(t.Context())
	providertest.RequireRefusal(t, err, "has no MachineDeployment misspelt")

	p.management.settings.Cluster = "absent"
	_, err = p.Probe(t.Context())
	providertest.RequireRefusal(t, err, "check the provider's cluster")
}
