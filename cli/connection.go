package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"sync"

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
	server, err := localserver.Open(ctx, dir, slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	closers := []func(){func() { _ = log.Close() }, server.Close}
	return &connection{Client: starter.New(server.Client).As(localUser()), temporal: server.Client, server: server, dir: dir, closers: closers}, nil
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
	running.Go(func() { stop(decant.Run(ctx, c.temporal)) })
	c.closers = append(c.closers, func() {
		stop(nil)
		running.Wait()
	})
	return ctx
}

// ownsServer is true if no other command is there to run a worker for the local server.
func (c *connection) ownsServer() bool { return c.server != nil && c.server.Owned() }

// unfinished is the upgrade that a --local command started and has not seen end.
type unfinished struct {
	ID      string          `json:"id"`
	Request upgrade.Request `json:"request"`
}

func unfinishedPath(dir string) string { return filepath.Join(dir, "unfinished.json") }

// readUnfinished returns nil if none is recorded.
func readUnfinished(dir string) (*unfinished, error) {
	data, err := os.ReadFile(unfinishedPath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var earlier unfinished
	if err == nil {
		err = json.Unmarshal(data, &earlier)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", unfinishedPath(dir), err)
	}
	return &earlier, nil
}

// recall returns nil if there is nothing to resume.
func (c *connection) recall(ctx context.Context) (*unfinished, error) {
	if c.server == nil {
		return nil, nil
	}
	earlier, err := readUnfinished(c.dir)
	if earlier == nil {
		return nil, err
	}
	if running, err := c.Running(ctx, earlier.ID); err != nil || running {
		return earlier, err
	}
	// One that ended unseen is reported rather than run again. One that never started is forgotten.
	if _, err = c.Status(ctx, earlier.ID); errors.Is(err, starter.ErrNotFound) {
		return nil, nil
	}
	return earlier, err
}

func (c *connection) remember(started unfinished) error {
	if c.server == nil {
		return nil
	}
	data, err := json.Marshal(started)
	if err == nil {
		err = os.WriteFile(unfinishedPath(c.dir)+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(unfinishedPath(c.dir)+".new", unfinishedPath(c.dir))
}

func (c *connection) forget(ctx context.Context, id string) error {
	if earlier, err := c.recall(ctx); err != nil || earlier == nil || earlier.ID != id {
		return err
	}
	if err := os.Remove(unfinishedPath(c.dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
