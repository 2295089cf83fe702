package guard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

// WatchHooks starts an upgrade for each machine that a provider holds for Decant, until ctx ends.
func (g *Guard) WatchHooks(ctx context.Context, every time.Duration) {
	var watching sync.WaitGroup
	defer watching.Wait()
	for name, found := range g.Providers {
		if holder, holds := found.(provider.LifecycleHookManager); holds {
			watcher := &hookWatcher{Guard: g, name: name, holder: holder}
			g.Metrics.Hooks.AddProvider(name)
			watching.Go(func() { g.repeat(ctx, every, watcher.pass) })
		}
	}
}

type hookWatcher struct {
	*Guard
	name   string
	holder provider.LifecycleHookManager
	// trouble is the last error that was logged.
	trouble   string
	renewedAt sync.Map // a time.Time for each provider id
}

// pass logs a trouble once, however long it lasts.
func (w *hookWatcher) pass(ctx context.Context) {
	trouble := ""
	if err := w.look(ctx); err != nil {
		trouble = err.Error()
	}
	if trouble != "" && trouble != w.trouble && ctx.Err() == nil {
		w.Logger.Error("Cannot see to the machines that wait at a hook.", "provider", w.name, "error", trouble)
	}
	w.trouble = trouble
}

// look also renews every hold on a node itself. The upgrade does so too, but only once it has pinned the node, and only while Temporal is up.
func (w *hookWatcher) look(ctx context.Context) error {
	holds, err := within(ctx, w.holder.ActiveHooks)
	seen := metrics.HookPoll{Listed: err == nil}
	defer func() { w.Metrics.Hooks.Record(w.name, seen) }()
	if err != nil || len(holds) == 0 {
		w.renewedAt.Clear()
		return err
	}
	nodes, listErr := within(ctx, w.Kube.Nodes)
	renewErrs, answerErrs := make([]error, len(holds)), make([]error, len(holds))
	var answering sync.WaitGroup
	for i, hold := range holds {
		var node *corev1.Node
		if listErr == nil {
			at := slices.IndexFunc(nodes, func(node corev1.Node) bool { return hold.IsFor(model.MachineOf(&node)) })
			if at < 0 {
				continue // it is of another cluster, or never joined: neither Decant's to keep nor to release
			}
			node = &nodes[at]
		}
		seen.Waiting = append(seen.Waiting, hold)
		answering.Go(func() {
			renewErrs[i] = w.renewIfDue(ctx, hold)
			if node != nil {
				answerErrs[i] = w.answer(ctx, hold, node)
			}
		})
	}
	answering.Wait()
	renewErr := errors.Join(renewErrs...)
	seen.RenewalFailed = renewErr != nil
	return errors.Join(listErr, renewErr, errors.Join(answerErrs...))
}

func (w *hookWatcher) renewIfDue(ctx context.Context, hold provider.LifecycleHook) error {
	asked := w.Clock.Now()
	if last, renewed := w.renewedAt.Load(hold.ProviderID); hold.RenewEvery == 0 || renewed && asked.Sub(last.(time.Time)) < hold.RenewEvery {
		return nil
	}
	_, err := within(ctx, func(ctx context.Context) (any, error) { return nil, w.holder.Renew(ctx, hold) })
	if err != nil && !errors.Is(err, provider.ErrHookLost) { // only the upgrade can tell a loss from its own release
		return err
	}
	w.renewedAt.Store(hold.ProviderID, asked)
	return nil
}

// answer sees to it that the node has an upgrade.
func (w *hookWatcher) answer(ctx context.Context, hold provider.LifecycleHook, node *corev1.Node) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ctx, work := telemetry.Begin(ctx, "answer a hook") // it is kept only if it starts or aborts an upgrade
	defer func() { work.End(err) }()
	if _, stage := kube.LockHolder(node); stage == kube.StageRemovalRequested {
		return nil // Decant's own removal, which its upgrade releases; or a reboot, which is seen out first
	}
	last, err := w.last(ctx, idOf(upgrade.TriggerHold, node.Name))
	switch {
	case err != nil:
		return err
	case last == nil || last.StartedAt.Before(node.CreationTimestamp.Time): // that was another machine of this name
	case !last.Phase.Ended():
		return w.overruleKeep(ctx, hold, node)
	case last.Phase == upgrade.PhaseSucceeded || w.Clock.Since(last.FinishedAt) < coolDown:
		return nil
	}
	return w.start(ctx, hold.Description, HoldRequest(w.Settings, node.Name, w.name))
}

// overruleKeep aborts a drain's upgrade that counts on the node's disks. It would wait for a reboot that never comes, with the hold's queued behind it.
func (w *hookWatcher) overruleKeep(ctx context.Context, hold provider.LifecycleHook, node *corev1.Node) error {
	drain, err := w.last(ctx, idOf(upgrade.TriggerDrain, node.Name))
	if err != nil || drain == nil || drain.Phase.Ended() || drain.Aborting || drain.Request.Disk != upgrade.DiskKeep {
		return err
	}
	telemetry.Keep(ctx, telemetry.UpgradeKey.String(drain.ID), telemetry.NodeKey.String(node.Name))
	return w.Upgrades.Abort(ctx, drain.ID, hold.Description)
}
