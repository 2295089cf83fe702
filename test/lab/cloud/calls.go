package cloud

import (
	"slices"
	"sync"
)

// Calls records the calls to a vendor's stand-in, and the faults that a test has ordered for them.
// A stand-in embeds it, and words each fault as its vendor does. The zero value has no faults.
type Calls struct {
	mu       sync.Mutex
	requests []string
	ordered  map[string]*orderedFaults // by method
}

type orderedFaults struct {
	denied            bool
	throttles, losses int
}

func (c *Calls) with(method string, do func(*orderedFaults)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ordered == nil {
		c.ordered = map[string]*orderedFaults{}
	}
	if c.ordered[method] == nil {
		c.ordered[method] = &orderedFaults{}
	}
	do(c.ordered[method])
}

// What a test does.

// Requests lists the API methods that were called, in order, whatever the answer was.
func (c *Calls) Requests() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

// Deny takes away the permission for a method.
func (c *Calls) Deny(method string) (grant func()) {
	c.with(method, func(f *orderedFaults) { f.denied = true })
	return func() { c.with(method, func(f *orderedFaults) { f.denied = false }) }
}

// Throttle turns away the next calls of a method.
func (c *Calls) Throttle(method string, calls int) {
	c.with(method, func(f *orderedFaults) { f.throttles = calls })
}

// LoseReply lets the next call of a method take effect, and then cuts the connection.
func (c *Calls) LoseReply(method string) { c.with(method, func(f *orderedFaults) { f.losses++ }) }

// What a stand-in does.

// Record notes a call.
func (c *Calls) Record(method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests = append(c.requests, method)
}

// Denied reports whether the method's permission has been taken away.
func (c *Calls) Denied(method string) (denied bool) {
	c.with(method, func(f *orderedFaults) { denied = f.denied })
	return denied
}

// Throttled reports whether the method's next call is to be turned away.
func (c *Calls) Throttled(method string) (throttled bool) {
	c.with(method, func(f *orderedFaults) { throttled = f.throttles > 0 })
	return throttled
}

// SpendThrottle is Throttled for a call that has come, and counts it.
func (c *Calls) SpendThrottle(method string) (throttled bool) {
	c.with(method, func(f *orderedFaults) { throttled = spend(&f.throttles) })
	return throttled
}

// SpendLoss reports whether the reply to a call that has had its effect is to be lost, and counts it.
func (c *Calls) SpendLoss(method string) (lost bool) {
	c.with(method, func(f *orderedFaults) { lost = spend(&f.losses) })
	return lost
}

func spend(left *int) bool {
	if *left == 0 {
		return false
	}
	*left--
	return true
}
