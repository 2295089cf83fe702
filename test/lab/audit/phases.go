package audit

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Phase is what a cluster is doing at some time.
type Phase string

// The phases. If several apply, the first in this list counts.
const (
	Starting     Phase = "starting"     // the process of a broker or voter has started, and its pod is not ready yet
	LeaderChange Phase = "leaderChange" // a partition's leader changes
	Moving       Phase = "moving"       // a running broker has a replica that is not in sync, and so copies data
	BrokerDown   Phase = "brokerDown"   // a broker that has replicas is not running
	Idle         Phase = "idle"
)

// leaderChangeEffect is how long a change of leader counts for after it was seen. A follower that asks the new leader
// too early waits for replica.fetch.backoff.ms, and a client for at most retry.backoff.max.ms. Both default to 1 s.
const leaderChangeEffect = time.Second

// interval includes from, and excludes to.
type interval struct{ from, to time.Time }

func (i interval) contains(t time.Time) bool { return !t.Before(i.from) && t.Before(i.to) }

// Timeline has the intervals in which each phase other than Idle applied. The intervals of one phase do not overlap.
type Timeline map[Phase][]interval

// PhaseAt returns the phase that counts at a time.
func (t Timeline) PhaseAt(at time.Time) Phase {
	for _, phase := range []Phase{Starting, LeaderChange, Moving, BrokerDown} {
		if slices.ContainsFunc(t[phase], func(i interval) bool { return i.contains(at) }) {
			return phase
		}
	}
	return Idle
}

// add records an interval, which ends no earlier than the others of its phase.
func (t Timeline) add(phase Phase, added interval) {
	intervals := t[phase]
	for len(intervals) > 0 && !intervals[len(intervals)-1].to.Before(added.from) {
		if last := intervals[len(intervals)-1]; last.from.Before(added.from) {
			added.from = last.from
		}
		intervals = intervals[:len(intervals)-1]
	}
	t[phase] = append(intervals, added)
}

// phaseTracker builds a Timeline from snapshots and from the starts of pods. It does no I/O.
type phaseTracker struct {
	mu            sync.Mutex
	timeline      Timeline
	startingSince map[string]time.Time // by pod
	previous      Snapshot
	previousAt    time.Time
}

func newPhaseTracker() *phaseTracker {
	return &phaseTracker{timeline: Timeline{}, startingSince: map[string]time.Time{}}
}

func (p *phaseTracker) beginStart(pod string, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startingSince[pod] = now
}

// endStart records that a pod is ready or has stopped.
func (p *phaseTracker) endStart(pod string, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if since, starting := p.startingSince[pod]; starting {
		p.timeline.add(Starting, interval{since, now})
		delete(p.startingSince, pod)
	}
}

// observe records a snapshot. The time since the previous snapshot gets the phases of both, because the change between
// them may have come at any moment.
func (p *phaseTracker) observe(snapshot Snapshot, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.previousAt.IsZero() {
		for _, phase := range slices.Concat(replicaPhases(p.previous), replicaPhases(snapshot)) {
			p.timeline.add(phase, interval{p.previousAt, now})
		}
		if leaderChanged(p.previous, snapshot) {
			// Begin earlier still, for the writes that were in flight.
			p.timeline.add(LeaderChange, interval{p.previousAt.Add(-observeInterval), now.Add(leaderChangeEffect)})
		}
	}
	p.previous, p.previousAt = snapshot, now
}

// current returns a copy of the timeline, in which whatever is in progress lasts until now.
func (p *phaseTracker) current(now time.Time) Timeline {
	p.mu.Lock()
	defer p.mu.Unlock()
	timeline := Timeline{}
	for phase, intervals := range p.timeline {
		timeline[phase] = slices.Clone(intervals)
	}
	for _, since := range p.startingSince {
		timeline.add(Starting, interval{since, now})
	}
	for _, phase := range replicaPhases(p.previous) {
		timeline.add(phase, interval{p.previousAt, now})
	}
	return timeline
}

// replicaPhases returns the phases that the replicas that are not in sync imply.
func replicaPhases(snapshot Snapshot) []Phase {
	phases := map[Phase]bool{}
	for broker, partitions := range snapshot.Replicas {
		switch {
		case !slices.Contains(snapshot.Brokers, broker):
			phases[BrokerDown] = true
		case slices.ContainsFunc(partitions, func(name string) bool { return !slices.Contains(snapshot.Partitions[name].InSync, broker) }):
			phases[Moving] = true
		}
	}
	return slices.Collect(maps.Keys(phases))
}

func leaderChanged(before, after Snapshot) bool {
	for name, state := range after.Partitions {
		if earlier, existed := before.Partitions[name]; existed && earlier.Leader != state.Leader {
			return true
		}
	}
	return false
}

// Timeline returns the cluster's phases so far.
func (a *Auditor) Timeline() Timeline { return a.phases.current(time.Now()) }

// PodReady notifies the auditor that the pod of a broker or voter has passed its readiness probe.
func (a *Auditor) PodReady(pod string) { a.phases.endStart(pod, time.Now()) }
