package kafka

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const mib = 1 << 20

// movesOf returns count moves of one size to broker 9, sorted by their leaders.
func movesOf(count int, bytes int64, leaders int) [][]transfer {
	moves := make([][]transfer, count)
	for i := range moves {
		moves[i] = []transfer{{brokerPair{int32(i * leaders / count), 9}, bytes, false}}
	}
	return moves
}

func TestTheFirstMovesFollowTheirSize(t *testing.T) {
	for name, c := range map[string]struct {
		running, waiting [][]transfer
		starts           int
	}{
		"one large partition for each leader":    {nil, movesOf(30, 1000*mib, 3), 3},
		"none while each leader sends one":       {movesOf(3, 500*mib, 3), movesOf(30, 1000*mib, 3), 0},
		"a leader that sends none gets one":      {movesOf(2, 500*mib, 2), movesOf(30, 1000*mib, 3), 1},
		"one more just before the queue is done": {movesOf(3, 2*mib, 3), movesOf(30, 1000*mib, 3), 1},
		"an empty partition never waits":         {movesOf(3, 500*mib, 3), movesOf(1, 0, 1), 1},
		"all the small partitions":               {nil, movesOf(5000, 1<<10, 3), 5000},
		"no more than the controller accepts":    {movesOf(1000, 0, 3), movesOf(20000, 0, 3), maxMoves - 1000},
		"a new order of replicas copies nothing": {movesOf(3, 500*mib, 3), make([][]transfer, 7), 7},
	} {
		chosen, _ := chooseMoves(c.running, c.waiting, nil, time.Now(), 0)
		assert.Len(t, chosen, c.starts, name)
	}
}

// copyAll plays a receiver that shares its rate equally among its moves. It returns the share of the time in which the
// link was busy, and the most moves that one leader ever sent at once.
func copyAll(waiting [][]transfer, rate int64, pollInterval time.Duration) (busy float64, mostPerLeader int) {
	var running [][]transfer
	var samples map[int32]queueSample
	var copied int64
	began := time.Now()
	now := began
	for ; len(waiting)+len(running) > 0; now = now.Add(pollInterval) {
		chosen, newSamples := chooseMoves(running, waiting, samples, now, pollInterval)
		for _, i := range slices.Backward(chosen) {
			running, waiting, samples = append(running, waiting[i]), slices.Delete(waiting, i, i+1), newSamples
		}
		perLeader := map[int32]int{}
		for _, move := range running {
			perLeader[move[0].sender]++
			mostPerLeader = max(mostPerLeader, perLeader[move[0].sender])
		}
		slices.SortStableFunc(running, func(a, b []transfer) int { return int(a[0].bytesLeft - b[0].bytesLeft) })
		allowance := int64(float64(rate) * pollInterval.Seconds())
		for i, move := range running {
			share := min(move[0].bytesLeft, allowance/int64(len(running)-i))
			move[0].bytesLeft, allowance, copied = move[0].bytesLeft-share, allowance-share, copied+share
		}
		running = slices.DeleteFunc(running, func(move []transfer) bool { return move[0].bytesLeft == 0 })
	}
	return float64(copied) / float64(rate) / now.Sub(began).Seconds(), mostPerLeader
}

func TestTheMovesInFlightFillTheLinkAndNoMore(t *testing.T) {
	const tenGigabits = 1_250_000_000
	for name, c := range map[string]struct {
		moves         [][]transfer
		rate          int64
		pollInterval  time.Duration
		mostPerLeader int
	}{
		"large partitions on a slow link":  {movesOf(30, 200*mib, 3), 5 * mib, 2 * time.Second, 2},
		"medium partitions on a slow link": {movesOf(90, 10*mib, 3), 5 * mib, 2 * time.Second, 4},
		"large partitions on a fast link":  {movesOf(300, 10_000*mib, 3), tenGigabits, 2 * time.Second, 24},
		"medium partitions on a fast link": {movesOf(6000, 50*mib, 3), tenGigabits, 2 * time.Second, 96},
		"slow polls":                       {movesOf(6000, 50*mib, 3), 100 * mib, 20 * time.Second, 80},
	} {
		// Near the end, one leader may have the whole queue.
		busy, mostPerLeader := copyAll(c.moves, c.rate, c.pollInterval)
		assert.Greater(t, busy, 0.9, name)
		assert.LessOrEqual(t, mostPerLeader, c.mostPerLeader, name)
	}
}

func TestAFastReceiverGetsSeveralLargePartitionsFromOneLeader(t *testing.T) {
	now := time.Now()
	samples := map[int32]queueSample{9: {At: now.Add(-2 * time.Second), Bytes: 100_000 * mib}}
	chosen, _ := chooseMoves(movesOf(1, 99_400*mib, 1), movesOf(30, 100_000*mib, 1), samples, now, 0)
	assert.Len(t, chosen, 5, "300 MiB/s brings 6 MiB in responseTime")
}
