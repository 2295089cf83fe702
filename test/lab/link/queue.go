package link

import (
	"container/heap"
	"time"
)

// The sizes of the model. They describe a network and Kafka's defaults, and no benchmark may change them.
const (
	// segmentBytes is the most that a connection sends at once. Linux also hands a card many frames at a time.
	segmentBytes = 16 << 10
	// windowBytes is the most that one direction of a connection has in flight. It is Kafka's default for
	// replica.socket.receive.buffer.bytes, which caps TCP's window.
	windowBytes = 64 << 10
	// queueBytes is the buffer in each direction of a card, about 170 full Ethernet frames.
	queueBytes = 256 << 10
)

// port is one direction of a card: a first-in, first-out queue that drains at the network's rate.
type port struct {
	busyUntil   time.Duration
	activeFlows int // the flows that have bytes in flight through this port
	bytes       int64
}

// flow is one direction of a TCP connection.
type flow struct {
	path     []*port // the sender's egress and the receiver's ingress; an end without a card has no port
	unsent   []*segment
	inFlight int
}

// window returns how many bytes the flow may have in flight. When a queue is full, TCP's congestion control gives each
// flow about an equal part of it. The model goes straight to that state, without the losses that lead there.
func (f *flow) window() int {
	window := windowBytes
	for _, p := range f.path {
		window = min(window, queueBytes/max(1, p.activeFlows))
	}
	return window
}

type segment struct {
	flow     *flow
	bytes    int
	onArrive func()

	hop      int           // the index in flow.path of the port that the segment is in
	leavesAt time.Duration // when its last byte leaves that port
	order    int64         // breaks ties of leavesAt, so that a flow's segments stay in order
}

// queues simulates all ports of a network. It has its own clock and does no I/O. A late call of advance therefore
// delays deliveries, but takes nothing from the rate.
type queues struct {
	rate     int64 // in bytes per second; zero means no limit
	now      time.Duration
	queued   segmentHeap
	enqueued int64
}

// send gives a flow some bytes to send, at most segmentBytes. A later call of advance calls onArrive.
func (q *queues) send(f *flow, bytes int, onArrive func()) {
	f.unsent = append(f.unsent, &segment{flow: f, bytes: bytes, onArrive: onArrive})
	q.fillWindow(f)
}

// advance moves the clock forward to now, and delivers the segments that have arrived by then.
func (q *queues) advance(now time.Duration) {
	for len(q.queued) > 0 && q.queued[0].leavesAt <= now {
		s := heap.Pop(&q.queued).(*segment)
		q.now = s.leavesAt
		s.flow.path[s.hop].bytes += int64(s.bytes)
		if s.hop++; s.hop < len(s.flow.path) {
			q.enqueue(s)
			continue
		}
		s.flow.addInFlight(-s.bytes)
		s.onArrive()
		q.fillWindow(s.flow)
	}
	q.now = max(q.now, now)
}

// nextEvent returns when the next segment leaves a port.
func (q *queues) nextEvent() (at time.Duration, exists bool) {
	if len(q.queued) == 0 {
		return 0, false
	}
	return q.queued[0].leavesAt, true
}

// fillWindow sends as much as the flow's window allows. As in TCP, a flow may always have one segment in flight.
func (q *queues) fillWindow(f *flow) {
	for len(f.unsent) > 0 && (f.inFlight == 0 || f.inFlight+f.unsent[0].bytes <= f.window()) {
		s := f.unsent[0]
		f.unsent = f.unsent[1:]
		f.addInFlight(s.bytes)
		q.enqueue(s)
	}
}

func (q *queues) enqueue(s *segment) {
	p := s.flow.path[s.hop]
	p.busyUntil = max(p.busyUntil, q.now)
	if q.rate > 0 {
		p.busyUntil += time.Duration(int64(s.bytes) * int64(time.Second) / q.rate)
	}
	q.enqueued++
	s.leavesAt, s.order = p.busyUntil, q.enqueued
	heap.Push(&q.queued, s)
}

func (f *flow) addInFlight(bytes int) {
	before := f.inFlight
	f.inFlight += bytes
	for _, p := range f.path {
		p.activeFlows += min(f.inFlight, 1) - min(before, 1)
	}
}

// segmentHeap implements heap.Interface. The first segment is the next to leave its port.
type segmentHeap []*segment

func (h segmentHeap) Len() int      { return len(h) }
func (h segmentHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *segmentHeap) Push(s any)   { *h = append(*h, s.(*segment)) }

func (h segmentHeap) Less(i, j int) bool {
	return h[i].leavesAt < h[j].leavesAt || h[i].leavesAt == h[j].leavesAt && h[i].order < h[j].order
}

func (h *segmentHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
