package kube

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/internal/drain"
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
		for i := range *items.(*[]T) {
			if pod, isPod := any(&(*items.(*[]T))[i]).(*corev1.Pod); isPod {
				trim(pod)
			}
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

// trim drops the parts of a listed pod that take most of its memory, and that no decision reads.
func trim(pod *corev1.Pod) {
	if len(pod.ManagedFields) > 0 {
		pod.ManagedFields = slices.Clip(slices.Clone(slices.DeleteFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return !drain.SetsNodeName(entry) })))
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
