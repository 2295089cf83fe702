package guard

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/internal/provider"
)

func TestEachRulingHasItsDecision(t *testing.T) {
	w := newWorld(t)
	w.outage = errors.New("no Temporal")
	for want, found := range map[metrics.Decision]ruling{
		metrics.Allowed: allow(), metrics.Warned: warn("it has expired"), metrics.Refused: refuse("it is moving"),
		metrics.Replaced:  {code: http.StatusNotFound, message: "it has left"},
		metrics.Undecided: w.guard().rule(t.Context(), eviction{namespace: "streaming", pod: "broker-0"}),
	} {
		assert.Equal(t, want, found.decision())
	}
}

type unrenewable struct{ hook }

func (*unrenewable) Renew(context.Context, provider.LifecycleHook) error {
	return errors.New("access denied")
}

type unlistable struct{ hook }

func (*unlistable) ActiveHooks(context.Context) ([]provider.LifecycleHook, error) {
	return nil, errors.New("access denied")
}

func TestALookAtAHookShowsInTheMetrics(t *testing.T) {
	for name, c := range map[string]struct {
		holder provider.LifecycleHookManager
		bend   func(*world)
		want   []string
	}{
		"a hold whose upgrade cannot start": {&hook{}, func(w *world) { w.outage = errors.New("no Temporal") }, []string{"decant_holds 1", "decant_hooks_failing 0"}},
		"a machine that is no node here":    {&hook{}, func(w *world) { w.node.Spec.ProviderID = "cloud://another" }, []string{"decant_holds 0"}},
		"a renewal that fails":              {&unrenewable{}, func(*world) {}, []string{"decant_holds 1", "decant_hooks_failing 1"}},
		"a listing that fails":              {&unlistable{}, func(*world) {}, []string{"decant_hooks_failing 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c.bend(w)
			guard, scrape := w.guard(), httptest.NewRecorder()
			_ = (&hookWatcher{Guard: guard, name: "cloud", holder: c.holder}).look(t.Context()) // TestHooks is about its errors
			guard.Metrics.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			for _, line := range c.want {
				assert.Contains(t, scrape.Body.String(), "\n"+line+"\n")
			}
		})
	}
}
