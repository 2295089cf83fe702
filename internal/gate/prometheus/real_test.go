package prometheus_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/gate/prometheus"
	lab "github.com/decant/decant/test/lab/prometheus"
	"github.com/decant/decant/test/lab/tools"
)

// This test takes alerts through their states in a real Prometheus, and restarts the server.
func TestAgainstPrometheus(t *testing.T) {
	programs, err := tools.Find()
	if err == nil {
		_, err = os.Stat(programs.Program("prometheus"))
	}
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	server, err := lab.Start(ctx, programs, t.TempDir())
	require.NoError(t, err)
	defer server.Stop()

	critical := newGate(t, prometheus.Settings{URL: server.URL, Match: `severity="critical"`})
	expect := func(want ...string) {
		t.Helper()
		alerts, err := critical.Firing(ctx)
		require.NoError(t, err)
		require.Equal(t, want, alerts)
	}
	const offline = `KafkaOffline{namespace="x",severity="critical"}`

	expect()
	require.NoError(t, server.Fire(ctx, "DiskFilling", map[string]string{"severity": "warning"}))
	expect()
	require.NoError(t, server.Fire(ctx, "KafkaOffline", map[string]string{"severity": "critical", "namespace": "x"}))
	expect(offline)

	query := func(query string) ([]string, error) {
		return newGate(t, prometheus.Settings{URL: server.URL, Query: query, Limit: new(0.5)}).Firing(ctx)
	}
	for text, want := range map[string][]string{
		"0.5": nil, "vector(0.2)": nil, "1": {"the query is 1, above its limit of 0.5"},
		`label_replace(vector(0.75), "pod", "a", "", "") or vector(NaN)`: {`the query{pod="a"} is 0.75, above its limit of 0.5`},
	} {
		above, err := query(text)
		require.NoError(t, err, text)
		require.Equal(t, want, above, text)
	}
	for text, want := range map[string]string{"misspelt": "no number", "vector(NaN)": "no number", "up[1m]": "instant vector", "rate(": "parse error"} {
		_, err := query(text)
		require.ErrorContains(t, err, want, text)
	}

	server.Stop()
	_, err = critical.Firing(ctx)
	require.Error(t, err)
	require.NoError(t, server.Restart(ctx))
	expect(offline)
	require.NoError(t, server.Resolve(ctx, "KafkaOffline"))
	expect()

	// An alert that is pending just after a restart keeps the gate closed. An alert that becomes pending later does
	// not.
	require.Eventually(t, func() bool {
		if server.Resolve(ctx, "Lag") != nil || server.SetPending(ctx, "Lag", map[string]string{"severity": "critical"}) != nil {
			return false
		}
		alerts, err := critical.Firing(ctx)
		return err == nil && len(alerts) == 0
	}, time.Minute, 100*time.Millisecond)
}
