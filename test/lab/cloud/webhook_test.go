package cloud

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	likeOld0    = `{"like": {"node": "old-0", "zone": "zone-1"}}`
	old0        = `{"machine": {"node": "old-0", "providerID": "lab://a"}}`
	earlierOld0 = `{"machine": {"node": "old-0", "providerID": "lab://earlier"}}`
)

// fakeMachines records what is done to it. All of its machines have the provider id lab://a.
type fakeMachines struct{ effects []string }

func (r *fakeMachines) AddNew(_ context.Context, zone, _ string) (string, error) {
	r.effects = append(r.effects, "add in "+zone)
	return fmt.Sprintf("new-%d", len(r.effects)-1), nil
}

func (r *fakeMachines) Remove(_ context.Context, name string) error {
	r.effects = append(r.effects, "remove "+name)
	return nil
}

func (r *fakeMachines) Reboot(_ context.Context, name string) error {
	r.effects = append(r.effects, "reboot "+name)
	return nil
}

func (r *fakeMachines) State(_, providerID string) State {
	if providerID == "lab://a" {
		return Running
	}
	return Gone
}

// post returns the status and the body in one line.
func post(h *Webhook, path, key, body string) string {
	request := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer secret")
	request.Header.Set("Idempotency-Key", key)
	response := httptest.NewRecorder()
	h.ServeHTTP(response, request)
	return fmt.Sprint(response.Code, " ", strings.TrimSpace(response.Body.String()))
}

func TestRepeatedKeyReplaysResponseWithoutActing(t *testing.T) {
	var fleet fakeMachines
	h := newWebhook(&fleet, "secret")
	for range 2 {
		assert.Equal(t, `200 {"node":"new-0"}`, post(h, "/add", "a", likeOld0))
		assert.Equal(t, `200 {}`, post(h, "/reboot", "b", old0))
	}
	assert.Equal(t, []string{"add in zone-1", "reboot old-0"}, fleet.effects)
	assert.Equal(t, Call{Path: "/add", Node: "old-0", Added: "new-0", Key: "a", Repeated: true, Status: http.StatusOK}, h.Calls()[2])
}

func TestRefusedCallCanBeRetriedWithSameKey(t *testing.T) {
	h := newWebhook(&fakeMachines{}, "secret")
	h.RefuseAdds("quota exceeded")
	assert.Equal(t, `403 {"message":"quota exceeded"}`, post(h, "/add", "a", likeOld0))
	h.AllowAdds()
	assert.Equal(t, `200 {"node":"new-0"}`, post(h, "/add", "a", likeOld0))
}

func TestMachineWithSameNameAndOtherProviderIDIsLeftAlone(t *testing.T) {
	var fleet fakeMachines
	h := newWebhook(&fleet, "secret")
	assert.Equal(t, `200 {"state":"gone"}`, post(h, "/state", "", earlierOld0))
	assert.Equal(t, `200 {}`, post(h, "/remove", "a", earlierOld0))
	assert.Contains(t, post(h, "/reboot", "b", earlierOld0), "404")
	assert.Empty(t, fleet.effects)
}

func TestCallRequiresTokenAndIdempotencyKey(t *testing.T) {
	var fleet fakeMachines
	assert.Contains(t, post(newWebhook(&fleet, "another"), "/remove", "a", old0), "401")
	assert.Contains(t, post(newWebhook(&fleet, "secret"), "/remove", "", old0), "400")
	assert.Empty(t, fleet.effects)
}
