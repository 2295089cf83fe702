package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/decant/decant/internal/httpapi"
	"github.com/decant/decant/internal/serve"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

const (
	workerRestartDelay = 3 * time.Second
	// pollIntervalsPerMetricsRefresh is the time between two refreshes of the metrics, as a multiple of the
	// configuration's pollInterval. With the default pollInterval, that time is 10 s.
	pollIntervalsPerMetricsRefresh = 5
)

// httpService is an HTTP server that `decant worker` can run: the API, the guard or the metrics. Its name is also the
// name of the flag that turns it on, and of its section in the configuration, if it has a section.
type httpService struct {
	name, usage string
	needsTLS    bool
	settings    func(worker.Config) serve.Settings
	// servesProbes is true if the service answers Kubernetes' health probes. A worker that runs such a service waits
	// for Temporal to come back, and does not exit. A restart would fix nothing, and would interrupt the guard and the
	// metrics.
	servesProbes    bool
	handler         func(serviceDependencies) (http.Handler, error)
	backgroundTasks []backgroundTask
}

// backgroundTask runs alongside a service's server, until the worker stops.
type backgroundTask func(context.Context, serviceDependencies, *serve.Server)

type serviceDependencies struct {
	worker   *worker.Worker
	upgrades *starter.Client
	logger   *slog.Logger
}

func (deps serviceDependencies) metricsInterval() time.Duration {
	return pollIntervalsPerMetricsRefresh * time.Duration(deps.worker.Config().PollInterval)
}

var httpServices = []httpService{{
	name: "api", usage: "serve the HTTP API at this `address`, such as :8443",
	settings: func(config worker.Config) serve.Settings { return config.API },
	handler: func(deps serviceDependencies) (http.Handler, error) {
		return httpapi.New(httpapi.Options{
			Upgrades: deps.upgrades, Plan: deps.worker.Plan, Kubernetes: deps.worker.KubernetesAPI(),
			TokenFile: os.Getenv(httpapi.TokenFileVariable), Logger: deps.logger,
		})
	},
}, {
	name: "guard", usage: "serve the eviction webhook at this `address`, such as :9443, and speed up failover from dead nodes",
	needsTLS: true,
	settings: func(config worker.Config) serve.Settings {
		return serve.Settings{CertFile: config.Guard.CertFile, KeyFile: config.Guard.KeyFile}
	},
	handler: func(deps serviceDependencies) (http.Handler, error) {
		deps.worker.Metrics().Guard.Enable()
		return deps.worker.Guard(deps.upgrades, deps.logger)
	},
	backgroundTasks: []backgroundTask{
		func(ctx context.Context, deps serviceDependencies, _ *serve.Server) {
			deps.worker.RunFasterFailover(ctx, deps.logger)
		},
		func(ctx context.Context, deps serviceDependencies, server *serve.Server) {
			deps.worker.Metrics().Guard.Watch(ctx, server.URL(), deps.metricsInterval(), deps.logger)
		},
	},
}, {
	name: "metrics", usage: "serve /metrics, /healthz and /readyz at this `address`, such as :9090, and keep running while Temporal is down",
	servesProbes: true,
	settings:     func(worker.Config) serve.Settings { return serve.Settings{Plaintext: true} },
	handler:      func(deps serviceDependencies) (http.Handler, error) { return deps.worker.Metrics().Handler(), nil },
	backgroundTasks: []backgroundTask{func(ctx context.Context, deps serviceDependencies, _ *serve.Server) {
		deps.worker.Metrics().Upgrades.Watch(ctx, deps.upgrades, deps.metricsInterval(), deps.logger)
	}},
}}

type listeningService struct {
	httpService
	server *serve.Server
}

