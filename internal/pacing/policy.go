// Package pacing is the policy of `throttle: auto`. A Monitor turns readings of a cluster into Signals, and Next turns
// those into a rate. Neither does any I/O, or reads a clock.
//
// docs/tasks/throttle.md describes the policy for its users.
package pacing

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

const (
	// Interval is the least time between two changes of the rate.
	Interval = 2 * time.Second

	// startRate is the rate of a first move. minRate is the least by which a move outruns the clients' writes.
	startRate upgrade.Rate = 4 << 20
	minRate   upgrade.Rate = 1 << 20
	maxRate   upgrade.Rate = 1 << 40
	// catchUpFactor is how much faster than the clients' writes a move must be at least, because writes come in bursts.
	catchUpFactor = 1.2

	// fetchBytes is the size of one replica fetch for one partition. A write may have to wait for one such fetch at any
	// rate, so that wait is no reason to slow down. maxFetchWait limits the allowance for it on a slow link.
	fetchBytes   = 1 << 20
	maxFetchWait = 50 * time.Millisecond
	// jitter is the rise in latency that is too small to tell from noise in the worker and the network.
	jitter = 10 * time.Millisecond

	// drainTime is how long the queues get to drain after a cut, before Decant cuts again.
	drainTime = 2 * Interval
	// dwellTime is how long a rate near the one that last did harm must do none, before Decant raises it.
	dwellTime = 3 * Interval
	// unrelatedAfter is how long a symptom must last at the lowest rate to show that the copying does not cause it.
	unrelatedAfter = time.Minute
	// restartAfter is how long a rate stays valid while nothing is being copied. The clients' load may change meanwhile.
	restartAfter = 10 * time.Minute
)

// State is what the policy remembers. It is stored in the cluster's lock, so that it survives a change of worker, and
// so that the moves of one wave share it. Its JSON must stay readable.
type State struct {
	// Rate is Decant's limit for each broker. While Cause is ThrottleLifted, it is the rate to return to.
	Rate   upgrade.Rate          `json:"rate"`
	Cause  upgrade.ThrottleCause `json:"cause"`
	Reason string                `json:"reason"`
	// ChangedAt is when Rate or Cause last changed. ConfirmedAt is a recent time at which a move was running.
	ChangedAt   time.Time `json:"changedAt"`
	ConfirmedAt time.Time `json:"confirmedAt"`
	// Baseline is the latency that the clients have without the copying.
	Baseline upgrade.Duration `json:"baseline,omitempty"`
	// HarmfulRate is the rate at which the clients last began to suffer, or zero if none is known.
	HarmfulRate upgrade.Rate `json:"harmfulRate,omitempty"`
	// Recovering is true from when a broker is seen down until no partition is under-replicated.
	Recovering bool `json:"recovering,omitempty"`
}

// Limit returns the limit that Decant sets on the brokers, or zero for none.
func (s State) Limit() upgrade.Rate {
	if s.Cause == upgrade.ThrottleLifted {
		return 0
	}
	return s.Rate
}

// Signals describe the cluster since the last decision.
type Signals struct {
	At time.Time
	// IsMeasured is true if the fields from Latency to LatestCopyRate are known. They are not in the first seconds of a step.
	IsMeasured bool
	// Latency is the median latency of SlowestBroker, which is the slowest of the brokers that send or receive a copy.
	Latency       observed.Latency
	SlowestBroker int32
	// CopyRate and WriteRate are for the brokers that have the highest: how fast the throttled replicas grow, and how
	// fast clients write to those replicas' leaders.
	CopyRate, WriteRate upgrade.Rate
	// LatestCopyRate is CopyRate for only the time in which Latency was measured.
	LatestCopyRate upgrade.Rate
	// Symptom, unless empty, describes a reason to slow down other than latency, such as a firing gate.
	Symptom string

	DownBrokers     []int32
	UnderReplicated int
	// LimitDelaysRecovery is true if the limit has for some time slowed a copy that an under-replicated partition needs.
	LimitDelaysRecovery bool
	UnderDeadline       bool
	Ceiling             upgrade.Rate
}

