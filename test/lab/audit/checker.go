package audit

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Snapshot is a broker cluster at one moment.
type Snapshot struct {
	ClusterIDs  []string                // of every cluster that a broker belongs to
	Brokers     []int                   // those that serve clients now
	Replicas    map[int][]string        // the partitions assigned to each broker, at both ends of a move
	Degraded    map[string]string       // the partitions below their minimum, each with what it lacks
	Partitions  map[string]ReplicaState // by partition
	BytesStored int64
	BytesMoved  int64
}

// ReplicaState are the brokers that have all of a partition, and how many of them it needs to take writes.
type ReplicaState struct {
	InSync    []int
	MinInSync int
	// Assigned counts its replicas, at both ends of a move.
	Assigned int
}

// checker applies the rules to a series of views and losses. It does no I/O.
type checker struct {
	latest             Snapshot
	clusterID          string
	violations         []Violation
	reported           map[string]bool
	replicationFactors map[string]int    // by partition: its replicas when all were first seen in sync
	underReplicated    map[string]string // by partition: the first time that it had fewer in sync
	// initiallyColocated has the pairs of pods whose brokers shared a machine at the start. It is nil until then.
	initiallyColocated map[[2]string]bool
}

func newChecker() *checker {
	return &checker{violations: []Violation{}, reported: map[string]bool{}, replicationFactors: map[string]int{}, underReplicated: map[string]string{}}
}

func (c *checker) observe(snapshot Snapshot) {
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

func (c *checker) recordUnderReplication(snapshot Snapshot) {
	factors := map[string]int{}
	for partition, copies := range snapshot.Partitions {
		factor, known := c.replicationFactors[partition]
		if !known && len(copies.InSync) < copies.Assigned {
			continue // it is being created
		}
		// A move only ever adds to the replicas assigned.
		if !known || copies.Assigned < factor {
			factor = copies.Assigned
		}
		factors[partition] = factor
		if len(copies.InSync) < factor && c.underReplicated[partition] == "" {
			c.underReplicated[partition] = fmt.Sprintf("%s had replicas %v in sync at %s, and has replication factor %d", partition, copies.InSync, time.Now().Format(time.TimeOnly), factor)
		}
	}
	c.replicationFactors = factors
}

// checkPlacement judges where the brokers run. It takes the node of each broker's pod, by the pod's name.
func (c *checker) checkPlacement(nodes map[string]string) {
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

// checkDiskLoss judges the loss of a broker's disk by the latest view.
func (c *checker) checkDiskLoss(rule Rule, broker int, event string) {
	if replicas := c.latest.Replicas[broker]; len(replicas) > 0 {
		c.recordViolation(rule, event, "%s while broker %d had %d replicas, such as %s", event, broker, len(replicas), slices.Min(replicas))
	}
}

// checkRebuild judges the loss of a disk that is to be refilled from the other brokers.
func (c *checker) checkRebuild(broker int, event string) {
	for _, partition := range slices.Sorted(slices.Values(c.latest.Replicas[broker])) {
		copies := c.latest.Partitions[partition]
		others := slices.DeleteFunc(slices.Clone(copies.InSync), func(id int) bool { return id == broker })
		if needed := max(1, copies.MinInSync); len(others) < needed {
			c.recordViolation(PVCDeleted, event, "%s to rebuild broker %d while %s had replicas %v in sync elsewhere, and needs %d", event, broker, partition, others, needed)
		}
	}
}

func (c *checker) recordUnreachable(partition string, retries time.Duration, cause error) {
	c.recordViolation(Unreachable, partition, "outside clients could not write to %s for %s: %v", partition, retries, cause)
}

// recordViolation records a violation, once for each rule and subject.
func (c *checker) recordViolation(rule Rule, subject, format string, args ...any) {
	if key := string(rule) + " " + subject; !c.reported[key] {
		c.reported[key] = true
		c.violations = append(c.violations, Violation{Rule: rule, Message: fmt.Sprintf(format, args...), Time: time.Now()})
	}
}

func (c *checker) report() Report {
	return Report{
		Violations: slices.Clone(c.violations), UnderReplicated: slices.Sorted(maps.Values(c.underReplicated)),
		BytesStored: c.latest.BytesStored, BytesMoved: c.latest.BytesMoved,
	}
}
