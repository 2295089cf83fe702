package kubernetes

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/wire"
)

// Actor is who caused a Change.
type Actor string

// The actors.
const (
	Decant     Actor = "Decant"     // a request through Cluster.Client, or a call wrapped in Cluster.As
	Person     Actor = "a person"   // a direct call of a method of Cluster, including those that inject faults
	Controller Actor = "Kubernetes" // a controller or a kubelet, during Cluster.Step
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
	MachineStopped     ChangeKind = "machine stopped" // the machine is powered off or rebooted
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

// As calls act, and attributes every Change that act causes to an actor. Package cloud uses it for the operations that
// Decant requested.
func (c *Cluster) As(actor Actor, act func()) {
	defer func(before Actor) { c.actor = before }(c.actor)
	c.actor = actor
	act()
}

// announce passes to BeforeChange a change that is about to take effect.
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
