//go:build soak

package e2e

// This test runs a real Prometheus with the chart's alert rules. It also checks the metrics of a move.

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/prometheus"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/upgrade"
)

// monitor is a Prometheus that scrapes some workers and the API server.
type monitor struct {
	r *runner
	*prometheus.Server
}

func (r *runner) startMonitor(workers ...string) monitor {
	r.t.Helper()
	shipped, err := os.ReadFile("../../deploy/helm/decant/monitoring/alerts.yaml")
	require.NoError(r.t, err)
	shortened := regexp.MustCompile(`for: \d+m`).ReplaceAllString(strings.ReplaceAll(string(shipped), "30 * 60", "1"), "for: 1s")

	apiServer := prometheus.NewJob("apiserver", strings.TrimPrefix(r.RESTConfig.Host, "https://"))
	apiServer["scheme"], apiServer["scrape_interval"] = "https", "5s" // The interval is also the timeout, and the page is large.
	apiServer["tls_config"] = map[string]string{
		"ca_file": r.tempFile(string(r.RESTConfig.CAData)), "cert_file": r.tempFile(string(r.RESTConfig.CertData)), "key_file": r.tempFile(string(r.RESTConfig.KeyData)),
	}
	programs, err := tools.Find()
	require.NoError(r.t, err)
	server, err := prometheus.StartScraping(r.t.Context(), programs, r.t.TempDir(), prometheus.ScrapeConfig{
		Jobs: []prometheus.Job{prometheus.NewJob("decant", workers...), apiServer}, Rules: shortened,
	})
	require.NoError(r.t, err)
	r.t.Cleanup(server.Stop)
	return monitor{r, server}
}

// await returns the first value of an expression, once it has one.
func (m monitor) await(format string, args ...any) (value float64) {
	m.r.t.Helper()
	expression := fmt.Sprintf(format, args...)
	m.r.eventually(expression, func(ctx context.Context) bool {
		samples, _ := m.Query(ctx, expression)
		if len(samples) > 0 {
			value = samples[0].Value
		}
		return len(samples) > 0
	})
	return value
}

func firing(alert, labels string) string {
	return fmt.Sprintf(`ALERTS{alertstate="firing", alertname=%q, %s}`, alert, labels)
}

// hangGuard replaces the guard's certificate with a pipe that never delivers, so that the guard accepts connections and
// answers none.
func (r *runner) hangGuard() {
	r.t.Helper()
	text, err := os.ReadFile(r.configFile)
	require.NoError(r.t, err)
	var config struct{ Guard struct{ CertFile string } }
	require.NoError(r.t, yaml.Unmarshal(text, &config))
	pipe := config.Guard.CertFile + ".pipe"
	require.NoError(r.t, syscall.Mkfifo(pipe, 0o600))
	require.NoError(r.t, os.Rename(pipe, config.Guard.CertFile))
	r.shell(`kubectl patch validatingwebhookconfiguration lab-guard --type json -p '[{"op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 1}]'`)
}

func (r *runner) probeCode(address, path string) int {
	r.t.Helper()
	response, err := http.Get("http://" + address + path)
	require.NoError(r.t, err)
	require.NoError(r.t, response.Body.Close())
	return response.StatusCode
}

func endedSteps(status upgrade.Status) (count int, took time.Duration) {
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		for _, step := range task.Steps {
			if !step.FinishedAt.IsZero() {
				count, took = count+1, took+step.FinishedAt.Sub(step.StartedAt)
			}
		}
	}
	return count, took
}

