package kafka

import (
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/placement"
)

// This file decides which moves end together, and when each of them starts.
//
// On a slow link, even one moving partition makes the fetch responses slow (inflight.go). No write waits for those
// responses until the receiver is in sync on some partition of that leader. So if the moves between two brokers end at
// the same time, writes wait only while the last responses arrive. Those arrive sooner if no other pair of brokers is
// ending its moves at that time.

const (
	// maxTogether is how many large partitions fit into one response, at Kafka's default for
	// replica.fetch.response.max.bytes. More partitions would take turns, and the first to catch up would wait for them all.
	maxTogether = 10
	// slowRate is the rate below which fetchBytes take longer than responseTime.
	slowRate = fetchBytes * float64(time.Second/responseTime)
)

// pairsThatEndTogether returns the pairs whose moves should end at the same time. A receiver counts as slow until it has
// been seen to be fast.
func (m moveState) pairsThatEndTogether(waiting []placement.Move) map[brokerPair]bool {
	queueBytes, largeMoves, hasLongMove := map[int32]int64{}, map[brokerPair]int{}, map[brokerPair]bool{}
	note := func(p *partition, receivers []int32) {
		for _, id := range receivers {
			if pair := (brokerPair{p.leader, id}); !p.isSmall() {
				largeMoves[pair]++
				hasLongMove[pair] = hasLongMove[pair] || p.outlastsAPoll()
			}
		}
	}
	for _, p := range lists.Filter(m.partitions, m.isDecantsMove) {
		note(p, p.adding)
	}
	for _, move := range waiting {
		note(m.byID[move.PartitionID], without(move.To, move.From))
	}
	for _, t := range slices.Concat(m.runningTransfers()...) {
		queueBytes[t.receiver] += t.bytesLeft
	}
	pairs := map[brokerPair]bool{}
	for pair, count := range largeMoves {
		isSlow := m.undo.Queues[pair.receiver].rateUntil(m.readAt, queueBytes[pair.receiver]) < slowRate
		pairs[pair] = isSlow && hasLongMove[pair] && count <= maxTogether
	}
	for _, p := range lists.Filter(m.partitions, func(p *partition) bool { return !p.isSmall() }) {
		for _, id := range p.inSync {
			delete(pairs, brokerPair{p.leader, id})
		}
	}
	return pairs
}

// endsWithItsPair reports whether a move should end together with the other moves between its two brokers. That is false
// for a move to several brokers, because each of its pairs could wait for another.
func (m moveState) endsWithItsPair(sender int32, receivers []int32) bool {
	return len(receivers) == 1 && m.endsTogether[brokerPair{sender, receivers[0]}]
}

// outlastsAPoll reports whether a slow receiver needs more than one interval between polls to copy the partition.
func (p *partition) outlastsAPoll() bool { return p.bytes > minQueueBytes }

// dueToEndTogether returns a function that reports whether a waiting transfer should start now.
//
// A pair begins once its receiver has at most half as much left to copy as the pair has. Two pairs are then copying for
// much of the time, which fills the receiver's link, but they end apart. The running moves of a pair get equal shares of
// its responses, so a further move starts when the larger ones are about to have as little left as it has.
func dueToEndTogether(running, waiting []transfer, limits map[int32]receiverLimits) func(transfer) bool {
	pairBytes, largeLeft := map[brokerPair]int64{}, map[brokerPair][]int64{}
	for _, t := range slices.Concat(running, waiting) {
		if t.endsTogether && t.bytesLeft >= smallBytes {
			pairBytes[t.brokerPair] += t.bytesLeft
			largeLeft[t.brokerPair] = append(largeLeft[t.brokerPair], t.bytesLeft)
		}
	}
	hasBegun, receiverBytes := map[brokerPair]bool{}, map[int32]int64{}
	begin := func(pair brokerPair) {
		if !hasBegun[pair] {
			hasBegun[pair] = true
			receiverBytes[pair.receiver] += pairBytes[pair]
		}
	}
	for _, t := range running {
		if !t.endsTogether {
			receiverBytes[t.receiver] += t.bytesLeft
		} else if t.bytesLeft >= smallBytes {
			begin(t.brokerPair)
		}
	}
	for _, t := range waiting {
		if t.endsTogether && receiverBytes[t.receiver] <= max(pairBytes[t.brokerPair]/2, limits[t.receiver].queueBytes) {
			begin(t.brokerPair)
		}
	}
	return func(t transfer) bool {
		var bytesAhead int64
		for _, left := range largeLeft[t.brokerPair] {
			bytesAhead += max(0, left-t.bytesLeft)
		}
		bytesInOnePoll := limits[t.receiver].queueBytes / queuedPolls
		return hasBegun[t.brokerPair] && bytesAhead <= bytesInOnePoll/2
	}
}
