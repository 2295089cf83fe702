package webhook

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider"
)

func TestAProbeOnlyAsksForTheStateOfAPlaceholderMachine(t *testing.T) {
	hook, service := serve(t, answer{200, `{"state":"gone"}`}, answer{200, `{"state":"running"}`}, answer{401, `{"message":"bad secret-token"}`})
	result, err := hook.Probe(t.Context())
	require.NoError(t, err)
	require.Empty(t, result.Warnings)
	require.Len(t, service.received(), 1)
	require.Equal(t, "POST /secret-path/state?code=secret-query", service.received()[0].route)
	require.Contains(t, service.received()[0].body, "no-such-node")

	result, err = hook.Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Warnings[0], "running, but the protocol requires gone")

	_, err = hook.Probe(t.Context())
	require.True(t, provider.IsRefusal(err))
	require.ErrorContains(t, err, "401")
	require.NotContains(t, err.Error(), "secret")
}
