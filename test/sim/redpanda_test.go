package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

// fullRedpanda returns a scenario with three Redpanda brokers whose disks are the given percentage full.
func fullRedpanda(percent int64) Scenario {
	scenario := basicScenario(brokers.Redpanda)
	scenario.DiskBytes, scenario.SpareNodes = 10_000<<20, 3
	scenario.Topics = []brokers.Topic{{Name: "orders", Partitions: 20, Replicas: 3, Bytes: percent * 5 << 20}}
	return scenario
}

// runWithBlockedPlan runs a scenario whose plan is blocked, and calls fix after two minutes. It returns the blocker's
// message and fix.
func runWithBlockedPlan(t *testing.T, scenario Scenario, reason upgrade.Reason, prepare, fix func(*run) error) string {
	var blockers []upgrade.Blocker
	requireSuccess(t, scenario, runWith(t, scenario, func(r *run) {
		if prepare != nil {
			require.NoError(t, prepare(r))
			r.stepFor(time.Minute)
		}
		r.timeline.After(2*time.Minute, func() {
			blockers = r.person.status.Blockers
			assert.Empty(t, r.outcome.Writes, "nothing is changed under a blocked plan")
			assert.NoError(t, fix(r))
		})
	}))
	require.NotEmpty(t, blockers)
	require.Equal(t, reason, blockers[0].Reason, blockers)
	return blockers[0].Message + ". " + blockers[0].Fix
}

func setProperty(property, value string) func(*run) error {
	return func(r *run) error { return r.cluster.Redpanda.SetProperty(property, value) }
}

func TestRedpandaFillsADiskOnlyTo57Percent(t *testing.T) {
	for _, disk := range []upgrade.Disk{upgrade.DiskMove, upgrade.DiskRebuild} {
		t.Run(string(disk), func(t *testing.T) {
			t.Parallel()
			scenario := fullRedpanda(56)
			scenario.Request.Disk = disk
			outcome := runToSuccess(t, scenario)
			assert.Empty(t, outcome.BlockerReasons)
			assert.Equal(t, 3, outcome.Final.Brokers)

			scenario = fullRedpanda(58)
			scenario.Request.Disk = disk
			text := runWithBlockedPlan(t, scenario, upgrade.ReasonDiskSpace, nil, setProperty("disk_reservation_percent", "10"))
			assert.Contains(t, text, "Redpanda fills a disk only to 57%")
			assert.Contains(t, text, "Raise retention_local_target_capacity_percent or lower disk_reservation_percent")
		})
	}
}

// Without a surge broker, the disks of the three remaining brokers would be 60% full.
func TestFourRedpandaBrokersAt45PercentNeedASurge(t *testing.T) {
	scenario := fullRedpanda(60)
	scenario.Brokers = 4
	requireInOrder(t, runToSuccess(t, scenario).Trace, "scale broker up by 1", "decant   decommission broker 0")
}

func TestDataThatRedpandaDoesNotMoveNeedsNoDiskSpace(t *testing.T) {
	t.Run("logs in tiered storage", func(t *testing.T) {
		scenario := fullRedpanda(60)
		scenario.Topics[0].UploadedBytes, scenario.Properties = scenario.Topics[0].Bytes*9/10, map[string]string{"cloud_storage_enabled": "true"}
		outcome := runToSuccess(t, scenario)
		assert.Empty(t, outcome.BlockerReasons)
	})
	t.Run("other files on the disk", func(t *testing.T) {
		scenario := fullRedpanda(20)
		outcome := requireSuccess(t, scenario, runWith(t, scenario, func(r *run) {
			r.cluster.FillDisk("broker-0", 80)
			r.stepFor(time.Minute)
		}))
		assert.Empty(t, outcome.BlockerReasons)
	})
}

func TestRedpandaLimitsReplicasPerCore(t *testing.T) {
	scenario := fullRedpanda(1)
	scenario.Properties = map[string]string{"topic_partitions_per_shard": "16"}
	text := runWithBlockedPlan(t, scenario, upgrade.ReasonReplicaLimit, nil, setProperty("topic_partitions_per_shard", "20"))
	assert.Contains(t, text, "at most 16 replicas for each core. Raise topic_partitions_per_shard")
}

func TestADisabledPartitionBlocksThePlan(t *testing.T) {
	disable := func(disabled bool) func(*run) error {
		return func(r *run) error {
			return r.cluster.Redpanda.SetPartitionDisabled(brokers.PartitionID{Topic: "orders", Index: 1}, disabled)
		}
	}
	text := runWithBlockedPlan(t, basicScenario(brokers.Redpanda), upgrade.ReasonDisabledPartition, disable(true), disable(false))
	assert.Contains(t, text, "replicas of orders have nowhere to go")
}

