package metrics

import (
	"math"
	"testing"
	"time"

	"github.com/decant/decant/internal/provider"
)

func TestGaugesOfHooks(t *testing.T) {
	m, _ := newMetrics()
	requireSeries(t, m, series{}, "decant_ho")
	m.Hooks.AddProvider("aws")
	m.Hooks.RecordPoll("capi", HookPoll{Listed: true, Waiting: []provider.LifecycleHook{{}}})
	requireSeries(t, m, series{}, "decant_ho")

	m.Hooks.RecordPoll("aws", HookPoll{Listed: true})
	requireSeries(t, m, series{"decant_holds": 1, "decant_hold_left_seconds": math.Inf(1), "decant_hooks_failing": 0})
	m.Hooks.RecordPoll("aws", HookPoll{})
	requireSeries(t, m, series{"decant_hooks_failing": 1}, "decant_hold")
	m.Hooks.RecordPoll("aws", HookPoll{Listed: true, RenewalFailed: true, Waiting: []provider.LifecycleHook{{ExpiresAt: now.Add(time.Minute)}, {ExpiresAt: now.Add(time.Hour)}}})
	requireSeries(t, m, series{"decant_holds": 3, "decant_hold_left_seconds": 60, "decant_hooks_failing": 1})
	m.Hooks.RecordPoll("capi", HookPoll{})
	requireSeries(t, m, series{"decant_hold_left_seconds": 60, "decant_hooks_failing": 2}, "decant_holds")
}
