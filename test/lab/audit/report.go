package audit

import (
	"cmp"
	"fmt"
	"time"
)

// Rule names a kind of violation.
type Rule string

// The rules.
const (
	PVCDeleted     Rule = "claim-deleted"   // a broker's claim was deleted while it had replicas or, in a rebuild, too few others had
	DiskErased     Rule = "disk-erased"     // a broker's disk or machine was lost while it had replicas
	BelowMinimum   Rule = "below-minimum"   // a partition had too few replicas in sync
	ClusterChanged Rule = "cluster-changed" // a broker belongs to another cluster than the first one seen
	QuorumLost     Rule = "quorum-lost"     // KRaft's controllers or ZooKeeper's members had no majority running
	VoterErased    Rule = "voter-erased"    // a voter's disk or claim was lost while another was down or blank
	RecordsLost    Rule = "records-lost"    // acknowledged records cannot be read back
	MachineShared  Rule = "machine-shared"  // two brokers that did not share a machine came to share one
	Unreachable    Rule = "unreachable"     // outside clients could not write to a partition for longer than they retry
)

// Violation is one breach of a safety rule.
type Violation struct {
	Rule    Rule      `json:"rule"`
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Rule, v.Message) }

// Report is the auditor's verdict on the lab's life so far.
type Report struct {
	Violations   []Violation `json:"violations"`
	AckedRecords int         `json:"ackedRecords"`
	LostRecords  int         `json:"lostRecords"`
	FailedWrites int         `json:"failedWrites"`
	// Outside is the part of the three counts above that went through outside addresses. It is nil if none are in use.
	Outside *Writes `json:"outside,omitempty"`
	// UnderReplicated describes the first time that each partition had fewer replicas in sync than its replication factor.
	// That breaks no rule, since every restart does it.
	UnderReplicated []string `json:"underReplicated,omitempty"`
	// ProduceP99 is the 99th percentile of the time that a write took, such as "12.3ms". It is empty without writes.
	ProduceP99 string `json:"produceP99,omitempty"`
	// BytesStored is the size of all replicas together. Both sizes leave out the auditor's own topic, which grows.
	BytesStored int64 `json:"bytesStored"`
	// BytesMoved is the size of every replica that was copied to another disk.
	BytesMoved int64 `json:"bytesMoved"`
}

// Writes counts the outcomes of one kind of client's writes.
type Writes struct {
	Acked  int `json:"ackedRecords"`
	Lost   int `json:"lostRecords"`
	Failed int `json:"failedWrites"`
}

func (r *Report) addWrites(writes Writes) {
	r.AckedRecords += writes.Acked
	r.LostRecords += writes.Lost
	r.FailedWrites += writes.Failed
}

// Add takes in the report on another cluster. At most one of the two has writes.
func (r *Report) Add(other Report) {
	r.Violations = append(r.Violations, other.Violations...)
	r.addWrites(Writes{other.AckedRecords, other.LostRecords, other.FailedWrites})
	r.Outside = cmp.Or(r.Outside, other.Outside)
	r.UnderReplicated = append(r.UnderReplicated, other.UnderReplicated...)
	r.ProduceP99 = cmp.Or(r.ProduceP99, other.ProduceP99)
	r.BytesStored += other.BytesStored
	r.BytesMoved += other.BytesMoved
}

// IsClean reports whether no rule was broken. Lost records break one.
func (r Report) IsClean() bool { return len(r.Violations) == 0 }

// Violated reports whether the given rule was broken.
func (r Report) Violated(rule Rule) bool {
	for _, violation := range r.Violations {
		if violation.Rule == rule {
			return true
		}
	}
	return false
}
