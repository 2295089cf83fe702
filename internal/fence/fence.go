// Package fence checks every write that an activity sends to Kubernetes, a broker or a provider.
//
// Temporal can retry an activity on a second worker while the first attempt still runs, and a write that timed out can
// still arrive. So before each write, the fence checks that no later attempt has taken over, and that the upgrade still
// has its locks. If a write gets no answer, the fence records that, and the workflow then waits until the write must
// have arrived or been dropped. Every activity has a fence in its context. Outside an activity, every check passes.
package fence

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Fence checks the writes of one attempt of an activity.
type Fence struct {
	now          func() time.Time
	mutex        sync.Mutex
	checks       []namedCheck
	unansweredAt time.Time
}

type namedCheck struct {
	name  string
	check func(context.Context) error
}

type (
	fenceKey   struct{}
	checkedKey struct{}
)

// New returns a context whose writes must pass a new fence. The fence has no checks until Require adds them.
func New(ctx context.Context, now func() time.Time) (context.Context, *Fence) {
	fence := &Fence{now: now}
	return context.WithValue(ctx, fenceKey{}, fence), fence
}

// Require adds a check that must pass before every later write of the attempt. It does nothing if the fence already has
// a check of that name.
func Require(ctx context.Context, name string, check func(context.Context) error) {
	if fence, hasFence := ctx.Value(fenceKey{}).(*Fence); hasFence {
		fence.mutex.Lock()
		defer fence.mutex.Unlock()
		if !slices.ContainsFunc(fence.checks, func(c namedCheck) bool { return c.name == name }) {
			fence.checks = append(fence.checks, namedCheck{name, check})
		}
	}
}

// Drop removes the named check from the fence, if the fence has it.
func Drop(ctx context.Context, name string) {
	if fence, hasFence := ctx.Value(fenceKey{}).(*Fence); hasFence {
		fence.mutex.Lock()
		defer fence.mutex.Unlock()
		fence.checks = slices.DeleteFunc(slices.Clone(fence.checks), func(c namedCheck) bool { return c.name == name })
	}
}

// Check returns an error unless the attempt may write now.
func Check(ctx context.Context) error {
	fence, hasFence := ctx.Value(fenceKey{}).(*Fence)
	if !hasFence || ctx.Value(checkedKey{}) != nil {
		return nil
	}
	fence.mutex.Lock()
	checks := fence.checks
	fence.mutex.Unlock()
	for _, c := range checks {
		if err := c.check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// CheckOnce runs Check now, and returns a context whose writes are not checked again. Use it for a series of writes
// that all rely on state read before this call, such as patching each node from a single List request.
func CheckOnce(ctx context.Context) (context.Context, error) {
	return context.WithValue(ctx, checkedKey{}, true), Check(ctx)
}

// DryRun returns a context without a fence, for a request that is sent like a write but changes nothing.
func DryRun(ctx context.Context) context.Context { return context.WithValue(ctx, fenceKey{}, nil) }

// RecordUnanswered records that a write got no answer, and so may still take effect. The record stays even if a retry
// then succeeds.
func RecordUnanswered(ctx context.Context) {
	if fence, hasFence := ctx.Value(fenceKey{}).(*Fence); hasFence {
		fence.mutex.Lock()
		defer fence.mutex.Unlock()
		fence.unansweredAt = fence.now()
	}
}

// LastUnanswered returns when a write was last left without an answer, or zero if every write was answered.
func (f *Fence) LastUnanswered() time.Time {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.unansweredAt
}

// LastUnanswered is Fence.LastUnanswered for the fence in ctx. It is zero if ctx has no fence.
func LastUnanswered(ctx context.Context) time.Time {
	if fence, hasFence := ctx.Value(fenceKey{}).(*Fence); hasFence {
		return fence.LastUnanswered()
	}
	return time.Time{}
}

// Transport applies the fence in each request's context to the writes of an HTTP client. It checks each retry and each
// redirect separately.
type Transport struct {
	Next http.RoundTripper
	// IsWrite reports whether a request other than a GET changes anything. If IsWrite is nil, every such request counts
	// as a write.
	IsWrite func(*http.Request) bool
}

// RoundTrip checks the fence before a write, and records the write as unanswered if its outcome is unknown. A status of
// 500 or more counts as an unknown outcome, because the server itself may not know whether the write took effect.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet || t.IsWrite != nil && !t.IsWrite(request) {
		return t.Next.RoundTrip(request)
	}
	if err := Check(request.Context()); err != nil {
		if request.Body != nil {
			request.Body.Close() // as the contract of a RoundTripper requires
		}
		return nil, err
	}
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	response, err := t.Next.RoundTrip(request.WithContext(ctx))
	mayHaveBeenSent := err != nil && connected.Load()
	serverFailed := err == nil && response.StatusCode >= http.StatusInternalServerError
	if mayHaveBeenSent || serverFailed {
		RecordUnanswered(ctx)
	}
	return response, err
}

// CloseIdleConnections closes the idle connections of Next. http.Client.CloseIdleConnections calls it.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}
