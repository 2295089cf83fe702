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
	mostReviewBytes = 256 << 10
	// defaultTimeout is the API server's own, where it names none.
	defaultTimeout = 10 * time.Second
	longestTimeout = 30 * time.Second
)

// ServeHTTP answers admission reviews, and a GET with 200 for probes.
func (g *Guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		return
	}
	// An answer that comes too late counts as none, and would let the eviction through.
	ctx, cancel := context.WithTimeout(r.Context(), timeoutOf(r)*4/5)
	defer cancel()
	deadline, _ := ctx.Deadline()
	_ = http.NewResponseController(w).SetReadDeadline(deadline.Add(time.Second)) // a test's recorder has none

	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, mostReviewBytes)).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body is not an AdmissionReview with a request", http.StatusBadRequest)
		return
	}
	found := allow()
	if !g.knows(r) {
		// An error would let the eviction through unguarded, and this caller may be the API server with a secret that has just changed.
		found = refuse("the guard does not know this caller: the path of its webhook must be /evictions/ and then its secret")
	} else if review.Request.Resource.Resource == "pods" && review.Request.SubResource == "eviction" {
		decided := g.Metrics.Guard.StartReview(timeoutOf(r))
		found = g.review(ctx, review.Request)
		decided(found.decision())
	}
	response := responseOf(found)
	response.UID = review.Request.UID
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // the API server has stopped listening
}

// knows reports whether the path ends in the secret. A managed API server sends no client certificate, so nothing else tells it from a stranger.
func (g *Guard) knows(r *http.Request) bool {
	secret, err := g.Secret()
	if err != nil {
		g.Logger.Error("Cannot read the guard's secret, so every eviction is refused.", "error", err)
	}
	return err == nil && subtle.ConstantTimeCompare([]byte(r.URL.Path), []byte("/evictions/"+secret)) == 1
}

func timeoutOf(r *http.Request) time.Duration {
	if timeout, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && timeout > 0 {
		return min(timeout, longestTimeout)
	}
	return defaultTimeout
}

func (g *Guard) review(ctx context.Context, request *admissionv1.AdmissionRequest) ruling {
	if len(g.Namespaces) > 0 && !slices.Contains(g.Namespaces, request.Namespace) {
		return allow()
	}
	var body policyv1.Eviction
	if err := json.Unmarshal(request.Object.Raw, &body); err != nil {
		return refuse("cannot read the eviction: %v", err)
	}
	if kube.IsOwnEviction(&body) {
		return allow()
	}
	// kubectl asks for a dry run in the body, which the review's own field does not show.
	dryRun := request.DryRun != nil && *request.DryRun || body.DeleteOptions != nil && len(body.DeleteOptions.DryRun) > 0
	return g.rule(ctx, eviction{namespace: request.Namespace, pod: request.Name, by: request.UserInfo.Username, dryRun: dryRun})
}

// responseOf names no Retry-After, which client-go would sit out in silence, where kubectl prints each refusal.
func responseOf(r ruling) *admissionv1.AdmissionResponse {
	if r.code == http.StatusOK {
		response := &admissionv1.AdmissionResponse{Allowed: true}
		if r.message != "" {
			response.Warnings = []string{"Decant: " + r.message}
		}
		return response
	}
	reason := metav1.StatusReasonTooManyRequests
	if r.code == http.StatusNotFound {
		reason = metav1.StatusReasonNotFound
	}
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Status: metav1.StatusFailure, Code: r.code, Reason: reason, Message: r.message}}
}
