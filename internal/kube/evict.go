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
)

// Refusal is why an eviction was not granted.
type Refusal struct {
	Message string
	// Temporary is true if a disruption budget or a rate limit said no, so that waiting may help.
	Temporary bool
	// ByPDB is true if it was a PodDisruptionBudget.
	ByPDB bool
	// Interceptor names the operator's webhook that said no, if that is all that is in the way. Only TryEvict sets it.
	Interceptor string
	// Status is the API server's answer.
	Status metav1.Status
	// Denial is NotDenied for a temporary refusal, and for a fault of the API server.
	Denial Denial
}

// Evict asks once for a pod's eviction. The caller has just read the pod, because an
// eviction with a stale UID spends the disruption budget even though it fails.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	return c.askToEvict(ctx, pod, nil)
}

// EvictionInterceptor is a kind of workload whose operator may have a webhook that denies every eviction of a member,
// and that answers a real one by restarting the pod at a time of its own choosing.
type EvictionInterceptor interface {
	// MayInterceptEviction reports whether such a webhook, if it is installed, would answer for the pod.
	MayInterceptEviction(pod *corev1.Pod) bool
	// ExplainRefusal is given the refusal of a dry run for such a pod. If the refusal is the webhook's, ExplainRefusal
	// returns any other refusal that it hides, or else sets Interceptor.
	ExplainRefusal(ctx context.Context, c *Client, pod *corev1.Pod, refusal *Refusal) (*Refusal, error)
}

// EvictionMayBeIntercepted reports whether an operator's webhook may answer the pod's eviction with a restart.
// Such a pod must never be evicted before TryEvict has shown that no Interceptor refuses.
func (c *Client) EvictionMayBeIntercepted(pod *corev1.Pod) bool { return c.interceptorOf(pod) != nil }

func (c *Client) interceptorOf(pod *corev1.Pod) EvictionInterceptor {
	for _, kind := range inventory.OfType[EvictionInterceptor](c.kinds) {
		if kind.MayInterceptEviction(pod) {
			return kind
		}
	}
	return nil
}

// TryEvict asks whether an eviction would be granted, and spends no budget.
func (c *Client) TryEvict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	refusal, err := c.DryRunEviction(ctx, pod)
	if kind := c.interceptorOf(pod); refusal != nil && kind != nil {
		return kind.ExplainRefusal(ctx, c, pod, refusal)
	}
	return refusal, err
}

// DryRunEviction is TryEvict without the look past an interceptor.
func (c *Client) DryRunEviction(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	return c.askToEvict(fence.DryRun(ctx), pod, dryRunAll)
}

// guardSecret is in the URL that the API server quotes when it cannot reach the guard.
var guardSecret = regexp.MustCompile(`/evictions/\w+`)

func (c *Client) askToEvict(ctx context.Context, pod *corev1.Pod, dryRun []string) (*Refusal, error) {
	err := ignoreGone(c.evict(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Annotations: map[string]string{markEviction: "true"}},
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
		Message: guardSecret.ReplaceAllString(strings.Join(messages, " "), "/evictions/…"), Temporary: apierrors.IsTooManyRequests(err), Denial: DenialOf(err),
		ByPDB: apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause), Status: status.ErrStatus,
	}, nil
}

// IsOwnEviction reports whether Decant asked for an eviction. Its user cannot tell, as the worker may share one with people.
func IsOwnEviction(eviction *policyv1.Eviction) bool {
	return metav1.HasAnnotation(eviction.ObjectMeta, markEviction)
}

// evict turns off client-go's own retries, which would sleep through a 429's Retry-After while a watch could wake the drain.
func (c *Client) evict(ctx context.Context, eviction *policyv1.Eviction) error {
	if c.config == nil {
		return c.api.PolicyV1().Evictions(eviction.Namespace).Evict(ctx, eviction)
	}
	request := c.api.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(eviction.Namespace).
		Resource("pods").Name(eviction.Name).SubResource("eviction").MaxRetries(0).Body(eviction)
	// Webhooks are told of a dry run only by the query. They would take one that is only in the body for real.
	for _, dryRun := range eviction.DeleteOptions.DryRun {
		request.Param("dryRun", dryRun)
	}
	return request.Do(ctx).Error()
}
