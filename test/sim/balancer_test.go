package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/upgrade"
)

const (
	switchOff        = `"partition_autobalancing_mode":"off"`
	requestRebalance = "POST partitions/rebalance"
)

// redpandaPool returns a scenario that upgrades every node of a Redpanda cluster, whose balancer's mode is the default
// of a release with a licence: "continuous".
func redpandaPool(count int) Scenario {
	scenario := basicScenario(brokers.Redpanda)
	scenario.Brokers, scenario.Request = count, upgrade.Request{Selector: "pool=old", Provider: ProviderReplace}
	scenario.Topics = []brokers.Topic{
		{Name: "orders", Partitions: 12, Replicas: 3, Bytes: 128 << 20},
		{Name: "payments", Partitions: 7, Replicas: 3, Bytes: 256 << 20},
		{Name: "audit", Partitions: 3, Replicas: 3, Bytes: 16 << 20},
	}
	return scenario
}

// withExplicitContinuous makes "continuous" a mode that a person has set, and that only a licence can set again.
func withExplicitContinuous(scenario Scenario) Scenario {
	scenario.OldRedpanda, scenario.Properties = true, map[string]string{balancingMode: "continuous"}
	return scenario
}

func timesSwitchedOff(outcome Outcome) int {
	return strings.Count(strings.Join(outcome.Writes, "\n"), switchOff)
}

func TestRedpandaCopiesEachByteAboutOnce(t *testing.T) {
	for _, c := range []struct {
		brokers int
		surge   upgrade.Choice
		limit   float64
	}{{3, upgrade.Auto, 1.40}, {6, upgrade.Auto, 1.25}, {6, upgrade.Never, 1.40}} {
		t.Run(fmt.Sprint(c.brokers, " brokers, surge ", c.surge), func(t *testing.T) {
			t.Parallel()
			scenario := redpandaPool(c.brokers)
			scenario.Request.Surge = c.surge
			outcome := runToSuccess(t, scenario)
			scenario.Request.DryRun = true
			plan := Run(t, scenario).Status.Plan
			assert.Contains(t, strings.Join(plan.Notes, " "), "It restores continuous whenever a broker is down")
			assert.LessOrEqual(t, float64(outcome.BytesMoved)/float64(outcome.BytesStored), c.limit)
			assert.InEpsilon(t, outcome.BytesMoved, int64(plan.Bytes), 0.15, "the plan counts all the copying")
			assert.Equal(t, 1, timesSwitchedOff(outcome))
			requireInOrder(t, outcome.Writes, switchOff, "decommission broker", `"remove":["partition_autobalancing_mode"]`)
		})
	}
}

func TestRedpandasMovesStayShortWithTieredStorage(t *testing.T) {
	scenario := redpandaPool(4)
	scenario.Request.Surge = upgrade.Never
	scenario.Properties = map[string]string{"cloud_storage_enabled": "true", "initial_retention_local_target_bytes_default": "1"}
	for i, topic := range scenario.Topics {
		scenario.Topics[i].UploadedBytes = topic.Bytes * 9 / 10
	}
	outcome := runToSuccess(t, scenario)
	requireInOrder(t, outcome.Writes, requestRebalance)
	assert.Less(t, float64(outcome.BytesMoved)/float64(outcome.BytesStored), 0.2, "a tenth of each partition is only on the disks")
}

// runCountingUnthrottledBytes runs a scenario that must succeed, and counts the bytes that are copied without a
// throttle, or after the upgrade has ended.
func runCountingUnthrottledBytes(t *testing.T, scenario Scenario, prepare func(*run)) (_ Outcome, unthrottled int64) {
	var before int64
	wasThrottled := false
	outcome := requireSuccess(t, scenario, runWith(t, scenario, func(r *run) {
		prepare(r)
		r.timeline.Every(time.Second/2, func() {
			isThrottled := r.cluster.Metadata().Throttles["the cluster"] != ""
			if !isThrottled && !wasThrottled {
				unthrottled += r.cluster.BytesMoved() - before
			}
			before, wasThrottled = r.cluster.BytesMoved(), isThrottled
		})
	}))
	return outcome, unthrottled
}

