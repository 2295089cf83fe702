package kafka

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// undoEntries is what this adapter stores in the undo log. Kafka itself records neither where a replica used to be, nor
// who set a throttle or a cordon.
//
// The JSON keys here and in the nested types must not change, even where they differ from the fields' names, because
// stored undo logs use them.
type undoEntries struct {
	// Assignments are keyed by topic id and partition, so that they do not apply to a topic that is recreated under the
	// same name.
	Assignments map[string]map[int32]placement.TemporaryAssignment `json:"loans"`
	// PartitionCounts has, by topic id, how many partitions a topic had when Decant first moved one of its partitions.
	PartitionCounts map[string]int32 `json:"partitions,omitempty"`
	// Rates are the throttle rates that Decant has set, keyed by broker and setting.
	Rates map[int32]map[string]rateChange `json:"rates"`
	// RestoredRates are the entries of Rates that have been undone. They are kept because a stale read may still show
	// Decant's rate, which must not be mistaken for a user's rate.
	RestoredRates map[int32]map[string]rateChange `json:"lifted"`
	// ThrottleLists are keyed by topic name and setting.
	ThrottleLists map[string]map[string]listChange `json:"lists"`
	// Cordons are keyed by broker.
	Cordons map[int32]cordonChange `json:"cordons,omitempty"`
	// Orders are keyed like Assignments. A partition has at most one entry for each set of brokers that it has been on.
	Orders map[string]map[int32][]orderChange `json:"orders,omitempty"`
	// Queues are keyed by the broker that receives replicas. They undo nothing, and are here so that the next poll, on
	// any worker, can tell how fast that broker copies.
	Queues map[int32]queueSample `json:"queues,omitempty"`

	undoLog system.UndoLog
}

type rateChange struct {
	// Before is "" if the broker had no rate of its own.
	Before string `json:"before,omitempty"`
	Set    string `json:"set"`
	// AlsoSet are the other rates that Decant has set. A stale read or a late write may show any of them.
	AlsoSet []string `json:"alsoSet,omitempty"`
	// Inherited is the default that all brokers share, if the broker had no rate of its own.
	Inherited string `json:"inherited,omitempty"`
	// IsPaced is true if `throttle: auto` chose the rate.
	IsPaced bool `json:"paced,omitempty"`
}

type cordonChange struct {
	// Before is "" if the broker had no setting of its own.
	Before string `json:"before,omitempty"`
	Set    string `json:"set"`
	// Restored is true once Before has been restored. The entry stays, so that a stale read or a late write is not
	// mistaken for a user's cordon.
	Restored bool `json:"lifted,omitempty"`
}

// listChange records the entries that Decant has added to a topic's list of throttled replicas.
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
		Cordons: map[int32]cordonChange{}, PartitionCounts: map[string]int32{}, Queues: map[int32]queueSample{},
		Orders: map[string]map[int32][]orderChange{}, undoLog: undoLog,
	}
	return u, undoLog.Load(u)
}

func (u *undoEntries) save(ctx context.Context) error { return u.undoLog.Save(ctx, u) }

func (u *undoEntries) assignment(p *partition) (placement.TemporaryAssignment, bool) {
	assignment, recorded := u.Assignments[p.topicID][p.Index]
	return assignment, recorded
}

// recordMove records a move, and the original replicas to restore later. If somebody else has moved the partition since
// Decant last did, the replicas that they chose become the original replicas. A permanent move has no replicas to
// restore.
func (u *undoEntries) recordMove(p *partition, move placement.Move, isPermanent bool) {
	assignment, _ := u.assignment(p)
	if len(assignment.Original) == 0 || !assignment.Matches(move.From) {
		assignment.Original = move.From
	}
	if isPermanent {
		assignment.Original = nil
	}
	assignment.From, assignment.To = move.From, move.To
	putNested(u.Assignments, p.topicID, p.Index, assignment)
	u.supersedeOrder(p, move.To)
}

func putNested[A, B comparable, V any](table map[A]map[B]V, a A, b B, value V) {
	if table[a] == nil {
		table[a] = map[B]V{}
	}
	table[a][b] = value
}
