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

// The steps that keep a new pod off the machines of its cluster's other members.

// TaintForSeparation closes the other members' nodes before the new pods are created.
func (a *Activities) TaintForSeparation(ctx context.Context, call Call, in model.Separation) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		snapshot, found, err := session{a: a, ref: in.Cluster}.discover(ctx)
		if err != nil {
			return doneUnless(err)
		}
		return doneUnless(a.Kube.TaintForSeparation(ctx, call.Owner, in, antiaffinity.NodesToAvoid(snapshot, in, found)))
	})
}

// AwaitScheduled waits until the new pods have their nodes. Meanwhile it taints any node to which another
// member moves, and lets every other unscheduled pod tolerate them, in the namespaces where Decant may.
func (a *Activities) AwaitScheduled(ctx context.Context, call Call, in model.Separation) (Outcome[Nothing], error) {
	mayPatch := map[string]bool{in.Cluster.Namespace: true}
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		snapshot, found, err := session{a: a, ref: in.Cluster}.discover(ctx)
		if err != nil || antiaffinity.AllScheduled(snapshot.Objects, in) {
			return doneUnless(err)
		}
		if err := a.untaintScheduled(ctx, call, snapshot, in.Cluster); err != nil {
			return doneUnless(err)
		}
		pods, err := a.Kube.UnscheduledPods(ctx, "")
		if err != nil {
			return doneUnless(err)
		}
		nodes, exempt := antiaffinity.NodesToAvoid(snapshot, in, found), []*corev1.Pod(nil)
		for i := range pods {
			pod := &pods[i]
			if _, asked := mayPatch[pod.Namespace]; !asked {
				allowed, err := a.Kube.MayPatchPods(ctx, pod.Namespace)
				if err != nil {
					return doneUnless(err)
				}
				mayPatch[pod.Namespace] = allowed
			}
			if mayPatch[pod.Namespace] && !in.IsFor(pod) {
				exempt = append(exempt, pod)
			} else if !mayPatch[pod.Namespace] && in.IsReservation {
				nodes = slices.DeleteFunc(nodes, func(node string) bool { return antiaffinity.WouldFitWithoutTaints(snapshot.Objects, pod, node) })
			}
		}
		if err := a.Kube.TaintForSeparation(ctx, call.Owner, in, nodes); err != nil {
			return doneUnless(err)
		}
		for _, pod := range exempt {
			if len(nodes) == 0 {
				break
			}
			if err := a.Kube.ExemptFromSeparation(ctx, call.Owner, in, pod); err != nil {
				return doneUnless(err)
			}
		}
		return waitFor[Nothing](waitReason{waitingFor: "pod " + in.String() + " to be scheduled"})
	})
}

// untaintScheduled removes the taints for added brokers that have their nodes. A late attempt may have set them again, and they would keep the next pod out.
func (a *Activities) untaintScheduled(ctx context.Context, call Call, snapshot observed.Snapshot, cluster model.ClusterRef) error {
	all, err := a.Kube.Separations(ctx, call.Owner, cluster)
	for _, other := range all {
		if err == nil && other.Replaces == nil && antiaffinity.AllScheduled(snapshot.Objects, other) {
			err = a.Kube.RemoveSeparationTaints(ctx, call.Owner, other)
		}
	}
	return err
}

// RemoveSeparationTaints opens the other members' nodes again.
func (a *Activities) RemoveSeparationTaints(ctx context.Context, call Call, in model.Separation) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.RemoveSeparationTaints(ctx, call.Owner, in) })
}

// refreshSeparations brings the taints that keep the members off other members' nodes up to date. It also names another member's pod
// that must be scheduled before they stop: two new pods that wait together could land on one machine, as when a dead node is rebuilt beside a move.
func (a *Activities) refreshSeparations(ctx context.Context, call Call, members []model.Member) (wait *safety.Objection, _ error) {
	for _, own := range model.Separations(members, members) {
		all, err := a.Kube.Separations(ctx, call.Owner, own.Cluster)
		if err != nil {
			return nil, err
		}
		snapshot, found, err := session{a: a, ref: own.Cluster}.discover(ctx)
		if err != nil {
			return nil, err
		}
		for _, other := range all {
			switch pod := antiaffinity.UnscheduledPod(snapshot.Objects, other); {
			case other.IsReservation:
			case other.Replaces != nil && other.Replaces.Node == own.Replaces.Node:
				if err := a.Kube.TaintForSeparation(ctx, call.Owner, other, antiaffinity.NodesToAvoid(snapshot, other, found)); err != nil {
					return nil, err
				}
			case pod != "" && !antiaffinity.MayOvertake(snapshot.Objects, other, own):
				wait = &safety.Objection{Pending: fmt.Sprintf("pod %s to be scheduled first, so that the two do not land on one machine", pod)}
			}
		}
	}
	return wait, nil
}