func TestTheFinalRebalanceIsThrottledAwaitedAndCounted(t *testing.T) {
	for _, throttle := range []upgrade.Rate{upgrade.ThrottleAuto, 5 << 20} {
		for _, mode := range []string{"node_add", "off"} {
			t.Run(fmt.Sprint(throttle, " ", mode), func(t *testing.T) {
				t.Parallel()
				scenario := redpandaPool(4)
				scenario.Request = upgrade.Request{Nodes: []string{"old-0"}, Provider: ProviderReplace, Surge: upgrade.Never, Throttle: throttle}
				scenario.Properties = map[string]string{balancingMode: mode}
				var movedBefore int64
				var shown upgrade.Bytes
				outcome, unthrottled := runCountingUnthrottledBytes(t, scenario, func(r *run) {
					r.timeline.Every(time.Second, func() {
						if r.activityCounts["ReleaseBalancer"] == 0 {
							movedBefore = r.cluster.BytesMoved()
						} else if tasks := r.person.status.Clusters; len(tasks) > 0 && tasks[0].Progress != nil {
							shown = tasks[0].Progress.BytesTotal
						}
					})
				})
				requireInOrder(t, outcome.Writes, requestRebalance)
				assert.Zero(t, unthrottled)
				assert.InEpsilon(t, outcome.BytesMoved-movedBefore, int64(shown), 0.3)
				assert.InDelta(t, 66.0/4, replicasIn(outcome.Final, "broker-0"), 1)
			})
		}
	}
}

func TestSelfHealingReturnsWhileAnotherBrokerIsDown(t *testing.T) {
	for name, waits := range map[string][]Incident{
		"during a move":               {{During: "AwaitEmpty"}},
		"while waiting for a machine": {{During: "GiveUpMachine"}, {Fault: FaultQuota, During: "Drain", Nth: 1, Duration: 20 * time.Minute}},
		"while paused":                {{During: "AwaitEmpty", Delay: 5 * time.Minute}, {Fault: FaultPause, During: "AwaitEmpty", Nth: 1, Duration: 20 * time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario := redpandaPool(5)
			scenario.Request = upgrade.Request{Nodes: []string{"old-0", "old-1"}, Provider: ProviderReplace}
			scenario.Incidents = append(waits[1:], Incident{
				Fault: FaultPowerLoss, During: waits[0].During, Nth: 1, Delay: waits[0].Delay, Target: "old-4", Duration: 6 * time.Minute,
			})
			var heldOffWhileDown time.Duration
			outcome := runObserved(t, scenario, func(r *run) {
				if len(r.balancerState().DownWithReplicas) > 0 {
					heldOffWhileDown += time.Second
				}
			})
			assert.Positive(t, heldOffWhileDown)
			assert.Less(t, heldOffWhileDown, 90*time.Second)
			requireInOrder(t, outcome.Trace, switchOff, "FAULT    "+string(FaultPowerLoss), `"remove":["partition_autobalancing_mode"]`, "fixed    "+string(FaultPowerLoss), switchOff)
		})
	}
}

// setModeOnce has a person set the mode as soon as the condition is true.
func setModeOnce(t *testing.T, mode string, condition func(*run) bool) func(*run) {
	done := false
	return func(r *run) {
		r.timeline.Every(time.Second, func() {
			if !done && condition(r) {
				done = true
				r.person.makeOwnChange(func() { assert.NoError(t, r.cluster.Redpanda.SetProperty(balancingMode, mode)) })
			}
		})
	}
}

