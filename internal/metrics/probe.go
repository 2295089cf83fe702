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
	// probeReview is not an eviction, so the guard allows it without any lookup, and does not count it.
	probeReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "probe"}}`
)

// probeClient opens a new connection for each probe, so that it tests the handshake and sees the current certificate.
// It skips verification because it knows neither the Service's name nor the CA. That is safe, since it calls its own
// process and sends no secret.
var probeClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// probeResult is the result of calling the guard as the API server would.
type probeResult struct {
	answered bool
	expiry   time.Time
	// err is why the API server would get no answer, or would not trust it.
	err error
}

// Watch probes the guard's own listener at each interval, until ctx ends.
func (g *Guard) Watch(ctx context.Context, url string, interval time.Duration, logger *slog.Logger) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		probing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		found := probeGuard(probing, url, g.clock.Now())
		if ctx.Err() == nil {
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
		return probeResult{err: fmt.Errorf("the guard answered %s, without an admission review", response.Status)}
	}
	certificate := response.TLS.PeerCertificates[0]
	found := probeResult{answered: true, expiry: certificate.NotAfter}
	if now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		found.err = fmt.Errorf("the guard's certificate is valid only from %s to %s",
			certificate.NotBefore.Format(time.RFC3339), certificate.NotAfter.Format(time.RFC3339))
	}
	return found
}
