package guard

import (
	"context"
	"errors"
	"fmt"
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

// WatchHooks starts an upgrade for each machine that waits at one of Decant's lifecycle hooks. It polls until ctx ends.
func (g *Guard) WatchHooks(ctx context.Context, interval time.Duration) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for name, p := range g.Providers {
		if hooks, hasHooks := p.(provider.LifecycleHookManager); hasHooks {
			watcher := &hookWatcher{Guard: g, providerName: name, hooks: hooks}
			g.Metrics.Hooks.AddProvider(name)
			watchers.Go(func() { g.pollEvery(ctx, interval, watcher.poll) })
		}
	}
}

// hookWatcher polls the lifecycle hooks of one provider.
type hookWatcher struct {
	*Guard
	providerName string
	hooks        provider.LifecycleHookManager
	// lastError is the error of the previous poll, so that an error that persists is logged only once.
	lastError error
	renewedAt sync.Map // the time.Time of each hook's last renewal, by the machine's provider id
}

func (w *hookWatcher) poll(ctx context.Context) {
	err := w.handleHooks(ctx)
	if err != nil && fmt.Sprint(err) != fmt.Sprint(w.lastError) && ctx.Err() == nil {
		w.Logger.Error("Cannot list or renew the lifecycle hooks, or start their upgrades.", "provider", w.providerName, "error", err.Error())
	}
	w.lastError = err
}

// handleHooks renews the hook of each machine that waits at a hook, and makes sure that the machine's node has an
// upgrade. The upgrade renews the hook too, but that is not enough: it does so only after it has recorded the node's
// identity, and only while Temporal is up.
func (w *hookWatcher) handleHooks(ctx context.Context) error {
	hooks, err := withCallTimeout(ctx, w.hooks.ActiveHooks)
	result := metrics.HookPoll{Listed: err == nil}
	defer func() { w.Metrics.Hooks.RecordPoll(w.providerName, result) }()
	if err != nil || len(hooks) == 0 {
		w.renewedAt.Clear()
		return err
	}
	nodes, listErr := withCallTimeout(ctx, w.Kube.Nodes) // If this fails, every hook is still renewed.
	renewErrs, upgradeErrs := make([]error, len(hooks)), make([]error, len(hooks))
	var handlers sync.WaitGroup
	for i, hook := range hooks {
		var node *corev1.Node
		if listErr == nil {
			at := slices.IndexFunc(nodes, func(node corev1.Node) bool { return hook.IsFor(model.MachineOf(&node)) })
			if at < 0 {
				continue // The machine belongs to another Kubernetes cluster or never joined, so Decant leaves its hook alone.
			}
			node = &nodes[at]
		}
		result.Waiting = append(result.Waiting, hook)
		handlers.Go(func() {
			renewErrs[i] = w.renewIfDue(ctx, hook)
			if node != nil {
				upgradeErrs[i] = w.ensureUpgrade(ctx, hook, node)
			}
		})
	}
	handlers.Wait()
	renewErr := errors.Join(renewErrs...)
	result.RenewalFailed = renewErr != nil
	return errors.Join(listErr, renewErr, errors.Join(upgradeErrs...))
}

func (w *hookWatcher) renewIfDue(ctx context.Context, hook provider.LifecycleHook) error {
	now := w.Clock.Now()
	if last, renewed := w.renewedAt.Load(hook.ProviderID); hook.RenewEvery == 0 || renewed && now.Sub(last.(time.Time)) < hook.RenewEvery {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// ErrHookLost is ignored here, because it is also the answer after the upgrade has released the hook. Only the
	// upgrade can tell a released hook from a lost hook.
	if err := w.hooks.Renew(ctx, hook); err != nil && !errors.Is(err, provider.ErrHookLost) {
		return err
	}
	w.renewedAt.Store(hook.ProviderID, now)
	return nil
}

// ensureUpgrade starts the upgrade of a node that waits at a hook, unless the node has an upgrade or needs none.
func (w *hookWatcher) ensureUpgrade(ctx context.Context, hook provider.LifecycleHook, node *corev1.Node) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ctx, span := telemetry.Begin(ctx, "answer a hook") // The trace is kept only if an upgrade is started or aborted.
	defer func() { span.End(err) }()
	if _, stage := kube.LockHolder(node); stage == kube.StageRemovalRequested {
		// Start no second upgrade. If the upgrade that has the node's lock requested this removal, it releases the hook
		// itself. If it requested a reboot, it must end before the hook's upgrade starts.
		return nil
	}
	latest, err := w.latestUpgrade(ctx, upgrade.TriggeredID(upgrade.TriggerHold, node.Name))
	switch {
	case err != nil:
		return err
	case latest == nil || latest.StartedAt.Before(node.CreationTimestamp.Time):
		// This node has had no upgrade. An upgrade that is older than the node was for an earlier node of the same name.
	case isRunning(latest):
		return w.abortDrainThatKeepsDisks(ctx, hook, node)
	case latest.Phase == upgrade.PhaseSucceeded || w.Clock.Since(latest.FinishedAt) < upgradeRetryDelay:
		return nil
	}
	return w.startUpgrade(ctx, hook.Description, hookRequest(w.RequestTemplate, node.Name, w.providerName))
}

// abortDrainThatKeepsDisks aborts the upgrade that a drain of the node started, if that upgrade has disk: keep. The
// machine is being removed, so that upgrade would wait forever for a reboot, and the hook's upgrade would stay queued
// behind it.
func (w *hookWatcher) abortDrainThatKeepsDisks(ctx context.Context, hook provider.LifecycleHook, node *corev1.Node) error {
	drainUpgrade, err := w.latestUpgrade(ctx, upgrade.TriggeredID(upgrade.TriggerDrain, node.Name))
	if err != nil || !isRunning(drainUpgrade) || drainUpgrade.Aborting || drainUpgrade.Request.Disk != upgrade.DiskKeep {
		return err
	}
	telemetry.MarkForExport(ctx, telemetry.UpgradeKey.String(drainUpgrade.ID), telemetry.NodeKey.String(node.Name))
	return w.Upgrades.Abort(ctx, drainUpgrade.ID, hook.Description)
}

// hookRequest returns the request for the upgrade that a lifecycle hook starts. It allows the loss of bare pods and
// emptyDirs, because they would be lost with the machine in any case.
func hookRequest(template upgrade.Request, node, providerName string) upgrade.Request {
	template.Nodes, template.Trigger, template.Provider = []string{node}, upgrade.TriggerHold, providerName
	template.AllowBarePods, template.AllowEmptyDirLoss = true, true
	return template
}
