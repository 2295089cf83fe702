package pacing

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

const mebibyte = 1 << 20

// network is a broker's link in a closed loop with the policy. Whatever the clients and the copy send beyond the link's
// capacity waits in a queue, and that wait adds to the latency.
type network struct {
	capacity, clients, writes float64
	idleLatency               time.Duration
	// amend changes the signals before the policy sees them.
	amend func(*Signals)

	now   time.Time
	queue float64
	state State
}

func newNetwork(capacity float64) *network {
	return &network{capacity: capacity, clients: 0.4 * capacity, idleLatency: 3 * time.Millisecond, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
}

// summary describes a stretch of a trace.
type summary struct {
	// usedShare is the share of the bandwidth that the clients leave free which the copy used.
	usedShare float64
	// slowShare is the share of the time in which latency was above 100 ms.
	slowShare float64
}

func (n *network) run(d time.Duration) (result summary) {
	steps := float64(d / Interval)
	for range d / Interval {
		// The copy competes with the clients, and can take up to three quarters of the link.
		copyRate := min(float64(n.state.Limit()), 0.75*n.capacity)
		n.queue = min(n.capacity, max(0, n.queue+(copyRate+n.clients-n.capacity)*Interval.Seconds()))
		latency := n.idleLatency + time.Duration(n.queue/n.capacity*float64(time.Second))
		n.now = n.now.Add(Interval)
		signals := Signals{
			At: n.now, IsMeasured: true, Latency: observed.Latency{Response: latency},
			CopyRate: upgrade.Rate(copyRate), LatestCopyRate: upgrade.Rate(copyRate), WriteRate: upgrade.Rate(n.writes),
		}
		if n.amend != nil {
			n.amend(&signals)
		}
		n.state = Next(n.state, signals)
		result.usedShare += copyRate / (n.capacity - n.clients) / steps
		if latency > 100*time.Millisecond {
			result.slowShare += 1 / steps
		}
	}
	return result
}

func TestTheRateFindsTheFreeBandwidthOfAnyLink(t *testing.T) {
	for _, capacity := range []float64{20 * mebibyte, 120 * mebibyte, 3000 * mebibyte} {
		n := newNetwork(capacity)
		n.run(Interval)
		assert.Equal(t, upgrade.ThrottleStarting, n.state.Cause)
		assert.InEpsilon(t, 4*mebibyte, int64(n.state.Rate), 0.05)
		n.run(time.Minute)
		steady := n.run(10 * time.Minute)
		assert.Greater(t, steady.usedShare, 0.8, capacity)
		assert.Less(t, steady.slowShare, 0.1, capacity)
	}
}

func TestTheRateFollowsTheClientsLoad(t *testing.T) {
	n := newNetwork(120 * mebibyte)
	n.run(2 * time.Minute)
	n.clients *= 2
	n.run(20 * time.Second)
	assert.Less(t, float64(n.state.Rate), n.capacity-n.clients)
	assert.Less(t, n.run(2*time.Minute).slowShare, 0.1)

	n.clients /= 4
	n.run(40 * time.Second)
	assert.Greater(t, n.run(time.Minute).usedShare, 0.8)
}

func TestTheRateDoesNotRunAheadOfACopyThatIsSlowForAnotherReason(t *testing.T) {
	n := newNetwork(1000 * mebibyte)
	n.amend = func(s *Signals) { s.LatestCopyRate = min(s.CopyRate, 20*mebibyte) }
	n.run(time.Hour)
	assert.Less(t, n.state.Rate, upgrade.Rate(45*mebibyte))
}

func TestIfNoRateSatisfiesBothTheMoveStillCatchesUpAndSaysSo(t *testing.T) {
	n := newNetwork(100 * mebibyte)
	n.writes = 10 * mebibyte
	n.run(time.Minute)
	n.clients = 95 * mebibyte
	n.run(40 * time.Second)
	assert.Equal(t, upgrade.ThrottleFloor, n.state.Cause)
	assert.Contains(t, n.state.Reason, "could not catch up with the clients' writes of 10")
	assert.InDelta(t, 14, float64(n.state.Rate)/mebibyte, 1.5)
}

func TestTheRateRecoversQuicklyAfterAPeakThatNoRateCouldRelieve(t *testing.T) {
	n := newNetwork(100 * mebibyte)
	n.clients = 85 * mebibyte
	n.run(2 * time.Minute)
	n.clients = 101 * mebibyte
	n.run(50 * time.Second)
	require.Equal(t, upgrade.ThrottleFloor, n.state.Cause)
	n.clients = 30 * mebibyte
	n.run(30 * time.Second)
	assert.Greater(t, n.run(20*time.Second).usedShare, 0.8)
}

func TestLatencyThatTheCopyingDoesNotCauseBecomesTheBaseline(t *testing.T) {
	n := newNetwork(100 * mebibyte)
	n.run(time.Minute)
	n.idleLatency = 90 * time.Millisecond // a worker in another region has taken over
	n.run(time.Minute)
	require.Equal(t, upgrade.ThrottleFloor, n.state.Cause)
	n.run(2 * time.Minute)
	assert.Greater(t, n.run(time.Minute).usedShare, 0.8)
}

func TestAFiringGateKeepsTheRateAtTheFloorForAsLongAsItFires(t *testing.T) {
	n := newNetwork(100 * mebibyte)
	n.run(time.Minute)
	n.amend = func(s *Signals) { s.Symptom = "gate a is closed" }
	n.run(Interval)
	assert.Equal(t, upgrade.ThrottleLowered, n.state.Cause)
	assert.Equal(t, "gate a is closed", n.state.Reason)
	n.run(time.Minute)
	atFloor := n.state
	n.run(4 * time.Minute)
	assert.Equal(t, atFloor, n.state)
	assert.Less(t, atFloor.Rate, upgrade.Rate(1.5*mebibyte))

	n.amend = nil
	n.run(time.Minute)
	assert.Greater(t, n.run(time.Minute).usedShare, 0.8)
}

func TestAClusterThatStopsAnsweringMeansSlower(t *testing.T) {
	n := newNetwork(1000 * mebibyte)
	n.run(time.Minute)
	n.amend = func(s *Signals) { *s = Signals{At: s.At, Symptom: "no answer"} }
	n.run(time.Minute)
	assert.InEpsilon(t, 4*mebibyte, int64(n.state.Rate), 0.05)
}

func TestRedundancyAndDeadlinesLiftTheLimit(t *testing.T) {
	for name, amend := range map[string]func(*Signals){
		"a broker is down":            func(s *Signals) { s.DownBrokers = []int32{2} },
		"the limit delays a recovery": func(s *Signals) { s.LimitDelaysRecovery = true },
		"a cloud's deadline":          func(s *Signals) { s.UnderDeadline = true },
	} {
		n := newNetwork(100 * mebibyte)
		n.run(time.Minute)
		before := n.state.Rate
		n.amend = func(s *Signals) { s.Symptom = "clients suffer"; amend(s) }
		n.run(Interval)
		assert.Zero(t, n.state.Limit(), name)
		n.amend = nil
		n.run(Interval)
		assert.Equal(t, before, n.state.Limit(), name)
	}
}

func TestTheLimitStaysLiftedUntilARestartedBrokerHasCaughtUp(t *testing.T) {
	n := newNetwork(100 * mebibyte)
	n.amend = func(s *Signals) { s.DownBrokers, s.UnderReplicated = []int32{2}, 5 }
	n.run(Interval)
	n.amend = func(s *Signals) { s.UnderReplicated = 1 }
	n.run(time.Hour)
	assert.Zero(t, n.state.Limit())
	n.amend = nil
	n.run(Interval)
	assert.NotZero(t, n.state.Limit())
}

func TestTheClustersOwnThrottleIsTheCeiling(t *testing.T) {
	for _, ceiling := range []upgrade.Rate{100_000, 10_000_000} {
		n := newNetwork(100 * mebibyte)
		n.amend = func(s *Signals) { s.Ceiling = ceiling }
		n.run(time.Minute)
		assert.Equal(t, ceiling, n.state.Rate)
		assert.Equal(t, upgrade.ThrottleCeiling, n.state.Cause)

		n.writes = float64(2 * ceiling)
		n.run(time.Minute)
		assert.Equal(t, ceiling, n.state.Rate)
		assert.Equal(t, upgrade.ThrottleFloor, n.state.Cause)
		assert.Contains(t, n.state.Reason, "own throttle is too low")
	}
}

func TestTheNextMoveContinuesAtTheSameRateUnlessMuchTimeHasPassed(t *testing.T) {
	n := newNetwork(100 * mebibyte)
	n.run(time.Hour)
	assert.Equal(t, n.state.Rate, Next(n.state, Signals{At: n.now.Add(time.Minute)}).Rate)
	assert.Equal(t, upgrade.ThrottleStarting, Next(n.state, Signals{At: n.now.Add(time.Hour)}).Cause)
}

func TestAnySignalsGiveAUsableRateThatSurvivesStorageAndRepetition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate := func(name string) upgrade.Rate { return upgrade.Rate(rapid.Int64Range(0, 1<<36).Draw(t, name)) }
		state, now, ceiling := State{}, time.Now(), rate("ceiling")
		for range 50 {
			now = now.Add(time.Duration(rapid.Int64Range(0, 20e9).Draw(t, "pause")))
			signals := Signals{
				At: now, IsMeasured: rapid.Bool().Draw(t, "measured"), CopyRate: rate("copied"), WriteRate: rate("written"), Ceiling: ceiling,
				LatestCopyRate: rate("copied lately"),
				Latency:        observed.Latency{Response: time.Duration(rapid.Int64Range(0, 3e9).Draw(t, "latency"))},
			}
			state = Next(state, signals)
			require.Positive(t, state.Limit())
			require.True(t, ceiling == 0 || state.Limit() <= ceiling)

			stored, err := json.Marshal(state)
			require.NoError(t, err)
			var onAnotherWorker State
			require.NoError(t, json.Unmarshal(stored, &onAnotherWorker))
			require.True(t, state == onAnotherWorker)
			require.Equal(t, state.Rate, Next(onAnotherWorker, signals).Rate, "a second move of the same wave sees the same signals")
		}
	})
}
