package kafka

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// ledger is Kafka's entry in a cluster's lock. Kafka itself remembers neither where a
// replica was nor who set a throttle or a cordon.
type ledger struct {
	// Loans are by topic id and partition, so that a topic recreated under its old name is a stranger.
	Loans map[string]map[int32]placement.TemporaryAssignment `json:"loans"`
	// Partitions counts, by topic id, those that a topic had before Decant first moved one.
	Partitions map[string]int32 `json:"partitions,omitempty"`
	// Rates are by broker and key.
	Rates map[int32]map[string]rateChange `json:"rates"`
	// Lifted are the rates that have been restored. A lagging read may show one yet, and it must not pass for a person's.
	Lifted map[int32]map[string]rateChange `json:"lifted"`
	// Lists are by topic name and key.
	Lists map[string]map[string]listChange `json:"lists"`
	// Cordons are by broker.
	Cordons map[int32]cordonChange `json:"cordons,omitempty"`

	store system.UndoLog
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
	// Lifted is true once Before has been restored. The entry stays, so that a lagging read or a late write does not pass for a person's cordon.
	Lifted bool `json:"lifted,omitempty"`
}

type listChange struct {
	WasSet bool `json:"wasSet,omitempty"`
	// Added is sorted.
	Added []string `json:"added"`
}

func (c listChange) added(entry string) bool {
	_, found := slices.BinarySearch(c.Added, entry)
	return found
}

func openLedger(store system.UndoLog) (*ledger, error) {
	l := &ledger{
		Loans: map[string]map[int32]placement.TemporaryAssignment{}, Rates: map[int32]map[string]rateChange{},
		Lifted: map[int32]map[string]rateChange{}, Lists: map[string]map[string]listChange{},
		Cordons: map[int32]cordonChange{}, Partitions: map[string]int32{}, store: store,
	}
	return l, store.Load(l)
}

func (l *ledger) save(ctx context.Context) error { return l.store.Save(ctx, l) }

func (l *ledger) loan(p *partition) (placement.TemporaryAssignment, bool) {
	loan, lent := l.Loans[p.topicID][p.Index]
	return loan, lent
}

// lend records a move. Where somebody else moved the partition last, theirs is the layout to go back to.
func (l *ledger) lend(p *partition, move placement.Move, final bool) {
	loan, _ := l.loan(p)
	if len(loan.Original) == 0 || !loan.Explains(move.From) {
		loan.Original = move.From
	}
	if final {
		loan.Original = nil
	}
	loan.From, loan.To = move.From, move.To
	put(l.Loans, p.topicID, p.Index, loan)
}

func put[A, B comparable, V any](table map[A]map[B]V, a A, b B, value V) {
	if table[a] == nil {
		table[a] = map[B]V{}
	}
	table[a][b] = value
}
