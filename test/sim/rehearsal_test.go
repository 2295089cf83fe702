package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

func TestObstacleThatAppearsMidMoveKeepsTheBrokerOnItsDisk(t *testing.T) {
	for _, incident := range []Incident{
		{Fault: FaultAdmissionDenial, Target: string(kubernetes.RefusePods)}, {Fault: FaultAdmissionDenial, Target: string(kubernetes.RefusePVCs)},
		{Fault: FaultAdmissionDenial, Target: string(kubernetes.RefusePVCDeletion)}, {Fault: FaultUnschedulableTemplate},
	} {
		t.Run(string(incident.Fault)+incident.Target, func(t *testing.T) {
			onBothSystems(t, func(t *testing.T, system brokers.Kind) {
				scenario, incident := basicScenario(system), incident
				incident.During, incident.Nth, incident.Duration = "AwaitEmpty", 1, 20*time.Minute
				scenario.Incidents = []Incident{incident}
				trace := runToSuccess(t, scenario).Trace
				for _, line := range trace[:requireInOrder(t, trace, "FAULT", "blocked", "fixed    ")[2]] {
					assert.NotRegexp(t, `decant +(delete|evict|remove)`, line)
				}
			})
		})
	}
}

func TestABusyKafkaClusterIsUpgraded(t *testing.T) {
	for _, size := range []int{3, 4, 6} {
		scenario := basicScenario(brokers.Kafka)
		scenario.Brokers = size
		scenario.Incidents = []Incident{{Fault: FaultTopicChurn, Duration: 24 * time.Hour}, {Fault: FaultNewPartition, During: "AwaitEmpty", Nth: 1}}
		outcome := runToSuccess(t, scenario)
		assert.Less(t, outcome.Duration, time.Hour)
		for _, partition := range outcome.Final.Partitions {
			assert.Len(t, partition.Replicas, 3, partition.Name)
		}
	}
}

func TestStatusNotesThatTheFirstNodeDiffersFromThePlan(t *testing.T) {
	scenario := basicScenario(brokers.Redpanda)
	scenario.Request.Nodes = []string{"old-0", "old-1"}
	outcome := runToSuccess(t, scenario)
	first := outcome.Status
	assert.Empty(t, first.Notes)
	var objects inventory.Objects
	for _, node := range outcome.Initial.Nodes {
		objects.Nodes = append(objects.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: types.UID(node.UID)}})
	}
	scenario.Request.PlanFingerprint = plan.Fingerprint(objects, scenario.Request.Nodes) + "/" + first.Nodes[1].Name
	assert.Contains(t, strings.Join(runToSuccess(t, scenario).Status.Notes, " "),
		fmt.Sprintf("The plan began with %s, but the run has begun with %s.", first.Nodes[1].Name, first.Nodes[0].Name))
}

func TestCheckBeforeARebuildIsNotListedAsTheRebuild(t *testing.T) {
	status := runToSuccess(t, caseScenario("dead-kubelet", brokers.Kafka)).Status
	assert.True(t, slices.ContainsFunc(status.Clusters, func(task upgrade.Task) bool { return task.Name == "check before rebuilding old-0" }),
		status.Clusters)
}

func TestEveryCommandInAFixCanBePasted(t *testing.T) {
	scenario := caseScenario("dead-kubelet", brokers.Kafka)
	var fixes string
	runObserved(t, scenario, func(r *run) {
		for _, blocker := range r.person.status.Blockers {
			fixes += blocker.Fix
		}
	})
	require.Contains(t, fixes, "`decant rebuild upgrade old-0`")
}

func TestDiskOfADeadNodeIsKeptWhileThePodTemplateFitsNoNode(t *testing.T) {
	scenario := basicScenario(brokers.Kafka)
	scenario.Request.Disk, scenario.Request.Strategy = upgrade.DiskRebuild, upgrade.StrategyLazy
	scenario.Incidents = []Incident{
		{Fault: FaultNodeDeath, During: "ReadRequest", Nth: 1, Target: "old-0"},
		{Fault: FaultUnschedulableTemplate, During: "ReadRequest", Nth: 1, Duration: 10 * time.Minute},
	}
	requireInOrder(t, runToSuccess(t, scenario).Trace, "the node lacks the label "+missingLabel, "fixed    template", "delete claim streaming/datadir-broker-0")
}