func replicasIn(world check.World, pod string) (replicas int) {
	id := world.Members[slices.IndexFunc(world.Members, func(m check.Member) bool { return m.Pod == pod })].ID
	for _, partition := range world.Partitions {
		if slices.Contains(partition.Target, id) {
			replicas++
		}
	}
	return replicas
}

func TestReplacementBrokerGetsReplicasWhenBalancingIsOff(t *testing.T) {
	const rebalance = "POST partitions/rebalance"
	scenario := fullRedpanda(10)
	scenario.Properties = map[string]string{balancingMode: "off"}
	outcome := runToSuccess(t, scenario)
	assert.Equal(t, 20, replicasIn(outcome.Final, "broker-0"))
	assert.NotContains(t, strings.Join(outcome.Writes, "\n"), rebalance, "the replacement gets the surge broker's replicas")

	scenario.Brokers = 4
	outcome = runToSuccess(t, scenario)
	assert.InDelta(t, 15, replicasIn(outcome.Final, "broker-0"), 1)
	requireInOrder(t, outcome.Writes, rebalance)

	scenario.Properties["partition_autobalancing_max_disk_usage_percent"] = "0"
	assert.Zero(t, replicasIn(runToSuccess(t, scenario).Final, "broker-0"), "a balancer that can move nothing is not waited for")
}

func TestSlowRestartMovesNoDataUnderContinuousBalancing(t *testing.T) {
	for name, own := range map[string]string{"the default timeout": "", "a person's timeout": "600"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario := basicScenario(brokers.Redpanda)
			scenario.Brokers, scenario.Request.Disk, scenario.Request.Provider = 4, upgrade.DiskKeep, ProviderReboot
			scenario.Properties = map[string]string{balancingMode: "continuous"}
			if own != "" {
				scenario.Properties[model.AvailabilityTimeout] = own
			}
			scenario.Incidents = []Incident{{Fault: FaultNodeIsolated, During: "GiveUpMachine", Nth: 1, Target: "old-0", Duration: 20 * time.Minute}}
			outcome := runToSuccess(t, scenario)
			assert.Greater(t, outcome.Duration, 20*time.Minute)
			assert.Zero(t, outcome.BytesMoved)
			assert.Equal(t, outcome.Initial.Throttles, outcome.Final.Throttles)
		})
	}
}

// Three brokers finish their decommission during a pause. The one that was the controller leader turns NotReady, and
// the other two do so once it is gone.
func TestRemovedBrokersDoNotExhaustTheirPDB(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.Brokers, scenario.SpareNodes, scenario.Request.Surge = 4, 3, "3"
	scenario.Request.Nodes, scenario.Request.MaxUnavailable = []string{"old-0", "old-1", "old-2"}, "3"
	scenario.Incidents = []Incident{{Fault: FaultPause, During: "AwaitEmpty", Nth: 6, Duration: 5 * time.Minute}}
	notReady := 0
	outcome := runObserved(t, scenario, func(r *run) {
		notReady = max(notReady, len(slices.DeleteFunc(slices.Clone(r.kube.Pods()), func(pod *corev1.Pod) bool {
			return kubernetes.PodReady(pod) || pod.Status.Phase != corev1.PodRunning || r.cluster.BrokerIn(pod.Name) != brokers.NoBroker
		})))
	})
	assert.Positive(t, notReady)
	requireInOrder(t, outcome.Trace, "fixed    pause", "disruption budget", "decant   delete pod streaming/broker-")
	assert.Empty(t, outcome.BlockerReasons)
}

// The chart's three pods are the only seed servers. If all three started with empty disks, they would found a second
// cluster.
func TestWaveKeepsOneRedpandaSeedServer(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.SpareNodes, scenario.NoPDB = 3, true
	scenario.Request = upgrade.Request{Selector: "pool=old", Provider: ProviderReplace, MaxUnavailable: "3", Surge: "3"}
	requireInOrder(t, runToSuccess(t, scenario).Trace, "decant   decommission broker", "decant   decommission broker",
		"wait for broker-0 to join", "decant   decommission broker 2")
}

// A replacement broker is Ready a few seconds before it reports its disk, and until then it seems to have no free
// space.
func TestOneSurgeBrokerIsEnoughForARedpandaPoolWithoutSettleTime(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.Request = upgrade.Request{Selector: "pool=old", Provider: ProviderReplace, Settle: new(upgrade.Duration(0))}
	assert.Equal(t, 1, strings.Count(strings.Join(runToSuccess(t, scenario).Trace, "\n"), "start    ScaleUp"))
}

// Each replica takes a minute to copy, and the old broker id is down throughout.
func TestSlowRebuildIsNotReportedAsStalled(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.Request.Disk, scenario.CopyRate = upgrade.DiskRebuild, 8<<20
	assert.Empty(t, runToSuccess(t, scenario).BlockerReasons)
}
