package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/pacing"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

const (
	// probesPerPoll is how often each broker is probed in the pause between two polls.
	probesPerPoll = 8
	// signalTimeout is how long a signal may take before it counts as not answering.
	signalTimeout = 3 * time.Second
	// slowSignalInterval is the time between two readings of the gates and of the consumer groups. Both change slowly, and
	// cost more to read than the other signals. Each may take this long to answer.
	slowSignalInterval = 10 * time.Second
)

// errNotMoving keeps a Pacer from setting a limit.
var errNotMoving = errors.New("the step's move has not begun")

// AutoThrottle is what `throttle: auto` needs to know about the upgrade.
type AutoThrottle struct {
	// Gates name the gates in the worker's configuration that slow a move while they fire.
	Gates []string `json:"gates,omitempty"`
	// UnderDeadline is true if a cloud will remove the node at a deadline, whether or not the node is empty.
	UnderDeadline bool `json:"underDeadline,omitempty"`
}

// throttler applies a request's throttle during one activity. Under `throttle: auto` it reads the signals, asks package
// pacing for the rate, and sets that rate.
type throttler struct {
	a        *Activities
	throttle upgrade.Rate
	auto     AutoThrottle
	wave     []model.WaveMember
	// isMoving is true once the step has waited for a move. Until then it may be paused or blocked, and any move is
	// somebody else's, so the step must set no limit, and must not change even the lock.
	isMoving bool

	monitor   pacing.Monitor
	consumers pacing.Consumers
	state     pacing.State
	load      observed.Load
	latency   time.Duration
	// paceErr is why the brokers may not have the limit in state. They then still have limitBefore.
	paceErr     error
	limitBefore upgrade.Rate
	// slowSymptom is what the gates and the consumer groups last showed, at slowReadAt.
	slowSymptom string
	// waveHasDeadline is true if a cloud has begun to remove one of the wave's nodes since the upgrade started.
	waveHasDeadline              bool
	slowReadAt, loadAt, probedAt time.Time
	trace                        []model.ThrottleSample
}

// pollMove is like pollCluster, but for a step that starts or awaits a move. onePoll gets the options with the throttle
// that is now due. If onePoll waits, pollMove adds the throttle to the wait's progress.
func pollMove[T any](
	ctx context.Context, a *Activities, call Call, ref model.ClusterRef, move BrokerMove, onePoll func(context.Context, session, system.MoveOptions) (T, error),
) (Outcome[T], error) {
	key := throttlerKey{call.Owner, ref, move.Member.Pod, call.ReportCount}
	t := cmp.Or(a.throttlers.take(key, a.Clock.Now()), &throttler{a: a})
	t.throttle, t.auto, t.wave, t.trace = move.Throttle, move.Auto, call.WaveMembers, nil
	outcome, err := pollCluster(ctx, a, call, ref, func(ctx context.Context, s session) (value T, err error) {
		options := move.moveOptions(s)
		pacer, isPaced := s.Cluster.(system.Pacer)
		if isPaced = isPaced && move.Throttle == upgrade.ThrottleAuto; isPaced {
			if err := t.pace(ctx, s, pacer); err != nil {
				return value, err
			}
			options.IsPaced, options.Throttle = true, t.state.Limit()
		}
		value, err = onePoll(ctx, s, options)
		wait, isWait := errors.AsType[waitError](err)
		if !isWait || wait.progress == nil {
			return value, err
		}
		t.isMoving = true
		t.show(wait.progress)
		if isPaced {
			wait.duringPause = func(ctx context.Context, until time.Time) { t.probe(ctx, pacer, until) }
		}
		return value, s.watchingMoveEnds(wait)
	})
	if len(t.trace) > 0 {
		outcome.Throttle = model.ThrottleTrace{Cluster: ref.String(), Samples: t.trace}
	}
	if key.reportCount++; err == nil && !outcome.Done {
		a.throttlers.put(key, t, a.Clock.Now())
	}
	return outcome, err
}

// pace updates t.state, and the limit on the brokers. A failure to read or to change the cluster is not an error here.
// The move must go on, and its own requests show whether the cluster is unreachable. The status shows the failure.
func (t *throttler) pace(ctx context.Context, s session, pacer system.Pacer) error {
	var stored pacing.State
	if err := s.lock.Recorded(kube.ThrottleAnnotation, &stored); err != nil {
		return err
	}
	if !stored.ChangedAt.Before(t.state.ChangedAt) {
		t.state = stored
	}
	if t.a.Clock.Since(t.loadAt) < pacing.Interval*3/4 {
		return nil
	}
	t.loadAt = t.a.Clock.Now()
	t.readSlowSignals(ctx, s)
	if t.paceErr == nil {
		t.limitBefore = t.state.Limit()
	}
	var isDecided bool
	var recordErr error
	decide := func(signals pacing.Signals) {
		signals.UnderDeadline, signals.Symptom = t.auto.UnderDeadline || t.waveHasDeadline, cmp.Or(signals.Symptom, t.slowSymptom)
		t.latency, isDecided = cmp.Or(signals.Latency.Total(), t.latency), true
		if t.state = pacing.Next(t.state, signals); t.state != stored && t.isMoving && len(t.load.Probes) > 0 {
			recordErr = s.lock.Record(ctx, kube.ThrottleAnnotation, t.state)
		}
	}
	t.paceErr = pacer.Pace(ctx, s.lock, func(load observed.Load) (upgrade.Rate, error) {
		t.load = load
		t.monitor.AddLoad(t.a.Clock.Now(), load)
		decide(t.monitor.TakeSignals(t.a.Clock.Now()))
		if !t.isMoving && t.state.Limit() > 0 {
			return 0, errNotMoving
		}
		return t.state.Limit(), recordErr
	})
	if errors.Is(t.paceErr, errNotMoving) {
		t.paceErr = nil
	}
	if !isDecided {
		signals := t.monitor.TakeSignals(t.a.Clock.Now())
		signals.Symptom = "the cluster does not report its load"
		decide(signals)
	}
	return recordErr
}

