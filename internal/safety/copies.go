package safety

import (
	"fmt"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// CopyBlockers names the partitions that cannot do without the disk. A request may accept an outage, but never the loss of an only copy.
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
			Message: "its disk has the only copy known to be in sync of " + wording.Enumerate(onlyCopies),
			Fix:     "Get the broker running and give them another replica, or use disk: move. If the disk is lost for good, so are they: delete their topics.",
		})
	}
	if len(tooFewReplicas) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOutage, Subject: subject,
			Message: fmt.Sprintf("without its disk, %s would have too few replicas in sync to take writes", wording.Enumerate(tooFewReplicas)),
			Fix:     "Let their other replicas catch up, or give them more. On Kafka, to rebuild from fewer, name their topics under allowOutage.",
		})
	}
	return blockers
}

// CopyEvidence words the proof, for copies that have no blockers.
func CopyEvidence(c observed.Copies, id int32) string {
	if len(c.Partitions) == 0 {
		return fmt.Sprintf("by the word of %s, broker %d has no replica", c.ReportedBy, id)
	}
	fewest := len(c.Partitions[0].InSync)
	for _, partition := range c.Partitions {
		fewest = min(fewest, len(partition.InSync))
	}
	return fmt.Sprintf("by the word of %s, each of the %d partitions on broker %d has at least %d replica(s) in sync elsewhere", c.ReportedBy, len(c.Partitions), id, fewest)
}
