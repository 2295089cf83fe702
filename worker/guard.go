package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// pollsPerHookLook spares a cloud's rate limit: at the default, a hook is looked at every 10 s.
const pollsPerHookLook = 5

// GuardConfig sets up the eviction webhook and faster failover.
type GuardConfig struct {
	CertFile string `json:"certFile"`
	KeyFile  string `json:"keyFile"`
	// DrainLimit is how long the cloud lets a drain take, where that is not its default.
	DrainLimit upgrade.Duration `json:"drainLimit"`
	// Namespaces are the only ones whose pods the guard sees to. Empty means all.
	Namespaces []string `json:"namespaces"`
}

func (g GuardConfig) validate() error {
	for _, namespace := range g.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("guard.namespaces: %q is not the name of a namespace; leave the list out for all of them", namespace)
		}
	}
	return nil
}

// Guard returns the eviction webhook.
func (w *Worker) Guard(upgrades *starter.Client, logger *slog.Logger) http.Handler {
	return w.guard(upgrades, logger)
}

// WatchHooks starts an upgrade for each machine that waits at one of the providers' hooks, until ctx ends. With no provider that has hooks it returns at once.
func (w *Worker) WatchHooks(ctx context.Context, upgrades *starter.Client, logger *slog.Logger) {
	w.guard(upgrades, logger).WatchHooks(ctx, pollsPerHookLook*w.activities.PollInterval)
}

// SpeedFailover sees to the workloads that have asked for faster failover, until ctx ends.
func (w *Worker) SpeedFailover(ctx context.Context, logger *slog.Logger) {
	w.guard(nil, logger).SpeedFailover(ctx, w.activities.PollInterval)
}

func (w *Worker) guard(upgrades *starter.Client, logger *slog.Logger) *guard.Guard {
	a := w.activities
	return &guard.Guard{
		Kube: a.Kube, Catalog: a.Catalog, ClassKinds: a.ClassKinds, Providers: a.Providers, Clock: a.Clock,
		Upgrades: namedStarter{upgrades}, Namespaces: w.config.Guard.Namespaces, Settings: w.config.Triggered, Logger: logger, Metrics: w.metrics,
	}
}

type namedStarter struct{ *starter.Client }

func (s namedStarter) Start(ctx context.Context, id, by string, request upgrade.Request) error {
	return s.As(by).Start(ctx, id, request)
}

func (s namedStarter) Abort(ctx context.Context, id, by string) error { return s.As(by).Abort(ctx, id) }

// validateTriggered finds now what would otherwise fail in the middle of somebody's drain.
func (c Config) validateTriggered() error {
	r := c.Triggered
	if len(r.Nodes) > 0 || r.Selector+string(r.Disk)+r.Provider+string(r.Trigger)+r.PlanFingerprint != "" || r.DiskSurvives || r.DryRun || r.Expect != nil || r.Canary != 0 {
		return errors.New("triggered: nodes, selector, disk, diskSurvives, provider, trigger, expect, canary, planFingerprint and dryRun follow from the drain or the hook, and must be left out")
	}
	for _, name := range r.Gates {
		if _, known := c.Gates[name]; !known {
			return fmt.Errorf("triggered.gates: %q is not under gates", name)
		}
	}
	if err := guard.DrainRequest(r, "node", upgrade.DiskMove).Validate(); err != nil {
		return errors.New("triggered: " + strings.TrimPrefix(err.Error(), "bad request: "))
	}
	return nil
}
