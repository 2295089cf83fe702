package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.temporal.io/sdk/client"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/localserver"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

// temporalFlags choose the Temporal server: by default the server that the TEMPORAL_* environment variables name, and
// with --local a server that the command runs on this computer.
type temporalFlags struct {
	local    bool
	stateDir string
}

func addTemporalFlags(set *pflag.FlagSet) *temporalFlags {
	flags := &temporalFlags{}
	set.BoolVar(&flags.local, "local", false, "run a Temporal server and a worker inside this command, instead of connecting to TEMPORAL_ADDRESS")
	set.StringVar(&flags.stateDir, "state-dir", "", "directory in which --local keeps its database (default: under ~/.local/state/decant)")
	return flags
}

// connection is a command's connection to Temporal.
type connection struct {
	*starter.Client
	sdkClient client.Client
	// localServer, stateDir and logger are set only with --local.
	localServer *localserver.Server
	stateDir    string
	logger      *slog.Logger
	closers     []func()
}

func (f *temporalFlags) connect(ctx context.Context) (*connection, error) {
	if f.local {
		return f.connectLocal(ctx)
	}
	if f.stateDir != "" {
		return nil, upgrade.BadInput("--state-dir requires --local")
	}
	temporal, err := starter.Dial(ctx, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &connection{Client: starter.New(temporal).As(localUser()), sdkClient: temporal, closers: []func(){temporal.Close}}, nil
}

// resolveStateDir returns the directory in which --local keeps its state.
func (f *temporalFlags) resolveStateDir() (string, error) {
	if f.stateDir != "" {
		return f.stateDir, nil
	}
	kubernetes, err := worker.LoadKubernetes(kube.ReachAuto)
	if err != nil {
		return "", err
	}
	return localserver.DefaultDir(kubernetes.Host())
}

func (f *temporalFlags) connectLocal(ctx context.Context) (*connection, error) {
	dir, err := f.resolveStateDir()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(dir, "worker.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	logger := slog.New(slog.NewTextHandler(log, nil))
	server, err := localserver.Open(ctx, dir, logger)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	closers := []func(){func() { _ = log.Close() }, server.Close}
	return &connection{
		Client: starter.New(server.Client).As(localUser()), sdkClient: server.Client,
		localServer: server, stateDir: dir, logger: logger, closers: closers,
	}, nil
}

// localUser returns the user name that is recorded when this command starts an upgrade or sends a signal. The suffix
// "(command line)" shows that nobody has verified the name.
func localUser() string {
	name := fmt.Sprint("uid ", os.Getuid()) // a container's user often has no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	return name + " (command line)"
}

func (c *connection) close() {
	for _, closer := range slices.Backward(c.closers) {
		closer()
	}
}

// startWorker runs a worker until the connection is closed. The returned context is cancelled if the worker fails.
func (c *connection) startWorker(ctx context.Context, decantWorker *worker.Worker) context.Context {
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { stop(decantWorker.Run(logr.NewContextWithSlogLogger(ctx, c.logger), c.sdkClient)) })
	c.closers = append(c.closers, func() {
		stop(nil)
		running.Wait()
	})
	return ctx
}

// requireWorker waits briefly for a worker, and returns an error if none is running. Commands call it before they ask
// for a confirmation, so that nobody confirms work that would not start. With --local it checks nothing, because the
// worker starts later.
func (c *connection) requireWorker(ctx context.Context) error {
	if c.isLocal() {
		return nil
	}
	// A worker that was started just before this command may not be polling yet.
	const workerStartTimeout = 10 * time.Second
	err := c.CheckWorker(ctx)
	for began := time.Now(); errors.Is(err, starter.ErrNoWorker) && time.Since(began) < workerStartTimeout; {
		time.Sleep(200 * time.Millisecond)
		err = c.CheckWorker(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w, or use --local", err)
	}
	return nil
}

func (c *connection) isLocal() bool { return c.localServer != nil }

// ownsLocalServer reports whether this command started the local Temporal server, and did not find it already running.
// Such a server has no worker unless this command runs one.
func (c *connection) ownsLocalServer() bool { return c.isLocal() && c.localServer.OwnsProcess() }

// withConnection adds the Temporal flags to a command, and makes the command call run with an open connection.
func withConnection(command *cobra.Command, run func(ctx context.Context, temporal *connection, arguments []string) error) *cobra.Command {
	flags := addTemporalFlags(command.Flags())
	command.RunE = func(command *cobra.Command, arguments []string) error {
		temporal, err := flags.connect(command.Context())
		if err != nil {
			return err
		}
		defer temporal.close()
		err = run(command.Context(), temporal, arguments)
		if errors.Is(err, starter.ErrNoWorker) && temporal.ownsLocalServer() && len(arguments) > 0 {
			return fmt.Errorf("upgrade %[1]s was interrupted; to resume it, run `decant watch --local %[1]s`", arguments[0])
		}
		return err
	}
	return command
}

// startWorkerIfOwnsServer runs a worker if this command started the local Temporal server, which would otherwise have
// no worker.
func startWorkerIfOwnsServer(ctx context.Context, temporal *connection) (context.Context, error) {
	if !temporal.ownsLocalServer() {
		return ctx, nil
	}
	decantWorker, err := newWorker(ctx)
	if err != nil {
		return ctx, err
	}
	return temporal.startWorker(ctx, decantWorker), nil
}
