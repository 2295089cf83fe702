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

// probeClient connects anew each time, so that it meets the handshake and the certificate of the moment.
// It calls its own process and sends no secret, and it knows neither the Service's name nor the authority.
var probeClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// probeResult is the result of asking the guard as the API server would.
type probeResult struct {
	answered bool
	expiry   time.Time
	// err is why the API server would get no answer, or would not trust it.
	err error
}

// Watch probes the guard at its own listener again and again, until ctx ends.
func (g *Guard) Watch(ctx context.Context, url string, interval time.Duration, logger *slog.Logger) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if found := probeGuard(probing, url, g.clock.Now()); ctx.Err() == nil {
			g.recordProbe(found, logger)
		}
	}, interval)
}

func (g *Guard) recordProbe(found probeResult, logger *slog.Logger) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if found.err != nil && (g.lastProbe == nil || g.lastProbe.err == nil) {
		logger.Error("The guard is down.", "error", found.err)
	}
	g.lastProbe = &found
}

func probeGuard(ctx context.Context, url string, now time.Time) probeResult {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(probeReview))
	if err != nil {
		return probeResult{err: err}
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return probeResult{err: err}
	}
	defer response.Body.Close()
	var review admissionv1.AdmissionReview
	if json.NewDecoder(response.Body).Decode(&review) != nil || review.Response == nil {
		return probeResult{err: fmt.Errorf("it answers %s, with no admission review", response.Status)}
	}
	certificate := response.TLS.PeerCertificates[0]
	found := probeResult{answered: true, expiry: certificate.NotAfter}
	if now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		found.err = fmt.Errorf("its certificate is valid only from %s to %s", certificate.NotBefore.Format(time.RFC3339), certificate.NotAfter.Format(time.RFC3339))
	}
	return found
}
