package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/test/sim/wire"
)

// Weather is the chance that a request meets each fault. Those that need a write are that much more likely, as writes are few.
type Weather map[Fault]float64

// The faults of single requests.
const (
	FaultError       Fault = "error"
	FaultTimeout     Fault = "timeout"
	FaultStaleRead   Fault = "stale read"
	FaultLostReply   Fault = "lost reply"
	FaultLateWrite   Fault = "late write"
	FaultCrashBefore Fault = "crash before a write"
	FaultCrashAfter  Fault = "crash after a write"
	FaultZombie      Fault = "late duplicate attempt"
)

var (
	readFaults  = []Fault{FaultError, FaultTimeout, FaultStaleRead}
	writeFaults = []Fault{FaultError, FaultTimeout, FaultLostReply, FaultLateWrite, FaultCrashBefore, FaultCrashAfter, FaultZombie}

	errRefused = errors.New("connection refused")
	errReset   = fmt.Errorf("%w: connection reset by peer", wire.ErrUnanswered)
	errTimeout = fmt.Errorf("%w: i/o timeout", wire.ErrUnanswered)
)

const (
	// mostLag is how far behind a copy may be. Redpanda's health report is the slowest.
	mostLag = 10 * time.Second
	// mostLateness is how long a write can be on its way after its sender has given up. An API server drops one after a minute.
	mostLateness = time.Minute
)

// look is a run of requests by one attempt without a pause between them. A decision rests on no more than that.
type look struct {
	began, ended time.Time
	open         int
	informed     bool
	// failed are the subjects of the requests that failed. A client that repeats one at once is still in the same look.
	failed []string
}

// trip is a request on its way.
type trip struct {
	wire.Request
	attempt *temporal.Attempt
	serve   wire.Serve
	replies chan error
	look    *look
	throw   timeline.Throw
	fault   Fault
}

// carry is the wire.Line. It is called on Decant's goroutines, and leaves all else to the timeline.
func (r *run) carry(ctx context.Context, request wire.Request, serve wire.Serve) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t := &trip{Request: request, attempt: temporal.AttemptOf(ctx), serve: serve, replies: make(chan error, 1)}
	name := string(request.To) + " " + request.Verb + " " + request.Subject
	if t.attempt != nil {
		name = t.attempt.ID + " " + name
	}
	r.timeline.Post(name, func() {
		t.throw = r.dice.For(name)
		r.send(t)
	})
	select {
	case err := <-t.replies:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *run) send(t *trip) {
	latency := t.throw.Between(time.Millisecond, 30*time.Millisecond)
	if t.attempt == nil { // it is the watch of the nodes, whose retries client-go times by a chance of its own
		r.timeline.After(latency, func() { t.replies <- t.serve(0) })
		return
	}
	t.look = r.lookOf(t.attempt, t.Subject)
	t.look.open++
	if t.fault = r.faultOf(t); t.fault == FaultZombie {
		t.attempt.Stall(t.throw.Between(16*time.Second, 100*time.Second), t.throw.Between(0, 15*time.Second))
	}
	frozen := max(0, time.Until(t.attempt.FrozenUntil))
	r.timeline.After(frozen+latency, func() {
		// A frozen attempt's own timeouts are frozen too, so only its end keeps the request from going out.
		if frozen > 0 && !slices.Contains(r.server.Attempts(), t.attempt) {
			r.reply(t, context.Canceled)
		} else {
			r.arrive(t)
		}
	})
}

func (r *run) lookOf(attempt *temporal.Attempt, subject string) *look {
	last, shortestPause := r.looks[attempt], 50*time.Millisecond
	if last != nil && slices.Contains(last.failed, subject) {
		shortestPause = 500 * time.Millisecond
	}
	if last == nil || last.open == 0 && time.Since(last.ended) > shortestPause {
		r.looks[attempt] = &look{began: time.Now()}
	}
	return r.looks[attempt]
}

func (r *run) faultOf(t *trip) Fault {
	if r.ambush != nil {
		if fault := r.ambush(t); fault != "" {
			r.count(fault, t.attempt, "%s %s", t.Verb, t.Subject)
			return fault
		}
	}
	if r.calm || t.attempt.Superseded() {
		return ""
	}
	faults, draw := readFaults, t.throw.Float64()
	if t.Writes {
		faults, draw = writeFaults, draw/writeBias
	}
	for _, fault := range faults {
		if draw -= r.Weather[fault]; draw < 0 {
			r.count(fault, t.attempt, "%s %s", t.Verb, t.Subject)
			return fault
		}
	}
	return ""
}

// writeBias is how much more likely a write is to meet a fault than a read.
const writeBias = 4

func (r *run) arrive(t *trip) {
	switch {
	case t.fault == FaultError || time.Now().Before(r.unreachableUntil[t.To]):
		r.reply(t, errRefused)
	case t.fault == FaultTimeout:
		r.timeline.After(t.throw.Between(5*time.Second, 30*time.Second), func() { r.reply(t, errTimeout) })
	case t.fault == FaultCrashBefore:
		r.crash(t.throw)
	case t.fault == FaultLateWrite:
		r.reply(t, errTimeout)
		r.timeline.After(t.throw.Between(time.Second, mostLateness), func() { _ = r.write(t) }) // nobody hears the answer
	case t.fault == faultHeld:
		r.reply(t, errTimeout)
	case t.Writes:
		err := r.write(t)
		switch t.fault {
		case FaultLostReply:
			err = errReset
		case FaultCrashAfter:
			r.crash(t.throw)
		}
		// Whoever watches hears of the change first.
		r.timeline.After(time.Millisecond, func() { r.reply(t, err) })
	default:
		var lag time.Duration
		if t.fault == FaultStaleRead {
			lag = t.throw.Between(0, mostLag)
		}
		err := t.serve(lag)
		t.look.informed = t.look.informed || t.To == wire.Brokers && err == nil
		if t.Takes == nil || t.Takes() == 0 {
			r.reply(t, err)
		} else {
			r.timeline.After(t.Takes(), func() { r.reply(t, err) })
		}
	}
}

func (r *run) reply(t *trip, err error) {
	t.look.open, t.look.ended = t.look.open-1, time.Now()
	if err != nil {
		t.look.failed = append(t.look.failed, t.Subject)
	}
	t.replies <- err
}

// write carries a write out, and has it judged.
func (r *run) write(t *trip) error {
	effect := check.Effect{Before: r.truth(), BegunAt: t.attempt.ScheduledAt, DecidedAt: t.look.began, At: time.Now(), Informed: t.look.informed, RollsBack: r.ending.Aborted}
	if effect.Stray = r.Hasty && (t.To != wire.Kubernetes || t.Verb == "create" || t.attempt.Activity == "Lock") && t.attempt.Outlived(); effect.Stray {
		effect.Before.Marks = r.marks()
	}
	r.effect = &effect
	err := t.serve(0)
	if r.effect, effect.After = nil, r.truth(); effect.Stray {
		effect.After.Marks = r.marks()
	}
	what := t.Verb + " " + t.Subject
	if err == nil {
		r.outcome.Writes = append(r.outcome.Writes, what)
	} else {
		what += ", which fails: " + err.Error()
	}
	if t.attempt.Outlived() {
		what += ", after its activity has ended"
	}
	r.note("decant", "%s  (%s)", what, t.attempt.ID)
	r.judge(effect)
	return err
}
