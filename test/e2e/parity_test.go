package e2e

// Some tests run their upgrade again in the simulation, and require the same result from both. Where the two differ,
// the lab is right and the simulation must be fixed.

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/test/sim"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/upgrade"
)

// These incidents are the simulation's equivalents of what the tests do to their labs.
var (
	quotaUsedUpAtFirst = sim.Incident{Fault: sim.FaultQuota, Duration: time.Minute}
	abortMidMove       = sim.Incident{Fault: sim.FaultAbort, During: "AwaitEmpty", Nth: 1, Delay: 10 * time.Second}
)

// runSummary has the parts of a run that do not depend on timing.
type runSummary struct {
	Phase upgrade.Phase
	Abort upgrade.AbortOutcome
	// Steps and Proofs are keyed by task, and Activities by workflow and task, because tasks run concurrently.
	Steps, Proofs, Activities map[string][]string

	// The other fields describe the final state. Replicas are counted by topic, because the balancers place them at
	// random.
	PVCs     map[string]string
	Nodes    []string
	Brokers  []int
	Replicas map[string]int
}

// alsoInSimulation reads the topology of a fresh lab. Call the returned function after the upgrade has ended: it runs
// the same upgrade in the simulation, and compares the two runs.
func (r *runner) alsoInSimulation(incidents ...sim.Incident) func() {
	r.t.Helper()
	nodes := r.nodeNames()
	topology, pvcs := r.topology(nodes), r.pvcNamesByUID()
	return func() {
		r.t.Helper()
		if r.t.Failed() {
			return
		}
		status := r.await("the end", func(status upgrade.Status) bool { return status.Phase.Ended() })
		want := r.labSummary(status, nodes, pvcs)
		status.Request.PlanFingerprint = "" // The fingerprint names the lab's machines by UID.
		outcome := sim.Run(r.t, sim.Scenario{Topology: topology, Request: status.Request, Incidents: incidents})

		assert.Empty(r.t, outcome.Violations)
		assert.Equal(r.t, want, simulatedSummary(outcome, nodes), "expected is the lab's run, and actual is the simulation's")
		if r.Kafka != nil { // On Redpanda, the cluster's own rebalancing races with the upgrade.
			report := auditOf(r.t, r.Lab)
			assert.InEpsilon(r.t, float64(report.BytesMoved)/float64(report.BytesStored), float64(outcome.BytesMoved)/float64(outcome.BytesStored), 0.05, "the share of the data that was copied")
		}
		if r.t.Failed() {
			r.t.Logf("the simulation:\n%s", strings.Join(outcome.Trace, "\n"))
		}
	}
}

// topology describes the lab for the simulation. It supports only labs with one rack, local disks and no voter in
// Kubernetes.
func (r *runner) topology(nodes []string) sim.Topology {
	r.t.Helper()
	count := func(prefix string) int {
		return len(slices.DeleteFunc(slices.Clone(nodes), func(name string) bool { return !strings.HasPrefix(name, prefix) }))
	}
	topology := sim.Topology{System: brokers.Redpanda, Brokers: count("old-"), SpareNodes: count("new-"), PlainNodes: count("plain-"), DedicatedNodes: true, CopyRate: 40 << 20}
	if r.Kafka != nil {
		topology.System = brokers.Kafka
	}
	const replicationFactor = 3
	_, replicas := r.brokersAndReplicas()
	for _, name := range slices.Sorted(maps.Keys(replicas)) {
		topology.Topics = append(topology.Topics, brokers.Topic{Name: name, Partitions: replicas[name] / replicationFactor, Replicas: replicationFactor, Bytes: 128 << 20})
	}
	return topology
}

// brokersAndReplicas returns the broker ids, and the number of replicas of each topic. It counts a moving replica
// twice, so on Redpanda it is exact only with three brokers, among which no replica can move.
func (r *runner) brokersAndReplicas() (ids []int, replicas map[string]int) {
	r.t.Helper()
	replicas = map[string]int{}
	if r.Kafka == nil {
		for _, id := range r.memberIDs() {
			for _, partition := range r.Redpanda.ReplicasOn(id) {
				replicas[topicOf(partition)]++
			}
		}
		return r.memberIDs(), replicas
	}
	client, err := r.KafkaClient()
	require.NoError(r.t, err)
	defer client.Close()
	k := kafkaRunner{runner: r, client: client, admin: kadm.NewClient(client)}
	for partition, holders := range k.placement() {
		replicas[topicOf(partition)] += len(holders)
	}
	for _, id := range k.registeredBrokers() {
		ids = append(ids, int(id))
	}
	return ids, replicas
}

// topicOf returns the topic of a partition that is named [NAMESPACE/]TOPIC/INDEX.
func topicOf(partition string) string {
	parts := strings.Split(partition, "/")
	return parts[len(parts)-2]
}

