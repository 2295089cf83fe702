package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// takesID is an argument check that says what is missing.
func takesID(optional int) cobra.PositionalArgs {
	return func(command *cobra.Command, arguments []string) error {
		if len(arguments) == 0 || arguments[0] == "" || len(arguments) > 1+optional {
			return fmt.Errorf("usage: decant %s; `decant list` shows the ids", command.Use)
		}
		return nil
	}
}

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status ID", Short: "Show an upgrade's steps, progress and blockers", Args: takesID(0)}
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		status, err := temporal.Status(ctx, arguments[0])
		if errors.Is(err, starter.ErrNoWorker) {
			a.showLastKnown(ctx, temporal, arguments[0])
		}
		if err != nil {
			return err
		}
		return a.print(status, renderStatus(status, time.Now()))
	})
}

// showLastKnown says what Temporal knows of an upgrade without a worker. The caller's error says the rest.
func (a *app) showLastKnown(ctx context.Context, temporal *connection, id string) {
	if s, err := temporal.Summary(ctx, id); err == nil {
		fmt.Fprintf(a.talk(), "Upgrade %s is waiting for a worker. It was last %s, with %d of %d nodes upgraded (%s).\n"+
			"Moves that have begun go on. Nothing else happens until a worker runs, and the upgrade then resumes by itself.\n", id, s.Phase, s.NodesDone, s.NodesTotal, s.Targets)
	}
}

func (a *app) watchCommand() *cobra.Command {
	command := &cobra.Command{Use: "watch ID", Short: "Follow an upgrade to its end", Args: takesID(0)}
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		ctx, err := workIfAlone(ctx, temporal)
		if err != nil {
			return err
		}
		return a.follow(ctx, temporal, arguments[0], true)
	})
}

func (a *app) listCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List upgrades", Args: cobra.NoArgs}
	limit := command.Flags().Uint16("limit", 50, "most upgrades to list")
	return connected(command, func(ctx context.Context, temporal *connection, _ []string) error {
		summaries, err := temporal.List(ctx, int(*limit))
		if err != nil {
			return err
		}
		return a.print(summaries, renderList(summaries))
	})
}

// follow shows an upgrade until it ends, and turns its end into the exit code.
func (a *app) follow(ctx context.Context, temporal *connection, id string, stream bool) error {
	status, err := a.show(ctx, temporal, id, stream)
	if err == nil && status.Phase != upgrade.PhaseSucceeded {
		return exit(exitFailed)
	}
	return err
}

// show follows an upgrade. As JSON it prints the last status, or with stream a line for every change.
func (a *app) show(ctx context.Context, temporal *connection, id string, stream bool) (upgrade.Status, error) {
	screen := newDisplay(a.talk())
	if a.json() && stream {
		screen = &jsonDisplay{encoder: json.NewEncoder(a.out), errOut: a.errOut}
	}
	status, err := temporal.Await(ctx, id, func(status upgrade.Status) bool {
		screen.update(status, time.Now())
		return false
	}, screen.trouble)
	switch {
	case ctx.Err() != nil && temporal.server != nil:
		fmt.Fprintf(a.errOut, "\nInterrupted. Moves that have begun go on, but nothing else does until you run the same command again. `decant abort --local %s` ends the upgrade.\n", id)
		return status, context.Cause(ctx)
	case ctx.Err() != nil:
		fmt.Fprintf(a.errOut, "\nThe upgrade goes on. `decant watch %[1]s` follows it, and `decant abort %[1]s` ends it.\n", id)
	case err == nil && a.json() && !stream:
		err = a.print(status, "")
	}
	if err != nil {
		return status, err
	}
	return status, temporal.forget(ctx, id)
}
