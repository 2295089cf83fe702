package adapter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/test/sim/brokers"
)

// kafkaLedger is Kafka's entry in a cluster's lock.
type kafkaLedger struct {
	// Loans are by topic id and partition, so that a topic recreated under its old name is a stranger.
	Loans  map[string]plan.Loan  `json:"loans,omitempty"`
	Rates  map[int32]rateChange  `json:"rates,omitempty"`
	Lifted map[int32]rateChange  `json:"lifted,omitempty"`
	Listed []brokers.PartitionID `json:"listed,omitempty"`
}

type rateChange struct {
	Before int64 `json:"before,omitempty"`
	Set    int64 `json:"set,omitempty"`
}

func (p *partition) loanKey() string { return fmt.Sprint(p.TopicID, "/", p.Index) }

// pass is one look at the cluster and at what Decant has done to it.
type pass struct {
	*view
	book kafkaLedger
}

func (k *kafka) beginPass(ctx context.Context, store quorum.Ledger) (p pass, err error) {
	p.book = kafkaLedger{Loans: map[string]plan.Loan{}, Rates: map[int32]rateChange{}}
	if err := store.Load(&p.book); err != nil {
		return p, err
	}
	if p.view, err = k.read(ctx); err != nil {
		return p, err
	}
	for i := range p.partitions {
		// A lagging broker still shows a move that the controller has finished.
		partition := &p.partitions[i]
		if loan, lent := p.book.Loans[partition.loanKey()]; lent && len(partition.Adding) == 0 && loan.Midway(partition.Replicas) {
			partition.unsettled, partition.Removing = true, without(loan.From, loan.To...)
		}
	}
	return p, nil
}

func (p pass) of(move plan.Move) *partition {
	return &p.partitions[slices.IndexFunc(p.partitions, func(other partition) bool { return other.id() == move.PartitionID })]
}

// count adds a partition to what is left.
func (p pass) count(movement *quorum.Movement, partition *partition) {
	movement.ReplicasLeft++
	if !partition.Moving() {
		movement.BytesLeft += partition.bytes
	}
	for _, id := range partition.Adding {
		movement.BytesLeft += p.uncopied(partition, id)
	}
}

func (k *kafka) Decommission(ctx context.Context, id int32, terms quorum.Terms) error {
	_, err := k.Evacuate(ctx, id, terms)
	return err
}

func (k *kafka) Evacuate(ctx context.Context, id int32, terms quorum.Terms) (quorum.Movement, error) {
	p, err := k.beginPass(ctx, terms.Ledger)
	if err != nil {
		return quorum.Movement{}, err
	}
	var movement quorum.Movement
	for i := range p.partitions {
		if slices.Contains(p.partitions[i].Replicas, id) {
			p.count(&movement, &p.partitions[i])
		}
	}
	if movement.ReplicasLeft == 0 {
		err := p.complete()
		return quorum.Movement{Done: err == nil}, err
	}
	state := p.state(k.id)
	moves, shortfall := plan.Evacuate(state, terms.Route, terms.MinFreePercent)
	movement.Obstacles = state.Unhealthy
	for _, blocker := range shortfall.Blockers("", "") {
		movement.Obstacles = append(movement.Obstacles, blocker.Message)
	}
	refusals, err := k.start(ctx, p, moves, terms)
	movement.Obstacles = append(movement.Obstacles, refusals...)
	return movement, err
}

