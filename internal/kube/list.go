package kube

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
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
