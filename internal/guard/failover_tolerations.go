package guard

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/inventory"
)

const maxConcurrentPatches = 8

// tolerationUpdater patches each pod's tolerations of a failed node to match the pod's failover policy.
type tolerationUpdater struct {
	*Guard
	cache    *objectCache
	interval time.Duration
	// reportedWarnings are the warnings of the previous poll, which are not reported again.
	reportedWarnings map[failover.Warning]bool
	// failedPods has the UIDs of the pods whose patch has failed. Those pods are skipped until the set is next cleared.
	failedPods      sync.Map
	failedClearedAt time.Time
}

// poll goes through the cached pods. It sends a request only for a new warning or a pod that needs a patch.
func (u *tolerationUpdater) poll(ctx context.Context) {
	if u.Clock.Since(u.failedClearedAt) >= pollsPerRetry*u.interval {
		u.failedPods.Clear()
		u.failedClearedAt = u.Clock.Now()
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
		if _, failed := u.failedPods.Load(pod.UID); !failed && failover.TolerationsNeedUpdate(pod, policy.Seconds) {
			patches.Go(func() error { return u.patch(ctx, pod, policy.Seconds) })
		}
	}
	u.reportedWarnings = warnings
	if err := patches.Wait(); err != nil && ctx.Err() == nil {
		u.Logger.Error("Cannot set the tolerations of some pods.", "first", err, "retryWithin", pollsPerRetry*u.interval)
	}
}

func (u *tolerationUpdater) patch(ctx context.Context, pod *corev1.Pod, seconds int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := u.Kube.PatchPod(ctx, pod, func(pod *corev1.Pod) error { return failover.UpdateTolerations(pod, seconds) }); err != nil {
		u.failedPods.Store(pod.UID, true)
		return fmt.Errorf("pod %s: %w", inventory.NameOf(pod), err)
	}
	return nil
}
