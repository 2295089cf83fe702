// Package model is a Redpanda cluster and its Admin API as plain data. The lab serves it over
// sockets in real time, and the simulation calls it in skipped time. It shares no code with the product.
//
// It has no goroutine, lock, clock or chance of its own. Its driver makes one call at a time and
// lets time pass with [Model.Step], and the same calls always leave it in the same state.
//
// It stores no records, but producers are taken to write to every partition all the time, so a
// replica that misses a moment is behind. It gives the awkward answers that Redpanda gives: only
// the controller sees a write at once, health reports are cached, and an emptied broker stays a
// member a little longer.
package model

import (
	"slices"
	"time"
)

// The periods of Redpanda and of its chart.
const (
	bootTime         = 2 * time.Second
	replicationLag   = 3 * time.Second // until a follower applies a controller command
	leaderDrainTime  = 2 * time.Second
	defaultCatchUp   = 5 * time.Second
	heartbeatTimeout = 5 * time.Second
	removalDelay     = 5 * time.Second
	healthMaxAge     = 10 * time.Second
	healthDeadline   = 5 * time.Second // of the routes that do not wait a refresh out
	balancerPeriod   = 30 * time.Second
	unreadyAfter     = 30 * time.Second // three failed probes
	hookTimeout      = 45 * time.Second
)

// Model is one installation of the chart: its brokers, and the cluster or clusters that they have formed.
type Model struct {
	// BeforeCommand, if set, is told of each change that the controller has accepted and is about to make.
	BeforeCommand func(Command)

	options Options
	// now is the time since New, as are all other instants.
	now         time.Duration
	brokers     []*Broker  // running, in order of start
	clusters    []*cluster // in order of founding
	seeds       Seeds
	catchUpTime time.Duration
	lagging     map[string]bool // by pod name
	movesPaused bool
}

// New returns an installation with no broker running yet.
func New(options Options) *Model {
	return &Model{options: options, seeds: Seeds{Pods: options.Pods}, catchUpTime: defaultCatchUp, lagging: map[string]bool{}}
}

// Step lets time pass. A chain of events takes a step for each link. Moves copy for as long as
// copying, which differs from passed where a driver shortens Redpanda's periods but not its rates.
func (m *Model) Step(elapsed, copyTime time.Duration) {
	m.now += elapsed
	for _, b := range slices.Clone(m.brokers) {
		if !b.disk.Intact() {
			b.Kill()
		}
	}
	for _, c := range m.clusters {
		c.step(elapsed, copyTime)
	}
	for _, b := range m.brokers {
		b.boot()
		b.postStart()
		b.runReadinessProbe()
	}
}

// Broker returns the broker that last started in a pod and still runs, or nil.
func (m *Model) Broker(pod string) *Broker {
	for _, b := range slices.Backward(m.brokers) {
		if b.pod == pod {
			return b
		}
	}
	return nil
}

func (m *Model) isAfter24_3() bool { return m.options.Version == Version26_2 }

// Verb is a kind of command.
type Verb string

// The verbs.
const (
	Decommission     Verb = "decommission"
	Recommission     Verb = "recommission"
	EnterMaintenance Verb = "enter maintenance"
	LeaveMaintenance Verb = "leave maintenance"
	Configure        Verb = "configure"
)

// Command is a change that a client or a hook asked for. Broker is noBroker if it is about the whole cluster.
type Command struct {
	Verb   Verb
	Broker int
}

func (m *Model) notifyBeforeCommand(verb Verb, broker int) {
	if m.BeforeCommand != nil {
		m.BeforeCommand(Command{verb, broker})
	}
}
