package clusterapi

import (
	"testing"

	"github.com/stretchr/testify/require"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/provider"
)

func (w *world) onlyHold() provider.LifecycleHook {
	holds, err := w.provider().ActiveHooks(w.t.Context())
	require.NoError(w.t, err)
	require.Len(w.t, holds, 1)
	return holds[0]
}

func TestAHoldLastsUntilItIsReleased(t *testing.T) {
	const othersHook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup"
	w := newWorld(t)
	p, name := w.provider(), w.machineName("b")
	w.patch("Machine", name, `{"metadata":{"annotations":{"`+othersHook+`":""}}}`)
	w.deleteMachine("b")
	hold := w.onlyHold()
	require.True(t, hold.IsFor(pin("b")))
	require.Zero(t, hold.RenewEvery)
	require.Zero(t, hold.ExpiresAt)

	before := w.server.version
	require.NoError(t, p.Renew(t.Context(), hold))
	require.NoError(t, p.Remove(t.Context(), "run/key", pin("b")))
	require.NoError(t, p.Release(t.Context(), provider.LifecycleHook{Handle: name + "/a-namesake"}))
	require.Equal(t, before, w.server.version)

	require.NoError(t, p.Release(t.Context(), hold))
	require.Equal(t, map[string]string{othersHook: ""}, w.server.of(machines)[name].GetAnnotations())
	require.ErrorIs(t, p.Renew(t.Context(), hold), provider.ErrHookLost)

	delete(w.server.of(machines), name)
	require.ErrorIs(t, p.Renew(t.Context(), hold), provider.ErrHookLost)
	require.NoError(t, p.Release(t.Context(), hold))
}

func TestAnErrorNeitherLosesNorEndsAHold(t *testing.T) {
	w := newWorld(t)
	w.deleteMachine("b")
	hold := w.onlyHold()
	cut := w.through(func(clienttesting.Action, func() error) error { return errCut })
	require.ErrorIs(t, cut.Renew(t.Context(), hold), errCut)
	require.ErrorIs(t, cut.Release(t.Context(), hold), errCut)

	clear(w.server.objects)
	require.ErrorContains(t, w.provider().Renew(t.Context(), hold), `"lab" not found`)

	cut.settings.Hook = false
	holds, err := cut.ActiveHooks(t.Context())
	require.NoError(t, err, "it makes no request")
	require.Empty(t, holds)
}
