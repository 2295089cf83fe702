package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/placement"
)

func newUndoEntries() *undoEntries {
	return &undoEntries{Assignments: map[string]map[int32]placement.TemporaryAssignment{}, Rates: map[int32]map[string]rateChange{}, RestoredRates: map[int32]map[string]rateChange{}, ThrottleLists: map[string]map[string]listChange{}, Cordons: map[int32]cordonChange{}}
}

// Each case follows a first move from 0, 1, 2 to 3, 1, 2.
func TestRecordMoveKeepsTheOriginalAssignment(t *testing.T) {
	first := placement.Move{From: []int32{0, 1, 2}, To: []int32{3, 1, 2}}
	for name, c := range map[string]struct {
		topicID        string
		from, original []int32
		final          bool
	}{
		"the next move":                         {"id-1", first.To, first.From, false},
		"after a cancel that shuffled the list": {"id-1", []int32{1, 2, 0}, first.From, false},
		"after somebody else's move":            {"id-1", []int32{5, 1, 2}, []int32{5, 1, 2}, false},
		"a topic recreated under its name":      {"id-2", first.To, first.To, false},
		"a final move":                          {"id-1", first.To, nil, true},
	} {
		undo, p := newUndoEntries(), stablePartition(0, 1, 2)
		undo.recordMove(p, first, false)
		p.topicID = c.topicID
		undo.recordMove(p, placement.Move{From: c.from, To: []int32{4, 1, 2}}, c.final)
		assignment, _ := undo.assignment(p)
		assert.Equal(t, placement.TemporaryAssignment{Original: c.original, From: c.from, To: []int32{4, 1, 2}}, assignment, name)
	}
}
