package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDecommissionStallsOnThreeBrokersUntilAFourthJoins(t *testing.T) {
	f := newFixture(t, Options{})
	f.decommission(2)
	f.advance(10 * balancerPeriod)

	status := f.get(1, "/v1/brokers/2/decommission")
	assert.Equal(t, false, status["finished"])
	assert.EqualValues(t, 22, status["replicas_left"])
	assert.Contains(t, status["allocation_failures"], "kafka/__consumer_offsets/0")
	assert.NotContains(t, status, "partitions")
	assert.Equal(t, "stalled", f.get(1, "/v1/cluster/partition_balancer/status")["status"])
	assert.Equal(t, true, f.get(1, "/v1/cluster/health_overview")["is_healthy"])

	f.startOnEmptyDisk(3)
	f.advanceUntil(func() bool { return len(f.ReplicasOn(2)) == 0 })
	assert.Len(t, f.ReplicasOn(3), 22)
	assert.Equal(t, f.BytesStored()/3, f.BytesMoved())
}

func TestBrokerEmptiesInAboutMoveTime(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	f.decommission(3)
	assert.InDelta(t, 20, f.advanceUntil(func() bool { return len(f.ReplicasOn(3)) == 0 }).Seconds(), 6)
}

func TestRecommissionCancelsMovesInFlight(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	replicas := f.ReplicasOn(3)
	f.SetMovesPaused(true)
	f.decommission(3)
	f.advance(balancerPeriod)
	assert.Zero(t, f.BytesMoved())
	assert.Len(t, f.get(0, "/v1/brokers/3/decommission")["partitions"], len(replicas))
	assert.Len(t, f.list(0, "/v1/partitions/reconfigurations"), len(replicas))
	assert.NotContains(t, f.call(0, "GET /v1/cluster/partitions").body, `"node_id":3`, "the target set is shown")

	require.Equal(t, 200, f.call(0, "PUT /v1/brokers/3/recommission").status)
	assert.Empty(t, f.MovesInFlight())
	assert.Equal(t, replicas, f.ReplicasOn(3))
}

func TestFullDiskBlocksAllocation(t *testing.T) {
	f := newFixture(t, Options{Version: Version26_2})
	f.diskBytes = 100 * mebibyte
	f.decommission(2)
	f.startOnEmptyDisk(3)
	f.advance(3 * balancerPeriod)
	assert.Contains(t, f.call(0, "GET /v1/brokers/2/decommission").body, failureNoNode)
	assert.LessOrEqual(t, f.BytesMoved(), int64(57*mebibyte))

	f.volume(3).bytes = gibibyte
	f.advanceUntil(func() bool { return len(f.ReplicasOn(2)) == 0 })
}

func TestJoiningBrokerGetsItsShare(t *testing.T) {
	f := newFixture(t, Options{})
	f.startOnEmptyDisk(3)
	f.advance(bootTime)
	assert.NotContains(t, f.list(0, "/v1/brokers")[3], "disk_space")

	f.advance(2 * balancerPeriod)
	assert.Contains(t, f.list(0, "/v1/brokers")[3], "disk_space")
	assert.Empty(t, f.MovesInFlight())
	for id := range 4 {
		assert.InDelta(t, 66.0/4, len(f.ReplicasOn(id)), 1)
	}
}

func TestRacksAreAPreference(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(5)}, "a", "b", "c", "a", "c")
	assert.Len(t, f.ReplicasOn(1), 22, "the only broker in its rack has a replica of every partition")
	f.remove(3)
	assert.Len(t, f.ReplicasOn(0), 22, "replicas stay in their rack")
	f.remove(1)
	assert.Len(t, f.ReplicasOn(4), 22, "replicas share a rack rather than block the decommission")
}

