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
	ClaimDeleted   Rule = "claim-deleted"   // a broker's claim was deleted while it had replicas or, in a rebuild, too few others had
	DiskErased     Rule = "disk-erased"     // a broker's disk or machine was lost while it had replicas
	BelowMinimum   Rule = "below-minimum"   // a partition had too few replicas in sync
	ClusterChanged Rule = "cluster-changed" // a broker belongs to another cluster than the first one seen
	QuorumLost     Rule = "quorum-lost"     // KRaft's controllers or ZooKeeper's members had no majority running
	VoterErased    Rule = "voter-erased"    // a voter's disk or claim was lost while another was down or blank
	RecordsLost    Rule = "records-lost"    // acknowledged records cannot be read back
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
	// ProduceP99 is the 99th percentile of the time that a write took, such as "12.3ms". It is empty without writes.
	ProduceP99 string `json:"produceP99,omitempty"`
	// BytesStored is the size of all replicas together. Both sizes leave out the auditor's own topic, which grows.
	BytesStored int64 `json:"bytesStored"`
	// BytesMoved is the size of every replica that was copied to another disk.
	BytesMoved int64 `json:"bytesMoved"`
}

// Add takes in the report on another cluster. At most one of the two has writes.
func (r *Report) Add(other Report) {
	r.Violations = append(r.Violations, other.Violations...)
	r.AckedRecords += other.AckedRecords
	r.LostRecords += other.LostRecords
	r.FailedWrites += other.FailedWrites
	r.ProduceP99 = cmp.Or(r.ProduceP99, other.ProduceP99)
	r.BytesStored += other.BytesStored
	r.BytesMoved += other.BytesMoved
}

// Clean reports whether no rule was broken. Lost records break one.
func (r Report) Clean() bool { return len(r.Violations) == 0 }

// Broke reports whether the given rule was broken.
func (r Report) Broke(rule Rule) bool {
	for _, violation := range r.Violations {
		if violation.Rule == rule {
			return true
		}
	}
	return false
}
