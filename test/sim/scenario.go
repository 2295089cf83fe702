// Package sim runs Decant's real workflows, activities, planner and adapters against a world in memory,
// under faults, and has every effect judged by the safety rules. See docs/simulation.md.
package sim

import (
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

// The names are those of the lab.
const (
	// ProviderReplace and ProviderReboot are what a request may name beside external.
	ProviderReplace, ProviderReboot = "lab", "lab-reboot"
	// NewVersion is the kubelet's on an upgraded machine.
	NewVersion, oldVersion = "v1.35.0", "v1.34.0"

	namespace, brokerSet, controllerSet = "streaming", "broker", brokers.ControllerSet
	upgradeID                           = "upgrade"
)

// Scenario is all that decides a run.
type Scenario struct {
	// Seed decides the delays, and whatever else is left to chance.
	Seed uint64
	Topology
	Request    upgrade.Request
	FaultRates FaultRates
	Incidents  []Incident
	// PollInterval is the worker's. The default is 20 seconds.
	PollInterval time.Duration
	// NoLateWriteWait has the worker outwait no write, which is as if each came later than its lateWriteLimit.
	NoLateWriteWait bool
	// TimeScale stretches the world's steps and people's patience, for a run of days.
	TimeScale int
}

// Topology is the world at the start. Pod broker-i runs on node old-i, and plain-i and new-i are the plain and the spare nodes.
type Topology struct {
	System                 brokers.Kind
	Brokers, Racks         int
	SpareNodes, PlainNodes int
	NetworkDisks           bool
	// DedicatedNodes keeps brokers and voters off the plain nodes and their replacements, as the lab does.
	DedicatedNodes bool
	// NoAntiAffinity lets the scheduler put two brokers, or two voters, on one machine.
	NoAntiAffinity bool
	// NoPDB leaves the brokers and voters without a disruption budget.
	NoPDB bool
	// VoterPlacement puts Kafka's voters outside, beside the first three brokers, or into them.
	VoterPlacement brokers.VoterPlacement
	Topics         []brokers.Topic
	// Properties are the cluster properties that Redpanda has been given.
	Properties map[string]string
	Database   Database
	// CopyRate is the bytes per second that a broker can take in.
	CopyRate int64
	// DiskBytes defaults to 100 GiB.
	DiskBytes int64
	// OldChart, OldRedpanda, NewKafka, OldKubernetes and CloudDeletesNodes switch on the quirks of the packages brokers, kubernetes and cloud.
	OldChart, OldRedpanda, NewKafka, OldKubernetes, CloudDeletesNodes bool
}

// Outcome is what came of a run.
type Outcome struct {
	// Status is the last one, whether or not the upgrade ended.
	Status     upgrade.Status
	Violations []check.Violation
	// LateWriteLeftovers are what late writes left behind in a hasty run. See check.Effect.
	LateWriteLeftovers []string
	// Writes are those of Decant's that were accepted, in order, such as "delete claim streaming/datadir-broker-0".
	Writes []string
	// Initial and Last are the truth at the start and at the end.
	Initial, Final          check.World
	BytesStored, BytesMoved int64
	// BlockerReasons are the reasons for which it was ever blocked, and AbortedFor the one for which a person aborted it, if any.
	BlockerReasons []upgrade.Reason
	AbortedFor     upgrade.Reason
	Faults         []InjectedFault
	Histories      []temporal.History
	Duration       time.Duration
	// Trace has a line for each step, write, fault and act of a person.
	Trace []string
}

// InjectedFault is a fault that took effect, and the activity during which it did.
type InjectedFault struct {
	Fault    Fault
	Activity string
}
