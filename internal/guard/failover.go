package guard

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/kube"
)

// pollsPerRetry is the number of polls before something that has failed is tried again: a minute at the default interval.
const pollsPerRetry = 30

// RunFasterFailover sets the tolerations of the pods that have opted in to faster failover, and force-deletes those
// pods from dead machines, until ctx ends. Several workers can run it, because they all make the same conditional
// writes.
func (g *Guard) RunFasterFailover(ctx context.Context, interval time.Duration) {
	if !g.awaitPermissions(ctx, pollsPerRetry*interval) {
		return
	}
	cache, err := newObjectCache(ctx, g.Kube, g.Namespaces)
	if err != nil {
		if ctx.Err() == nil {
			g.Logger.Error("Faster failover is off.", "error", err)
		}
		return
	}
	g.Logger.Info("Faster failover is on.", "annotation", failover.Annotation)
	// The two loops are separate, so that a slow provider delays no patch, and many patches delay no force deletion.
	var loops sync.WaitGroup
	defer loops.Wait()
	updater, deleter := &tolerationUpdater{Guard: g, cache: cache, interval: interval}, &forceDeleter{Guard: g, cache: cache, interval: interval}
	loops.Go(func() { g.pollEvery(ctx, interval, updater.poll) })
	loops.Go(func() { g.pollEvery(ctx, pollsPerMachineCheck*interval, deleter.poll) })
}

// awaitPermissions waits until Decant has every permission for faster failover, and returns false if ctx ends first. It
// logs the missing permissions once. Without this wait, each informer would log its own error endlessly.
func (g *Guard) awaitPermissions(ctx context.Context, interval time.Duration) bool {
	var lastProblem string
	for {
		denied, err := withCallTimeout(ctx, func(ctx context.Context) ([]string, error) {
			return g.Kube.MissingPermissionsAmong(ctx, FailoverPermissions(g.Namespaces))
		})
		if err == nil && len(denied) == 0 {
			return true
		}
		problem := "Decant may not " + strings.Join(denied, ", ") + ". Grant those permissions, or list fewer namespaces under guard.namespaces"
		if err != nil {
			problem = "cannot check Decant's permissions: " + err.Error()
		}
		if problem != lastProblem && ctx.Err() == nil {
			g.Logger.Error("Faster failover is off until Decant has its permissions. The eviction webhook still works.", "why", problem)
		}
		lastProblem = problem
		if !g.sleep(ctx, interval) {
			return false
		}
	}
}

// FailoverPermissions returns the permissions that faster failover needs in the namespaces, or in all if none is given.
func FailoverPermissions(namespaces []string) []kube.Permission {
	needed := slices.Concat(
		kube.Permissions("", "", "nodes", "get", "list", "watch"),
		kube.Permissions("", "", "persistentvolumes", "list", "watch"),
		kube.Permissions("", "storage.k8s.io", "storageclasses", "list"),
	)
	for _, namespace := range namespacesOrAll(namespaces) {
		needed = slices.Concat(needed,
			kube.Permissions(namespace, "", "pods", "list", "watch", "patch", "delete"),
			kube.Permissions(namespace, "", "persistentvolumeclaims", "list", "watch"),
			kube.Permissions(namespace, "", "events", "create"),
			kube.Permissions(namespace, "apps", "deployments", "list", "watch"),
			kube.Permissions(namespace, "apps", "replicasets", "list", "watch"),
			kube.Permissions(namespace, "apps", "statefulsets", "list", "watch"),
			kube.Permissions(namespace, "batch", "jobs", "list", "watch"),
			kube.Permissions(namespace, "batch", "cronjobs", "list", "watch"),
		)
	}
	return needed
}

// failoverPolicy returns the policy that applies to a pod, according to the cache.
func (g *Guard) failoverPolicy(cache *objectCache, pod *corev1.Pod) failover.Policy {
	policy := failover.PolicyOf(pod, cache.ownersOf(pod))
	if policy.Seconds == 0 {
		return policy
	}
	storage := cache.storageOf(pod)
	storage.Kinds, storage.ClassKinds = g.Kube.Kinds(), g.ClassKinds
	return failover.ExcludeLocalDisks(storage, policy, pod, g.Catalog.IsMember(pod))
}

// reportWarning logs a warning, and records it as a Kubernetes Event on its object.
func (g *Guard) reportWarning(ctx context.Context, warning failover.Warning) {
	object := warning.Object.Kind + " " + warning.Object.Namespace + "/" + warning.Object.Name
	g.Logger.Warn(warning.Message, "about", object, "reason", warning.Reason)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := g.Kube.RecordWarning(ctx, warning.Object, warning.Reason, warning.Message, g.Clock.Now()); err != nil {
		g.Logger.Error("Cannot record an Event.", "about", object, "error", err)
	}
}
