package link

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// At testRate, a full segment takes one millisecond.
const testRate = 1000 * segmentBytes

// transfer is some bytes that were given to a new flow.
type transfer struct {
	arrived int
	lastAt  time.Duration
}

func startTransfer(q *queues, bytes int, path ...*port) *transfer {
	t, f := &transfer{}, &flow{path: path}
	for ; bytes > 0; bytes -= segmentBytes {
		size := min(bytes, segmentBytes)
		q.send(f, size, func() { t.arrived, t.lastAt = t.arrived+size, q.now })
	}
	return t
}

func TestOneFlowGetsTheWholeRateHoweverRarelyTheClockAdvances(t *testing.T) {
	q := &queues{rate: testRate}
	copied := startTransfer(q, testRate, &port{}, &port{})
	q.advance(time.Hour)
	assert.Equal(t, &transfer{arrived: testRate, lastAt: time.Second + time.Millisecond}, copied, "the second card adds one segment's time")
}

func TestFlowsShareTheSendersEgressAndTheReceiversIngress(t *testing.T) {
	shared := &port{}
	for name, path := range map[string]func() []*port{
		"one sender":   func() []*port { return []*port{shared, {}} },
		"one receiver": func() []*port { return []*port{{}, shared} },
	} {
		t.Run(name, func(t *testing.T) {
			*shared = port{}
			q := &queues{rate: testRate}
			var transfers []*transfer
			for range 8 {
				transfers = append(transfers, startTransfer(q, testRate, path()...))
			}
			q.advance(time.Second)
			for _, copied := range transfers {
				assert.InEpsilon(t, testRate/8, copied.arrived, 0.03)
			}
			assert.InEpsilon(t, testRate, shared.bytes, 0.002)
		})
	}
}

func TestASmallRequestWaitsBehindTheWindowsOfOtherFlowsUpToTheQueuesSize(t *testing.T) {
	for flows, queued := range map[int]int{0: 0, 1: windowBytes, 3: 3 * windowBytes, 8: queueBytes, 16: queueBytes} {
		q, ingress := &queues{rate: testRate}, &port{}
		for range flows {
			startTransfer(q, testRate, ingress)
		}
		q.advance(time.Second / 2)
		request := startTransfer(q, 100, ingress)
		q.advance(time.Second)
		assert.InDelta(t, float64(queued)/testRate, (request.lastAt - time.Second/2).Seconds(), 0.0001, "behind %d flows", flows)
	}
}

func TestAnIdleCardSavesNothingUpForLater(t *testing.T) {
	q := &queues{rate: testRate}
	q.advance(time.Minute)
	copied := startTransfer(q, testRate, &port{})
	q.advance(time.Hour)
	assert.Equal(t, time.Minute+time.Second, copied.lastAt)
}
