package webhook

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

var machine = model.Machine{Node: "old-0", UID: "u0", ProviderID: "lab://0", Zone: "a", Labels: map[string]string{"pool": "old"}}

const machineJSON = `{"node":"old-0","uid":"u0","providerID":"lab://0","zone":"a","labels":{"pool":"old"}}`

type answer struct {
	status int
	body   string
}

type received struct{ route, key, authorization, body string }

// service gives its answers in order, and repeats the last.
type service struct {
	*httptest.Server
	mutex sync.Mutex
	calls []received
}

func (s *service) received() []received {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.calls
}

func serve(t *testing.T, answers ...answer) (*Webhook, *service) {
	s := &service{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		body, _ := io.ReadAll(r.Body)
		next := answers[min(len(s.calls), len(answers)-1)]
		s.calls = append(s.calls, received{r.Method + " " + r.RequestURI, r.Header.Get("Idempotency-Key"), r.Header.Get("Authorization"), string(body)})
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(next.status)
		_, _ = io.WriteString(w, next.body)
	}))
	t.Cleanup(s.Close)
	tokenFile := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte("secret-token\n"), 0o600))
	hook, err := New(Settings{URL: s.URL + "/secret-path?code=secret-query", Action: model.MachineReplace, TokenFile: tokenFile})
	require.NoError(t, err)
	hook.client.RetryWaitMin, hook.client.RetryWaitMax = 0, 0
	return hook, s
}

func TestEachCallFollowsTheProtocol(t *testing.T) {
	hook, service := serve(t, answer{200, `{"node":"new-0"}`}, answer{202, ""}, answer{200, ""}, answer{200, `{"state":"gone"}`})

	node, err := hook.Add(t.Context(), "k1", machine)
	require.NoError(t, err)
	require.Equal(t, "new-0", node)
	require.NoError(t, hook.Remove(t.Context(), "k2", machine))
	require.NoError(t, hook.Reboot(t.Context(), "k3", machine))
	require.NoError(t, os.WriteFile(hook.settings.TokenFile, []byte("rotated"), 0o600))
	state, err := hook.State(t.Context(), machine)
	require.NoError(t, err)
	require.Equal(t, provider.Gone, state)

	require.Equal(t, []received{
		{"POST /secret-path/add?code=secret-query", "k1", "Bearer secret-token", `{"like":` + machineJSON + `}`},
		{"POST /secret-path/remove?code=secret-query", "k2", "Bearer secret-token", `{"machine":` + machineJSON + `}`},
		{"POST /secret-path/reboot?code=secret-query", "k3", "Bearer secret-token", `{"machine":` + machineJSON + `}`},
		{"POST /secret-path/state?code=secret-query", "", "Bearer rotated", `{"machine":` + machineJSON + `}`},
	}, service.received())
}

func TestAddGivesANameOnlyOnceItIsFinal(t *testing.T) {
	hook, _ := serve(t, answer{202, `{"node":"tentative"}`}, answer{200, `{}`}, answer{200, `{"node":"Not A Name"}`})
	node, err := hook.Add(t.Context(), "k", machine)
	require.NoError(t, err)
	require.Empty(t, node)
	for range 2 {
		_, err = hook.Add(t.Context(), "k", machine)
		require.ErrorContains(t, err, "without a valid node name")
	}
}

// Every response asks for an hour's wait, during which the upgrade could not be shown as blocked.
func TestARetryComesSoonAndRepeatsTheKey(t *testing.T) {
	hook, service := serve(t, answer{503, ""}, answer{429, ""}, answer{200, ""})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	require.NoError(t, hook.Remove(ctx, "k", machine))
	calls := service.received()
	require.Equal(t, []received{calls[0], calls[0], calls[0]}, calls)
	require.Equal(t, "k", calls[0].key)
}

func TestOnlyADefiniteRejectionIsARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		answer  answer
		refusal bool
		want    string
	}{
		"exhausted quota":        {answer{409, `{"message":"no quota in zone a"}`}, true, "409: no quota in zone a"},
		"a proxy's 404":          {answer{404, "<html>"}, true, "404: Not Found"},
		"redirect":               {answer{302, ""}, true, "302"},
		"redirect with the body": {answer{307, ""}, true, "307"},
		"lasting server error":   {answer{500, `{"message":"database down"}`}, false, "500: database down"},
		"lasting rate limit":     {answer{429, ""}, false, "429"},
	} {
		t.Run(name, func(t *testing.T) {
			hook, service := serve(t, c.answer)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			err := hook.Remove(ctx, "k", machine)
			require.ErrorContains(t, err, c.want)
			require.Equal(t, c.refusal, provider.IsRefusal(err))
			require.Equal(t, c.refusal, len(service.received()) == 1, "a refusal is neither retried nor followed")
		})
	}
}

func TestUnknownIsNotGone(t *testing.T) {
	for _, unclear := range []answer{
		{404, ""}, {404, `{"state":"gone"}`}, {410, ""}, {500, `{"state":"gone"}`},
		{200, ""}, {200, "{}"}, {200, "<html>"}, {200, `{"state":"terminated"}`}, {200, `{"state":"gone"`},
	} {
		hook, _ := serve(t, unclear)
		state, err := hook.State(t.Context(), machine)
		require.Error(t, err, unclear)
		require.Empty(t, state, unclear)
	}
}

// Errors are shown to people and kept in the workflow history.
func TestErrorsContainNeitherTheURLNorTheToken(t *testing.T) {
	hook, service := serve(t,
		answer{401, `{"message":"bad token secret-token"}`},
		answer{404, `{"message":"Route POST:/secret-path/reboot?code=secret-query not found"}`},
	)
	failures := []error{hook.Reboot(t.Context(), "k", machine), hook.Reboot(t.Context(), "k", machine)}
	service.Close()
	failures = append(failures, hook.Reboot(t.Context(), "k", machine))
	_, err := New(Settings{URL: "http://user:secret@127.0.0.1:port", Action: model.MachineReboot})
	for _, failure := range append(failures, err) {
		require.Error(t, failure)
		require.NotContains(t, failure.Error(), "secret")
	}
}

func TestNoCallIsMadeWithoutTheConfiguredToken(t *testing.T) {
	hook, service := serve(t, answer{200, ""})
	require.NoError(t, os.Remove(hook.settings.TokenFile))
	require.ErrorContains(t, hook.Remove(t.Context(), "k", machine), "reading the webhook's token")
	require.Empty(t, service.received())
}

func TestGoneIsTrustedOnlyForNodesThatMatchTheSelector(t *testing.T) {
	for _, c := range []struct {
		selector   string
		says, want provider.State
		calls      int
	}{
		{"", provider.Off, provider.Off, 1},
		{"", provider.Gone, provider.Foreign, 1},
		{"pool=old", provider.Gone, provider.Gone, 1},
		{"pool=other", provider.Off, provider.Foreign, 0},
	} {
		webhook, service := serve(t, answer{http.StatusOK, `{"state":"` + string(c.says) + `"}`})
		webhook.settings.NodeSelector = c.selector
		var reader provider.OwnershipChecker
		reader, err := New(webhook.settings)
		require.NoError(t, err)
		state, err := reader.StateIfOwned(t.Context(), machine)
		require.NoError(t, err)
		require.Equal(t, c.want, state, "%+v", c)
		require.Len(t, service.received(), c.calls)
	}
	_, err := New(Settings{URL: "http://127.0.0.1:1", Action: "reboot", NodeSelector: "pool in"})
	require.ErrorContains(t, err, "nodeSelector")
}

func TestAProbeOnlyAsksForTheStateOfAPlaceholderMachine(t *testing.T) {
	hook, service := serve(t, answer{200, `{"state":"gone"}`}, answer{200, `{"state":"running"}`}, answer{401, `{"message":"bad secret-token"}`})
	result, err := hook.Probe(t.Context())
	require.NoError(t, err)
	require.Empty(t, result.Warnings)
	require.Len(t, service.received(), 1)
	require.Equal(t, "POST /secret-path/state?code=secret-query", service.received()[0].route)
	require.Contains(t, service.received()[0].body, "no-such-node")

	result, err = hook.Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Warnings[0], "running, but the protocol requires gone")

	_, err = hook.Probe(t.Context())
	require.True(t, provider.IsRefusal(err))
	require.ErrorContains(t, err, "401")
	require.NotContains(t, err.Error(), "secret")
}
