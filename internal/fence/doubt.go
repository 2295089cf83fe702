// Package fence notes the writes that were sent and got no answer, and so may still take effect.
// It is for those that can take no precondition, since nothing can call them back.
package fence

import (
	"context"
	"sync/atomic"
	"time"
)

type recordKey struct{}

// Record holds when a write was last left in doubt.
type Record struct {
	now  func() time.Time
	last atomic.Pointer[time.Time]
}

// Watch returns a context in which Raise reaches the record.
func Watch(ctx context.Context, now func() time.Time) (context.Context, *Record) {
	record := &Record{now: now}
	return context.WithValue(ctx, recordKey{}, record), record
}

// Raise notes that the outcome of a write is unknown, even if a retry then succeeds.
func Raise(ctx context.Context) {
	if record, watched := ctx.Value(recordKey{}).(*Record); watched {
		record.last.Store(new(record.now()))
	}
}

// Last is zero if every write was answered.
func (r *Record) Last() time.Time {
	if last := r.last.Load(); last != nil {
		return *last
	}
	return time.Time{}
}
