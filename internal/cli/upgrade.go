package cli

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

type upgradeOptions struct {
	id          string
	yes, detach bool
	temporal    *temporalFlags
}

func (a *app) upgradeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "upgrade", Short: "Show the plan, ask, start the upgrade and follow it", Args: cobra.NoArgs,
		Example: "  decant upgrade --nodes old-0 --local\n  decant upgrade -f request.yaml --yes --detach",
	}
	flags := addRequestFlags(command.Flags())
	options := upgradeOptions{temporal: addTemporalFlags(command.Flags())}
	command.Flags().BoolVarP(&options.yes, "yes", "y", false, "start without asking")
	command.Flags().BoolVar(&options.detach, "detach", false, "print the id and return, without following")
	command.Flags().StringVar(&options.id, "id", "", "the upgrade's id (default: made from the time)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		request, err := flags.read(a.in)
		switch {
		case err != nil:
			return err
		case request.DryRun:
			return a.plan(command.Context(), request)
		case options.detach && options.temporal.local:
			return upgrade.BadInput("--detach does not go with --local, whose worker stops when the command does")
		}
		return a.upgrade(command.Context(), request, options)
	}
	return command
}

func (a *app) upgrade(ctx context.Context, request upgrade.Request, options upgradeOptions) error {
	decant, err := connectWorker(ctx)
	if err != nil {
		return err
	}
	temporal, err := options.temporal.connect(ctx)
	if err != nil {
		return err
	}
	defer temporal.close()

	id, err := a.resume(ctx, temporal, request)
	if err == nil && id == "" {
		id, err = a.start(ctx, temporal, decant, request, options)
	}
	switch {
	case err != nil:
		return err
	case options.detach:
		return a.print(map[string]string{"id": id}, fmt.Sprintf("Follow it with `decant watch %s`.\n", id))
	case temporal.server != nil:
		fmt.Fprintf(a.talk(), "Temporal web UI: %s\n", temporal.server.UI)
		ctx = temporal.work(ctx, decant)
	}
	return a.follow(ctx, temporal, id, false)
}

// resume returns the id of the local upgrade that this same request started, or "".
func (a *app) resume(ctx context.Context, temporal *connection, request upgrade.Request) (string, error) {
	earlier, err := temporal.recall(ctx)
	if err != nil || earlier == nil {
		return "", err
	}
	if reflect.DeepEqual(earlier.Request, request) {
		fmt.Fprintf(a.talk(), "Resuming upgrade %s.\n", earlier.ID)
		return earlier.ID, nil
	}
	if running, err := temporal.Running(ctx, earlier.ID); err != nil || !running {
		return "", err
	}
	return "", fmt.Errorf("upgrade %[1]s of %[2]s is unfinished: resume it with `decant watch --local %[1]s`, or end it with `decant abort --local %[1]s`", earlier.ID, earlier.Request.Targets())
}

func (a *app) start(ctx context.Context, temporal *connection, decant *worker.Worker, request upgrade.Request, options upgradeOptions) (_ string, err error) {
	ctx, work := traceCommand(ctx, "decant upgrade")
	defer func() { endCommand(work, err) }()
	plan, err := decant.Plan(ctx, request)
	if err != nil {
		return "", err
	}
	if temporal.server == nil && len(plan.Nodes) > 0 {
		// It is the worker that acts, and it checks its own permissions.
		plan.Blockers = slices.DeleteFunc(plan.Blockers, func(b upgrade.Blocker) bool { return b.Reason == upgrade.ReasonPermission })
	}
	for _, blocker := range plan.Blockers {
		if blocker.Reason == upgrade.ReasonInProgress {
			return "", fmt.Errorf("%s. %s", blocker, blocker.Fix)
		}
	}
	if plan.Blocked() {
		return "", a.printPlan(plan, decant)
	}
	if err := temporal.requireWorker(ctx); err != nil {
		return "", err
	}
	fmt.Fprintln(a.talk(), renderPlan(plan, decant.KubernetesHost()))
	if !options.yes {
		if err := a.confirm(ctx, "Start this upgrade?"); err != nil {
			return "", err
		}
	}

	id := options.id
	if id == "" {
		id = starter.NewID(time.Now())
	}
	if err := temporal.remember(unfinished{ID: id, Request: request}); err != nil {
		return "", err
	}
	request.PlanFingerprint = plan.Fingerprint
	if err := temporal.Start(ctx, id, request); err != nil {
		return "", err
	}
	a.sayStarted(ctx, id)
	return id, nil
}
