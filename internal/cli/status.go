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

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "status ID", Args: takesArguments(1, 1),
		Short: "Show an upgrade's steps, progress and blockers",
	}
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		status, err := temporal.Status(ctx, arguments[0])
		if errors.Is(err, starter.ErrNoWorker) {
			a.showLastKnownState(ctx, temporal, arguments[0])
		}
		if err != nil {
			return err
		}
		return a.print(status, renderStatus(status, time.Now()))
	})
}

// showLastKnownState prints what Temporal knows of an upgrade while no worker is running. The caller reports the missing
// worker as an error.
func (a *app) showLastKnownState(ctx context.Context, temporal *connection, id string) {
	if s, err := temporal.Summary(ctx, id); err == nil {
		fmt.Fprintf(a.messageStream(), "Upgrade %s is waiting for a worker. It was last %s, with %d of %d nodes upgraded (%s).\n"+
			"Replica moves that have begun continue. Nothing else happens until a worker runs, and the upgrade then resumes by itself.\n",
			id, s.Phase, s.NodesDone, s.NodesTotal, s.Targets)
	}
}

func (a *app) watchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "watch ID", Args: takesArguments(1, 1),
		Short: "Show an upgrade's progress until it ends",
	}
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		ctx, err := startWorkerIfOwnsServer(ctx, temporal)
		if err != nil {
			return err
		}
		return a.follow(ctx, temporal, arguments[0], true)
	})
}

func (a *app) listCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List upgrades, with their ids", Args: cobra.NoArgs}
	limit := command.Flags().Uint16("limit", 50, "maximum number of upgrades to list")
	return withConnection(command, func(ctx context.Context, temporal *connection, _ []string) error {
		summaries, err := temporal.List(ctx, int(*limit))
		if err != nil {
			return err
		}
		return a.print(summaries, renderList(summaries))
	})
}

// follow shows an upgrade's progress until the upgrade ends. It returns an exitError if the upgrade did not succeed.
func (a *app) follow(ctx context.Context, temporal *connection, id string, streamJSON bool) error {
	status, err := a.showUntilEnd(ctx, temporal, id, streamJSON)
	if err == nil && status.Phase != upgrade.PhaseSucceeded {
		return exitError(exitFailed)
	}
	return err
}

// showUntilEnd shows an upgrade's progress until the upgrade ends. With --local, it then deletes the record that marks
// the upgrade as unfinished.
//
// With JSON output, stdout gets one line for each change of the status if streamJSON is true, and otherwise only the
// final status.
func (a *app) showUntilEnd(ctx context.Context, temporal *connection, id string, streamJSON bool) (upgrade.Status, error) {
	progress := newDisplay(a.messageStream())
	if a.wantsJSON() && streamJSON {
		progress = &jsonDisplay{encoder: json.NewEncoder(a.out), errOut: a.errOut}
	}
	status, err := temporal.Await(ctx, id, func(status upgrade.Status) bool {
		progress.update(status, time.Now())
		return false
	}, progress.showError)
	switch {
	case ctx.Err() != nil && temporal.isLocal():
		fmt.Fprintf(a.errOut, "\nInterrupted. Replica moves that have begun continue, but nothing else happens until you run the same command again.\n"+
			"To end the upgrade instead, run `decant abort --local %s`.\n", id)
		return status, context.Cause(ctx)
	case ctx.Err() != nil:
		fmt.Fprintf(a.errOut, "\nThe upgrade is still running. To follow it, run `decant watch %[1]s`. To end it, run `decant abort %[1]s`.\n", id)
	case err == nil && a.wantsJSON() && !streamJSON:
		err = a.print(status, "")
	}
	if err != nil {
		return status, err
	}
	return status, temporal.clearUnfinished(ctx, id)
}
