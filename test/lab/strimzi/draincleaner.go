package strimzi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// EvictionWebhook returns a webhook configuration for evictions, like the one that Drain Cleaner installs.
func EvictionWebhook(name, url string, caBundle []byte) *registrationv1.ValidatingWebhookConfiguration {
	return &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: name + ".strimzi.io", ClientConfig: registrationv1.WebhookClientConfig{URL: &url, CABundle: caBundle},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
			FailurePolicy: new(registrationv1.Ignore), SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}
}

// AdmissionFunc is an http.Handler for a validating webhook. The function returns a denial, or nil to allow the
// request.
type AdmissionFunc func(context.Context, *admissionv1.AdmissionRequest) (denial *metav1.Status, err error)

func (admit AdmissionFunc) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "not an admission review", http.StatusBadRequest)
		return
	}
	denial, err := admit(r.Context(), review.Request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: denial == nil, Result: denial}
	_ = json.NewEncoder(w).Encode(review) // if this fails, the API server applies the webhook's failure policy
}

// ReviewEviction is the AdmissionFunc that fakes Strimzi's Drain Cleaner. It denies the eviction of a Kafka pod. Unless
// the request is a dry run, it also annotates the pod so that the operator restarts it. Like Drain Cleaner, it detects
// a dry run only from the admission request, and ignores the eviction's own DryRun option.
func (o *Operator) ReviewEviction(ctx context.Context, request *admissionv1.AdmissionRequest) (*metav1.Status, error) {
	var eviction policyv1.Eviction
	if err := json.Unmarshal(request.Object.Raw, &eviction); err != nil {
		return nil, err
	}
	pods := o.Client.CoreV1().Pods(request.Namespace)
	pod, err := pods.Get(ctx, eviction.Name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreIf(err, apierrors.IsNotFound)
	}
	options := eviction.DeleteOptions
	isForEarlierPod := options != nil && options.Preconditions != nil && options.Preconditions.UID != nil && *options.Preconditions.UID != pod.UID
	if isForEarlierPod || pod.Labels[kindLabel] != "Kafka" || !strings.HasSuffix(pod.Labels[nameLabel], "-kafka") {
		return nil, nil
	}
	if request.DryRun == nil || !*request.DryRun {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, manualRollAnnotation)
		if _, err := pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return nil, err
		}
		recordOnce(o, &o.actions.AnnotatedPods, pod.Name)
	}
	recordOnce(o, &o.actions.DeniedEvictions, pod.Name)
	return &metav1.Status{Code: http.StatusInternalServerError, Message: "The pod will be rolled by the Strimzi Cluster Operator"}, nil
}
