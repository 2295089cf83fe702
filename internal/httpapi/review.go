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
	// apiGroup is the Kubernetes API group that RBAC rules name to grant access to this API. Its resources, such as
	// "upgrades", have no CRD.
	apiGroup = "decant"

	reviewTimeout = 5 * time.Second
	// reviewCacheTTL is how long a revoked token or permission may keep working.
	reviewCacheTTL = 10 * time.Second
	// failureCacheTTL is how long an error from a review is cached, so that callers do not add load to a Kubernetes API
	// server that is failing.
	failureCacheTTL = time.Second
)

// reviewer asks Kubernetes who owns a token (TokenReview), and what that user may do (SubjectAccessReview).
type reviewer struct {
	kubernetes  *clientset.Clientset
	logger      *slog.Logger
	users       *reviewCache[*authenticationv1.UserInfo]
	permissions *reviewCache[bool]

	// validTokens has the digests of the tokens that were valid at their last review. Those tokens are exempt from the
	// two limits below, so that a flood of bad tokens cannot lock out the callers who have valid tokens.
	validTokens       *lru.Cache
	sourceLimits      *rateLimiters
	unknownTokenLimit *rate.Limiter
}

func newReviewer(kubernetes *clientset.Clientset, logger *slog.Logger) *reviewer {
	return &reviewer{
		kubernetes: kubernetes, logger: logger,
		users:       &reviewCache[*authenticationv1.UserInfo]{results: cache.NewLRUExpireCache(cacheSize)},
		permissions: &reviewCache[bool]{results: cache.NewLRUExpireCache(cacheSize)},
		validTokens: lru.New(cacheSize), sourceLimits: newRateLimiters(sourceRate, sourceBurst),
		unknownTokenLimit: rate.NewLimiter(unknownTokenRate, unknownTokenBurst),
	}
}

// identify returns the token's user, or nil if Kubernetes does not accept the token.
func (r *reviewer) identify(ctx context.Context, token, source string) (*authenticationv1.UserInfo, error) {
	key := digestOf(token)
	return r.users.get(ctx, key, func(ctx context.Context) (*authenticationv1.UserInfo, error) {
		if _, known := r.validTokens.Get(key); !known && (!r.sourceLimits.allow(source) || !r.unknownTokenLimit.Allow()) {
			return nil, tooManyRequests("the worker has received too many unknown tokens, and cannot check this token now; try again")
		}
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review, err := r.kubernetes.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return nil, r.reviewError("TokenReview", strings.ReplaceAll(err.Error(), token, "[token]")) // the error may quote the token
		}
		if !review.Status.Authenticated || review.Status.User.Username == "" {
			r.validTokens.Remove(key)
			return nil, nil
		}
		r.validTokens.Add(key, nil)
		return &review.Status.User, nil
	})
}

// allows reports whether the user has the permission. A non-empty id is sent as the resource's name, so that an RBAC
// rule can restrict a user to some upgrades with resourceNames.
func (r *reviewer) allows(ctx context.Context, user authenticationv1.UserInfo, required permission, id string) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Group: apiGroup, Verb: required.verb, Resource: required.resource, Subresource: required.subresource, Name: id,
		},
	}
	for name, values := range user.Extra {
		spec.Extra[name] = authorizationv1.ExtraValue(values)
	}
	reviewKey, err := json.Marshal(spec)
	if err != nil {
		return false, err
	}
	return r.permissions.get(ctx, digestOf(string(reviewKey)), func(ctx context.Context) (bool, error) {
		review := &authorizationv1.SubjectAccessReview{Spec: spec}
		review, err := r.kubernetes.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		switch {
		case err != nil:
			return false, r.reviewError("SubjectAccessReview", err.Error())
		case !review.Status.Allowed && !review.Status.Denied && review.Status.EvaluationError != "":
			return false, r.reviewError("SubjectAccessReview", review.Status.EvaluationError)
		}
		return review.Status.Allowed, nil
	})
}

// reviewError logs why a review failed. The error that it returns leaves out the cause, because the HTTP caller may be
// unauthenticated.
func (r *reviewer) reviewError(kind, cause string) error {
	r.logger.Warn("A review failed. The worker needs permission to create tokenreviews and subjectaccessreviews.", "kind", kind, "error", cause)
	return unavailable("the %s in Kubernetes failed; the worker's log says why", kind)
}

// reviewCache keeps the results of reviews for a short time. Concurrent calls that need the same review share one
// request to Kubernetes.
type reviewCache[T any] struct {
	results  *cache.LRUExpireCache
	inFlight singleflight.Group
}

type reviewResult[T any] struct {
	value T
	err   error
}

func (c *reviewCache[T]) get(ctx context.Context, reviewKey digest, ask func(context.Context) (T, error)) (T, error) {
	result, _, _ := c.inFlight.Do(string(reviewKey[:]), func() (any, error) {
		if known, ok := c.results.Get(reviewKey); ok {
			return known, nil
		}
		// The review continues even if the call that began it is cancelled, because other calls may be waiting for the
		// result.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
		defer cancel()
		value, err := ask(ctx)
		ttl := reviewCacheTTL
		if err != nil {
			ttl = failureCacheTTL
		}
		c.results.Add(reviewKey, reviewResult[T]{value, err}, ttl)
		return reviewResult[T]{value, err}, nil
	})
	answer := result.(reviewResult[T])
	return answer.value, answer.err
}