func (r *runner) pvcNamesByUID() map[string]string {
	names := map[string]string{}
	for name, uid := range r.pvcUIDs() {
		names[string(uid)] = name
	}
	return names
}

func (r *runner) labSummary(status upgrade.Status, firstNodes []string, firstPVCs map[string]string) runSummary {
	r.t.Helper()
	s := newRunSummary(status)
	for workflowID, history := range r.histories() {
		for _, event := range history.Events {
			if scheduled := event.GetActivityTaskScheduledEventAttributes(); scheduled != nil {
				task, _, _ := strings.Cut(scheduled.GetActivityId(), "#")
				name := scheduled.GetActivityType().GetName()
				// Whether an abort interrupts a write, which the workflow must then wait for, depends on timing.
				if name != activities.AwaitInFlightWrites.Name || status.Phase != upgrade.PhaseAborted {
					s.addActivity(strings.TrimPrefix(workflowID, r.upgradeID), task, name)
				}
			}
		}
	}
	s.PVCs, s.Nodes = pvcOutcomes(firstPVCs, r.pvcNamesByUID()), maskAddedNodes(r.nodeNames(), firstNodes)
	s.Brokers, s.Replicas = r.brokersAndReplicas()
	return s
}

// activityStart matches a line of the trace such as "1.5s start  Cordon: cordon old-0  (upgrade.node.old-0/old-0#3.1)".
var activityStart = regexp.MustCompile(`s start +(\w+): .*  \(upgrade(.*?)/([^#]*)#\d+\.1\)$`)

func simulatedSummary(outcome sim.Outcome, firstNodes []string) runSummary {
	s := newRunSummary(outcome.Status)
	for _, line := range outcome.Trace {
		if match := activityStart.FindStringSubmatch(line); match != nil {
			s.addActivity(match[2], match[3], match[1])
		}
	}
	s.PVCs = pvcOutcomes(simulatedPVCs(outcome.Initial), simulatedPVCs(outcome.Final))
	for _, node := range outcome.Final.Nodes {
		s.Nodes = append(s.Nodes, node.Name)
	}
	for _, member := range outcome.Final.Members {
		if member.Broker {
			s.Brokers = append(s.Brokers, int(member.ID))
		}
	}
	for _, partition := range outcome.Final.Partitions {
		s.Replicas[topicOf(partition.Name)] += len(partition.Target)
	}
	slices.Sort(s.Brokers)
	s.Nodes = maskAddedNodes(s.Nodes, firstNodes)
	return s
}

func simulatedPVCs(world check.World) map[string]string {
	names := map[string]string{}
	for _, pvc := range world.PVCs {
		names[pvc.UID] = pvc.Name
	}
	return names
}

// pvcOutcomes says whether the PVC of each name was kept, replaced, deleted or added. A surge broker's PVC exists at
// neither end, and shows only among the proofs.
func pvcOutcomes(first, last map[string]string) map[string]string {
	outcomes := map[string]string{}
	for _, name := range first {
		outcomes[name] = "deleted"
	}
	for uid, name := range last {
		switch {
		case first[uid] != "":
			outcomes[name] = "kept"
		case outcomes[name] != "":
			outcomes[name] = "replaced"
		default:
			outcomes[name] = "added"
		}
	}
	return outcomes
}

func newRunSummary(status upgrade.Status) runSummary {
	s := runSummary{Phase: status.Phase, Abort: status.Abort, Steps: map[string][]string{}, Proofs: map[string][]string{}, Activities: map[string][]string{}, Replicas: map[string]int{}}
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		var steps []string
		for _, record := range task.Steps {
			// The steps "turn" and "inspect" are recorded only if they had to wait.
			if record.Step != upgrade.StepTurn && record.Step != upgrade.StepInspect {
				steps = append(steps, string(record.Step))
			}
		}
		s.Steps[task.Name] = append(slices.Compact(steps), string(task.State))
		for _, proof := range task.Proofs {
			kind, _, _ := strings.Cut(proof.Subject, " ")
			s.Proofs[task.Name] = append(s.Proofs[task.Name], kind)
		}
	}
	return s
}

// addActivity records an activity, and merges repeats, because a wait is scheduled again whenever its status changes.
// It leaves out Idle and Admit, which depend on how the nodes happen to overlap. It also leaves out PrepareSurge,
// because the simulated Redpanda has no start-up script.
func (s runSummary) addActivity(workflow, task, activity string) {
	if key := fmt.Sprint(cmp.Or(workflow, "top"), " ", task); !slices.Contains([]string{"Idle", "Admit", "PrepareSurge"}, activity) {
		s.Activities[key] = slices.Compact(append(s.Activities[key], activity))
	}
}

// maskAddedNodes hides the names that a cloud gave to its new machines.
func maskAddedNodes(nodes, first []string) []string {
	for i, name := range nodes {
		if !slices.Contains(first, name) {
			nodes[i] = "added"
		}
	}
	slices.Sort(nodes)
	return nodes
}
