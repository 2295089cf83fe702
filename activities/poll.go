package activities

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const (
	// pollTimeout limits one poll. Heartbeats continue in the background, so Temporal would not notice a poll that hangs.
	pollTimeout = 2 * time.Minute
	// workerStopRetryDelay delays the retry of an activity whose worker is stopping, so that another worker gets it.
	workerStopRetryDelay = 500 * time.Millisecond
	shortestPause        = 100 * time.Millisecond
)

// pollFunc is one poll: it reads the live state, and does whatever is still to be done. A nil error means that the step
// is done. A poll that has to wait returns a waitError. If the error is not nil, the value is ignored.
type pollFunc[T any] func(ctx context.Context) (T, error)

// poll is the body of every activity. It repeats onePoll until the step is done, or until the workflow should be told
// of a change in the blockers or the progress. It has no deadline: a long wait is reported as a blocker, and after most
// errors it polls again.
func poll[T any](ctx context.Context, a *Activities, call Call, onePoll pollFunc[T]) (Outcome[T], error) {
	return pollLoop(ctx, a, call, nil, onePoll)
}

// pollWatching is like poll, but with a watch on a node. Each event of the watch cuts the pause between two polls short.
func pollWatching[T any](
	ctx context.Context, a *Activities, call Call, watch func(context.Context, string) <-chan struct{}, node string, onePoll pollFunc[T],
) (Outcome[T], error) {
	watchCtx, stop := context.WithCancel(ctx)
	defer stop()
	return pollLoop(ctx, a, call, watch(watchCtx, node), onePoll)
}

// pollUntilWritten is like poll, but for a step that only makes a change. It waits until call.Gate is open, and retries
// change until it succeeds.
func (a *Activities) pollUntilWritten(ctx context.Context, call Call, change func(context.Context) error) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return Nothing{}, err
		}
		return Nothing{}, change(ctx)
	})
}

// pollLoop repeats onePoll with a fence on its writes. If a write gets no answer, pollLoop puts the time of that write
// into the Outcome or the error.
func pollLoop[T any](ctx context.Context, a *Activities, call Call, wake <-chan struct{}, onePoll pollFunc[T]) (outcome Outcome[T], err error) {
	heartbeats := &heartbeater{wait: lastWait(ctx, call)}
	ctx, attemptFence := a.newFence(ctx, call, heartbeats)
	defer func() {
		outcome.UnansweredAt = attemptFence.LastUnanswered()
		err = withUnansweredWrite(err, outcome.UnansweredAt)
	}()
	started := a.Clock.Now()
	events := eventQuoter{a: a}
	workCtx, stop := heartbeats.start(ctx)
	defer stop()
	for {
		polledAt := a.Clock.Now()
		value, err := pollOnce(workCtx, a, call, onePoll)
		if err == nil {
			return Outcome[T]{Done: true, Value: value}, nil
		}
		if workCtx.Err() != nil {
			return Outcome[T]{}, interruptionError(ctx)
		}
		reason, err := a.errorAsWait(err)
		if err != nil {
			return Outcome[T]{}, err
		}

		mayBeBlocked := a.Clock.Since(started) >= a.shortGracePeriod() || len(call.LastReport.Blockers) > 0
		if mayBeBlocked {
			reason = events.addEvents(workCtx, reason)
		}
		reason.blockers = wording.WithID(reason.blockers, call.Owner.Upgrade)
		wait := heartbeats.update(a.Clock.Now(), reason)
		activity.RecordHeartbeat(ctx, wait)
		if shouldReport(call, wait, reason.alwaysReported, a.Clock.Since(started)) {
			return Outcome[T]{Wait: wait}, nil
		}

		pollTook := a.Clock.Since(polledAt)
		// A slow poll suggests a large cluster, so a longer pause limits the load.
		nextPollAt := a.Clock.Now().Add(max(a.pauseBetweenPolls(a.Clock.Since(started), wait.Progress), 2*pollTook))
		if reason.duringPause != nil {
			reason.duringPause(workCtx, nextPollAt)
		}
		if !a.sleep(workCtx, wake, nextPollAt.Sub(a.Clock.Now()), pollTook) {
			return Outcome[T]{}, interruptionError(ctx)
		}
	}
}

