package kube

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/decant/decant/internal/inventory"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// pageSize limits the memory that one list response takes, in the API server and in the worker.
const pageSize = 500

// listFunc is the List method of a client whose lists have type L.
type listFunc[L any] func(context.Context, metav1.ListOptions) (L, error)

// listAll reads every page of a list. All pages have the same resource version, so the result is consistent.
func listAll[T any, L runtime.Object](ctx context.Context, list listFunc[L], options metav1.ListOptions) ([]T, error) {
	var pages [][]T
	for options.Limit = pageSize; ; {
		page, err := list(ctx, options)
		if err != nil {
			return nil, err
		}
		items, itemsErr := meta.GetItemsPtr(page)
		listMeta, metaErr := meta.ListAccessor(page)
		if err := cmp.Or(itemsErr, metaErr); err != nil {
			return nil, err
		}
		pages = append(pages, *items.(*[]T))
		if pods, arePods := items.(*[]corev1.Pod); arePods {
			shrinkPods(*pods, listMeta.GetContinue() != "")
		}
		options.Continue = listMeta.GetContinue()
		if options.Continue == "" {
			break
		}
	}
	if len(pages) == 1 {
		return pages[0], nil // Concat would copy the page
	}
	return slices.Concat(pages...), nil
}

// shrinkPods reduces the memory that a page of pods takes, because a plan keeps every pod of the cluster in memory. If
// more pages follow, neighbouring pods, which are usually replicas of one workload, are made to share their equal
// parts. Callers must therefore copy a listed pod before they change it.
func shrinkPods(pods []corev1.Pod, morePages bool) {
	for i := range pods {
		trimPod(&pods[i])
		if i > 0 && morePages {
			shareEqualParts(&pods[i], &pods[i-1])
		}
	}
}

func shareEqualParts(pod, previous *corev1.Pod) {
	shareIfEqual(&pod.Labels, previous.Labels)
	shareIfEqual(&pod.Annotations, previous.Annotations)
	shareIfEqual(&pod.Spec.Affinity, previous.Spec.Affinity)
	shareIfEqual(&pod.Spec.Tolerations, previous.Spec.Tolerations)
	for i := range min(len(pod.Spec.Volumes), len(previous.Spec.Volumes)) {
		shareIfEqual(&pod.Spec.Volumes[i].Projected, previous.Spec.Volumes[i].Projected)
	}
	shareContainers(pod.Spec.InitContainers, previous.Spec.InitContainers)
	shareContainers(pod.Spec.Containers, previous.Spec.Containers)
}

// shareContainers shares single fields. Whole containers are never equal, because each pod mounts its ServiceAccount
// token under a different name.
func shareContainers(containers, previous []corev1.Container) {
	for i := range min(len(containers), len(previous)) {
		shareIfEqual(&containers[i].Command, previous[i].Command)
		shareIfEqual(&containers[i].Args, previous[i].Args)
		shareIfEqual(&containers[i].Env, previous[i].Env)
		shareIfEqual(&containers[i].Resources, previous[i].Resources)
	}
}

func shareIfEqual[T any](own *T, other T) {
	if reflect.DeepEqual(*own, other) {
		*own = other
	}
}

// onlyNodeName replaces the managed fields of a pod whose creator set spec.nodeName. Decant needs only that fact.
var onlyNodeName = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}

// trimPod drops the parts of a listed pod that take the most memory, and that Decant never reads.
func trimPod(pod *corev1.Pod) {
	if slices.ContainsFunc(pod.ManagedFields, inventory.SetsNodeName) {
		pod.ManagedFields = onlyNodeName
	} else {
		pod.ManagedFields = nil
	}
	for _, statuses := range []*[]corev1.ContainerStatus{&pod.Status.InitContainerStatuses, &pod.Status.ContainerStatuses} {
		if slices.ContainsFunc(*statuses, func(status corev1.ContainerStatus) bool { return status.ImageID != "" }) {
			trimmed := make([]corev1.ContainerStatus, len(*statuses))
			for i, status := range *statuses {
				trimmed[i] = corev1.ContainerStatus{Name: status.Name, State: status.State,
					Ready: status.Ready, RestartCount: status.RestartCount, Started: status.Started}
			}
			*statuses = trimmed
		}
	}
}
