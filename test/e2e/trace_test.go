package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/otlp"
	"github.com/decant/decant/upgrade"
)

// A pipeline's trace continues through two workers, of which one exports over HTTP and one over gRPC. The lab's own
// records of the requests to the brokers and the cloud show whether a span is missing.
func TestTheTraceTheLogsAndTheEventsAgree(t *testing.T) {
	const traceID, callerID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, SpareNodes: 1, Traces: true}).withShortStallAfter()
	first, api := r.startWorkerWithAPI("-o", "json")
	r.Redpanda.PauseMoves()
	var started upgrade.Status
	answer := r.post(api+"/v1/upgrades", `{"nodes": ["old-0"], "provider": "lab-reboot", "settle": "0s"}`, http.Header{"Traceparent": {"00-" + traceID + "-" + callerID + "-01"}})
	require.NoError(t, json.Unmarshal(answer, &started))
	r = r.forUpgrade(started.ID)

	r.awaitBlocker(upgrade.ReasonStalled, "no progress")
	require.Zero(t, first.stop(syscall.SIGTERM))
	second := r.withEnv("OTEL_EXPORTER_OTLP_PROTOCOL=grpc").startWorker("-o", "json")
	r.Redpanda.ResumeMoves()
	assert.Equal(t, []string{traceID, traceID}, []string{started.TraceID, r.awaitCleanEnd(upgrade.PhaseSucceeded).TraceID})
	require.Zero(t, second.stop(syscall.SIGTERM))

	spans := r.Traces.Spans()
	t.Log(spans)
	assert.Equal(t, []string{traceID}, spans.TraceIDs())
	roots := spans.Orphans()
	require.Len(t, roots, 1)
	assert.Equal(t, []string{"POST /v1/upgrades", callerID}, []string{roots[0].Name, roots[0].ParentID})
	r.requireTraced("kubernetes PATCH nodes", "kubernetes DELETE persistentvolumeclaims", "kubernetes POST eviction", "redpanda PUT", "webhook reboot")
	writes := spans.Where(func(s otlp.Span) bool { return s.Attributes["decant.writes"] == "true" })
	assert.Len(t, writes.Named("redpanda "), len(r.Redpanda.Writes()))
	assert.Len(t, writes.Named("webhook "), len(r.Cloud.Calls()))
	assert.NotEmpty(t, spans.Where(func(s otlp.Span) bool { return s.Via.Protocol == "grpc" }))
	for _, secret := range []string{staticToken, r.release.config.BearerToken} {
		assert.NotContains(t, fmt.Sprintf("%+v", []otlp.Span(spans)), secret)
	}

	var steps []upgrade.Step
	for line := range strings.Lines(first.stderr.String() + second.stderr.String()) {
		var logged struct {
			Msg, Upgrade, Node string
			Step               upgrade.Step
			Trace              string `json:"trace_id"`
		}
		require.NoError(t, json.Unmarshal([]byte(line), &logged), line)
		if logged.Msg == "Began a step." && logged.Node != "" {
			assert.Equal(t, []string{started.ID, "old-0", traceID}, []string{logged.Upgrade, logged.Node, logged.Trace})
			steps = append(steps, logged.Step)
		}
	}
	_, events, _ := strings.Cut(r.shell("kubectl describe node old-0"), "\nEvents:")
	t.Log(events)
	var taken []upgrade.Step
	for _, record := range taskOf(r.awaitPhase(upgrade.PhaseSucceeded), "old-0").Steps {
		taken = append(taken, record.Step)
		assert.Contains(t, events, fmt.Sprintf("Step: %s (upgrade %s)", record.Step.Label(), started.ID))
	}
	assert.Equal(t, taken, steps, "each step is logged once, though the second worker replays them")
	assert.Regexp(t, `(?s)Step: cordon.*Warning +Blocked.*no progress.*Unblocked.*ProvenSafe.*UpgradeDone`, events)
}

// requireTraced waits until the upgrade's trace has, for each name, a request span that starts with the name and
// belongs to an activity.
func (r *runner) requireTraced(names ...string) {
	r.t.Helper()
	for _, name := range names {
		r.eventually("a span "+name+" under its activity", func(context.Context) bool {
			spans := r.Traces.Spans().TracesWith(r.upgradeID)
			return slices.ContainsFunc(spans.Named(name), func(request otlp.Span) bool {
				return len(spans.Ancestors(request).Named("RunActivity:")) == 1
			})
		})
	}
}
