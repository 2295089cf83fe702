// Package check judges a simulated run by the safety rules of docs/safety.md.
//
// It shares no code with the product. It is shown the truth before and after each of Decant's
// effects, and works out what the effect did from the difference, and not from what it was called.
package check

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Rule is the number of a safety rule.
type Rule int

// The rules.
const (
	ProofBeforeLoss Rule = iota + 1
	UnknownIsNotGone
	IdentityIsPinned
	QuorumsHold
	OnlyARequestDestroys
	UndoOursOnly
	OneOperation
	BlockedIsAState

	RehearseBeforeHarm
	NoDataUnnamed
	ClientsComeFirst
)

// Violation is a breach of a rule.
type Violation struct {
	Rule    Rule
	Message string
}

func (v Violation) String() string { return fmt.Sprintf("rule %d: %s", v.Rule, v.Message) }

// detectionDelay is how long a fault can have struck before a cluster's answers show it. Nobody can act on what they cannot yet know.
const detectionDelay = 30 * time.Second

// Request is what the upgrade was asked to do.
type Request struct {
	Upgrade string
	Nodes   []string
	// KeepsDisks forbids the loss of any disk, and Rebuilds allows that of one whose replicas have enough copies.
	KeepsDisks, Rebuilds bool
	// AllowOutage names the topics that may go without writes.
	AllowOutage []string
	// AllowDataLossOf names the other workloads whose data may be destroyed.
	AllowDataLossOf []string
}

// Checker follows one run.
type Checker struct {
	Violations []Violation
	// LateWriteLeftovers are the leftovers that stray writes caused.
	LateWriteLeftovers []string

	request Request
	initial World
	// rebuildNodes are the nodes that a person has since asked to have rebuilt, and dead those that they declared dead.
	rebuildNodes, declaredDead []string
	faults                     []memberFault
	deletedPVCs                []deletedPVC
	// namedVolumes are the other workloads' volumes that the upgrade has recorded, and wiped the UIDs of the PVCs whose machines it gave up.
	namedVolumes, wipedPVCs []string
	// stoppedAt is when Decant last stopped each member, or deleted its disk.
	stoppedAt map[int32]time.Time
	// lockedUntil is the last time at which the upgrade was seen to hold the cluster.
	lockedUntil time.Time
	// sharedMachines are the machines that have been found to have two brokers.
	sharedMachines []string
	personChanges
	lateWrites
}

// memberFault is a fault that took a member down.
type memberFault struct {
	at     time.Time
	member int32
	before World
}

// deletedPVC is a claim that Decant deleted.
type deletedPVC struct {
	PVC
	at time.Time
	// member had its data there, unless it is nobody.
	member int32
}

const noMember = -1

// New begins to follow a run.
func New(request Request, initial World) *Checker {
	c := &Checker{request: request, initial: initial, stoppedAt: map[int32]time.Time{}}
	c.personThrottles = map[string]string{}
	maps.Copy(c.personThrottles, initial.Throttles)
	c.personThrottledAt = map[string]time.Time{}
	for _, node := range initial.Nodes {
		if node.Cordoned {
			c.personCordons = append(c.personCordons, node.UID)
		}
	}
	return c
}

func (c *Checker) addViolation(rule Rule, format string, args ...any) {
	c.Violations = append(c.Violations, Violation{rule, fmt.Sprintf(format, args...)})
}

// RecordFault says that something other than Decant is about to take the members in some pods down.
func (c *Checker) RecordFault(at time.Time, before World, pods ...string) {
	for _, member := range before.Members {
		if slices.Contains(pods, member.Pod) {
			c.faults = append(c.faults, memberFault{at, member.ID, before})
		}
	}
}

// RecordRebuildRequest says that a person has asked for a node's rebuild.
func (c *Checker) RecordRebuildRequest(node string, dead bool) {
	c.rebuildNodes = append(c.rebuildNodes, node)
	if dead {
		c.declaredDead = append(c.declaredDead, node)
	}
}

// worldBeforeRecentFault returns the world as it was before a fault took a member down, if that was too late for an effect to allow for.
func (c *Checker) worldBeforeRecentFault(e Effect, member int32) (World, bool) {
	hasRecentFault, found := find(c.faults, func(fault memberFault) bool {
		return fault.member == member && fault.at.After(e.DecidedAt.Add(-detectionDelay))
	})
	return hasRecentFault.before, found
}

// brokerOrdinal goes by the simulation's naming of the brokers' pods.
func brokerOrdinal(pod string) (int, bool) {
	digits, isBroker := strings.CutPrefix(pod, "broker-")
	ordinal, err := strconv.Atoi(digits)
	return ordinal, isBroker && err == nil
}

// isSurge reports whether the pod is one that the StatefulSet did not have at first.
func (c *Checker) isSurge(pod string) bool { return c.initial.isScaledAway(pod) }

// mayTakeDown reports whether Decant may take a node out of service: it was named, or came later.
func (c *Checker) mayTakeDown(node string) bool {
	_, wasThere := c.initial.node(node)
	return slices.Contains(c.request.Nodes, node) || slices.Contains(c.rebuildNodes, node) || !wasThere
}

func (c *Checker) mayRebuild(node string) bool {
	return slices.Contains(c.rebuildNodes, node) || c.request.Rebuilds && slices.Contains(c.request.Nodes, node)
}
