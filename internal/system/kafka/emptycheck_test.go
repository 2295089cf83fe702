package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheEmptyCheckNeedsEveryViewToAgree(t *testing.T) {
	others, all := []int32{1, 2, 3}, []int32{0, 1, 2, 3}
	leaving, arriving := stablePartition(3, 1, 2, 0), stablePartition(0, 1, 2, 3)
	leaving.removing, leaving.inSync = []int32{0}, others
	arriving.adding, arriving.inSync = []int32{0}, others
	for name, c := range map[string]struct {
		disagreeing *view
		empty, out  bool
		evidence    string
	}{
		"fenced, and assigned nothing":      {viewOf(others, stablePartition(3, 1, 2)), true, true, "fenced"},
		"one broker still shows it live":    {viewOf(all, stablePartition(3, 1, 2)), true, false, "recorded"},
		"fenced, but assigned a replica":    {viewOf(others, stablePartition(3, 1, 2), stablePartition(0)), false, false, "orders/0"},
		"a replica is still on its way out": {viewOf(others, leaving), false, false, "orders/0"},
		"a replica is on its way in":        {viewOf(others, arriving), false, false, "orders/0"},
	} {
		agreeing := viewOf(others, stablePartition(3, 1, 2))
		for _, views := range [][]*view{{c.disagreeing, agreeing}, {agreeing, c.disagreeing}} {
			result := judgeEmptiness(0, others, views)
			assert.Equal(t, c.empty, result.Empty, name)
			assert.Equal(t, c.out, result.OutOfService, name)
			assert.Contains(t, result.Evidence, c.evidence, name)
		}
	}
}
