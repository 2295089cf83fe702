package metrics

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/provider"
)

var (
	waitingMachines = newGauge("decant_holds", "Machines that wait at a provider's hook, whether or not they have an upgrade yet.")
	hookTimeLeft    = newGauge("decant_hold_left_seconds", "The least time until a hold ends in spite of renewals.")
	hooksFailing    = newGauge("decant_hooks_failing", "Providers whose holds this worker could not list or renew at its last look.")
)

// HookPoll is what one look at a provider's hook found.
type HookPoll struct {
	// Listed is false if the provider did not say which machines wait.
	Listed bool
	Holds  []provider.LifecycleHook
	// RenewalFailed is true if a renewal failed.
	RenewalFailed bool
}

// Hooks are the gauges that come from the providers, and so outlast an outage of Temporal.
type Hooks struct {
	clock clock.PassiveClock

	mutex sync.Mutex
	// lastPolls is nil for a provider that has not been looked at yet.
	lastPolls map[string]*HookPoll
}

// AddProvider names a provider that has hooks. Until it has been seen, the totals are unknown.
func (h *Hooks) AddProvider(provider string) { h.put(provider, nil) }

// Record takes the result of a look.
func (h *Hooks) Record(provider string, poll HookPoll) { h.put(provider, &poll) }

func (h *Hooks) put(provider string, poll *HookPoll) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.lastPolls == nil {
		h.lastPolls = map[string]*HookPoll{}
	}
	h.lastPolls[provider] = poll
}

func (h *Hooks) report(set gaugeSetter) {
	h.mutex.Lock()
	polls := slices.Collect(maps.Values(h.lastPolls))
	h.mutex.Unlock()
	if len(polls) == 0 || slices.Contains(polls, nil) {
		return
	}
	var waiting, failing float64
	var soonest time.Time
	complete := true
	for _, poll := range polls {
		complete = complete && poll.Listed
		failing += oneIf(!poll.Listed || poll.RenewalFailed)
		for _, hold := range poll.Holds {
			waiting, soonest = waiting+1, earlier(soonest, hold.ExpiresAt)
		}
	}
	set(hooksFailing, failing)
	if complete {
		set(waitingMachines, waiting)
	}
	if complete || !soonest.IsZero() {
		set(hookTimeLeft, secondsUntil(soonest, h.clock.Now()))
	}
}
