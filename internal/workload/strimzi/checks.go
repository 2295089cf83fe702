package strimzi

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/address"
	"github.com/decant/decant/upgrade"
)

const (
	pausedAnnotation      = "strimzi.io/pause-reconciliation"
	skipCheckAnnotation   = "strimzi.io/skip-broker-scaledown-check"
	deleteClaimAnnotation = "strimzi.io/delete-claim"
)

func (k Kind) Check(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	blockers := checkNodePorts(s, request, member, kafkaOf(s.Objects, pod))
	if member.DiskAction != upgrade.FateKeep {
		blockers = append(blockers, k.checkDiskAction(s, request, member, pod)...)
	}
	return blockers
}

// checkDiskAction returns blockers if the operator would not carry out a disk action that deletes the member's disk.
// Only the operator can create new PVCs, or add a successor to the member's KafkaNodePool.
func (k Kind) checkDiskAction(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	block := func(reason upgrade.Reason, message, fix string) []upgrade.Blocker {
		return []upgrade.Blocker{{Reason: reason, Subject: member.String(), Message: message, Fix: fix}}
	}
	pool := findPool(s.Objects, pod.Namespace, member.Pool)
	if pool == nil {
		return block(upgrade.ReasonLayout, "Decant found no KafkaNodePool for this Strimzi pod, and needs one to replace its disk",
			"Grant Decant permission to list kafkanodepools in this namespace, move the cluster to node pools, or use disk: keep.")
	}
	if member.DiskAction == upgrade.FateReplace && slices.Contains(pool.Spec.Roles, "controller") {
		return block(upgrade.ReasonVoter, "the pod's KafkaNodePool has the controller role, and Strimzi cannot change the node ids of such a pool",
			"Wait until the pod has joined the quorum, or remove the controller role from the pool.")
	}
	for _, name := range inventory.PVCNames(pod) {
		if !slices.Contains(pool.PVCNames(pod.Name), name) && s.KindOf(s.VolumeBehind(pod, name)) != inventory.VolumeNetwork {
			return block(upgrade.ReasonVolume, fmt.Sprintf("the pod mounts the local PVC %s, which the storage of %s does not declare, "+
				"so the operator would not create it again", name, pool),
				"Remove that volume from the pod, or use disk: keep.")
		}
	}
	if member.DiskAction == upgrade.FateRebuild {
		return k.CheckDiskDeletion(s.Objects, member)
	}
	if member.ID != member.Position || !slices.Contains(pool.Status.NodeIDs, member.ID) {
		err := fmt.Errorf("the pod reports broker id %d, which is not its node id in %s", member.ID, pool)
		return []upgrade.Blocker{membership.IdentityBlocker(member.String(), err)}
	}
	if member.DiskAction == upgrade.FateMove { // the broker is also a controller, so it comes back under its own id
		return k.CheckDiskDeletion(s.Objects, member)
	}
	blockers := checkResize(s.Objects, member.Cluster.Namespace, member.Pool)
	if ids := pool.Status.NodeIDs; pool.Spec.Replicas != len(ids) { // the operator would use Decant's node ids for somebody else's resize
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(pool),
			Message: fmt.Sprintf("this KafkaNodePool is being scaled: it wants %d replicas and has the node ids %v", pool.Spec.Replicas, ids),
			Fix:     "Let the operator finish, or set the replicas back.",
		})
	}
	return append(blockers, conflicts.CheckReplicasOwner(s.Objects, request, pool, "KafkaNodePool")...)
}

// CheckDiskDeletion returns blockers while the operator is not reconciling the cluster, because it would then create no
// new PVCs.
func (Kind) CheckDiskDeletion(o inventory.Objects, member model.Member) []upgrade.Blocker {
	_, _, blockers := findPoolAndKafka(o, member.Cluster.Namespace, member.Pool)
	return blockers
}

// findPoolAndKafka finds a KafkaNodePool and its Kafka resource. It returns a blocker if either is missing, or if
// reconciliation is paused.
func findPoolAndKafka(o inventory.Objects, namespace, name string) (*NodePool, *Kafka, []upgrade.Blocker) {
	pool := findPool(o, namespace, name)
	if pool == nil || kafkaOf(o, pool) == nil {
		return nil, nil, []upgrade.Blocker{{
			Reason: upgrade.ReasonLayout, Subject: namespace + "/" + name,
			Message: "this KafkaNodePool, or its Kafka resource, does not exist", Fix: "Restore it, or abort.",
		}}
	}
	kafka := kafkaOf(o, pool)
	if isAnnotationTrue(kafka, pausedAnnotation) {
		return pool, kafka, []upgrade.Blocker{{
			Reason: upgrade.ReasonRival, Subject: inventory.NameOf(kafka),
			Message: "the reconciliation of this Kafka is paused, so the operator would neither scale a pool nor create a PVC",
			Fix:     fmt.Sprintf("Remove the annotation with `kubectl -n %s annotate kafka %s %s-`.", kafka.Namespace, kafka.Name, pausedAnnotation),
		}}
	}
	return pool, kafka, nil
}

