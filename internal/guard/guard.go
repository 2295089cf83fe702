// Package guard reacts to disruptions that Decant did not start. It has three jobs:
//
//   - It serves an admission webhook on evictions, which makes a drain wait for an upgrade of the node (webhook.go).
//   - It polls the providers' lifecycle hooks, and starts an upgrade for each machine that waits there (hooks.go).
//   - It speeds up the failover of the workloads that opt in (failover.go). Package failover has the rules for that.
//
// The guard keeps only caches in memory, so any number of workers can run it and any of them can restart.
package guard

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// upgradeRetryDelay is how long the guard waits, after an upgrade has ended without success, before it starts another
// upgrade of the same node. Without the delay, a mistake in the configuration would start one failing upgrade after
// another.
const upgradeRetryDelay = time.Minute

// Upgrades starts, reads and aborts upgrades in Temporal.
type Upgrades interface {
	// Status returns an error that wraps starter.ErrNotFound for an unknown id.
	Status(ctx context.Context, id string) (upgrade.Status, error)
	Start(ctx context.Context, id, by string, request upgrade.Request) error
	Abort(ctx context.Context, id, by string) error
}

// Guard has the clients and settings that the package's three jobs share. The jobs' entry points are ServeHTTP,
// WatchHooks and RunFasterFailover.
type Guard struct {
	Kube    *kube.Client
	Catalog *system.Catalog
	// ClassKinds says which StorageClasses the worker's configuration declares to be local or network storage.
	ClassKinds map[string]inventory.VolumeKind
	Providers  map[string]provider.Provider
	Upgrades   Upgrades
	// Secret returns the current secret, which a caller of the webhook must have in its URL path.
	Secret func() (string, error)
	// Namespaces limits the webhook and faster failover to the pods in these namespaces. Empty means all namespaces.
	Namespaces []string
	// RequestTemplate is the template for the request of every upgrade that the guard starts.
	RequestTemplate upgrade.Request
	Clock           clock.Clock
	Logger          *slog.Logger
	Metrics         *metrics.Metrics

	voters voterCache
}

// latestUpgrade returns the status of the latest upgrade with the id, or nil if there has been none.
func (g *Guard) latestUpgrade(ctx context.Context, id string) (*upgrade.Status, error) {
	status, err := g.Upgrades.Status(ctx, id)
	if errors.Is(err, starter.ErrNotFound) {
		return nil, nil
	}
	return &status, err
}

func isRunning(status *upgrade.Status) bool { return status != nil && !status.Phase.Ended() }

// startUpgrade starts the upgrade of the request's one node. It succeeds if that upgrade is already running.
func (g *Guard) startUpgrade(ctx context.Context, by string, request upgrade.Request) error {
	id := upgrade.TriggeredID(request.Trigger, request.Nodes[0])
	telemetry.MarkForExport(ctx, telemetry.UpgradeKey.String(id), telemetry.NodeKey.String(request.Nodes[0]))
	err := g.Upgrades.Start(ctx, id, by, request)
	if _, running := errors.AsType[*starter.RunningError](err); running {
		return nil
	}
	if err == nil {
		telemetry.Logger(ctx, g.Logger).Info("Started an upgrade.", "upgrade", id, "node", request.Nodes[0], "by", by)
	}
	return err
}

// readNamespace reads a snapshot of one namespace from the API server.
func (g *Guard) readNamespace(ctx context.Context, namespace string) (observed.Snapshot, error) {
	objects, err := g.Kube.Read(ctx, kube.Scope{Namespace: namespace})
	return g.snapshotOf(objects), err
}

func (g *Guard) snapshotOf(objects inventory.Objects) observed.Snapshot {
	objects.ClassKinds = g.ClassKinds
	return observed.Snapshot{Objects: objects, Clusters: g.Catalog.Find(objects.Pods)}
}

// callTimeout limits one call to Kubernetes, Temporal or a provider. It is well below the shortest heartbeat timeout
// that a lifecycle hook can have, so that a call that hangs does not let a hook expire.
const callTimeout = 10 * time.Second

func withCallTimeout[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx)
}

// pollEvery calls poll at once, and again after each interval, until ctx ends.
func (g *Guard) pollEvery(ctx context.Context, interval time.Duration, poll func(context.Context)) {
	poll(ctx)
	for g.sleep(ctx, interval) {
		poll(ctx)
	}
}

// sleep waits for the duration, and returns false if ctx ends first.
func (g *Guard) sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-g.Clock.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
