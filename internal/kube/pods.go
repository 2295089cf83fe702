package kube

import (
	"context"
	"errors"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// DeletePod deletes a pod, but not a later pod of the same name. The usual grace period applies, but
// PodDisruptionBudgets do not.
func (c *Client) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return ignoreGoneOrChanged(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
}

// ForceDeletePod is like DeletePod, but does not wait for the kubelet to confirm that the pod has stopped. The caller
// must have proof that the pod's machine is dead.
func (c *Client) ForceDeletePod(ctx context.Context, pod *corev1.Pod) error {
	noGracePeriod := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), GracePeriodSeconds: new(int64(0))}
	return ignoreGoneOrChanged(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, noGracePeriod))
}

// DeleteUnstartedPod deletes a pod that, when the caller read it, had no node or had started no container. It does
// nothing if the pod has changed since, because the pod may be running now.
func (c *Client) DeleteUnstartedPod(ctx context.Context, pod *corev1.Pod) error {
	unchanged := &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}
	return ignoreGoneOrChanged(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// TolerateCordon gives one unscheduled pod tolerations for the cordon and the given taints, so that the pod can return
// to its local disk. No other pod gets the tolerations, not even a later pod of the same name.
func (c *Client) TolerateCordon(ctx context.Context, pod *corev1.Pod, taints ...corev1.Taint) error {
	return IgnoreNotFound(Edit(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.Name, func(live *corev1.Pod) error {
		for _, taint := range append([]corev1.Taint{inventory.CordonTaint}, taints...) {
			if live.UID == pod.UID && taint.Effect == corev1.TaintEffectNoSchedule && !inventory.Tolerates(&live.Spec, taint) {
				metav1.SetMetaDataAnnotation(&live.ObjectMeta, model.ToleratesCordonAnnotation, "true")
				live.Spec.Tolerations = append(live.Spec.Tolerations, tolerationOf(taint))
			}
		}
		return nil
	}))
}

func tolerationOf(taint corev1.Taint) corev1.Toleration {
	return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect}
}

// ToleratesCordon reports whether TolerateCordon has changed the pod.
func ToleratesCordon(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation)
}

// PatchPod applies change to a pod. If the pod has changed since the caller read it, PatchPod does nothing and returns
// nil, so the caller must read the pod and decide again.
func (c *Client) PatchPod(ctx context.Context, pod *corev1.Pod, change func(*corev1.Pod) error) error {
	return ignoreGoneOrChanged(patchIfUnchanged(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.DeepCopy(), change))
}

// Refusal is why an eviction was not granted.
type Refusal struct {
	Message string
	// Temporary is true if a PodDisruptionBudget or a rate limit refused, so that waiting may help.
	Temporary bool
	// ByPDB is true if a PodDisruptionBudget refused.
	ByPDB bool
	// Interceptor names the operator's webhook that refused (see EvictionInterceptor). It is set only by DryRunEvict,
	// and only if nothing but that webhook would refuse the eviction.
	Interceptor string
	// Status is the API server's answer.
	Status metav1.Status
	// Denial classifies a permanent refusal. It is NotDenied if the refusal is temporary, or if the API server itself
	// failed.
	Denial Denial
}

// Evict makes one request to evict a pod. The caller must have just read the pod, because an eviction with a stale UID
// counts against the PodDisruptionBudget even though that eviction fails.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	return c.requestEviction(ctx, pod, nil)
}

// EvictionInterceptor is implemented by a kind of workload, such as Strimzi, whose operator may have an eviction
// webhook. Such a webhook denies every eviction of a member. Unless the request was a dry run, the operator then
// restarts the pod itself, at a time of its choosing.
type EvictionInterceptor interface {
	// MayInterceptEviction reports whether the webhook, if it is installed, would handle the pod's eviction.
	MayInterceptEviction(pod *corev1.Pod) bool
	// ExplainRefusal is called when a dry-run eviction of such a pod is refused. If something other than the webhook
	// refused, or would also refuse, ExplainRefusal returns that refusal. Otherwise it returns the webhook's refusal,
	// with Interceptor set.
	ExplainRefusal(ctx context.Context, c *Client, pod *corev1.Pod, refusal *Refusal) (*Refusal, error)
}

// EvictionMayBeIntercepted reports whether an operator may react to an eviction request by restarting the pod. Evict
// such a pod only after DryRunEvict has shown that the operator's webhook lets the eviction through.
func (c *Client) EvictionMayBeIntercepted(pod *corev1.Pod) bool { return c.interceptorOf(pod) != nil }

func (c *Client) interceptorOf(pod *corev1.Pod) EvictionInterceptor {
	for _, kind := range inventory.OfType[EvictionInterceptor](c.kinds) {
		if kind.MayInterceptEviction(pod) {
			return kind
		}
	}
	return nil
}

// DryRunEvict evicts a pod in a dry run, which does not count against the PodDisruptionBudget. If an operator's webhook
// may have refused, it returns the result of EvictionInterceptor.ExplainRefusal.
func (c *Client) DryRunEvict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	refusal, err := c.RawDryRunEvict(ctx, pod)
	if kind := c.interceptorOf(pod); refusal != nil && kind != nil {
		return kind.ExplainRefusal(ctx, c, pod, refusal)
	}
	return refusal, err
}

// RawDryRunEvict is like DryRunEvict, but returns the API server's refusal without calling ExplainRefusal.
func (c *Client) RawDryRunEvict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	return c.requestEviction(fence.DryRun(ctx), pod, dryRunAll)
}

// guardSecret matches the secret in the guard's webhook URL, which the API server quotes if it cannot reach the guard.
var guardSecret = regexp.MustCompile(`/evictions/\w+`)

func (c *Client) requestEviction(ctx context.Context, pod *corev1.Pod, dryRun []string) (*Refusal, error) {
	err := ignoreGoneOrChanged(c.api.PolicyV1().Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Annotations: map[string]string{evictionAnnotation: "true"}},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), DryRun: dryRun},
	}))
	status, refused := errors.AsType[*apierrors.StatusError](err)
	if !refused {
		return nil, err
	}
	messages := []string{status.ErrStatus.Message}
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			messages = append(messages, cause.Message)
		}
	}
	return &Refusal{
		Message: guardSecret.ReplaceAllString(strings.Join(messages, " "), "/evictions/…"), Status: status.ErrStatus,
		Temporary: apierrors.IsTooManyRequests(err), ByPDB: apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause), Denial: DenialOf(err),
	}, nil
}

// IsOwnEviction reports whether Decant requested an eviction. It checks an annotation rather than the requesting user,
// because the worker may run with a person's credentials.
func IsOwnEviction(eviction *policyv1.Eviction) bool {
	return metav1.HasAnnotation(eviction.ObjectMeta, evictionAnnotation)
}
