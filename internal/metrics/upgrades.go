package metrics

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

var (
	workerPolling         = newGauge("decant_worker_polling", "1 if any worker has polled Temporal recently.")
	upgradesListedAt      = newGauge("decant_upgrades_read_timestamp_seconds", "When this worker last listed the upgrades.")
	upgradesByPhase       = newGauge("decant_upgrades", "Upgrades in each phase, among the open upgrades and the newest ended ones.", "phase")
	upgradesUnreadable    = newGauge("decant_upgrades_unread", "Open upgrades whose status could not be read.")
	upgradesBlocked       = newGauge("decant_upgrades_blocked", "Open upgrades that have a blocker with this reason.", "reason")
	longestBlockedSeconds = newGauge("decant_blocked_seconds", "The longest time for which an open upgrade has been continuously blocked for this reason.", "reason")
	bytesLeftToMove       = newGauge("decant_move_left_bytes", "Bytes that the replica moves in progress still have to copy.")
	replicasLeftToMove    = newGauge("decant_move_left_replicas", "Replicas that the moves in progress still have to move.")
	nodesLeftToUpgrade    = newGauge("decant_nodes_left", "Nodes that the open upgrades still have to finish.")
	secondsRemaining      = newGauge("decant_time_remaining_seconds", "The estimated time until the last of the open upgrades ends, if nothing pauses or blocks it.")
	lowestThrottle        = newGauge("decant_move_throttle_bytes_per_second", "The lowest limit for each broker that is in force on a replica move.")
	upgradesByCause       = newGauge("decant_upgrades_throttled", "Open upgrades whose move's throttle has its value for this cause.", "cause")
	slowestResponse       = newGauge("decant_move_response_time_seconds", "The latency that Decant recently saw on the slowest broker of a replica move.")
	secondsUntilDeadline  = newGauge("decant_deadline_left_seconds", "Time until a cloud first removes a machine that an upgrade is still emptying.", "trigger")
	alarms                = newGauge("decant_alarms", "Upgrades that have raised this alarm and have not yet emptied their machine.", "kind")
)

// lostHookAlarmDuration is how long the alarms gauge still counts the hold-lost alarm of an upgrade that has ended.
// That alarm means that a lifecycle hook ended before its node was empty. The upgrade can raise the alarm and end
// between two scrapes, and Prometheus would otherwise never see the alarm.
const lostHookAlarmDuration = time.Hour

// Upgrades has the gauges about upgrades, whose values come from Temporal. A scrape uses the last snapshot, and makes
// no request to Temporal. An "open" upgrade is one that has not ended.
type Upgrades struct {
	clock clock.PassiveClock

	mutex             sync.Mutex
	lastSnapshot      snapshot
	listedAt          time.Time
	lastRefreshFailed bool
}

// Watch reads a new snapshot of the upgrades from source, once every interval, until ctx ends.
func (u *Upgrades) Watch(ctx context.Context, source Source, interval time.Duration, logger *slog.Logger) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { u.refresh(ctx, source, logger) }, interval)
}

func (u *Upgrades) refresh(ctx context.Context, source Source, logger *slog.Logger) {
	latest, err := takeSnapshot(ctx, source)
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if err != nil && !u.lastRefreshFailed && ctx.Err() == nil {
		logger.Warn("Cannot read all the upgrades for the metrics.", "error", err)
	}
	u.lastSnapshot, u.lastRefreshFailed = latest, err != nil
	if latest.upgradesListed {
		u.listedAt = u.clock.Now()
	}
}

func (u *Upgrades) setGauges(set gaugeSetter) {
	u.mutex.Lock()
	s, listedAt := u.lastSnapshot, u.listedAt
	u.mutex.Unlock()
	if !listedAt.IsZero() {
		set(upgradesListedAt, float64(listedAt.UnixMilli())/1000)
	}
	if s.temporalAnswered {
		set(workerPolling, oneIf(s.workerPolling))
	}
	if !s.upgradesListed {
		return
	}
	for _, phase := range phases {
		set(upgradesByPhase, float64(s.countByPhase[phase]), string(phase))
	}
	set(upgradesUnreadable, float64(s.unreadableCount))
	if s.unreadableCount == 0 {
		setRemainingWorkGauges(set, s.openStatuses)
		setTimeRemainingGauge(set, s.openStatuses)
		setThrottleGauges(set, s.openStatuses)
	} else {
		set = withoutHealthyValues(set)
	}
	setThrottleCauseGauges(set, s.openStatuses)
	setBlockerGauges(set, s.openStatuses, u.clock.Now())
	setDeadlineAndAlarmGauges(set, s, u.clock.Now())
}

