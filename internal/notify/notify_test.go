package notify

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

const secretPath = "/services/T0/B0/hush"

var startedEvent = upgrade.Event{
	ID: "v1.35/1", Kind: upgrade.EventStarted, At: time.Unix(0, 0).UTC(), Upgrade: "v1.35", Sequence: 1, Phase: upgrade.PhaseRunning, Targets: "old-0",
}

type delivery struct {
	path   string
	header http.Header
	body   string
}

func (d delivery) signedWith(key string) bool {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(d.header.Get("webhook-id") + "." + d.header.Get("webhook-timestamp") + "." + d.body))
	return d.header.Get("webhook-signature") == "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// listen starts a receiver that answers with the status, and echoes the path in its body.
func listen(t *testing.T, status int) (string, chan delivery) {
	deliveries := make(chan delivery, 20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		deliveries <- delivery{r.URL.Path, r.Header, string(body)}
		w.Header().Set("Location", r.URL.Path+"/moved")
		http.Error(w, r.URL.Path, status)
	}))
	t.Cleanup(server.Close)
	return server.URL, deliveries
}

func newReceiver(t *testing.T, settings Settings) Receiver {
	if settings.SecretFile == "" {
		settings.SecretFile = writeTempFile(t, firstSecret)
	}
	made, err := New(settings)
	require.NoError(t, err)
	return made
}

func TestADeliveryIsSignedAndFollowsRotatedFiles(t *testing.T) {
	address, deliveries := listen(t, http.StatusOK)
	settings := Settings{URLFile: writeTempFile(t, address+"/one\n"), SecretFile: writeTempFile(t, firstSecret+"\n")}
	to, before := newReceiver(t, settings), time.Now().Unix()
	require.NoError(t, to.Send(t.Context(), startedEvent))
	one := <-deliveries
	require.JSONEq(t, `{"text": "Upgrade v1.35 of old-0 has started", "mrkdwn": false, "parse": "none", "unfurl_links": false, "unfurl_media": false,
		"event": {"id": "v1.35/1", "kind": "started", "at": "1970-01-01T00:00:00Z", "upgrade": "v1.35", "sequence": 1,
			"phase": "running", "targets": "old-0", "message": ""}}`, one.body)
	require.Equal(t, "application/json", one.header.Get("Content-Type"))
	require.True(t, one.signedWith("the first key, of 32 bytes......"))
	require.Regexp(t, `^msg_\w+$`, one.header.Get("webhook-id"))
	timestamp, err := strconv.ParseInt(one.header.Get("webhook-timestamp"), 10, 64)
	require.NoError(t, err)
	require.GreaterOrEqual(t, timestamp, before, "the time of the attempt, not of the event")

	require.NoError(t, os.WriteFile(settings.URLFile, []byte(address+"/two"), 0o600))
	require.NoError(t, os.WriteFile(settings.SecretFile, []byte(secondSecret), 0o600))
	require.NoError(t, to.Send(t.Context(), startedEvent))
	two := <-deliveries
	require.Equal(t, "/two", two.path)
	require.True(t, two.signedWith("a second key of 24 bytes"))
	require.Equal(t, one.header.Get("webhook-id"), two.header.Get("webhook-id"))

	require.NoError(t, to.Send(t.Context(), upgrade.Event{ID: "v1.35/2"}))
	require.NotEqual(t, one.header.Get("webhook-id"), (<-deliveries).header.Get("webhook-id"))
}

func TestAlarmsPassEveryFilter(t *testing.T) {
	address, deliveries := listen(t, http.StatusOK)
	to := newReceiver(t, Settings{URL: address, Events: []upgrade.EventKind{upgrade.EventEnded}})
	for _, kind := range eventKinds {
		require.NoError(t, to.Send(t.Context(), upgrade.Event{Kind: upgrade.EventKind(kind)}))
	}
	require.Len(t, deliveries, 2)
	require.Contains(t, (<-deliveries).body, `"kind":"alarm"`)
	require.Contains(t, (<-deliveries).body, `"kind":"ended"`)
}

func TestOnlyAPermanentFailureIsARejection(t *testing.T) {
	for status, rejected := range map[int]bool{302: true, 307: true, 400: true, 410: true, 401: false, 404: false, 429: false, 503: false} {
		address, deliveries := listen(t, status)
		err := newReceiver(t, Settings{URL: address + secretPath}).Send(t.Context(), startedEvent)
		require.ErrorContains(t, err, strconv.Itoa(status))
		require.Equal(t, rejected, errors.Is(err, ErrRejected), status)
		require.NotContains(t, err.Error(), "hush")
		require.Len(t, deliveries, 1, "one attempt, and no redirect")
	}
}

func TestFailuresNameNeitherHostNorPath(t *testing.T) {
	garbling := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if connection, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprintf(connection, "%s\r\n\r\n", r.URL.Path)
			connection.Close()
		}
	}))
	defer garbling.Close()
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	silent := httptest.NewUnstartedServer(nil)
	defer silent.Close()

	for address, want := range map[string]string{
		garbling.URL:  "the receiver gave no valid HTTP answer",
		untrusted.URL: "the receiver's certificate is not trusted",
	} {
		err := newReceiver(t, Settings{URL: address + secretPath}).Send(t.Context(), startedEvent)
		require.EqualError(t, err, "sending the notification: "+want)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := newReceiver(t, Settings{URL: "http://" + silent.Listener.Addr().String() + secretPath}).Send(ctx, startedEvent)
	require.EqualError(t, err, "sending the notification: the receiver did not answer in time")

	require.EqualError(t, withoutURL(&net.OpError{Op: "dial", Addr: silent.Listener.Addr(), Err: syscall.ECONNREFUSED}), "connection refused")
	require.EqualError(t, withoutURL(&net.DNSError{Name: "hush.example"}), "the receiver's name does not resolve")
}

func TestNothingIsSentWhileAFileIsBad(t *testing.T) {
	address, deliveries := listen(t, http.StatusOK)
	for want, settings := range map[string]Settings{
		"reading the signing secret":         {URL: address, SecretFile: t.TempDir()},
		"reading the receiver's URL":         {URLFile: t.TempDir()},
		"must contain one http or https URL": {URLFile: writeTempFile(t, secretPath)},
	} {
		err := newReceiver(t, settings).Send(t.Context(), startedEvent)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, ErrRejected)
		require.NotContains(t, err.Error(), "hush")
	}
	require.Empty(t, deliveries)
}

func TestBadSettings(t *testing.T) {
	for want, settings := range map[string]Settings{
		"exactly one of url and urlFile": {SecretFile: "s"},
		"exactly one":                    {URL: "https://a.example", URLFile: "u", SecretFile: "s"},
		"url must be":                    {URL: "a.example/hush", SecretFile: "s"},
		"urlFile must be the path":       {URLFile: "https://a.example/hush", SecretFile: "s"},
		"secretFile is required":         {URLFile: "u"},
		"secretFile must be the path":    {URLFile: "u", SecretFile: "whsec_hush"},
		"events is empty":                {URLFile: "u", SecretFile: "s", Events: []upgrade.EventKind{}},
		`did you mean "ended"`:           {URLFile: "u", SecretFile: "s", Events: []upgrade.EventKind{"end"}},
	} {
		_, err := New(settings)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hush")
	}
}
