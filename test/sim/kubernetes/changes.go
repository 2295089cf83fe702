package kubernetes

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/wire"
)

// Actor is who caused a Change.
type Actor string

// The actors.
const (
	Decant     Actor = "Decant"     // through Client, or through As
	Person     Actor = "a person"   // through any other method, including those that inject faults
	Controller Actor = "Kubernetes" // in a Step
)

// ChangeKind is the kind of a Change.
type ChangeKind string

// The kinds of change. A request that fails, or that changes nothing, produces no Change.
const (
	PVCDeleted         ChangeKind = "PVC deleted" // the deletion has begun, and cannot be undone
	PVCChanged         ChangeKind = "PVC changed"
	DiskErased         ChangeKind = "disk erased" // By is whoever deleted the disk's PVC or pod, or wiped or destroyed its machine
	PodEvicted         ChangeKind = "pod evicted"
	PodDeleted         ChangeKind = "pod deleted"
	PodForceDeleted    ChangeKind = "pod forced" // a scheduled pod is removed without waiting for its kubelet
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

// Change is an event that matters to a checker. Routine writes by controllers, such as status updates, are not
// reported.
type Change struct {
	Kind ChangeKind
	By   Actor
	// Before is nil for a creation, and After for a deletion. Both are nil for a disk or a machine.
	Before, After Object
	// Preconditions are the preconditions of a deletion or an eviction. They have already been met.
	Preconditions metav1.Preconditions
	// Disk is the erased disk, or the disk behind the deleted PVC if it has one.
	Disk    *wire.Disk
	Machine *Machine
}

// As attributes everything that act does to an actor. The cloud uses it for the operations that Decant requested.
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
