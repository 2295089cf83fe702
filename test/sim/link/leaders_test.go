package link_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

// busy gives each of three brokers 40 more partitions to lead, which is more than two batches.
var busy = brokers.Topic{Name: "busy", Partitions: 120, Replicas: 3, Bytes: 50 << 20}

const leaderBatch = 16

// leaderWatch compares the controller's metadata before and after each call to Decant, and each second in between.
type leaderWatch struct {
	f    *brokerstest.Fixture
	last []brokers.Partition
	// mostGained and mostLost are the most partitions that one broker has taken over, or given up, in one call.
	mostGained, mostLost int
	elections            int
	// removedLeaders counts the moves that ended by removing their partition's leader.
	removedLeaders int
}

func watchLeaders(t *testing.T, f *brokerstest.Fixture, topic brokers.Topic) *leaderWatch {
	require.NoError(t, f.CreateTopic(topic))
	f.StartPod("broker-3")
	f.Advance(time.Minute)
	return &leaderWatch{f: f, last: f.Metadata().Partitions}
}

func (w *leaderWatch) until(isDone func() bool) time.Duration {
	return w.f.AdvanceUntil(func() bool {
		for i, p := range w.f.Metadata().Partitions {
			if !slices.Contains(p.Replicas, w.last[i].Leader) {
				w.removedLeaders++
			}
		}
		before, done := w.f.Metadata().Partitions, isDone()
		gained, lost := map[int32]int{}, map[int32]int{}
		w.last = w.f.Metadata().Partitions
		for i, p := range w.last {
			if old := before[i].Leader; p.Leader != old {
				gained[p.Leader]++
				lost[old]++
				w.mostGained, w.mostLost = max(w.mostGained, gained[p.Leader]), max(w.mostLost, lost[old])
			}
		}
		w.elections += min(1, len(gained))
		return done
	})
}

// placementOf describes each partition's replicas and leader, with broker 3 in place of the broker replaced.
func placementOf(f *brokerstest.Fixture, replaced ...int32) (lines []string) {
	for _, p := range f.Metadata().Partitions {
		ids := append([]int32{p.Leader}, p.Replicas...)
		for i, id := range ids {
			if slices.Contains(replaced, id) {
				ids[i] = 3
			}
		}
		lines = append(lines, fmt.Sprint(p.PartitionID, ids))
	}
	return lines
}

func ledBy(f *brokerstest.Fixture, id int32) (count int) {
	for _, p := range f.Metadata().Partitions {
		if p.Leader == id {
			count++
		}
	}
	return count
}

func (c *client) evacuationOfZero() system.MoveOptions {
	return system.MoveOptions{Evacuation: model.Evacuation{Leaving: []int32{0}}, UndoLog: c}
}

func isReady(readiness system.Readiness, err error) bool {
	return err == nil && readiness.Pending == ""
}

func isDone(status system.MoveStatus, err error) bool { return err == nil && status.Done }

func TestLeadersLeaveInBatchesBeforeAStopAndReturnInBatches(t *testing.T) {
	for _, lag := range []time.Duration{0, 3 * time.Second} {
		brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
			w, c, ctx := watchLeaders(t, f, busy), connect(t, f), t.Context()
			before := placementOf(f)
			c.lag = lag
			w.until(func() bool { return isReady(c.TransferLeadership(ctx, 0, c)) })
			assert.Equal(t, []int{0, 63, 63}, []int{ledBy(f, 0), ledBy(f, 1), ledBy(f, 2)})
			assert.Equal(t, leaderBatch, w.mostLost)

			f.StopPod("broker-0")
			f.StartPod("broker-0")
			f.Advance(10 * time.Minute)
			require.Zero(t, ledBy(f, 0), "Kafka's own rebalancing gives nothing back")
			w.until(func() bool { return isReady(c.RestoreLeadership(ctx, 0, c)) })
			assert.Equal(t, leaderBatch, w.mostGained)
			assert.Equal(t, before, placementOf(f))
		})
	}
}

func TestAHandoverIsUndoneEvenIfNoBrokerShowsItYet(t *testing.T) {
	for name, undo := range map[string]func(*testing.T, *client) bool{
		"by an abort": func(t *testing.T, c *client) bool { return isReady(c.RestoreLeadership(t.Context(), 0, c)) },
		"by a cleanup": func(t *testing.T, c *client) bool {
			return isDone(c.RestorePlacement(t.Context(), nil, system.MoveOptions{UndoLog: c}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
				c := connect(t, f)
				f.Advance(time.Minute)
				c.lag = time.Minute
				require.NotEmpty(t, must(c.TransferLeadership(t.Context(), 0, c)).Pending)
				require.NotEmpty(t, f.ActiveChanges())
				f.AdvanceUntil(func() bool { return undo(t, c) })
				assert.Empty(t, f.ActiveChanges())
			})
		})
	}
}

func TestAPersonsOrderSurvivesTheReturnOfLeadership(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx := connect(t, f), t.Context()
		f.AdvanceUntil(func() bool { return isReady(c.TransferLeadership(ctx, 0, c)) })
		require.NoError(t, f.Reassign(brokers.Person, f.Partition(0).PartitionID, []int32{2, 1, 0}))
		f.AdvanceUntil(func() bool { return isReady(c.RestoreLeadership(ctx, 0, c)) })
		assert.Equal(t, []int32{2, 1, 0}, f.Partition(0).Replicas)
		assert.Equal(t, []int32{0, 1, 2}, f.Partition(3).Replicas)
	})
}

