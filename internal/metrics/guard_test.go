package metrics

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestADecisionThatNeverComesIsCountedOnceAsLate(t *testing.T) {
	m, clock := newMetrics()
	prompt, hanging := m.Guard.StartReview(10*time.Second), m.Guard.StartReview(10*time.Second)
	clock.Step(time.Second)
	prompt(Refused)
	clock.Step(time.Minute)
	counted := series{`decant_guard_decisions_total{decision="refused"}`: 1, `decant_guard_decisions_total{decision="late"}`: 1}
	requireSeries(t, m, counted)
	hanging(Refused)
	counted["decant_guard_decision_duration_seconds_sum"] = 62
	requireSeries(t, m, counted)
}

func TestAGuardIsUnknownUntilItIsProbed(t *testing.T) {
	m, _ := newMetrics()
	requireSeries(t, m, series{"decant_guard_enabled": 0}, "decant_guard_up")
	assert.Equal(t, http.StatusOK, get(m, "/readyz").Code)
	m.Guard.Enable()
	requireSeries(t, m, series{"decant_guard_enabled": 1}, "decant_guard_up")
	assert.Equal(t, http.StatusServiceUnavailable, get(m, "/readyz").Code)
}

func TestProbesOfTheGuard(t *testing.T) {
	allow := func(w http.ResponseWriter, _ func()) { fmt.Fprint(w, `{"response": {"allowed": true}}`) }
	for name, c := range map[string]struct {
		answer    func(w http.ResponseWriter, hang func())
		gone      bool
		at        time.Time
		up, ready bool
	}{
		"it answers":                       {answer: allow, at: now, up: true, ready: true},
		"its certificate has expired":      {answer: allow, at: now.AddDate(500, 0, 0), ready: true},
		"its certificate is not valid yet": {answer: allow, at: now.AddDate(-500, 0, 0), ready: true},
		"it hangs":                         {answer: func(_ http.ResponseWriter, hang func()) { hang() }, at: now},
		"it gives no review":               {answer: func(w http.ResponseWriter, _ func()) { fmt.Fprint(w, "{}") }, at: now},
		"it is not listening":              {answer: allow, gone: true, at: now},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, timeOut := context.WithCancel(t.Context())
			defer timeOut()
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				c.answer(w, func() {
					timeOut()
					<-t.Context().Done()
				})
			}))
			t.Cleanup(server.Close)
			if c.gone {
				server.Close()
			}
			m, _ := newMetrics()
			m.Guard.Enable()
			m.Guard.recordProbe(probeGuard(ctx, server.URL, c.at), discardLogger)

			requireSeries(t, m, series{"decant_guard_up": oneIf(c.up)})
			assert.Equal(t, c.ready, get(m, "/readyz").Code == http.StatusOK)
			assert.Equal(t, http.StatusOK, get(m, "/healthz").Code)
			if c.ready {
				requireSeries(t, m, series{"decant_guard_certificate_expiry_timestamp_seconds": float64(server.Certificate().NotAfter.Unix())})
			}
		})
	}
}
