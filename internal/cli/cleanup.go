package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

func (a *app) cleanupCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "cleanup [ID]", Args: cobra.MaximumNArgs(1),
		Short: "Show and undo what a terminated upgrade left behind",
		Long: `Show the locks, cordons and surge brokers that a terminated or reset upgrade left behind, ask for
confirmation, and undo them. An upgrade that is still running is left alone; use "decant abort" for that.`,
		Example: "  decant cleanup --dry-run\n  decant cleanup upgrade-20300131-120000-abcd",
	}
	command.Flags().BoolVarP(&a.skipConfirmation, "yes", "y", false, "clean up without asking for confirmation")
	dryRun := command.Flags().Bool("dry-run", false, "show what was left behind, and change nothing")
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		if slices.Contains(arguments, "") {
			return upgrade.BadInput("the upgrade id is empty; give an id, or leave the argument out to clean up after every upgrade")
		}
		return a.cleanup(ctx, temporal, cmp.Or(arguments...), *dryRun)
	})
}

// cleanup cleans up after the upgrade whose id is namedID, or after every upgrade if namedID is empty.
func (a *app) cleanup(ctx context.Context, temporal *connection, namedID string, dryRun bool) error {
	decantWorker, err := newWorker(ctx)
	if err != nil {
		return err
	}
	allLeftovers, err := decantWorker.Leftovers(ctx)
	if err != nil {
		return err
	}
	allLeftovers = slices.DeleteFunc(allLeftovers, func(leftovers upgrade.Leftovers) bool { return namedID != "" && leftovers.Upgrade != namedID })
	selected, text, err := selectRunsToClean(ctx, temporal, allLeftovers, namedID)
	switch {
	case err != nil:
		return err
	case len(selected) == 0 && len(allLeftovers) > 0 && namedID != "" && !dryRun:
		return fmt.Errorf("upgrade %[1]s is still running; to end it, run `decant abort %[1]s`", namedID)
	case len(selected) == 0 || dryRun:
		return a.print(allLeftovers, text)
	}
	fmt.Fprintln(a.messageStream(), text)
	if err := temporal.requireWorker(ctx); err != nil {
		return err
	}
	if err := a.confirm(ctx, "Clean this up?"); err != nil {
		return err
	}
	if temporal.ownsLocalServer() {
		ctx = temporal.startWorker(ctx, decantWorker)
	}
	for _, run := range selected {
		id, err := temporal.StartCleanup(ctx, run)
		if _, alreadyRunning := errors.AsType[*starter.RunningError](err); err == nil || alreadyRunning {
			err = a.follow(ctx, temporal, id, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// selectRunsToClean returns the runs to clean up, and a text for the user that covers every run in allLeftovers. It
// also sets Running in each entry of allLeftovers. A run that this Temporal server does not know may still be running
// on another server, so it is selected only if the user named its id.
func selectRunsToClean(ctx context.Context, temporal *connection, allLeftovers []upgrade.Leftovers, namedID string) ([]upgrade.Run, string, error) {
	if len(allLeftovers) == 0 {
		return nil, "Nothing is left to clean up.\n", nil
	}
	var selected []upgrade.Run
	var text string
	for i, leftovers := range allLeftovers {
		known, running, err := temporal.Knows(ctx, leftovers.Run)
		if err != nil {
			return nil, "", err
		}
		allLeftovers[i].Running = running
		if running {
			text += fmt.Sprintf("Upgrade %s is still running, so it is left alone.\n", leftovers.Upgrade)
			continue
		}
		text += renderLeftovers(leftovers)
		if !known {
			text += fmt.Sprintf("  This Temporal server does not know the upgrade. "+
				"Make sure that no other server is running it, and then run `decant cleanup %s`.\n", leftovers.Upgrade)
		}
		if known || namedID != "" {
			selected = append(selected, leftovers.Run)
		}
	}
	return selected, text, nil
}

func renderLeftovers(leftovers upgrade.Leftovers) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Upgrade %s left behind:\n", leftovers.Upgrade)
	line := func(what string, names []string, action string) {
		if len(names) > 0 {
			fmt.Fprintf(&text, "  %-15s%s\n  %-15s→ %s\n", what, listSome(names, maxListedNames), "", action)
		}
	}
	line("cluster locks", leftovers.Clusters, "Cancel replica moves, restore replica placement, and undo throttles and maintenance mode.\n"+
		strings.Repeat(" ", 19)+"If the cluster has already removed a broker, DELETE its PVCs so that it can join again.")
	line("surge brokers", leftovers.SurgeBrokers, "Empty them, scale them down, and DELETE their PVCs.")
	line("cordons", leftovers.Cordoned, "Uncordon each node, unless a provider may be about to remove or reboot its machine.")
	line("node locks", leftovers.Nodes, "Release the locks, and remove Decant's taints.")
	return text.String()
}
