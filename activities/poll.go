package activities

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const (
	// pollTimeout limits one poll. Heartbeats continue in the background, so Temporal would not notice a poll that hangs.
	pollTimeout = 2 * time.Minute
	// handOverDelay delays the retry after a worker stops, so that the stopping worker is not given the retry.
	handOverDelay = 500 * time.Millisecond
	shortestPause = 100 * time.Millisecond
)

// pollFunc is one poll: it reads the live state, and does whatever is still to be done. A nil error means that the step
// is done. A poll that has to wait returns a waitError. The value that comes with any error is ignored.
type pollFunc[T any] func(ctx context.Context) (T, error)

// poll is the body of every activity. It calls once until the step is done, or there is news to report to the workflow.
// It has no deadline: a long wait is reported as a blocker, and an error is a reason to poll again.
func poll[T any](ctx context.Context, a *Activities, call Call, once pollFunc[T]) (Outcome[T], error) {
	return pollBehindFence(ctx, a, call, nil, once)
}

// pollWatching is like poll, but with a watch on a node. Each event of the watch cuts the pause between two polls short.
func pollWatching[T any](
	ctx context.Context, a *Activities, call Call, watch func(context.Context, string) <-chan struct{}, node string, once pollFunc[T],
) (Outcome[T], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	return pollBehindFence(ctx, a, call, watch(watching, node), once)
}

// pollWrite is like poll, but for a step that makes one change as soon as the gate is open.
func (a *Activities) pollWrite(ctx context.Context, call Call, change func(context.Context) error) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return Nothing{}, err
		}
		return Nothing{}, change(ctx)
	})
}

// pollBehindFence runs the loop with a fence on its writes, and reports the last write that got no answer.
func pollBehindFence[T any](ctx context.Context, a *Activities, call Call, wake <-chan struct{}, once pollFunc[T]) (Outcome[T], error) {
	heartbeats := &heartbeater{wait: lastWait(ctx, call)}
	ctx, writes := a.newFence(ctx, call, heartbeats)
	outcome, err := pollLoop(ctx, a, call, heartbeats, wake, once)
	outcome.UnansweredAt = writes.LastUnanswered()
	return outcome, withUnansweredWrite(err, outcome.UnansweredAt)
}

func pollLoop[T any](ctx context.Context, a *Activities, call Call, heartbeats *heartbeater, wake <-chan struct{}, once pollFunc[T]) (Outcome[T], error) {
	started := a.Clock.Now()
	events := eventQuoter{a: a}
	working, stop := heartbeats.start(ctx)
	defer stop()
	for {
		polledAt := a.Clock.Now()
		value, err := pollOnce(working, a, call, once)
		switch {
		case err == nil:
			return Outcome[T]{Done: true, Value: value}, nil
		case working.Err() != nil:
			return Outcome[T]{}, interruptionError(ctx)
		}
		reason, err := a.waitReasonForError(err)
		if err != nil {
			return Outcome[T]{}, err
		}

		mayBeBlocked := a.Clock.Since(started) >= a.shortGracePeriod() || len(call.LastReport.Blockers) > 0
		if mayBeBlocked {
			reason = events.addEvents(working, reason)
		}
		reason.blockers = wording.WithID(reason.blockers, call.Owner.Upgrade)
		wait := heartbeats.update(a.Clock.Now(), reason)
		activity.RecordHeartbeat(ctx, wait)
		if shouldReport(call, wait, reason.alwaysReported, a.Clock.Since(started)) {
			return Outcome[T]{Wait: wait}, nil
		}

		pollTook := a.Clock.Since(polledAt)
		if !a.sleep(working, wake, a.pauseBetweenPolls(a.Clock.Since(started), wait.Progress), pollTook) {
			return Outcome[T]{}, interruptionError(ctx)
		}
	}
}

// sleep pauses between two polls, and returns false if ctx ends first. A slow poll suggests a large cluster, so the
// pause lasts at least twice as long as the poll took, or once as long after a wake-up.
func (a *Activities) sleep(ctx context.Context, wake <-chan struct{}, pause, pollTook time.Duration) bool {
	select {
	case <-a.Clock.After(max(pause, 2*pollTook)):
		return true
	case <-wake:
	case <-ctx.Done():
		return false
	}
	select {
	case <-a.Clock.After(pollTook):
		return true
	case <-ctx.Done():
		return false
	}
}

// pauseBetweenPolls is short when a wait has just begun or a move is about to end, so that the end is noticed soon.
// Otherwise it grows to PollInterval.
func (a *Activities) pauseBetweenPolls(waited time.Duration, progress *upgrade.Progress) time.Duration {
	pause := waited / 10
	if progress != nil && progress.TimeRemaining != nil {
		pause = time.Duration(*progress.TimeRemaining) / 4
	}
	return min(a.PollInterval, max(a.PollInterval/20, shortestPause, pause))
}

// pollOnce runs one poll in its own span. Before the step's own work, it checks that the upgrade is still running, and
// lets the node-local pods back onto their nodes.
func pollOnce[T any](working context.Context, a *Activities, call Call, once pollFunc[T]) (value T, err error) {
	ctx, cancel := context.WithTimeout(working, pollTimeout)
	defer cancel()
	end := telemetry.BeginPoll(ctx)
	defer func() {
		if wait, isWait := errors.AsType[waitError](err); isWait || working.Err() != nil { // a cancellation is not a failure
			end(wait.waitingFor, nil)
		} else {
			end("", err)
		}
	}()
	if err := a.failIfUpgradeEnded(ctx, call); err != nil {
		return value, err
	}
	// A node that is done may still have somebody else's cordon.
	if err := a.keepScheduled(ctx, call.Owner, call.KeepScheduled, kube.StageWorking, kube.StageDone); err != nil {
		return value, err
	}
	return once(ctx)
}

// interruptionError is the error of an activity that was cancelled, or whose worker is stopping.
func interruptionError(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return temporal.NewApplicationErrorWithOptions("the worker stopped; the next worker continues this step", "WorkerStopped",
		temporal.ApplicationErrorOptions{NextRetryDelay: handOverDelay, Category: temporal.ApplicationErrorCategoryBenign})
}
