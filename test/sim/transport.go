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

// FaultRates gives the probability with which each fault hits a single request. For a write, the probability is
// multiplied by writeFaultFactor.
type FaultRates map[Fault]float64

// The faults that hit a single request.
const (
	FaultError            Fault = "error"
	FaultTimeout          Fault = "timeout"
	FaultStaleRead        Fault = "stale read"
	FaultLostReply        Fault = "lost reply"
	FaultLateWrite        Fault = "late write"
	FaultCrashBeforeWrite Fault = "crash before a write"
	FaultCrashAfterWrite  Fault = "crash after a write"
	FaultStalledAttempt   Fault = "late duplicate attempt"
)

var (
	readFaults  = []Fault{FaultError, FaultTimeout, FaultStaleRead}
	writeFaults = []Fault{FaultError, FaultTimeout, FaultLostReply, FaultLateWrite, FaultCrashBeforeWrite, FaultCrashAfterWrite, FaultStalledAttempt}

	errRefused = errors.New("connection refused")
	errReset   = fmt.Errorf("%w: connection reset by peer", wire.ErrUnanswered)
	errTimeout = fmt.Errorf("%w: i/o timeout", wire.ErrUnanswered)
)

const (
	// maxReadLag is how old the answer to a stale read can be. It is the age of Redpanda's cached health report, the
	// slowest source.
	maxReadLag = 10 * time.Second
	// maxWriteDelay is how long a write can stay in flight after its sender has stopped waiting. It is the time after
	// which an API server drops a request.
	maxWriteDelay = time.Minute
)

// poll is a series of requests that one activity attempt sends without a pause. The checker assumes that Decant bases a
// write only on the reads of the same poll.
type poll struct {
	startedAt, endedAt time.Time
	inFlight           int
	brokersAnswered    bool
	// failedSubjects lists the subjects of the requests that failed. A retry of such a request may follow a longer
	// pause and still belong to the same poll.
	failedSubjects []string
}

// call is one of Decant's requests to Kubernetes, a broker or the provider, while it is in flight.
type call struct {
	wire.Request
	attempt *temporal.Attempt
	serve   wire.Serve
	replies chan error
	poll    *poll
	rng     timeline.Stream
	fault   Fault
}

// transport implements wire.Transport. It runs on Decant's goroutines, so it only posts the request to the timeline and
// waits for the reply.
func (r *run) transport(ctx context.Context, request wire.Request, serve wire.Serve) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := &call{Request: request, attempt: temporal.AttemptOf(ctx), serve: serve, replies: make(chan error, 1)}
	name := string(request.To) + " " + request.Verb + " " + request.Subject
	if c.attempt != nil {
		name = c.attempt.ID + " " + name
	}
	r.timeline.Post(name, func() {
		c.rng = r.random.For(name)
		r.send(c)
	})
	select {
	case err := <-c.replies:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *run) send(c *call) {
	latency := c.rng.Between(time.Millisecond, 30*time.Millisecond)
	if c.attempt == nil { // an informer's request gets no faults, because client-go retries it with unseeded jitter
		r.timeline.After(latency, func() { c.replies <- c.serve(0) })
		return
	}
	c.poll = r.currentPoll(c.attempt, c.Subject)
	c.poll.inFlight++
	c.fault = r.chooseFault(c)
	if c.fault == FaultStalledAttempt {
		c.attempt.Stall(c.rng.Between(16*time.Second, 100*time.Second), c.rng.Between(0, 15*time.Second))
	}
	frozen := max(0, time.Until(c.attempt.FrozenUntil))
	r.timeline.After(frozen+latency, func() {
		// A stalled attempt sends its request when it resumes, because the request's timeout was frozen too. The
		// request is dropped only if the attempt has ended in the meantime.
		if frozen > 0 && !slices.Contains(r.server.Attempts(), c.attempt) {
			r.reply(c, context.Canceled)
		} else {
			r.deliver(c)
		}
	})
}

// currentPoll returns the poll that an attempt's next request belongs to. A pause starts a new poll.
func (r *run) currentPoll(attempt *temporal.Attempt, subject string) *poll {
	last, maxGapWithinPoll := r.polls[attempt], 50*time.Millisecond
	if last != nil && slices.Contains(last.failedSubjects, subject) {
		maxGapWithinPoll = 500 * time.Millisecond
	}
	if last == nil || last.inFlight == 0 && time.Since(last.endedAt) > maxGapWithinPoll {
		r.polls[attempt] = &poll{startedAt: time.Now()}
	}
	return r.polls[attempt]
}

