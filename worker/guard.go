package worker

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// The guard polls for lifecycle hooks every hookPollMultiplier * pollInterval, which is 10 s by default. Polling less
// often than pollInterval keeps Decant within the clouds' rate limits.
const hookPollMultiplier = 5

// GuardConfig sets up the eviction webhook and faster failover.
type GuardConfig struct {
	CertFile string `json:"certFile"`
	KeyFile  string `json:"keyFile"`
	// SecretFile contains the secret that the API server must send as the last segment of the webhook's path.
	SecretFile string `json:"secretFile"`
	// DrainLimit is how long the cloud lets a drain take. If it is zero, Decant uses its built-in limit for each cloud.
	DrainLimit upgrade.Duration `json:"drainLimit"`
	// Namespaces limits the guard to the pods in these namespaces. Empty means all namespaces.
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

var wellFormedSecret = regexp.MustCompile(`^[a-z0-9]{32,63}$`)

// readSecret reads the webhook's secret from its file at each call, so that a rotation needs no restart.
func (g GuardConfig) readSecret() (string, error) {
	if g.SecretFile == "" {
		return "", upgrade.BadInput("--guard needs guard.secretFile in the configuration, or anybody who reaches its port could start an upgrade; " +
			"`openssl rand -hex 20` makes a secret")
	}
	data, err := os.ReadFile(g.SecretFile)
	if err != nil {
		return "", upgrade.BadInput("cannot read guard.secretFile: %v", err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if !wellFormedSecret.MatchString(secret) {
		return "", upgrade.BadInput("guard.secretFile must contain 32 to 63 lower-case letters and digits; " +
			"`openssl rand -hex 20` makes such a secret")
	}
	return secret, nil
}

// Guard returns the eviction webhook. It returns an error if the webhook's secret is missing or malformed.
func (w *Worker) Guard(upgrades *starter.Client, logger *slog.Logger) (http.Handler, error) {
	_, err := w.config.Guard.readSecret()
	return w.newGuard(upgrades, logger), err
}

// WatchHooks starts an upgrade for each machine that waits at a provider's lifecycle hook, until ctx ends. It returns
// at once if no provider has lifecycle hooks.
func (w *Worker) WatchHooks(ctx context.Context, upgrades *starter.Client, logger *slog.Logger) {
	w.newGuard(upgrades, logger).WatchHooks(ctx, hookPollMultiplier*w.activities.PollInterval)
}

// RunFasterFailover runs faster failover for the workloads that have opted in to it, until ctx ends.
func (w *Worker) RunFasterFailover(ctx context.Context, logger *slog.Logger) {
	w.newGuard(nil, logger).RunFasterFailover(ctx, w.activities.PollInterval)
}

func (w *Worker) newGuard(upgrades *starter.Client, logger *slog.Logger) *guard.Guard {
	a := w.activities
	return &guard.Guard{
		Kube: a.Kube, Catalog: a.Catalog, ClassKinds: a.ClassKinds, Providers: a.Providers, Clock: a.Clock,
		Secret: w.config.Guard.readSecret, Upgrades: guardStarter{upgrades}, Namespaces: w.config.Guard.Namespaces,
		RequestTemplate: w.config.Triggered, Logger: logger, Metrics: w.metrics,
	}
}

// guardStarter adapts starter.Client to guard.Upgrades, whose Start and Abort take the sender's name as an argument.
type guardStarter struct{ *starter.Client }

func (s guardStarter) Start(ctx context.Context, id, by string, request upgrade.Request) error {
	return s.As(by).Start(ctx, id, request)
}

func (s guardStarter) Abort(ctx context.Context, id, by string) error { return s.As(by).Abort(ctx, id) }
