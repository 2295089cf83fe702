// Package model simulates a Redpanda cluster and its Admin API in memory. It shares no code with Decant. Two programs
// run the model: the lab serves it over sockets in real time, and the simulation calls it directly in virtual time.
//
// The model is deterministic: it has no goroutines, locks or clock, and its random choices have a fixed seed. Its caller
// makes one call at a time and advances time with [Model.Step], and the same calls always produce the same state.
//
// The model stores no records. It assumes that producers write to every partition all the time, so a replica that is
// offline even briefly falls behind. It reproduces Redpanda's inconvenient behaviour too. A change of the metadata
// reaches the other brokers later than the controller, health reports are cached, and a decommissioned broker stays a
// member for a few seconds after it has become empty.
package model

import (
	"slices"
	"time"
)

// The delays and timeouts of Redpanda and of its Helm chart.
const (
	bootTime           = 2 * time.Second
	replicationLag     = 3 * time.Second // until a follower applies a controller command
	leaderDrainTime    = 2 * time.Second
	defaultCatchUp     = 5 * time.Second
	heartbeatTimeout   = 5 * time.Second
	removalDelay       = 5 * time.Second
	healthMaxAge       = 10 * time.Second
	shortHealthTimeout = 5 * time.Second // for the routes that stop waiting before a slow refresh of the health report finishes
	balancerPeriod     = 30 * time.Second
	unreadyAfter       = 30 * time.Second // how long three failed readiness probes take
	hookTimeout        = 45 * time.Second
)

// Model is one installation of the chart: its brokers, and the clusters that they have formed. There is normally one
// cluster.
type Model struct {
	// BeforeCommand, if set, is called for each command that the controller has accepted, just before it takes effect.
	BeforeCommand func(Command)

	options Options
	// now is the time since New. Every point in time in this package is such an offset.
	now         time.Duration
	brokers     []*Broker  // running, in order of start
	clusters    []*cluster // in order of creation
	seeds       Seeds
	catchUpTime time.Duration
	lagging     map[string]bool // by pod name
	movesPaused bool
	license     License
}

// New returns an installation with no broker running yet.
func New(options Options) *Model {
	return &Model{options: options, seeds: Seeds{Pods: options.Pods}, catchUpTime: defaultCatchUp, lagging: map[string]bool{}, license: initialLicense}
}

// Step advances the model's time by elapsed. If one event causes another, the second event may not happen until the
// next call.
//
// Replica moves advance by copyTime instead. The two durations differ when the caller speeds up Redpanda's timers but
// not its transfer rates.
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

// Broker returns the running broker that most recently started in a pod, or nil.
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

// The commands that the controller accepts.
const (
	Decommission     Verb = "decommission"
	Recommission     Verb = "recommission"
	EnterMaintenance Verb = "enter maintenance"
	LeaveMaintenance Verb = "leave maintenance"
	Configure        Verb = "configure"
)

// Command is a change that a client, a postStart hook or a preStop hook has requested. Broker is -1 if the change
// applies to the whole cluster.
type Command struct {
	Verb   Verb
	Broker int
}

func (m *Model) notifyBeforeCommand(verb Verb, broker int) {
	if m.BeforeCommand != nil {
		m.BeforeCommand(Command{verb, broker})
	}
}
