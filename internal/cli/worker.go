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
	restartAfter = 3 * time.Second
	// pollsPerMetricsRefresh is how many poll intervals pass between two refreshes of the metrics: 10 s by default.
	pollsPerMetricsRefresh = 5
)

// service is an HTTP server that a flag adds to the worker. The flag and the service's section of the configuration
// both have the service's name.
type service struct {
	name, usage string
	needsTLS    bool
	settings    func(worker.Config) serve.Settings
	// probed is true if Kubernetes probes the worker on this service. The worker then waits for Temporal instead of
	// exiting, because a restart would fix nothing and would take the guard and the metrics down too.
	probed     bool
	handler    func(workerParts) (http.Handler, error)
	background []backgroundTask
}

// backgroundTask runs for as long as its service's server does.
type backgroundTask func(context.Context, workerParts, *serve.Server)

// workerParts are the dependencies that the services of one worker share.
type workerParts struct {
	decant   *worker.Worker
	upgrades *starter.Client
	logger   *slog.Logger
}

func (p workerParts) metricsInterval() time.Duration {
	return pollsPerMetricsRefresh * time.Duration(p.decant.Config().PollInterval)
}

var services = []service{{
	name: "api", usage: "serve the HTTP API at this `address`, such as :8443",
	settings: func(config worker.Config) serve.Settings { return config.API },
	handler: func(p workerParts) (http.Handler, error) {
		return httpapi.New(httpapi.Options{
			Upgrades: p.upgrades, Plan: p.decant.Plan, Kubernetes: p.decant.KubernetesAPI(),
			TokenFile: os.Getenv(httpapi.TokenFileVariable), Logger: p.logger,
		})
	},
}, {
	name: "guard", usage: "serve the eviction webhook at this `address`, such as :9443, and speed up failover from dead nodes",
	needsTLS: true,
	settings: func(config worker.Config) serve.Settings {
		return serve.Settings{CertFile: config.Guard.CertFile, KeyFile: config.Guard.KeyFile}
	},
	handler: func(p workerParts) (http.Handler, error) {
		p.decant.Metrics().Guard.Enable()
		return p.decant.Guard(p.upgrades, p.logger)
	},
	background: []backgroundTask{
		func(ctx context.Context, p workerParts, _ *serve.Server) { p.decant.RunFasterFailover(ctx, p.logger) },
		func(ctx context.Context, p workerParts, server *serve.Server) {
			p.decant.Metrics().Guard.Watch(ctx, server.URL(), p.metricsInterval(), p.logger)
		},
	},
}, {
	name: "metrics", usage: "serve /metrics, /healthz and /readyz at this `address`, such as :9090, and keep running while Temporal is down",
	probed:   true,
	settings: func(worker.Config) serve.Settings { return serve.Settings{Plaintext: true} },
	handler:  func(p workerParts) (http.Handler, error) { return p.decant.Metrics().Handler(), nil },
	background: []backgroundTask{func(ctx context.Context, p workerParts, _ *serve.Server) {
		p.decant.Metrics().Upgrades.Watch(ctx, p.upgrades, p.metricsInterval(), p.logger)
	}},
}}

// boundService is a service that is listening on its address.
type boundService struct {
	service
	server *serve.Server
}

func (a *app) workerCommand() *cobra.Command {
	command := &cobra.Command{Use: "worker", Short: "Run the Temporal worker that performs upgrades", Args: cobra.NoArgs}
	for _, s := range services {
		command.Flags().String(s.name, "", s.usage)
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		logger := a.logger()
		klog.SetSlogLogger(logger)
		config, err := worker.LoadConfig()
		if err != nil {
			return err
		}
		// Listen first, so that a worker that cannot serve never runs a step.
		var bound []boundService
		for _, s := range services {
			if flag := command.Flag(s.name); flag.Changed {
				server, err := s.listen(flag.Value.String(), config, logger)
				if err != nil {
					return err
				}
				defer server.Close()
				bound = append(bound, boundService{s, server})
			}
		}
		return runWorker(command.Context(), config, bound, logger)
	}
	return command
}

func (s service) listen(address string, config worker.Config, logger *slog.Logger) (*serve.Server, error) {
	if address == "" {
		return nil, upgrade.BadInput("--%s is empty: give an address such as :8443", s.name)
	}
	if s.needsTLS && s.settings(config).CertFile == "" {
		return nil, upgrade.BadInput("--%[1]s needs %[1]s.certFile and %[1]s.keyFile in the configuration, "+
			"because Kubernetes calls a webhook only over TLS", s.name)
	}
	server, err := serve.Listen(address, s.settings(config), logger)
	if _, refused := errors.AsType[*os.SyscallError](err); refused {
		return nil, fmt.Errorf("--%s: %w", s.name, err)
	}
	if _, misspelt := errors.AsType[*net.OpError](err); misspelt {
		return nil, upgrade.BadInput("--%s: %v; give an address such as :8443", s.name, err)
	}
	if err != nil {
		return nil, upgrade.BadInput("--%[1]s: %[2]v; check the address, and `%[1]s` in the configuration", s.name, err)
	}
	return server, nil
}

// runWorker runs the worker and its servers until ctx ends. If any of them fails, runWorker stops the others.
func runWorker(ctx context.Context, config worker.Config, bound []boundService, logger *slog.Logger) error {
	decant, err := worker.New(ctx, config)
	if err != nil {
		return err
	}
	var temporal client.Client
	waitsForTemporal := slices.ContainsFunc(bound, func(s boundService) bool { return s.probed })
	if waitsForTemporal {
		temporal, err = starter.DialLazily(ctx, logger, decant.Metrics().Steps.Handler())
	} else {
		temporal, err = starter.Dial(ctx, logger)
	}
	if err != nil {
		return err
	}
	defer temporal.Close()
	logger.Info("Connected", "Kubernetes", decant.KubernetesHost())

	parts := workerParts{decant: decant, upgrades: starter.New(temporal), logger: logger}
	handlers := make([]http.Handler, len(bound))
	for i, s := range bound {
		if handlers[i], err = s.handler(parts); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if !waitsForTemporal {
			return decant.Run(ctx, temporal)
		}
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := decant.Run(ctx, temporal); err != nil && ctx.Err() == nil {
				logger.Error("Waiting for Temporal.", "error", err)
			}
		}, restartAfter)
		return nil
	})
	group.Go(func() error {
		decant.WatchHooks(ctx, parts.upgrades, logger)
		return nil
	})
	for i, s := range bound {
		logger.Info("Serving", s.name, s.server.URL())
		group.Go(func() error { return s.server.Run(ctx, handlers[i]) })
		for _, task := range s.background {
			group.Go(func() error {
				task(ctx, parts, s.server)
				return nil
			})
		}
	}
	return group.Wait()
}

func newWorker(ctx context.Context) (*worker.Worker, error) {
	config, err := worker.LoadConfig()
	if err != nil {
		return nil, err
	}
	return worker.New(ctx, config)
}
