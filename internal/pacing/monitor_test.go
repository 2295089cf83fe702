package pacing

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/observed"
)

func TestTheMonitorJudgesTheSlowestBrokerByItsMedian(t *testing.T) {
	replicas := func(leader, copied int64) observed.Load {
		return observed.Load{Throttled: []observed.ThrottledReplica{
			{PartitionID: observed.PartitionID{Index: 0}, LimitedBy: 3, LeaderBytes: leader, Bytes: copied},
			{PartitionID: observed.PartitionID{Index: 1}, LimitedBy: 3, LeaderBytes: 1000 - leader, Bytes: copied}, // retention shrinks this log
			{PartitionID: observed.PartitionID{Index: 2}, LimitedBy: 4, LeaderBytes: 0, Bytes: copied},
		}}
	}
	var m Monitor
	start := time.Now()
	m.AddLoad(start, replicas(100, 0))
	assert.False(t, m.TakeSignals(start).IsMeasured)
	for _, milliseconds := range []int{1, 900, 2, 3, 4} {
		m.AddProbe(start, 0, observed.Latency{Response: time.Duration(milliseconds) * time.Millisecond}, nil)
		m.AddProbe(start, 3, observed.Latency{Response: time.Millisecond, Followers: 9 * time.Millisecond}, nil)
	}
	m.AddProbe(start, 3, observed.Latency{}, errors.New("one lost probe"))
	at := start.Add(2 * time.Second)
	m.AddLoad(at, replicas(120, 50))
	assert.Equal(t, Signals{
		At: at, IsMeasured: true, SlowestBroker: 3, Latency: observed.Latency{Response: time.Millisecond, Followers: 9 * time.Millisecond},
		CopyRate: 50, LatestCopyRate: 50, WriteRate: 10,
	}, m.TakeSignals(at))
	assert.False(t, m.TakeSignals(at).IsMeasured, "each probe counts once")

	m.AddProbe(at, 0, observed.Latency{}, errors.New("timeout"))
	assert.Equal(t, "broker 0 does not answer", m.TakeSignals(at.Add(Interval)).Symptom)
}

func TestAShrinkingISRFirstMeansSlowerAndLiftsTheLimitOnlyIfThatDoesNotHelp(t *testing.T) {
	var m Monitor
	at := time.Now()
	read := func(load observed.Load) Signals {
		for range minProbes {
			m.AddProbe(at, 0, observed.Latency{Response: time.Millisecond}, nil)
		}
		at = at.Add(10 * time.Second)
		m.AddLoad(at, load)
		return m.TakeSignals(at)
	}
	read(observed.Load{})
	short := observed.Load{UnderReplicated: 1, LimitDelaysRecovery: true}
	first := read(short)
	assert.Equal(t, "replicas have fallen out of sync", first.Symptom)
	assert.False(t, first.LimitDelaysRecovery)
	assert.Empty(t, read(short).Symptom)
	read(short)
	assert.True(t, read(short).LimitDelaysRecovery)
}

func TestSizesThatAreCachedStillGiveTheRateOfWrites(t *testing.T) {
	const bytesPerSecond, refreshEvery = 1000, 12
	var m Monitor
	start := time.Now()
	for second := 10; second < 200; second += 2 {
		at, size := start.Add(time.Duration(second)*time.Second), int64(second/refreshEvery*refreshEvery*bytesPerSecond)
		m.AddLoad(at, observed.Load{SizesCachedFor: 10 * time.Second, Throttled: []observed.ThrottledReplica{{LeaderBytes: size}}})
		rate := float64(m.TakeSignals(at).WriteRate)
		assert.Less(t, rate, 1.8*bytesPerSecond, second)
		if second > 50 {
			assert.Greater(t, rate*catchUpFactor, float64(bytesPerSecond), second)
		}
		for range minProbes {
			m.AddProbe(at, 0, observed.Latency{Response: time.Millisecond}, nil)
		}
	}
}

func TestMovesThatBeginOrEndBetweenTwoReadingsCountAsCopied(t *testing.T) {
	moving := func(index int32, copied int64) observed.Load {
		return observed.Load{Throttled: []observed.ThrottledReplica{{PartitionID: observed.PartitionID{Index: index}, LimitedBy: 3, LeaderBytes: 100, Bytes: copied}}}
	}
	assert.Equal(t, map[int32]int64{3: 70 + 20}, growthBetween(moving(0, 30), moving(1, 20), time.Time{}, time.Time{}).copied)
}
