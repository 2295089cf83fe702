package aks

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aks"
)

func TestRemoveDeletesOnlyTheNamedMachine(t *testing.T) {
	f := newFixture(t)
	var machines []model.Machine
	for i := range 5 {
		machines = append(machines, f.boot(fmt.Sprint("old-", i), "old", zone1))
	}
	f.LoseReply("deleteMachines")
	providertest.RequirePlainError(t, f.provider().Remove(t.Context(), "key", machines[4]), "deleting machine old-4")
	require.NoError(t, f.provider().Remove(t.Context(), "key", machines[4]))

	unfreeze := f.Freeze()
	assert.Equal(t, provider.Running, f.state(machines[4]), "the deletion has only begun")
	providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "other", machines[0]), "in-progress")
	unfreeze()
	f.awaitOperations()
	assert.Equal(t, provider.Gone, f.state(machines[4]))
	require.NoError(t, f.provider().Remove(t.Context(), "key", machines[4]))
	assert.Equal(t, 4, f.Size(fake.OldPool))
	assert.Equal(t, provider.Running, f.state(machines[0]))
}

func TestAMachineThatNeverJoinedIsKnownByItsName(t *testing.T) {
	f := newFixture(t)
	machine := model.Machine{Node: f.add("run/a")}
	require.NoError(t, f.provider().Remove(t.Context(), "key", machine))
	f.awaitOperations()
	assert.Equal(t, provider.Gone, f.state(machine))
	assert.Zero(t, f.Size(new1))
}

func TestADeletionThatFailsAfterItWasAcceptedIsReportedAndRetried(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", "old", zone1)
	unlock := f.LockVMs()
	providertest.RequirePlainError(t, f.provider().Remove(t.Context(), "key", machine), "ScopeLocked")
	unlock()
	f.Deny("operationResults.get")
	providertest.RequirePlainError(t, f.provider().Remove(t.Context(), "key", machine), "AuthorizationFailed")
	f.awaitOperations()
	assert.Equal(t, provider.Gone, f.state(machine))
}

func TestMachinesOutsideTheClusterAreRefused(t *testing.T) {
	f := newFixture(t)
	old := f.boot("old-0", "old", zone1)
	for text, machine := range map[string]model.Machine{
		"old-0 is in no node pool":    {Node: "old-0", ProviderID: old.ProviderID, Labels: map[string]string{poolLabel: new1}},
		"is in subscription other":    {Node: "old-0", ProviderID: strings.Replace(old.ProviderID, fake.Subscription, "other", 1), Labels: old.Labels},
		"not in an Azure scale set":   {Node: "old-0", ProviderID: "gce://project/zone/old-0", Labels: old.Labels},
		"00000a is in no node pool o": {Node: "aks-old-25481572-vmss00000a", ProviderID: old.ProviderID},
	} {
		providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "key", machine), text)
		_, err := f.provider().Review(t.Context(), []model.Machine{machine})
		providertest.RequireRefusal(t, err, text)
	}
	providertest.RequireRefusal(t, f.provider().Remove(t.Context(), "key", model.Machine{Node: "database"}), "in no node pool")
	assert.Zero(t, f.calls("deleteMachines"))
}

func TestState(t *testing.T) {
	f := newFixture(t)
	machine := f.boot("old-0", "old", zone1)
	for power, want := range map[string]provider.State{
		"starting": provider.Pending, "running": provider.Running, "stopping": provider.Running,
		"deallocating": provider.Running, "stopped": provider.Off, "deallocated": provider.Off,
	} {
		f.SetPower(machine.Node, power)
		assert.Equal(t, want, f.state(machine), power)
	}
	for _, power := range []string{"", "unknown"} {
		f.SetPower(machine.Node, power)
		_, err := f.provider().State(t.Context(), machine)
		providertest.RequirePlainError(t, err, "unknown power state")
	}
	f.DeletePool(fake.OldPool)
	assert.Equal(t, provider.Gone, f.state(machine))

	machine.ProviderID = strings.Replace(machine.ProviderID, "mc_lab_lab_region", fake.ResourceGroup, 1)
	_, err := f.provider().State(t.Context(), machine)
	assert.ErrorContains(t, err, "ParentResourceNotFound", "the pool that has gone was in another resource group")
}

func TestAVMThatItsScaleSetListsIsNotGone(t *testing.T) {
	f := newFixture(t)
	old := f.boot("old-0", "old", zone1)
	f.HideVMs()
	state, _ := f.provider().State(t.Context(), old)
	assert.NotEqual(t, provider.Gone, state)
	assert.Equal(t, 1, f.calls("vms.list"))
}

func TestUnknownIsNotGone(t *testing.T) {
	f := newFixture(t)
	old := f.boot("old-0", "old", zone1)
	changed := func(from, to string) model.Machine {
		return model.Machine{ProviderID: strings.Replace(old.ProviderID, from, to, 1), Labels: old.Labels}
	}
	absent := changed("virtualMachines/10", "virtualMachines/99")
	require.Equal(t, provider.Gone, f.state(absent))
	f.Deny("vms.list")
	for text, machine := range map[string]model.Machine{
		"AuthorizationFailed":     absent,
		"ResourceGroupNotFound":   changed("mc_lab", "mc_other"),
		"'aks-other-25481572":     changed("aks-old", "aks-other"),
		"'aks-unlabelled-0-vmss'": {Node: "aks-unlabelled-0-vmss000000"},
	} {
		state, err := f.provider().State(t.Context(), machine)
		require.ErrorContains(t, err, text)
		assert.Empty(t, state, text)
		assert.ErrorContains(t, f.provider().Remove(t.Context(), "key", machine), text)
	}
}

func TestA404FromAProxyProvesNothingAndIsNotQuoted(t *testing.T) {
	recorder := httptest.NewRecorder()
	http.Error(recorder, "no route for Bearer token", http.StatusNotFound)
	response := recorder.Result()
	defer response.Body.Close()
	err := wrapError("reading", runtime.NewResponseError(response))
	assert.EqualError(t, err, "reading: 404 Not Found")
	assert.False(t, provider.IsRefusal(err))
	assert.Empty(t, notFoundCode(err))
}

func TestMachineStateReportsOnlyTheProvidersOwnMachines(t *testing.T) {
	f := newFixture(t)
	own := f.boot("old-0", "old", zone1)
	var reader provider.OwnershipChecker = f.provider()
	for _, id := range []string{"", "aws:///a/i-0123456789abcdef0", strings.Replace(own.ProviderID, f.settings.Subscription, "other", 1)} {
		state, err := reader.StateIfOwned(t.Context(), model.Machine{Node: "aks-old-25481572-vmss00009z", UID: "uid", ProviderID: id})
		require.NoError(t, err)
		require.Equal(t, provider.Foreign, state, id)
	}
	require.Empty(t, f.Requests())

	f.SetPower(own.Node, "deallocated")
	state, err := reader.StateIfOwned(t.Context(), own)
	require.NoError(t, err)
	require.Equal(t, provider.Off, state)
}