func TestLeadershipGoesOnlyToAnInSyncReplicaThatIsNotStopping(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx := connect(t, f), t.Context()
		f.SetLagging("broker-1", true)
		f.Advance(time.Minute)
		f.AdvanceUntil(func() bool { return isReady(c.TransferLeadership(ctx, 0, c)) })
		assert.Equal(t, []int32{2, 0, 1}, f.Partition(0).Replicas)
		assert.True(t, isReady(c.TransferLeadership(ctx, 2, c)), "broker 2 has nobody to hand over to")
		assert.Zero(t, ledBy(f, 0))
	})
}

func TestNoMoveRemovesItsPartitionsLeader(t *testing.T) {
	for name, options := range map[string]brokers.Options{"without a cordon": kafka, "with a cordon": newKafka} {
		for _, lag := range []time.Duration{0, 3 * time.Second} {
			t.Run(fmt.Sprint(name, ", lag ", lag), func(t *testing.T) {
				brokerstest.Run(t, options, 3, func(t *testing.T, f *brokerstest.Fixture) {
					w, c, ctx := watchLeaders(t, f, busy), connect(t, f), t.Context()
					before, afterMove := placementOf(f), placementOf(f, 0)
					c.lag = lag
					w.until(func() bool { return isDone(c.ContinueDecommission(ctx, 0, c.evacuationOfZero())) })
					assert.Equal(t, afterMove, placementOf(f))
					if !options.NewKafka && lag == 0 {
						assert.LessOrEqual(t, w.elections, 8, "42 leaders leave and return in batches")
					}
					w.until(func() bool { return isDone(c.RestorePlacement(ctx, nil, system.MoveOptions{UndoLog: c})) })
					assert.Equal(t, before, placementOf(f))
					assert.Zero(t, w.removedLeaders)
					assert.LessOrEqual(t, max(w.mostGained, w.mostLost), leaderBatch)
				})
			})
		}
	}
}

func TestOnASlowLinkNoWriteWaitsBehindTheCopying(t *testing.T) {
	brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, CopyRate: 20 << 20}, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		w, c := &leaderWatch{f: f, last: f.Metadata().Partitions}, connect(t, f)
		afterMove, ledAtFirst, secondsShared := placementOf(f, 0), ledBy(f, 0), 0
		took := w.until(func() bool {
			copiesFrom, replicatesFrom := map[int32]bool{}, map[int32]bool{}
			for _, p := range f.Metadata().Partitions {
				if slices.Contains(p.InSync, 3) {
					replicatesFrom[p.Leader] = true
				} else if slices.Contains(p.Replicas, 3) {
					copiesFrom[p.Leader] = true
				}
			}
			if slices.ContainsFunc([]int32{0, 1, 2}, func(id int32) bool { return copiesFrom[id] && replicatesFrom[id] }) {
				secondsShared++
			}
			return isDone(c.ContinueDecommission(t.Context(), 0, c.evacuationOfZero()))
		})
		assert.InDelta(t, 300, took.Seconds(), 3, "the link is never idle")
		assert.LessOrEqual(t, secondsShared, 3)
		assert.Equal(t, ledAtFirst, w.removedLeaders, "each leadership moves only once, straight to the new replica")
		assert.Zero(t, w.elections)
		assert.Equal(t, afterMove, placementOf(f))
	})
}

func TestAnAbortAtAnyMomentRestoresEveryOrderAndLeader(t *testing.T) {
	for name, options := range map[string]brokers.Options{"without a cordon": kafka, "with a cordon": newKafka} {
		for seconds := 1; seconds < 120; seconds += 7 {
			t.Run(fmt.Sprint(name, ", after ", seconds, " s"), func(t *testing.T) {
				brokerstest.Run(t, options, 3, func(t *testing.T, f *brokerstest.Fixture) {
					watchLeaders(t, f, brokers.Topic{Name: "busy", Partitions: 24, Replicas: 3, Bytes: 200 << 20})
					c, ctx, before := connect(t, f), t.Context(), placementOf(f)
					for range seconds {
						must(c.ContinueDecommission(ctx, 0, c.evacuationOfZero()))
						f.Advance(time.Second)
					}
					must(c.Recommission(ctx, 0, c))
					f.AdvanceUntil(func() bool { return isDone(c.RestorePlacement(ctx, nil, system.MoveOptions{UndoLog: c})) })
					assert.Equal(t, before, placementOf(f))
				})
			})
		}
	}
}

func TestManySmallPartitionsWaitForNoBatch(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		require.NoError(t, f.Kafka.DeleteTopic(brokerstest.Orders.Name))
		w, c := watchLeaders(t, f, brokers.Topic{Name: "small", Partitions: 600, Replicas: 3, Bytes: 1 << 10}), connect(t, f)
		took := w.until(func() bool { return isDone(c.ContinueDecommission(t.Context(), 0, c.evacuationOfZero())) })
		assert.Equal(t, time.Second, took, "one call starts every move")
		assert.Zero(t, w.elections)
	})
}
