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

func TestEachVerdictHasItsMetricLabel(t *testing.T) {
	f := newFixture(t)
	f.temporalErr = errors.New("no Temporal")
	for want, v := range map[metrics.Decision]verdict{
		metrics.Allowed: allow(), metrics.Warned: warn("it has expired"), metrics.Refused: refuse("it is moving"),
		metrics.Replaced:  {code: http.StatusNotFound, message: "it has left"},
		metrics.Undecided: f.newGuard().judgeUntilFinal(t.Context(), eviction{namespace: "streaming", pod: "broker-0"}),
	} {
		assert.Equal(t, want, v.decision())
	}
}

type hooksWithFailingRenewal struct{ fakeHooks }

func (*hooksWithFailingRenewal) Renew(context.Context, provider.LifecycleHook) error {
	return errors.New("access denied")
}

type hooksWithFailingList struct{ fakeHooks }

func (*hooksWithFailingList) ActiveHooks(context.Context) ([]provider.LifecycleHook, error) {
	return nil, errors.New("access denied")
}

func TestAPollOfLifecycleHooksShowsInTheMetrics(t *testing.T) {
	for name, c := range map[string]struct {
		hooks   provider.LifecycleHookManager
		arrange func(*fixture)
		want    []string
	}{
		"a hook whose upgrade cannot start": {&fakeHooks{}, func(f *fixture) { f.temporalErr = errors.New("no Temporal") }, []string{"decant_holds 1", "decant_hooks_failing 0"}},
		"a machine that has no Node":        {&fakeHooks{}, func(f *fixture) { f.node.Spec.ProviderID = "cloud://another" }, []string{"decant_holds 0"}},
		"a renewal that fails":              {&hooksWithFailingRenewal{}, func(*fixture) {}, []string{"decant_holds 1", "decant_hooks_failing 1"}},
		"a listing that fails":              {&hooksWithFailingList{}, func(*fixture) {}, []string{"decant_hooks_failing 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c.arrange(f)
			guard, scrape := f.newGuard(), httptest.NewRecorder()
			_ = (&hookWatcher{Guard: guard, providerName: "cloud", hooks: c.hooks}).handleHooks(t.Context()) // hooks_test.go checks the error.
			guard.Metrics.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			for _, line := range c.want {
				assert.Contains(t, scrape.Body.String(), "\n"+line+"\n")
			}
		})
	}
}
