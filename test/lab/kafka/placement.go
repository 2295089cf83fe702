package kafka

// evenPlacement returns the replicas of each partition. Every broker gets the same number of replicas if the partition
// count is a multiple of the broker count.
//
// It returns nil, which lets Kafka place the replicas, if the racks or the Kubernetes nodes have unequal numbers of
// brokers. An even placement could then not be rack-aware.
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
