package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	typedadmission "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	typedauthentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	typedautoscaling "k8s.io/client-go/kubernetes/typed/autoscaling/v2"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	typedstorage "k8s.io/client-go/kubernetes/typed/storage/v1"
)

// Policy is a ValidatingAdmissionPolicy that denies one kind of request to every user.
type Policy string

// The policies.
const (
	RefusePods        Policy = "no-new-pods"
	RefusePVCs        Policy = "no-new-pvcs"
	RefusePVCDeletion Policy = "keep-pvcs"
)

type policyBinding struct {
	policy    Policy
	namespace string
}

// SetPolicy enforces a policy in a namespace, or stops enforcing it.
func (c *Cluster) SetPolicy(policy Policy, namespace string, enforced bool) {
	c.enforcedPolicies[policyBinding{policy, namespace}], c.changed = enforced, true
}

func (c *Cluster) isEnforced(policy Policy, namespace string) bool {
	return c.enforcedPolicies[policyBinding{policy, namespace}]
}

func (c *Cluster) admit(policy Policy, resource schema.GroupResource, namespace, name string) error {
	if !c.isEnforced(policy, namespace) {
		return nil
	}
	denial := apierrors.NewForbidden(resource, name, fmt.Errorf("ValidatingAdmissionPolicy '%s' with binding '%[1]s' denied request: not now", policy))
	denial.ErrStatus.Reason, denial.ErrStatus.Code = metav1.StatusReasonInvalid, http.StatusUnprocessableEntity
	return denial
}

// admitForStatefulSet reports whether admission lets the StatefulSet controller create an object. It records a denial
// as an Event, as that controller does.
func (c *Cluster) admitForStatefulSet(set *appsv1.StatefulSet, policy Policy, resource schema.GroupResource, name string) bool {
	err := c.admit(policy, resource, set.Namespace, name)
	if err != nil {
		c.warnings[name] = corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace}, InvolvedObject: corev1.ObjectReference{Kind: "StatefulSet", Name: set.Name, UID: set.UID},
			Type: corev1.EventTypeWarning, Reason: "FailedCreate",
			Message: fmt.Sprintf("create %s in StatefulSet %s failed error: %v", name, set.Name, err), LastTimestamp: now(),
		}
	}
	return err == nil
}

// dryRunCreate serves a dry-run creation. It panics on a real creation, for which Decant has no permission.
func dryRunCreate[T any, P objectPointer[T]](ctx context.Context, c caller, t *table[T, P], policy Policy, sent P, options metav1.CreateOptions) (P, error) {
	if len(options.DryRun) == 0 {
		panic("Decant has tried to create " + sent.GetName())
	}
	err := c.do(ctx, "try to create", sent.GetName(), false, func() error {
		if t.get(c.namespace, sent.GetName()) != nil {
			return apierrors.NewAlreadyExists(t.resource, sent.GetName())
		}
		return c.cluster.admit(policy, t.resource, c.namespace, sent.GetName())
	})
	return sent, err
}

func (c pods) Create(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error) {
	admitted := podFrom(&corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}, c.namespace, pod.Name, pod.OwnerReferences[0])
	return dryRunCreate(ctx, c.caller, &c.cluster.pods, RefusePods, admitted, options)
}

func (c pvcs) Create(ctx context.Context, pvc *corev1.PersistentVolumeClaim, options metav1.CreateOptions) (*corev1.PersistentVolumeClaim, error) {
	return dryRunCreate(ctx, c.caller, &c.cluster.pvcs, RefusePVCs, pvc.DeepCopy(), options)
}

func (c core) Events(namespace string) typedcore.EventInterface {
	return events{caller: c.forResource("event", namespace)}
}

type events struct {
	typedcore.EventInterface
	caller
}

