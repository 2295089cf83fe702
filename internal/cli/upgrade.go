package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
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
		return a.makeAndPrintPlan(command.Context(), request)
	}
	return command
}

func (a *app) makeAndPrintPlan(ctx context.Context, request upgrade.Request) error {
	decantWorker, err := newWorker(ctx)
	if err != nil {
		return err
	}
	ctx, endSpan := traceCommand(ctx, "decant plan")
	plan, err := decantWorker.Plan(ctx, request)
	endSpan(err)
	if err != nil {
		return err
	}
	return a.printPlan(plan, decantWorker)
}

// printPlan prints the plan. If the plan is blocked, it returns an exitError, which ends the command.
func (a *app) printPlan(plan upgrade.Plan, decantWorker *worker.Worker) error {
	if err := a.print(plan, a.planText(plan, decantWorker)); err != nil || !plan.Blocked() {
		return err
	}
	return exitError(exitBlocked)
}

// planText renders the plan at planWidth, or at the width of the terminal if that is narrower.
func (a *app) planText(plan upgrade.Plan, decantWorker *worker.Worker) string {
	width := planWidth
	if file, isFile := a.messageStream().(*os.File); isFile {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			width = min(width, columns)
		}
	}
	return renderPlan(plan, decantWorker.KubernetesHost(), width)
}

var errDetachWithLocal = upgrade.BadInput("--detach cannot be combined with --local, because the local worker stops when this command exits")

type upgradeOptions struct {
	id       string
	detach   bool
	temporal *temporalFlags
}

func (a *app) upgradeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "upgrade", Args: cobra.NoArgs,
		Short: "Show the plan, ask for confirmation, and run the upgrade",
		Long: `Show the plan, ask for confirmation, start the upgrade, and show its progress until it ends.

Ctrl-C stops only the display, and the upgrade continues. With --local, this command is the worker,
so Ctrl-C interrupts the upgrade; run the same command again to resume it.`,
		Example: "  decant upgrade --nodes old-0 --local\n  decant upgrade -f request.yaml --yes --detach",
	}
	flags := addRequestFlags(command.Flags())
	options := upgradeOptions{temporal: addTemporalFlags(command.Flags())}
	command.Flags().BoolVarP(&a.skipConfirmation, "yes", "y", false, "start without asking for confirmation")
	command.Flags().BoolVar(&options.detach, "detach", false, "print the upgrade's id and exit, without waiting for the upgrade to end")
	command.Flags().StringVar(&options.id, "id", "", "id for the upgrade (default: generated from the current time)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		request, err := flags.read(a.in)
		switch {
		case err != nil:
			return err
		case request.DryRun:
			return a.makeAndPrintPlan(command.Context(), request)
		case options.detach && options.temporal.local:
			return errDetachWithLocal
		}
		return a.startOrResumeUpgrade(command.Context(), request, options)
	}
	return command
}

func (a *app) startOrResumeUpgrade(ctx context.Context, request upgrade.Request, options upgradeOptions) error {
	decantWorker, err := newWorker(ctx)
	if err != nil {
		return err
	}
	temporal, err := options.temporal.connect(ctx)
	if err != nil {
		return err
	}
	defer temporal.close()

	id, err := a.findResumableUpgrade(ctx, temporal, request)
	if err == nil && id == "" {
		id, err = a.planAndStart(ctx, temporal, decantWorker, request, options)
	}
	switch {
	case err != nil:
		return err
	case options.detach:
		return a.print(map[string]string{"id": id}, fmt.Sprintf("Follow it with `decant watch %s`.\n", id))
	case temporal.isLocal():
		fmt.Fprintf(a.messageStream(), "Temporal web UI: %s\n", temporal.localServer.UI)
		ctx = temporal.startWorker(ctx, decantWorker)
	}
	return a.follow(ctx, temporal, id, false)
}

// findResumableUpgrade returns the id of the unfinished --local upgrade that has the same request, and tells the user
// that the upgrade resumes. It returns "" if there is no such upgrade, and an error if an unfinished upgrade with a
// different request is still running.
func (a *app) findResumableUpgrade(ctx context.Context, temporal *connection, request upgrade.Request) (string, error) {
	recorded, err := temporal.findUnfinished(ctx)
	if err != nil || recorded == nil {
		return "", err
	}
	if reflect.DeepEqual(recorded.Request, request) {
		fmt.Fprintf(a.messageStream(), "Resuming upgrade %s.\n", recorded.ID)
		return recorded.ID, nil
	}
	if running, err := temporal.Running(ctx, recorded.ID); err != nil || !running {
		return "", err
	}
	return "", fmt.Errorf("upgrade %[1]s of %[2]s is unfinished; "+
		"resume it with `decant watch --local %[1]s`, or end it with `decant abort --local %[1]s`", recorded.ID, recorded.Request.Targets())
}

// planAndStart makes the plan, asks for confirmation, starts the upgrade and returns its id.
func (a *app) planAndStart(
	ctx context.Context, temporal *connection, decantWorker *worker.Worker, request upgrade.Request, options upgradeOptions,
) (_ string, err error) {
	ctx, endSpan := traceCommand(ctx, "decant upgrade")
	defer func() { endSpan(err) }()
	plan, err := decantWorker.Plan(ctx, request)
	if err != nil {
		return "", err
	}
	if !temporal.isLocal() && len(plan.Nodes) > 0 {
		// Ignore missing Kubernetes permissions. The plan checked this user's permissions, but the upgrade runs with
		// the worker's permissions, and the worker checks those itself.
		plan.Blockers = slices.DeleteFunc(plan.Blockers, func(b upgrade.Blocker) bool { return b.Reason == upgrade.ReasonPermission })
	}
	if blocker, found := lists.Find(plan.Blockers, func(b upgrade.Blocker) bool { return b.Reason == upgrade.ReasonInProgress }); found {
		return "", fmt.Errorf("%s. %s", blocker, blocker.Fix)
	}
	if plan.Blocked() {
		return "", a.printPlan(plan, decantWorker)
	}
	if err := temporal.requireWorker(ctx); err != nil {
		return "", err
	}
	fmt.Fprintln(a.messageStream(), a.planText(plan, decantWorker))
	if err := a.confirm(ctx, "Start this upgrade?"); err != nil {
		return "", err
	}

	id := cmp.Or(options.id, starter.NewID(time.Now()))
	if err := temporal.recordUnfinished(unfinishedUpgrade{ID: id, Request: request}); err != nil {
		return "", err
	}
	request.PlanFingerprint = plan.Fingerprint
	if err := temporal.Start(ctx, id, request); err != nil {
		return "", err
	}
	telemetry.MarkForExport(ctx, telemetry.UpgradeKey.String(id))
	fmt.Fprintf(a.messageStream(), "Started upgrade %s.\n", id)
	if traceID := telemetry.TraceID(ctx); traceID != "" {
		fmt.Fprintf(a.messageStream(), "Its trace id is %s.\n", traceID)
	}
	return id, nil
}
