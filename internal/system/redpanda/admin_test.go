package redpanda_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

const decommissionTwo = "PUT /v1/brokers/2/decommission"

func redirectTo(pod string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { simulator.Redirect(w, r, pod) }
}

func TestRedirectCarriesLoginAndBodyToTheClustersOwnBroker(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{RequireAuth: true})
	f.answer(answers{"broker-0 " + decommissionTwo: redirectTo("broker-1"), "broker-0 PUT /v1/cluster_config": redirectTo("broker-1")})

	f.decommission(f.connect(), 2, system.MoveOptions{Throttle: mebibyte, UndoLog: &systemtest.UndoLog{}})

	for _, path := range []string{"/v1/cluster_config", "/v1/brokers/2/decommission"} {
		assert.Contains(t, f.Writes(), simulator.Write{Pod: "broker-1", Method: http.MethodPut, Path: path, Status: http.StatusOK, Applied: true})
	}
}

func TestRedirectToAForeignHostIsNotFollowed(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	foreign := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer foreign.Close()
	f := newFixture(t, simulator.Options{RequireAuth: true, TLS: simulator.TLSOff})
	f.answer(answers{decommissionTwo: http.RedirectHandler(foreign.URL, http.StatusTemporaryRedirect).ServeHTTP})

	err := f.connect().Decommission(t.Context(), 2, system.MoveOptions{})

	require.ErrorContains(t, err, "not one of the cluster's brokers")
	assert.Zero(t, requests.Load())
}

func TestUnsafeRedirectsAreNotFollowed(t *testing.T) {
	sibling := simulator.PodHost("broker-1") + ":9644/v1/cluster_config"
	for name, canned := range map[string]answers{
		"out of TLS":           {"broker-0 PUT /v1/cluster_config": http.RedirectHandler("http://"+sibling, http.StatusTemporaryRedirect).ServeHTTP},
		"from a write to read": {"broker-0 PUT /v1/cluster_config": http.RedirectHandler("https://"+sibling, http.StatusFound).ServeHTTP},
		"of a read":            {"GET /v1/brokers": redirectTo("broker-2")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{})
			f.answer(canned)
			err := f.connect().Decommission(t.Context(), 2, system.MoveOptions{Throttle: mebibyte, UndoLog: &systemtest.UndoLog{}})
			require.ErrorContains(t, err, "redirect not followed")
			assert.Empty(t, f.draining())
		})
	}
}

func TestRedirectLoopHonoursRetryAfterAndEnds(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	f.answer(answers{"broker-0 " + decommissionTwo: redirectTo("broker-1"), "broker-1 " + decommissionTwo: redirectTo("broker-0")})
	started := time.Now()

	err := f.connect().Decommission(t.Context(), 2, system.MoveOptions{})

	require.ErrorContains(t, err, "do not agree on a leader")
	assert.GreaterOrEqual(t, time.Since(started), time.Second)
	assert.Less(t, len(f.Writes()), 10)
}

func TestALongRetryAfterDoesNotDelayTheCall(t *testing.T) {
	for name, reply := range map[string]http.HandlerFunc{
		"on a redirect": redirectTo("broker-1"),
		"on a 503":      refusal(http.StatusServiceUnavailable, "Not ready"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{})
			var asked atomic.Bool
			f.Intercept(func(_ string, w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Method != http.MethodPut || asked.Swap(true) {
					next.ServeHTTP(w, r)
					return
				}
				w.Header().Set("Retry-After", "3600")
				reply(w, r)
			})
			ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
			defer cancel()
			require.NotErrorIs(t, f.connect().Decommission(ctx, 2, system.MoveOptions{}), context.DeadlineExceeded)
			assert.Equal(t, []int{2}, f.draining())
		})
	}
}

func TestALostWriteIsRecordedEvenIfARetrySucceeds(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	var lost atomic.Bool
	f.Intercept(func(_ string, w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && !lost.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
	ctx, record := fence.New(t.Context(), time.Now)
	cluster := f.connect()
	f.retry(func() error { return cluster.Decommission(ctx, 2, system.MoveOptions{}) })
	assert.NotZero(t, record.LastUnanswered())
}
