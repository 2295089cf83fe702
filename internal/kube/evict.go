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
)

// Refusal is why an eviction was not granted.
type Refusal struct {
	Message string
	// Temporary is true if a disruption budget or a rate limit said no, so that waiting may help.
	Temporary bool
	// Budget is true if it was a PodDisruptionBudget.
	Budget bool
	// DrainCleaner is true if Strimzi's webhook said no, which it does to every eviction of a broker or a controller.
	DrainCleaner bool
	// Denial is NotDenied for a temporary refusal, and for a fault of the API server.
	Denial Denial
}

// Evict asks once for a pod's eviction. The caller has just read the pod, because an
// eviction with a stale UID spends the disruption budget even though it fails.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	return c.askToEvict(ctx, pod, nil)
}

// TryEvict asks whether an eviction would be granted, and spends no budget.
// The refusal is Drain Cleaner's only if nothing else is found to be in the way.
func (c *Client) TryEvict(ctx context.Context, pod *corev1.Pod) (*Refusal, error) {
	ctx = fence.DryRun(ctx)
	refusal, err := c.askToEvict(ctx, pod, dryRunAll)
	if err != nil || refusal == nil || !refusal.DrainCleaner {
		return refusal, err
	}
	return c.tryPastDrainCleaner(ctx, pod, refusal)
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
		Budget: apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause), DrainCleaner: fromDrainCleaner(pod, status.ErrStatus),
	}, nil
}

// OwnEviction reports whether Decant asked for an eviction. Its user cannot tell, as the worker may share one with people.
func OwnEviction(eviction *policyv1.Eviction) bool {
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
