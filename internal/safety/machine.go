package safety

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// MachineInput is a drained machine that is about to be removed or rebooted.
type MachineInput struct {
	// Node is a placeholder if the machine has no Node object.
	Node *corev1.Node
	// Snapshot has at least the objects on the node.
	Snapshot observed.Snapshot
	// Allow says which data the request allows to be lost, and whether the machine's disks survive.
	Allow model.Allowances
	// MembersKeepingDisks are the members that Decant has stopped, and that keep their disks on the node.
	MembersKeepingDisks []model.Member
	// Clusters has one snapshot for each cluster that had a member's disk deleted on the node. Each snapshot contains
	// only that cluster.
	Clusters []observed.Snapshot
	// Attachments reads the VolumeAttachments.
	Attachments func(context.Context) ([]storagev1.VolumeAttachment, error)
}

// atMostOneOtherBrokerNodeIsDown objects to removing even an empty machine while several other nodes that host brokers
// of one cluster are down.
func atMostOneOtherBrokerNodeIsDown(_ context.Context, in *MachineInput) (*Objection, error) {
	for _, snapshot := range in.Clusters {
		if blockers := health.SeveralNodesDownBlockers(snapshot, snapshot.Clusters[0], in.Node.Name); len(blockers) > 0 {
			return blockOn(blockers...)
		}
	}
	return nil, nil
}

func membersKeepingDisksAreStopped(_ context.Context, in *MachineInput) (*Objection, error) {
	for _, member := range in.Snapshot.WithCurrentPodNames(in.MembersKeepingDisks) {
		switch pod := in.Snapshot.Pod(member.Cluster.Namespace, member.Pod); {
		case pod == nil || pod.Spec.NodeName != in.Node.Name:
		case !inventory.NodeReady(in.Node): // deleting a pod does not stop it on a node that is down
			return blockOn(health.NodeDownBlocker(in.Node.Name))
		default:
			return blockOn(upgrade.Blocker{
				Reason: upgrade.ReasonInterference, Subject: member.String(),
				Message: "this pod runs on " + in.Node.Name + " again, after Decant had stopped it",
				Fix:     "Check that the cluster can do without this member, and then delete the pod, or abort.",
			})
		}
	}
	return nil, nil
}

// noUnexpectedMember objects to any member's pod or disk on the node. If the machine's disks survive, the members in
// MembersKeepingDisks are exempt.
func noUnexpectedMember(_ context.Context, in *MachineInput) (*Objection, error) {
	var expected []model.Member
	if in.Allow.DiskSurvives {
		expected = in.MembersKeepingDisks
	}
	return blockOn(membership.CheckExpectedMembers(in.Snapshot, in.Node, expected)...)
}

// nodeIsDrained objects if the node has data that the request does not allow to be lost, or has a pod that the drain
// should have evicted.
func nodeIsDrained(_ context.Context, in *MachineInput) (*Objection, error) {
	remaining := drain.PlanFor(in.Snapshot, in.Node, nil, in.Allow)
	for _, pod := range remaining.Evict {
		// Ignore a pod that tolerates the cordon, because it would come back after every eviction.
		if !inventory.Tolerates(&pod.Spec, inventory.CordonTaint) {
			remaining.Blockers = append(remaining.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonInterference, Subject: inventory.NameOf(pod),
				Message: "this pod arrived on " + in.Node.Name + " after the drain",
				Fix:     fmt.Sprintf("Delete the pod with `kubectl -n %s delete pod %s`.", pod.Namespace, pod.Name),
			})
		}
	}
	return blockOn(remaining.Blockers...)
}

// volumesAreDetached objects while a volume is attached to the node. A node that is down passes, because its kubelet
// will never confirm that it has unmounted anything.
func volumesAreDetached(ctx context.Context, in *MachineInput) (*Objection, error) {
	if !inventory.NodeReady(in.Node) {
		return nil, nil
	}
	attachments, err := in.Attachments(ctx)
	volume, detachError := in.Snapshot.VolumeStillAttached(in.Node, attachments)
	if err != nil || volume == "" {
		return nil, err
	}
	objection := &Objection{
		Pending: fmt.Sprintf("volume %s to be detached from %s", volume, in.Node.Name),
		Fix:     "Check `kubectl get volumeattachments` and the log of the volume's CSI driver. The machine stays until the volume is detached.",
	}
	if detachError != "" {
		objection.Detail = ". Kubernetes says: " + detachError
	}
	return objection, nil
}

// WhyMachineIsInUse says why a machine that Decant added and no longer needs cannot be drained and removed. It returns
// "" if the machine can be removed.
func WhyMachineIsInUse(s observed.Snapshot, node *corev1.Node, allow model.Allowances) string {
	if locals := s.LocalMembersOn(node); len(locals) > 0 {
		return "it hosts " + inventory.NameOf(locals[0].Pod)
	}
	for _, pod := range s.PodsOn(node.Name) {
		if s.HasClusterIn(pod.Namespace) && s.StatefulWorkloadOf(pod) != nil {
			return "it hosts " + inventory.NameOf(pod) + ", which may be a voter"
		}
	}
	if blockers := drain.PlanFor(s, node, nil, allow).Blockers; len(blockers) > 0 {
		return blockers[0].String()
	}
	return ""
}
