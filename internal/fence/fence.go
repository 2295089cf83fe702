// Package fence checks every write that an activity sends to Kubernetes, a broker or a provider.
//
// Temporal can give a step to a second worker while the first still runs, and a write that timed out can still arrive.
// So before each write, the fence checks that no later attempt has taken over and that the upgrade has its locks. After
// the write, it records a missing answer, and the workflow then waits until that write has arrived or been dropped.
// Every activity has a fence in its context. Outside an activity, every check passes.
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

// New returns a context whose writes must pass a new fence. Require gives the fence its checks.
func New(ctx context.Context, now func() time.Time) (context.Context, *Fence) {
	fence := &Fence{now: now}
	return context.WithValue(ctx, fenceKey{}, fence), fence
}

// Require adds a check that must pass before every later write of the attempt. It ignores a name that it already has.
func Require(ctx context.Context, name string, check func(context.Context) error) {
	if fence, hasFence := ctx.Value(fenceKey{}).(*Fence); hasFence {
		fence.mutex.Lock()
		defer fence.mutex.Unlock()
		if !slices.ContainsFunc(fence.checks, func(c namedCheck) bool { return c.name == name }) {
			fence.checks = append(fence.checks, namedCheck{name, check})
		}
	}
}

// Drop removes the check of that name, if Require has added it.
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

// CheckOnce runs Check now, and returns a context whose writes are not checked again. It is for a series of writes
// whose preconditions were all read beforehand, such as the patches of all the nodes in one list.
func CheckOnce(ctx context.Context) (context.Context, error) {
	return context.WithValue(ctx, checkedKey{}, true), Check(ctx)
}

// DryRun returns a context without a fence, for a request that looks like a write and changes nothing.
func DryRun(ctx context.Context) context.Context { return context.WithValue(ctx, fenceKey{}, nil) }

// RecordUnanswered records that a write may still take effect. The record stays even if a retry then succeeds.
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

// Transport puts the fence around the writes of an HTTP client. It sees each retry and each redirect separately.
type Transport struct {
	Next http.RoundTripper
	// IsWrite reports whether a request other than a GET changes anything. If it is nil, every such request is a write.
	IsWrite func(*http.Request) bool
}

// RoundTrip checks the fence before a write, and records the write as unanswered if its outcome is unknown. That
// includes a status of 500 or more, because the server may not know the outcome either.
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

// CloseIdleConnections forwards the call of an http.Client to the transport underneath.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}
