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
	// alwaysTracedRepeats applies to an activity's polls, to its failed polls, and to repeats of a failed write.
	alwaysTracedRepeats = 4
	// alwaysTracedWrites applies to repeats of a successful write. It is higher, because writes that look the same may
	// each be for a different batch of partitions.
	alwaysTracedWrites   = 32
	alwaysTracedAttempts = 16
	// maxReadsPerPoll is the number of reads in one poll that get a span. A poll of a large cluster may ask about every
	// partition.
	maxReadsPerPoll = 100
)

// shouldTrace reports whether the nth occurrence of something is traced. It is traced if n is at most alwaysTraced, or
// if n is a power of four.
func shouldTrace(n, alwaysTraced int) bool {
	return n <= alwaysTraced || bits.OnesCount(uint(n)) == 1 && bits.TrailingZeros(uint(n))%2 == 0
}

// Work collects the spans of one unit of work: a call to Decant's HTTP API, a decant command, the guard's review of an
// eviction, or an attempt of an activity. The methods of a nil Work do nothing.
//
// Ending a span exports it, so Work ends a span only once it has decided to export that span. It ends each parent
// before its children, so that a worker that is killed midway never exports a request's span without its parent.
type Work struct {
	tracer trace.Tracer
	// parentCtx has the parent of the work's own span, which is also the parent of each poll's span. attributes are set
	// on the work's own span and on each poll's span.
	parentCtx  context.Context
	attributes []attribute.KeyValue
	// dropIfFailed is true for an activity's attempt if shouldTrace does not select the attempt's number. Such an
	// attempt is exported only if it succeeds.
	dropIfFailed, isAttempt bool

	mutex sync.Mutex
	// ownSpans has the work's own span, and the requests made outside any poll. It is nil once the work has ended.
	// currentPoll is nil between polls.
	ownSpans, currentPoll *spanGroup
	// lastPollIfUnexported is the most recent finished poll, or nil if that poll has been exported.
	lastPollIfUnexported         *spanGroup
	pollCount, exportedPollCount int
	occurrences                  map[string]int
}

// spanGroup is a span together with the requests that were made during it.
type spanGroup struct {
	finishedSpan
	requests     []finishedSpan
	readCount    int
	shouldExport bool
}

// finishedSpan is a span whose operation is over, but whose End has not been called yet.
type finishedSpan struct {
	span    trace.Span
	endedAt time.Time
}

func (g *spanGroup) export() {
	if g.readCount > maxReadsPerPoll {
		g.span.SetAttributes(attribute.Int("decant.reads.untraced", g.readCount-maxReadsPerPoll))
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
	work := &Work{tracer: tracer, parentCtx: ctx, ownSpans: &spanGroup{finishedSpan: finishedSpan{span: span}}, occurrences: map[string]int{}}
	return context.WithValue(spanCtx, workKey{}, work), work
}

// BeginAttempt is like Begin, but for an attempt of the activity whose span is in the context. The spans of the
// attempt's polls are direct children of the activity's span. The attempt's own span is exported only if the attempt
// fails, or if it makes a request outside any poll.
func BeginAttempt(ctx context.Context, number int, attributes ...attribute.KeyValue) (context.Context, *Work) {
	attributes = append(attributes, attribute.Int("decant.attempt", number))
	ctx, work := Begin(ctx, "attempt", trace.WithAttributes(attributes...))
	if work != nil {
		work.attributes, work.isAttempt, work.dropIfFailed = attributes, true, !shouldTrace(number, alwaysTracedAttempts)
	}
	return ctx, work
}

// MarkForExport marks the context's work for export, and adds the attributes to its span.
func MarkForExport(ctx context.Context, attributes ...attribute.KeyValue) {
	workFrom(ctx).withLockUnlessEnded(func(w *Work) {
		w.ownSpans.shouldExport = true
		w.ownSpans.span.SetAttributes(attributes...)
	})
}

// End ends the work, and exports the remaining spans that are to be kept. For an attempt, those include the last poll,
// because the attempt's result is based on that poll's reads.
func (w *Work) End(err error) {
	w.withLockUnlessEnded(func(w *Work) {
		own := w.ownSpans
		w.ownSpans, own.endedAt = nil, time.Now()
		if w.dropIfFailed && err != nil {
			return
		}
		if w.lastPollIfUnexported != nil {
			w.exportPoll(w.lastPollIfUnexported)
		}
		if own.shouldExport || w.isAttempt && (err != nil || len(own.requests) > 0) {
			SetError(own.span, err)
			own.export()
		}
	})
}

// BeginPoll starts one poll of the context's activity, and returns the function that ends the poll. In span names and
// attributes a poll is called a "look", because released names do not change.
func BeginPoll(ctx context.Context) (end func(waitingFor string, err error)) {
	work, poll := workFrom(ctx), &spanGroup{}
	work.withLockUnlessEnded(func(w *Work) {
		w.pollCount++
		w.currentPoll, poll.shouldExport = poll, shouldTrace(w.pollCount, alwaysTracedRepeats)
		_, poll.span = w.tracer.Start(w.parentCtx, "look",
			trace.WithAttributes(w.attributes...), trace.WithAttributes(attribute.Int("decant.look", w.pollCount)))
	})
	return func(waitingFor string, err error) {
		work.withLockUnlessEnded(func(w *Work) {
			w.currentPoll, w.lastPollIfUnexported, poll.endedAt = nil, poll, time.Now()
			poll.span.SetAttributes(Attributes("decant.waiting_for", waitingFor)...)
			SetError(poll.span, err)
			if err != nil && shouldTrace(w.countOccurrence("error"), alwaysTracedRepeats) {
				poll.shouldExport = true
			}
			if poll.shouldExport && !w.dropIfFailed {
				w.exportPoll(poll)
			}
		})
	}
}

func (w *Work) exportPoll(poll *spanGroup) {
	w.lastPollIfUnexported, w.exportedPollCount = nil, w.exportedPollCount+1
	poll.span.SetAttributes(attribute.Int("decant.looks.untraced", w.pollCount-w.exportedPollCount))
	poll.export()
}

// countOccurrence adds one to the count of what, and returns the new count.
func (w *Work) countOccurrence(what string) int {
	w.occurrences[what]++
	return w.occurrences[what]
}

// withLockUnlessEnded calls do with the mutex locked. It does nothing if the work is nil or has ended. A call can come
// after the end, because a goroutine can outlive the work that started it.
func (w *Work) withLockUnlessEnded(do func(*Work)) {
	if w == nil {
		return
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.ownSpans != nil {
		do(w)
	}
}
