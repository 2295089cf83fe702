package kafka

import (
	"cmp"
	"slices"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/placement"
)

// This file decides which partitions change their leader together, and who leads them. leaders.go acts on that.
//
// Each election, and the end of each move, raises the partition's leader epoch. A follower that learns the new epoch
// before the leader does gets an error, and leaves the partition out of its fetches for replica.fetch.backoff.ms, which
// is 1 s. Writes with acks=all wait for that follower, and so do the writes behind them on the same connection. That is
// likeliest, and can happen twice in a row, if the end of a move also removes the leader. The partitions of one election
// share one such wait, so batches must not be too small either.

const (
	// minLeaderBatch is how many large partitions change their leader at once. A broker with very many partitions gets
	// larger batches, so that it needs about leaderBatchesPerBroker of them.
	minLeaderBatch         = 16
	leaderBatchesPerBroker = 10
	// A partition below smallBytes takes hardly any writes, so maxSmallPerBatch of them can join a batch.
	smallBytes       = 1 << 20
	maxSmallPerBatch = 1000
)

func (p *partition) isSmall() bool { return p.bytes < smallBytes }

func (v *view) leaderBatchSize() int {
	large := lists.Filter(v.partitions, func(p *partition) bool { return !p.isSmall() })
	return max(minLeaderBatch, len(large)/len(v.live)/leaderBatchesPerBroker)
}

// firstBatch returns the first of the partitions that may change their leader at once.
func (v *view) firstBatch(partitions []*partition) []*partition {
	roomIfSmall := map[bool]int{false: v.leaderBatchSize(), true: maxSmallPerBatch}
	return lists.Filter(partitions, func(p *partition) bool {
		roomIfSmall[p.isSmall()]--
		return roomIfSmall[p.isSmall()] >= 0
	})
}

// canLead reports whether a broker could be elected as a partition's leader.
func (v *view) canLead(p *partition, id int32) bool {
	return v.isLive(id) && slices.Contains(p.inSync, id) && !slices.Contains(p.offline, id)
}

// awaitsPreferredLeader reports whether an election would give a partition its preferred leader.
func (v *view) awaitsPreferredLeader(p *partition) bool {
	return p.temporaryOrder == nil && p.leader != p.replicas[0] && v.canLead(p, p.replicas[0])
}

// chooseNextLeaders sets nextLeader on each of the partitions that has an in-sync replica among its candidates, and
// returns those partitions. It prefers a replica that is first already, then its own earlier choice, which a stale view
// may not show, and then the broker that leads the fewest partitions.
func (m moveState) chooseNextLeaders(partitions []*partition, candidatesOf func(*partition) []int32) (chosen []*partition) {
	leaderCounts := map[int32]int{}
	for _, p := range m.partitions {
		leaderCounts[p.leader]++
	}
	for _, p := range partitions {
		candidates := lists.Filter(candidatesOf(p), func(id int32) bool { return id != p.leader && m.canLead(p, id) })
		if len(candidates) == 0 {
			continue
		}
		first, earlierChoice := p.actualReplicas()[0], p.leader
		if change, applies := m.orderChangeOf(p); applies && !change.Restored {
			earlierChoice = change.Leaders[len(change.Leaders)-1]
		}
		next := slices.MinFunc(candidates, func(a, b int32) int {
			return cmp.Or(lists.FalseFirst(a != first, b != first), lists.FalseFirst(a != earlierChoice, b != earlierChoice),
				cmp.Compare(leaderCounts[a], leaderCounts[b]))
		})
		leaderCounts[next]++
		p.nextLeader, chosen = &next, append(chosen, p)
	}
	return chosen
}

// mayReorder reports whether Decant may give a partition a temporary order. It counts Decant's own cordons too, because
// the view may be older than they are.
func (m moveState) mayReorder(p *partition) bool {
	return m.acceptsNewOrder(p) && !m.mayHaveMoved(p) && lists.All(p.replicas, func(id int32) bool {
		cordon, recorded := m.undo.Cordons[id]
		return m.isLive(id) && (!recorded || cordon.Restored)
	})
}