// withoutHealthyValues returns a setter that skips the values that mean that all is well, such as zero alarms. It is
// used when some upgrades could not be read, because those upgrades may have problems.
func withoutHealthyValues(set gaugeSetter) gaugeSetter {
	return func(gauge *prometheus.Desc, value float64, labels ...string) {
		healthy := 0.0
		if gauge == secondsUntilDeadline {
			healthy = math.Inf(1)
		}
		if value != healthy {
			set(gauge, value, labels...)
		}
	}
}

func setRemainingWorkGauges(set gaugeSetter, open []upgrade.Status) {
	var bytes, replicas, nodes float64
	sizeKnown := true
	for _, status := range open {
		if move := status.Progress; move != nil {
			bytes += float64(move.BytesLeft)
			replicas += float64(move.ReplicasLeft)
			sizeKnown = sizeKnown && (move.BytesTotal > 0 || move.ReplicasLeft == 0)
		}
		summary := status.Summary()
		nodes += float64(summary.NodesTotal - summary.NodesDone)
	}
	if sizeKnown {
		set(bytesLeftToMove, bytes)
	}
	set(replicasLeftToMove, replicas)
	set(nodesLeftToUpgrade, nodes)
}

// setTimeRemainingGauge leaves out the upgrades that have no estimate, so that an upgrade which waits for another's lock
// does not hide the estimate of the upgrade that runs.
func setTimeRemainingGauge(set gaugeSetter, open []upgrade.Status) {
	known, longest := len(open) == 0, 0.0
	for _, status := range open {
		if status.TimeRemaining != nil {
			known, longest = true, max(longest, time.Duration(*status.TimeRemaining).Seconds())
		}
	}
	if known {
		set(secondsRemaining, longest)
	}
}

func setThrottleGauges(set gaugeSetter, open []upgrade.Status) {
	var limits, responseTimes []float64
	for _, status := range open {
		move := status.Progress
		switch {
		case move == nil:
			continue
		case move.Throttle > 0:
			limits = append(limits, float64(move.Throttle))
		case move.ThrottleCause == upgrade.ThrottleLifted:
			limits = append(limits, math.Inf(1))
		}
		if move.ResponseTime > 0 {
			responseTimes = append(responseTimes, time.Duration(move.ResponseTime).Seconds())
		}
	}
	if len(limits) > 0 {
		set(lowestThrottle, slices.Min(limits))
	}
	if len(responseTimes) > 0 {
		set(slowestResponse, slices.Max(responseTimes))
	}
}

func setThrottleCauseGauges(set gaugeSetter, open []upgrade.Status) {
	for _, cause := range throttleCauses {
		var count float64
		for _, status := range open {
			count += oneIf(status.Progress != nil && status.Progress.ThrottleCause == cause)
		}
		set(upgradesByCause, count, string(cause))
	}
}

func setBlockerGauges(set gaugeSetter, open []upgrade.Status, now time.Time) {
	for _, reason := range reasons {
		var count, longest float64
		for _, status := range open {
			if !slices.ContainsFunc(status.Blockers, func(b upgrade.Blocker) bool { return b.Reason == reason }) {
				continue
			}
			count++
			if since, known := status.BlockedSince[reason]; known { // an activity's heartbeat can show a blocker before it is in BlockedSince
				longest = max(longest, now.Sub(since).Seconds())
			}
		}
		set(upgradesBlocked, count, string(reason))
		set(longestBlockedSeconds, longest, string(reason))
	}
}

