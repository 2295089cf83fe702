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

func TestARecordKeepsTheLastDoubt(t *testing.T) {
	now := time.Unix(1e9, 0)
	ctx, record := fence.New(t.Context(), func() time.Time { return now })
	fence.RecordUnanswered(t.Context())
	assert.Zero(t, record.LastUnanswered())
	fence.RecordUnanswered(ctx)
	now = now.Add(time.Minute)
	fence.RecordUnanswered(ctx)
	assert.Equal(t, now, record.LastUnanswered())
}

func TestOnlyAWriteWithAnUnknownOutcomeIsInDoubt(t *testing.T) {
	type server func(w http.ResponseWriter, r *http.Request, giveUp context.CancelFunc)
	answer := func(status int) server {
		return func(w http.ResponseWriter, _ *http.Request, _ context.CancelFunc) { w.WriteHeader(status) }
	}
	hangUp := func(http.ResponseWriter, *http.Request, context.CancelFunc) { panic(http.ErrAbortHandler) }
	outlast := func(_ http.ResponseWriter, r *http.Request, giveUp context.CancelFunc) {
		giveUp()
		<-r.Context().Done()
	}
	for name, c := range map[string]struct {
		method  string
		server  server
		doubted bool
	}{
		"it is accepted":          {http.MethodPut, answer(http.StatusOK), false},
		"it is refused":           {http.MethodPut, answer(http.StatusBadRequest), false},
		"nobody listens":          {http.MethodPut, nil, false},
		"a read is cut off":       {http.MethodGet, hangUp, false},
		"it is cut off":           {http.MethodPut, hangUp, true},
		"the caller gives up":     {http.MethodDelete, outlast, true},
		"the server has given up": {http.MethodPut, answer(http.StatusGatewayTimeout), true},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			ctx, record := fence.New(ctx, time.Now)
			listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.server(w, r, giveUp) }))
			defer listener.Close()
			if c.server == nil {
				listener.Close()
			}
			request, err := http.NewRequestWithContext(ctx, c.method, listener.URL, nil)
			require.NoError(t, err)
			if response, err := (fence.Transport{Next: &http.Transport{}}).RoundTrip(request); err == nil {
				require.NoError(t, response.Body.Close())
			}
			assert.Equal(t, c.doubted, !record.LastUnanswered().IsZero())
		})
	}
}
