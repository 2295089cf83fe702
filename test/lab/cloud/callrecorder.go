package cloud

import (
	"slices"
	"sync"
)

// CallRecorder records the calls to a fake cloud API, and stores the faults that a test has injected for each API
// method. Each fake cloud embeds it, and turns a fault into the error that the real cloud would return. The zero value
// has no faults.
type CallRecorder struct {
	mu       sync.Mutex
	requests []string
	faults   map[string]*methodFaults // by method
}

type methodFaults struct {
	denied                         bool
	throttlesLeft, lostRepliesLeft int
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

// Tests call the following methods.

// Requests lists the API methods that were called, in order, including calls that failed.
func (c *CallRecorder) Requests() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

// Deny revokes the permission for a method until grant is called.
func (c *CallRecorder) Deny(method string) (grant func()) {
	c.withFaults(method, func(f *methodFaults) { f.denied = true })
	return func() { c.withFaults(method, func(f *methodFaults) { f.denied = false }) }
}

// Throttle makes the next calls of a method, up to the given number, fail with a rate limit error.
func (c *CallRecorder) Throttle(method string, calls int) {
	c.withFaults(method, func(f *methodFaults) { f.throttlesLeft = calls })
}

// LoseReply lets the next call of a method take effect, and then closes the connection without a reply.
func (c *CallRecorder) LoseReply(method string) {
	c.withFaults(method, func(f *methodFaults) { f.lostRepliesLeft++ })
}

// Fakes call the following methods.

// Record adds a call to the list that Requests returns.
func (c *CallRecorder) Record(method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests = append(c.requests, method)
}

// IsDenied reports whether the permission for the method is revoked.
func (c *CallRecorder) IsDenied(method string) (denied bool) {
	c.withFaults(method, func(f *methodFaults) { denied = f.denied })
	return denied
}

// IsThrottled reports whether the method's next call will be throttled.
func (c *CallRecorder) IsThrottled(method string) (throttled bool) {
	c.withFaults(method, func(f *methodFaults) { throttled = f.throttlesLeft > 0 })
	return throttled
}

// ConsumeThrottle reports whether the current call must be throttled. If so, it uses up one injected throttle.
func (c *CallRecorder) ConsumeThrottle(method string) (throttled bool) {
	c.withFaults(method, func(f *methodFaults) { throttled = consume(&f.throttlesLeft) })
	return throttled
}

// ConsumeLostReply reports whether the reply to the current call must be dropped. If so, it uses up one injected loss.
func (c *CallRecorder) ConsumeLostReply(method string) (lost bool) {
	c.withFaults(method, func(f *methodFaults) { lost = consume(&f.lostRepliesLeft) })
	return lost
}

func consume(left *int) bool {
	if *left == 0 {
		return false
	}
	*left--
	return true
}