func TestDeadBrokerWithTheOnlyCopyIsStuck(t *testing.T) {
	for version, reported := range map[Version]bool{Version24_3: false, Version26_2: true} {
		t.Run(version.String(), func(t *testing.T) {
			f := newFixture(t, Options{Version: version, Topics: []Topic{topic("lonely", 3, 1, 0)}})
			f.running[2].Kill()
			f.decommission(2)
			f.advance(2 * balancerPeriod)

			status := f.get(0, "/v1/brokers/2/decommission")
			assert.EqualValues(t, 1, status["replicas_left"])
			assert.Equal(t, reported, status["allocation_failures"] != nil)
			assert.Equal(t, reported, f.get(0, "/v1/cluster/health_overview")["leaderless_count"] != 0.0)
		})
	}
}

func TestRecoveryRateLimitsEachLeader(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	const changed = "/v1/cluster_config?include_defaults=false"
	assert.Empty(t, f.get(0, changed))
	assert.EqualValues(t, 100*mebibyte, f.get(0, "/v1/cluster_config")[RecoveryRate])

	set := fmt.Sprintf(`PUT /v1/cluster_config {"upsert":{%q:10},"remove":[]}`, RecoveryRate)
	assert.Equal(t, response{200, `{"config_version":2}`}, f.call(0, set))
	assert.Equal(t, response{200, `{"config_version":2}`}, f.call(0, set), "a repeat changes nothing")
	assert.Equal(t, object{RecoveryRate: 10.0}, f.get(0, changed))

	f.decommission(3)
	f.advance(3 * time.Second) // one second to plan and two to copy
	assert.EqualValues(t, 2*10*4, f.BytesMoved(), "one broker leaves, and four lead its partitions")

	unset := fmt.Sprintf(`PUT /v1/cluster_config {"upsert":{},"remove":[%q]}`, RecoveryRate)
	assert.Equal(t, response{200, `{"config_version":3}`}, f.call(0, unset))
	assert.Empty(t, f.get(0, changed))
}

func (f *fixture) setProperty(name, value string) {
	f.t.Helper()
	require.NoError(f.t, f.SetProperty(name, value))
}

// The new broker's disk fits exactly 100 partitions, so the number that it receives is the percentage of its disk that
// is filled.
func TestHowFarADecommissionFillsABroker(t *testing.T) {
	const size = 10*mebibyte - 1
	for name, c := range map[string]struct {
		settings map[string]string
		uploaded int64
		other    int64
		received int
	}{
		"by default":                            {received: 57},
		"without space management":              {settings: map[string]string{spaceManagement: "false"}, received: 95},
		"with no target":                        {settings: map[string]string{targetCapacityPercent: "null"}, received: 95},
		"with no reservation":                   {settings: map[string]string{reservedPercent: "0"}, received: 76},
		"with a smaller target":                 {settings: map[string]string{targetCapacityBytes: fmt.Sprint(200 * mebibyte)}, received: 19},
		"with a target larger than the disk":    {settings: map[string]string{targetCapacityPercent: "null", targetCapacityBytes: fmt.Sprint(gibibyte)}, received: 71},
		"with a few other files on the disk":    {other: 300 * mebibyte, received: 57},
		"with many other files on the disk":     {other: 600 * mebibyte, received: 37},
		"with tiered storage":                   {uploaded: size / 2, received: 100},
		"with a low limit of replicas per core": {settings: map[string]string{partitionsPerCore: "20", reservedOnFirstCore: "2"}, received: 18},
	} {
		t.Run(name, func(t *testing.T) {
			orders := topic("orders", 100, 3, size)
			orders.UploadedBytes = c.uploaded
			f := newFixture(t, Options{Topics: []Topic{orders}})
			f.setProperty(BalancingMode, "off")
			for name, value := range c.settings {
				f.setProperty(name, value)
			}
			f.diskBytes = 1000 * mebibyte
			f.startOnEmptyDisk(3)
			f.disks[3].OtherBytes = c.other
			f.decommission(2)
			f.advance(5 * balancerPeriod)
			assert.Len(t, f.ReplicasOn(3), c.received)
		})
	}
}

