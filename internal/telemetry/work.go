package telemetry

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// These bound a trace. Of anything that repeats, the first few are kept, and after them only the 16th, the 64th and so on.
const (
	// firstRepeats is for looks, and for the same refused write or the same error.
	firstRepeats = 4
	// firstWrites is for the same accepted write, which may be another batch of partitions each time.
	firstWrites   = 32
	firstAttempts = 16
	// maxReadsPerPoll is for one look, which in a large cluster may ask about every partition.
	maxReadsPerPoll = 100
)

// shouldTrace reports whether the nth time that something happens is traced: if it is among the first, or n is a power of four.
func shouldTrace(n, first int) bool {
	return n <= first || bits.OnesCount(uint(n)) == 1 && bits.TrailingZeros(uint(n))%2 == 0
}

// Work is a call to the API, a command, an eviction's review, or one attempt of an activity. A nil Work does nothing.
//
// A span is exported by being ended, so Work holds back the ends until it knows what is worth keeping. It then ends
// each parent before its children, so that a worker which is killed leaves no request without its look.
type Work struct {
	tracer trace.Tracer
	// parent is that of the looks, and attributes are for them and for the work's own span.
	parent     context.Context
	attributes []attribute.KeyValue
	// muted is true of an attempt that is one of too many. It is traced only if it ends the repeating.
	muted, isAttempt bool

	mutex sync.Mutex
	// own takes the requests outside any look, and is nil once the work has ended.
	own, poll *spanGroup
	// lastSkippedPoll is the latest look, if that was not kept.
	lastSkippedPoll      *spanGroup
	polls, exportedPolls int
	repeats              map[string]int
}

// spanGroup is a span with the requests that were made during it.
type spanGroup struct {
	finishedSpan
	requests []finishedSpan
	reads    int
	keep     bool
}

// finishedSpan is a span that is over, and has not been told so.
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

// Begin starts a span that is exported only if Keep is called, since most calls and reviews are polls.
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

// BeginAttempt is Begin for an attempt of the activity whose span the context has. Its looks go straight under
// that span. It gets one of its own only if it fails, or makes a request outside any look.
func BeginAttempt(ctx context.Context, number int, attributes ...attribute.KeyValue) (context.Context, *Work) {
	attributes = append(attributes, attribute.Int("decant.attempt", number))
	ctx, work := Begin(ctx, "attempt", trace.WithAttributes(attributes...))
	if work != nil {
		work.attributes, work.isAttempt, work.muted = attributes, true, !shouldTrace(number, firstAttempts)
	}
	return ctx, work
}

// Keep has the context's work exported, with these attributes.
func Keep(ctx context.Context, attributes ...attribute.KeyValue) {
	workFrom(ctx).ifOpen(func(w *Work) {
		w.own.keep = true
		w.own.span.SetAttributes(attributes...)
	})
}

// End exports what is to be kept. That includes an attempt's last look, which holds the reads that its result rests on.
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

// BeginPoll begins a look of the context's activity, and returns the function that ends it.
func BeginPoll(ctx context.Context) (end func(waitingFor string, err error)) {
	work, poll := workFrom(ctx), &spanGroup{}
	work.ifOpen(func(w *Work) {
		w.polls++
		w.poll, poll.keep = poll, shouldTrace(w.polls, firstRepeats)
		_, poll.span = w.tracer.Start(w.parent, "look", trace.WithAttributes(w.attributes...), trace.WithAttributes(attribute.Int("decant.look", w.polls)))
	})
	return func(waitingFor string, err error) {
		work.ifOpen(func(w *Work) {
			w.poll, w.lastSkippedPoll, poll.endedAt = nil, poll, time.Now()
			if waitingFor != "" {
				poll.span.SetAttributes(attribute.String("decant.waiting_for", CleanText(waitingFor)))
			}
			if SetError(poll.span, err); err != nil && shouldTrace(w.countRepeat("error"), firstRepeats) {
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

// countRepeat counts one more time that something has happened.
func (w *Work) countRepeat(what string) int {
	w.repeats[what]++
	return w.repeats[what]
}

// ifOpen does nothing if there is no work, or it has ended, as it may have for a goroutine that it left behind.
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
