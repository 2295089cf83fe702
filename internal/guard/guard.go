// Package guard reacts to the drains and removals that others start: it answers evictions
// as an admission webhook, and watches the providers' hooks. For those it only starts upgrades.
// It also speeds up the failover of the workloads that ask for that. It keeps no state that matters.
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
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// coolDown spaces out the upgrades of a node that end at once, as with a fault in the configuration.
const coolDown = time.Minute

// Upgrades is what the guard needs of Temporal.
type Upgrades interface {
	// Status returns an error that wraps starter.ErrNotFound for an unknown id.
	Status(ctx context.Context, id string) (upgrade.Status, error)
	Start(ctx context.Context, id, by string, request upgrade.Request) error
	Abort(ctx context.Context, id, by string) error
}

// Guard is an http.Handler for the API server's admission reviews, and the watcher of hooks.
type Guard struct {
	Kube       *kube.Client
	Catalog    *system.Catalog
	ClassKinds map[string]inventory.VolumeKind
	Providers  map[string]provider.Provider
	Upgrades   Upgrades
	// Secret reads what a caller must have in its path, as it is now.
	Secret func() (string, error)
	// Namespaces limits the evictions that it judges, and faster failover. Empty means all.
	Namespaces []string
	// Settings are those of each request that it makes.
	Settings upgrade.Request
	Clock    clock.Clock
	Logger   *slog.Logger
	Metrics  *metrics.Metrics

	voters voters
}

// last returns nil if there has been no upgrade with the id.
func (g *Guard) last(ctx context.Context, id string) (*upgrade.Status, error) {
	status, err := g.Upgrades.Status(ctx, id)
	if errors.Is(err, starter.ErrNotFound) {
		return nil, nil
	}
	return &status, err
}

// start names an upgrade for its node, so that of all the workers and evictions that ask at once, one starts it.
func (g *Guard) start(ctx context.Context, by string, request upgrade.Request) error {
	id := idOf(request.Trigger, request.Nodes[0])
	telemetry.Keep(ctx, telemetry.UpgradeKey.String(id), telemetry.NodeKey.String(request.Nodes[0]))
	err := g.Upgrades.Start(ctx, id, by, request)
	if _, running := errors.AsType[*starter.RunningError](err); running {
		return nil
	}
	if err == nil {
		telemetry.Logger(ctx, g.Logger).Info("Started an upgrade.", "upgrade", id, "node", request.Nodes[0], "by", by)
	}
	return err
}

func idOf(trigger upgrade.Trigger, node string) string { return string(trigger) + "-" + node }

// DrainRequest is the request that answers a drain.
func DrainRequest(settings upgrade.Request, node string, disk upgrade.Disk) upgrade.Request {
	settings.Nodes, settings.Trigger, settings.Disk = []string{node}, upgrade.TriggerDrain, disk
	if disk == upgrade.DiskKeep {
		settings.DiskSurvives, settings.Surge, settings.Retire = true, "", ""
	}
	return settings
}

// HoldRequest is the request that answers a hook. Bare pods and emptyDirs would go with the machine in any case.
func HoldRequest(settings upgrade.Request, node, provider string) upgrade.Request {
	settings.Nodes, settings.Trigger, settings.Provider = []string{node}, upgrade.TriggerHold, provider
	settings.AllowBarePods, settings.AllowEmptyDirLoss = true, true
	return settings
}
