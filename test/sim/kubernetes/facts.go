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

// Kind is what sort of thing a Fact is.
type Kind string

// The kinds of fact. A request that fails, or that changes nothing, is none.
const (
	ClaimDeleted       Kind = "claim deleted" // the deletion begins, and cannot be taken back
	ClaimChanged       Kind = "claim changed"
	DiskErased         Kind = "disk erased" // By is whoever deleted its claim or its pod, or wiped or destroyed its machine
	PodEvicted         Kind = "pod evicted"
	PodDeleted         Kind = "pod deleted"
	PodForced          Kind = "pod forced" // it had a node, and goes without its kubelet's word
	PodChanged         Kind = "pod changed"
	NodeChanged        Kind = "node changed"
	NodeDeleted        Kind = "node deleted"
	StatefulSetChanged Kind = "StatefulSet changed"
	LockCreated        Kind = "lock created" // any ConfigMap counts as a lock
	LockChanged        Kind = "lock changed"
	LockDeleted        Kind = "lock deleted"
	MachineStopped     Kind = "machine stopped" // it is powered off or rebooted
	MachineDestroyed   Kind = "machine destroyed"
)

// Fact is something that a checker judges. What controllers write of their own, such as a status, is no change in this sense.
type Fact struct {
	Kind Kind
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

func (c *Cluster) tell(fact Fact) {
	if c.Observe != nil {
		fact.By = c.actor
		c.Observe(fact)
	}
}

func deletion(kind Kind, object Object, options metav1.DeleteOptions) Fact {
	fact := Fact{Kind: kind, Before: object}
	if options.Preconditions != nil {
		fact.Preconditions = *options.Preconditions
	}
	return fact
}
