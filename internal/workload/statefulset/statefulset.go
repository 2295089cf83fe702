// Package statefulset implements workload.Kind for StatefulSets. It adds and removes members by changing spec.replicas,
// and never changes a pod template.
package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// Kind is a workload.Scaler.
type Kind struct{}

var _ workload.Scaler = Kind{}

func (Kind) Name() string { return model.StatefulSetKind }

// IsStateful reports whether a StatefulSet of any API group controls the pod.
func (Kind) IsStateful(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == model.StatefulSetKind
}

func (Kind) LabelsOf(metav1.Object) inventory.OperatorLabels { return inventory.OperatorLabels{} }

func (Kind) WorkloadOf(o inventory.Objects, pod *corev1.Pod) inventory.Workload {
	if set := o.StatefulSetOf(pod); set != nil {
		return setWorkload{set}
	}
	return nil
}

func (Kind) Workloads(o inventory.Objects) (all []inventory.Workload) {
	for i := range o.StatefulSets {
		all = append(all, setWorkload{&o.StatefulSets[i]})
	}
	return all
}

// setWorkload adapts a StatefulSet to inventory.Workload.
type setWorkload struct{ set *appsv1.StatefulSet }

func (w setWorkload) String() string { return "StatefulSet " + inventory.NameOf(w.set) }

func (w setWorkload) Namespace() string { return w.set.Namespace }

func (w setWorkload) FillInMember(member *model.Member, pod *corev1.Pod) {
	member.StatefulSet, member.Position = w.set.Name, inventory.PositionOf(w.set, pod.Name)
}

func (w setWorkload) WantedPods() []string {
	return podNames(w.set, 0, ptr.Deref(w.set.Spec.Replicas, 0))
}

// podNames returns the names of count consecutive pods of a StatefulSet, starting at firstPosition. The StatefulSet's
// first pod has position 0, whatever its ordinal.
func podNames(set *appsv1.StatefulSet, firstPosition, count int32) (names []string) {
	for i := range count {
		names = append(names, inventory.PodName(set, firstPosition+i))
	}
	return names
}

func (w setWorkload) PVCNames(pod string) (names []string) {
	for _, template := range w.set.Spec.VolumeClaimTemplates {
		names = append(names, template.Name+"-"+pod)
	}
	return names
}

// NextPod builds the pod from the template. If the pod's position is below spec.updateStrategy.rollingUpdate.partition,
// it uses the live pod instead, because the controller recreates such a pod from the earlier template.
func (w setWorkload) NextPod(pod *corev1.Pod) *corev1.Pod {
	rolling := w.set.Spec.UpdateStrategy.RollingUpdate
	if rolling != nil && rolling.Partition != nil && inventory.PositionOf(w.set, pod.Name) < *rolling.Partition {
		return inventory.AsRecreated(pod)
	}
	return inventory.PodOfStatefulSet(w.set, pod.Name)
}

func (w setWorkload) Annotations() (string, map[string]string) { return w.String(), w.set.Annotations }

func (Kind) AddSurgeBrokers(ctx context.Context, a workload.Access, surge model.Surge) (workload.Wait, error) {
	from, to := surge.ReplicasBefore, surge.ReplicasBefore+int32(surge.Brokers)
	return workload.Wait{}, a.Kube.Scale(ctx, a.Owner, surge.Cluster.Namespace, surge.StatefulSet, from, to)
}

func (Kind) FenceAddSurgeBrokers(ctx context.Context, a workload.Access, surge model.Surge) error {
	return a.Kube.FenceScaling(ctx, surge.Cluster.Namespace, surge.StatefulSet)
}

func (Kind) AddedPods(ctx context.Context, a workload.Access, surge model.Surge) ([]string, workload.Wait, error) {
	set, err := a.Kube.StatefulSet(ctx, surge.Cluster.Namespace, surge.StatefulSet)
	if err != nil {
		return nil, workload.Wait{}, err
	}
	return podNames(set, surge.ReplicasBefore, int32(surge.Brokers)), workload.Wait{}, nil
}

