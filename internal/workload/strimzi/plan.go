package strimzi

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

func (Kind) SurgeTemplate(move workload.Move) (inventory.Workload, *corev1.Pod) {
	pod := move.Pod(move.Cluster.Ref.Namespace, move.Member.Pod)
	return move.WorkloadOf(pod), pod
}

// PlanSurge plans a temporary, broker-only KafkaNodePool. A surge is needed only if the brokers of the member's own
// KafkaNodePool are also controllers. Strimzi cannot scale such a pool, so its brokers cannot get successors.
func (Kind) PlanSurge(move workload.Move, surge *model.Surge) (inventory.Workload, []upgrade.Blocker) {
	template := findPool(move.Objects, move.Cluster.Ref.Namespace, move.Member.Pool)
	pool := findPool(move.Objects, template.Namespace, template.Name+"-surge")
	blockers := checkClusterAllowsResize(move.Objects, template)
	switch {
	case pool == nil:
		pool = &NodePool{ObjectMeta: metav1.ObjectMeta{Namespace: template.Namespace, Name: template.Name + "-surge", Labels: template.Labels}}
		pool.Spec.Storage = template.Spec.Storage
	case pool.Labels[model.CopyOfLabel] != template.Name:
		blockers = append(blockers, workload.NameTakenBlocker(pool))
	}
	surge.Pool, surge.CopyOf = pool.Name, template.Name
	cluster := move.Projected
	// Leave out the brokers that the plan has only projected for earlier waves, because their ids are made up.
	cluster.Brokers = slices.DeleteFunc(slices.Clone(cluster.Brokers), func(b observed.Broker) bool { return !move.Cluster.State.IsRegistered(b.ID) })
	for range surge.Brokers {
		id := pickNodeID(move.Snapshot, cluster, pool, move.Member.ID)
		surge.IDs, surge.Pods = append(surge.IDs, id), append(surge.Pods, pool.PodName(id))
		cluster.Brokers = append(cluster.Brokers, observed.Broker{ID: id})
		blockers = append(blockers, checkListeners(move.Objects, template, move.Member.ID, id)...)
	}
	return podSetOf(move.Objects, pool), blockers
}

// CountSurge counts the brokers that this upgrade has in temporary KafkaNodePools. Successors are permanent, so they do
// not count.
func (Kind) CountSurge(s observed.Snapshot, cluster *observed.DiscoveredCluster) (brokers int) {
	for _, change := range changedPools(s.Objects, kube.Owner(s.Run), cluster.Ref) {
		if len(change.Surge) > 0 {
			brokers += len(change.surplusIDs())
		}
	}
	return brokers
}

// SurgePermissions returns the permissions to create and delete the temporary pool.
func (Kind) SurgePermissions(surge model.Surge) []kube.Permission {
	return nodePools.Permissions(surge.Cluster.Namespace, "create", "delete")
}

func (Kind) SurgePods(owner kube.Owner, object metav1.Object) []string {
	pool, isPool := object.(*NodePool)
	if !isPool {
		return nil
	}
	change, _ := changeOf(owner, pool)
	return pool.podNames(change.surplusIDs())
}

// FindSurplus returns the brokers that this upgrade has added to each KafkaNodePool and would have to remove again: the
// surge brokers, and the successors whose old brokers are still in the pool.
func (Kind) FindSurplus(o inventory.Objects, a workload.Access, cluster model.ClusterRef) (all []workload.Surplus) {
	for pool, change := range changedPools(o, a.Owner, cluster) {
		surplus := workload.Surplus{
			Workload: podSetOf(o, pool), Subject: inventory.NameOf(pool), Pool: pool.Name,
			Pods: pool.podNames(change.surplusIDs()), OneAtATime: true, Removed: pool.podNames(change.removedIDs()),
		}
		if mismatch := pool.compareWith(change).Mismatch; mismatch != "" {
			surplus.KeepReason = fmt.Sprintf("%s is not as Decant left it: %s", pool, mismatch)
		}
		all = append(all, surplus)
	}
	return all
}