func (k *kafka) HandBack(ctx context.Context, bequests []plan.Bequest, terms quorum.Terms) (quorum.Movement, error) {
	p, err := k.beginPass(ctx, terms.Ledger)
	if err != nil {
		return quorum.Movement{}, err
	}
	state := p.state(k.id)
	movement, loans := quorum.Movement{Obstacles: state.Unhealthy}, map[plan.PartitionID]plan.Loan{}
	var misled []brokers.PartitionID
	for i := range p.partitions {
		partition := &p.partitions[i]
		switch loan := p.book.Loans[partition.loanKey()]; {
		case len(loan.Original) == 0:
		case partition.unsettled:
			p.count(&movement, partition)
		case loan.Explains(partition.Replicas):
			loans[partition.id()] = loan
			if owed(&partition.Partition) {
				misled = append(misled, partition.PartitionID)
			}
		}
	}
	moves, stranded := plan.HandBack(state, loans, plan.HomesOf(state, bequests), terms.MinFreePercent)
	for _, move := range moves {
		p.count(&movement, p.of(move))
	}
	switch {
	case movement.ReplicasLeft > 0:
		terms.Final = false // these moves are still to be followed up
		refusals, err := k.start(ctx, p, moves, terms)
		movement.Obstacles = append(movement.Obstacles, refusals...)
		return movement, err
	case len(stranded) > 0 && !terms.Final:
		movement.Stranded = stranded
		return movement, nil
	case len(misled) > 0:
		return movement, k.electPreferred(ctx, misled)
	}
	if err := p.complete(); err != nil {
		return movement, err
	}
	clear(p.book.Loans)
	return quorum.Movement{Done: true, Stranded: stranded}, terms.Ledger.Save(ctx, p.book)
}

func (k *kafka) Recall(ctx context.Context, _ int32, store quorum.Ledger) (bool, error) {
	p, err := k.beginPass(ctx, store)
	if err != nil {
		return false, err
	}
	var cancels []plan.Move
	for _, partition := range p.partitions {
		loan, lent := p.book.Loans[partition.loanKey()]
		ours := lent && len(partition.Removing) > 0 && slices.Equal(loan.To, partition.Target())
		// Cancelling drops the new replicas, which is safe only if none of them is standing in for an old one.
		spare := len(without(loan.From, partition.InSync...)) == 0 || len(without(partition.Adding, partition.InSync...)) == len(partition.Adding)
		if ours && spare {
			cancels = append(cancels, plan.Move{PartitionID: partition.id()})
		}
	}
	refusals, err := k.reassign(ctx, brokers.CancelMove, cancels)
	if err == nil && len(refusals) > 0 {
		err = errors.New(refusals[0])
	}
	return false, err
}

// start begins the moves on which every broker agrees. The ledger is saved before Kafka is asked for anything.
func (k *kafka) start(ctx context.Context, p pass, moves []plan.Move, terms quorum.Terms) ([]string, error) {
	if moves = slices.DeleteFunc(moves, func(move plan.Move) bool { return p.of(move).unsettled }); len(moves) == 0 {
		return nil, nil
	}
	var toLimit []int32
	for _, id := range liveIDs(p.metadata) {
		own, err := k.metadata(ctx, broker(id))
		if err != nil {
			return nil, err
		}
		involved := false
		for _, move := range moves {
			if seen := find(own, brokers.PartitionID(move.PartitionID)); seen == nil || !slices.Equal(seen.Replicas, move.From) {
				return nil, nil
			}
			involved = involved || slices.Contains(move.From, id) || slices.Contains(move.To, id)
		}
		if self, _ := own.Member(id); involved && terms.Throttle > 0 && p.book.limit(id, self.Rate, int64(terms.Throttle)) {
			toLimit = append(toLimit, id)
		}
	}
	var toList []brokers.PartitionID
	for _, move := range moves {
		p.book.lend(p.of(move), move, terms.Final)
		if id := brokers.PartitionID(move.PartitionID); terms.Throttle > 0 {
			if toList = append(toList, id); !slices.Contains(p.book.Listed, id) {
				p.book.Listed = append(p.book.Listed, id)
			}
		}
	}
	if err := terms.Ledger.Save(ctx, p.book); err != nil {
		return nil, err
	}
	for _, id := range toLimit {
		if err := k.setRate(ctx, id, int64(terms.Throttle)); err != nil {
			return nil, err
		}
	}
	if err := k.list(ctx, toList, true); err != nil {
		return nil, err
	}
	return k.reassign(ctx, brokers.Reassign, moves)
}

