package audit

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// View is a broker cluster at one moment.
type View struct {
	ClusterIDs  []string          // of every cluster that a broker belongs to
	Replicas    map[int][]string  // the partitions assigned to each broker, at both ends of a move
	Degraded    map[string]string // the partitions below their minimum, each with what it lacks
	Copies      map[string]Copies // by partition
	BytesStored int64
	BytesMoved  int64
}

// Copies are the brokers that have all of a partition, and how many of them it needs to take writes.
type Copies struct {
	InSync  []int
	Minimum int
}

// judge applies the rules to a series of views and losses. It does no I/O.
type judge struct {
	latest     View
	clusterID  string
	violations []Violation
	reported   map[string]bool
}

func newJudge() *judge { return &judge{violations: []Violation{}, reported: map[string]bool{}} }

func (j *judge) observe(view View) {
	j.latest = view
	for _, id := range view.ClusterIDs {
		if j.clusterID == "" {
			j.clusterID = id
		}
		if id != j.clusterID {
			j.flag(ClusterChanged, id, "a broker is in cluster %s, not %s", id, j.clusterID)
		}
	}
	for _, partition := range slices.Sorted(maps.Keys(view.Degraded)) {
		j.flag(BelowMinimum, partition, "partition %s had %s", partition, view.Degraded[partition])
	}
}

// lose judges the loss of a broker's disk by the latest view.
func (j *judge) lose(rule Rule, broker int, event string) {
	if held := j.latest.Replicas[broker]; len(held) > 0 {
		j.flag(rule, event, "%s while broker %d had %d replicas, such as %s", event, broker, len(held), slices.Min(held))
	}
}

// rebuild judges the loss of a disk that is to be refilled from the other brokers.
func (j *judge) rebuild(broker int, event string) {
	for _, partition := range slices.Sorted(slices.Values(j.latest.Replicas[broker])) {
		copies := j.latest.Copies[partition]
		others := slices.DeleteFunc(slices.Clone(copies.InSync), func(id int) bool { return id == broker })
		if needed := max(1, copies.Minimum); len(others) < needed {
			j.flag(ClaimDeleted, event, "%s to rebuild broker %d while %s had replicas %v in sync elsewhere, and needs %d", event, broker, partition, others, needed)
		}
	}
}

// flag records a violation, once for each rule and subject.
func (j *judge) flag(rule Rule, subject, format string, args ...any) {
	if key := string(rule) + " " + subject; !j.reported[key] {
		j.reported[key] = true
		j.violations = append(j.violations, Violation{Rule: rule, Message: fmt.Sprintf(format, args...), Time: time.Now()})
	}
}

func (j *judge) report() Report {
	return Report{Violations: slices.Clone(j.violations), BytesStored: j.latest.BytesStored, BytesMoved: j.latest.BytesMoved}
}