// sleep pauses between two polls, and returns false if ctx ends first. After an event on wake, it waits only for
// another pollTook.
func (a *Activities) sleep(ctx context.Context, wake <-chan struct{}, pause, pollTook time.Duration) bool {
	select {
	case <-a.Clock.After(pause):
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

// pollOnce runs one poll in its own tracing span. Before it calls onePoll, it checks that the upgrade is still running,
// and lets any recreated pod in call.KeepScheduled back onto its cordoned node.
func pollOnce[T any](workCtx context.Context, a *Activities, call Call, onePoll pollFunc[T]) (value T, err error) {
	ctx, cancel := context.WithTimeout(workCtx, pollTimeout)
	defer cancel()
	end := telemetry.BeginPoll(ctx)
	defer func() {
		if wait, isWait := errors.AsType[waitError](err); isWait || workCtx.Err() != nil { // a cancellation is not a failure
			end(wait.waitingFor, nil)
		} else {
			end("", err)
		}
	}()
	if err := a.failIfUpgradeEnded(ctx, call); err != nil {
		return value, err
	}
	// StageDone is included because a node that is done may still have somebody else's cordon.
	if err := a.keepScheduled(ctx, call.Owner, call.KeepScheduled, kube.StageWorking, kube.StageDone); err != nil {
		return value, err
	}
	return onePoll(ctx)
}

// interruptionError is the error of an activity that was cancelled, or whose worker is stopping.
func interruptionError(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return temporal.NewApplicationErrorWithOptions("the worker stopped; the next worker continues this step", "WorkerStopped",
		temporal.ApplicationErrorOptions{NextRetryDelay: workerStopRetryDelay, Category: temporal.ApplicationErrorCategoryBenign})
}

const (
	// HeartbeatTimeout is how soon Temporal gives a dead worker's activity to another worker.
	HeartbeatTimeout = 15 * time.Second
	// HeartbeatInterval is the time between heartbeats, and so also how soon an abort reaches an activity.
	HeartbeatInterval = time.Second
)

// heartbeater sends what an activity is waiting for as the activity's heartbeat, and decides when to add blockers to
// that wait.
type heartbeater struct {
	mutex sync.Mutex
	wait  upgrade.Wait
	// Failed polls have a streak of their own, so that an API that fails now and then cannot keep restarting the grace
	// period of a blocker that the other polls find.
	found, failed blockerStreak
}

// blockerStreak identifies the blockers of the latest polls, and says when those blockers first appeared.
type blockerStreak struct {
	key   string
	since time.Time
}

// extend adds a poll to the streak, or begins a new streak if the blockers differ. It returns the streak's length.
func (s *blockerStreak) extend(now time.Time, key string) time.Duration {
	if key != s.key || s.since.IsZero() {
		*s = blockerStreak{key, now}
	}
	return now.Sub(s.since)
}

// update records the result of a poll. New blockers become part of the wait only after their grace period. During that
// period the wait has no blockers, except that it keeps the old blockers if the poll failed, because a failed poll
// cannot show that they have gone.
func (h *heartbeater) update(now time.Time, reason waitError) upgrade.Wait {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	key := keyOfBlockers(reason.blockers)
	streak := &h.failed
	if !reason.pollFailed {
		streak, h.failed = &h.found, blockerStreak{}
	}
	lasted := streak.extend(now, key)
	h.wait.WaitingFor = reason.waitingFor
	if reason.progress != nil {
		h.wait.Progress = reason.progress
	} else if h.wait.Progress != nil && !reason.pollFailed {
		// The step now waits for something other than its move, so nothing keeps the throttle's figures current.
		stale := *h.wait.Progress
		stale.Throttle, stale.ThrottleCause, stale.ThrottleReason, stale.ResponseTime = 0, "", "", 0
		h.wait.Progress = &stale
	}
	switch {
	case key == keyOfBlockers(h.wait.Blockers) || lasted >= reason.gracePeriod:
		h.wait.Blockers = reason.blockers
	case !reason.pollFailed:
		h.wait.Blockers = nil
	}
	return h.wait
}

// start sends heartbeats in the background. The context that it returns also ends when the worker stops.
func (h *heartbeater) start(ctx context.Context) (context.Context, func()) {
	workCtx, cancel := context.WithCancelCause(ctx)
	var sender sync.WaitGroup
	sender.Go(func() {
		ticker := time.NewTicker(HeartbeatInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				activity.RecordHeartbeat(ctx, h.current())
			case <-activity.GetWorkerStopChannel(ctx):
				cancel(errors.New("the worker is stopping"))
				return
			case <-workCtx.Done():
				return
			}
		}
	})
	return workCtx, func() {
		cancel(nil)
		sender.Wait()
	}
}

func (h *heartbeater) current() upgrade.Wait {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.wait
}

// lastWait returns the last heartbeat of an earlier attempt, or else the last wait that was reported to the workflow.
func lastWait(ctx context.Context, call Call) upgrade.Wait {
	var wait upgrade.Wait
	if activity.HasHeartbeatDetails(ctx) && activity.GetHeartbeatDetails(ctx, &wait) == nil {
		return wait
	}
	return call.LastReport
}

// The rest of this file decides when an unfinished activity reports to its workflow, which it does by returning.
// Reports are limited, because each one makes the workflow's history longer.

const (
	// reportsBeforeSpacing is how many times a step may report before minReportInterval begins to delay its reports.
	reportsBeforeSpacing = 30
	// newMessageDelay is how long a step waits before it reports that only a blocker's text has changed. Some texts
	// contain a number that never stops changing, so a step stops reporting such changes once it has made
	// reportsBeforeSpacing/2 reports.
	newMessageDelay = 5 * time.Minute
)

// shouldReport decides whether an unfinished activity returns to its workflow with the current wait. elapsed is how
// long the activity has run.
func shouldReport(call Call, wait upgrade.Wait, alwaysReported bool, elapsed time.Duration) bool {
	last := call.LastReport
	hasNewWait := alwaysReported && wait.WaitingFor != last.WaitingFor
	isReworded := elapsed >= newMessageDelay && call.ReportCount < reportsBeforeSpacing/2 && !slices.Equal(last.Blockers, wait.Blockers)
	return (hasNewWait || isReworded || hasChangedEnough(last, wait)) && elapsed >= minReportInterval(call.ReportCount)
}

// hasChangedEnough reports whether the set of blockers has changed, or a move has advanced by another tenth.
func hasChangedEnough(last, current upgrade.Wait) bool {
	tenths := func(p *upgrade.Progress) int {
		if p == nil {
			return -1
		}
		return min(9, p.Percent()/10)
	}
	return keyOfBlockers(last.Blockers) != keyOfBlockers(current.Blockers) || tenths(current.Progress) > tenths(last.Progress)
}

// minReportInterval is the least time between two reports. It grows with the number of reports, so that a step whose
// blockers come and go for days does not fill the history. Heartbeats still show the current wait.
func minReportInterval(reportCount int) time.Duration {
	return min(time.Hour, time.Duration(max(0, reportCount-reportsBeforeSpacing))*time.Minute)
}

// keyOfBlockers identifies a set of blockers by their reasons and subjects, and ignores their wording.
func keyOfBlockers(blockers []upgrade.Blocker) string {
	keys := lists.Map(blockers, func(blocker upgrade.Blocker) string { return string(blocker.Reason) + " " + blocker.Subject })
	slices.Sort(keys)
	return strings.Join(keys, ",")
}
