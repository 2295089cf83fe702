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
	holds        = gauge("decant_holds", "Machines that wait at a provider's hook, whether or not they have an upgrade yet.")
	holdLeft     = gauge("decant_hold_left_seconds", "The least time until a hold ends in spite of renewals.")
	hooksFailing = gauge("decant_hooks_failing", "Providers whose holds this worker could not list or renew at its last look.")
)

// Sighting is what one look at a provider's hook found.
type Sighting struct {
	// Listed is false if the provider did not say which machines wait.
	Listed bool
	Holds  []provider.Hold
	// Unrenewed is true if a renewal failed.
	Unrenewed bool
}

// Hooks are the gauges that come from the providers, and so outlast an outage of Temporal.
type Hooks struct {
	clock clock.PassiveClock

	mutex sync.Mutex
	// last is nil for a provider that has not been looked at yet.
	last map[string]*Sighting
}

// Expect names a provider that has hooks. Until it has been seen, the totals are unknown.
func (h *Hooks) Expect(provider string) { h.put(provider, nil) }

// Saw takes the result of a look.
func (h *Hooks) Saw(provider string, sighting Sighting) { h.put(provider, &sighting) }

func (h *Hooks) put(provider string, sighting *Sighting) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.last == nil {
		h.last = map[string]*Sighting{}
	}
	h.last[provider] = sighting
}

func (h *Hooks) report(set setter) {
	h.mutex.Lock()
	sightings := slices.Collect(maps.Values(h.last))
	h.mutex.Unlock()
	if len(sightings) == 0 || slices.Contains(sightings, nil) {
		return
	}
	var waiting, failing float64
	var soonest time.Time
	complete := true
	for _, sighting := range sightings {
		complete = complete && sighting.Listed
		failing += oneIf(!sighting.Listed || sighting.Unrenewed)
		for _, hold := range sighting.Holds {
			waiting, soonest = waiting+1, earlier(soonest, hold.ExpiresAt)
		}
	}
	set(hooksFailing, failing)
	if complete {
		set(holds, waiting)
	}
	if complete || !soonest.IsZero() {
		set(holdLeft, secondsUntil(soonest, h.clock.Now()))
	}
}
