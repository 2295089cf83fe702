package upgrade

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Progress measures how far a replica move has come.
type Progress struct {
	ReplicasLeft  int   `json:"replicasLeft"`
	ReplicasTotal int   `json:"replicasTotal"`
	BytesLeft     Bytes `json:"bytesLeft"`
	BytesTotal    Bytes `json:"bytesTotal"`
	// BytesPerSecond is the recent rate at which BytesLeft falls.
	BytesPerSecond Bytes `json:"bytesPerSecond"`
	// TimeRemaining is nil until a rate is known.
	TimeRemaining *Duration `json:"timeRemaining,omitempty"`
	// StartedAt is when the move was first measured. AdvancedAt is when the move last made progress.
	StartedAt  time.Time `json:"startedAt,omitzero"`
	AdvancedAt time.Time `json:"advancedAt,omitzero"`
}

// Percent returns how much of the move is done, in bytes if sizes are known and otherwise in replicas. It returns 100
// only when no replica is left.
func (p Progress) Percent() int {
	switch {
	case p.ReplicasLeft == 0:
		return 100
	case p.BytesTotal > 0:
		return min(99, int(100*(p.BytesTotal-p.BytesLeft)/p.BytesTotal))
	default:
		return 100 * (p.ReplicasTotal - p.ReplicasLeft) / max(1, p.ReplicasTotal)
	}
}

func (p Progress) String() string {
	text := fmt.Sprintf("%d%%, %d of %d replicas and %s left", p.Percent(), p.ReplicasLeft, p.ReplicasTotal, p.BytesLeft)
	if p.TimeRemaining != nil {
		text += fmt.Sprintf(", %s/s, about %s to go", p.BytesPerSecond, p.TimeRemaining)
	}
	return text
}

// combineProgress returns the total progress of two concurrent moves. Either argument may be nil.
func combineProgress(a, b *Progress) *Progress {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := Progress{
		ReplicasLeft: a.ReplicasLeft + b.ReplicasLeft, ReplicasTotal: a.ReplicasTotal + b.ReplicasTotal,
		BytesLeft: a.BytesLeft + b.BytesLeft, BytesTotal: a.BytesTotal + b.BytesTotal, BytesPerSecond: a.BytesPerSecond + b.BytesPerSecond,
		StartedAt:  slices.MinFunc([]time.Time{a.StartedAt, b.StartedAt}, time.Time.Compare),
		AdvancedAt: slices.MaxFunc([]time.Time{a.AdvancedAt, b.AdvancedAt}, time.Time.Compare),
	}
	if a.TimeRemaining != nil && b.TimeRemaining != nil {
		sum.TimeRemaining = new(max(*a.TimeRemaining, *b.TimeRemaining))
	}
	return &sum
}
