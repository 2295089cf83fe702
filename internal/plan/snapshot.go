package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Snapshot is everything that a decision reads.
type Snapshot struct {
	Objects
	Clusters []*Found
	// Locks maps a node's name, or a cluster's namespace/name, to the other upgrade that holds it.
	Locks map[string]string
	// Surged maps a StatefulSet's namespace/name to the brokers that this upgrade has added to it.
	Surged map[string]int
	// PoolMarks maps a KafkaNodePool's namespace/name to what this upgrade has asked of it.
	PoolMarks map[string]PoolMark
	// Waiting are the nodes that this upgrade has yet to finish.
	Waiting map[string]bool
	// Stopped are the nodes on which this upgrade has come as far as stopping the members.
	Stopped map[string]bool
	// Retiring are the StatefulSets, as namespace/name, whose brokers give way to those of another.
	Retiring []string
	// Rebuilds are what people have asked for, and Testimony is, by node, the word on the machines of those that are down.
	Rebuilds  Rebuilds
	Testimony map[string]Testimony
	// Lost names the nodes that are only stand-ins.
	Lost []string
	// Interrupted is set while a node is decided out of turn.
	Interrupted    *Interruption
	Rivals         Rivals
	Pace           Pace
	MachineAction  MachineAction
	MinFreePercent int
	// HasWitness is true if some provider can say of a machine that somebody else has removed that it is gone.
	HasWitness bool
	// Recognizes reports whether a pod is, or looks like, a broker or a voter. Without it, any StatefulSet's may be.
	Recognizes func(*corev1.Pod) bool
	// EarlierDefaults is true in a run that began before plans named other workloads' data. There every emptyDir
	// on disk blocks, the data of DaemonSet and static pods does not, and no other workload's PVC is deleted.
	EarlierDefaults bool
}

// MachineAction is what a provider does to a drained machine.
type MachineAction string

// The actions.
const (
	MachineExternal MachineAction = "external"
	MachineReplace  MachineAction = "replace"
	MachineReboot   MachineAction = "reboot"
)

// InProgress words the refusal of a node or cluster that another upgrade holds.
func InProgress(subject, holder string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonInProgress, Subject: subject, Upgrade: holder,
		Message: "it is held by upgrade " + holder,
		Fix:     fmt.Sprintf("`decant status %s` shows whether it still runs. If it does, wait for it, or abort it. If it has ended, run `decant cleanup %[1]s`.", upgrade.ShellWord(holder)),
	}
}
