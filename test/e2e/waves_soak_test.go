//go:build soak

package e2e

// Several brokers and clusters in one pool.

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestTwoClustersShareAPool(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SecondCluster: true, SpareNodes: 1})
	r.startWorker()
	assert.Len(t, r.plan(0, "--nodes", "old-0").Nodes[0].Members(), 2)
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
	assert.Len(t, r.SecondRedpanda.Members(), 3)
	assert.Empty(t, r.SecondRedpanda.ReplicasOn(0))
}

// loads returns each broker's numbers of replicas and of preferred leaders, sorted, and without the broker ids.
func (k kafkaRunner) loads() [][2]int {
	byBroker := map[int32][2]int{}
	for _, replicas := range k.placement() {
		for position, id := range replicas {
			byBroker[id] = [2]int{byBroker[id][0] + 1, byBroker[id][1] + max(0, 1-position)}
		}
	}
	return slices.SortedFunc(maps.Values(byBroker), func(a, b [2]int) int { return cmp.Or(a[0]-b[0], a[1]-b[1]) })
}

// requireCopied compares the auditor's count of bytes with the plan's, and with a share of the data.
func (k kafkaRunner) requireCopied(plan upgrade.Plan, share float64) {
	k.t.Helper()
	report := auditOf(k.t, k.Lab)
	require.InEpsilon(k.t, share, float64(report.BytesMoved)/float64(report.BytesStored), 0.03)
	require.InEpsilon(k.t, float64(plan.Bytes), float64(report.BytesMoved), 0.05)
}

// The upgrade has two waves. The second wave's replicas move to the first wave's replacements, so only the surge
// brokers' replicas move twice.
func TestKafkaMovesEachByteOnce(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, SpareNodes: 2, MoveTime: fastMove})
	defer k.alsoInSimulation()()
	loads, throttles := k.loads(), k.throttles()
	request := []string{"-l", "pool=old", "--provider", "lab-reboot", "--max-unavailable", "2", "--throttle", "1GiB"}
	plan := k.plan(0, request...)
	require.Len(t, plan.Waves, 3)
	k.startWorker()
	k.start(request...)
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	k.requireCopied(plan, 6.0/4)
	assert.Equal(t, loads, k.loads())
	k.requirePlacement(k.placement())
	assert.Equal(t, []int32{0, 1, 2, 3}, k.registeredBrokers())
	assert.Equal(t, throttles, k.throttles())
}

func TestKafkaRetiresToASecondStatefulSet(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SecondSet: 3, MoveTime: fastMove})
	loads := k.loads()
	request := []string{"-l", "pool=old", "--provider", "lab", "--max-unavailable", "2", "--throttle", "1GiB"}
	plan := k.plan(0, request...)
	assert.Equal(t, upgrade.FateRetire, plan.Nodes[0].Broker.Fate)
	assert.Zero(t, plan.Machines)
	k.startWorker()
	k.start(request...)
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	k.requireCopied(plan, 1)
	assert.Equal(t, loads, k.loads())
	assert.Equal(t, []int32{100, 101, 102}, k.registeredBrokers())
	assert.Equal(t, []string{"old-2", "old-1", "old-0"}, k.nodesInCloudCalls("/remove"))
	assert.Empty(t, k.nodesInCloudCalls("/add"))
}
