package e2e

// This file describes a lab's state in a form that can be compared between two labs.

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// labState has a value for each thing that an upgrade could change.
type labState map[string]string

// randomParts matches what differs even between two undisturbed runs: UIDs, the lock's name, and the new machine that
// the scheduler picks.
var randomParts = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|decant-lock-\w+|\bnew-\d+`)

func maskRandomParts(text string) string { return randomParts.ReplaceAllString(text, "*") }

// changes returns one line for each thing that was added, removed or changed.
func changes(before, after labState) (lines []string) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for thing := range all {
		if before[thing] != after[thing] {
			lines = append(lines, maskRandomParts(fmt.Sprintf("%s: %q became %q", thing, before[thing], after[thing])))
		}
	}
	slices.Sort(lines)
	return lines
}

func (r *runner) state() labState {
	r.t.Helper()
	state := labState{}
	r.readKubernetes(state)
	if r.Redpanda != nil {
		r.readRedpanda(state)
	}
	if r.Kafka != nil {
		r.readKafka(state)
	}
	return state
}

// stateAfter returns the lab's state, together with the outcomes, notes and proofs in the upgrade's status.
func (r *runner) stateAfter(status upgrade.Status) labState {
	r.t.Helper()
	state := r.state()
	state["notes"] = fmt.Sprint(status.Notes)
	for _, node := range status.Nodes {
		state["outcome of "+node.Name] = fmt.Sprintf("%s, upgraded: %t", node.State, node.Upgraded)
		for _, proof := range node.Proofs {
			// The proof for a PVC or a machine is lost if the attempt that made it crashes. A pod's proof is recorded
			// earlier, so only those are compared.
			if strings.HasPrefix(proof.Subject, "pod ") {
				state["proof about "+proof.Subject] = "recorded"
			}
		}
	}
	return state
}

// cloudOperations lists the operations that the cloud has carried out. A request that was repeated with the same key
// counts once.
func (r *runner) cloudOperations() (orders []string) {
	for _, path := range []string{"/add", "/remove", "/reboot"} {
		orders = append(orders, maskRandomParts(fmt.Sprint(path, r.nodesInCloudCalls(path))))
	}
	return orders
}

func (r *runner) readKubernetes(state labState) {
	ctx, all, core := r.t.Context(), metav1.ListOptions{}, r.Client.CoreV1()
	nodes, err := core.Nodes().List(ctx, all)
	require.NoError(r.t, err)
	for _, node := range nodes.Items {
		state["node "+node.Name] = fmt.Sprintln(node.UID, node.Status.NodeInfo.KubeletVersion, node.Spec.Unschedulable, node.Spec.Taints, node.Labels, node.Annotations)
	}
	pods, err := core.Pods(lab.Namespace).List(ctx, all)
	require.NoError(r.t, err)
	for _, pod := range pods.Items {
		state["pod "+pod.Name] = fmt.Sprintln(pod.UID, pod.Spec.NodeName, pod.Status.Phase, len(pod.Spec.Tolerations), pod.Annotations)
	}
	pvcs, err := core.PersistentVolumeClaims(lab.Namespace).List(ctx, all)
	require.NoError(r.t, err)
	for _, pvc := range pvcs.Items {
		state["PVC "+pvc.Name] = fmt.Sprintln(pvc.UID, pvc.Status.Phase, pvc.DeletionTimestamp != nil)
	}
	sets, err := r.Client.AppsV1().StatefulSets(lab.Namespace).List(ctx, all)
	require.NoError(r.t, err)
	for _, set := range sets.Items {
		state["StatefulSet "+set.Name] = fmt.Sprintln(*set.Spec.Replicas, set.Annotations)
	}
}

func (r *runner) readRedpanda(state labState) {
	for _, member := range r.Redpanda.Members() {
		state[fmt.Sprint("broker ", member.ID)] = fmt.Sprintf("%s, in sync: %t, draining: %t, in maintenance: %t", member.Pod, member.InSync, member.Draining, member.Maintenance)
	}
	answer, err := r.Redpanda.Client().Get(r.Redpanda.AdminURL("broker-1") + "/v1/cluster_config")
	require.NoError(r.t, err)
	defer answer.Body.Close()
	config, err := io.ReadAll(answer.Body)
	require.NoError(r.t, err)
	require.Contains(r.t, string(config), "raft_learner_recovery_rate")
	state["cluster configuration"] = string(config)
}

func (r *runner) readKafka(state labState) {
	client, err := r.KafkaClient()
	require.NoError(r.t, err)
	defer client.Close()
	k := kafkaRunner{runner: r, client: client, admin: kadm.NewClient(client)}
	state["brokers"] = fmt.Sprint(k.registeredBrokers())
	maps.Copy(state, k.throttles())
	k.eachPartition(func(name string, partition kmsg.MetadataResponseTopicPartition) {
		state["partition "+name] = fmt.Sprintf("on %v, led by %d, %d in sync", partition.Replicas, partition.Leader, len(partition.ISR))
	})
}