func TestAPersonsChangeOfTheModeIsKept(t *testing.T) {
	for _, mode := range []string{"node_add", "continuous"} {
		t.Run("to "+mode, func(t *testing.T) {
			t.Parallel()
			scenario := redpandaPool(3)
			scenario.Request.Provider, scenario.Racks, scenario.SpareNodes = ProviderReboot, 3, 3
			scenario.OldRedpanda, scenario.Properties = mode == "continuous", map[string]string{balancingMode: "node_add"}
			outcome := requireSuccess(t, scenario, runWith(t, scenario, setModeOnce(t, mode, func(r *run) bool { return r.activityCounts["AwaitEmpty"] > 0 })))
			assert.Equal(t, mode, outcome.Final.Throttles[brokers.BalancerMode])
			assert.Equal(t, 1, timesSwitchedOff(outcome), "not even for the next rack")
		})
	}
	t.Run("to off, while a broker is down", func(t *testing.T) {
		t.Parallel()
		scenario := redpandaPool(5)
		scenario.Request = upgrade.Request{Nodes: []string{"old-0"}, Provider: ProviderReplace}
		scenario.Incidents = []Incident{{Fault: FaultPowerLoss, During: "AwaitEmpty", Nth: 1, Target: "old-4", Duration: 6 * time.Minute}}
		isHealing := func(r *run) bool {
			return r.activityCounts["AwaitEmpty"] > 0 && !r.cluster.Redpanda.IsBalancerHeldOff()
		}
		outcome := requireSuccess(t, scenario, runWith(t, scenario, setModeOnce(t, "off", isHealing)))
		assert.Equal(t, "off", outcome.Final.Throttles[brokers.BalancerMode])
	})
}

func TestABalancerThatCouldNotBeSwitchedOnAgainStaysOn(t *testing.T) {
	for name, license := range map[string]func() model.License{
		"the licence ends in an hour":  func() model.License { return model.License{ExpiresAt: time.Now().Add(time.Hour)} },
		"Redpanda refuses the dry run": func() model.License { return model.License{ExpiresAt: time.Now().AddDate(1, 0, 0), Expired: true} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			outcome, unthrottled := runCountingUnthrottledBytes(t, withExplicitContinuous(redpandaPool(3)), func(r *run) { r.cluster.Redpanda.SetLicense(license()) })
			assert.Zero(t, timesSwitchedOff(outcome))
			assert.Greater(t, float64(outcome.BytesMoved)/float64(outcome.BytesStored), 1.40, "each join was followed by a rebalance")
			assert.Zero(t, unthrottled)
			require.Len(t, outcome.Status.Notes, 1)
			assert.Contains(t, outcome.Status.Notes[0], "leaves Redpanda's balancer on")
		})
	}
	t.Run("a default needs no licence", func(t *testing.T) {
		t.Parallel()
		scenario := basicScenario(brokers.Redpanda)
		outcome := requireSuccess(t, scenario, runWith(t, scenario, func(r *run) { r.cluster.Redpanda.SetLicense(model.License{Expired: true}) }))
		assert.Equal(t, 1, timesSwitchedOff(outcome))
		assert.Empty(t, outcome.Status.Notes)
	})
}

func TestContinuousIsRestoredBeforeTheLicenseEnds(t *testing.T) {
	scenario := withExplicitContinuous(basicScenario(brokers.Redpanda))
	scenario.Incidents = []Incident{{Fault: FaultPause, During: "AwaitEmpty", Nth: 1, Duration: 20 * time.Minute}}
	outcome := requireSuccess(t, scenario, runWith(t, scenario, func(r *run) {
		r.cluster.Redpanda.SetLicense(model.License{ExpiresAt: time.Now().Add(24*time.Hour + 10*time.Minute)})
	}))
	requireInOrder(t, outcome.Trace, switchOff, `"partition_autobalancing_mode":"continuous"`, "fixed    pause")
	assert.Equal(t, 1, timesSwitchedOff(outcome))
}

