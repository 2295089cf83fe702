// Package statefulset adds and removes members by changing a StatefulSet's replicas. It never changes a pod template.
package statefulset

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

type statefulSet struct {
	workload.Access
	namespace, name string
}

// New returns the named StatefulSet of the cluster's namespace.
func New(access workload.Access, name string) workload.Workload {
	return statefulSet{Access: access, namespace: access.Cluster.Namespace, name: name}
}

func (s statefulSet) AddMembers(ctx context.Context, surge model.Surge) (workload.Wait, error) {
	return workload.Wait{}, s.Kube.Scale(ctx, s.Owner, s.namespace, s.name, surge.From, surge.From+int32(surge.Brokers))
}

func (s statefulSet) FenceAddMembers(ctx context.Context) error {
	return s.Kube.FenceScaling(ctx, s.namespace, s.name)
}

func (s statefulSet) AddedPods(ctx context.Context, surge model.Surge) ([]string, workload.Wait, error) {
	set, err := s.Kube.StatefulSet(ctx, s.namespace, s.name)
	if err != nil {
		return nil, workload.Wait{}, err
	}
	var pods []string
	for i := range int32(surge.Brokers) {
		pods = append(pods, inventory.PodName(set, surge.From+i))
	}
	return pods, workload.Wait{}, nil
}

func (s statefulSet) CheckRemove(ctx context.Context, member model.Member) (bool, workload.Wait, error) {
	set, err := s.Kube.StatefulSet(ctx, s.namespace, s.name)
	if err != nil {
		return false, workload.Wait{}, err
	}
	mark, ours := kube.SurgeOf(s.Owner, set)
	return ours && mark.Set <= member.Position, workload.Wait{}, nil
}

// RemoveMember fails unless the member is the last, since a StatefulSet shrinks only from its end.
func (s statefulSet) RemoveMember(ctx context.Context, member model.Member) (workload.Wait, error) {
	return workload.Wait{}, s.Kube.Scale(ctx, s.Owner, s.namespace, s.name, member.Position+1, member.Position)
}

// AwaitRemove has nothing to wait for, and MayReturn nothing to fear: the replicas take effect as they are written.
func (statefulSet) AwaitRemove(inventory.Objects, model.Member) (workload.Wait, error) {
	return workload.Wait{}, nil
}

func (statefulSet) MayReturn(inventory.Objects, model.Member) bool { return false }

// RestoreMember also brings back the members before this one.
func (s statefulSet) RestoreMember(ctx context.Context, member model.Member) (workload.Wait, error) {
	return workload.Wait{}, s.Kube.ScaleBack(ctx, s.Owner, s.namespace, s.name, member.Position)
}

// CheckDiskDeletion and AfterDiskDeleted have nothing to do, since Kubernetes creates a pod's PVCs with the pod.
func (statefulSet) CheckDiskDeletion(inventory.Objects, model.Member) []upgrade.Blocker { return nil }

func (statefulSet) AfterDiskDeleted(context.Context) error { return nil }

// NeedsNewPod is true of a pod that was created while its old PVC was still terminating.
func (statefulSet) NeedsNewPod(objects inventory.Objects, member model.Member, pod *corev1.Pod) bool {
	return slices.ContainsFunc(member.PVCs, func(claim model.PVC) bool { return objects.PVC(pod.Namespace, claim.Name) == nil })
}
