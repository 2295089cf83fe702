package e2e

// The state of a lab, in terms that two labs share.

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

// byChance matches what differs between two runs in peace: UIDs, the lock's name, and which new machine the scheduler picks.
var byChance = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|decant-lock-\w+|\bnew-\d+`)

func withoutChance(text string) string { return byChance.ReplaceAllString(text, "*") }

// changes has a line for each thing that has come, gone or changed.
func changes(before, after labState) (lines []string) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for thing := range all {
		if before[thing] != after[thing] {
			lines = append(lines, withoutChance(fmt.Sprintf("%s: %q became %q", thing, before[thing], after[thing])))
		}
	}
	slices.Sort(lines)
	return lines
}

func (r *rig) state() labState {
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

// stateAfter adds what the upgrade says of itself.
func (r *rig) stateAfter(status upgrade.Status) labState {
	r.t.Helper()
	state := r.state()
	state["notes"] = fmt.Sprint(status.Notes)
	for _, node := range status.Nodes {
		state["outcome of "+node.Name] = fmt.Sprintf("%s, upgraded: %t", node.State, node.Upgraded)
		for _, proof := range node.Proofs {
			// The proof of a deletion or an order is lost with the attempt that made it. A pod's is recorded before either.
			if strings.HasPrefix(proof.Subject, "pod ") {
				state["proof about "+proof.Subject] = "recorded"
			}
		}
	}
	return state
}

// cloudOrders counts an order that was sent again under its key as one.
func (r *rig) cloudOrders() (orders []string) {
	for _, path := range []string{"/add", "/remove", "/reboot"} {
		orders = append(orders, withoutChance(fmt.Sprint(path, r.orders(path))))
	}
	return orders
}

func (r *rig) readKubernetes(state labState) {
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
	claims, err := core.PersistentVolumeClaims(lab.Namespace).List(ctx, all)
	require.NoError(r.t, err)
	for _, claim := range claims.Items {
		state["claim "+claim.Name] = fmt.Sprintln(claim.UID, claim.Status.Phase, claim.DeletionTimestamp != nil)
	}
	sets, err := r.Client.AppsV1().StatefulSets(lab.Namespace).List(ctx, all)
	require.NoError(r.t, err)
	for _, set := range sets.Items {
		state["StatefulSet "+set.Name] = fmt.Sprintln(*set.Spec.Replicas, set.Annotations)
	}
}

func (r *rig) readRedpanda(state labState) {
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

func (r *rig) readKafka(state labState) {
	client, err := r.KafkaClient()
	require.NoError(r.t, err)
	defer client.Close()
	k := kafkaRig{rig: r, client: client, admin: kadm.NewClient(client)}
	state["brokers"] = fmt.Sprint(k.registered())
	maps.Copy(state, k.throttles())
	k.eachPartition(func(name string, partition kmsg.MetadataResponseTopicPartition) {
		state["partition "+name] = fmt.Sprintf("on %v, led by %d, %d in sync", partition.Replicas, partition.Leader, len(partition.ISR))
	})
}