func (r *run) chooseFault(c *call) Fault {
	if r.faultOverride != nil {
		if fault := r.faultOverride(c); fault != "" {
			r.recordFault(fault, c.attempt, "%s %s", c.Verb, c.Subject)
			return fault
		}
	}
	if r.faultsStopped || c.attempt.Superseded() {
		return ""
	}
	faults, draw := readFaults, c.rng.Float64()
	if c.IsWrite {
		faults, draw = writeFaults, draw/writeFaultFactor
	}
	for _, fault := range faults {
		draw -= r.FaultRates[fault]
		if draw < 0 {
			r.recordFault(fault, c.attempt, "%s %s", c.Verb, c.Subject)
			return fault
		}
	}
	return ""
}

// writeFaultFactor makes faults more likely for writes than for reads, because writes are rare.
const writeFaultFactor = 4

// deliver serves a request that has reached its destination, subject to the request's fault.
func (r *run) deliver(c *call) {
	switch {
	case c.fault == FaultError || time.Now().Before(r.unreachableUntil[c.To]):
		r.reply(c, errRefused)
	case c.fault == FaultTimeout:
		r.timeline.After(c.rng.Between(5*time.Second, 30*time.Second), func() { r.reply(c, errTimeout) })
	case c.fault == FaultCrashBeforeWrite:
		r.crashWorker(c.rng)
	case c.fault == FaultLateWrite:
		r.reply(c, errTimeout)
		r.timeline.After(c.rng.Between(time.Second, maxWriteDelay), func() { _ = r.applyWrite(c) }) // the sender no longer waits for the result
	case c.fault == faultWithheldWrite:
		r.reply(c, errTimeout)
	case c.IsWrite:
		err := r.applyWrite(c)
		switch c.fault {
		case FaultLostReply:
			err = errReset
		case FaultCrashAfterWrite:
			r.crashWorker(c.rng)
		}
		// The delay lets watchers see the change before the writer gets its reply.
		r.timeline.After(time.Millisecond, func() { r.reply(c, err) })
	default:
		var lag time.Duration
		if c.fault == FaultStaleRead {
			lag = c.rng.Between(0, maxReadLag)
		}
		err := c.serve(lag)
		c.poll.brokersAnswered = c.poll.brokersAnswered || c.To == wire.Brokers && err == nil
		if c.ReplyDelay == nil || c.ReplyDelay() == 0 {
			r.reply(c, err)
		} else {
			r.timeline.After(c.ReplyDelay(), func() { r.reply(c, err) })
		}
	}
}

func (r *run) reply(c *call, err error) {
	c.poll.inFlight, c.poll.endedAt = c.poll.inFlight-1, time.Now()
	if err != nil {
		c.poll.failedSubjects = append(c.poll.failedSubjects, c.Subject)
	}
	c.replies <- err
}

// lateWriteText ends the trace line of a write that arrived late. The person searches the trace for it.
const lateWriteText = "after its activity has ended"

// applyWrite serves a write, and passes its effect to the checker.
func (r *run) applyWrite(c *call) error {
	effect := check.Effect{
		Before: r.snapshot(), ScheduledAt: c.attempt.ScheduledAt, DecidedAt: c.poll.startedAt, At: time.Now(),
		BrokersAnswered: c.poll.brokersAnswered, RollingBack: r.ending.Aborted,
	}
	lacksPrecondition := c.To != wire.Kubernetes || c.Verb == "create" || c.attempt.Activity == "Lock"
	effect.LateWrite = r.NoLateWriteWait && lacksPrecondition && c.attempt.ActivityEnded()
	if effect.LateWrite {
		effect.Before.ActiveChanges = r.activeChanges()
	}
	r.currentEffect = &effect
	err := c.serve(0)
	r.currentEffect = nil
	effect.After = r.snapshot()
	if effect.LateWrite {
		effect.After.ActiveChanges = r.activeChanges()
	}
	what := c.Verb + " " + c.Subject
	if err == nil {
		r.outcome.Writes = append(r.outcome.Writes, what)
	} else {
		what += ", which fails: " + err.Error()
	}
	if c.attempt.ActivityEnded() {
		what += ", " + lateWriteText
	}
	r.trace("decant", "%s  (%s)", what, c.attempt.ID)
	r.checkEffect(effect)
	return err
}