// nextBatchBeforeStop returns the next partitions that a broker hands over before it stops. The partitions that it cannot
// hand over are left to its controlled shutdown. No partition goes to a broker that is handing over its own.
func (m moveState) nextBatchBeforeStop(id int32) []*partition {
	var stopping []int32
	for _, p := range m.partitions {
		if change, applies := m.orderChangeOf(p); applies && !change.Restored {
			stopping = lists.AppendNew(stopping, change.From...)
		}
	}
	led := lists.Filter(m.partitions, func(p *partition) bool { return p.leader == id && m.mayReorder(p) })
	return m.firstBatch(m.chooseNextLeaders(led, func(p *partition) []int32 { return without(p.replicas, stopping) }))
}

// planHandovers sets nextLeader on each partition whose move would remove its leader. It sorts the moves so that those
// come last, and the moves of partitions that have been handed over come first. The other brokers then lead few extra
// partitions, and only for a short time.
//
// A partition whose move ends together with others (together.go) is not handed over. Another leader would send it in
// responses that writes wait for. The end of the move makes its new replica the leader, in a batch of at most maxTogether.
//
// Many small partitions are not handed over. Their moves end together anyway, and two more elections would slow them.
func (m moveState) planHandovers(moves []placement.Move) {
	var large, small []*partition
	staying := map[*partition][]int32{}
	for _, move := range moves {
		p := m.byID[move.PartitionID]
		endsTogether := p.outlastsAPoll() && p.temporaryOrder == nil && m.endsWithItsPair(p.leader, without(move.To, move.From))
		switch staying[p] = move.To; {
		case slices.Contains(move.To, p.leader), endsTogether:
		case p.isSmall():
			small = append(small, p)
		default:
			large = append(large, p)
		}
	}
	if len(small) > m.leaderBatchSize() {
		small = nil
	}
	m.chooseNextLeaders(append(large, small...), func(p *partition) []int32 { return staying[p] })
	slices.SortStableFunc(moves, func(a, b placement.Move) int {
		p, q := m.byID[a.PartitionID], m.byID[b.PartitionID]
		return cmp.Or(lists.FalseFirst(!slices.Contains(a.To, p.leader), !slices.Contains(b.To, q.leader)), lists.FalseFirst(p.temporaryOrder == nil, q.temporaryOrder == nil))
	})
}

// nextBatchBeforeMoves returns the partitions to hand over before the starting moves begin. If there is any, the batch
// is filled up from the moves that come next. It includes all the starting moves, however many there are, because their
// leaders would otherwise change just as fast.
func (m moveState) nextBatchBeforeMoves(starting, all []placement.Move) []*partition {
	toHandOver := func(moves []placement.Move) []*partition {
		partitions := lists.Map(moves, func(move placement.Move) *partition { return m.byID[move.PartitionID] })
		return lists.Filter(partitions, func(p *partition) bool {
			return p.nextLeader != nil && (*p.nextLeader == p.actualReplicas()[0] || m.mayReorder(p))
		})
	}
	batch := toHandOver(starting)
	if len(batch) == 0 {
		return nil
	}
	next, size := toHandOver(all), m.leaderBatchSize()
	for i := 0; i < len(next) && len(batch) < size; i++ {
		batch = lists.AppendNew(batch, next[i])
	}
	return batch
}

// toGiveBack returns the partitions that Decant has moved, and that should now get their preferred leaders. It omits
// those that are about to move again.
func (m moveState) toGiveBack(waiting []placement.Move) []*partition {
	isWaiting := map[*partition]bool{}
	for _, move := range waiting {
		isWaiting[m.byID[move.PartitionID]] = true
	}
	return lists.Filter(m.partitions, func(p *partition) bool {
		if assignment, _ := m.undo.assignment(p); p.isReassigning || isWaiting[p] || !sameBrokers(p.replicas, assignment.To) {
			return false
		}
		if !m.mayHaveTemporaryOrder(p) {
			return m.awaitsPreferredLeader(p)
		}
		// If the broker that gave up the leadership still has a replica, the order is for a stop or for another move.
		change, _ := m.orderChangeOf(p)
		return !overlaps(change.From, p.replicas) && m.acceptsNewOrder(p) && lists.All(p.replicas, m.isLive)
	})
}