// readSlowSignals reads the clouds' deadlines, the gates and the consumer groups when that is due.
func (t *throttler) readSlowSignals(ctx context.Context, s session) {
	if t.a.Clock.Since(t.slowReadAt) < slowSignalInterval || len(t.load.Probes) == 0 {
		return
	}
	t.waveHasDeadline = slices.ContainsFunc(t.wave, func(member model.WaveMember) bool { return t.a.hasDeadline(ctx, member.Node) })
	if t.slowSymptom = t.gateSymptom(ctx); t.slowSymptom == "" {
		t.slowSymptom = t.consumerSymptom(ctx, s)
	}
	t.slowReadAt = t.a.Clock.Now()
}

func (t *throttler) gateSymptom(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, slowSignalInterval)
	defer cancel()
	for _, name := range t.auto.Gates {
		if blocker, isClosed := t.a.blockerFromAlerts(ctx, name); isClosed {
			return fmt.Sprintf("%s is closed: %.200s", blocker.Subject, blocker.Message)
		}
	}
	return ""
}

func (t *throttler) consumerSymptom(ctx context.Context, s session) string {
	reader, hasGroups := s.Cluster.(system.ConsumerGroupReader)
	if !hasGroups {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, slowSignalInterval)
	defer cancel()
	groups, _, err := reader.ConsumerGroups(ctx)
	if err != nil {
		return "the cluster does not report its consumer groups"
	}
	return t.consumers.Symptom(t.a.Clock.Now(), groups)
}

// hasDeadline reports whether a lifecycle hook, or a drain with a time limit, has triggered an upgrade of a node. Such
// an upgrade may be waiting for this upgrade's lock. If that cannot be read, the clients come first.
func (a *Activities) hasDeadline(ctx context.Context, nodeName string) bool {
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	isTriggeredBy := func(trigger upgrade.Trigger) bool {
		described, _ := describeWorkflow(ctx, upgrade.TriggeredID(trigger, nodeName), "")
		return isRunning(described)
	}
	if !isTriggeredBy(upgrade.TriggerDrain) {
		return isTriggeredBy(upgrade.TriggerHold)
	}
	node, _ := a.Kube.Node(ctx, nodeName)
	return node != nil && provider.DrainDeadline(node, a.Clock.Now(), a.DrainLimit) != nil || isTriggeredBy(upgrade.TriggerHold)
}

// probe measures the brokers' latency at even intervals until the given time. The copying comes in bursts, which a
// single probe would hit or miss by chance.
func (t *throttler) probe(ctx context.Context, pacer system.Pacer, until time.Time) {
	interval := max(t.a.PollInterval, pacing.Interval) / probesPerPoll
	for len(t.load.Probes) > 0 {
		due := laterOf(t.a.Clock.Now(), t.probedAt.Add(interval))
		if !due.Before(until.Add(-shortestPause / 2)) {
			return
		}
		select {
		case <-t.a.Clock.After(due.Sub(t.a.Clock.Now())):
			t.probedAt = t.a.Clock.Now()
			t.probeOnce(ctx, pacer)
		case <-ctx.Done():
			return
		}
	}
}

func (t *throttler) probeOnce(ctx context.Context, pacer system.Pacer) {
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	latencies, errs := make([]observed.Latency, len(t.load.Probes)), make([]error, len(t.load.Probes))
	var group sync.WaitGroup
	for i, probe := range t.load.Probes {
		group.Go(func() { latencies[i], errs[i] = pacer.Probe(ctx, probe) })
	}
	group.Wait()
	for i, probe := range t.load.Probes {
		t.monitor.AddProbe(t.probedAt, probe.Broker, latencies[i], errs[i])
	}
}

// show adds the throttle in force to a move's progress, and to the trace for the report.
func (t *throttler) show(progress *upgrade.Progress) {
	var whileLifted upgrade.Rate
	if t.load.CeilingAlwaysApplies {
		whileLifted = t.load.Ceiling
	}
	rate, cause, reason := cmp.Or(t.state.Limit(), whileLifted), t.state.Cause, t.state.Reason
	switch {
	case t.throttle > 0:
		rate, cause, reason = t.throttle, upgrade.ThrottleFixed, "the request gives this rate"
	case cause == "":
		return
	case t.load.LeftAlone != "":
		rate, cause, reason = t.load.LeftAloneRate, upgrade.ThrottleFixed, t.load.LeftAlone
	case t.paceErr != nil && t.limitBefore != t.state.Limit():
		rate, reason = cmp.Or(t.limitBefore, whileLifted), fmt.Sprintf("%s, but Decant could not change the limit: %.200s", reason, t.paceErr)
	}
	progress.Throttle, progress.ThrottleCause, progress.ThrottleReason = upgrade.Bytes(rate), cause, reason
	progress.ResponseTime = upgrade.Duration(t.latency.Round(100 * time.Microsecond))
	sample := model.ThrottleSample{Throttle: progress.Throttle, Cause: cause, Reason: reason, ResponseTime: progress.ResponseTime}
	if last := len(t.trace) - 1; last < 0 || t.trace[last].Throttle != sample.Throttle || t.trace[last].Cause != cause || t.trace[last].ResponseTime != sample.ResponseTime {
		sample.At = t.a.Clock.Now().UTC().Truncate(time.Millisecond)
		t.trace = pacing.AddSample(t.trace, sample)
	}
}
