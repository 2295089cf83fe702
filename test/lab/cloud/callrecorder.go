package cloud

import (
	"slices"
	"sync"
)

// CallRecorder records the calls to a vendor's stand-in, and the faults that a test has ordered for them.
// A stand-in embeds it, and words each fault as its vendor does. The zero value has no faults.
type CallRecorder struct {
	mu       sync.Mutex
	requests []string
	faults   map[string]*methodFaults // by method
}

type methodFaults struct {
	denied                 bool
	throttles, lostReplies int
}

func (c *CallRecorder) withFaults(method string, do func(*methodFaults)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.faults == nil {
		c.faults = map[string]*methodFaults{}
	}
	if c.faults[method] == nil {
		c.faults[method] = &methodFaults{}
	}
	do(c.faults[method])
}

// What a test does.

// Requests lists the API methods that were called, in order, whatever the answer was.
func (c *CallRecorder) Requests() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

// Deny takes away the permission for a method.
func (c *CallRecorder) Deny(method string) (grant func()) {
	c.withFaults(method, func(f *methodFaults) { f.denied = true })
	return func() { c.withFaults(method, func(f *methodFaults) { f.denied = false }) }
}

// Throttle turns away the next calls of a method.
func (c *CallRecorder) Throttle(method string, calls int) {
	c.withFaults(method, func(f *methodFaults) { f.throttles = calls })
}

// LoseReply lets the next call of a method take effect, and then cuts the connection.
func (c *CallRecorder) LoseReply(method string) {
	c.withFaults(method, func(f *methodFaults) { f.lostReplies++ })
}

// What a stand-in does.

// Record notes a call.
func (c *CallRecorder) Record(method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests = append(c.requests, method)
}

// IsDenied reports whether the method's permission has been taken away.
func (c *CallRecorder) IsDenied(method string) (denied bool) {
	c.withFaults(method, func(f *methodFaults) { denied = f.denied })
	return denied
}

// IsThrottled reports whether the method's next call is to be turned away.
func (c *CallRecorder) IsThrottled(method string) (throttled bool) {
	c.withFaults(method, func(f *methodFaults) { throttled = f.throttles > 0 })
	return throttled
}

// ConsumeThrottle is Throttled for a call that has come, and counts it.
func (c *CallRecorder) ConsumeThrottle(method string) (throttled bool) {
	c.withFaults(method, func(f *methodFaults) { throttled = consume(&f.throttles) })
	return throttled
}

// ConsumeLostReply reports whether the reply to a call that has had its effect is to be lost, and counts it.
func (c *CallRecorder) ConsumeLostReply(method string) (lost bool) {
	c.withFaults(method, func(f *methodFaults) { lost = consume(&f.lostReplies) })
	return lost
}

func consume(left *int) bool {
	if *left == 0 {
		return false
	}
	*left--
	return true
}
