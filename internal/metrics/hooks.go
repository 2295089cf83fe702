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
	waitingMachines           = newGauge("decant_holds", "Machines that wait at a lifecycle hook, whether or not they have an upgrade yet.")
	secondsUntilHookExpiry    = newGauge("decant_hold_left_seconds", "Time until the earliest hard deadline of a lifecycle hook, which no renewal can extend.")
	providersWithFailingHooks = newGauge("decant_hooks_failing", "Providers whose lifecycle hooks this worker could not list or renew at its last poll.")
)

// HookPoll is the result of one periodic attempt to list and renew a provider's lifecycle hooks.
type HookPoll struct {
	// Listed is false if the provider failed to list the machines that are waiting at a lifecycle hook.
	Listed        bool
	Waiting       []provider.LifecycleHook
	RenewalFailed bool
}

// Hooks has the gauges about lifecycle hooks. Their values come from the providers, so they work while Temporal is
// down.
type Hooks struct {
	clock clock.PassiveClock

	mutex sync.Mutex
	// lastPolls is keyed by provider. The value is nil until the provider has been polled.
	lastPolls map[string]*HookPoll
}

// AddProvider registers a provider that has lifecycle hooks. The gauges are left out of the scrape until every
// registered provider has been polled.
func (h *Hooks) AddProvider(provider string) { h.storePoll(provider, nil) }

// RecordPoll stores the result of a provider's latest poll.
func (h *Hooks) RecordPoll(provider string, poll HookPoll) { h.storePoll(provider, &poll) }

func (h *Hooks) storePoll(provider string, poll *HookPoll) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.lastPolls[provider] = poll
}

func (h *Hooks) setGauges(set gaugeSetter) {
	h.mutex.Lock()
	polls := slices.Collect(maps.Values(h.lastPolls))
	h.mutex.Unlock()
	if len(polls) == 0 || slices.Contains(polls, nil) {
		return
	}
	var waiting, failing float64
	var firstExpiry time.Time
	allListed := true
	for _, poll := range polls {
		allListed = allListed && poll.Listed
		failing += oneIf(!poll.Listed || poll.RenewalFailed)
		for _, hook := range poll.Waiting {
			waiting++
			firstExpiry = earlier(firstExpiry, hook.ExpiresAt)
		}
	}
	set(providersWithFailingHooks, failing)
	if allListed {
		set(waitingMachines, waiting)
	}
	if allListed || !firstExpiry.IsZero() {
		set(secondsUntilHookExpiry, secondsUntil(firstExpiry, h.clock.Now()))
	}
}