func (c events) List(ctx context.Context, options metav1.ListOptions) (*corev1.EventList, error) {
	selector := fields.ParseSelectorOrDie(options.FieldSelector)
	name, _ := selector.RequiresExactMatch("involvedObject.name")
	var reply atomic.Pointer[[]corev1.Event]
	err := c.do(ctx, "list", name, false, keepFirstReply(&reply, func() (found []corev1.Event, _ error) {
		for _, key := range slices.Sorted(maps.Keys(c.cluster.warnings)) {
			if event := c.cluster.warnings[key]; event.Namespace == c.namespace && event.InvolvedObject.Name == name {
				found = append(found, event)
			}
		}
		return found, nil
	}))
	if err != nil {
		return nil, err
	}
	return &corev1.EventList{Items: *reply.Load()}, nil
}

// AdmissionregistrationV1 serves policies whose expressions do not depend on the user.

func (c client) AdmissionregistrationV1() typedadmission.AdmissionregistrationV1Interface {
	return admission{caller: c.forResource("policy", "")}
}

type admission struct {
	typedadmission.AdmissionregistrationV1Interface
	typedadmission.ValidatingAdmissionPolicyInterface
	caller
}

func (c admission) ValidatingAdmissionPolicies() typedadmission.ValidatingAdmissionPolicyInterface {
	return c
}

func (c admission) Get(ctx context.Context, name string, _ metav1.GetOptions) (*admissionv1.ValidatingAdmissionPolicy, error) {
	spec := admissionv1.ValidatingAdmissionPolicySpec{Validations: []admissionv1.Validation{{Expression: "false", Message: "not now"}}}
	return &admissionv1.ValidatingAdmissionPolicy{Spec: spec}, c.constantRead(ctx, "get", name)
}

func (c client) AuthenticationV1() typedauthentication.AuthenticationV1Interface {
	return authentication{caller: c.forResource("user", "")}
}

type authentication struct {
	typedauthentication.AuthenticationV1Interface
	typedauthentication.SelfSubjectReviewInterface
	caller
}

func (c authentication) SelfSubjectReviews() typedauthentication.SelfSubjectReviewInterface { return c }

func (c authentication) Create(ctx context.Context, _ *authenticationv1.SelfSubjectReview, _ metav1.CreateOptions) (*authenticationv1.SelfSubjectReview, error) {
	status := authenticationv1.SelfSubjectReviewStatus{UserInfo: authenticationv1.UserInfo{Username: "decant"}}
	return &authenticationv1.SelfSubjectReview{Status: status}, c.constantRead(ctx, "review", "")
}

// constantRead sends a read whose answer never changes, so that faults can still hit the request. For example, the
// lists of quotas, pod autoscalers and volume attachments are always empty.
func (c caller) constantRead(ctx context.Context, verb, name string) error {
	return c.do(ctx, verb, name, false, func() error { return nil })
}

func (c core) ResourceQuotas(namespace string) typedcore.ResourceQuotaInterface {
	return quotas{caller: c.forResource("quota", namespace)}
}

type quotas struct {
	typedcore.ResourceQuotaInterface
	caller
}

func (c quotas) List(ctx context.Context, _ metav1.ListOptions) (*corev1.ResourceQuotaList, error) {
	return &corev1.ResourceQuotaList{}, c.constantRead(ctx, "list", "")
}

func (c client) AutoscalingV2() typedautoscaling.AutoscalingV2Interface {
	return autoscaling{caller: c.forResource("autoscaler", "")}
}

type autoscaling struct {
	typedautoscaling.AutoscalingV2Interface
	typedautoscaling.HorizontalPodAutoscalerInterface
	caller
}

func (c autoscaling) HorizontalPodAutoscalers(string) typedautoscaling.HorizontalPodAutoscalerInterface {
	return c
}

func (c autoscaling) List(ctx context.Context, _ metav1.ListOptions) (*autoscalingv2.HorizontalPodAutoscalerList, error) {
	return &autoscalingv2.HorizontalPodAutoscalerList{}, c.constantRead(ctx, "list", "")
}

func (c storage) VolumeAttachments() typedstorage.VolumeAttachmentInterface {
	return attachments{caller: c.forResource("attachment", "")}
}

type attachments struct {
	typedstorage.VolumeAttachmentInterface
	caller
}

func (c attachments) List(ctx context.Context, _ metav1.ListOptions) (*storagev1.VolumeAttachmentList, error) {
	return &storagev1.VolumeAttachmentList{}, c.constantRead(ctx, "list", "")
}
