package kube

import (
	"cmp"
	"context"
	"github.com/decant/decant/internal/inventory"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"reflect"
	"slices"
)

// pageSize bounds the memory that one answer of the API server takes, there and in the worker.
const pageSize = 500

// listAll reads every page of a list. The pages are of one resource version, and so as consistent as a single answer.
func listAll[T any, L runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions) ([]T, error) {
	var pages [][]T
	for options.Limit = pageSize; ; {
		page, err := list(ctx, options)
		if err != nil {
			return nil, err
		}
		items, itemsErr := meta.GetItemsPtr(page)
		position, positionErr := meta.ListAccessor(page)
		if err := cmp.Or(itemsErr, positionErr); err != nil {
			return nil, err
		}
		pages = append(pages, *items.(*[]T))
		if pods, arePods := items.(*[]corev1.Pod); arePods {
			shrink(*pods, position.GetContinue() != "")
		}
		if options.Continue = position.GetContinue(); options.Continue == "" {
			break
		}
	}
	if len(pages) == 1 {
		return pages[0], nil
	}
	return slices.Concat(pages...), nil
}

// shrink cuts the memory that a page of pods takes, since a plan holds every pod of the cluster. In a long list the replicas of a
// workload, which are neighbours, come to share their equal parts. So nothing may change a listed pod without copying it.
func shrink(pods []corev1.Pod, morePages bool) {
	for i := range pods {
		trim(&pods[i])
		if i > 0 && morePages {
			shareEqualParts(&pods[i], &pods[i-1])
		}
	}
}

func shareEqualParts(pod, previous *corev1.Pod) {
	share(&pod.Labels, previous.Labels)
	share(&pod.Annotations, previous.Annotations)
	share(&pod.Spec.Affinity, previous.Spec.Affinity)
	share(&pod.Spec.Tolerations, previous.Spec.Tolerations)
	for i := range min(len(pod.Spec.Volumes), len(previous.Spec.Volumes)) {
		share(&pod.Spec.Volumes[i].Projected, previous.Spec.Volumes[i].Projected)
	}
	shareContainers(pod.Spec.InitContainers, previous.Spec.InitContainers)
	shareContainers(pod.Spec.Containers, previous.Spec.Containers)
}

// shareContainers goes field by field, because each pod mounts its service account's token under a name of its own.
func shareContainers(containers, previous []corev1.Container) {
	for i := range min(len(containers), len(previous)) {
		share(&containers[i].Command, previous[i].Command)
		share(&containers[i].Args, previous[i].Args)
		share(&containers[i].Env, previous[i].Env)
		share(&containers[i].Resources, previous[i].Resources)
	}
}

func share[T any](own *T, other T) {
	if reflect.DeepEqual(*own, other) {
		*own = other
	}
}

// onlyNodeName is all that a decision reads of a pod's managed fields.
var onlyNodeName = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}

// trim drops the parts of a listed pod that take most of its memory, and that no decision reads.
func trim(pod *corev1.Pod) {
	if slices.ContainsFunc(pod.ManagedFields, inventory.SetsNodeName) {
		pod.ManagedFields = onlyNodeName
	} else {
		pod.ManagedFields = nil
	}
	for _, statuses := range []*[]corev1.ContainerStatus{&pod.Status.InitContainerStatuses, &pod.Status.ContainerStatuses} {
		if slices.ContainsFunc(*statuses, func(status corev1.ContainerStatus) bool { return status.ImageID != "" }) {
			trimmed := make([]corev1.ContainerStatus, len(*statuses))
			for i, status := range *statuses {
				trimmed[i] = corev1.ContainerStatus{Name: status.Name, State: status.State, Ready: status.Ready, RestartCount: status.RestartCount, Started: status.Started}
			}
			*statuses = trimmed
		}
	}
}
