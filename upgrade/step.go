package upgrade

import (
	"cmp"
	"time"
)

// Step is one step of the upgrade procedure. Its value is recorded in histories, and appears in the status's JSON, in
// metrics and in traces, so the value never changes. Text for people uses Label.
type Step string

// The steps of a node, in order. Where a constant's name differs from the step's label, a comment says what the step
// does.
const (
	StepInspect        Step = "inspect"
	StepAddMachine     Step = "add the new machine"
	StepCordon         Step = "cordon"
	StepMakeRoom       Step = "make room" // adds surge brokers, so that the replicas have somewhere to go
	StepDecommission   Step = "decommission"
	StepMove           Step = "wait for partition movement"
	StepTurn           Step = "wait for its turn" // waits until the node may go out of service
	StepDeleteClaims   Step = "delete PVC"
	StepDrain          Step = "drain"
	StepStop           Step = "stop, keeping the disk"
	StepUpgradeMachine Step = "upgrade the machine"
	StepUncordon       Step = "uncordon"
	StepWaitHealthy    Step = "wait until healthy"
)

// The steps that run after a cluster's nodes have been upgraded, or in a rollback.
const (
	StepHandBack       Step = "hand replicas back" // restores the replica placement
	StepRemoveSurge    Step = "remove surge brokers"
	StepReturnMachines Step = "return machines"   // removes the new machines that are not needed
	StepRecall         Step = "call off the move" // recommissions the broker, and cancels its moves
)

var stepLabels = map[Step]string{
	StepInspect:        "inspect",
	StepAddMachine:     "add the new machine",
	StepCordon:         "cordon",
	StepMakeRoom:       "make room for the replicas",
	StepDecommission:   "decommission",
	StepMove:           "wait for partition movement",
	StepTurn:           "wait for the node's turn",
	StepDeleteClaims:   "delete PVC",
	StepDrain:          "drain",
	StepStop:           "stop pods, keeping disks",
	StepUpgradeMachine: "upgrade the machine",
	StepUncordon:       "uncordon",
	StepWaitHealthy:    "wait until healthy",
	StepHandBack:       "restore replica placement",
	StepRemoveSurge:    "remove surge brokers",
	StepReturnMachines: "remove surplus machines",
	StepRecall:         "cancel the move",
}

// Label returns the name under which people see the step. The wording may change in any release.
func (s Step) Label() string { return cmp.Or(stepLabels[s], string(s)) }

// StepRecord says when a step ran.
type StepRecord struct {
	Step       Step      `json:"step"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// Interrupted is true if an abort stopped the step before it had finished.
	Interrupted bool `json:"interrupted,omitempty"`
	// Waited is how long blockers and pauses held the step up. Copying is how long the step waited for replica moves,
	// and Copied is the size of those moves. A wait or a move counts once it has ended.
	Waited  Duration `json:"waited,omitempty"`
	Copying Duration `json:"copying,omitempty"`
	Copied  Bytes    `json:"copied,omitempty"`
	// RampUp is the part of Copying that the gentle start of `throttle: auto` added.
	RampUp Duration `json:"rampUp,omitempty"`
}
