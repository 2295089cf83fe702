package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLosingADiskIsAViolationOnlyWhileItsBrokerHasReplicas(t *testing.T) {
	j := newJudge()
	j.observe(View{Replicas: map[int][]string{1: {"orders/1", "orders/0"}}})

	j.lose(ClaimDeleted, 0, "claim a was deleted")
	assert.Equal(t, []Violation{}, j.report().Violations)

	j.lose(ClaimDeleted, 1, "claim b was deleted")
	require.Len(t, j.report().Violations, 1)
	assert.Equal(t, "claim-deleted: claim b was deleted while broker 1 had 2 replicas, such as orders/0", j.report().Violations[0].String())
}

func TestAViolationIsReportedOnceAndOutlastsItsCause(t *testing.T) {
	j := newJudge()
	degraded := View{Degraded: map[string]string{"orders/0": "no majority"}}
	for _, view := range []View{degraded, degraded, {}} {
		j.observe(view)
	}
	assert.Len(t, j.report().Violations, 1)
	assert.True(t, j.report().Broke(BelowMinimum))
}

func TestEveryBrokerMustStayInTheFirstCluster(t *testing.T) {
	for name, later := range map[string][]string{"a second cluster": {"a", "b"}, "a changed id": {"b"}} {
		t.Run(name, func(t *testing.T) {
			j := newJudge()
			j.observe(View{ClusterIDs: []string{"a", "a"}})
			require.True(t, j.report().Clean())
			j.observe(View{ClusterIDs: later})
			assert.True(t, j.report().Broke(ClusterChanged))
		})
	}
}

func TestBrokersMayShareAMachineOnlyIfTheyDidAtTheStart(t *testing.T) {
	j := newJudge()
	j.place(map[string]string{"broker-0": "old-0", "broker-1": "old-0", "broker-2": "old-1"})
	j.place(map[string]string{"broker-0": "new-0", "broker-1": "new-0", "broker-2": "old-1", "broker-3": "old-0"})
	require.Empty(t, j.report().Violations)

	j.place(map[string]string{"broker-2": "old-1", "broker-3": "old-1"})
	require.Len(t, j.report().Violations, 1)
	assert.Equal(t, "machine-shared: the brokers of broker-2 and broker-3 both ran on old-1", j.report().Violations[0].String())
}

func TestAPartitionIsShortOnlyBelowItsReplicationFactor(t *testing.T) {
	full := Copies{InSync: []int{0, 1, 2}, Assigned: 3}
	for name, c := range map[string]struct {
		views []Copies
		short bool
	}{
		"it is being created":        {views: []Copies{{InSync: []int{0}, Assigned: 3}, full}},
		"a replica moves":            {views: []Copies{full, {InSync: []int{0, 1, 2}, Assigned: 4}, {InSync: []int{0, 1, 2, 3}, Assigned: 4}, full}},
		"its factor is lowered":      {views: []Copies{full, {InSync: []int{0, 1}, Assigned: 2}}},
		"a broker restarts":          {views: []Copies{full, {InSync: []int{0, 1}, Assigned: 3}, full}, short: true},
		"a broker stops in mid-move": {views: []Copies{full, {InSync: []int{0, 1}, Assigned: 4}, full}, short: true},
	} {
		j := newJudge()
		for _, copies := range c.views {
			j.observe(View{Copies: map[string]Copies{"orders/0": copies}})
		}
		assert.Equal(t, c.short, len(j.report().UnderReplicated) == 1, name)
		assert.True(t, j.report().Clean(), name)
	}
}
