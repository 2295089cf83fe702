package safety_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

func copyOf(topic string, needed int, inSync ...int32) observed.Copy {
	return observed.Copy{PartitionID: observed.PartitionID{Topic: topic}, InSync: inSync, Needed: needed}
}

func TestOnlyLiveInSyncReplicasOnOtherBrokersAreCopies(t *testing.T) {
	cluster := observed.Cluster{
		Brokers: []observed.Broker{{ID: 0, Alive: true}, {ID: 1, Alive: true}, {ID: 2, Alive: true}, {ID: 3}},
		Partitions: []observed.Partition{
			{PartitionID: observed.PartitionID{Topic: "whole"}, Replicas: []int32{0, 1, 2}, MinInSync: 2},
			{PartitionID: observed.PartitionID{Topic: "elsewhere"}, Replicas: []int32{1, 2}, MinInSync: 1},
			{PartitionID: observed.PartitionID{Topic: "lagging"}, Replicas: []int32{0, 1, 2}, Lagging: []int32{1}, MinInSync: 2},
			{PartitionID: observed.PartitionID{Topic: "dead-and-unknown"}, Replicas: []int32{3, 9, 0, 1}, MinInSync: 3},
		},
	}
	copies := cluster.CopiesElsewhere(0)
	require.Equal(t, []observed.Copy{copyOf("whole", 2, 1, 2), copyOf("lagging", 2, 2), copyOf("dead-and-unknown", 3, 1)}, copies.Partitions)
	require.False(t, copies.BrokerDown, "the cluster's cached state is no proof")
	require.Equal(t, []int32{0, 1, 2}, cluster.Partitions[0].Replicas, "the observed cluster is not modified")
}

func TestARequestMayAcceptAnOutageButNeverTheLossOfAnOnlyCopy(t *testing.T) {
	copies := observed.Copies{Partitions: []observed.Copy{copyOf("enough", 2, 1, 2), copyOf("short", 2, 1), copyOf("sole", 1), copyOf("unstated", 0)}}
	for name, c := range map[string]struct {
		allowOutage []string
		outage      bool
	}{
		"nothing allowed":     {nil, true},
		"other topics":        {[]string{"enough", "sole", "unstated"}, true},
		"the one that counts": {[]string{"short"}, false},
		"every topic":         {[]string{"*"}, false},
	} {
		blockers := safety.CopyBlockers(copies, "streaming/broker-0", c.allowOutage)
		require.NotEmpty(t, blockers, name)
		require.Equal(t, upgrade.ReasonOnlyCopy, blockers[0].Reason, name)
		require.Equal(t, "streaming/broker-0", blockers[0].Subject, name)
		require.Contains(t, blockers[0].Message, "of sole/0, unstated/0", name)
		if !c.outage {
			require.Len(t, blockers, 1, name)
			continue
		}
		require.Len(t, blockers, 2, name)
		require.Equal(t, upgrade.ReasonOutage, blockers[1].Reason, name)
		require.Contains(t, blockers[1].Message, "this broker's disk, short/0 would", name)
	}
}

func TestTheEvidenceOfCopiesGivesTheWeakestPartition(t *testing.T) {
	copies := observed.Copies{ReportedBy: "brokers [1 2 3] of cluster x"}
	require.Empty(t, safety.CopyBlockers(copies, "broker-0", nil))
	require.Equal(t, "according to brokers [1 2 3] of cluster x, broker 0 has no replica", safety.CopyEvidence(copies, 0))

	copies.Partitions = []observed.Copy{copyOf("a", 2, 1, 2, 3), copyOf("b", 2, 1, 2), copyOf("c", 3, 1, 2, 3)}
	require.Empty(t, safety.CopyBlockers(copies, "broker-0", nil))
	require.Contains(t, safety.CopyEvidence(copies, 0), "each of the 3 partitions on broker 0 has at least 2 replica(s)")
}
