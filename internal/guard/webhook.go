package guard

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
)

const (
	maxReviewBytes = 256 << 10
	// defaultTimeout is how long the API server waits for a webhook by default. It applies if the URL has no timeout
	// parameter.
	defaultTimeout = 10 * time.Second
	maxTimeout     = 30 * time.Second
)

// ServeHTTP answers the API server's admission reviews of evictions. It answers a GET with 200, for probes.
func (g *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		return
	}
	// Answer well before the API server's timeout, because a webhook that times out can let the eviction through.
	ctx, cancel := context.WithTimeout(r.Context(), timeoutOf(r)*4/5)
	defer cancel()
	deadline, _ := ctx.Deadline()
	_ = http.NewResponseController(w).SetReadDeadline(deadline.Add(time.Second)) // This fails only with a test's ResponseWriter.

	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewBytes)).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body is not an AdmissionReview with a request", http.StatusBadRequest)
		return
	}
	v := allow()
	if !g.isAuthenticated(r) {
		// Send the refusal as an AdmissionReview, because under failurePolicy: Ignore an HTTP error lets the eviction
		// through. The caller may be the real API server, which still has the old secret just after a rotation.
		v = refuse("the request does not have the guard's secret. Set the webhook's path to /evictions/SECRET, with the secret from guard.secretFile")
	} else if review.Request.Resource.Resource == "pods" && review.Request.SubResource == "eviction" {
		recordDecision := g.Metrics.Guard.StartReview(timeoutOf(r))
		v = g.review(ctx, review.Request)
		recordDecision(v.decision())
	}
	response := responseOf(v)
	response.UID = review.Request.UID
	w.Header().Set("Content-Type", "application/json")
	// The write fails only if the API server has stopped listening.
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
}

// isAuthenticated reports whether the request's path ends in the secret. The API server of a managed Kubernetes cluster
// sends no client certificate, so only the secret distinguishes that server from other callers.
func (g *Guard) isAuthenticated(r *http.Request) bool {
	secret, err := g.Secret()
	if err != nil {
		g.Logger.Error("Cannot read the guard's secret, so every eviction is refused.", "error", err)
	}
	return err == nil && subtle.ConstantTimeCompare([]byte(r.URL.Path), []byte("/evictions/"+secret)) == 1
}

// timeoutOf returns how long the API server will wait for the answer to a request.
func timeoutOf(r *http.Request) time.Duration {
	if timeout, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && timeout > 0 {
		return min(timeout, maxTimeout)
	}
	return defaultTimeout
}

// review returns the verdict on the eviction in an admission request. It always allows Decant's own evictions.
func (g *Guard) review(ctx context.Context, request *admissionv1.AdmissionRequest) verdict {
	if len(g.Namespaces) > 0 && !slices.Contains(g.Namespaces, request.Namespace) {
		return allow()
	}
	var body policyv1.Eviction
	if err := json.Unmarshal(request.Object.Raw, &body); err != nil {
		return refuse("Decant cannot decode the Eviction in the request: %v", err)
	}
	if kube.IsOwnEviction(&body) {
		return allow()
	}
	// kubectl asks for a dry run in the Eviction's delete options, and request.DryRun does not reflect those.
	dryRun := request.DryRun != nil && *request.DryRun || body.DeleteOptions != nil && len(body.DeleteOptions.DryRun) > 0
	return g.judgeUntilFinal(ctx, eviction{namespace: request.Namespace, pod: request.Name, user: request.UserInfo.Username, dryRun: dryRun})
}

// responseOf converts a verdict to an admission response. It sets no Retry-After. With that header, client-go would
// retry silently, and kubectl would not print the refusals.
func responseOf(v verdict) *admissionv1.AdmissionResponse {
	reason := metav1.StatusReasonTooManyRequests
	switch {
	case v.code == http.StatusOK && v.message == "":
		return &admissionv1.AdmissionResponse{Allowed: true}
	case v.code == http.StatusOK:
		return &admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{"Decant: " + v.message}}
	case v.code == http.StatusNotFound:
		reason = metav1.StatusReasonNotFound
	}
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Status: metav1.StatusFailure, Code: v.code, Reason: reason, Message: v.message}}
}
