package httpapi

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"github.com/decant/decant/internal/kube/clientset"
)

const (
	// apiGroup holds resources that exist only in RBAC rules.
	apiGroup = "decant"

	reviewTimeout = 5 * time.Second
	// reviewCacheTTL is how long a revoked token or permission may go on working.
	reviewCacheTTL = 10 * time.Second
	// failureCacheTTL keeps callers from pressing an API server that is in trouble.
	failureCacheTTL = time.Second
)

// reviewer asks Kubernetes whose a token is, and what that user may do.
type reviewer struct {
	kubernetes  *clientset.Clientset
	logger      *slog.Logger
	users       *reviewCache[*authenticationv1.UserInfo]
	permissions *reviewCache[bool]

	// knownTokens tokens were good at their last review. The limits on reviews spare them, so that bad tokens cannot lock them out.
	knownTokens       *lru.Cache
	sourceLimits      *rateLimiters
	unknownTokenLimit *rate.Limiter
}

func newReviewer(kubernetes *clientset.Clientset, logger *slog.Logger) *reviewer {
	return &reviewer{
		kubernetes: kubernetes, logger: logger, users: newReviewCache[*authenticationv1.UserInfo](), permissions: newReviewCache[bool](),
		knownTokens: lru.New(cacheSize), sourceLimits: newRateLimiters(sourceRate, sourceBurst), unknownTokenLimit: rate.NewLimiter(unknownTokenRate, unknownTokenBurst),
	}
}

// identify returns nil for a token that Kubernetes does not accept.
func (r *reviewer) identify(ctx context.Context, token, source string) (*authenticationv1.UserInfo, error) {
	key := digestOf(token)
	return r.users.get(ctx, key, func(ctx context.Context) (*authenticationv1.UserInfo, error) {
		if _, known := r.knownTokens.Get(key); !known && (!r.sourceLimits.allow(source) || !r.unknownTokenLimit.Allow()) {
			return nil, tooManyRequests("too many unknown tokens have come in to check this one now")
		}
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review, err := r.kubernetes.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return nil, r.reviewError("TokenReview", strings.ReplaceAll(err.Error(), token, "[token]")) // an error may quote the request
		}
		if !review.Status.Authenticated || review.Status.User.Username == "" {
			r.knownTokens.Remove(key)
			return nil, nil
		}
		r.knownTokens.Add(key, nil)
		return &review.Status.User, nil
	})
}

// allows asks about one upgrade if id is set, so that a rule's resourceNames count.
func (r *reviewer) allows(ctx context.Context, user authenticationv1.UserInfo, required permission, id string) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Group: apiGroup, Verb: required.verb, Resource: required.resource, Subresource: required.subresource, Name: id},
	}
	for name, values := range user.Extra {
		spec.Extra[name] = authorizationv1.ExtraValue(values)
	}
	question, err := json.Marshal(spec)
	if err != nil {
		return false, err
	}
	return r.permissions.get(ctx, digestOf(string(question)), func(ctx context.Context) (bool, error) {
		review, err := r.kubernetes.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
		switch {
		case err != nil:
			return false, r.reviewError("SubjectAccessReview", err.Error())
		case !review.Status.Allowed && !review.Status.Denied && review.Status.EvaluationError != "":
			return false, r.reviewError("SubjectAccessReview", review.Status.EvaluationError)
		}
		return review.Status.Allowed, nil
	})
}

// reviewError tells the cause only to the log, since the caller may be anybody.
func (r *reviewer) reviewError(kind, cause string) error {
	r.logger.Warn("A review failed. The worker needs to create tokenreviews and subjectaccessreviews.", "kind", kind, "error", cause)
	return unavailable("the %s in Kubernetes failed; the worker's log says why", kind)
}

// reviewCache ask each question once at a time, and remember the answer for a short while.
type reviewCache[T any] struct {
	results  *cache.LRUExpireCache
	inFlight singleflight.Group
}

type reviewResult[T any] struct {
	value T
	err   error
}

func newReviewCache[T any]() *reviewCache[T] {
	return &reviewCache[T]{results: cache.NewLRUExpireCache(cacheSize)}
}

func (v *reviewCache[T]) get(ctx context.Context, question digest, ask func(context.Context) (T, error)) (T, error) {
	found, _, _ := v.inFlight.Do(string(question[:]), func() (any, error) {
		if known, ok := v.results.Get(question); ok {
			return known, nil
		}
		// Others may wait for the same answer, so it does not end with the call that asked.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
		defer cancel()
		value, err := ask(ctx)
		ttl := reviewCacheTTL
		if err != nil {
			ttl = failureCacheTTL
		}
		v.results.Add(question, reviewResult[T]{value, err}, ttl)
		return reviewResult[T]{value, err}, nil
	})
	answer := found.(reviewResult[T])
	return answer.value, answer.err
}