func TestAGuardOutageRaisesAlertsAndDoesNotEndangerAnUpgrade(t *testing.T) {
	guard := guardAddress(t)
	host, _, _ := net.SplitHostPort(guard)
	first, second := net.JoinHostPort(host, "19090"), net.JoinHostPort(host, "19091")
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, SpareNodes: 1, Guard: guard}).withShortStallAfter()
	worker := r.startWorker("--guard", guard, "--metrics", first)
	m := r.startMonitor(first, second)
	m.await("decant_guard_up == 1 and decant_worker_polling == 1 unless on () ALERTS")
	r.optIn("move", time.Hour)

	// A move that stalls.
	disk := r.diskUID("broker-0")
	r.startWithMovesPaused()
	r.awaitBlocker(upgrade.ReasonStalled, "")
	stalled := r.await("the workflow to record the blocker", func(status upgrade.Status) bool { return len(status.BlockedSince) > 0 })
	require.Positive(t, stalled.Progress.BytesLeft)
	m.await(`decant_move_left_bytes == %d and on () decant_upgrades{phase="blocked"} == 1`, int64(stalled.Progress.BytesLeft))
	m.await("%s", firing("DecantBlockedTooLong", `reason="stalled"`))
	stepsBefore, tookBefore := endedSteps(stalled)
	m.await("sum(decant_step_duration_seconds_count) == %d", stepsBefore)
	r.requireRefused("broker-0", "upgrade test is blocked")
	m.await(`decant_guard_decisions_total{decision="refused"} == 1`)

	// The worker stops. Two other workers replay the upgrade, and both know how long it has been blocked.
	require.Zero(t, worker.stop(syscall.SIGTERM))
	m.await("%s and on () %s", firing("DecantGuardDown", `evidence="probe"`), firing("DecantNoWorker", ""))
	r.startWorker("--guard", guard, "--metrics", first)
	r.startWorker("--metrics", second)
	m.await(`count(decant_blocked_seconds{reason="stalled"} > %f) == 2`, time.Since(stalled.BlockedSince[upgrade.ReasonStalled]).Seconds())
	m.await(`decant_guard_up == 1 unless on () ALERTS{alertname=~"DecantGuardDown|DecantNoWorker"}`)
	assert.Equal(t, stalled.BlockedSince, r.await("the status", func(upgrade.Status) bool { return true }).BlockedSince)

	// The webhook hangs, in a process that still serves its metrics.
	r.hangGuard()
	m.await("%s and on () decant_guard_up == 0", firing("DecantGuardDown", `evidence="probe"`))
	assert.Equal(t, []int{http.StatusOK, http.StatusServiceUnavailable}, []int{r.probeCode(first, "/healthz"), r.probeCode(first, "/readyz")})

	// The eviction that the guard refused before is allowed during the move. The upgrade does not depend on the guard.
	evicted := r.pod("broker-0")
	require.NoError(t, r.evict(evicted.Name))
	r.eventually("broker-0 to return", func(ctx context.Context) bool {
		return r.podWasRecreated(ctx, evicted.Name, evicted.UID) && r.pod(evicted.Name).Spec.NodeName == "old-0"
	})
	assert.Equal(t, disk, r.diskUID("broker-0"))
	m.await("apiserver_admission_webhook_fail_open_count > 0") // The alert needs this first sample to see the later failures as an increase.
	r.Redpanda.ResumeMoves()
	r.awaitHandover("old-0")
	drained, err := r.Cloud.DrainAndDestroy(t.Context(), "old-0", waitTimeout)
	require.NoError(t, err)
	assert.True(t, drained)
	steps, took := endedSteps(r.awaitCleanEnd(upgrade.PhaseSucceeded))
	m.await(`max(decant_upgrades{phase="succeeded"}) == 1 and max(decant_move_left_bytes) == 0 and max(decant_blocked_seconds) == 0`)
	m.await("sum(decant_step_duration_seconds_count) == %d and abs(sum(decant_step_duration_seconds_sum) - %f) < 0.001", steps-stepsBefore, (took - tookBefore).Seconds())

	// The cloud drains a node that nobody has emptied, and destroys its disk. Decant must cause no further loss.
	disk, decommissions := r.diskUID("broker-1"), r.decommissions()
	drained, err = r.Cloud.DrainAndDestroy(t.Context(), "old-1", waitTimeout)
	require.NoError(t, err)
	assert.True(t, drained)
	m.await("%s", firing("DecantGuardDown", `evidence="evictions"`))
	violations := auditOf(t, r.Lab).Violations
	require.Len(t, violations, 1)
	assert.Equal(t, audit.DiskErased, violations[0].Rule)
	assert.Equal(t, disk, r.diskUID("broker-1"))
	assert.Equal(t, decommissions, r.decommissions())
}
