package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
)

// This file keeps a new pod off the machines of its cluster's other members, by means of temporary taints.

// TaintForSeparation taints the other members' nodes. It runs before the new pods in in.Pods are created.
func (a *Activities) TaintForSeparation(ctx context.Context, call Call, in model.Separation) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, in.Cluster, func(ctx context.Context) error {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return err
		}
		snapshot, discovered, err := a.discover(ctx, in.Cluster)
		if err != nil {
			return err
		}
		return a.Kube.TaintForSeparation(ctx, call.Owner, in, antiaffinity.NodesToAvoid(snapshot, in, discovered))
	})
}

// AwaitScheduled waits until the new pods are scheduled. Meanwhile it taints any node to which another member moves. It
// also makes all other unscheduled pods tolerate the taints, if Decant may patch pods in their namespaces.
func (a *Activities) AwaitScheduled(ctx context.Context, call Call, in model.Separation) (Outcome[Nothing], error) {
	mayPatch := map[string]bool{}
	return a.pollUnderLock(ctx, call, in.Cluster, func(ctx context.Context) error {
		snapshot, discovered, err := a.discover(ctx, in.Cluster)
		if err != nil || antiaffinity.AllScheduled(snapshot.Objects, in) {
			return err
		}
		if err := a.removeStaleSeparationTaints(ctx, call, snapshot, in.Cluster); err != nil {
			return err
		}
		toExempt, err := a.updateTaints(ctx, call, snapshot, discovered, in, mayPatch)
		if err != nil {
			return err
		}
		for _, pod := range toExempt {
			if err := a.Kube.ExemptFromSeparation(ctx, call.Owner, in, pod); err != nil {
				return err
			}
		}
		return waitFor("pod %s to be scheduled", in)
	})
}

// updateTaints taints the nodes that a separation's new pods must avoid. It returns the other unscheduled pods that must
// be made to tolerate those taints. If in.IsReservation is true, anti-affinity already keeps the members apart, so a node
// stays untainted if it would fit a pod that Decant may not patch. mayPatch caches the permission to patch pods, by
// namespace.
func (a *Activities) updateTaints(
	ctx context.Context, call Call, snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, in model.Separation, mayPatch map[string]bool,
) (toExempt []*corev1.Pod, _ error) {
	pods, err := a.Kube.UnscheduledPods(ctx, "")
	if err != nil {
		return nil, err
	}
	nodes := antiaffinity.NodesToAvoid(snapshot, in, cluster)
	mayPatch[in.Cluster.Namespace] = true
	for i := range pods {
		pod := &pods[i]
		allowed, known := mayPatch[pod.Namespace]
		if !known {
			if allowed, err = a.Kube.MayPatchPods(ctx, pod.Namespace); err != nil {
				return nil, err
			}
			mayPatch[pod.Namespace] = allowed
		}
		if allowed && !in.IsFor(pod) {
			toExempt = append(toExempt, pod)
		} else if !allowed && in.IsReservation {
			nodes = slices.DeleteFunc(nodes, func(node string) bool { return antiaffinity.WouldFitWithoutTaints(snapshot.Objects, pod, node) })
		}
	}
	if len(nodes) == 0 {
		toExempt = nil // no node is tainted, so no pod needs a toleration
	}
	return toExempt, a.Kube.TaintForSeparation(ctx, call.Owner, in, nodes)
}

// removeStaleSeparationTaints removes the taints that were set for added brokers, such as surge brokers, whose pods are
// already scheduled. An outdated attempt may have set those taints again after their removal, and they would block the
// next new pod.
func (a *Activities) removeStaleSeparationTaints(ctx context.Context, call Call, snapshot observed.Snapshot, cluster model.ClusterRef) error {
	separations, err := a.Kube.Separations(ctx, call.Owner, cluster)
	for _, other := range separations {
		if err == nil && other.Replaces == nil && antiaffinity.AllScheduled(snapshot.Objects, other) {
			err = a.Kube.RemoveSeparationTaints(ctx, call.Owner, other)
		}
	}
	return err
}

// RemoveSeparationTaints undoes TaintForSeparation.
func (a *Activities) RemoveSeparationTaints(ctx context.Context, call Call, in model.Separation) (Outcome[Nothing], error) {
	return a.pollUntilWritten(ctx, call, func(ctx context.Context) error { return a.Kube.RemoveSeparationTaints(ctx, call.Owner, in) })
}

// refreshSeparations updates the taints that keep the given members' next pods in their racks, and off the other members'
// nodes. If those pods lack anti-affinity, it returns an objection while another such pod is unscheduled, because the two
// could land on one machine. Two such pods can exist when a dead node is rebuilt during a move.
func (a *Activities) refreshSeparations(ctx context.Context, call Call, members []model.Member) (objection *safety.Objection, _ error) {
	for _, own := range slices.Concat(model.Separations(members, members), model.Reservations(members, members)) {
		separations, err := a.Kube.Separations(ctx, call.Owner, own.Cluster)
		if err != nil {
			return nil, err
		}
		snapshot, discovered, err := a.discover(ctx, own.Cluster)
		if err != nil {
			return nil, err
		}
		for _, other := range separations {
			switch pod := antiaffinity.UnscheduledPod(snapshot.Objects, other); {
			case other.IsReservation != own.IsReservation:
			case other.Replaces != nil && other.Replaces.Node == own.Replaces.Node && (!own.IsReservation || other.Pods[0] == own.Pods[0]):
				if _, err := a.updateTaints(ctx, call, snapshot, discovered, other, map[string]bool{}); err != nil {
					return nil, err
				}
			case !own.IsReservation && pod != "" && !antiaffinity.MayOvertake(snapshot.Objects, other, own):
				objection = &safety.Objection{Pending: fmt.Sprintf("pod %s to be scheduled first, so that two members do not land on one machine", pod)}
			}
		}
	}
	return objection, nil
}