func (a *app) workerCommand() *cobra.Command {
	command := &cobra.Command{Use: "worker", Short: "Run the Temporal worker that performs upgrades", Args: cobra.NoArgs}
	for _, s := range httpServices {
		command.Flags().String(s.name, "", s.usage)
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		logger := a.logger()
		klog.SetSlogLogger(logger)
		config, err := worker.LoadConfig()
		if err != nil {
			return err
		}
		// Listen first, so that a worker that cannot bind an address exits before it runs any step of an upgrade.
		var listening []listeningService
		for _, s := range httpServices {
			if flag := command.Flag(s.name); flag.Changed {
				server, err := s.listen(flag.Value.String(), config, logger)
				if err != nil {
					return err
				}
				defer server.Close()
				listening = append(listening, listeningService{s, server})
			}
		}
		return runWorker(command.Context(), config, listening, logger)
	}
	return command
}

func (s httpService) listen(address string, config worker.Config, logger *slog.Logger) (*serve.Server, error) {
	if address == "" {
		return nil, upgrade.BadInput("--%s is empty: give an address such as :8443", s.name)
	}
	if s.needsTLS && s.settings(config).CertFile == "" {
		return nil, upgrade.BadInput("--%[1]s needs %[1]s.certFile and %[1]s.keyFile in the configuration, "+
			"because Kubernetes calls a webhook only over TLS", s.name)
	}
	server, err := serve.Listen(address, s.settings(config), logger)
	if _, cannotBind := errors.AsType[*os.SyscallError](err); cannotBind {
		return nil, fmt.Errorf("--%s: %w", s.name, err)
	}
	if _, isBadAddress := errors.AsType[*net.OpError](err); isBadAddress {
		return nil, upgrade.BadInput("--%s: %v; give an address such as :8443", s.name, err)
	}
	if err != nil {
		return nil, upgrade.BadInput("--%[1]s: %[2]v; check the address, and `%[1]s` in the configuration", s.name, err)
	}
	return server, nil
}

// runWorker runs the worker and its servers until ctx ends. If any of them fails, runWorker stops the others.
func runWorker(ctx context.Context, config worker.Config, listening []listeningService, logger *slog.Logger) error {
	decantWorker, err := worker.New(ctx, config)
	if err != nil {
		return err
	}
	var temporal client.Client
	waitsForTemporal := slices.ContainsFunc(listening, func(s listeningService) bool { return s.servesProbes })
	if waitsForTemporal {
		temporal, err = starter.DialLazily(ctx, logger, decantWorker.Metrics().Steps.Handler())
	} else {
		temporal, err = starter.Dial(ctx, logger)
	}
	if err != nil {
		return err
	}
	defer temporal.Close()
	logger.Info("Connected", "Kubernetes", decantWorker.KubernetesHost())

	dependencies := serviceDependencies{worker: decantWorker, upgrades: starter.New(temporal), logger: logger}
	handlers := make([]http.Handler, len(listening))
	for i, s := range listening {
		if handlers[i], err = s.handler(dependencies); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if !waitsForTemporal {
			return decantWorker.Run(ctx, temporal)
		}
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := decantWorker.Run(ctx, temporal); err != nil && ctx.Err() == nil {
				logger.Error("Waiting for Temporal.", "error", err)
			}
		}, workerRestartDelay)
		return nil
	})
	group.Go(func() error {
		decantWorker.WatchHooks(ctx, dependencies.upgrades, logger)
		return nil
	})
	for i, s := range listening {
		logger.Info("Serving", s.name, s.server.URL())
		group.Go(func() error { return s.server.Run(ctx, handlers[i]) })
		for _, task := range s.backgroundTasks {
			group.Go(func() error {
				task(ctx, dependencies, s.server)
				return nil
			})
		}
	}
	return group.Wait()
}

// newWorker loads the configuration and builds a worker, without running it. Commands also use such a worker directly,
// for example to make a plan.
func newWorker(ctx context.Context) (*worker.Worker, error) {
	config, err := worker.LoadConfig()
	if err != nil {
		return nil, err
	}
	return worker.New(ctx, config)
}