// setDeadlineAndAlarmGauges sets the gauges about machines that a drain or a lifecycle hook is about to remove. An
// upgrade with such a trigger has only one node. Once that node is handed over, its machine is safe to remove, so the
// deadline and the alarms that remain in the upgrade's status are not counted.
func setDeadlineAndAlarmGauges(set gaugeSetter, s snapshot, now time.Time) {
	firstDeadlines, alarmCounts := map[upgrade.Trigger]time.Time{}, map[upgrade.AlarmKind]float64{}
	for _, at := range s.lostHookAlarmTimes {
		alarmCounts[upgrade.AlarmHoldLost] += oneIf(now.Sub(at) < lostHookAlarmDuration)
	}
	for _, status := range s.openStatuses {
		if len(status.Nodes) > 0 && status.Nodes[0].HandedOver() {
			continue
		}
		if status.Deadline != nil {
			trigger := status.Request.Trigger
			firstDeadlines[trigger] = earlier(firstDeadlines[trigger], status.Deadline.At)
		}
		for _, alarm := range status.Alarms {
			alarmCounts[alarm.Kind]++
		}
	}
	for _, trigger := range triggers {
		set(secondsUntilDeadline, secondsUntil(firstDeadlines[trigger], now), string(trigger))
	}
	for _, kind := range alarmKinds {
		set(alarms, alarmCounts[kind], string(kind))
	}
}

// earlier returns the earlier of two times. Here and in secondsUntil, the zero time stands for "never".
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func secondsUntil(end, now time.Time) float64 {
	if end.IsZero() {
		return math.Inf(1)
	}
	return end.Sub(now).Seconds()
}

// These limit the load that one snapshot puts on Temporal, and how stale its figures can be.
const (
	maxListedUpgrades    = 500
	maxQueriedUpgrades   = 100
	maxConcurrentQueries = 8
	snapshotTimeout      = 30 * time.Second
)

// Source has the methods of starter.Client that the metrics use.
type Source interface {
	CheckWorker(ctx context.Context) error
	// List returns the open upgrades first.
	List(ctx context.Context, limit int) ([]upgrade.Summary, error)
	Status(ctx context.Context, id string) (upgrade.Status, error)
}

// snapshot is the state of the upgrades, as read from Temporal at one time.
type snapshot struct {
	// temporalAnswered is true if Temporal said whether a worker is polling its task queue, and workerPolling is that
	// answer. upgradesListed is true if Temporal also listed the upgrades. The other fields are set only then.
	temporalAnswered, upgradesListed bool
	workerPolling                    bool
	countByPhase                     map[upgrade.Phase]int
	// openStatuses are the statuses of the upgrades that have not ended. unreadableCount counts the open upgrades whose
	// status could not be read.
	openStatuses    []upgrade.Status
	unreadableCount int
	// lostHookAlarmTimes has the time of the hold-lost alarm for each failed or aborted upgrade that raised it.
	lostHookAlarmTimes []time.Time
}

// takeSnapshot reads the upgrades. After an error, it returns what it could read together with the first error.
func takeSnapshot(ctx context.Context, source Source) (s snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	workerErr := source.CheckWorker(ctx)
	if workerErr != nil && !errors.Is(workerErr, starter.ErrNoWorker) {
		return s, workerErr
	}
	s.temporalAnswered, s.workerPolling = true, workerErr == nil
	summaries, err := source.List(ctx, maxListedUpgrades)
	if err != nil {
		return s, err
	}
	summaries = slices.DeleteFunc(summaries, func(summary upgrade.Summary) bool { return summary.Kind == upgrade.KindCleanup })
	s.upgradesListed, s.countByPhase = true, map[upgrade.Phase]int{}

	statuses := make([]*upgrade.Status, len(summaries))
	var queries errgroup.Group
	queries.SetLimit(maxConcurrentQueries)
	for i, summary := range summaries[:min(len(summaries), maxQueriedUpgrades)] {
		if s.workerPolling && !summary.Phase.Ended() { // only a worker can answer a query
			queries.Go(func() error {
				status, err := source.Status(ctx, summary.ID)
				if err == nil {
					statuses[i] = &status
				}
				return err
			})
		}
	}
	err = queries.Wait()
	for i, summary := range summaries {
		s.add(summary, statuses[i])
	}
	return s, cmp.Or(workerErr, err)
}

// add counts one upgrade. status is nil if it was not read. Otherwise add prefers the status to the summary, because
// the summary comes from Temporal's listing, which lags behind.
func (s *snapshot) add(summary upgrade.Summary, status *upgrade.Status) {
	if status != nil {
		summary = status.Summary()
	}
	s.countByPhase[summary.Phase]++
	switch ended := summary.Phase.Ended(); {
	case !ended && status == nil:
		s.unreadableCount++
	case !ended:
		s.openStatuses = append(s.openStatuses, *status)
	case summary.Phase != upgrade.PhaseSucceeded && !summary.HoldLostAt.IsZero():
		s.lostHookAlarmTimes = append(s.lostHookAlarmTimes, summary.HoldLostAt)
	}
}
