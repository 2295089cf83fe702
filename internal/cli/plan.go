package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "plan", Args: cobra.NoArgs,
		Short: "Show what an upgrade would do, without changing anything",
		Long: `Show what an upgrade would do: how long it would take, which data it would destroy, and what blocks it.
This changes nothing, and needs no Temporal. The exit code is 3 if the plan is blocked.`,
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
	decant, err := newWorker(ctx)
	if err != nil {
		return err
	}
	ctx, work := traceCommand(ctx, "decant plan")
	plan, err := decant.Plan(ctx, request)
	work.End(err)
	if err != nil {
		return err
	}
	return a.printPlan(plan, decant)
}

func (a *app) printPlan(plan upgrade.Plan, decant *worker.Worker) error {
	if err := a.print(plan, a.planText(plan, decant)); err != nil || !plan.Blocked() {
		return err
	}
	return exitError(exitBlocked)
}

// planText renders the plan at planWidth, or at the width of the terminal if that is narrower.
func (a *app) planText(plan upgrade.Plan, decant *worker.Worker) string {
	width := planWidth
	if file, isFile := a.messages().(*os.File); isFile {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			width = min(width, columns)
		}
	}
	return renderPlan(plan, decant.KubernetesHost(), width)
}
