package metrics

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
)

// Decision is the guard's answer to an eviction.
type Decision string

// These are the values of the label "decision". Warned means allowed with a warning, and Undecided means refused
// because the guard could not decide. Replaced means that the pod is the replacement of a drained broker, so the guard
// answered 404 to end the drain.
const (
	Allowed   Decision = "allowed"
	Warned    Decision = "warned"
	Refused   Decision = "refused"
	Replaced  Decision = "replaced"
	Undecided Decision = "undecided"
	tooLate   Decision = "late"
)

var (
	guardEnabled      = newGauge("decant_guard_enabled", "1 if this worker was started with the guard.")
	guardUp           = newGauge("decant_guard_up", "1 if the guard answered this worker's last probe, with a certificate that is valid now.")
	certificateExpiry = newGauge("decant_guard_certificate_expiry_timestamp_seconds", "When the guard's certificate expires, as of the last probe.")
)

// Guard has the metrics of this worker's eviction webhook: its decisions, and whether it answers.
type Guard struct {
	clock     clock.WithDelayedExecution
	decisions *prometheus.CounterVec
	latency   prometheus.Histogram

	enabled atomic.Bool
	// lastProbe is nil until the first probe has ended.
	lastProbe atomic.Pointer[probeResult]
}

func newGuard(clock clock.WithDelayedExecution) *Guard {
	g := &Guard{
		clock: clock,
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "decant_guard_decisions_total", Help: "Evictions that this worker's guard was asked about.",
		}, []string{"decision"}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "decant_guard_decision_duration_seconds", Help: "How long this worker's guard took to decide.",
			Buckets: []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30},
		}),
	}
	for _, decision := range decisions {
		g.decisions.WithLabelValues(string(decision))
	}
	return g
}

// Enable records that this worker runs the guard. The worker's /readyz then fails until the guard has answered a probe
// from Watch.
func (g *Guard) Enable() { g.enabled.Store(true) }

// StartReview starts timing an admission review, and returns the function that records its decision. timeout is how
// long the API server waits. A review that takes longer is counted as late at that moment, because it may never end.
// Its eventual decision is then not counted.
func (g *Guard) StartReview(timeout time.Duration) (recordDecision func(Decision)) {
	count := func(decision Decision) { g.decisions.WithLabelValues(string(decision)).Inc() }
	began := g.clock.Now()
	lateTimer := g.clock.AfterFunc(timeout, func() { count(tooLate) })
	return func(decision Decision) {
		g.latency.Observe(g.clock.Since(began).Seconds())
		if lateTimer.Stop() {
			count(decision)
		}
	}
}

// isUnresponsive reports whether the guard is enabled but has not answered its last probe, which makes the worker
// unready. It ignores an invalid certificate. All worker pods share the certificate, so they would all become unready
// at once, and the HTTP API would be down.
func (g *Guard) isUnresponsive() bool {
	last := g.lastProbe.Load()
	return g.enabled.Load() && (last == nil || !last.answered)
}

func (g *Guard) setGauges(set gaugeSetter) {
	set(guardEnabled, oneIf(g.enabled.Load()))
	last := g.lastProbe.Load()
	if last == nil {
		return
	}
	set(guardUp, oneIf(last.err == nil))
	if last.answered {
		set(certificateExpiry, float64(last.certificateExpiry.Unix()))
	}
}

const (
	// probeTimeout is how long the API server waits for a webhook by default.
	probeTimeout = 10 * time.Second
	// probeReview is the admission review that a probe sends. It is not about an eviction, so the guard allows it at
	// once, and does not count it as a decision.
	probeReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "probe"}}`
)

// probeClient opens a new connection for each probe, so that each probe tests the handshake and sees the current
// certificate. It does not verify the certificate, because it knows neither the Service's name nor the CA. Skipping the
// verification is safe, because the probe calls its own process and sends no secret.
var probeClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// probeResult is the result of calling the guard as the API server would.
type probeResult struct {
	answered          bool
	certificateExpiry time.Time
	// err is why the API server would get no answer from the guard, or would not trust the guard's certificate.
	err error
}

// Watch probes this worker's guard at url, once every interval, until ctx ends.
func (g *Guard) Watch(ctx context.Context, url string, interval time.Duration, logger *slog.Logger) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		result := probeGuard(probeCtx, url, g.clock.Now())
		if ctx.Err() == nil {
			g.recordProbe(result, logger)
		}
	}, interval)
}

func (g *Guard) recordProbe(result probeResult, logger *slog.Logger) {
	previous := g.lastProbe.Swap(&result)
	if result.err != nil && (previous == nil || previous.err == nil) {
		logger.Error("The guard is down.", "error", result.err)
	}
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
	result := probeResult{answered: true, certificateExpiry: certificate.NotAfter}
	if now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		result.err = fmt.Errorf("the guard's certificate is valid only from %s to %s",
			certificate.NotBefore.Format(time.RFC3339), certificate.NotAfter.Format(time.RFC3339))
	}
	return result
}