// FindSurplus lists the surge brokers from the highest ordinal to the lowest, the order in which they can be removed.
func (Kind) FindSurplus(o inventory.Objects, a workload.Access, cluster model.ClusterRef) (all []workload.Surplus) {
	for set, record := range scaledSets(o, a, cluster) {
		firstRemoved := max(record.Before, record.Current)
		surplus := workload.Surplus{
			Workload: setWorkload{set}, Subject: inventory.NameOf(set),
			Pods: podNames(set, record.Before, record.Current-record.Before), Removed: podNames(set, firstRemoved, record.Highest-firstRemoved),
		}
		if *set.Spec.Replicas != record.Current {
			surplus.Removed = nil // those pods and their PVCs may be somebody else's now
			surplus.KeepReason = fmt.Sprintf("somebody else set the replicas of %s to %d", inventory.NameOf(set), *set.Spec.Replicas)
		}
		slices.Reverse(surplus.Pods)
		slices.Reverse(surplus.Removed)
		if len(surplus.Pods)+len(surplus.Removed) > 0 {
			all = append(all, surplus)
		}
	}
	return all
}

// scaledSets yields the cluster's StatefulSets that this upgrade has scaled up or down.
func scaledSets(objects inventory.Objects, a workload.Access, cluster model.ClusterRef) iter.Seq2[*appsv1.StatefulSet, kube.SurgeRecord] {
	return func(yield func(*appsv1.StatefulSet, kube.SurgeRecord) bool) {
		for i := range objects.StatefulSets {
			set := &objects.StatefulSets[i]
			firstPod := cmp.Or(objects.Pod(set.Namespace, inventory.PodName(set, 0)), inventory.PodFromTemplate(set, inventory.PodName(set, 0)))
			if record, ours := kube.SurgeRecordOf(a.Owner, set); ours && a.IsBroker(cluster, firstPod) && !yield(set, record) {
				return
			}
		}
	}
}

// Release removes this upgrade's annotations from the StatefulSet that it has scaled up. The last argument names an
// operator's pool, and does not apply to a StatefulSet.
func (Kind) Release(ctx context.Context, a workload.Access, cluster model.ClusterRef, _ string) (workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: cluster.Namespace})
	if err != nil {
		return workload.Wait{}, err
	}
	for set, record := range scaledSets(objects, a, cluster) {
		if record.Current > record.Before {
			return workload.Wait{}, a.Kube.RemoveSurgeRecords(ctx, a.Owner, cluster.Namespace, set.Name)
		}
	}
	return workload.Wait{}, nil
}

func (Kind) CheckBeforeRemoval(ctx context.Context, a workload.Access, member model.Member) (bool, workload.Wait, error) {
	set, err := a.Kube.StatefulSet(ctx, member.Cluster.Namespace, member.StatefulSet)
	if err != nil {
		return false, workload.Wait{}, err
	}
	record, ours := kube.SurgeRecordOf(a.Owner, set)
	return ours && record.Current <= member.Position, workload.Wait{}, nil
}

// RemoveMember fails unless the member has the highest ordinal, because a StatefulSet shrinks only from its end.
func (Kind) RemoveMember(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	return workload.Wait{}, a.Kube.Scale(ctx, a.Owner, member.Cluster.Namespace, member.StatefulSet, member.Position+1, member.Position)
}

// RemovalProgress is always done, and MayRestart is always false, because a new replica count takes effect at once.
func (Kind) RemovalProgress(inventory.Objects, kube.Owner, model.Member) (workload.Wait, error) {
	return workload.Wait{}, nil
}
func (Kind) MayRestart(inventory.Objects, model.Member) bool { return false }

func (Kind) HasDropped(o inventory.Objects, member model.Member) bool {
	set := o.StatefulSet(member.Cluster.Namespace, member.StatefulSet)
	return set != nil && member.Position >= *set.Spec.Replicas
}

// RestoreMember scales the StatefulSet back up, which also brings back any removed members with lower ordinals.
func (Kind) RestoreMember(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	return workload.Wait{}, a.Kube.UndoScaleDown(ctx, a.Owner, member.Cluster.Namespace, member.StatefulSet, member.Position)
}

// CheckDiskDeletion and AfterDiskDeleted have nothing to do, since Kubernetes creates a pod's PVCs with the pod.
func (Kind) CheckDiskDeletion(inventory.Objects, model.Member) []upgrade.Blocker   { return nil }
func (Kind) AfterDiskDeleted(context.Context, workload.Access, model.Member) error { return nil }

// NeedsNewPod is true if one of the pod's PVCs is missing. That happens to a pod that was created while its old PVC was
// still terminating.
func (Kind) NeedsNewPod(o inventory.Objects, member model.Member, pod *corev1.Pod) bool {
	return slices.ContainsFunc(member.PVCs, func(pvc model.PVC) bool { return o.PVC(pod.Namespace, pvc.Name) == nil })
}
