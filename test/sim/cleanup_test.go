package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

// terminateWhileRemovingSurge terminates the upgrade at the first start of an activity after the last surge broker was
// scaled down. It calls atScaleDown just after that scale-down.
func terminateWhileRemovingSurge(t *testing.T, scenario Scenario, activity string, atScaleDown func(*run)) Outcome {
	outcome := runWith(t, scenario, func(r *run) {
		isScaledDown := false
		r.server.OnStart = func(attempt *temporal.Attempt) {
			r.onActivityStart(attempt)
			if !isScaledDown && r.activityCounts["ScaleAway"] > 0 && r.snapshot().Brokers == scenario.Brokers {
				isScaledDown = true
				atScaleDown(r)
			}
			if isScaledDown && attempt.Activity == activity {
				r.timeline.After(0, func() { r.inject(Incident{Fault: FaultTerminate}) })
			}
		}
	})
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	require.Equal(t, upgrade.PhaseAborted, outcome.Status.Phase)
	return outcome
}

// The checker verifies that no surge broker keeps its PVC or its registration.
func TestCleanupFinishesTheRemovalOfSurgeBrokers(t *testing.T) {
	onBothSystems(t, func(t *testing.T, system brokers.Kind) {
		for _, activity := range []string{"AwaitOut", "AwaitClaimsGone", "Forget"} {
			for surge := 1; surge <= 2; surge++ {
				t.Run(fmt.Sprint(surge, " during ", activity), func(t *testing.T) {
					scenario := basicScenario(system)
					scenario.SpareNodes, scenario.Request.Surge = surge, upgrade.Choice(fmt.Sprint(surge))
					terminateWhileRemovingSurge(t, scenario, activity, func(*run) {})
				})
			}
		}
	})
}

func TestCleanupBringsBackASurgeBrokerThatGotAReplicaAsItStopped(t *testing.T) {
	for name, scenario := range map[string]Scenario{"one rack": basicScenario(brokers.Kafka), "a chain": threeZones(brokers.Kafka, 3)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			outcome := terminateWhileRemovingSurge(t, scenario, "AwaitOut", func(r *run) {
				require.NoError(t, r.cluster.CreateTopic(brokers.Topic{Name: "late", Partitions: 4, Replicas: 3, Bytes: 1 << 20}))
				r.topicCreatedAt["late"] = time.Now()
			})
			requireInOrder(t, outcome.Trace, "runs a cleanup", "undo any scale-down of broker-3", "reassign late", "delete claim streaming/datadir-broker-3")
		})
	}
}

// A Redpanda broker turns NotReady once its cluster has removed it, so the cluster never looks healthy again.
func TestCleanupAfterAChainRemovesASurgeBrokerThatIsDecommissioned(t *testing.T) {
	scenario := threeZones(brokers.Redpanda, 3)
	scenario.Incidents = []Incident{{Fault: FaultTerminate, During: "ScaleAway", Nth: 1}}
	outcome := Run(t, scenario)
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	require.True(t, outcome.BrokerChangedZone)
	requireInOrder(t, outcome.Trace, "runs a cleanup", "start    ScaleAway", "delete claim streaming/datadir-broker-3")
}

func TestCleanupRecreatesAPodWhosePVCWasDeleted(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.OldKubernetes, scenario.Incidents = true, []Incident{{Fault: FaultTerminate, During: "AwaitClaimsGone", Nth: 1}}
	outcome := Run(t, scenario)
	require.Empty(t, outcome.Violations, strings.Join(outcome.Trace, "\n"))
	requireInOrder(t, outcome.Trace, "runs a cleanup", "delete pod streaming/broker-0", "status   aborted")
}
