package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDiskLossIsViolationOnlyWhileBrokerHasReplicas(t *testing.T) {
	c := newRuleChecker()
	c.checkSnapshot(Snapshot{Replicas: map[int][]string{1: {"orders/1", "orders/0"}}})

	c.checkDiskLoss(PVCDeleted, 0, "PVC a was deleted")
	assert.Equal(t, []Violation{}, c.report().Violations)

	c.checkDiskLoss(PVCDeleted, 1, "PVC b was deleted")
	require.Len(t, c.report().Violations, 1)
	assert.Equal(t, "claim-deleted: PVC b was deleted while broker 1 had 2 replicas, such as orders/0", c.report().Violations[0].String())
}

func TestViolationIsReportedOnceAndStaysInReport(t *testing.T) {
	c := newRuleChecker()
	degraded := Snapshot{Degraded: map[string]string{"orders/0": "no majority"}}
	for _, snapshot := range []Snapshot{degraded, degraded, {}} {
		c.checkSnapshot(snapshot)
	}
	assert.Len(t, c.report().Violations, 1)
	assert.True(t, c.report().Violated(BelowMinimum))
}

func TestEveryBrokerMustStayInTheFirstCluster(t *testing.T) {
	for name, later := range map[string][]string{"a second cluster": {"a", "b"}, "a changed id": {"b"}} {
		t.Run(name, func(t *testing.T) {
			c := newRuleChecker()
			c.checkSnapshot(Snapshot{ClusterIDs: []string{"a", "a"}})
			require.True(t, c.report().IsClean())
			c.checkSnapshot(Snapshot{ClusterIDs: later})
			assert.True(t, c.report().Violated(ClusterChanged))
		})
	}
}

func TestBrokersMayShareAMachineOnlyIfTheyDidAtTheStart(t *testing.T) {
	c := newRuleChecker()
	c.checkPlacement(map[string]string{"broker-0": "old-0", "broker-1": "old-0", "broker-2": "old-1"})
	c.checkPlacement(map[string]string{"broker-0": "new-0", "broker-1": "new-0", "broker-2": "old-1", "broker-3": "old-0"})
	require.Empty(t, c.report().Violations)

	c.checkPlacement(map[string]string{"broker-2": "old-1", "broker-3": "old-1"})
	require.Len(t, c.report().Violations, 1)
	assert.Equal(t, "machine-shared: the brokers of broker-2 and broker-3 both ran on old-1", c.report().Violations[0].String())
}

func TestPartitionIsUnderReplicatedOnlyBelowReplicationFactor(t *testing.T) {
	full := ReplicaState{InSync: []int{0, 1, 2}, Assigned: 3}
	for name, tc := range map[string]struct {
		views []ReplicaState
		short bool
	}{
		"it is being created":        {views: []ReplicaState{{InSync: []int{0}, Assigned: 3}, full}},
		"a replica moves":            {views: []ReplicaState{full, {InSync: []int{0, 1, 2}, Assigned: 4}, {InSync: []int{0, 1, 2, 3}, Assigned: 4}, full}},
		"its factor is lowered":      {views: []ReplicaState{full, {InSync: []int{0, 1}, Assigned: 2}}},
		"a broker restarts":          {views: []ReplicaState{full, {InSync: []int{0, 1}, Assigned: 3}, full}, short: true},
		"a broker stops in mid-move": {views: []ReplicaState{full, {InSync: []int{0, 1}, Assigned: 4}, full}, short: true},
	} {
		c := newRuleChecker()
		for _, copies := range tc.views {
			c.checkSnapshot(Snapshot{Partitions: map[string]ReplicaState{"orders/0": copies}})
		}
		assert.Equal(t, tc.short, len(c.report().UnderReplicated) == 1, name)
		assert.True(t, c.report().IsClean(), name)
	}
}