func TestARebalanceFillsABrokerTo48Percent(t *testing.T) {
	f := newFixture(t, Options{Topics: []Topic{topic("orders", 100, 3, 10*mebibyte-1)}})
	f.diskBytes = 1000 * mebibyte
	f.startOnEmptyDisk(3)
	f.advance(5 * balancerPeriod)
	assert.Len(t, f.ReplicasOn(3), 48)
}

func TestARebalanceRunsDuringADecommission(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(5)})
	f.SetMovesPaused(true)
	f.decommission(4)
	f.advance(time.Second)
	leaving := f.MovesInFlight()
	f.startOnEmptyDisk(5)
	f.advance(balancerPeriod)
	assert.Greater(t, len(f.MovesInFlight()), len(leaving))
	assert.NotEmpty(t, f.ReplicasOn(5))
}

func TestWithBalancingOffOnlyAnExplicitRequestRebalances(t *testing.T) {
	const rebalance = "POST /v1/partitions/rebalance"
	f := newFixture(t, Options{})
	f.setProperty(BalancingMode, "off")
	f.startOnEmptyDisk(3)
	f.advance(balancerPeriod)
	f.setProperty(BalancingMode, "node_add")
	f.advance(balancerPeriod)
	assert.Empty(t, f.ReplicasOn(3))

	f.setProperty(BalancingMode, "off")
	assert.Equal(t, podName(0), f.serve(1, rebalance, 0).RedirectTo)
	assert.Equal(t, 200, f.call(0, rebalance).status)
	assert.Equal(t, 503, f.call(0, rebalance).status)
	f.advance(2 * balancerPeriod)
	assert.InDelta(t, 66.0/4, len(f.ReplicasOn(3)), 1)
	assert.Equal(t, 200, f.call(0, rebalance).status)
}

func TestContinuousBalancingEmptiesABrokerThatStaysAway(t *testing.T) {
	for mode, emptied := range map[string]bool{"node_add": false, "continuous": true} {
		f := newFixture(t, Options{Pods: pods(4)})
		f.setProperty(BalancingMode, mode)
		f.advanceUntil(f.running[3].Stop)
		f.advance(15 * time.Minute)
		assert.Zero(t, f.BytesMoved())
		f.advance(2 * balancerPeriod)
		assert.Equal(t, emptied, len(f.ReplicasOn(3)) == 0, mode)
	}
}

func TestADisabledPartitionNeverMoves(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	name := f.ReplicasOn(3)[0]
	require.NoError(t, f.SetPartitionDisabled(name, true))
	f.decommission(3)
	f.advance(3 * balancerPeriod)
	assert.Equal(t, []string{name}, f.ReplicasOn(3))
	assert.Equal(t, true, f.get(0, "/v1/cluster/health_overview")["is_healthy"])
}

func (f *fixture) replicasOfTopic(id int, topic string) int {
	return count(f.ReplicasOn(id), func(name string) bool { return strings.HasPrefix(name, "kafka/"+topic+"/") })
}

// Broker 3 has by far the fewest replicas in all, but already has its share of the topic "small".
func TestTheCountOfATopicOutranksTheTotalCount(t *testing.T) {
	for aware, want := range map[string]int{"true": 4, "false": 6} {
		f := newFixture(t, Options{Pods: pods(4), Topics: []Topic{topic("small", 12, 1, mebibyte)}})
		f.decommission(3)
		require.NoError(t, f.CreateTopic(topic("large", 90, 1, mebibyte)))
		require.NoError(t, f.Execute(Recommission, 3))
		require.Equal(t, 3, f.replicasOfTopic(3, "small"))
		f.setProperty(topicAware, aware)
		f.remove(0)
		assert.Equal(t, want, f.replicasOfTopic(3, "small"), "topic-aware: %s", aware)
	}
}

func TestTheEmptierDiskBreaksATieOfCounts(t *testing.T) {
	for seed := range uint64(8) {
		f := newFixture(t, Options{Seed: seed, Topics: []Topic{topic("orders", 3, 1, mebibyte)}})
		f.disks[1].OtherBytes = 15 * gibibyte
		f.remove(0)
		assert.Len(t, f.ReplicasOn(2), 2)
	}
}