func TestALicenseThatEndsUnseenLeavesTheDefaultAndANote(t *testing.T) {
	outcome := runWith(t, withExplicitContinuous(basicScenario(brokers.Redpanda)), func(r *run) {
		r.timeline.Every(time.Second, func() {
			if r.activityCounts["AwaitEmpty"] > 0 {
				r.cluster.Redpanda.SetLicense(model.License{ExpiresAt: time.Now().AddDate(1, 0, 0), Expired: true})
			}
		})
	})
	require.Equal(t, upgrade.PhaseSucceeded, outcome.Status.Phase)
	assert.NotContains(t, outcome.Final.Throttles, brokers.BalancerMode)
	require.Len(t, outcome.Status.Notes, 1)
	assert.Contains(t, outcome.Status.Notes[0], "rpk cluster config set partition_autobalancing_mode continuous")
	require.Len(t, outcome.Violations, 1, "the checker notices that the mode is not what the person had set")
	assert.Contains(t, outcome.Violations[0].Message, brokers.BalancerMode)
}

// The first write of "off" arrives only after Decant has restored the mode for a broker that is down.
func TestALateWriteDoesNotLeaveTheBalancerOff(t *testing.T) {
	scenario := redpandaPool(5)
	scenario.Request = upgrade.Request{Nodes: []string{"old-0"}, Provider: ProviderReplace}
	scenario.Incidents = []Incident{{Fault: FaultPowerLoss, During: "AwaitEmpty", Nth: 1, Target: "old-4", Duration: 10 * time.Minute}}
	outcome := requireSuccess(t, scenario, runWith(t, scenario, func(r *run) {
		var withheld *call
		r.faultOverride = func(c *call) Fault {
			if !strings.Contains(c.Subject, switchOff) {
				return ""
			}
			withheld, r.faultOverride = c, nil
			return faultWithheldWrite
		}
		r.timeline.Every(time.Minute, func() {
			if withheld != nil && r.activityCounts["AwaitEmpty"] > 0 && !r.cluster.Redpanda.IsBalancerHeldOff() {
				assert.NoError(t, r.applyWrite(withheld))
				withheld = nil
			}
		})
	}))
	requireInOrder(t, outcome.Trace, lateWriteText, `"remove":["partition_autobalancing_mode"]`, "fixed    "+string(FaultPowerLoss))
}

func TestAnAbortRestoresTheBalancerAndEndsBalanced(t *testing.T) {
	for _, during := range []string{"HoldBalancer", "AwaitEmpty", "AwaitReturn"} {
		t.Run(during, func(t *testing.T) {
			t.Parallel()
			scenario := redpandaPool(4)
			scenario.Request.Surge, scenario.Incidents = upgrade.Never, []Incident{{Fault: FaultAbort, During: during, Nth: 1}}
			if during == "AwaitEmpty" {
				scenario.Incidents[0].Delay = 15 * time.Second
			}
			outcome := Run(t, scenario)
			require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
			assert.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
			assert.Equal(t, 1, timesSwitchedOff(outcome))
			assert.InDelta(t, 66.0/4, replicasIn(outcome.Final, "broker-0"), 1)
		})
	}
}

// The upgrade is terminated once its first replacement has joined empty, and a broker is down when the cleanup begins.
func TestACleanupRestoresTheBalancerAndEndsBalanced(t *testing.T) {
	scenario := withExplicitContinuous(redpandaPool(5))
	scenario.Request.Surge, scenario.Request.Provider = upgrade.Never, ProviderReboot
	scenario.Incidents = []Incident{
		{Fault: FaultPowerLoss, During: "AwaitHealthy", Nth: 1, Target: "old-4", Duration: 15 * time.Minute},
		{Fault: FaultTerminate, During: "AwaitHealthy", Nth: 1, Delay: time.Second},
	}
	outcome := Run(t, scenario)
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	requireInOrder(t, outcome.Trace, switchOff, string(FaultTerminate), "start    WatchBalancer", `"partition_autobalancing_mode":"continuous"`,
		"fixed    "+string(FaultPowerLoss), requestRebalance)
	assert.Equal(t, "continuous", outcome.Final.Throttles[brokers.BalancerMode])
	assert.InDelta(t, 66.0/5, replicasIn(outcome.Final, "broker-0"), 1)
}
