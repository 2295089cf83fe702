package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// What must hold before the disk of one of Strimzi's pods is deleted. Only the operator can make another.

const (
	pausedAnnotation      = "strimzi.io/pause-reconciliation"
	skipCheckAnnotation   = "strimzi.io/skip-broker-scaledown-check"
	deleteClaimAnnotation = "strimzi.io/delete-claim"
)

func checkPooled(s observed.Snapshot, request upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	block := func(reason upgrade.Reason, message, fix string) []upgrade.Blocker {
		return []upgrade.Blocker{{Reason: reason, Subject: member.String(), Message: message, Fix: fix}}
	}
	pool := s.NodePool(pod.Namespace, member.Pool)
	if pool == nil {
		return block(upgrade.ReasonLayout, "Decant finds no KafkaNodePool for this pod of Strimzi's, and can replace its disk only through one",
			"Let Decant list kafkanodepools in this namespace, move the cluster to node pools, or use disk: keep.")
	}
	if member.DiskAction == upgrade.FateReplace && slices.Contains(pool.Spec.Roles, "controller") {
		return block(upgrade.ReasonVoter, "its pool has the controller role, and Strimzi cannot change the ids of such a pool",
			"Wait until the pod has joined the quorum, or take the controller role off the pool.")
	}
	for _, name := range inventory.PVCNames(pod) {
		if !slices.Contains(pool.PVCNames(pod.Name), name) && s.KindOf(s.VolumeBehind(pod, name)) != inventory.VolumeNetwork {
			return block(upgrade.ReasonVolume, fmt.Sprintf("it mounts the local claim %s, which the storage of %s does not declare, so the operator would make no other", name, pool),
				"Take that volume off the pod, or use disk: keep.")
		}
	}
	if member.DiskAction == upgrade.FateRebuild {
		return MayRebuild(s.Objects, member)
	}
	if member.ID != member.Position || !slices.Contains(pool.Status.NodeIDs, member.ID) {
		return []upgrade.Blocker{membership.IdentityBlocker(member.String(), fmt.Errorf("it says that it is broker %d, which is not its node id in %s", member.ID, pool))}
	}
	if member.DiskAction == upgrade.FateMove { // it is a controller too, and comes back under its own id
		return MayRebuild(s.Objects, member)
	}
	return slices.Concat(MayResize(s.Objects, member.Cluster.Namespace, member.Pool), checkAtRest(pool), conflicts.CheckReplicasOwner(s.Objects, request, pool, "KafkaNodePool"))
}

// checkAtRest blocks a pool that somebody is scaling, since the operator would apply Decant's ids to their change.
func checkAtRest(pool *inventory.NodePool) []upgrade.Blocker {
	if pool.Spec.Replicas == len(pool.Status.NodeIDs) {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(pool),
		Message: fmt.Sprintf("this KafkaNodePool is being scaled: it wants %d replicas and has the node ids %v", pool.Spec.Replicas, pool.Status.NodeIDs),
		Fix:     "Let the operator finish, or set the replicas back.",
	}}
}

// MayRebuild blocks the stopping of a pool's member to whom the operator would give no new claims.
func MayRebuild(o inventory.Objects, member model.Member) []upgrade.Blocker {
	_, _, blockers := reconciled(o, member.Cluster.Namespace, member.Pool)
	return blockers
}

// reconciled finds a pool and its cluster, or blocks if the operator would not act on them.
func reconciled(o inventory.Objects, namespace, name string) (*inventory.NodePool, *inventory.Kafka, []upgrade.Blocker) {
	pool := o.NodePool(namespace, name)
	if pool == nil || o.KafkaOf(pool) == nil {
		return nil, nil, []upgrade.Blocker{{
			Reason: upgrade.ReasonLayout, Subject: namespace + "/" + name, Message: "this KafkaNodePool, or its Kafka resource, is not there", Fix: "Put it back, or abort.",
		}}
	}
	kafka := o.KafkaOf(pool)
	if inventory.IsTrue(kafka, pausedAnnotation) {
		return pool, kafka, []upgrade.Blocker{{
			Reason: upgrade.ReasonRival, Subject: inventory.NameOf(kafka),
			Message: "the reconciliation of this Kafka is paused, so the operator would neither scale a pool nor make a claim",
			Fix:     "Remove its annotation " + pausedAnnotation + ".",
		}}
	}
	return pool, kafka, nil
}

// MayResize blocks a change of a pool's replicas that the operator would ignore, or follow with something unsafe.
func MayResize(o inventory.Objects, namespace, name string) []upgrade.Blocker {
	pool, _, blockers := reconciled(o, namespace, name)
	if pool == nil {
		return blockers
	}
	if blockers = mayResizeAPoolOf(o, pool); deletesClaims(o, pool) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(pool), Message: "the operator would delete a broker's claims on scaling down, before the stopped broker is proven empty",
			Fix: "Set deleteClaim to false on every volume of this KafkaNodePool, and let the operator pass that on to the claims.",
		})
	}
	return blockers
}

// mayResizeAPoolOf is the part of MayResize that holds for every pool of the given one's cluster.
func mayResizeAPoolOf(o inventory.Objects, pool *inventory.NodePool) []upgrade.Blocker {
	_, kafka, blockers := reconciled(o, pool.Namespace, pool.Name)
	if kafka == nil {
		return blockers
	}
	block := func(reason upgrade.Reason, subject, message, fix string) {
		blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
	}
	if inventory.IsTrue(kafka, skipCheckAnnotation) {
		block(upgrade.ReasonSurge, inventory.NameOf(kafka), "the operator is told not to check a scale-down, so it would stop a broker that has received a topic since Decant's proof",
			"Remove the Kafka's annotation "+skipCheckAnnotation+".")
	}
	if len(kafka.Spec.CruiseControl.AutoRebalance) > 0 {
		block(upgrade.ReasonRival, inventory.NameOf(kafka), "Cruise Control rebalances whenever a pool is scaled, and would move the same replicas as Decant",
			"Remove spec.cruiseControl.autoRebalance for the length of the upgrade.")
	}
	return blockers
}

// deletesClaims also reads the claims' own annotation, which is what the operator goes by.
func deletesClaims(o inventory.Objects, pool *inventory.NodePool) bool {
	for _, id := range pool.Status.NodeIDs {
		for _, name := range pool.PVCNames(pool.PodName(id)) {
			if pvc := o.PVC(pool.Namespace, name); pvc != nil && inventory.IsTrue(pvc, deleteClaimAnnotation) {
				return true
			}
		}
	}
	return pool.Spec.Storage.DeleteClaim || slices.ContainsFunc(pool.Spec.Storage.Volumes, func(volume inventory.PoolStorage) bool { return volume.DeleteClaim })
}
