package observed

import "slices"

// Copies is who else has what a broker holds. It is the evidence on which a disk that is not empty is deleted.
type Copies struct {
	// Partitions are all those with a replica on the broker, even one that a move is adding or taking away.
	Partitions []Copy
	// BrokerDown means that every witness shows the broker fenced or down, so that no write can reach its disk any more.
	BrokerDown bool
	// ReportedBy words who said so, such as "brokers [1 2] of cluster x".
	ReportedBy string
}

// Copy is one partition, as it would be without the broker.
type Copy struct {
	PartitionID
	// InSync are the other brokers that are live and known to have all that was acknowledged.
	InSync []int32
	// Needed is how many of those the partition must have to take writes.
	Needed int
}

// CopiesElsewhere reads the copies from a cluster's account of itself. That serves a plan, but is no proof, since not every system lists
// the replicas that lag, and a partition that is moving shows only its target and so is left out.
func (c Cluster) CopiesElsewhere(id int32) Copies {
	var copies Copies
	for _, partition := range c.Partitions {
		if partition.Moving || !slices.Contains(partition.Replicas, id) {
			continue
		}
		inSync := slices.DeleteFunc(slices.Clone(partition.Replicas), func(other int32) bool {
			broker, _ := c.Broker(other)
			return other == id || !broker.Alive || slices.Contains(partition.Lagging, other) || slices.Contains(partition.Observers, other)
		})
		copies.Partitions = append(copies.Partitions, Copy{PartitionID: partition.PartitionID, InSync: inSync, Needed: partition.MinInSync})
	}
	return copies
}
