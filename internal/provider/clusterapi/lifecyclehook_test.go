package clusterapi

import (
	"testing"

	"github.com/stretchr/testify/require"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/provider"
)

func (w *fixture) onlyHook() provider.LifecycleHook {
	hooks, err := w.provider().ActiveHooks(w.t.Context())
	require.NoError(w.t, err)
	require.Len(w.t, hooks, 1)
	return hooks[0]
}

func TestAMachineWaitsAtTheHookUntilItIsReleased(t *testing.T) {
	const othersHook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup"
	w := newFixture(t)
	p, name := w.provider(), w.machineName("b")
	w.patch("Machine", name, `{"metadata":{"annotations":{"`+othersHook+`":""}}}`)
	w.deleteMachine("b")
	hook := w.onlyHook()
	require.True(t, hook.IsFor(machineFor("b")))
	require.Zero(t, hook.RenewEvery)
	require.Zero(t, hook.ExpiresAt)

	before := w.server.version
	require.NoError(t, p.Renew(t.Context(), hook))
	require.NoError(t, p.Remove(t.Context(), "run/key", machineFor("b")))
	require.NoError(t, p.Release(t.Context(), provider.LifecycleHook{Handle: name + "/a-namesake"}))
	require.Equal(t, before, w.server.version)

	require.NoError(t, p.Release(t.Context(), hook))
	require.Equal(t, map[string]string{othersHook: ""}, w.server.of(machineResource)[name].GetAnnotations())
	require.ErrorIs(t, p.Renew(t.Context(), hook), provider.ErrHookLost)

	delete(w.server.of(machineResource), name)
	require.ErrorIs(t, p.Renew(t.Context(), hook), provider.ErrHookLost)
	require.NoError(t, p.Release(t.Context(), hook))
}

func TestAnErrorNeitherLosesNorReleasesAHook(t *testing.T) {
	w := newFixture(t)
	w.deleteMachine("b")
	hook := w.onlyHook()
	disconnected := w.providerWith(func(clienttesting.Action, func() error) error { return errDisconnected })
	require.ErrorIs(t, disconnected.Renew(t.Context(), hook), errDisconnected)
	require.ErrorIs(t, disconnected.Release(t.Context(), hook), errDisconnected)

	clear(w.server.objects)
	require.ErrorContains(t, w.provider().Renew(t.Context(), hook), `"lab" not found`)

	disconnected.settings.Hook = false
	hooks, err := disconnected.ActiveHooks(t.Context())
	require.NoError(t, err, "it makes no request")
	require.Empty(t, hooks)
}
