// Package link gives servers on loopback a network card of a fixed rate, without root. It relays their TCP connections,
// and delivers each byte when a simulation of the cards' queues says that the byte has arrived.
package link

import (
	"sync"
	"time"
)

// earlyDelivery is how long before its time a segment may be delivered. Go's timers can fire a millisecond late, which
// would otherwise be the cost of every small request on an empty link.
const earlyDelivery = 200 * time.Microsecond

// Network is a set of cards on a switch that is never the limit.
type Network struct {
	began time.Time
	timer *time.Timer // fires at the next event of queues

	mu     sync.Mutex
	queues queues
	cards  map[string]*card
}

type card struct{ egress, ingress port }

// Usage is the number of bytes that have passed through a card.
type Usage struct{ Sent, Received int64 }

// New returns a network whose cards have no limit until SetRate is called.
func New() *Network {
	n := &Network{began: time.Now(), cards: map[string]*card{}}
	n.timer = time.AfterFunc(time.Hour, func() { n.update(func() {}) })
	n.timer.Stop()
	return n
}

// SetRate sets the bytes per second that each card carries in each direction.
func (n *Network) SetRate(rate int64) { n.update(func() { n.queues.rate = rate }) }

// Usage returns the usage of every card so far, by name.
func (n *Network) Usage() map[string]Usage {
	usage := map[string]Usage{}
	n.update(func() {
		for name, c := range n.cards {
			usage[name] = Usage{Sent: c.egress.bytes, Received: c.ingress.bytes}
		}
	})
	return usage
}

// update brings the simulation up to the present, applies a change to it, and sets the timer for its next event.
func (n *Network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Since(n.began)
	n.queues.advance(now)
	change()
	for {
		next, exists := n.queues.nextEvent()
		if !exists {
			return
		}
		if next > now+earlyDelivery {
			n.timer.Reset(next - now)
			return
		}
		n.queues.advance(next)
	}
}

// newFlow returns a flow between two cards. The name "" stands for a client, whose own card is never the limit.
func (n *Network) newFlow(from, to string) *flow {
	n.mu.Lock()
	defer n.mu.Unlock()
	f := &flow{}
	if from != "" {
		f.path = append(f.path, &n.card(from).egress)
	}
	if to != "" {
		f.path = append(f.path, &n.card(to).ingress)
	}
	return f
}

func (n *Network) card(name string) *card {
	if n.cards[name] == nil {
		n.cards[name] = &card{}
	}
	return n.cards[name]
}
