// Package notify tells people and programs how an upgrade goes, by signed webhook.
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
	"slices"
	"syscall"
	"time"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

const sendTimeout = 10 * time.Second

// Receiver takes notifications.
type Receiver interface {
	// Send makes one attempt. Its errors hold no secret, and wrap ErrRejected if another attempt would not help.
	Send(ctx context.Context, event upgrade.Event) error
}

// ErrRejected means that the receiver will not take this notification.
var ErrRejected = errors.New("the receiver rejected the notification")

type webhook struct {
	settings Settings
	client   *http.Client
}

// New checks the settings. It makes no request.
func New(settings Settings) (Receiver, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return webhook{settings: settings, client: &http.Client{
		Transport: &telemetry.Transport{Next: http.DefaultTransport, Describe: func(*http.Request) telemetry.Request {
			return telemetry.Request{System: "notification", Operation: http.MethodPost, Writes: true} // all of the URL may be secret
		}},
		Timeout:       sendTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func (w webhook) Send(ctx context.Context, event upgrade.Event) error {
	if !w.settings.wants(event.Kind) {
		return nil
	}
	request, err := w.newRequest(ctx, event)
	if err != nil {
		return err
	}
	response, err := w.client.Do(request)
	if err != nil {
		return fmt.Errorf("sending the notification: %w", withoutAddress(err))
	}
	// The body goes unread, since it may echo the URL.
	response.Body.Close()
	return statusError(response.StatusCode)
}

func (w webhook) newRequest(ctx context.Context, event upgrade.Event) (*http.Request, error) {
	address, err := w.settings.address()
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
	request.Header = signedHeader(keys, messageID(event), time.Now(), body)
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}

// retryableStatuses end by themselves, or once a rotated URL or secret has reached both sides.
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

// withoutAddress keeps only the kind of failure. net/http's own words hold the URL, its host, or a garbled reply.
func withoutAddress(err error) error {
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
