package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// signalTimeout is how long a command waits for its signal to show in the status.
const signalTimeout = 30 * time.Second

const signalTooLateFormat = "upgrade %s ended, or began to abort, before the signal took effect: %s"

func (a *app) pauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "pause ID", Args: takesArguments(1, 1),
		Short: "Pause an upgrade; replica moves that have begun continue",
	}
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		if err := temporal.Pause(ctx, id); err != nil {
			return err
		}
		effectText := fmt.Sprintf("is paused. Replica moves that have begun continue, but nothing new starts until you run `decant resume %s`", id)
		return a.printWhenEffective(ctx, temporal, id, effectText, func(status upgrade.Status) bool { return status.Paused })
	})
}

func (a *app) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "resume ID", Args: takesArguments(1, 1),
		Short: "Resume a paused upgrade, or retry a failed machine or Job",
		Long: `Resume a paused upgrade. If the upgrade is blocked by a new machine that never became usable, or by a
Job that failed, this also requests another machine or runs the Job again.`,
	}
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		before, err := temporal.Status(ctx, id)
		if err != nil && !errors.Is(err, starter.ErrNoWorker) {
			return err
		}
		if err := temporal.Resume(ctx, id); err != nil {
			return err
		}
		return a.printWhenEffective(ctx, temporal, id, "is resumed", func(status upgrade.Status) bool {
			return status.Resumes > before.Resumes && !status.Paused
		})
	})
}

func (a *app) approveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "approve ID", Args: takesArguments(1, 1),
		Short: "Let an upgrade continue after its canary",
	}
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		if err := temporal.Approve(ctx, id); err != nil {
			return err
		}
		return a.printWhenEffective(ctx, temporal, id, "is approved", func(status upgrade.Status) bool { return status.Approved })
	})
}

func (a *app) abortCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "abort ID", Args: takesArguments(1, 1),
		Short: "End an upgrade safely, and roll back Decant's changes",
		Long: `End an upgrade safely. Before the point of no return, the broker in progress keeps its disk. After that
point, Decant first brings up the broker's replacement. Nodes that are already upgraded stay upgraded.
Always use this instead of terminating the workflow in Temporal, which undoes nothing.`,
	}
	wait := command.Flags().Bool("wait", false, "show the upgrade's progress until the abort is complete")
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		if err := temporal.Abort(ctx, id); err != nil {
			return err
		}
		if !*wait && !temporal.ownsLocalServer() {
			status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return status.Aborting })
			if err != nil {
				return err
			}
			return a.print(status, fmt.Sprintf("Upgrade %[1]s: %[2]s. Follow it with `decant watch %[1]s`.\n", id, status.Message))
		}
		ctx, err := startWorkerIfOwnsServer(ctx, temporal)
		if err != nil {
			return err
		}
		status, err := a.showUntilEnd(ctx, temporal, id, false)
		if err == nil && status.Phase == upgrade.PhaseFailed {
			return exitError(exitFailed)
		}
		return err
	})
}

func (a *app) nodeDoneCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "node-done ID [NODE]", Args: takesArguments(1, 2),
		Short: "Tell an upgrade that you have upgraded a drained node's machine",
		Long: `Tell an upgrade that you have upgraded the machine of a node that it has drained. Name the node if the
upgrade is waiting for more than one. Decant notices by itself if the node reboots or is deleted.`,
	}
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id := arguments[0]
		node, err := temporal.NodeDone(ctx, id, cmp.Or(arguments[1:]...))
		if err != nil {
			return err
		}
		status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return !slices.Contains(status.AwaitingNodes, node) })
		if err != nil {
			return err
		}
		return a.print(status, fmt.Sprintf("Upgrade %s now continues with node %s.\n", id, node))
	})
}

func (a *app) rebuildCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "rebuild ID NODE", Args: takesArguments(2, 2),
		Short: "DELETE the disks of a node's brokers, and re-replicate their data",
		Long: `DELETE the disks of one node's brokers, and re-replicate their data from the other brokers. Use this for a
node that has died, or whose replicas have no room to move. Decant first proves that every partition
has enough other replicas.`,
	}
	dead := command.Flags().Bool("dead", false, "confirm that the machine is permanently off; needed only if no provider can confirm that")
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		id, node := arguments[0], arguments[1]
		expectedRebuildCount, err := temporal.Rebuild(ctx, id, upgrade.Rebuild{Node: node, Dead: *dead})
		if err != nil {
			return err
		}
		status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return len(status.Rebuilds) >= expectedRebuildCount })
		switch {
		case err != nil:
			return err
		case len(status.Rebuilds) < expectedRebuildCount:
			return fmt.Errorf(signalTooLateFormat, id, status.Message)
		}
		return a.print(status, fmt.Sprintf("Upgrade %[1]s will rebuild the brokers of %[2]s once it has proof that no data is lost. "+
			"Follow it with `decant watch %[1]s`.\n", id, node))
	})
}

// awaitEffect polls the status until tookEffect returns true or the upgrade has ended, for at most signalTimeout.
func awaitEffect(ctx context.Context, temporal *connection, id string, tookEffect func(upgrade.Status) bool) (upgrade.Status, error) {
	waitCtx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	lastErr := errors.New("run `decant status " + id + "` to see what the upgrade is waiting for")
	status, err := temporal.Await(waitCtx, id, tookEffect, func(err error) { lastErr = err })
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the signal is recorded in Temporal, but the upgrade has not acted on it yet: %w", lastErr)
	}
	return status, err
}

// printWhenEffective waits until a signal has taken effect, and then prints "Upgrade <id> <effectText>." It returns an
// error if the upgrade ends or is aborted first.
func (a *app) printWhenEffective(ctx context.Context, temporal *connection, id, effectText string, tookEffect func(upgrade.Status) bool) error {
	status, err := awaitEffect(ctx, temporal, id, func(status upgrade.Status) bool { return tookEffect(status) || status.Aborting })
	switch {
	case err != nil:
		return err
	case status.Aborting || !tookEffect(status):
		return fmt.Errorf(signalTooLateFormat, id, status.Message)
	}
	return a.print(status, fmt.Sprintf("Upgrade %s %s.\n", id, effectText))
}
