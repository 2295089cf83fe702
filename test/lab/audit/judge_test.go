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
