package redpanda

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPredictRebalance(t *testing.T) {
	type topics map[string][][]int32
	aware := balancerSettings{TopicAware: true, RackAware: true, ReplicasPerCore: 1000}
	for name, c := range map[string]struct {
		settings balancerSettings
		racks    string
		cores    []int
		topics   topics
		moves    int
	}{
		"even counts":                     {aware, "aaa", nil, topics{"x": {{0, 1}, {1, 2}, {2, 0}}}, 0},
		"a difference of one":             {aware, "aaa", nil, topics{"x": {{0, 1}, {0, 2}}}, 0},
		"an empty broker":                 {aware, "aaaa", nil, topics{"x": {{0, 1, 2}, {0, 1, 2}, {0, 1, 2}, {0, 1, 2}}}, 3},
		"an empty broker in one rack":     {aware, "abca", nil, topics{"x": {{0, 1, 2}, {0, 1, 2}, {0, 1, 2}, {0, 1, 2}}}, 2},
		"racks that the cluster ignores":  {balancerSettings{TopicAware: true}, "abca", nil, topics{"x": {{0, 1, 2}, {0, 1, 2}, {0, 1, 2}, {0, 1, 2}}}, 3},
		"uneven topics":                   {aware, "aa", nil, topics{"x": {{0}, {0}}, "y": {{1}, {1}}}, 2},
		"topics that the cluster ignores": {balancerSettings{}, "aa", nil, topics{"x": {{0}, {0}}, "y": {{1}, {1}}}, 0},
		"a broker with more cores":        {aware, "aa", []int{3, 1}, topics{"x": {{0}, {0}, {0}, {1}}}, 0},
	} {
		var members []member
		for i, rack := range c.racks {
			members = append(members, member{ID: new(int32(i)), Rack: string(rack), Membership: "active", Cores: 1})
			if c.cores != nil {
				members[i].Cores = c.cores[i]
			}
		}
		var l layout
		for topic, partitions := range c.topics {
			for _, ids := range partitions {
				p := partitionEntry{namespacedTopic: namespacedTopic{"kafka", topic}}
				for _, id := range ids {
					p.Replicas = append(p.Replicas, replicaEntry{ID: &id})
				}
				l.partitions = append(l.partitions, p)
			}
		}
		assert.Len(t, l.predictRebalance(members, c.settings), c.moves, name)
	}
}