// Next returns the state that follows from the signals. It returns an equal state unless something has changed that is
// worth storing.
func Next(s State, signals Signals) State {
	signals.At = signals.At.UTC().Truncate(time.Millisecond) // so that a state equals itself after it has been stored
	if signals.At.Sub(s.ConfirmedAt) > restartAfter {
		s = State{Recovering: s.Recovering}.changedTo(startRate, upgrade.ThrottleStarting, "the move starts gently", signals)
	}
	if signals.At.Sub(s.ConfirmedAt) > restartAfter/2 {
		s.ConfirmedAt = signals.At
	}
	s.Recovering = len(signals.DownBrokers) > 0 || s.Recovering && signals.UnderReplicated > 0
	if reason := s.whyNoLimit(signals); reason != "" {
		return s.changedTo(s.Rate, upgrade.ThrottleLifted, reason, signals)
	}
	switch {
	case s.Cause == upgrade.ThrottleLifted:
		return s.changedTo(s.Rate, upgrade.ThrottleStarting, "the reason for lifting the limit has gone", signals)
	case signals.Ceiling > 0 && s.Rate > signals.Ceiling:
		return s.changedTo(s.Rate, s.Cause, s.Reason, signals)
	case signals.At.Sub(s.ChangedAt) < Interval:
		return s
	}
	s = s.withBaseline(signals)
	if symptom := cmp.Or(signals.Symptom, s.latencySymptom(signals)); symptom != "" {
		return s.cut(symptom, signals)
	}
	return s.raised(signals)
}

func (s State) whyNoLimit(signals Signals) string {
	switch {
	case signals.UnderDeadline:
		return "the cloud limits the time for emptying the node"
	case len(signals.DownBrokers) > 0:
		return fmt.Sprintf("partitions are a copy short, because broker %d is down", signals.DownBrokers[0])
	case s.Recovering, signals.LimitDelaysRecovery:
		return "partitions are a copy short"
	}
	return ""
}

// withBaseline keeps the baseline at the lowest latency that was seen. If latency stays high at the lowest rate, the
// clients' own load or the worker's distance has changed, and that latency becomes the baseline.
func (s State) withBaseline(signals Signals) State {
	latency := upgrade.Duration(signals.Latency.Total())
	isUnrelated := s.Cause == upgrade.ThrottleFloor && signals.At.Sub(s.ChangedAt) >= unrelatedAfter && s.latencySymptom(signals) != ""
	if signals.IsMeasured && latency > 0 && (s.Baseline == 0 || latency < s.Baseline*4/5 || isUnrelated) {
		s.Baseline = latency
	}
	return s
}

// latencyLimit is the median latency above which clients count as suffering.
func (s State) latencyLimit() time.Duration {
	fetchWait := min(maxFetchWait, time.Second*fetchBytes/time.Duration(s.Rate))
	return 2*time.Duration(s.Baseline) + jitter + fetchWait
}

func (s State) latencySymptom(signals Signals) string {
	latency := signals.Latency
	if !signals.IsMeasured || latency.Total() <= s.latencyLimit() {
		return ""
	}
	subject := "broker %d answers in %s"
	if latency.Followers > latency.Response {
		subject = "the followers of broker %d lag by %s"
	}
	return fmt.Sprintf(subject+", against a usual %s", signals.SlowestBroker, rounded(latency.Total()), rounded(time.Duration(s.Baseline)))
}

func rounded(d time.Duration) time.Duration { return max(time.Millisecond, d.Round(time.Millisecond)) }

// floor is the lowest rate at which the move still catches up with the writes.
func (s State) floor(signals Signals) upgrade.Rate {
	if !signals.IsMeasured {
		return s.Rate // without the rate of writes, no lower rate is known to be enough
	}
	return scaled(signals.WriteRate, catchUpFactor) + minRate
}

