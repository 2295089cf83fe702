package kubernetes

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/wire"
)

// Actor is who brought a Fact about.
type Actor string

// The actors.
const (
	Decant     Actor = "Decant"     // through Client, or through As
	Person     Actor = "a person"   // through a control, which also stands for a fault
	Controller Actor = "Kubernetes" // in a Step
)

// ChangeKind is what sort of thing a Fact is.
type ChangeKind string

// The kinds of fact. A request that fails, or that changes nothing, is none.
const (
	PVCDeleted         ChangeKind = "claim deleted" // the deletion begins, and cannot be taken back
	PVCChanged         ChangeKind = "claim changed"
	DiskErased         ChangeKind = "disk erased" // By is whoever deleted its claim or its pod, or wiped or destroyed its machine
	PodEvicted         ChangeKind = "pod evicted"
	PodDeleted         ChangeKind = "pod deleted"
	PodForced          ChangeKind = "pod forced" // it had a node, and goes without its kubelet's word
	PodChanged         ChangeKind = "pod changed"
	NodeChanged        ChangeKind = "node changed"
	NodeDeleted        ChangeKind = "node deleted"
	StatefulSetChanged ChangeKind = "StatefulSet changed"
	LockCreated        ChangeKind = "lock created" // any ConfigMap counts as a lock
	LockChanged        ChangeKind = "lock changed"
	LockDeleted        ChangeKind = "lock deleted"
	MachineStopped     ChangeKind = "machine stopped" // it is powered off or rebooted
	MachineDestroyed   ChangeKind = "machine destroyed"
)

// Change is something that a checker judges. What controllers write of their own, such as a status, is no change in this sense.
type Change struct {
	Kind ChangeKind
	By   Actor
	// Before is nil for a creation, and After for a deletion. Both are nil for a disk or a machine.
	Before, After Object
	// Preconditions are those of a deletion or an eviction. They have held.
	Preconditions metav1.Preconditions
	// Disk is the one that is erased, or the one behind the claim that is deleted, if there is one.
	Disk    *wire.Disk
	Machine *Machine
}

// As puts whatever act does down to an actor, as a cloud does with Decant's orders.
func (c *Cluster) As(actor Actor, act func()) {
	defer func(before Actor) { c.actor = before }(c.actor)
	c.actor = actor
	act()
}

func (c *Cluster) announce(change Change) {
	if c.BeforeChange != nil {
		change.By = c.actor
		c.BeforeChange(change)
	}
}

func deletionChange(kind ChangeKind, object Object, options metav1.DeleteOptions) Change {
	change := Change{Kind: kind, Before: object}
	if options.Preconditions != nil {
		change.Preconditions = *options.Preconditions
	}
	return change
}
