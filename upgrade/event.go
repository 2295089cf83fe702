package upgrade

import "time"

// Action is something that a person or a program did to an upgrade.
type Action struct {
	// Action is ActionStart, or the name of a signal.
	Action string `json:"action"`
	// By names who took the action, if they gave a name. The name is unverified, unless the HTTP API recorded it.
	By string    `json:"by,omitempty"`
	At time.Time `json:"at"`
}

const (
	// ActionStart is the first Action of every upgrade.
	ActionStart = "start"
	// ByUncordon is the Action.By of an action that Decant took because somebody uncordoned the node. It occurs only in
	// an upgrade that a drain triggered.
	ByUncordon = "an uncordon"
)

// Deadline is the time at which something outside Decant, such as a cloud provider, stops waiting for a node.
type Deadline struct {
	At time.Time `json:"at"`
	// Of describes the time limit that ends at At, such as "GKE's limit of 1h0m0s on a drain".
	Of string `json:"of"`
}

// Alarm is a danger to data that Decant cannot avert without a person's help.
type Alarm struct {
	Kind    AlarmKind `json:"kind"`
	Message string    `json:"message"`
	At      time.Time `json:"at"`
}

// AlarmKind is the kind of an Alarm, for programs to match.
type AlarmKind string

// The kinds of alarm.
const (
	// AlarmDeadline means that the node is not expected to be empty by the Deadline.
	AlarmDeadline AlarmKind = "deadline"
	// AlarmHoldFailing means that Decant cannot renew the lifecycle hook that delays the machine's removal, so the hook
	// may expire soon.
	AlarmHoldFailing AlarmKind = "hold-failing"
	// AlarmHoldLost means that the lifecycle hook ended, or the machine disappeared, before the node was empty.
	AlarmHoldLost AlarmKind = "hold-lost"
)

// Event is the content of a notification that Decant posts to a receiver. It is not a Kubernetes Event.
type Event struct {
	// ID is unique to the event, and is the same on every delivery of the event.
	ID   string    `json:"id"`
	Kind EventKind `json:"kind"`
	At   time.Time `json:"at"`
	// Upgrade is the upgrade's id.
	Upgrade string `json:"upgrade"`
	// Sequence is the event's position among the upgrade's events, which may be delivered out of order.
	Sequence int   `json:"sequence"`
	Phase    Phase `json:"phase"`
	// Targets describes the request's nodes: either their names or the selector.
	Targets string `json:"targets"`
	Message string `json:"message"`
	// By names who started the upgrade. In the last event of an aborted upgrade, it names who aborted the upgrade.
	By string `json:"by,omitempty"`
	// Nodes is set for EventMachineReady. It lists the newly drained nodes, whose machines somebody else can now
	// upgrade or remove.
	Nodes    []string  `json:"nodes,omitempty"`
	Blockers []Blocker `json:"blockers,omitempty"`
	Alarm    *Alarm    `json:"alarm,omitempty"`
	Notes    []string  `json:"notes,omitempty"`
}

// EventKind says what happened to cause an Event.
type EventKind string

// The kinds of event.
const (
	EventStarted          EventKind = "started"
	EventBlocked          EventKind = "blocked"
	EventAwaitingApproval EventKind = "awaiting-approval"
	EventMachineReady     EventKind = "machine-ready" // a drained machine is ready for you to upgrade
	EventAlarm            EventKind = "alarm"
	EventEnded            EventKind = "ended"
)
