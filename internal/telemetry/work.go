package telemetry

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// These limit the size of a trace. When something repeats, its first few occurrences are exported, and after them only
// the 16th, the 64th and so on.
const (
	// firstRepeats applies to polls, to the same rejected write, and to errors.
	firstRepeats = 4
	// firstWrites applies to the same accepted write. It is higher because each may be a different batch of partitions.
	firstWrites   = 32
	firstAttempts = 16
	// maxReadsPerPoll is needed because a poll of a large cluster may ask about every partition.
	maxReadsPerPoll = 100
)

// shouldTrace reports whether the nth occurrence of something is traced: it is if n is at most first, or a power of
// four.
func shouldTrace(n, first int) bool {
	return n <= first || bits.OnesCount(uint(n)) == 1 && bits.TrailingZeros(uint(n))%2 == 0
}

// Work collects the spans of one unit of work: an API call, a command, the review of an eviction, or an attempt of an
// activity. The methods of a nil Work do nothing.
//
// Ending a span exports it, so Work delays the ends until it knows which spans to keep. It then ends each parent before
// its children, so that a killed worker leaves no request span without its parent.
type Work struct {
	tracer trace.Tracer
	// parent is the parent of the polls' spans. attributes are set on those spans and on the work's own.
	parent     context.Context
	attributes []attribute.KeyValue
	// muted is true for an attempt that shouldTrace skips. Such an attempt is exported only if it succeeds.
	muted, isAttempt bool

	mutex sync.Mutex
	// own is the work's own span, with the requests made outside any poll. It is nil once the work has ended. poll is
	// the poll in progress, or nil.
	own, poll *spanGroup
	// lastSkippedPoll is the most recent poll, if it was not exported.
	lastSkippedPoll      *spanGroup
	polls, exportedPolls int
	repeats              map[string]int
}

// spanGroup is a span together with the requests that were made during it.
type spanGroup struct {
	finishedSpan
	requests []finishedSpan
	reads    int
	keep     bool
}

// finishedSpan is a span whose operation is over, but whose End has not been called yet.
type finishedSpan struct {
	span    trace.Span
	endedAt time.Time
}

func (p *spanGroup) export() {
	if p.reads > maxReadsPerPoll {
		p.span.SetAttributes(attribute.Int("decant.reads.untraced", p.reads-maxReadsPerPoll))
	}
	p.span.End(trace.WithTimestamp(p.endedAt))
	for _, request := range p.requests {
		request.span.End(trace.WithTimestamp(request.endedAt))
	}
}

type workKey struct{}

func workFrom(ctx context.Context) *Work {
	work, _ := ctx.Value(workKey{}).(*Work)
	return work
}

// Begin starts a unit of work. Its span is exported only if Keep is called, since most API calls and reviews change
// nothing and repeat often.
func Begin(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, *Work) {
	tracer := Tracer(ctx)
	if tracer == nil {
		return ctx, nil
	}
	inside, span := tracer.Start(ctx, name, options...)
	if !span.IsRecording() {
		return inside, nil
	}
	work := &Work{tracer: tracer, parent: ctx, own: &spanGroup{finishedSpan: finishedSpan{span: span}}, repeats: map[string]int{}}
	return context.WithValue(inside, workKey{}, work), work
}

// BeginAttempt is like Begin, but for an attempt of the activity whose span is in the context. The attempt's polls are
// direct children of the activity's span. The attempt's own span is exported only if it fails, or makes a request
// outside any poll.
func BeginAttempt(ctx context.Context, number int, attributes ...attribute.KeyValue) (context.Context, *Work) {
	attributes = append(attributes, attribute.Int("decant.attempt", number))
	ctx, work := Begin(ctx, "attempt", trace.WithAttributes(attributes...))
	if work != nil {
		work.attributes, work.isAttempt, work.muted = attributes, true, !shouldTrace(number, firstAttempts)
	}
	return ctx, work
}

// Keep marks the context's work for export, and adds the attributes to its span.
func Keep(ctx context.Context, attributes ...attribute.KeyValue) {
	workFrom(ctx).ifOpen(func(w *Work) {
		w.own.keep = true
		w.own.span.SetAttributes(attributes...)
	})
}

// End exports the spans that are to be kept. They include an attempt's last poll, which has the reads that the
// attempt's result is based on.
func (w *Work) End(err error) {
	w.ifOpen(func(w *Work) {
		own := w.own
		w.own, own.endedAt = nil, time.Now()
		if w.muted && err != nil {
			return
		}
		if w.lastSkippedPoll != nil {
			w.exportPoll(w.lastSkippedPoll)
		}
		if own.keep || w.isAttempt && (err != nil || len(own.requests) > 0) {
			SetError(own.span, err)
			own.export()
		}
	})
}

// BeginPoll starts one poll of the context's activity, and returns the function that ends it. In a trace, a poll's span
// is named "look".
func BeginPoll(ctx context.Context) (end func(waitingFor string, err error)) {
	work, poll := workFrom(ctx), &spanGroup{}
	work.ifOpen(func(w *Work) {
		w.polls++
		w.poll, poll.keep = poll, shouldTrace(w.polls, firstRepeats)
		_, poll.span = w.tracer.Start(w.parent, "look",
			trace.WithAttributes(w.attributes...), trace.WithAttributes(attribute.Int("decant.look", w.polls)))
	})
	return func(waitingFor string, err error) {
		work.ifOpen(func(w *Work) {
			w.poll, w.lastSkippedPoll, poll.endedAt = nil, poll, time.Now()
			poll.span.SetAttributes(Attributes("decant.waiting_for", waitingFor)...)
			SetError(poll.span, err)
			if err != nil && shouldTrace(w.countRepeat("error"), firstRepeats) {
				poll.keep = true
			}
			if poll.keep && !w.muted {
				w.exportPoll(poll)
			}
		})
	}
}

func (w *Work) exportPoll(poll *spanGroup) {
	w.lastSkippedPoll, w.exportedPolls = nil, w.exportedPolls+1
	poll.span.SetAttributes(attribute.Int("decant.looks.untraced", w.polls-w.exportedPolls))
	poll.export()
}

// countRepeat counts an occurrence of something, and returns the total so far.
func (w *Work) countRepeat(what string) int {
	w.repeats[what]++
	return w.repeats[what]
}

// ifOpen calls do with the lock taken. It does nothing if the work is nil or has ended, which a goroutine that outlives
// the work can find.
func (w *Work) ifOpen(do func(*Work)) {
	if w == nil {
		return
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.own != nil {
		do(w)
	}
}
