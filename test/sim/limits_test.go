package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

// Broker 0 has 120 replicas of the same size.
func TestKafkasMovesInFlightFollowTheRateOfCopying(t *testing.T) {
	mostInFlight := func(throttle upgrade.Rate) (maxMoving int) {
		scenario := basicScenario(brokers.Kafka)
		scenario.Request.Throttle = throttle
		scenario.Topics = []brokers.Topic{{Name: "orders", Partitions: 120, Replicas: 3, Bytes: 32 << 20}}
		outcome := runObserved(t, scenario, func(r *run) {
			moving := slices.DeleteFunc(slices.Clone(r.cluster.Metadata().Partitions), func(p brokers.Partition) bool { return !p.Moving() })
			maxMoving = max(maxMoving, len(moving))
		})
		assert.Equal(t, 2*outcome.BytesStored/3, outcome.BytesMoved, "each replica goes to the surge broker and back")
		return maxMoving
	}
	assert.Greater(t, mostInFlight(upgrade.ThrottleAuto), 100, "at 100 MiB/s, two polls of 20 s copy nearly everything")
	assert.Less(t, mostInFlight(20<<20), 60, "only what the broker copies in a few polls of 20 s is queued")
}

// runObserved runs a scenario that must succeed, and calls observe every second.
func runObserved(t *testing.T, scenario Scenario, observe func(*run)) Outcome {
	return requireSuccess(t, scenario, runWith(t, scenario, func(r *run) { r.timeline.Every(time.Second, func() { observe(r) }) }))
}
