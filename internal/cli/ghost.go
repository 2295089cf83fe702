package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

type ghostOptions struct {
	remove, detach bool
	temporal       *temporalFlags
}

func (a *app) ghostsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ghosts [NAMESPACE/NAME]", Args: cobra.MaximumNArgs(1),
		Short: "List ghost brokers, or remove them",
		Long: `List the ghost brokers of every cluster, or of one cluster. A ghost broker is a dead broker id that its
cluster still lists, usually because the broker lost its disk and rejoined under a new id. A ghost
keeps the cluster unhealthy, which blocks upgrades. Nothing is changed without --remove.`,
		Example: "  decant ghosts\n  decant ghosts streaming/broker --remove --local",
	}
	options := ghostOptions{temporal: addTemporalFlags(command.Flags())}
	command.Flags().BoolVar(&options.remove, "remove", false, "remove each ghost that another broker is proven to have replaced")
	command.Flags().BoolVarP(&a.skipConfirmation, "yes", "y", false, "remove without asking for confirmation")
	command.Flags().BoolVar(&options.detach, "detach", false, "print the ids of the removals and exit, without waiting for them to end")
	command.RunE = func(command *cobra.Command, arguments []string) error {
		switch {
		case slices.Contains(arguments, ""):
			return upgrade.BadInput("the cluster name is empty; give NAMESPACE/NAME, or leave the argument out to check every cluster")
		case !options.remove && (a.skipConfirmation || options.detach):
			return upgrade.BadInput("--yes and --detach require --remove")
		case options.detach && options.temporal.local:
			return errDetachWithLocal
		}
		return a.listOrRemoveGhosts(command.Context(), cmp.Or(arguments...), options)
	}
	return command
}

// listOrRemoveGhosts works on the ghost brokers of one cluster, or of every cluster if cluster is empty.
func (a *app) listOrRemoveGhosts(ctx context.Context, cluster string, options ghostOptions) error {
	decantWorker, err := newWorker(ctx)
	if err != nil {
		return err
	}
	reports, err := decantWorker.GhostReports(ctx, cluster)
	if err != nil {
		return err
	}
	selected, errAfterRemovals := selectGhostRemovals(reports, options.remove)
	if len(selected) == 0 {
		err = a.print(reports, renderGhostReports(reports))
	} else {
		fmt.Fprintln(a.messageStream(), renderGhostReports(reports))
		err = a.removeGhosts(ctx, decantWorker, selected, options)
	}
	return cmp.Or(err, errAfterRemovals)
}

// selectGhostRemovals returns the reports of the clusters in which to remove ghosts. errAfterRemovals is set if a
// cluster cannot be read, or if a ghost that should be removed is not removable. The command must end with that error
// even if every selected removal succeeds.
func selectGhostRemovals(reports []upgrade.GhostReport, remove bool) (selected []upgrade.GhostReport, errAfterRemovals error) {
	for _, report := range reports {
		if report.Error != "" {
			return nil, fmt.Errorf("cluster %s could not be read, so its ghosts are unknown and nothing was changed; "+
				"to work on another cluster only, run `decant ghosts NAMESPACE/NAME`", report.Cluster)
		}
		// A cluster without removable ghosts is selected too if a ghost removal still has its lock. That removal was
		// interrupted after it removed the last ghost, and must run again to release the lock.
		if remove && (slices.ContainsFunc(report.Ghosts, upgrade.Ghost.Removable) || report.HeldBy == upgrade.GhostsID(report.Cluster)) {
			selected = append(selected, report)
		}
		if remove && !lists.All(report.Ghosts, upgrade.Ghost.Removable) {
			errAfterRemovals = exitError(exitBlocked)
		}
	}
	return selected, errAfterRemovals
}

func (a *app) removeGhosts(ctx context.Context, decantWorker *worker.Worker, selected []upgrade.GhostReport, options ghostOptions) error {
	temporal, err := options.temporal.connect(ctx)
	if err != nil {
		return err
	}
	defer temporal.close()
	if err := temporal.requireWorker(ctx); err != nil {
		return err
	}
	if err := a.confirm(ctx, "Permanently remove the ghost brokers that are marked removable?"); err != nil {
		return err
	}
	if temporal.ownsLocalServer() {
		ctx = temporal.startWorker(ctx, decantWorker)
	}
	var ids []string
	for _, report := range selected {
		brokers := lists.Map(lists.Filter(report.Ghosts, upgrade.Ghost.Removable), func(ghost upgrade.Ghost) int32 { return ghost.ID })
		id, err := temporal.RemoveGhosts(ctx, upgrade.GhostRemoval{Cluster: report.Cluster, Brokers: brokers}, report.HeldBy)
		if err != nil {
			return err
		}
		ids = append(ids, id)
		fmt.Fprintf(a.messageStream(), "Removing the ghost brokers of %s. The id of the removal is %s.\n", report.Cluster, id)
		if !options.detach {
			if err := a.follow(ctx, temporal, id, false); err != nil {
				return err
			}
		}
	}
	if !options.detach {
		return nil
	}
	return a.print(map[string][]string{"ids": ids}, "To follow the progress, run `decant watch "+strings.Join(ids, "`, `decant watch ")+"`.\n")
}

func renderGhostReports(reports []upgrade.GhostReport) string {
	if len(reports) == 0 {
		return "No broker cluster was found.\n"
	}
	p := &page{}
	for _, report := range reports {
		title := fmt.Sprintf("%s cluster %s:", report.System, report.Cluster)
		switch {
		case report.Error != "":
			title += " the ghosts are unknown, because the cluster cannot be read: " + report.Error
		case len(report.Ghosts) == 0:
			title += " no ghost broker was found"
		}
		p.writeLine("", title)
		for _, ghost := range report.Ghosts {
			p.writeGhost(ghost)
			p.writeBlockers("    ", ghost.Blockers, nil)
		}
		if report.Limit != "" {
			p.writeLine("  ", report.Limit+".")
		}
		if report.HeldBy != "" {
			p.writeLine("  ", "The cluster is locked by "+report.HeldBy+".")
		}
	}
	return p.String()
}

func (p *page) writeGhost(ghost upgrade.Ghost) {
	verdict := "not proven to be a ghost, and may only be down"
	if ghost.Removable() {
		verdict = fmt.Sprintf("replaced by broker %d, removable", *ghost.Successor)
	} else if ghost.Proven() {
		verdict = fmt.Sprintf("replaced by broker %d, but its removal is blocked", *ghost.Successor)
	}
	p.writeLine("  ", fmt.Sprintf("broker %d of %s, with %s: %s", ghost.ID, ghost.Cluster, wording.Count(ghost.Replicas, "replica"), verdict))
	p.writeLine("    ", ghost.Why)
	if len(ghost.Volumes) > 0 {
		p.writeLine("    ", "its data may still be on the released PersistentVolume "+listSome(ghost.Volumes, maxListedNames))
	}
}
