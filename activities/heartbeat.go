package activities

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

const (
	// HeartbeatTimeout is how soon Temporal gives a dead worker's activity to another worker.
	HeartbeatTimeout = 15 * time.Second
	// HeartbeatInterval is the time between heartbeats, and so also how soon an abort reaches an activity.
	HeartbeatInterval = time.Second
)

// heartbeater sends an activity's current wait as its heartbeat, and decides when that wait counts as blocked.
type heartbeater struct {
	mutex sync.Mutex
	wait  upgrade.Wait
	// blockerKey identifies the blockers that the latest poll found, and since is when they first appeared.
	blockerKey string
	since      time.Time
}

// update records the result of a poll. New blockers become part of the wait only after their grace period. Until then
// the old blockers are cleared, unless the poll failed and so cannot show that they have gone.
func (h *heartbeater) update(now time.Time, reason waitError) upgrade.Wait {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	key := keyOf(reason.blockers)
	if key != h.blockerKey || h.since.IsZero() {
		h.blockerKey, h.since = key, now
	}
	h.wait.WaitingFor = reason.waitingFor
	if reason.progress != nil {
		h.wait.Progress = reason.progress
	}
	switch {
	case key == keyOf(h.wait.Blockers) || now.Sub(h.since) >= reason.gracePeriod:
		h.wait.Blockers = reason.blockers
	case !reason.pollFailed:
		h.wait.Blockers = nil
	}
	return h.wait
}

// start sends heartbeats in the background. The context that it returns also ends when the worker stops.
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

// lastWait returns the last heartbeat of an earlier attempt, or else the last wait that was reported to the workflow.
func lastWait(ctx context.Context, call Call) upgrade.Wait {
	var wait upgrade.Wait
	if activity.HasHeartbeatDetails(ctx) && activity.GetHeartbeatDetails(ctx, &wait) == nil {
		return wait
	}
	return call.LastReport
}

// This file decides when an unfinished activity reports to its workflow. Each report adds events to the history.

const (
	// freeReports is how many times a step may report before its reports are spaced out.
	freeReports = 30
	// rewordAfter is how long a step waits before it reports a blocker of which only the message has changed. Some
	// messages contain a figure that never stops changing, so a step spends at most half of freeReports on them.
	rewordAfter = 5 * time.Minute
)

// shouldReport decides whether an unfinished activity returns to its workflow with the current wait. elapsed is how
// long the activity has run.
func shouldReport(call Call, wait upgrade.Wait, alwaysReported bool, elapsed time.Duration) bool {
	last := call.LastReport
	hasNewWait := alwaysReported && wait.WaitingFor != last.WaitingFor
	isReworded := elapsed >= rewordAfter && call.ReportCount < freeReports/2 && !slices.Equal(last.Blockers, wait.Blockers)
	return (hasNewWait || isReworded || isNews(last, wait)) && elapsed >= minReportInterval(call.ReportCount)
}

// isNews reports whether the set of blockers has changed, or a move has advanced by another tenth.
func isNews(last, now upgrade.Wait) bool {
	tenths := func(p *upgrade.Progress) int {
		if p == nil {
			return -1
		}
		return min(9, p.Percent()/10)
	}
	return keyOf(last.Blockers) != keyOf(now.Blockers) || tenths(now.Progress) > tenths(last.Progress)
}

// minReportInterval keeps a step that flaps for days from filling the history. Its heartbeats still show the current
// wait.
func minReportInterval(reportCount int) time.Duration {
	return min(time.Hour, time.Duration(max(0, reportCount-freeReports))*time.Minute)
}

// keyOf identifies a set of blockers by their reasons and subjects, and ignores their wording.
func keyOf(blockers []upgrade.Blocker) string {
	keys := lists.Map(blockers, func(blocker upgrade.Blocker) string { return string(blocker.Reason) + " " + blocker.Subject })
	slices.Sort(keys)
	return strings.Join(keys, ",")
}
