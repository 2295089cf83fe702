package e2e

// Some tests run their upgrade again in the simulation, and require that both tell the same story.
// Where the two differ the lab is right, and the simulation's world needs mending.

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

	"github.com/decant/decant/test/sim"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/upgrade"
)

// What the tests do to their labs, in the simulation's terms.
var (
	quotaUsedUpAtFirst = sim.Incident{Fault: sim.FaultQuota, Duration: time.Minute}
	abortMidMove       = sim.Incident{Fault: sim.FaultAbort, During: "AwaitEmpty", Nth: 1, Delay: 10 * time.Second}
)

// story is what does not depend on timing in a run.
type story struct {
	Phase upgrade.Phase
	Abort upgrade.AbortOutcome
	// Steps and Proofs are by task, and Activities by workflow and task, since those run side by side.
	Steps, Proofs, Activities map[string][]string

	// The rest is how things stand at the end. Replicas are counted by topic, since the balancers place them by chance.
	Claims   map[string]string
	Nodes    []string
	Brokers  []int
	Replicas map[string]int
}

// alsoInSimulation reads the topology of a fresh lab. The function that it returns is for after the upgrade's end.
func (r *rig) alsoInSimulation(incidents ...sim.Incident) func() {
	r.t.Helper()
	nodes := r.nodeNames()
	topology, claims := r.topology(nodes), r.claims()
	return func() {
		r.t.Helper()
		if r.t.Failed() {
			return
		}
		status := r.await("the end", func(status upgrade.Status) bool { return status.Phase.Ended() })
		want := r.story(status, nodes, claims)
		status.Request.PlanFingerprint = "" // it names the lab's machines by UID
		outcome := sim.Run(r.t, sim.Scenario{Topology: topology, Request: status.Request, Incidents: incidents})

		assert.Empty(r.t, outcome.Violations)
		assert.Equal(r.t, want, simulatedStory(outcome, nodes), "the lab is expected, and the simulation actual")
		if r.Kafka != nil { // Redpanda's own rebalancing races the upgrade
			report := auditOf(r.t, r.Lab)
			assert.InEpsilon(r.t, float64(report.BytesMoved)/float64(report.BytesStored), float64(outcome.BytesMoved)/float64(outcome.BytesStored), 0.05, "the share of the data that was copied")
		}
		if r.t.Failed() {
			r.t.Logf("the simulation:\n%s", strings.Join(outcome.Trace, "\n"))
		}
	}
}

// topology knows only labs of one rack, with local disks and no voter in Kubernetes.
func (r *rig) topology(nodes []string) sim.Topology {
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

// brokersAndReplicas counts a replica that is moving twice, so on Redpanda it is for three brokers, among which none can.
func (r *rig) brokersAndReplicas() (ids []int, replicas map[string]int) {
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
	k := kafkaRig{rig: r, client: client, admin: kadm.NewClient(client)}
	for partition, holders := range k.layout() {
		replicas[topicOf(partition)] += len(holders)
	}
	for _, id := range k.registered() {
		ids = append(ids, int(id))
	}
	return ids, replicas
}

// topicOf takes [NAMESPACE/]TOPIC/INDEX.
func topicOf(partition string) string {
	parts := strings.Split(partition, "/")
	return parts[len(parts)-2]
}

// claims has the name of each, by UID.
func (r *rig) claims() map[string]string {
	names := map[string]string{}
	for name, uid := range r.claimUIDs() {
		names[string(uid)] = name
	}
	return names
}

func (r *rig) story(status upgrade.Status, firstNodes []string, firstClaims map[string]string) story {
	r.t.Helper()
	s := newStory(status)
	for workflowID, history := range r.histories() {
		for _, event := range history.Events {
			if scheduled := event.GetActivityTaskScheduledEventAttributes(); scheduled != nil {
				task, _, _ := strings.Cut(scheduled.GetActivityId(), "#")
				s.addActivity(strings.TrimPrefix(workflowID, r.followed), task, scheduled.GetActivityType().GetName())
			}
		}
	}
	s.Claims, s.Nodes = fatesOf(firstClaims, r.claims()), withAddedUnnamed(r.nodeNames(), firstNodes)
	s.Brokers, s.Replicas = r.brokersAndReplicas()
	return s
}

// activityStart matches a line of the trace such as "1.5s start  Cordon: cordon old-0  (upgrade.node.old-0/old-0#3.1)".
var activityStart = regexp.MustCompile(`s start +(\w+): .*  \(upgrade(.*?)/([^#]*)#\d+\.1\)$`)

func simulatedStory(outcome sim.Outcome, firstNodes []string) story {
	s := newStory(outcome.Status)
	for _, line := range outcome.Trace {
		if match := activityStart.FindStringSubmatch(line); match != nil {
			s.addActivity(match[2], match[3], match[1])
		}
	}
	s.Claims = fatesOf(simulatedClaims(outcome.Initial), simulatedClaims(outcome.Final))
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
	s.Nodes = withAddedUnnamed(s.Nodes, firstNodes)
	return s
}

func simulatedClaims(world check.World) map[string]string {
	names := map[string]string{}
	for _, claim := range world.PVCs {
		names[claim.UID] = claim.Name
	}
	return names
}

// fatesOf says what became of the claim of each name. A surge broker's, which came and went, shows among the proofs.
func fatesOf(first, last map[string]string) map[string]string {
	fates := map[string]string{}
	for _, name := range first {
		fates[name] = "deleted"
	}
	for uid, name := range last {
		switch {
		case first[uid] != "":
			fates[name] = "kept"
		case fates[name] != "":
			fates[name] = "replaced"
		default:
			fates[name] = "added"
		}
	}
	return fates
}

func newStory(status upgrade.Status) story {
	s := story{Phase: status.Phase, Abort: status.Abort, Steps: map[string][]string{}, Proofs: map[string][]string{}, Activities: map[string][]string{}, Replicas: map[string]int{}}
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		var steps []string
		for _, record := range task.Steps {
			// A turn, and a cluster's inspection, show only if they had to be waited for.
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

// addActivity merges repeats, since a wait is scheduled again whenever it has news. It leaves out the waits for a turn, which come as the nodes happen to overlap.
// addActivity leaves out those that only wait, and PrepareSurge, since the simulated Redpanda has no start-up script.
func (s story) addActivity(workflow, task, activity string) {
	if key := fmt.Sprint(cmp.Or(workflow, "top"), " ", task); !slices.Contains([]string{"Idle", "Admit", "PrepareSurge"}, activity) {
		s.Activities[key] = slices.Compact(append(s.Activities[key], activity))
	}
}

// withAddedUnnamed hides the names that a cloud gave to its new machines.
func withAddedUnnamed(nodes, first []string) []string {
	for i, name := range nodes {
		if !slices.Contains(first, name) {
			nodes[i] = "added"
		}
	}
	slices.Sort(nodes)
	return nodes
}
