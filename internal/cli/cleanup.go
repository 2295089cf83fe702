package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

type cleanupOptions struct {
	id          string
	yes, dryRun bool
}

func (a *app) cleanupCommand() *cobra.Command {
	command := &cobra.Command{Use: "cleanup [ID]", Short: "Show and undo what a terminated upgrade left behind", Args: cobra.MaximumNArgs(1)}
	var options cleanupOptions
	command.Flags().BoolVarP(&options.yes, "yes", "y", false, "undo without asking")
	command.Flags().BoolVar(&options.dryRun, "dry-run", false, "only show")
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		if len(arguments) > 0 {
			if options.id = arguments[0]; options.id == "" {
				return upgrade.BadInput("the id is empty")
			}
		}
		return a.cleanup(ctx, temporal, options)
	})
}

func (a *app) cleanup(ctx context.Context, temporal *connection, options cleanupOptions) error {
	decant, err := connectWorker(ctx)
	if err != nil {
		return err
	}
	all, err := decant.Leftovers(ctx)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(left upgrade.Leftovers) bool { return options.id != "" && left.Upgrade != options.id })
	due, text, err := triage(ctx, temporal, all, options.id)
	switch {
	case err != nil:
		return err
	case len(due) == 0 && len(all) > 0 && options.id != "" && !options.dryRun:
		return fmt.Errorf("upgrade %[1]s still runs; end it with `decant abort %[1]s`", options.id)
	case len(due) == 0 || options.dryRun:
		return a.print(all, text)
	}
	fmt.Fprintln(a.talk(), text)
	if err := temporal.requireWorker(ctx); err != nil {
		return err
	}
	if !options.yes {
		if err := a.confirm(ctx, "Undo this?"); err != nil {
			return err
		}
	}
	if temporal.ownsServer() {
		ctx = temporal.work(ctx, decant)
	}
	for _, run := range due {
		id, err := temporal.StartCleanup(ctx, run)
		if _, begun := errors.AsType[*starter.RunningError](err); err == nil || begun {
			err = a.follow(ctx, temporal, id, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// triage picks the runs to undo, and describes them all. One that this Temporal does not know may
// still run on another, so it is undone only if it is asked for by name.
func triage(ctx context.Context, temporal *connection, all []upgrade.Leftovers, named string) (due []upgrade.Run, text string, err error) {
	if len(all) == 0 {
		return nil, "Nothing is left to clean up.\n", nil
	}
	for i, left := range all {
		known, running, err := temporal.Knows(ctx, left.Run)
		if err != nil {
			return nil, "", err
		}
		if all[i].Running = running; running {
			text += fmt.Sprintf("Upgrade %s still runs, and is left alone.\n", left.Upgrade)
			continue
		}
		text += renderLeftovers(left)
		if !known {
			text += fmt.Sprintf("  This Temporal does not know it. Make sure that it runs on no other; `decant cleanup %s` then undoes it.\n", left.Upgrade)
		}
		if known || named != "" {
			due = append(due, left.Run)
		}
	}
	return due, text, nil
}

func renderLeftovers(left upgrade.Leftovers) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Upgrade %s left:\n", left.Upgrade)
	line := func(what string, names []string, undoing string) {
		if len(names) > 0 {
			fmt.Fprintf(&text, "  %-15s%s\n  %-15s→ %s\n", what, some(names), "", undoing)
		}
	}
	line("cluster locks", left.Clusters, "moves are called off and handed back, throttles and maintenance mode are undone;\n"+
		strings.Repeat(" ", 19)+"a broker that its cluster has already removed has its claims DELETED, so that it can join again")
	line("surge brokers", left.SurgeBrokers, "emptied and scaled away, and their claims DELETED")
	line("cordons", left.Cordoned, "lifted, unless a provider may be about to remove or reboot the machine")
	line("node locks", left.Nodes, "released, with their taints")
	return text.String()
}
