package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

type ghostOptions struct {
	remove, yes, detach bool
	temporal            *temporalFlags
}

func (a *app) ghostsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ghosts [NAMESPACE/NAME]", Short: "Show the dead members that other brokers have replaced, or remove them", Args: cobra.MaximumNArgs(1),
		Example: "  decant ghosts\n  decant ghosts streaming/broker --remove --local",
	}
	options := ghostOptions{temporal: addTemporalFlags(command.Flags())}
	command.Flags().BoolVar(&options.remove, "remove", false, "remove each ghost whose successor is proven")
	command.Flags().BoolVarP(&options.yes, "yes", "y", false, "remove without asking")
	command.Flags().BoolVar(&options.detach, "detach", false, "print the ids and return, without following")
	command.RunE = func(command *cobra.Command, arguments []string) error {
		switch {
		case slices.Contains(arguments, ""):
			return upgrade.BadInput("the cluster's name is empty")
		case !options.remove && (options.yes || options.detach):
			return upgrade.BadInput("--yes and --detach go with --remove")
		case options.detach && options.temporal.local:
			return upgrade.BadInput("--detach does not go with --local, whose worker stops when the command does")
		}
		return a.ghosts(command.Context(), append(arguments, "")[0], options)
	}
	return command
}

func (a *app) ghosts(ctx context.Context, cluster string, options ghostOptions) error {
	decant, err := connectWorker(ctx)
	if err != nil {
		return err
	}
	reports, err := decant.GhostReports(ctx, cluster)
	if err != nil {
		return err
	}
	due, ending := sortOutGhosts(reports, options.remove)
	if len(due) == 0 {
		err = a.print(reports, renderGhostReports(reports))
	} else {
		fmt.Fprintln(a.talk(), renderGhostReports(reports))
		err = a.removeGhosts(ctx, decant, due, options)
	}
	if err != nil {
		return err
	}
	return ending
}

// sortOutGhosts picks the clusters to work on, and says how the command ends if that work succeeds.
func sortOutGhosts(reports []upgrade.GhostReport, remove bool) (due []upgrade.GhostReport, ending error) {
	for _, report := range reports {
		if report.Error != "" {
			return nil, fmt.Errorf("cluster %s could not be read, so its ghosts are unknown and nothing was changed; to leave it out, name another", report.Cluster)
		}
		// A removal that was interrupted after its last ghost still has the lock to give back.
		if remove && (slices.ContainsFunc(report.Ghosts, upgrade.Ghost.Removable) || report.HeldBy == upgrade.GhostsID(report.Cluster)) {
			due = append(due, report)
		}
		if remove && slices.ContainsFunc(report.Ghosts, func(ghost upgrade.Ghost) bool { return !ghost.Removable() }) {
			ending = exit(exitBlocked)
		}
	}
	return due, ending
}

func (a *app) removeGhosts(ctx context.Context, decant *worker.Worker, due []upgrade.GhostReport, options ghostOptions) error {
	temporal, err := options.temporal.connect(ctx)
	if err != nil {
		return err
	}
	defer temporal.close()
	if err := temporal.requireWorker(ctx); err != nil {
		return err
	}
	if !options.yes {
		if err := a.confirm(ctx, "Remove those marked removable? Their ids are given up for good."); err != nil {
			return err
		}
	}
	if temporal.ownsServer() {
		ctx = temporal.work(ctx, decant)
	}
	var ids []string
	for _, report := range due {
		removal := upgrade.GhostRemoval{Cluster: report.Cluster}
		for _, ghost := range report.Ghosts {
			if ghost.Removable() {
				removal.Brokers = append(removal.Brokers, ghost.ID)
			}
		}
		id, err := temporal.RemoveGhosts(ctx, removal, report.HeldBy)
		if err != nil {
			return err
		}
		ids = append(ids, id)
		fmt.Fprintf(a.talk(), "Removing the ghosts of %s as %s.\n", report.Cluster, id)
		if !options.detach {
			if err := a.follow(ctx, temporal, id, false); err != nil {
				return err
			}
		}
	}
	if !options.detach {
		return nil
	}
	return a.print(map[string][]string{"ids": ids}, "Follow with `decant watch "+strings.Join(ids, "`, `decant watch ")+"`.\n")
}

func renderGhostReports(reports []upgrade.GhostReport) string {
	if len(reports) == 0 {
		return "No broker cluster was found.\n"
	}
	var text strings.Builder
	for _, report := range reports {
		fmt.Fprintf(&text, "%s cluster %s:", report.System, report.Cluster)
		switch {
		case report.Error != "":
			fmt.Fprintf(&text, " unknown, as it cannot be read: %s\n", report.Error)
		case len(report.Ghosts) == 0:
			text.WriteString(" no ghost is seen\n")
		default:
			text.WriteString("\n" + renderGhosts(report.Ghosts))
		}
		if report.Limit != "" {
			fmt.Fprintf(&text, "  %s.\n", report.Limit)
		}
		if report.HeldBy != "" {
			fmt.Fprintf(&text, "  It is held by %s.\n", report.HeldBy)
		}
	}
	return text.String()
}

func renderPlannedGhosts(ghosts []upgrade.Ghost) string {
	if len(ghosts) == 0 {
		return ""
	}
	return "\nGhosts (see `decant ghosts`):\n" + renderGhosts(ghosts)
}

func renderGhosts(ghosts []upgrade.Ghost) string {
	var text strings.Builder
	for _, ghost := range ghosts {
		verdict := "unproven, and may only be down"
		if ghost.Removable() {
			verdict = fmt.Sprintf("replaced by broker %d, removable", *ghost.Successor)
		} else if ghost.Proven() {
			verdict = fmt.Sprintf("replaced by broker %d, blocked", *ghost.Successor)
		}
		fmt.Fprintf(&text, "  broker %d of %s, with %s: %s\n    %s\n", ghost.ID, ghost.Cluster, count(ghost.Replicas, "replica"), verdict, ghost.Why)
		if len(ghost.Volumes) > 0 {
			fmt.Fprintf(&text, "    its data may still be on the released volume %s\n", some(ghost.Volumes))
		}
		for line := range strings.Lines(renderBlockers(ghost.Blockers)) {
			text.WriteString("  " + line)
		}
	}
	return text.String()
}
