package audit

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Snapshot is the state of a broker cluster at one moment.
type Snapshot struct {
	ClusterIDs  []string                // the id of every cluster that a broker belongs to
	Brokers     []int                   // the brokers that currently serve clients
	Replicas    map[int][]string        // by broker: its partitions; a moving partition is listed for both source and target
	Degraded    map[string]string       // by partition: a description, if the partition has too few replicas in sync to accept writes
	Partitions  map[string]ReplicaState // by partition
	BytesStored int64
	BytesMoved  int64
}

// ReplicaState says which brokers have an in-sync replica of a partition, and how many such replicas the partition
// needs to accept writes.
type ReplicaState struct {
	InSync    []int
	MinInSync int
	Leader    int // only on Kafka
	// Assigned is the number of assigned replicas. During a move it includes both source and target.
	Assigned int
}

// ruleChecker applies the safety rules to a series of snapshots and disk losses. It does no I/O.
type ruleChecker struct {
	latest             Snapshot
	clusterID          string
	violations         []Violation
	reported           map[string]bool
	replicationFactors map[string]int    // by partition: the replica count when all replicas were first seen in sync
	underReplicated    map[string]string // by partition: describes the first time that it was below its replication factor
	// initiallyColocated has the pairs of pods whose brokers shared a machine at the start. It is nil until the first
	// call of checkPlacement.
	initiallyColocated map[[2]string]bool
}

func newRuleChecker() *ruleChecker {
	return &ruleChecker{violations: []Violation{}, reported: map[string]bool{}, replicationFactors: map[string]int{}, underReplicated: map[string]string{}}
}

func (c *ruleChecker) checkSnapshot(snapshot Snapshot) {
	c.latest = snapshot
	for _, id := range snapshot.ClusterIDs {
		if c.clusterID == "" {
			c.clusterID = id
		}
		if id != c.clusterID {
			c.recordViolation(ClusterChanged, id, "a broker is in cluster %s, not %s", id, c.clusterID)
		}
	}
	for _, partition := range slices.Sorted(maps.Keys(snapshot.Degraded)) {
		c.recordViolation(BelowMinimum, partition, "partition %s had %s", partition, snapshot.Degraded[partition])
	}
	c.recordUnderReplication(snapshot)
}

func (c *ruleChecker) recordUnderReplication(snapshot Snapshot) {
	factors := map[string]int{}
	for partition, state := range snapshot.Partitions {
		factor, known := c.replicationFactors[partition]
		if !known && len(state.InSync) < state.Assigned {
			continue // the partition is still being created
		}
		// A move only adds assigned replicas, so a lower count means that the replication factor was reduced.
		if !known || state.Assigned < factor {
			factor = state.Assigned
		}
		factors[partition] = factor
		if len(state.InSync) < factor && c.underReplicated[partition] == "" {
			c.underReplicated[partition] = fmt.Sprintf("%s had replicas %v in sync at %s, and has replication factor %d",
				partition, state.InSync, time.Now().Format(time.TimeOnly), factor)
		}
	}
	c.replicationFactors = factors
}

// checkPlacement records a violation if two brokers share a machine, unless they already shared a machine at the start.
// The map nodes has each broker's node, by pod name.
func (c *ruleChecker) checkPlacement(nodes map[string]string) {
	first := c.initiallyColocated == nil
	if first {
		c.initiallyColocated = map[[2]string]bool{}
	}
	pods := slices.Sorted(maps.Keys(nodes))
	for i, one := range pods {
		for _, other := range pods[i+1:] {
			switch pair := [2]string{one, other}; {
			case nodes[one] != nodes[other]:
			case first:
				c.initiallyColocated[pair] = true
			case !c.initiallyColocated[pair]:
				c.recordViolation(MachineShared, one+" "+other, "the brokers of %s and %s both ran on %s", one, other, nodes[one])
			}
		}
	}
}

// checkDiskLoss records a violation if the broker that lost its disk has replicas in the latest snapshot.
func (c *ruleChecker) checkDiskLoss(rule Rule, broker int, event string) {
	if replicas := c.latest.Replicas[broker]; len(replicas) > 0 {
		c.recordViolation(rule, event, "%s while broker %d had %d replicas, such as %s", event, broker, len(replicas), slices.Min(replicas))
	}
}

// checkRebuild checks the deletion of a disk for a rebuild. Each partition of the broker must have enough replicas in
// sync on other brokers.
func (c *ruleChecker) checkRebuild(broker int, event string) {
	for _, partition := range slices.Sorted(slices.Values(c.latest.Replicas[broker])) {
		state := c.latest.Partitions[partition]
		others := slices.DeleteFunc(slices.Clone(state.InSync), func(id int) bool { return id == broker })
		if needed := max(1, state.MinInSync); len(others) < needed {
			c.recordViolation(PVCDeleted, event,
				"%s to rebuild broker %d while %s had replicas %v in sync elsewhere, and needs %d", event, broker, partition,
				others, needed)
		}
	}
}

func (c *ruleChecker) recordUnreachable(partition string, retryTimeout time.Duration, cause error) {
	c.recordViolation(Unreachable, partition, "outside clients could not write to %s for %s: %v", partition, retryTimeout, cause)
}

// recordViolation records at most one violation for each rule and subject.
func (c *ruleChecker) recordViolation(rule Rule, subject, format string, args ...any) {
	if key := string(rule) + " " + subject; !c.reported[key] {
		c.reported[key] = true
		c.violations = append(c.violations, Violation{Rule: rule, Message: fmt.Sprintf(format, args...), Time: time.Now()})
	}
}

func (c *ruleChecker) report() Report {
	return Report{
		Violations: slices.Clone(c.violations), UnderReplicated: slices.Sorted(maps.Values(c.underReplicated)),
		BytesStored: c.latest.BytesStored, BytesMoved: c.latest.BytesMoved,
	}
}
