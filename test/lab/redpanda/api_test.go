package redpanda

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBrokerIdentityComesFromTheDataDirectory(t *testing.T) {
	f := newFixture(t, Options{RequireAuth: true, IDs: map[int]int{2: 7}})
	f.running[2].Stop(t.Context())
	assert.False(t, f.Members()[2].Alive)
	f.restart(2)
	f.await(f.Healthy)
	identity, err := ReadIdentity(f.disks[2])
	require.NoError(t, err)
	assert.Equal(t, &Identity{ID: 7, UUID: f.Members()[2].UUID, ClusterUUID: f.ClusterUUIDs()[0]}, identity)
	assert.Equal(t, http.StatusForbidden, f.call(2, "GET /v1/node_config").status)

	f.running[2].Kill()
	f.startOnEmptyDisk(2)
	f.await(f.running[2].Ready)
	assert.Equal(t, 8, f.Members()[3].ID)
}

func TestLostReplyStillTakesEffect(t *testing.T) {
	f := newFixture(t, Options{})
	const path = "/v1/brokers/2/decommission"
	remove := f.Intercept(func(_ string, _ http.ResponseWriter, r *http.Request, next http.Handler) { LoseReply(r, next) })
	_, err := send(f.Client(), f.request(1, "PUT "+path))
	require.Error(t, err)
	remove()

	assert.Equal(t, 400, f.call(0, "PUT "+path).status)
	assert.Equal(t, []Write{
		{Pod: "broker-1", Method: http.MethodPut, Path: path, Applied: true},
		{Pod: "broker-0", Method: http.MethodPut, Path: path, Status: 400},
	}, f.Writes())
}

func TestHangLastsUntilTheClientDisconnects(t *testing.T) {
	f := newFixture(t, Options{})
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	f.Intercept(func(_ string, _ http.ResponseWriter, r *http.Request, _ http.Handler) {
		defer close(ended)
		cancel()
		Hang(r)
	})
	_, err := send(f.Client(), f.request(0, "GET /v1/node_config").WithContext(ctx))
	require.ErrorIs(t, err, context.Canceled)
	<-ended
}

func TestRedirectCountsHops(t *testing.T) {
	const path = "/v1/brokers/2/maintenance"
	w := httptest.NewRecorder()
	Redirect(w, httptest.NewRequest(http.MethodPut, "https://broker-1:31644"+path+"?redirect=1", nil), "broker-0")
	assert.Equal(t, http.StatusTemporaryRedirect, w.Code)
	assert.Equal(t, "https://broker-0.broker.streaming.svc.cluster.local.:31644"+path+"?redirect=2", w.Header().Get("Location"))
	assert.Equal(t, "1", w.Header().Get("Retry-After"))
}
