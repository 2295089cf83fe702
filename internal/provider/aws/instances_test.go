package aws

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	fake "github.com/decant/decant/test/lab/aws"
	"github.com/decant/decant/test/lab/cloud"
)

func TestMachineStateReportsOnlyTheProvidersOwnMachines(t *testing.T) {
	a := newAccount(t, fake.Options{})
	a.states.Store("old-0", cloud.Off)
	var reader provider.OwnershipChecker = a.worker()
	for id, want := range map[string]provider.State{
		a.old[0].ProviderID: provider.Off, a.old[1].ProviderID: provider.Running,
		"": provider.Foreign, "gce://project/a/old-0": provider.Foreign, "aws:///a/i-0123456789abcdef0": provider.Foreign,
	} {
		state, err := reader.StateIfOwned(t.Context(), model.Machine{Node: "old-0", ProviderID: id})
		require.NoError(t, err)
		require.Equal(t, want, state, id)
	}
}

func TestAHibernatedInstanceIsNotOff(t *testing.T) {
	hibernated := instance{state: types.InstanceStateNameStopped, stateReason: types.StateReason{Code: new("Client.UserInitiatedHibernate")}}
	state, err := hibernated.machineState()
	require.NoError(t, err)
	require.Equal(t, provider.Running, state)
}

func TestAnInstanceThatIsShuttingDownCountsAsRunning(t *testing.T) {
	for _, name := range []types.InstanceStateName{types.InstanceStateNameStopping, types.InstanceStateNameShuttingDown} {
		state, err := (&instance{state: name}).machineState()
		require.NoError(t, err)
		require.Equal(t, provider.Running, state, name)
	}
}
