package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSeededReplicasAreEvenAndNeverShareANode(t *testing.T) {
	options := Options{Brokers: 6, BrokersPerNode: 2, Racks: 3, ReplicationFactor: 3}
	replicaCounts := map[int32]int{}
	for _, replicas := range options.evenPlacement(12) {
		nodes := map[int32]bool{}
		for _, broker := range replicas {
			replicaCounts[broker]++
			nodes[broker/2] = true
		}
		assert.Len(t, nodes, 3)
	}
	assert.Equal(t, map[int32]int{0: 6, 1: 6, 2: 6, 3: 6, 4: 6, 5: 6}, replicaCounts)
}

func TestPlacementIsLeftToKafkaOnUnevenRacks(t *testing.T) {
	assert.Nil(t, Options{Brokers: 4, BrokersPerNode: 1, Racks: 3, ReplicationFactor: 3}.evenPlacement(4))
}
