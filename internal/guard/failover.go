package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
)

// After a failure, faster failover tries again within retryMultiplier times the poll interval, which is a minute by
// default.
const retryMultiplier = 30

// RunFasterFailover sets the tolerations of the pods that have opted in to faster failover, and force-deletes those
// pods from dead machines, until ctx ends. Several workers can run it at once, because they all make the same writes,
// and each write is conditional.
func (g *Guard) RunFasterFailover(ctx context.Context, interval time.Duration) {
	if !g.awaitPermissions(ctx, retryMultiplier*interval) {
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
	// Tolerations are patched in one loop, and pods are force-deleted in another. So a slow provider does not delay the
	// patches, and a large number of patches does not delay the force deletions.
	var loops sync.WaitGroup
	defer loops.Wait()
	updater, deleter := &tolerationUpdater{Guard: g, cache: cache, interval: interval}, &forceDeleter{Guard: g, cache: cache, interval: interval}
	loops.Go(func() { g.pollEvery(ctx, interval, updater.poll) })
	loops.Go(func() { g.pollEvery(ctx, machineCheckMultiplier*interval, deleter.poll) })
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
		problem := "Decant lacks permission to " + strings.Join(denied, ", ") + ". Grant those permissions, or list fewer namespaces under guard.namespaces"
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

// FailoverPermissions returns the permissions that faster failover needs in the given namespaces. An empty list means
// all namespaces.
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
	return failover.DisableIfLocalData(storage, policy, pod, g.Catalog.IsMember(pod))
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

const maxConcurrentPatches = 8

// tolerationUpdater patches each pod's tolerations for the not-ready and unreachable taints, so that they match the
// pod's failover policy.
type tolerationUpdater struct {
	*Guard
	cache    *objectCache
	interval time.Duration
	// reportedWarnings are the warnings of the previous poll, which are not reported again.
	reportedWarnings map[failover.Warning]bool
	// failedPatches has the UIDs of the pods whose patch has failed. Those pods are skipped until poll clears the set,
	// which it does every retryMultiplier intervals.
	failedPatches          sync.Map
	failedPatchesClearedAt time.Time
}

// poll reports new warnings about the cached pods, and patches the pods whose tolerations need to change. It makes no
// other call to the API server.
func (u *tolerationUpdater) poll(ctx context.Context) {
	if u.Clock.Since(u.failedPatchesClearedAt) >= retryMultiplier*u.interval {
		u.failedPatches.Clear()
		u.failedPatchesClearedAt = u.Clock.Now()
	}
	var patches errgroup.Group
	patches.SetLimit(maxConcurrentPatches)
	warnings := map[failover.Warning]bool{}
	for pod := range u.cache.pods {
		policy := u.failoverPolicy(u.cache, pod)
		for _, warning := range policy.Warnings {
			if !u.reportedWarnings[warning] && !warnings[warning] {
				u.reportWarning(ctx, warning)
			}
			warnings[warning] = true
		}
		if _, failed := u.failedPatches.Load(pod.UID); !failed && failover.TolerationsNeedUpdate(pod, policy.Seconds) {
			patches.Go(func() error { return u.patch(ctx, pod, policy.Seconds) })
		}
	}
	u.reportedWarnings = warnings
	if err := patches.Wait(); err != nil && ctx.Err() == nil {
		u.Logger.Error("Cannot set the tolerations of some pods.", "first", err, "retryWithin", retryMultiplier*u.interval)
	}
}

func (u *tolerationUpdater) patch(ctx context.Context, pod *corev1.Pod, seconds int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := u.Kube.PatchPod(ctx, pod, func(pod *corev1.Pod) error { return failover.UpdateTolerations(pod, seconds) }); err != nil {
		u.failedPatches.Store(pod.UID, true)
		return fmt.Errorf("pod %s: %w", inventory.NameOf(pod), err)
	}
	return nil
}
