package telemetry

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// These limit the size of a trace. When something repeats, its first few occurrences are always traced. After those,
// only the 16th, the 64th, the 256th and so on are traced.
const (
	// alwaysTracedRepeats applies to polls, to repeats of a rejected write, and to errors.
	alwaysTracedRepeats = 4
	// alwaysTracedWrites applies to repeats of an accepted write. It is higher, because writes that look the same may
	// each be for a different batch of partitions.
	alwaysTracedWrites   = 32
	alwaysTracedAttempts = 16
	// maxReadsPerPoll is needed because a poll of a large cluster may ask about every partition.
	maxReadsPerPoll = 100
)

// shouldTrace reports whether the nth occurrence of something is traced, which is so if n is at most alwaysTraced, or
// is a power of four.
func shouldTrace(n, alwaysTraced int) bool {
	return n <= alwaysTraced || bits.OnesCount(uint(n)) == 1 && bits.TrailingZeros(uint(n))%2 == 0
}

// Work collects the spans of one unit of work: an API call, a command, the review of an eviction, or an attempt of an
// activity. The methods of a nil Work do nothing.
//
// Ending a span exports it, so Work delays the ends until it knows which spans to keep. It then ends each parent before
// its children, so that a killed worker leaves no request span without its parent.
type Work struct {
	tracer trace.Tracer
	// parent has the parent span of the polls' spans. attributes are set on the polls' spans and on the work's own
	// span.
	parent     context.Context
	attributes []attribute.KeyValue
	// dropIfFailed is true for an attempt whose number shouldTrace rejects. Such an attempt is exported only if it
	// succeeds.
	dropIfFailed, isAttempt bool

	mutex sync.Mutex
	// ownSpans has the work's own span, and the requests made outside any poll. It is nil once the work has ended.
	// currentPoll is nil between polls.
	ownSpans, currentPoll *spanGroup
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

func (g *spanGroup) export() {
	if g.reads > maxReadsPerPoll {
		g.span.SetAttributes(attribute.Int("decant.reads.untraced", g.reads-maxReadsPerPoll))
	}
	g.span.End(trace.WithTimestamp(g.endedAt))
	for _, request := range g.requests {
		request.span.End(trace.WithTimestamp(request.endedAt))
	}
}

type workKey struct{}

func workFrom(ctx context.Context) *Work {
	work, _ := ctx.Value(workKey{}).(*Work)
	return work
}

// Begin starts a unit of work. Its span is exported only if Keep is called, because most API calls and most reviews of
// evictions change nothing and repeat often.
func Begin(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, *Work) {
	tracer := Tracer(ctx)
	if tracer == nil {
		return ctx, nil
	}
	spanCtx, span := tracer.Start(ctx, name, options...)
	if !span.IsRecording() {
		return spanCtx, nil
	}
	work := &Work{tracer: tracer, parent: ctx, ownSpans: &spanGroup{finishedSpan: finishedSpan{span: span}}, repeats: map[string]int{}}
	return context.WithValue(spanCtx, workKey{}, work), work
}

// BeginAttempt is like Begin, but for an attempt of the activity whose span is in the context. The attempt's polls are
// direct children of the activity's span. The attempt's own span is exported only if it fails, or makes a request
// outside any poll.
func BeginAttempt(ctx context.Context, number int, attributes ...attribute.KeyValue) (context.Context, *Work) {
	attributes = append(attributes, attribute.Int("decant.attempt", number))
	ctx, work := Begin(ctx, "attempt", trace.WithAttributes(attributes...))
	if work != nil {
		work.attributes, work.isAttempt, work.dropIfFailed = attributes, true, !shouldTrace(number, alwaysTracedAttempts)
	}
	return ctx, work
}

// Keep marks the context's work for export, and adds the attributes to its span.
func Keep(ctx context.Context, attributes ...attribute.KeyValue) {
	workFrom(ctx).unlessEnded(func(w *Work) {
		w.ownSpans.keep = true
		w.ownSpans.span.SetAttributes(attributes...)
	})
}

// End ends the work, and exports the spans that are to be kept. An attempt's last poll is among them, because it has
// the reads that the attempt's result is based on.
func (w *Work) End(err error) {
	w.unlessEnded(func(w *Work) {
		own := w.ownSpans
		w.ownSpans, own.endedAt = nil, time.Now()
		if w.dropIfFailed && err != nil {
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

// BeginPoll starts one poll of the context's activity, and returns the function that ends the poll. The poll's span has
// the released name "look".
func BeginPoll(ctx context.Context) (end func(waitingFor string, err error)) {
	work, poll := workFrom(ctx), &spanGroup{}
	work.unlessEnded(func(w *Work) {
		w.polls++
		w.currentPoll, poll.keep = poll, shouldTrace(w.polls, alwaysTracedRepeats)
		_, poll.span = w.tracer.Start(w.parent, "look",
			trace.WithAttributes(w.attributes...), trace.WithAttributes(attribute.Int("decant.look", w.polls)))
	})
	return func(waitingFor string, err error) {
		work.unlessEnded(func(w *Work) {
			w.currentPoll, w.lastSkippedPoll, poll.endedAt = nil, poll, time.Now()
			poll.span.SetAttributes(Attributes("decant.waiting_for", waitingFor)...)
			SetError(poll.span, err)
			if err != nil && shouldTrace(w.countRepeat("error"), alwaysTracedRepeats) {
				poll.keep = true
			}
			if poll.keep && !w.dropIfFailed {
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

// unlessEnded calls do with the mutex locked. It does nothing if the work is nil or has ended. A goroutine can outlive
// the work that started it.
func (w *Work) unlessEnded(do func(*Work)) {
	if w == nil {
		return
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.ownSpans != nil {
		do(w)
	}
}
