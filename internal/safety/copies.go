package safety

import (
	"fmt"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// CopyBlockers returns blockers for the partitions that cannot do without a broker's disk. A request may accept an
// outage, but never the loss of a partition's only copy.
func CopyBlockers(c observed.Copies, subject string, allowOutage []string) []upgrade.Blocker {
	var onlyCopies, tooFewReplicas []string
	for _, partition := range c.Partitions {
		switch {
		case len(partition.InSync) == 0:
			onlyCopies = append(onlyCopies, partition.String())
		case len(partition.InSync) < partition.Needed && !allowsOutage(allowOutage, partition.Topic):
			tooFewReplicas = append(tooFewReplicas, partition.String())
		}
	}
	var blockers []upgrade.Blocker
	if len(onlyCopies) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOnlyCopy, Subject: subject,
			Message: "this broker's disk has the only copy known to be in sync of " + wording.Enumerate(onlyCopies),
			Fix: "Get the broker running and give those partitions another replica, or use disk: move. " +
				"If the disk is permanently lost, so are the partitions: delete their topics.",
		})
	}
	if len(tooFewReplicas) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOutage, Subject: subject,
			Message: fmt.Sprintf("without this broker's disk, %s would have too few replicas in sync to take writes", wording.Enumerate(tooFewReplicas)),
			Fix: "Let the other replicas of those partitions catch up, or add replicas. " +
				"On Kafka, you can accept the outage by naming their topics under allowOutage.",
		})
	}
	return blockers
}

// CopyEvidence describes the proof, for copies for which CopyBlockers returns nothing.
func CopyEvidence(c observed.Copies, id int32) string {
	if len(c.Partitions) == 0 {
		return fmt.Sprintf("according to %s, broker %d has no replica", c.ReportedBy, id)
	}
	fewest := len(c.Partitions[0].InSync)
	for _, partition := range c.Partitions {
		fewest = min(fewest, len(partition.InSync))
	}
	return fmt.Sprintf("according to %s, each of the %d partitions on broker %d has at least %d replica(s) in sync elsewhere",
		c.ReportedBy, len(c.Partitions), id, fewest)
}
