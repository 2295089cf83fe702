package kube

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/kube/clientset"
)

// This file asks admission control what it would do, through dry runs that change nothing, and classifies its denials.

var dryRunAll = []string{metav1.DryRunAll}

// DryRunCreatePod creates a pod in a dry run, and returns the pod with any changes that admission control made to it.
func (c *Client) DryRunCreatePod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	pod = pod.DeepCopy()
	for i := range pod.OwnerReferences {
		pod.OwnerReferences[i].BlockOwnerDeletion = nil // setting this field can require a permission on the pod's controller
	}
	return dryRunCreate(ctx, c.api.CoreV1().Pods(pod.Namespace), pod)
}

// DryRunCreatePVC is like DryRunCreatePod, but for a PVC.
func (c *Client) DryRunCreatePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	return dryRunCreate(ctx, c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace), pvc.DeepCopy())
}

// dryRunCreate creates an object in a dry run, under a temporary name so that it does not collide with a real object.
// The result has the original name.
func dryRunCreate[T object](ctx context.Context, api clientset.Creator[T], candidate T) (none T, _ error) {
	name := candidate.GetName()
	candidate.SetName(name + "-dry-run")
	admitted, err := api.Create(ctx, candidate, metav1.CreateOptions{DryRun: dryRunAll})
	if err != nil {
		return none, err
	}
	admitted.SetName(name)
	return admitted, nil
}

// DryRunDeletePVC deletes a PVC in a dry run, and returns an error if the API server would refuse.
func (c *Client) DryRunDeletePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pvc.UID)), DryRun: dryRunAll}
	return ignoreGoneOrChanged(c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Delete(fence.DryRun(ctx), pvc.Name, options))
}

// Quotas lists a namespace's ResourceQuotas.
func (c *Client) Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error) {
	return listAll[corev1.ResourceQuota](ctx, c.api.CoreV1().ResourceQuotas(namespace).List, metav1.ListOptions{})
}

// Denial is why the API server rejected a request. An outage, a conflict or a missing object is not a denial.
type Denial int

// The denials.
const (
	NotDenied Denial = iota
	// DeniedByRBAC means that Decant lacks a permission.
	DeniedByRBAC
	DeniedByQuota
	// DeniedAsDryRun means that a webhook does not support dry runs. The real request may still succeed.
	DeniedAsDryRun
	// DeniedByAdmission covers validation, policies and webhooks, including a webhook that is down and fails closed.
	DeniedByAdmission
)

var (
	rbacDenial   = regexp.MustCompile(`User "[^"]*" cannot `)
	policyDenial = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'`)
)

// DenialOf classifies an error from the API server.
func DenialOf(err error) Denial {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return NotDenied
	}
	switch message := status.ErrStatus.Message; {
	case apierrors.IsForbidden(err) && rbacDenial.MatchString(message):
		return DeniedByRBAC
	case apierrors.IsForbidden(err) && strings.Contains(message, "exceeded quota"):
		return DeniedByQuota
	case strings.Contains(message, "does not support dry run"):
		return DeniedAsDryRun
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err),
		strings.Contains(message, "admission webhook"), strings.Contains(message, "failed calling webhook"):
		return DeniedByAdmission
	}
	return NotDenied
}

// DependsOnCaller reports whether the denial with this message may apply only to Decant's user, so that a controller
// making the same request could succeed. It is true if the message names the caller, or if the denial comes from an
// OpenShift security context constraint or from a ValidatingAdmissionPolicy that inspects the caller.
func (c *Client) DependsOnCaller(ctx context.Context, message string) (bool, error) {
	if strings.Contains(message, "security context constraint") || strings.Contains(message, "system:serviceaccount:") {
		return true, nil
	}
	review, err := c.api.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return false, err
	}
	if err == nil && regexp.MustCompile(`(?i)\buser(name)?:? ["']?`+regexp.QuoteMeta(review.Status.UserInfo.Username)+`\b`).MatchString(message) {
		return true, nil
	}
	policyMatch := policyDenial.FindStringSubmatch(message)
	if policyMatch == nil {
		return false, nil
	}
	policy, err := c.api.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(ctx, policyMatch[1], metav1.GetOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && inspectsCaller(policy.Spec, message), err
}

// inspectsCaller reports whether a policy's expressions use the caller's identity. It considers the validations that
// the denial's message quotes. If the message quotes none, it considers them all.
func inspectsCaller(policy admissionv1.ValidatingAdmissionPolicySpec, message string) bool {
	failedValidations := slices.DeleteFunc(slices.Clone(policy.Validations), func(v admissionv1.Validation) bool {
		return !strings.Contains(message, cmp.Or(v.Message, v.Expression))
	})
	if len(failedValidations) == 0 {
		failedValidations = policy.Validations
	}
	var expressions string
	for _, validation := range failedValidations {
		expressions += validation.Expression
	}
	for _, condition := range policy.MatchConditions {
		expressions += condition.Expression
	}
	for _, variable := range slices.Backward(policy.Variables) { // a variable may refer to earlier variables
		if strings.Contains(expressions, "variables."+variable.Name) {
			expressions += variable.Expression
		}
	}
	return strings.Contains(expressions, "userInfo") || strings.Contains(expressions, "authorizer")
}
