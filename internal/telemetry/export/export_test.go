package export

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/test/lab/otlp"
	"github.com/decant/decant/upgrade"
)

const key = "hush-hush-hush"

// setOnly clears all OTEL_* variables, and sets the given ones. They are written without that prefix, and ~ stands for
// EXPORTER_OTLP_.
func setOnly(t *testing.T, variables ...string) {
	for _, inherited := range os.Environ() {
		if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+strings.Replace(name, "~", "EXPORTER_OTLP_", 1), value)
	}
}

func listen(t *testing.T) *otlp.Receiver {
	receiver, err := otlp.Start("127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(receiver.Close)
	return receiver
}

// logLines is a log whose lines a test can wait for.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func start(t *testing.T) (context.Context, func(), logLines) {
	log := make(logLines, 100)
	ctx, flush, err := Start(t.Context(), slog.New(slog.NewTextHandler(log, nil)))
	require.NoError(t, err)
	return ctx, flush, log
}

func exportOneSpan(ctx context.Context) {
	ctx, work := telemetry.Begin(ctx, "work")
	telemetry.MarkForExport(ctx)
	work.End(nil)
}

func TestWhichVariablesEnableTracing(t *testing.T) {
	endpoint := "~ENDPOINT=" + listen(t).URL
	for want, cases := range map[bool][][]string{
		false: {{}, {"SERVICE_NAME=x", "~PROTOCOL=bad"}, {endpoint, "SDK_DISABLED=TRUE", "TRACES_EXPORTER=bad"}, {endpoint, "TRACES_EXPORTER=none"}},
		true:  {{endpoint}, {strings.Replace(endpoint, "~", "~TRACES_", 1)}, {"TRACES_EXPORTER=otlp"}, {endpoint, "SDK_DISABLED=false", "~PROTOCOL=http/json", "~TRACES_PROTOCOL=grpc"}},
	} {
		for _, variables := range cases {
			setOnly(t, variables...)
			on, err := isTracingEnabled()
			require.NoError(t, err, variables)
			assert.Equal(t, want, on, variables)
		}
	}
}

func TestABadValueIsNamedAndNoKeyIsQuoted(t *testing.T) {
	endpoint := "~ENDPOINT=" + listen(t).URL
	for variable, want := range map[string]string{
		"SDK_DISABLED=1":                                  `OTEL_SDK_DISABLED: "1" is not one of true, false`,
		"TRACES_EXPORTER=jaeger":                          `OTEL_TRACES_EXPORTER: "jaeger" is not one of otlp, none`,
		"~PROTOCOL=http/json":                             `OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" is not one of http/protobuf, grpc`,
		"~ENDPOINT=127.0.0.1:4318":                        "OTEL_EXPORTER_OTLP_ENDPOINT: it must be an http or https URL",
		"~TRACES_ENDPOINT=http://a:" + key + "@127.0.0.1": "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: the exporter ignores a URL's user and query",
		"~HEADERS=a=b,Authorization: Bearer " + key:       "OTEL_EXPORTER_OTLP_HEADERS: item 2 is not name=value",
		"~HEADERS=a=%zz" + key:                            "OTEL_EXPORTER_OTLP_HEADERS: item 1 is not name=value",
		"~TIMEOUT=10s":                                    "OTEL_EXPORTER_OTLP_TIMEOUT: \"10s\" is not a whole number",
		"~CERTIFICATE=" + os.DevNull:                      "OTEL_EXPORTER_OTLP_CERTIFICATE: the file contains no PEM certificate",
		"~CLIENT_CERTIFICATE=" + key:                      "OTEL_EXPORTER_OTLP_CLIENT_KEY: cannot read the file",
		"RESOURCE_ATTRIBUTES=production":                  "OTEL_RESOURCE_ATTRIBUTES: item 1 is not name=value",
		"TRACES_SAMPLER=sometimes":                        `OTEL_TRACES_SAMPLER: "sometimes" is not one of always_on`,
		"TRACES_SAMPLER_ARG=50":                           `OTEL_TRACES_SAMPLER_ARG: "50" is not a number from 0 to 1`,
	} {
		setOnly(t, endpoint, "TRACES_SAMPLER=traceidratio", variable)
		_, _, err := Start(t.Context(), slog.New(slog.DiscardHandler))
		require.ErrorContains(t, err, want)
		assert.ErrorAs(t, err, new(*upgrade.InputError))
		assert.NotContains(t, err.Error(), key)
	}
}

func TestSpansArriveAsTheVariablesSay(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		receiver := listen(t)
		// With the long delay, only the flush can send them.
		setOnly(t, "~ENDPOINT="+receiver.URL, "~PROTOCOL="+protocol, "~HEADERS=Authorization=Bearer%20"+key, "~COMPRESSION=gzip",
			"SERVICE_NAME=upgrades", "RESOURCE_ATTRIBUTES=cluster=blue", "BSP_SCHEDULE_DELAY=3600000")
		ctx, flush, log := start(t)
		exportOneSpan(ctx)
		flush()
		require.Eventually(t, func() bool { return len(receiver.Spans()) == 1 }, time.Minute, time.Millisecond)
		span := receiver.Spans()[0]
		assert.Equal(t, protocol, span.Via.Protocol)
		assert.Equal(t, "Bearer "+key, span.Via.Header.Get("Authorization"))
		assert.Subset(t, span.Resource, map[string]string{"service.name": "upgrades", "cluster": "blue"})
		assert.Empty(t, log)
	}
}

func TestTheSamplerDecides(t *testing.T) {
	for ratio, traced := range map[string]bool{"0": false, "1": true} {
		setOnly(t, "~ENDPOINT="+listen(t).URL, "TRACES_SAMPLER=parentbased_traceidratio", "TRACES_SAMPLER_ARG="+ratio)
		ctx, flush, _ := start(t)
		ctx, _ = telemetry.Begin(ctx, "work")
		assert.Equal(t, traced, telemetry.TraceID(ctx) != "")
		flush()
	}
}

// The collector answers only after the work and the flush have returned, so neither can have waited for it.
func TestAHangingCollectorBlocksNothing(t *testing.T) {
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer server.Close()
	defer close(release)
	setOnly(t, "~ENDPOINT="+server.URL, "~TIMEOUT=3600000", "BSP_EXPORT_TIMEOUT=3600000", "BSP_MAX_QUEUE_SIZE=512")
	ctx, flush, log := start(t)
	for range 5000 {
		exportOneSpan(ctx)
	}
	flush()
	assert.Contains(t, <-log, "The last spans are lost")
}

func TestAnOutageIsLoggedOnceAndWithoutTheKey(t *testing.T) {
	statuses := make(chan int)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := <-statuses; status != http.StatusOK {
			http.Error(w, fmt.Sprint("unknown key ", r.Header.Get("Authorization")), status)
		}
	}))
	defer server.Close()
	setOnly(t, "~ENDPOINT="+server.URL+"/path-hush", "~HEADERS=Authorization=Bearer%20"+key)
	ctx, flush, log := start(t)
	defer flush()
	for _, status := range []int{http.StatusUnauthorized, http.StatusUnauthorized, http.StatusOK} {
		exportOneSpan(ctx)
		statuses <- status
	}
	outage := <-log
	assert.Regexp(t, "Spans are lost.*401", outage)
	assert.NotContains(t, outage, "hush")
	assert.Contains(t, <-log, `accepts spans again." lost=2`)
}
