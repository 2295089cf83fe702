package kafka

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// undoEntries is Kafka's entry in a cluster's lock. Kafka itself remembers neither where a
// replica was nor who set a throttle or a cordon.
type undoEntries struct {
	// Assignments are by topic id and partition, so that a topic recreated under its old name is a stranger.
	Assignments map[string]map[int32]placement.TemporaryAssignment `json:"loans"`
	// PartitionCounts counts, by topic id, those that a topic had before Decant first moved one.
	PartitionCounts map[string]int32 `json:"partitions,omitempty"`
	// Rates are by broker and key.
	Rates map[int32]map[string]rateChange `json:"rates"`
	// RestoredRates are the rates that have been restored. A lagging read may show one yet, and it must not pass for a person's.
	RestoredRates map[int32]map[string]rateChange `json:"lifted"`
	// ThrottleLists are by topic name and key.
	ThrottleLists map[string]map[string]listChange `json:"lists"`
	// Cordons are by broker.
	Cordons map[int32]cordonChange `json:"cordons,omitempty"`

	undoLog system.UndoLog
}

type rateChange struct {
	// Before is "" if the broker had no rate of its own.
	Before string `json:"before,omitempty"`
	Set    string `json:"set"`
}

type cordonChange struct {
	// Before is "" if the broker had no setting of its own.
	Before string `json:"before,omitempty"`
	Set    string `json:"set"`
	// Restored is true once Before has been restored. The entry stays, so that a lagging read or a late write does not pass for a person's cordon.
	Restored bool `json:"lifted,omitempty"`
}

type listChange struct {
	WasSet bool `json:"wasSet,omitempty"`
	// Added is sorted.
	Added []string `json:"added"`
}

func (c listChange) hasAdded(entry string) bool {
	_, found := slices.BinarySearch(c.Added, entry)
	return found
}

func loadUndoEntries(undoLog system.UndoLog) (*undoEntries, error) {
	u := &undoEntries{
		Assignments: map[string]map[int32]placement.TemporaryAssignment{}, Rates: map[int32]map[string]rateChange{},
		RestoredRates: map[int32]map[string]rateChange{}, ThrottleLists: map[string]map[string]listChange{},
		Cordons: map[int32]cordonChange{}, PartitionCounts: map[string]int32{}, undoLog: undoLog,
	}
	return u, undoLog.Load(u)
}

func (u *undoEntries) save(ctx context.Context) error { return u.undoLog.Save(ctx, u) }

func (u *undoEntries) assignment(p *partition) (placement.TemporaryAssignment, bool) {
	assignment, recorded := u.Assignments[p.topicID][p.Index]
	return assignment, recorded
}

// recordMove records a move. Where somebody else moved the partition last, theirs is the layout to go back to.
func (u *undoEntries) recordMove(p *partition, move placement.Move, final bool) {
	assignment, _ := u.assignment(p)
	if len(assignment.Original) == 0 || !assignment.Explains(move.From) {
		assignment.Original = move.From
	}
	if final {
		assignment.Original = nil
	}
	assignment.From, assignment.To = move.From, move.To
	putNested(u.Assignments, p.topicID, p.Index, assignment)
}

func putNested[A, B comparable, V any](table map[A]map[B]V, a A, b B, value V) {
	if table[a] == nil {
		table[a] = map[B]V{}
	}
	table[a][b] = value
}
