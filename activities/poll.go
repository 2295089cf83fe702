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
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const (
	// HeartbeatTimeout is how soon a dead worker's activity goes to another.
	HeartbeatTimeout = 15 * time.Second
	// HeartbeatInterval is also how soon an abort reaches an activity.
	HeartbeatInterval = time.Second

	// pollTimeout bounds one look, since heartbeats go on beside it.
	pollTimeout = 2 * time.Minute
	// handOverDelay lets a stopping worker's polls end before the retry is handed out.
	handOverDelay = 500 * time.Millisecond
	shortestPause = 100 * time.Millisecond
	// freeReports is how often a step may report before its reports are spaced out.
	freeReports = 30
	// rewordAfter is how soon a step reports a blocker whose message has changed while its reason and subject have not.
	// Some messages hold a figure that never stops changing, so a step spends at most half of freeReports on such reports.
	rewordAfter = 5 * time.Minute
)

// pollFunc examines the world once, and does whatever is due.
type pollFunc[T any] func(ctx context.Context) (pollResult[T], error)

// poll repeats a look until it is done or has news for the workflow. It has no deadline:
// a wait that lasts becomes blocked, and an error is a reason to look again, never a result.
func poll[T any](ctx context.Context, a *Activities, call Call, once pollFunc[T]) (Outcome[T], error) {
	return pollWithWakeups(ctx, a, call, nil, once)
}

// pollWithWakeups is until, with a channel that cuts the pause between looks short.
func pollWithWakeups[T any](ctx context.Context, a *Activities, call Call, wake <-chan struct{}, once pollFunc[T]) (Outcome[T], error) {
	heartbeats := &heartbeater{wait: lastWait(ctx, call)}
	ctx, guard := a.newFence(ctx, call, heartbeats)
	outcome, err := pollLoop(ctx, a, call, heartbeats, wake, once)
	outcome.UnansweredAt = guard.LastUnanswered()
	return outcome, withUnansweredWrite(err, outcome.UnansweredAt)
}

func pollLoop[T any](ctx context.Context, a *Activities, call Call, heartbeats *heartbeater, wake <-chan struct{}, once pollFunc[T]) (Outcome[T], error) {
	started := a.Clock.Now()
	quotes := eventQuoter{a: a}
	working, stop := heartbeats.start(ctx)
	defer stop()
	for {
		lookedAt := a.Clock.Now()
		result, err := pollOnce(working, a, call, once)
		if err == nil && result.done {
			return Outcome[T]{Done: true, Value: result.value}, nil
		}
		if working.Err() != nil {
			return Outcome[T]{}, interruptionError(ctx)
		}
		if err != nil {
			if result.waitReason, err = a.waitReasonForError(err); err != nil {
				return Outcome[T]{}, err
			}
		}
		if a.Clock.Since(started) >= min(errorGracePeriod, a.StallAfter) || len(call.LastReport.Blockers) > 0 {
			result.waitReason = quotes.addEvents(working, result.waitReason)
		}
		result.blockers = wording.WithID(result.blockers, call.Owner.Upgrade)
		wait := heartbeats.update(a.Clock.Now(), result.waitReason)
		activity.RecordHeartbeat(ctx, wait)
		announce := result.alwaysReported && wait.WaitingFor != call.LastReport.WaitingFor
		reworded := a.Clock.Since(started) >= rewordAfter && call.ReportCount < freeReports/2 && !slices.Equal(call.LastReport.Blockers, wait.Blockers)
		if (announce || reworded || isNews(call.LastReport, wait)) && a.Clock.Since(started) >= minReportInterval(call.ReportCount) {
			return Outcome[T]{Wait: wait}, nil
		}
		// A slow look means a large cluster, which is then left in peace for longer.
		took := a.Clock.Since(lookedAt)
		select {
		case <-a.Clock.After(max(a.pauseBetweenPolls(a.Clock.Since(started), wait.Progress), 2*took)):
		case <-wake:
			select {
			case <-a.Clock.After(took):
			case <-working.Done():
				return Outcome[T]{}, interruptionError(ctx)
			}
		case <-working.Done():
			return Outcome[T]{}, interruptionError(ctx)
		}
	}
}

// pauseBetweenPolls is short while a wait is young or a move is about to end, so that little time passes unused, and grows to PollInterval.
func (a *Activities) pauseBetweenPolls(waited time.Duration, progress *upgrade.Progress) time.Duration {
	pause := waited / 10
	if progress != nil && progress.TimeRemaining != nil {
		pause = time.Duration(*progress.TimeRemaining) / 4
	}
	return min(a.PollInterval, max(a.PollInterval/20, shortestPause, pause))
}

