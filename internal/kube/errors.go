package kube

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/decant/decant/internal/wording"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LockedError means that another upgrade has locked a node or a cluster.
type LockedError struct{ Subject, Holder string }

func (e *LockedError) Error() string {
	return "the lock on " + e.Subject + " is held by upgrade " + e.Holder
}

// InterferenceError means that somebody changed an object that Decant relies on. It is shown as a blocker.
type InterferenceError struct{ Subject, Change, Fix string }

func (e *InterferenceError) Error() string { return e.Subject + ": " + e.Change }

func lockLostError(subject string) error {
	return &InterferenceError{
		Subject: subject, Change: "this upgrade no longer holds its lock",
		Fix: "Somebody removed Decant's annotations or its lock ConfigMap. Restore them, or terminate the workflow and run `decant cleanup " +
			wording.ThisUpgrade + "`.",
	}
}

// IgnoreNotFound returns nil in place of a "not found" error.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// ignoreGone is like IgnoreNotFound, but also ignores a conflict. A failed precondition is a conflict, and means that
// the object that the caller read has been replaced or changed.
func ignoreGone(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return IgnoreNotFound(err)
}

func orNil[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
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

// DependsOnCaller reports whether a denial may be specific to Decant's user, so that a controller making the same
// request could succeed. That is so if the denial's message names the caller, or if the denial comes from an OpenShift
// security context constraint or from a ValidatingAdmissionPolicy that inspects the caller.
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
// the message quotes, or every validation if the message quotes none.
func inspectsCaller(policy admissionv1.ValidatingAdmissionPolicySpec, message string) bool {
	failed := slices.DeleteFunc(slices.Clone(policy.Validations), func(v admissionv1.Validation) bool {
		return !strings.Contains(message, cmp.Or(v.Message, v.Expression))
	})
	if len(failed) == 0 {
		failed = policy.Validations
	}
	var text string
	for _, validation := range failed {
		text += validation.Expression
	}
	for _, condition := range policy.MatchConditions {
		text += condition.Expression
	}
	for _, variable := range slices.Backward(policy.Variables) { // a variable may refer to earlier variables
		if strings.Contains(text, "variables."+variable.Name) {
			text += variable.Expression
		}
	}
	return strings.Contains(text, "userInfo") || strings.Contains(text, "authorizer")
}
