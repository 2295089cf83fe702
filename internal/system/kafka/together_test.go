package kafka

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
)

// togetherFrom returns moves from one leader to broker 9 that end together. The sizes are in MiB.
func togetherFrom(leader int32, sizes ...float64) (moves [][]transfer) {
	for _, size := range sizes {
		moves = append(moves, []transfer{{brokerPair{leader, 9}, int64(size * mib), true}})
	}
	return moves
}

func TestMovesStartSoThatEachPairsEndTogetherAndThePairsEndApart(t *testing.T) {
	for name, c := range map[string]struct {
		running, waiting [][]transfer
		starts           []int
	}{
		"all that are alike":                    {nil, togetherFrom(0, 400, 400, 399.5), []int{0, 1, 2}},
		"the largest first":                     {nil, togetherFrom(0, 100, 400, 2, 400), []int{1, 3}},
		"one that the others have met":          {togetherFrom(0, 101, 100), togetherFrom(0, 100, 50), []int{0}},
		"no small one long before the end":      {togetherFrom(0, 5, 5), togetherFrom(0, 0.1), nil},
		"small ones just before the end":        {togetherFrom(0, 1, 0.5), togetherFrom(0, 0.1, 0.1), []int{0, 1}},
		"an empty one at once":                  {togetherFrom(0, 100), togetherFrom(1, 0), []int{0}},
		"one pair at first":                     {nil, slices.Concat(togetherFrom(1, 50, 50), togetherFrom(0, 50, 50)), []int{0, 1}},
		"no second pair before half is copied":  {togetherFrom(1, 30, 30), togetherFrom(0, 50, 50), nil},
		"a second pair then, but no third":      {togetherFrom(1, 25, 25), slices.Concat(togetherFrom(0, 50, 50), togetherFrom(2, 50, 50)), []int{0, 1}},
		"a small pair before the link is idle":  {togetherFrom(1, 7), togetherFrom(0, 9), []int{0}},
		"other moves count towards the backlog": {movesOf(1, 60*mib, 1), togetherFrom(1, 50, 50), nil},
	} {
		chosen, _ := chooseMoves(c.running, c.waiting, nil, time.Now(), 0)
		assert.Equal(t, c.starts, chosen, name)
	}
}

func TestOnlyAFewLongMovesToASlowReceiverThatReplicatesNothingEndTogether(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		count        int32
		bytes        int64
		inSyncBytes  int64
		copiedInASec int64
		endsTogether bool
	}{
		"the rate is not known yet":             {count: maxTogether, bytes: 100 * mib, endsTogether: true},
		"the receiver is slow":                  {count: 2, bytes: 100 * mib, copiedInASec: 40 * mib, endsTogether: true},
		"the receiver is fast":                  {count: 2, bytes: 100 * mib, copiedInASec: 60 * mib},
		"more than fit into a response":         {count: maxTogether + 1, bytes: 100 * mib},
		"the moves end before the next poll":    {count: 2, bytes: 2 * mib},
		"the receiver has a large partition":    {count: 2, bytes: 100 * mib, inSyncBytes: mib},
		"the receiver has only a small one yet": {count: 2, bytes: 100 * mib, inSyncBytes: 1000, endsTogether: true},
	} {
		m := moveState{
			view:   &view{partitions: []*partition{{leader: 0, inSync: []int32{0, 9}, bytes: c.inSyncBytes}}},
			undo:   &undoEntries{Queues: map[int32]queueSample{9: {At: now.Add(-time.Second), Bytes: c.copiedInASec}}},
			byID:   map[observed.PartitionID]*partition{},
			readAt: now,
		}
		var waiting []placement.Move
		for i := range c.count {
			id := observed.PartitionID{Topic: "orders", Index: i}
			m.byID[id] = &partition{PartitionID: id, leader: 0, bytes: c.bytes}
			waiting = append(waiting, placement.Move{PartitionID: id, From: []int32{0, 1}, To: []int32{0, 9}})
		}
		assert.Equal(t, c.endsTogether, m.pairsThatEndTogether(waiting)[brokerPair{0, 9}], name)
	}
}
