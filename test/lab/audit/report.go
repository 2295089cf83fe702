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
	// PVCDeleted means that a broker's PVC was deleted while the broker had replicas. In a rebuild, it means that a
	// partition had too few in-sync replicas on other brokers.
	PVCDeleted Rule = "claim-deleted"

	DiskErased     Rule = "disk-erased"     // a broker's disk or machine was lost while it had replicas
	BelowMinimum   Rule = "below-minimum"   // a partition had too few replicas in sync
	ClusterChanged Rule = "cluster-changed" // a broker's cluster id differs from the first one seen
	QuorumLost     Rule = "quorum-lost"     // KRaft's controllers or ZooKeeper's members had no majority running
	VoterErased    Rule = "voter-erased"    // a voter's disk or PVC was lost while another voter was down or had not caught up
	RecordsLost    Rule = "records-lost"    // acknowledged records cannot be read back
	MachineShared  Rule = "machine-shared"  // two brokers run on one machine, and did not at the start
	Unreachable    Rule = "unreachable"     // an outside client's write to a partition still failed when its retries ran out
)

// Violation is one occurrence of a broken safety rule.
type Violation struct {
	Rule    Rule      `json:"rule"`
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Rule, v.Message) }

// Report is the result of auditing everything since the lab started.
type Report struct {
	Violations   []Violation `json:"violations"`
	AckedRecords int         `json:"ackedRecords"`
	LostRecords  int         `json:"lostRecords"`
	FailedWrites int         `json:"failedWrites"`
	// Outside counts only the writes that went through outside addresses. The three totals above include them. It is
	// nil if the lab has no outside addresses.
	Outside *Writes `json:"outside,omitempty"`
	// UnderReplicated describes the first time that each partition had fewer replicas in sync than its replication
	// factor. That is not a violation, because every restart causes it.
	UnderReplicated []string `json:"underReplicated,omitempty"`
	// ProduceP99 is the 99th percentile of the time that a write took, such as "12.3ms". It is empty without writes.
	ProduceP99 string `json:"produceP99,omitempty"`
	// These four are like ProduceP99, but each covers only the writes that began in one Phase.
	ProduceP99Idle         string `json:"produceP99Idle,omitempty"`
	ProduceP99Moving       string `json:"produceP99Moving,omitempty"`
	ProduceP99LeaderChange string `json:"produceP99LeaderChange,omitempty"`
	ProduceP99Starting     string `json:"produceP99Starting,omitempty"`
	// ProduceWrites has the number of writes behind each of those four.
	ProduceWrites map[Phase]int `json:"produceWrites,omitempty"`
	// BytesStored is the total size of all replicas. Both BytesStored and BytesMoved exclude the topics that the
	// auditor writes to, because those topics keep growing.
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

// Add merges another report into r. At most one of the two reports may have writes, because Add cannot combine two
// values of Outside or of a percentile.
func (r *Report) Add(other Report) {
	r.Violations = append(r.Violations, other.Violations...)
	r.addWrites(Writes{other.AckedRecords, other.LostRecords, other.FailedWrites})
	r.Outside = cmp.Or(r.Outside, other.Outside)
	r.UnderReplicated = append(r.UnderReplicated, other.UnderReplicated...)
	r.ProduceP99 = cmp.Or(r.ProduceP99, other.ProduceP99)
	if r.ProduceWrites == nil {
		r.ProduceWrites, r.ProduceP99Idle, r.ProduceP99Moving = other.ProduceWrites, other.ProduceP99Idle, other.ProduceP99Moving
		r.ProduceP99LeaderChange, r.ProduceP99Starting = other.ProduceP99LeaderChange, other.ProduceP99Starting
	}
	r.BytesStored += other.BytesStored
	r.BytesMoved += other.BytesMoved
}

// IsClean reports whether there are no violations. Lost records are a violation, but failed writes alone are not.
func (r Report) IsClean() bool { return len(r.Violations) == 0 }

// Violated reports whether there is a violation of the rule.
func (r Report) Violated(rule Rule) bool {
	for _, violation := range r.Violations {
		if violation.Rule == rule {
			return true
		}
	}
	return false
}
