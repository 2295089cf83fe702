// Package notify posts an upgrade's events to webhooks, as signed messages that both Slack and programs can read.
package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

const sendTimeout = 10 * time.Second

// Receiver is a destination for notifications.
type Receiver interface {
	// Send makes one delivery attempt. Its errors contain no secret, and wrap ErrRejected if a retry would not help.
	Send(ctx context.Context, event upgrade.Event) error
}

// ErrRejected means that the receiver has permanently refused this notification.
var ErrRejected = errors.New("the receiver rejected the notification")

type webhook struct {
	settings Settings
	client   *http.Client
}

// New validates the settings and returns a receiver. It makes no request.
func New(settings Settings) (Receiver, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return webhook{settings: settings, client: &http.Client{
		Transport: &telemetry.Transport{Next: http.DefaultTransport, Describe: func(*http.Request) telemetry.Request {
			return telemetry.Request{System: "notification", Operation: http.MethodPost, Writes: true} // any part of the URL may be secret
		}},
		Timeout:       sendTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func (w webhook) Send(ctx context.Context, event upgrade.Event) error {
	if !w.settings.wantsEvent(event.Kind) {
		return nil
	}
	request, err := w.newRequest(ctx, event)
	if err != nil {
		return err
	}
	response, err := w.client.Do(request)
	if err != nil {
		return fmt.Errorf("sending the notification: %w", withoutURL(err))
	}
	// The body is not read, since it may echo the URL.
	response.Body.Close()
	return statusError(response.StatusCode)
}

func (w webhook) newRequest(ctx context.Context, event upgrade.Event) (*http.Request, error) {
	address, err := w.settings.resolveURL()
	if err != nil {
		return nil, err
	}
	keys, err := readKeys(w.settings.SecretFile)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(newMessage(event))
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the receiver's URL is not usable")
	}
	request.Header = signatureHeaders(keys, messageID(event), time.Now(), body)
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}

// retryableStatuses are the 4xx statuses after which a retry may succeed. Either the cause is temporary, or a URL or
// secret is being rotated, and only one of Decant and the receiver has the new value so far.
var retryableStatuses = []int{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusRequestTimeout, http.StatusTooManyRequests,
}

func statusError(status int) error {
	switch {
	case status/100 == 2:
		return nil
	case status/100 == 3:
		return fmt.Errorf("%w with %d, and redirects are not followed", ErrRejected, status)
	case status/100 == 4 && !slices.Contains(retryableStatuses, status):
		return fmt.Errorf("%w with %d", ErrRejected, status)
	default:
		return fmt.Errorf("the receiver answered %d", status)
	}
}

// withoutURL reduces an error from net/http to the kind of failure. The original error may quote the URL, its host, or
// a malformed reply, and the URL may be secret.
func withoutURL(err error) error {
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the receiver's name does not resolve")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the receiver's certificate is not trusted")
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return errors.New("the receiver did not answer in time")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return errors.New("the receiver gave no valid HTTP answer")
}

// Settings configure one receiver in the worker's configuration. The files are read at each send, so that they can be
// rotated.
type Settings struct {
	URL        string `json:"url"`
	URLFile    string `json:"urlFile"`
	SecretFile string `json:"secretFile"`
	// Events are the kinds of event to send. Alarms are always sent. If Events is unset, all kinds are sent.
	Events []upgrade.EventKind `json:"events"`
}

var eventKinds = []string{
	string(upgrade.EventStarted), string(upgrade.EventBlocked), string(upgrade.EventAwaitingApproval),
	string(upgrade.EventMachineReady), string(upgrade.EventAlarm), string(upgrade.EventEnded),
}

func (s Settings) validate() error {
	switch {
	case (s.URL == "") == (s.URLFile == ""):
		return errors.New("exactly one of url and urlFile is required")
	case s.URL != "" && !isHTTPURL(s.URL):
		return errors.New("url must be an http or https URL")
	case strings.Contains(s.URLFile, "://"):
		return errors.New("urlFile must be the path of a file that contains the URL")
	case s.SecretFile == "":
		return errors.New("secretFile is required, since every notification is signed")
	case strings.HasPrefix(s.SecretFile, secretPrefix):
		return errors.New("secretFile must be the path of a file that contains the secret")
	case s.Events != nil && len(s.Events) == 0:
		return errors.New("events is empty: leave it out for all events, or give [alarm] for alarms alone")
	}
	for _, kind := range s.Events {
		if !slices.Contains(eventKinds, string(kind)) {
			return fmt.Errorf("events: unknown kind %q; %s", kind, strictyaml.Suggest(string(kind), eventKinds))
		}
	}
	return nil
}

func (s Settings) wantsEvent(kind upgrade.EventKind) bool {
	return s.Events == nil || kind == upgrade.EventAlarm || slices.Contains(s.Events, kind)
}

func (s Settings) resolveURL() (string, error) {
	if s.URLFile == "" {
		return s.URL, nil
	}
	content, err := os.ReadFile(s.URLFile)
	if err != nil {
		return "", fmt.Errorf("reading the receiver's URL: %w", err)
	}
	address := strings.TrimSpace(string(content))
	if !isHTTPURL(address) {
		return "", fmt.Errorf("%s must contain one http or https URL", s.URLFile)
	}
	return address, nil
}

func isHTTPURL(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Hostname() != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
