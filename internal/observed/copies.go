package observed

import "slices"

// Copies lists which other brokers have a broker's partitions. It is the evidence for deleting a disk that is not
// empty.
type Copies struct {
	// Partitions are all the partitions with a replica on the broker, including a replica that a move is adding or
	// removing.
	Partitions []Copy
	// BrokerDown means that every other broker shows this broker as fenced or down, so that no more writes can reach
	// its disk.
	BrokerDown bool
	// ReportedBy describes the brokers that answered, such as "brokers [1 2] of cluster x".
	ReportedBy string
}

// Copy is the state of one partition without the broker.
type Copy struct {
	PartitionID
	// InSync are the other brokers that are live and are known to have every acknowledged write.
	InSync []int32
	// Needed is how many in-sync replicas the partition needs to take writes.
	Needed int
}

// CopiesElsewhere estimates a broker's Copies from the observed state. That is enough for a plan, but is no proof: not
// every system reports lagging replicas, and moving partitions are left out because they show only their target.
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