func (s State) cut(symptom string, signals Signals) State {
	isCutAlready := s.Cause == upgrade.ThrottleLowered || s.Cause == upgrade.ThrottleFloor
	if isCutAlready && signals.At.Sub(s.ChangedAt) < drainTime {
		return s
	}
	// A limit that the copying does not reach has no effect, so the cut starts from the rate of the copying.
	rate, floor := s.Rate, s.floor(signals)
	if copyRate := max(signals.CopyRate, signals.LatestCopyRate); copyRate > 0 {
		rate = max(rate/2, min(rate, copyRate))
	}
	if !isCutAlready {
		s.HarmfulRate = rate
	}
	factor := 0.8
	if isCutAlready || signals.Symptom != "" || signals.Latency.Total() > 3*s.latencyLimit() {
		factor = 0.5
	}
	switch lower := scaled(rate, factor); {
	case !signals.IsMeasured:
		return s.changedTo(max(lower, min(s.Rate, startRate)), upgrade.ThrottleLowered, symptom, signals)
	case lower > floor:
		return s.changedTo(lower, upgrade.ThrottleLowered, symptom, signals)
	case s.Cause == upgrade.ThrottleFloor && floor <= s.Rate && floor > scaled(s.Rate, 0.7):
		return s // the rate of writes varies, and following it closely would change the brokers' settings all the time
	}
	if signals.Symptom == "" && isCutAlready {
		s.HarmfulRate = 0 // no cut has helped, so the earlier rate was not the cause, and says nothing about the next harm
	}
	reason := symptom + ", but at a lower rate the move would hardly advance"
	if signals.WriteRate >= minRate {
		reason = fmt.Sprintf("%s, but at a lower rate the move could not catch up with the clients' writes of %s", symptom, signals.WriteRate)
	}
	return s.changedTo(scaled(floor, 1.1), upgrade.ThrottleFloor, reason, signals)
}

// raised raises the rate if the clients are well and the copying would use more. The steps are small near the rate that
// last did harm, and grow with the distance from it.
func (s State) raised(signals Signals) State {
	if !signals.IsMeasured {
		return s
	}
	rate := s.Rate
	// After a cut, Kafka stops copying for some seconds. Clients that are well in such a pause prove nothing.
	isLimiting := signals.LatestCopyRate >= scaled(s.Rate, 0.7)
	distance := math.Abs(float64(s.Rate-s.HarmfulRate)) / float64(s.Rate)
	mustDwell := distance < 0.12 && signals.At.Sub(s.ChangedAt) < dwellTime
	if isLimiting && !mustDwell && signals.UnderReplicated == 0 {
		rate = scaled(rate, 1+min(0.5, max(0.04, distance/2)))
	}
	switch floor := s.floor(signals); {
	case floor > rate:
		return s.changedTo(scaled(floor, 1.1), upgrade.ThrottleRaised, fmt.Sprintf("the move must outrun the clients' writes of %s", signals.WriteRate), signals)
	case rate == s.Rate && s.Cause != upgrade.ThrottleFloor:
		return s
	}
	return s.changedTo(rate, upgrade.ThrottleRaised, "clients are well", signals)
}

// changedTo sets the rate, or the ceiling if that is lower. It changes nothing if the rate and the cause stay the same.
func (s State) changedTo(rate upgrade.Rate, cause upgrade.ThrottleCause, reason string, signals Signals) State {
	if rate != s.Rate {
		rate = nearestStep(rate)
	}
	if ceiling := signals.Ceiling; ceiling > 0 && rate >= ceiling && cause != upgrade.ThrottleLifted {
		rate = ceiling
		switch {
		case signals.IsMeasured && signals.WriteRate >= ceiling:
			cause, reason = upgrade.ThrottleFloor, fmt.Sprintf("the cluster's own throttle is too low to catch up with the clients' writes of %s", signals.WriteRate)
		case cause != upgrade.ThrottleFloor:
			cause, reason = upgrade.ThrottleCeiling, "the cluster's own throttle is the ceiling"
		}
	}
	if rate != s.Rate || cause != s.Cause {
		s.Rate, s.Cause, s.Reason, s.ChangedAt, s.ConfirmedAt = rate, cause, reason, signals.At, signals.At
	}
	return s
}

// nearestStep rounds a rate to one of a series of rates that are 4 % apart. An adapter records every rate that it has
// set, to tell its own rates from a person's. The series keeps that record short, and a person is unlikely to choose
// one of its rates.
func nearestStep(rate upgrade.Rate) upgrade.Rate {
	const ratio = 1.04
	return upgrade.Rate(math.Pow(ratio, math.Round(math.Log(float64(min(rate, maxRate)))/math.Log(ratio))))
}

func scaled(rate upgrade.Rate, factor float64) upgrade.Rate {
	return upgrade.Rate(float64(rate) * factor)
}
