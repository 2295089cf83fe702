package redpanda

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// slowBroker is a broker that sends a byte of its answer after each pause.
type slowBroker struct {
	ctx    context.Context
	pauses []time.Duration
}

func (t *slowBroker) RoundTrip(request *http.Request) (*http.Response, error) {
	t.ctx = request.Context()
	return &http.Response{Body: io.NopCloser(t)}, nil
}

func (t *slowBroker) Read(buffer []byte) (int, error) {
	if len(t.pauses) == 0 {
		return 0, io.EOF
	}
	select {
	case <-time.After(t.pauses[0]):
		t.pauses = t.pauses[1:]
		return copy(buffer, "x"), nil
	case <-t.ctx.Done():
		return 0, context.Cause(t.ctx)
	}
}

func TestARequestEndsOnSilenceAndNotOnItsLength(t *testing.T) {
	const pause = 14 * time.Second
	for want, pauses := range map[error][]time.Duration{nil: {pause, pause, pause}, errSilent: {pause, 16 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			response, err := silenceTimeoutTransport{&slowBroker{pauses: pauses}}.RoundTrip(httptest.NewRequest(http.MethodGet, "/", nil))
			require.NoError(t, err)
			defer response.Body.Close()
			_, err = io.ReadAll(response.Body)
			assert.Equal(t, want, err)
		})
	}
}
