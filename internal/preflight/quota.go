package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

const quotaFix = "Raise the ResourceQuota, or free some of it."

// checkQuota blocks if a new pod would exceed a ResourceQuota. It computes the usage itself, because a dry run misses
// two things: an old pod and its PVCs free their share before they are replaced, and several surge brokers need their
// shares at the same time.
func (r *rehearsal) checkQuota(ctx context.Context) error {
	quotas := map[string][]corev1.ResourceQuota{}
	for _, pod := range r.newPods {
		namespace := pod.Pod.Namespace
		if _, read := quotas[namespace]; !read {
			var err error
			quotas[namespace], err = r.API.Quotas(ctx, namespace)
			if apierrors.IsForbidden(err) {
				r.noteMissingPermission("list resourcequotas in " + namespace)
			} else if err != nil {
				return err
			}
		}
		for _, quota := range quotas[namespace] {
			if excess := r.quotaExcess(quota, pod); excess != "" {
				r.block(upgrade.ReasonAdmission, pod.subject, fmt.Sprintf("%s would exceed ResourceQuota %s: %s", pod.description, quota.Name, excess),
					quotaFix)
			}
		}
	}
	return nil
}

// quotaExcess describes the first limit of a quota that a new pod would exceed, or returns "".
func (r *rehearsal) quotaExcess(quota corev1.ResourceQuota, pod *newPod) string {
	requested, freed := corev1.ResourceList{}, corev1.ResourceList{}
	for range max(1, pod.addedCount) {
		addUsage(requested, quota, pod.Pod, pod.NewPVCs)
	}
	if pod.addedCount == 0 {
		var deleted []*corev1.PersistentVolumeClaim
		for _, pvc := range pod.NewPVCs {
			if old := r.Snapshot.PVC(pvc.Namespace, pvc.Name); old != nil {
				deleted = append(deleted, old)
			}
		}
		addUsage(freed, quota, r.Snapshot.Pod(pod.Pod.Namespace, pod.Pod.Name), deleted)
	}
	for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
		amount, limit, used := requested[name], quota.Status.Hard[name], quota.Status.Used[name].DeepCopy()
		used.Sub(freed[name])
		total := used.DeepCopy()
		total.Add(amount)
		if !amount.IsZero() && total.Cmp(limit) > 0 {
			return fmt.Sprintf("it requests %s=%s, the rest of the namespace uses %s, and the limit is %s", name, &amount, &used, &limit)
		}
	}
	return ""
}

// addUsage adds to usage the amounts that a pod and some PVCs would be charged under a quota. The pod may be nil.
func addUsage(usage corev1.ResourceList, quota corev1.ResourceQuota, pod *corev1.Pod, pvcs []*corev1.PersistentVolumeClaim) {
	one := *resource.NewQuantity(1, resource.DecimalSI)
	add := func(amount resource.Quantity, names ...string) {
		for _, name := range names {
			sum := usage[corev1.ResourceName(name)].DeepCopy()
			sum.Add(amount)
			usage[corev1.ResourceName(name)] = sum
		}
	}
	if pod != nil && quotaAppliesTo(quota, pod) {
		add(one, "pods", "count/pods")
		for name, amount := range resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}) {
			add(amount, string(name), "requests."+string(name))
		}
		for name, amount := range resourcehelpers.PodLimits(pod, resourcehelpers.PodResourcesOptions{}) {
			add(amount, "limits."+string(name))
		}
	}
	for _, pvc := range pvcs {
		class, _ := scheduling.RequestedClass(pvc)
		ofClass := class + ".storageclass.storage.k8s.io/"
		if len(scopesOf(quota)) == 0 {
			add(one, "persistentvolumeclaims", "count/persistentvolumeclaims", ofClass+"persistentvolumeclaims")
			add(*pvc.Spec.Resources.Requests.Storage(), "requests.storage", ofClass+"requests.storage")
		}
	}
}

func scopesOf(quota corev1.ResourceQuota) (scopes []corev1.ScopedResourceSelectorRequirement) {
	for _, scope := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if quota.Spec.ScopeSelector != nil {
		scopes = append(scopes, quota.Spec.ScopeSelector.MatchExpressions...)
	}
	return scopes
}

// quotaAppliesTo reports whether a pod is within all of a quota's scopes. It reports false for an unknown scope,
// because wrongly applying a quota could block an upgrade that would succeed.
func quotaAppliesTo(quota corev1.ResourceQuota, pod *corev1.Pod) bool {
	bestEffort := len(resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})) == 0
	terminating, class := pod.Spec.ActiveDeadlineSeconds != nil, pod.Spec.PriorityClassName
	return lists.All(scopesOf(quota), func(scope corev1.ScopedResourceSelectorRequirement) bool {
		classMatches := map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpExists: class != "", corev1.ScopeSelectorOpDoesNotExist: class == "",
			corev1.ScopeSelectorOpIn: slices.Contains(scope.Values, class), corev1.ScopeSelectorOpNotIn: !slices.Contains(scope.Values, class),
		}
		scopeMatches := map[corev1.ResourceQuotaScope]bool{
			corev1.ResourceQuotaScopeTerminating: terminating, corev1.ResourceQuotaScopeNotTerminating: !terminating,
			corev1.ResourceQuotaScopeBestEffort: bestEffort, corev1.ResourceQuotaScopeNotBestEffort: !bestEffort,
			corev1.ResourceQuotaScopePriorityClass: classMatches[scope.Operator],
		}
		return scopeMatches[scope.ScopeName]
	})
}