func TestModeOffDropsARebalanceOnlyOnceNoMoveIsInFlight(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	f.setProperty(BalancingMode, modeOff)
	f.SetMovesPaused(true)
	require.NoError(t, f.MoveReplica(slices.DeleteFunc(f.ReplicasOn(0), func(name string) bool { return slices.Contains(f.ReplicasOn(1), name) })[0], 0, 1))
	f.startOnEmptyDisk(4)
	f.advance(2 * balancerPeriod)
	require.Empty(t, f.ReplicasOn(4))
	f.setProperty(BalancingMode, modeNodeAdd)
	f.advance(balancerPeriod)
	assert.NotEmpty(t, f.ReplicasOn(4))
}

func TestContinuousBalancingNeedsALicense(t *testing.T) {
	const setContinuous = ` {"upsert":{"partition_autobalancing_mode":"continuous"},"remove":[]}`
	f := newFixture(t, Options{Pods: pods(4)})
	assert.Equal(t, 200, f.call(0, "PUT /v1/cluster_config?dry_run=true"+setContinuous).status)
	assert.Nil(t, f.PropertyOverride(BalancingMode))
	f.setProperty(BalancingMode, modeContinuous)

	f.SetLicense(License{Expired: true})
	assert.Equal(t, 400, f.call(0, "PUT /v1/cluster_config?dry_run=true"+setContinuous).status)
	assert.Equal(t, 400, f.call(0, "PUT /v1/cluster_config"+setContinuous).status)
	assert.Equal(t, modeContinuous, f.get(0, "/v1/cluster_config")[BalancingMode])
	f.startOnEmptyDisk(4)
	f.advance(3 * balancerPeriod)
	assert.NotEmpty(t, f.ReplicasOn(4), "it acts as node_add")
	f.running[3].Kill()
	f.advance(20 * time.Minute)
	assert.NotEmpty(t, f.ReplicasOn(3), "it does not heal")
}

func TestContinuousBalancingRepairsRacksAndRelievesFullDisks(t *testing.T) {
	for _, mode := range []string{modeNodeAdd, modeContinuous} {
		f := newFixture(t, Options{Pods: pods(4), Topics: []Topic{topic("orders", 4, 3, gibibyte)}}, "a", "b", "c", "a")
		f.setProperty(BalancingMode, mode)
		require.NoError(t, f.MoveReplica(f.ReplicasOn(0)[0], 1, 3))
		f.advance(4 * balancerPeriod)
		assert.Equal(t, mode == modeContinuous, len(f.ReplicasOn(1)) == 4, mode)

		before := len(f.ReplicasOn(0))
		f.disks[0].OtherBytes = f.disks[0].FreeBytes() - 2*gibibyte
		f.advance(4 * balancerPeriod)
		assert.Equal(t, mode == modeContinuous, len(f.ReplicasOn(0)) < before, mode)
	}
}

func TestOnlyTheBalancersMovesAreShortWithTieredStorage(t *testing.T) {
	orders := topic("orders", 4, 1, 100*mebibyte)
	orders.UploadedBytes = 95 * mebibyte
	f := newFixture(t, Options{Pods: pods(4), Topics: []Topic{orders}})
	copiedBy := func(action func()) int64 {
		before := f.BytesMoved()
		action()
		f.advance(3 * balancerPeriod)
		return f.BytesMoved() - before
	}
	assert.EqualValues(t, 100*mebibyte, copiedBy(func() { f.decommission(3) }), "no initial retention is set")
	f.setProperty(initialRetentionBytes, fmt.Sprint(10*mebibyte))
	assert.EqualValues(t, 10*mebibyte, copiedBy(func() { f.startOnEmptyDisk(4) }))
	assert.EqualValues(t, 100*mebibyte, copiedBy(func() { require.NoError(t, f.MoveReplica(f.ReplicasOn(0)[0], 0, 1)) }))
	assert.EqualValues(t, 10*mebibyte, copiedBy(func() { f.decommission(2) }))
}
