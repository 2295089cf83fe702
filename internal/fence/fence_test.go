package fence_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/fence"
)

func TestAFenceKeepsTheTimeOfTheLastUnansweredWrite(t *testing.T) {
	now := time.Unix(1e9, 0)
	ctx, guard := fence.New(t.Context(), func() time.Time { return now })
	fence.RecordUnanswered(t.Context())
	assert.Zero(t, guard.LastUnanswered())
	fence.RecordUnanswered(ctx)
	now = now.Add(time.Minute)
	fence.RecordUnanswered(ctx)
	assert.Equal(t, now, guard.LastUnanswered())
}

func TestOnlyAWriteWithAnUnknownOutcomeCountsAsUnanswered(t *testing.T) {
	type server func(w http.ResponseWriter, r *http.Request, cancel context.CancelFunc)
	answer := func(status int) server {
		return func(w http.ResponseWriter, _ *http.Request, _ context.CancelFunc) { w.WriteHeader(status) }
	}
	hangUp := func(http.ResponseWriter, *http.Request, context.CancelFunc) { panic(http.ErrAbortHandler) }
	cancelAndWait := func(_ http.ResponseWriter, r *http.Request, cancel context.CancelFunc) {
		cancel()
		<-r.Context().Done()
	}
	for name, c := range map[string]struct {
		method     string
		server     server
		unanswered bool
	}{
		"the write is accepted": {http.MethodPut, answer(http.StatusOK), false},
		"the write is refused":  {http.MethodPut, answer(http.StatusBadRequest), false},
		"nobody listens":        {http.MethodPut, nil, false},
		"a read is cut off":     {http.MethodGet, hangUp, false},
		"a write is cut off":    {http.MethodPut, hangUp, true},
		"the caller cancels":    {http.MethodDelete, cancelAndWait, true},
		"the server times out":  {http.MethodPut, answer(http.StatusGatewayTimeout), true},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ctx, guard := fence.New(ctx, time.Now)
			listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.server(w, r, cancel) }))
			defer listener.Close()
			if c.server == nil {
				listener.Close()
			}
			request, err := http.NewRequestWithContext(ctx, c.method, listener.URL, nil)
			require.NoError(t, err)
			if response, err := (fence.Transport{Next: &http.Transport{}}).RoundTrip(request); err == nil {
				require.NoError(t, response.Body.Close())
			}
			assert.Equal(t, c.unanswered, !guard.LastUnanswered().IsZero())
		})
	}
}
