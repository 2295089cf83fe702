package metrics

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// probeTimeout is how long the API server waits for a webhook by default.
	probeTimeout = 10 * time.Second
	// probeReview is of no eviction, so the guard allows it without asking anybody, and does not count it.
	probeReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "probe"}}`
)

// prober connects anew each time, so that it meets the handshake and the certificate of the moment.
// It calls its own process and sends no secret, and it knows neither the Service's name nor the authority.
var prober = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// probe is the result of asking the guard as the API server would.
type probe struct {
	answered bool
	expiry   time.Time
	// err is why the API server would get no answer, or would not trust it.
	err error
}

// Watch probes the guard at its own listener again and again, until ctx ends.
func (g *Guard) Watch(ctx context.Context, url string, every time.Duration, logger *slog.Logger) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if found := ask(probing, url, g.clock.Now()); ctx.Err() == nil {
			g.take(found, logger)
		}
	}, every)
}

func (g *Guard) take(found probe, logger *slog.Logger) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if found.err != nil && (g.last == nil || g.last.err == nil) {
		logger.Error("The guard is down.", "error", found.err)
	}
	g.last = &found
}

func ask(ctx context.Context, url string, now time.Time) probe {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(probeReview))
	if err != nil {
		return probe{err: err}
	}
	response, err := prober.Do(request)
	if err != nil {
		return probe{err: err}
	}
	defer response.Body.Close()
	var review admissionv1.AdmissionReview
	if json.NewDecoder(response.Body).Decode(&review) != nil || review.Response == nil {
		return probe{err: fmt.Errorf("it answers %s, with no admission review", response.Status)}
	}
	certificate := response.TLS.PeerCertificates[0]
	found := probe{answered: true, expiry: certificate.NotAfter}
	if now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		found.err = fmt.Errorf("its certificate is valid only from %s to %s", certificate.NotBefore.Format(time.RFC3339), certificate.NotAfter.Format(time.RFC3339))
	}
	return found
}
