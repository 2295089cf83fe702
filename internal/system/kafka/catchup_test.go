package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPendingCatchUpAndPartitionsToLead(t *testing.T) {
	type ids = []int32
	const catchUp = "broker 0 to catch up on orders/0"
	for name, c := range map[string]struct {
		live      ids
		partition partition
		behind    string
		owed      bool
	}{
		"in sync and leading":      {ids{0, 1}, partition{replicas: ids{0, 1}, inSync: ids{0, 1}}, "", false},
		"in sync, and preferred":   {ids{0, 1}, partition{leader: 1, replicas: ids{0, 1}, inSync: ids{1, 0}}, "", true},
		"another is preferred":     {ids{0, 1, 2}, partition{leader: 2, replicas: ids{1, 0, 2}, inSync: ids{2, 0}}, "", false},
		"out of sync":              {ids{0, 1}, partition{leader: 1, replicas: ids{0, 1}, inSync: ids{1}}, catchUp, false},
		"a move is adding it":      {ids{0, 1}, partition{leader: 1, replicas: ids{0, 1}, adding: ids{0}, inSync: ids{1}}, "", false},
		"the last copy, no leader": {ids{0, 1}, partition{leader: -1, replicas: ids{0}, inSync: ids{0}}, catchUp, true},
		"fenced":                   {ids{1}, partition{leader: -1, replicas: ids{0}, inSync: ids{0}}, "broker 0 to rejoin", false},
		"a failed directory": {
			ids{0, 1}, partition{leader: -1, replicas: ids{0}, inSync: ids{0}, offline: ids{0}}, "broker 0 to bring its replicas of orders/0 online", false,
		},
	} {
		c.partition.PartitionID = ordersZero
		v := viewOf(c.live, &c.partition)
		assert.Equal(t, c.behind, pendingCatchUp(0, v), name)
		assert.Equal(t, c.owed, len(v.partitionsToLead(0)) > 0, name)
	}
}
