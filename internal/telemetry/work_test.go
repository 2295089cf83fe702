package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/telemetry/telemetrytest"
)

func read(ctx context.Context) {
	telemetry.Request{System: "system", Operation: "read"}.Start(ctx).End(http.StatusOK, nil)
}

func write(ctx context.Context, target string, status int) {
	telemetry.Request{System: "system", Operation: "write", Target: target, Writes: true}.Start(ctx).End(status, nil)
}

func TestWhichOfAHundredPollsAreExported(t *testing.T) {
	for name, c := range map[string]struct {
		look func(ctx context.Context, number int) error
		kept string
	}{
		"the first, ever fewer, and the last": {func(context.Context, int) error { return nil }, "1 2 3 4 16 64 100"},
		"each with a new write": {func(ctx context.Context, number int) error {
			if number%10 == 0 {
				write(ctx, fmt.Sprint("pod ", number), http.StatusOK)
			}
			return nil
		}, "1 2 3 4 10 16 20 30 40 50 60 64 70 80 90 100"},
		"the one in which a refused write goes through": {func(ctx context.Context, number int) error {
			if number < 50 {
				write(ctx, "pod", http.StatusTooManyRequests)
			} else if number == 50 {
				write(ctx, "pod", http.StatusCreated)
			}
			return nil
		}, "1 2 3 4 16 50 64 100"},
		"the first of an outage": {func(_ context.Context, number int) error {
			if number > 70 {
				return errors.New("no answer")
			}
			return nil
		}, "1 2 3 4 16 64 71 72 73 74 86 100"},
	} {
		t.Run(name, func(t *testing.T) {
			spans := telemetrytest.Attempt(t, func(ctx context.Context) {
				for number := 1; number <= 100; number++ {
					end := telemetry.BeginPoll(ctx)
					read(ctx)
					end("", c.look(ctx, number))
				}
			})
			var kept []string
			var untraced string
			for _, span := range spans.Ended() {
				if span.Name() == "look" {
					kept, untraced = append(kept, telemetrytest.Attribute(span, "decant.look")), telemetrytest.Attribute(span, "decant.looks.untraced")
				}
			}
			assert.Equal(t, c.kept, strings.Join(kept, " "))
			assert.Equal(t, fmt.Sprint(100-len(kept)), untraced)
		})
	}
}

func TestAPollIsExportedBeforeItsRequests(t *testing.T) {
	ctx, spans := telemetrytest.Start(t.Context())
	ctx, _ = telemetry.BeginAttempt(ctx, 1)
	end := telemetry.BeginPoll(ctx)
	for range 150 {
		read(ctx)
	}
	write(ctx, "claim", http.StatusOK)
	require.Empty(t, spans.Ended(), "a worker that is killed now must leave no orphan")

	end("", nil)
	poll, requests := spans.Ended()[0], spans.Ended()[1:]
	assert.Equal(t, "50", telemetrytest.Attribute(poll, "decant.reads.untraced"))
	require.Len(t, requests, 101)
	assert.Equal(t, "system write", requests[100].Name())
	assert.Equal(t, poll.SpanContext(), requests[100].Parent())
}

func TestADayOfFailingAttemptsMakesFewSpans(t *testing.T) {
	const attempts = 24 * 60 * 60 / 5
	ctx, spans := telemetrytest.Start(t.Context())
	try := func(number int, err error) {
		ctx, work := telemetry.BeginAttempt(ctx, number)
		end := telemetry.BeginPoll(ctx)
		write(ctx, "node", http.StatusOK)
		end("", nil)
		work.End(err)
	}
	for number := 1; number < attempts; number++ {
		try(number, errors.New("it broke"))
	}
	const traced = 16 + 5 // and the 64th to the 16,384th
	require.Len(t, spans.Ended(), 3*traced)
	try(attempts, nil)
	assert.Equal(t, []string{"look", "system write"}, spans.Names()[3*traced:], "the one that succeeds is traced")
}

func TestWorkIsExportedOnlyIfItIsKept(t *testing.T) {
	ctx, spans := telemetrytest.Start(t.Context())
	poll, work := telemetry.Begin(ctx, "poll")
	read(poll)
	work.End(errors.New("no answer"))
	telemetry.MarkForExport(poll)
	read(ctx)
	require.Empty(t, spans.Ended())

	start, work := telemetry.Begin(ctx, "start")
	read(start)
	telemetry.MarkForExport(start)
	work.End(errors.New("bad \xff byte"))
	read(start)
	assert.Equal(t, []string{"start", "system read"}, spans.Names())
	assert.Equal(t, "bad  byte", spans.Ended()[0].Status().Description)
}

func TestTraceparentIsSentOnlyWithWritesThatWillBeExported(t *testing.T) {
	received := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received <- r.Header.Get("traceparent")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	send := func(ctx context.Context, method string, propagate bool) string {
		request, err := http.NewRequestWithContext(ctx, method, server.URL+"/pods/web/eviction?token=hush", nil)
		require.NoError(t, err)
		transport := &telemetry.Transport{Next: server.Client().Transport, Propagate: propagate, Describe: func(r *http.Request) telemetry.Request { return telemetry.DescribeREST("api", r, 0) }}
		response, err := transport.RoundTrip(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Empty(t, request.Header, "the caller's request is its own")
		return <-received
	}
	var sent []string
	spans := telemetrytest.Attempt(t, func(ctx context.Context) {
		assert.Empty(t, send(ctx, http.MethodPut, false))
		for range 10 {
			end := telemetry.BeginPoll(ctx)
			assert.Empty(t, send(ctx, http.MethodGet, true))
			if parent := send(ctx, http.MethodPost, true); parent != "" {
				sent = append(sent, parent)
			}
			end("", nil)
		}
	})
	var exported []string
	for _, span := range spans.Ended() {
		if span.Name() == "api POST eviction" {
			exported = append(exported, fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID()))
		}
	}
	require.Len(t, sent, 4)
	assert.Subset(t, exported, sent)
	assert.NotContains(t, spans.String(), "hush")
}
