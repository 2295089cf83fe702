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
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/lru"
)

const (
	// apiGroup holds resources that exist only in RBAC rules.
	apiGroup = "decant"

	reviewTimeout = 5 * time.Second
	// verdictLife is how long a revoked token or permission may go on working.
	verdictLife = 10 * time.Second
	// failureLife keeps callers from pressing an API server that is in trouble.
	failureLife = time.Second
)

// reviewer asks Kubernetes whose a token is, and what that user may do.
type reviewer struct {
	kubernetes kubernetes.Interface
	logger     *slog.Logger
	users      *verdicts[*authenticationv1.UserInfo]
	rights     *verdicts[bool]

	// familiar tokens were good at their last review. The limits on reviews spare them, so that bad tokens cannot lock them out.
	familiar  *lru.Cache
	sources   *buckets
	strangers *rate.Limiter
}

func newReviewer(kubernetes kubernetes.Interface, logger *slog.Logger) *reviewer {
	return &reviewer{
		kubernetes: kubernetes, logger: logger, users: newVerdicts[*authenticationv1.UserInfo](), rights: newVerdicts[bool](),
		familiar: lru.New(remembered), sources: newBuckets(sourceRate, sourceBurst), strangers: rate.NewLimiter(strangerRate, strangerBurst),
	}
}

// identify returns nil for a token that Kubernetes does not accept.
func (r *reviewer) identify(ctx context.Context, token, source string) (*authenticationv1.UserInfo, error) {
	key := digestOf(token)
	return r.users.get(ctx, key, func(ctx context.Context) (*authenticationv1.UserInfo, error) {
		if _, familiar := r.familiar.Get(key); !familiar && (!r.sources.allow(source) || !r.strangers.Allow()) {
			return nil, tooMany("too many unknown tokens have come in to check this one now")
		}
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review, err := r.kubernetes.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return nil, r.failed("TokenReview", strings.ReplaceAll(err.Error(), token, "[token]")) // an error may quote the request
		}
		if !review.Status.Authenticated || review.Status.User.Username == "" {
			r.familiar.Remove(key)
			return nil, nil
		}
		r.familiar.Add(key, nil)
		return &review.Status.User, nil
	})
}

// allows asks about one upgrade if id is set, so that a rule's resourceNames count.
func (r *reviewer) allows(ctx context.Context, user authenticationv1.UserInfo, needs permission, id string) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Group: apiGroup, Verb: needs.verb, Resource: needs.resource, Subresource: needs.subresource, Name: id},
	}
	for name, values := range user.Extra {
		spec.Extra[name] = authorizationv1.ExtraValue(values)
	}
	question, err := json.Marshal(spec)
	if err != nil {
		return false, err
	}
	return r.rights.get(ctx, digestOf(string(question)), func(ctx context.Context) (bool, error) {
		review, err := r.kubernetes.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
		switch {
		case err != nil:
			return false, r.failed("SubjectAccessReview", err.Error())
		case !review.Status.Allowed && !review.Status.Denied && review.Status.EvaluationError != "":
			return false, r.failed("SubjectAccessReview", review.Status.EvaluationError)
		}
		return review.Status.Allowed, nil
	})
}

// failed tells the cause only to the log, since the caller may be anybody.
func (r *reviewer) failed(kind, cause string) error {
	r.logger.Warn("A review failed. The worker needs to create tokenreviews and subjectaccessreviews.", "kind", kind, "error", cause)
	return unavailable("the %s in Kubernetes failed; the worker's log says why", kind)
}

// verdicts ask each question once at a time, and remember the answer for a short while.
type verdicts[T any] struct {
	recent *cache.LRUExpireCache
	asking singleflight.Group
}

type verdict[T any] struct {
	value T
	err   error
}

func newVerdicts[T any]() *verdicts[T] {
	return &verdicts[T]{recent: cache.NewLRUExpireCache(remembered)}
}

func (v *verdicts[T]) get(ctx context.Context, question digest, ask func(context.Context) (T, error)) (T, error) {
	found, _, _ := v.asking.Do(string(question[:]), func() (any, error) {
		if known, ok := v.recent.Get(question); ok {
			return known, nil
		}
		// Others may wait for the same answer, so it does not end with the call that asked.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
		defer cancel()
		value, err := ask(ctx)
		life := verdictLife
		if err != nil {
			life = failureLife
		}
		v.recent.Add(question, verdict[T]{value, err}, life)
		return verdict[T]{value, err}, nil
	})
	answer := found.(verdict[T])
	return answer.value, answer.err
}
