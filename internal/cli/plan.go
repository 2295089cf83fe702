package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "plan", Short: "Show what an upgrade would do; changes nothing and needs no Temporal", Args: cobra.NoArgs,
		Example: "  decant plan --selector pool=old",
	}
	flags := addRequestFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		request, err := flags.read(a.in)
		if err != nil {
			return err
		}
		return a.plan(command.Context(), request)
	}
	return command
}

func (a *app) plan(ctx context.Context, request upgrade.Request) error {
	decant, err := connectWorker(ctx)
	if err != nil {
		return err
	}
	ctx, work := traceCommand(ctx, "decant plan")
	plan, err := decant.Plan(ctx, request)
	if work.End(err); err != nil {
		return err
	}
	return a.printPlan(plan, decant)
}

func (a *app) printPlan(plan upgrade.Plan, decant *worker.Worker) error {
	if err := a.print(plan, renderPlan(plan, decant.KubernetesHost())); err != nil || !plan.Blocked() {
		return err
	}
	return exit(exitBlocked)
}