// lend records a move. Where somebody else moved the partition last, theirs is the layout to go back to.
func (l kafkaLedger) lend(p *partition, move plan.Move, final bool) {
	loan := l.Loans[p.loanKey()]
	if len(loan.Original) == 0 || !loan.Explains(move.From) {
		loan.Original = move.From
	}
	if final {
		loan.Original = nil
	}
	loan.From, loan.To = move.From, move.To
	l.Loans[p.loanKey()] = loan
}

// limit enters a broker's rate, and reports whether to set it: not if it is Decant's already, or a person has changed it since.
func (l kafkaLedger) limit(id int32, current, rate int64) bool {
	if _, entered := l.Rates[id]; !entered {
		if lifted := l.Lifted[id]; current == lifted.Set {
			current = lifted.Before
		}
		l.Rates[id] = rateChange{Before: current, Set: rate}
	}
	return current == l.Rates[id].Before
}

// reassign submits the moves, or cancels them, and returns Kafka's refusals.
func (k *kafka) reassign(ctx context.Context, verb brokers.Verb, moves []plan.Move) ([]string, error) {
	if len(moves) == 0 {
		return nil, nil
	}
	var names, refusals []string
	for _, move := range moves {
		names = append(names, fmt.Sprint(move.PartitionID, move.To))
	}
	err := k.tell(ctx, anyBroker, verb, strings.Join(names, ", "), func() error {
		for _, move := range moves {
			var err error
			if id := brokers.PartitionID(move.PartitionID); verb == brokers.CancelMove {
				err = k.truth.CancelMove(brokers.Decant, id)
			} else {
				err = k.truth.Reassign(brokers.Decant, id, move.To)
			}
			if errors.Is(err, brokers.ErrRefused) {
				refusals = append(refusals, fmt.Sprintf("Kafka refuses to reassign %s: %v", move.PartitionID, err))
			} else if errors.Is(err, brokers.ErrNoController) {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return refusals, nil
}

func (k *kafka) setRate(ctx context.Context, id int32, rate int64) error {
	return k.tell(ctx, broker(id), brokers.Throttle, fmt.Sprint(brokerName(id), " to ", rate), func() error { return k.truth.Throttle(brokers.Decant, id, rate) })
}

func (k *kafka) list(ctx context.Context, ids []brokers.PartitionID, listed bool) error {
	if len(ids) == 0 {
		return nil
	}
	return k.tell(ctx, anyBroker, brokers.ListThrottled, fmt.Sprint(ids, " ", listed), func() error {
		for _, id := range ids {
			if err := ignore(k.truth.ListThrottled(id, listed), brokers.ErrNotFound); err != nil {
				return err
			}
		}
		return nil
	})
}

// Unthrottle restores a rate only if nobody has changed it since. A broker that is down stays in the ledger.
func (k *kafka) Unthrottle(ctx context.Context, store quorum.Ledger, only ...int32) error {
	book := kafkaLedger{Lifted: map[int32]rateChange{}}
	if err := store.Load(&book); err != nil || len(book.Rates)+len(book.Listed) == 0 {
		return err
	}
	var unreached error
	for _, id := range slices.Sorted(maps.Keys(book.Rates)) {
		if len(only) > 0 && !slices.Contains(only, id) {
			continue
		}
		own, err := k.metadata(ctx, broker(id))
		if err != nil {
			unreached = fmt.Errorf("restoring the throttle of broker %d: %w", id, err)
			continue
		}
		// The earlier value may only be a lagging read. A rate that a person has lifted stays lifted.
		self, _ := own.Member(id)
		if change := book.Rates[id]; self.Rate == change.Set || self.Rate == change.Before {
			if err := k.setRate(ctx, id, change.Before); err != nil {
				return err
			}
		}
		book.Lifted[id] = book.Rates[id]
		delete(book.Rates, id)
	}
	if len(only) == 0 {
		if err := k.list(ctx, book.Listed, false); err != nil {
			return err
		}
		book.Listed = nil
	}
	if err := store.Save(ctx, book); err != nil {
		return err
	}
	return unreached
}
