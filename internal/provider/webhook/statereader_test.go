package webhook

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider"
)

func TestGoneIsTrustedOnlyForNodesThatMatchTheSelector(t *testing.T) {
	for _, c := range []struct {
		selector   string
		says, want provider.State
		calls      int
	}{
		{"", provider.Off, provider.Off, 1},
		{"", provider.Gone, provider.Foreign, 1},
		{"pool=old", provider.Gone, provider.Gone, 1},
		{"pool=other", provider.Off, provider.Foreign, 0},
	} {
		webhook, service := serve(t, answer{http.StatusOK, `{"state":"` + string(c.says) + `"}`})
		webhook.settings.NodeSelector = c.selector
		var reader provider.StateReader
		reader, err := New(webhook.settings)
		require.NoError(t, err)
		state, err := reader.MachineState(t.Context(), machine)
		require.NoError(t, err)
		require.Equal(t, c.want, state, "%+v", c)
		require.Len(t, service.received(), c.calls)
	}
	_, err := New(Settings{URL: "http://127.0.0.1:1", Action: "reboot", NodeSelector: "pool in"})
	require.ErrorContains(t, err, "nodeSelector")
}