func (Kind) PlanSuccessor(s observed.Snapshot, cluster observed.Cluster, member model.Member) (int32, string) {
	pool := findPool(s.Objects, member.Cluster.Namespace, member.Pool)
	id := pickNodeID(s, cluster, pool, member.ID)
	return id, pool.PodName(id)
}

func (Kind) CheckSuccessors(s observed.Snapshot, request model.Successors) (pods []string, note string, blockers []upgrade.Blocker) {
	pool := findPool(s.Objects, request.Cluster.Namespace, request.Pool)
	for _, old := range slices.Sorted(maps.Keys(request.NewIDs)) {
		pods = append(pods, pool.PodName(request.NewIDs[old]))
		blockers = append(blockers, checkListeners(s.Objects, pool, old, request.NewIDs[old])...)
	}
	change, _ := changeOf(kube.Owner(s.Run), pool)
	return pods, fmt.Sprintf("Each broker of %s moves its replicas to a new broker, and is then removed permanently. "+
		"The pool ends with its %d replicas, under new node ids.", pool, pool.Spec.Replicas-len(change.surplusIDs())), blockers
}

// pickNodeID picks the node id of a successor or a surge broker for the broker old. If an earlier attempt has added a
// successor, it returns that id. Otherwise it picks an id that no broker, controller or leftover PVC has, in this order
// of preference:
//
//   - an id in the user's next-node-ids annotation that is above the pool's current ids
//   - any other id in that annotation
//   - the id after the highest id in use
func pickNodeID(s observed.Snapshot, cluster observed.Cluster, pool *NodePool, old int32) int32 {
	change, _ := changeOf(kube.Owner(s.Run), pool)
	if id, added := change.Successors[old]; added && change.wantsID(id) {
		return id
	}
	taken := change.removedIDs()
	for _, broker := range cluster.Brokers {
		taken = append(taken, broker.ID)
	}
	for _, voter := range cluster.Voters {
		taken = append(taken, voter.ID)
	}
	for _, other := range inventory.OfType[*NodePool](s.Custom) {
		if kafkaOf(s.Objects, other) == kafkaOf(s.Objects, pool) {
			taken = append(taken, other.Status.NodeIDs...)
		}
	}
	for i := range s.PVCs {
		pvc := &s.PVCs[i]
		if id := inventory.OrdinalOf(pvc.Name); pvc.Namespace == pool.Namespace && slices.Contains(pool.PVCNames(pool.PodName(id)), pvc.Name) {
			taken = append(taken, id)
		}
	}
	for _, lowest := range []int32{slices.Max(append([]int32{old}, pool.Status.NodeIDs...)), 0} {
		for _, span := range parseIDRanges(pool.nextIDsSetByUser(change)) {
			for id := max(lowest, span[0]); id <= span[1] && id < math.MaxInt32; id++ {
				if !slices.Contains(taken, id) {
					return id
				}
			}
		}
	}
	return slices.Max(taken) + 1
}

// parseIDRanges parses a list such as [3, 10-19] into pairs of lowest and highest id. Like the operator, it ignores a
// malformed list.
func parseIDRanges(list string) [][2]int32 {
	list, opened := strings.CutPrefix(strings.TrimSpace(list), "[")
	list, closed := strings.CutSuffix(list, "]")
	var spans [][2]int32
	for item := range strings.SplitSeq(list, ",") {
		first, last, ranged := strings.Cut(item, "-")
		if !ranged {
			last = first
		}
		from, fromErr := strconv.ParseUint(strings.TrimSpace(first), 10, 31)
		to, toErr := strconv.ParseUint(strings.TrimSpace(last), 10, 31)
		if fromErr != nil || toErr != nil || !opened || !closed {
			return nil
		}
		spans = append(spans, [2]int32{int32(min(from, to)), int32(max(from, to))})
	}
	return spans
}
