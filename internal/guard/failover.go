package guard

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/inventory"
)

const (
	// pollsPerRetry spaces out what has been refused: at the default, it is tried again after a minute.
	pollsPerRetry = 30
	mostPatches   = 8
)

// SpeedFailover sees to the workloads that have asked for faster failover, until ctx ends.
// Any number of workers may run it: each write is conditional, and the same whoever makes it.
func (g *Guard) SpeedFailover(ctx context.Context, poll time.Duration) {
	if !g.awaitPermissions(ctx, pollsPerRetry*poll) {
		return
	}
	mirror, err := newMirror(ctx, g.Kube, g.Namespaces)
	if err != nil {
		if ctx.Err() == nil {
			g.Logger.Error("Faster failover is off.", "error", err)
		}
		return
	}
	g.Logger.Info("Faster failover is on.", "annotation", failover.FastFailover)
	// Apart, so that a slow cloud holds up no patch, and a thousand patches no failover.
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { g.repeat(ctx, poll, (&retimer{Guard: g, mirror: mirror, poll: poll}).pass) })
	running.Go(func() { g.repeat(ctx, pollsPerInquest*poll, (&coroner{Guard: g, mirror: mirror, poll: poll}).pass) })
}

// awaitPermissions names all that is missing at once, where a watch would complain of each for ever.
func (g *Guard) awaitPermissions(ctx context.Context, every time.Duration) bool {
	for said := ""; ; {
		denied, err := within(ctx, func(ctx context.Context) ([]string, error) {
			return g.Kube.MissingPermissionsAmong(ctx, FailoverNeeds(g.Namespaces))
		})
		if err == nil && len(denied) == 0 {
			return true
		}
		trouble := "Decant may not " + strings.Join(denied, ", ") + ". Grant that, or name fewer namespaces under guard.namespaces"
		if err != nil {
			trouble = "cannot check Decant's permissions: " + err.Error()
		}
		if trouble != said && ctx.Err() == nil {
			g.Logger.Error("Faster failover is off until this is mended. Evictions are answered all the same.", "why", trouble)
		}
		said = trouble
		if !g.pause(ctx, every) {
			return false
		}
	}
}

func (g *Guard) failoverOf(mirror *mirror, pod *corev1.Pod) failover.Failover {
	asked := failover.FailoverOf(pod, mirror.Owners(pod))
	if asked.Seconds == 0 {
		return asked
	}
	storage := mirror.Storage(pod)
	storage.Kinds, storage.ClassKinds = g.Kube.Kinds(), g.ClassKinds
	return failover.Grant(storage, asked, pod, g.Catalog.IsMember(pod))
}

// announce tells both the log and the object's Events.
func (g *Guard) announce(ctx context.Context, notice failover.Notice) {
	about := notice.About.Kind + " " + notice.About.Namespace + "/" + notice.About.Name
	g.Logger.Warn(notice.Message, "about", about, "reason", notice.Reason)
	if _, err := within(ctx, func(ctx context.Context) (any, error) {
		return nil, g.Kube.RecordWarning(ctx, notice.About, notice.Reason, notice.Message, g.Clock.Now())
	}); err != nil {
		g.Logger.Error("Cannot record an Event.", "about", about, "error", err)
	}
}

// retimer keeps the pods' tolerations as their annotations ask.
type retimer struct {
	*Guard
	mirror *mirror
	poll   time.Duration
	// standing are the notices of the last pass, which are not given again.
	standing map[failover.Notice]bool
	// refused are the pods whose patch has failed since refusedAt.
	refused   sync.Map // by UID
	refusedAt time.Time
}

// pass reads only memory, unless there is something to change.
func (r *retimer) pass(ctx context.Context) {
	if r.Clock.Since(r.refusedAt) >= pollsPerRetry*r.poll {
		r.refused.Clear()
		r.refusedAt = r.Clock.Now()
	}
	var patches errgroup.Group
	patches.SetLimit(mostPatches)
	standing := map[failover.Notice]bool{}
	for pod := range r.mirror.Pods() {
		granted := r.failoverOf(r.mirror, pod)
		for _, notice := range granted.Notices {
			if !r.standing[notice] && !standing[notice] {
				r.announce(ctx, notice)
			}
			standing[notice] = true
		}
		if failover.NeedsRetiming(pod, granted.Seconds) && !r.wasRefused(pod.UID) {
			patches.Go(func() error { return r.retime(ctx, pod, granted.Seconds) })
		}
	}
	r.standing = standing
	if err := patches.Wait(); err != nil && ctx.Err() == nil {
		r.Logger.Error("Cannot set the tolerations of some pods.", "first", err, "retryWithin", pollsPerRetry*r.poll)
	}
}

func (r *retimer) wasRefused(pod types.UID) bool {
	_, refused := r.refused.Load(pod)
	return refused
}

func (r *retimer) retime(ctx context.Context, pod *corev1.Pod, seconds int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := r.Kube.PatchPod(ctx, pod, func(pod *corev1.Pod) error { return failover.ApplyRetiming(pod, seconds) }); err != nil {
		r.refused.Store(pod.UID, true)
		return fmt.Errorf("pod %s: %w", inventory.NameOf(pod), err)
	}
	return nil
}
