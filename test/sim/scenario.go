// Package sim runs Decant's real workflows, activities, planner and adapters against an in-memory Kubernetes cluster,
// cloud and broker cluster. It injects faults, plays the person on call, and has package check verify every write
// against the safety rules. See docs/design/simulation.md.
//
// A run depends only on its Scenario. Random numbers are keyed by strings: the names of faults, the verbs and subjects
// of requests, and the ids of activity attempts. Rewording any of those strings changes what each seed does.
package sim

import (
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

// These names are the same as in the lab.
const (
	// ProviderReplace and ProviderReboot are the providers that a request can name, besides "external".
	ProviderReplace, ProviderReboot = "lab", "lab-reboot"
	// NewVersion is the kubelet version of an upgraded machine.
	NewVersion, oldVersion = "v1.35.0", "v1.34.0"

	namespace, brokerSet, controllerSet = "streaming", "broker", brokers.ControllerSet
	upgradeID                           = "upgrade"
)

// Scenario is the whole input of a run. The same scenario always gives the same run.
type Scenario struct {
	// Seed determines the delays and every other random choice.
	Seed uint64
	Topology
	Request    upgrade.Request
	FaultRates FaultRates
	Incidents  []Incident
	// PollInterval is the worker's poll interval. The default is 20 seconds.
	PollInterval time.Duration
	// NoLateWriteWait sets the worker's lateWriteLimit to zero, so that Decant does not wait for in-flight writes. The
	// effect is the same as if every late write arrived after the limit.
	NoLateWriteWait bool
	// TimeScale multiplies the interval at which the simulated systems advance, and the time until a run counts as
	// hung. A large value keeps the CPU cost of a run of several simulated days low.
	TimeScale int
}

// Topology describes the nodes and the broker cluster at the start of a run. For each ordinal i, the pod broker-i runs
// on the node old-i.
type Topology struct {
	System         brokers.Kind
	Brokers, Racks int
	// SpareNodes is the number of free nodes, which are named new-0 and up. PlainNodes is the number of nodes without
	// brokers in the pool to upgrade, which are named plain-0 and up.
	SpareNodes, PlainNodes int
	NetworkDisks           bool
	// DedicatedNodes keeps brokers and voters off the PlainNodes and the machines that replace those nodes, as the lab
	// does.
	DedicatedNodes bool
	// NoAntiAffinity lets the scheduler put two brokers, or two voters, on one machine.
	NoAntiAffinity bool
	// RackByOrdinal makes a broker derive its rack from its pod's ordinal, instead of from its node's zone.
	RackByOrdinal bool
	// NoPDB leaves the brokers and voters without a PodDisruptionBudget.
	NoPDB bool
	// VoterPlacement says where Kafka's voters run. Separate voters share the nodes of the first three brokers.
	VoterPlacement brokers.VoterPlacement
	Topics         []brokers.Topic
	// Properties are Redpanda's cluster properties.
	Properties map[string]string
	Database   Database
	// CopyRate is the number of bytes per second that a broker can receive.
	CopyRate int64
	// DiskBytes defaults to 100 GiB.
	DiskBytes int64
	// These select the behaviour of a particular version or cloud. OldKubernetes sets
	// kubernetes.Cluster.SkipsPVCRecreation, and CloudDeletesNodes sets cloud.Options.DeletesNodes. The others are
	// described in brokers.Options.
	OldChart, OldRedpanda, NewKafka, OldKubernetes, CloudDeletesNodes bool
}

// Outcome is the result of a run.
type Outcome struct {
	// Status is the upgrade's last status, whether or not the upgrade ended.
	Status     upgrade.Status
	Violations []check.Violation
	// LateWriteLeftovers lists what late writes left behind in a run with NoLateWriteWait. See check.Effect.LateWrite.
	LateWriteLeftovers []string
	// Writes lists Decant's accepted writes in order, such as "delete claim streaming/datadir-broker-0".
	Writes []string
	// Initial and Final are the true state of the world at the start and at the end.
	Initial, Final          check.World
	BytesStored, BytesMoved int64
	// BrokerChangedZone is true if a broker's pod ever had a disk outside the zone in which that pod began.
	BrokerChangedZone bool
	// BlockerReasons lists every reason for which the upgrade was ever blocked.
	BlockerReasons []upgrade.Reason
	// AbortedFor is the blocker reason that made the person abort the upgrade, if any.
	AbortedFor upgrade.Reason
	Faults     []InjectedFault
	Histories  []temporal.History
	Duration   time.Duration
	// Trace has a line for each activity, write, fault and action of the person.
	Trace []string
}

// InjectedFault is a fault that took effect, with the activity that sent the request that it hit. For an incident,
// Activity is the activity that had started last.
type InjectedFault struct {
	Fault    Fault
	Activity string
}
