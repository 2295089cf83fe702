package kafka

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/placement"
)

// This file decides how many moves are in flight.
//
// By default a follower fetches all the partitions that it takes from one leader with one thread, on one connection.
// Each response carries up to fetchBytes of every partition that is behind. Every large partition that is being copied
// between two brokers therefore delays the ordinary replication between them, and so delays writes with acks=all,
// whatever the throttle. On the other hand, a receiver that runs out of work is idle until Decant's next poll. Both
// limits depend on how fast the receiver copies, so Decant measures that.
//
// together.go has the exception for slow links.

const (
	// fetchBytes is Kafka's default for replica.fetch.max.bytes.
	fetchBytes = 1 << 20
	// responseTime is how long the copied data in one fetch response should take to arrive. A slow link gets one large
	// partition from each leader. A fast link gets several, because it could not be filled with one fetchBytes for each
	// round trip.
	responseTime = 20 * time.Millisecond
	// queuedPolls is for how many intervals between polls a receiver's moves should last. If a receiver runs out of work
	// all the same, its queue grows by this factor.
	queuedPolls = 2
	// minPollInterval is the worker's default interval between polls.
	minPollInterval = 2 * time.Second
	// minQueueBytes is a receiver's queue before its rate is known.
	minQueueBytes = 8 << 20
	// minSampleTime keeps a short burst from being taken for a receiver's rate.
	minSampleTime = time.Second
	// maxMoves limits the moves in flight, however small they are. A KRaft controller refuses a request that changes
	// more than 10,000 partitions.
	maxMoves = 5000
)

// brokerPair is a partition's leader, and a broker that copies the partition from that leader.
type brokerPair struct{ sender, receiver int32 }

// transfer is the copying of one new replica.
type transfer struct {
	brokerPair
	bytesLeft int64
	// endsTogether is true if the move should end at the same time as the other moves of its pair.
	endsTogether bool
}

// queueSample is how many bytes a receiver had left to copy when Decant last started moves to it.
type queueSample struct {
	At    time.Time `json:"at"`
	Bytes int64     `json:"bytes"`
}

// receiverLimits are the amounts of work below which a receiver is given another move.
type receiverLimits struct {
	// responseBytes applies to one fetch response from one leader, and queueBytes to all that is left to copy.
	responseBytes, queueBytes int64
}

// rateUntil returns the bytes a second by which a receiver's queue has shrunk to bytesLeft.
func (s queueSample) rateUntil(now time.Time, bytesLeft int64) float64 {
	return float64(s.Bytes-bytesLeft) / max(now.Sub(s.At), minSampleTime).Seconds()
}

// limitsAfter returns the limits of a receiver that has bytesLeft to copy now. The zero sample gives the lowest limits.
func (s queueSample) limitsAfter(now time.Time, bytesLeft int64, pollInterval time.Duration) receiverLimits {
	rate := s.rateUntil(now, bytesLeft)
	return receiverLimits{
		responseBytes: max(fetchBytes, int64(rate*responseTime.Seconds())/fetchBytes*fetchBytes),
		queueBytes:    max(minQueueBytes, int64(rate*queuedPolls*max(pollInterval, minPollInterval).Seconds())),
	}
}

// chooseMoves returns the indexes of the waiting moves that should start now, in ascending order. Each move is given as
// its transfers. It also returns a new sample for each broker that receives one of the chosen moves.
//
// A move starts if each of its receivers has room in its responses from the move's leader, or is about to run out of
// work. Small partitions hardly count towards either limit, so thousands of them start at once. An empty partition
// never waits, because it is cheapest to move before it fills.
func chooseMoves(
	running, waiting [][]transfer, samples map[int32]queueSample, now time.Time, pollInterval time.Duration,
) (chosen []int, newSamples map[int32]queueSample) {
	responseBytes, queueBytes := map[brokerPair]int64{}, map[int32]int64{}
	add := func(move []transfer) {
		for _, t := range move {
			responseBytes[t.brokerPair] += min(t.bytesLeft, fetchBytes)
			queueBytes[t.receiver] += t.bytesLeft
		}
	}
	for _, move := range running {
		add(move)
	}
	limits := map[int32]receiverLimits{}
	for _, t := range slices.Concat(waiting...) {
		limits[t.receiver] = samples[t.receiver].limitsAfter(now, queueBytes[t.receiver], pollInterval)
	}
	isDue := dueToEndTogether(slices.Concat(running...), slices.Concat(waiting...), limits)
	mustWait := func(t transfer) bool {
		limit := limits[t.receiver]
		if t.endsTogether {
			return t.bytesLeft > 0 && !isDue(t)
		}
		return t.bytesLeft > 0 && responseBytes[t.brokerPair] >= limit.responseBytes && queueBytes[t.receiver] >= limit.queueBytes
	}
	newSamples = map[int32]queueSample{}
	for _, i := range alternateBetweenPairs(running, waiting) {
		if len(running)+len(chosen) >= maxMoves || slices.ContainsFunc(waiting[i], mustWait) {
			continue
		}
		add(waiting[i])
		chosen = append(chosen, i)
		for _, t := range waiting[i] {
			newSamples[t.receiver] = queueSample{At: now, Bytes: queueBytes[t.receiver]}
		}
	}
	slices.Sort(chosen)
	return chosen, newSamples
}

// alternateBetweenPairs returns the indexes of the waiting moves in an order that spreads them over the pairs of
// brokers: no pair gets a second move before every pair has one.
func alternateBetweenPairs(running, waiting [][]transfer) []int {
	counts := map[brokerPair]int{}
	for _, t := range slices.Concat(running...) {
		counts[t.brokerPair]++
	}
	order, movesAhead := make([]int, len(waiting)), make([]int, len(waiting))
	for i, move := range waiting {
		order[i] = i
		for _, t := range move {
			movesAhead[i] = max(movesAhead[i], counts[t.brokerPair])
			counts[t.brokerPair]++
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(movesAhead[a], movesAhead[b]) })
	return order
}

// limitMoves returns the moves that should start now, and records the receivers' new samples in m.undo.
func (m moveState) limitMoves(moves []placement.Move, pollInterval time.Duration) []placement.Move {
	pollInterval = max(pollInterval, 3*m.readTook) // the worker pauses for twice as long as a slow poll took
	indexes, samples := chooseMoves(m.runningTransfers(), lists.Map(moves, m.transfersOf), m.undo.Queues, m.readAt, pollInterval)
	maps.Copy(m.undo.Queues, samples)
	return lists.Map(indexes, func(i int) placement.Move { return moves[i] })
}

// runningTransfers returns the transfers of each running move. Other people's reassignments do not count, because they
// could keep Decant's moves waiting indefinitely.
func (m moveState) runningTransfers() [][]transfer {
	return lists.Map(lists.Filter(m.partitions, m.isDecantsMove), func(p *partition) []transfer { return m.transfersTo(p, p.adding) })
}

func (m moveState) transfersOf(move placement.Move) []transfer {
	return m.transfersTo(m.byID[move.PartitionID], without(move.To, move.From))
}

func (m moveState) transfersTo(p *partition, receivers []int32) []transfer {
	sender := p.leader
	if p.nextLeader != nil {
		sender = *p.nextLeader
	}
	return lists.Map(receivers, func(id int32) transfer {
		t := transfer{brokerPair{sender, id}, m.bytesToCopy(p, id), m.endsWithItsPair(sender, receivers)}
		if p.bytes == 0 && m.diskErrs[p.leader] != nil {
			t.bytesLeft = minQueueBytes // the size is unknown, so the partition must not pass for a small one
		}
		return t
	})
}
