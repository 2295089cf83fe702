package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// confirmTimeout is how long a signal may take to show in the status.
const confirmTimeout = 30 * time.Second

func (a *app) pauseCommand() *cobra.Command {
	command := &cobra.Command{Use: "pause ID", Short: "Start nothing new; moves that have begun go on", Args: takesID(0)}
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		if err := temporal.Pause(ctx, id); err != nil {
			return err
		}
		return a.confirmed(ctx, temporal, id, "is paused. It starts nothing new; moves that have begun go on", func(status upgrade.Status) bool { return status.Paused })
	})
}

func (a *app) resumeCommand() *cobra.Command {
	command := &cobra.Command{Use: "resume ID", Short: "End a pause, and order anew a machine or a Job that is blocked", Args: takesID(0)}
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		before, err := temporal.Status(ctx, id)
		if err != nil && !errors.Is(err, starter.ErrNoWorker) {
			return err
		}
		if err := temporal.Resume(ctx, id); err != nil {
			return err
		}
		return a.confirmed(ctx, temporal, id, "is resumed", func(status upgrade.Status) bool { return status.Resumes > before.Resumes && !status.Paused })
	})
}

func (a *app) approveCommand() *cobra.Command {
	command := &cobra.Command{Use: "approve ID", Short: "Let an upgrade go on after its canary", Args: takesID(0)}
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		if err := temporal.Approve(ctx, id); err != nil {
			return err
		}
		return a.confirmed(ctx, temporal, id, "is approved", func(status upgrade.Status) bool { return status.Approved })
	})
}

// confirmed says that a signal has taken effect, once it has. It is an error if the upgrade ends, or is winding up, instead.
func (a *app) confirmed(ctx context.Context, temporal *connection, id, effect string, taken func(upgrade.Status) bool) error {
	status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return taken(status) || status.Aborting })
	switch {
	case err != nil:
		return err
	case status.Aborting || !taken(status):
		return fmt.Errorf("the signal came too late for upgrade %s: %s", id, status.Message)
	}
	return a.print(status, fmt.Sprintf("Upgrade %s %s.\n", id, effect))
}

func (a *app) abortCommand() *cobra.Command {
	command := &cobra.Command{Use: "abort ID", Short: "End an upgrade safely, undoing Decant's changes", Args: takesID(0)}
	wait := command.Flags().Bool("wait", false, "follow the upgrade until it has wound up")
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		if err := temporal.Abort(ctx, id); err != nil {
			return err
		}
		if !*wait && !temporal.ownsServer() {
			status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return status.Aborting })
			if err != nil {
				return err
			}
			return a.print(status, fmt.Sprintf("Upgrade %[1]s: %[2]s. Follow it with `decant watch %[1]s`.\n", id, status.Message))
		}
		ctx, err := workIfAlone(ctx, temporal)
		if err != nil {
			return err
		}
		status, err := a.show(ctx, temporal, id, false)
		if err == nil && status.Phase == upgrade.PhaseFailed {
			return exit(exitFailed)
		}
		return err
	})
}

func (a *app) nodeDoneCommand() *cobra.Command {
	command := &cobra.Command{Use: "node-done ID [NODE]", Short: "Say that the awaited node's machine has been upgraded", Args: takesID(1)}
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id, node := arguments[0], append(arguments, "")[1]
		node, err := temporal.NodeDone(ctx, id, node)
		if err != nil {
			return err
		}
		status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return !slices.Contains(status.AwaitingNodes, node) })
		if err != nil {
			return err
		}
		return a.print(status, fmt.Sprintf("Upgrade %s goes on with %s.\n", id, node))
	})
}

func (a *app) rebuildCommand() *cobra.Command {
	command := &cobra.Command{Use: "rebuild ID NODE", Short: "Delete the disks of a node's brokers, on proof of other copies, and refill them"}
	command.Args = func(command *cobra.Command, arguments []string) error {
		if len(arguments) != 2 {
			arguments = nil
		}
		return takesID(1)(command, arguments)
	}
	dead := command.Flags().Bool("dead", false, "you know that the machine is off for good; needed only where no provider can say so")
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id, node := arguments[0], arguments[1]
		taken, err := temporal.Rebuild(ctx, id, upgrade.Rebuild{Node: node, Dead: *dead})
		if err != nil {
			return err
		}
		status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return len(status.Rebuilds) >= taken })
		switch {
		case err != nil:
			return err
		case len(status.Rebuilds) < taken:
			return fmt.Errorf("the signal came too late for upgrade %s: %s", id, status.Message)
		}
		return a.print(status, fmt.Sprintf("Upgrade %[1]s rebuilds %[2]s once it has proof that nothing is lost. Follow it with `decant watch %[1]s`.\n", id, node))
	})
}

// awaitEffect confirms that a signal has been acted on.
func awaitEffect(ctx context.Context, temporal *connection, id string, taken func(upgrade.Status) bool) (upgrade.Status, error) {
	confirming, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	trouble := errors.New("`decant status " + id + "` shows what it waits for")
	status, err := temporal.Await(confirming, id, taken, func(err error) { trouble = err })
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the signal is recorded and will take effect, but has not yet: %w", trouble)
	}
	return status, err
}
