package kafka

// evenPlacement returns an assignment that gives each broker the same number of replicas, provided that the partition
// count is a multiple of the broker count. If racks or nodes differ in size, no even assignment is rack-aware, so it
// returns nil and Kafka chooses.
func (o Options) evenPlacement(partitions int) (replicas [][]int32) {
	nodes := o.Brokers / o.BrokersPerNode
	if o.Brokers%o.BrokersPerNode != 0 || nodes%o.Racks != 0 {
		return nil
	}
	// Neighbours in this ring are on different nodes, and in different racks.
	ring := make([]int32, o.Brokers)
	for i := range ring {
		ring[i] = int32(o.FirstBrokerID + i%nodes*o.BrokersPerNode + i/nodes)
	}
	replicas = make([][]int32, partitions)
	for partition := range replicas {
		for i := range o.ReplicationFactor {
			replicas[partition] = append(replicas[partition], ring[(partition+i)%len(ring)])
		}
	}
	return replicas
}