// checkResize returns blockers if the operator would ignore a change of a KafkaNodePool's replicas, or would carry it
// out unsafely.
func checkResize(o inventory.Objects, namespace, name string) []upgrade.Blocker {
	pool, _, blockers := findPoolAndKafka(o, namespace, name)
	if pool == nil {
		return blockers
	}
	blockers = checkClusterAllowsResize(o, pool)
	if deletesPVCsWhenScaled(o, pool) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(pool),
			Message: "the operator would delete a broker's PVCs when this pool is scaled down, before the stopped broker is proven empty",
			Fix:     "Set deleteClaim to false on every volume of this KafkaNodePool, and wait for the operator to update the PVCs.",
		})
	}
	return blockers
}

// checkClusterAllowsResize is the part of checkResize that depends on the pool's Kafka resource, not on the pool.
func checkClusterAllowsResize(o inventory.Objects, pool *NodePool) []upgrade.Blocker {
	_, kafka, blockers := findPoolAndKafka(o, pool.Namespace, pool.Name)
	if kafka == nil {
		return blockers
	}
	block := func(reason upgrade.Reason, message, fix string) {
		blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: inventory.NameOf(kafka), Message: message, Fix: fix})
	}
	if isAnnotationTrue(kafka, skipCheckAnnotation) {
		block(upgrade.ReasonSurge,
			"the operator is set not to check a scale-down, so it would stop a broker that has received a replica since Decant proved it empty",
			fmt.Sprintf("Remove the annotation with `kubectl -n %s annotate kafka %s %s-`.", kafka.Namespace, kafka.Name, skipCheckAnnotation))
	}
	if kafka.RebalancesWhenScaled() {
		block(upgrade.ReasonRival, "Cruise Control rebalances whenever a pool is scaled, and would move the same replicas as Decant",
			"Remove spec.cruiseControl.autoRebalance until the upgrade ends.")
	}
	return blockers
}

// deletesPVCsWhenScaled reports whether the operator would delete a removed broker's PVCs. It checks the PVCs'
// annotation as well as the pool's spec, because the operator acts on the annotation.
func deletesPVCsWhenScaled(o inventory.Objects, pool *NodePool) bool {
	for _, id := range pool.Status.NodeIDs {
		for _, name := range pool.PVCNames(pool.PodName(id)) {
			if pvc := o.PVC(pool.Namespace, name); pvc != nil && isAnnotationTrue(pvc, deleteClaimAnnotation) {
				return true
			}
		}
	}
	return pool.Spec.Storage.DeleteClaim || slices.ContainsFunc(pool.Spec.Storage.Volumes, func(v PoolStorage) bool { return v.DeleteClaim })
}

// checkNodePorts returns blockers if the broker will change machine, and a nodeport listener sets a fixed
// advertisedHost for it.
func checkNodePorts(s observed.Snapshot, request upgrade.Request, member model.Member, kafka *Kafka) (blockers []upgrade.Blocker) {
	if kafka == nil || member.VoterOnly || !workload.UpgradeCausesMachineChange(s, request, member) || address.IsConfirmed(kafka, member.Pod) {
		return nil
	}
	for _, listener := range kafka.Spec.Kafka.Listeners {
		for _, override := range listener.Configuration.Brokers {
			if listener.Type == "nodeport" && override.Broker == member.ID && override.AdvertisedHost != "" {
				blockers = append(blockers, upgrade.Blocker{
					Reason: upgrade.ReasonAddress, Subject: member.String(),
					Message: fmt.Sprintf("the broker advertises %s on the node port of listener %s, "+
						"which may work only on the machine that it is leaving", override.AdvertisedHost, listener.Name),
					Fix: fmt.Sprintf("Remove that advertisedHost, so that Strimzi uses the address of the pod's node. "+
						"If the host works on whichever node the pod runs, confirm it with `%s`.",
						address.ConfirmCommand("kafka", kafka, member.Pod)),
				})
			}
		}
	}
	return blockers
}

// checkListeners returns blockers if a listener has per-broker settings for the old broker's id, but none for the id of
// the successor or surge broker.
func checkListeners(o inventory.Objects, pool *NodePool, old, successor int32) []upgrade.Blocker {
	kafka := kafkaOf(o, pool)
	if kafka == nil {
		return nil // findPoolAndKafka already returns a blocker for this
	}
	var blockers []upgrade.Blocker
	for _, listener := range kafka.Spec.Kafka.Listeners {
		hasOverride := func(id int32) bool {
			return slices.ContainsFunc(listener.Configuration.Brokers, func(override BrokerOverride) bool { return override.Broker == id })
		}
		if hasOverride(old) && !hasOverride(successor) {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(kafka),
				Message: fmt.Sprintf("listener %s has settings for broker %d and none for its successor, broker %d, "+
					"which clients might then not reach", listener.Name, old, successor),
				Fix: fmt.Sprintf("Add broker %d to the listener's configuration.brokers.", successor),
			})
		}
	}
	return blockers
}
