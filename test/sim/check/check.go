// Package check verifies a simulated run against the safety rules in docs/design/safety.md.
//
// It shares no code with Decant. It gets the true state of the simulated systems before and after each of Decant's
// writes. It works out what a write did by comparing the two states, and does not rely on the name of the request.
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

// The rules, in the order in which docs/design/safety.md numbers them.
const (
	ProofBeforeLoss Rule = iota + 1
	UnknownIsNotGone
	IdentityIsRecorded
	QuorumsArePreserved
	OnlyARequestDestroys
	UndoOnlyOwnChanges
	OneUpgradeAtATime
	BlockedIsAState

	RehearseBeforeHarm
	AllLossesAreListed
	ClientsComeFirst
)

// Violation is a breach of a rule.
type Violation struct {
	Rule    Rule
	Message string
}

func (v Violation) String() string { return fmt.Sprintf("rule %d: %s", v.Rule, v.Message) }

// detectionDelay is how long a cluster can take to show a fault in its answers. The checker does not expect Decant to
// know about a fault that is more recent than this.
const detectionDelay = 30 * time.Second

// Request is what the upgrade was asked to do.
type Request struct {
	UpgradeID string
	Nodes     []string
	// KeepsDisks forbids the loss of any disk. Rebuilds allows the loss of a disk that still has replicas, if their
	// partitions have enough in-sync replicas elsewhere.
	KeepsDisks, Rebuilds bool
	// AllowOutage names the topics that may become unavailable for writes.
	AllowOutage []string
	// AllowDataLossOf names the other workloads whose data may be destroyed.
	AllowDataLossOf []string
	// DecantPlacesReplicas is true if Decant, and not the cluster, chooses where replicas go. ReplicasKeepRacks is true
	// if nothing in the run forces Decant to move a replica to another rack.
	DecantPlacesReplicas, ReplicasKeepRacks bool
}

// Checker collects the violations of one run.
type Checker struct {
	Violations []Violation
	// LateWriteLeftovers lists what late writes left behind. These are not violations. See Effect.LateWrite.
	LateWriteLeftovers []string
	// BrokerChangedZone is true once a broker has had a disk outside the zone in which its pod began.
	BrokerChangedZone bool

	request Request
	initial World
	// rebuildNodes are the nodes whose rebuild a person has requested during the run. declaredDead are those that the
	// person also declared dead.
	rebuildNodes, declaredDead []string
	faults                     []memberFault
	deletedPVCs                []deletedPVC
	// listedLosses are the other workloads' volumes that the upgrade has said it would destroy. wipedPVCs are the UIDs
	// of the other workloads' PVCs whose disks were destroyed with their machine.
	listedLosses, wipedPVCs []string
	// stoppedAt is when Decant last stopped each member, or deleted the member's disk.
	stoppedAt map[int32]time.Time
	// lockLastSeenAt is the last time at which the upgrade was seen to have the cluster's lock.
	lockLastSeenAt time.Time
	// reportedSharedMachines are the machines that already have a violation for running two brokers.
	reportedSharedMachines []string
	// reportedPartitions are the partitions that already have a violation for their racks.
	reportedPartitions []string
	// zoneOfPod is where each broker was last seen. isChainInProgress is true from a change of zones until the surge ends.
	zoneOfPod         map[string]string
	isChainInProgress bool
	personChanges
	lateWrites
}

// memberFault is a fault that took a member down.
type memberFault struct {
	at     time.Time
	member int32
	before World
}

// deletedPVC is a PVC that Decant deleted.
type deletedPVC struct {
	PVC
	deletedAt time.Time
	// member is the member whose data was on the PVC, or noMember.
	member int32
}

const noMember = -1

// New returns a checker for a run that starts in the given state.
func New(request Request, initial World) *Checker {
	c := &Checker{request: request, initial: initial, stoppedAt: map[int32]time.Time{}, zoneOfPod: map[string]string{}}
	c.noteZoneChange(initial)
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

// RecordFault records that something other than Decant is about to take down the members in the given pods.
func (c *Checker) RecordFault(at time.Time, before World, pods ...string) {
	for _, member := range before.Members {
		if slices.Contains(pods, member.Pod) {
			c.faults = append(c.faults, memberFault{at, member.ID, before})
		}
	}
}

// RecordRebuildRequest records that a person has asked for a node's rebuild, and whether they declared the node dead.
func (c *Checker) RecordRebuildRequest(node string, dead bool) {
	c.rebuildNodes = append(c.rebuildNodes, node)
	if dead {
		c.declaredDead = append(c.declaredDead, node)
	}
}

// worldBeforeRecentFault looks for a fault that took a member down too recently for Decant to have seen it when it
// decided on the effect. It returns the world as it was before that fault.
func (c *Checker) worldBeforeRecentFault(e Effect, member int32) (World, bool) {
	recentFault, found := find(c.faults, func(fault memberFault) bool {
		return fault.member == member && fault.at.After(e.DecidedAt.Add(-detectionDelay))
	})
	return recentFault.before, found
}

// brokerOrdinal returns the ordinal of a pod named broker-N, which is how the simulation names its brokers' pods.
func brokerOrdinal(pod string) (int, bool) {
	digits, isBroker := strings.CutPrefix(pod, "broker-")
	ordinal, err := strconv.Atoi(digits)
	return ordinal, isBroker && err == nil
}

// isSurge reports whether a pod is a surge broker, which means that its ordinal is beyond the StatefulSet's initial
// replica count.
func (c *Checker) isSurge(pod string) bool { return c.initial.isScaledAway(pod) }

// mayTakeDown reports whether Decant may take a node out of service. It may if the upgrade's request names the node, if
// a person asked for the node's rebuild, or if the node was added during the run.
func (c *Checker) mayTakeDown(node string) bool {
	_, wasThere := c.initial.node(node)
	return slices.Contains(c.request.Nodes, node) || slices.Contains(c.rebuildNodes, node) || !wasThere
}

func (c *Checker) mayRebuild(node string) bool {
	return slices.Contains(c.rebuildNodes, node) || c.request.Rebuilds && slices.Contains(c.request.Nodes, node)
}
