package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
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

// temporalFlags choose between the Temporal of the TEMPORAL_* variables and a local one.
type temporalFlags struct {
	local    bool
	stateDir string
}

func addTemporalFlags(set *pflag.FlagSet) *temporalFlags {
	flags := &temporalFlags{}
	set.BoolVar(&flags.local, "local", false, "use a Temporal server and a worker that run inside this command")
	set.StringVar(&flags.stateDir, "state-dir", "", "where --local keeps its database (default: under ~/.local/state/decant)")
	return flags
}

// connection is a command's way to Temporal.
type connection struct {
	*starter.Client
	temporal client.Client
	// server and dir are set with --local.
	server  *localserver.Server
	dir     string
	logger  *slog.Logger
	closers []func()
}

func (f *temporalFlags) connect(ctx context.Context) (*connection, error) {
	if f.local {
		return f.connectLocal(ctx)
	}
	if f.stateDir != "" {
		return nil, upgrade.BadInput("--state-dir goes with --local")
	}
	temporal, err := starter.Dial(ctx, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &connection{Client: starter.New(temporal).As(localUser()), temporal: temporal, closers: []func(){temporal.Close}}, nil
}

// dir is where --local keeps its state.
func (f *temporalFlags) dir() (string, error) {
	if f.stateDir != "" {
		return f.stateDir, nil
	}
	kubernetes, err := kube.Load(kube.ReachAuto)
	if err != nil {
		return "", err
	}
	return localserver.DefaultDir(kubernetes.Host())
}

func (f *temporalFlags) connectLocal(ctx context.Context) (*connection, error) {
	dir, err := f.dir()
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
	return &connection{Client: starter.New(server.Client).As(localUser()), temporal: server.Client, server: server, dir: dir, logger: logger, closers: closers}, nil
}

// localUser is the name under which the command line acts. Its suffix tells that nobody has checked it.
func localUser() string {
	name := fmt.Sprint("uid ", os.Getuid()) // a container's user often has no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	return name + " (command line)"
}

func (c *connection) close() {
	for i := len(c.closers) - 1; i >= 0; i-- {
		c.closers[i]()
	}
}

// work runs a worker until the connection closes. The context that it returns ends if the worker fails.
func (c *connection) work(ctx context.Context, decant *worker.Worker) context.Context {
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { stop(decant.Run(logr.NewContextWithSlogLogger(ctx, c.logger), c.temporal)) })
	c.closers = append(c.closers, func() {
		stop(nil)
		running.Wait()
	})
	return ctx
}

// requireWorker spares a person the question, if nothing would carry out the answer.
func (c *connection) requireWorker(ctx context.Context) error {
	if c.server != nil {
		return nil
	}
	// One that was started just before this command may not be polling yet.
	const workerStart = 10 * time.Second
	err := c.CheckWorker(ctx)
	for began := time.Now(); errors.Is(err, starter.ErrNoWorker) && time.Since(began) < workerStart; err = c.CheckWorker(ctx) {
		time.Sleep(200 * time.Millisecond)
	}
	if err != nil {
		return fmt.Errorf("%w, or use --local", err)
	}
	return nil
}

// ownsServer is true if no other command is there to run a worker for the local server.
func (c *connection) ownsServer() bool { return c.server != nil && c.server.OwnsProcess() }

// connected completes a command that needs Temporal and nothing else.
func connected(command *cobra.Command, run func(ctx context.Context, temporal *connection, arguments []string) error) *cobra.Command {
	flags := addTemporalFlags(command.Flags())
	command.RunE = func(command *cobra.Command, arguments []string) error {
		temporal, err := flags.connect(command.Context())
		if err != nil {
			return err
		}
		defer temporal.close()
		err = run(command.Context(), temporal, arguments)
		if errors.Is(err, starter.ErrNoWorker) && temporal.ownsServer() && len(arguments) > 0 {
			return fmt.Errorf("upgrade %[1]s is interrupted; resume it with `decant watch --local %[1]s`", arguments[0])
		}
		return err
	}
	return command
}

// workIfAlone runs a worker for a local server that would otherwise have none.
func workIfAlone(ctx context.Context, temporal *connection) (context.Context, error) {
	if !temporal.ownsServer() {
		return ctx, nil
	}
	decant, err := connectWorker(ctx)
	if err != nil {
		return ctx, err
	}
	return temporal.work(ctx, decant), nil
}