func pollOnce[T any](working context.Context, a *Activities, call Call, once pollFunc[T]) (result pollResult[T], err error) {
	ctx, cancel := context.WithTimeout(working, pollTimeout)
	defer cancel()
	end := telemetry.BeginPoll(ctx)
	defer func() {
		if closed, ok := errors.AsType[*waitError](err); ok {
			end(closed.waitingFor, nil)
		} else if working.Err() != nil { // being called off is no failure
			end(result.waitingFor, nil)
		} else {
			end(result.waitingFor, err)
		}
	}()
	if err := a.failIfUpgradeEnded(ctx, call); err != nil {
		return pollResult[T]{}, err
	}
	// A node that is done may still bear somebody else's cordon.
	if err := a.keepScheduled(ctx, call.Owner, call.KeepScheduled, kube.StageWorking, kube.StageDone); err != nil {
		return pollResult[T]{}, err
	}
	return once(ctx)
}

// interruptionError is why the work stopped: the activity was cancelled, or else the worker is stopping.
func interruptionError(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return temporal.NewApplicationErrorWithOptions("the worker stopped; the next one goes on from here", "WorkerStopped",
		temporal.ApplicationErrorOptions{NextRetryDelay: handOverDelay, Category: temporal.ApplicationErrorCategoryBenign})
}

// lastWait is the last heartbeat of an earlier attempt, or else what the workflow knows.
func lastWait(ctx context.Context, call Call) upgrade.Wait {
	var wait upgrade.Wait
	if activity.HasHeartbeatDetails(ctx) && activity.GetHeartbeatDetails(ctx, &wait) == nil {
		return wait
	}
	return call.LastReport
}

// isNews is true when what blocks has changed, or a move has passed another tenth.
func isNews(seen, now upgrade.Wait) bool {
	tenths := func(p *upgrade.Progress) int {
		if p == nil {
			return -1
		}
		return min(9, p.Percent()/10)
	}
	return keyOf(seen.Blockers) != keyOf(now.Blockers) || tenths(now.Progress) > tenths(seen.Progress)
}

// minReportInterval keeps a step that flaps for days from filling the history. Heartbeats stay current meanwhile.
func minReportInterval(round int) time.Duration {
	return min(time.Hour, time.Duration(max(0, round-freeReports))*time.Minute)
}

// keyOf identifies a set of blockers regardless of their wording.
func keyOf(blockers []upgrade.Blocker) string {
	kinds := make([]string, len(blockers))
	for i, blocker := range blockers {
		kinds[i] = string(blocker.Reason) + " " + blocker.Subject
	}
	slices.Sort(kinds)
	return strings.Join(kinds, ",")
}

// heartbeater holds what an activity is waiting for, and decides when that counts as blocked.
type heartbeater struct {
	mutex sync.Mutex
	wait  upgrade.Wait
	// blockerKey is the kind of hold-up that has been found since the given time.
	blockerKey string
	since      time.Time
}

func (h *heartbeater) update(now time.Time, result waitReason) upgrade.Wait {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	kind := keyOf(result.blockers)
	if kind != h.blockerKey || h.since.IsZero() {
		h.blockerKey, h.since = kind, now
	}
	h.wait.WaitingFor = result.waitingFor
	if result.progress != nil {
		h.wait.Progress = result.progress
	}
	switch {
	case kind == keyOf(h.wait.Blockers) || now.Sub(h.since) >= result.gracePeriod:
		h.wait.Blockers = result.blockers
	case !result.pollFailed:
		h.wait.Blockers = nil
	}
	return h.wait
}

// start heartbeats in the background. The context that it returns also ends when the worker stops.
func (h *heartbeater) start(ctx context.Context) (context.Context, func()) {
	working, cancel := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	beating.Go(func() {
		ticker := time.NewTicker(HeartbeatInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				activity.RecordHeartbeat(ctx, h.current())
			case <-activity.GetWorkerStopChannel(ctx):
				cancel(errors.New("the worker is stopping"))
				return
			case <-working.Done():
				return
			}
		}
	})
	return working, func() {
		cancel(nil)
		beating.Wait()
	}
}

func (h *heartbeater) current() upgrade.Wait {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.wait
}
