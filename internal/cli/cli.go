// Package cli implements the decant command: it parses flags, calls the packages starter and worker, and renders their
// results as text or JSON. It makes no decisions about an upgrade.
package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/propagation"
	"k8s.io/klog/v2"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/telemetry/export"
	"github.com/decant/decant/internal/version"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// The exit codes.
const (
	exitDone        = 0
	exitFailed      = 1
	exitBadInput    = 2
	exitBlocked     = 3
	exitInterrupted = 130
)

// exitError ends a command with an exit code and no message, because the command has already explained the outcome.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// app contains the input and output streams, and the flag values, that the commands share.
type app struct {
	in           io.Reader
	out, errOut  io.Writer
	outputFormat string
	// skipConfirmation is true if --yes was given.
	skipConfirmation bool
	// flagsParsed is true once the command line has been parsed. Any error before that point is bad input.
	flagsParsed bool
	// flushSpans exports the trace spans that are still queued.
	flushSpans func()
}

// Main runs the command line and returns its exit code.
func Main(arguments []string, in io.Reader, out, errOut io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))

	a := &app{in: in, out: out, errOut: errOut, flushSpans: func() {}}
	root := a.rootCommand()
	root.SetArgs(arguments)
	err := root.ExecuteContext(ctx)
	defer a.flushSpans()
	if err == nil {
		return exitDone
	}
	if code, isExitError := errors.AsType[exitError](err); isExitError {
		return int(code)
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	fmt.Fprintln(errOut, "decant:", err)
	if _, isBadInput := errors.AsType[*upgrade.InputError](err); isBadInput || !a.flagsParsed || errors.Is(err, starter.ErrNotFound) {
		return exitBadInput
	}
	return exitFailed
}

// Command returns the command tree, so that tests can check the manual's command lines against it.
func Command() *cobra.Command {
	return (&app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr}).rootCommand()
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "decant",
		Short: "Upgrade Kubernetes nodes that host Redpanda or Kafka brokers on local disks",
		Long: `Decant upgrades Kubernetes nodes that host Redpanda or Kafka brokers on local disks.

Start with "decant plan", which changes nothing. If an upgrade seems stuck, "decant status ID" shows
what blocks it and how to fix that. "decant list" shows the ids.

Settings come from KUBECONFIG, the TEMPORAL_* variables and the file that DECANT_CONFIG names.
Exit codes: 0 done, 1 failed or aborted, 2 bad input, 3 the plan is blocked.`,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if command.Name() == cobra.ShellCompRequestCmd {
				allowRepeatedFlags(command.Root())
			}
			if a.outputFormat != "text" && a.outputFormat != "json" {
				return fmt.Errorf("--output: %q is neither text nor json", a.outputFormat)
			}
			a.flagsParsed = true
			return a.startTracing(command)
		},
	}
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	root.PersistentFlags().StringVarP(&a.outputFormat, "output", "o", "text", "output format: text or json")
	root.AddCommand(
		a.planCommand(), a.upgradeCommand(), a.statusCommand(), a.watchCommand(), a.listCommand(), a.reportCommand(),
		a.pauseCommand(), a.resumeCommand(), a.approveCommand(), a.abortCommand(), a.nodeDoneCommand(), a.rebuildCommand(),
		a.cleanupCommand(), a.doctorCommand(), a.ghostsCommand(), a.workerCommand(), a.versionCommand(),
	)
	addCompletion(root)
	return root
}

func (a *app) wantsJSON() bool { return a.outputFormat == "json" }

// print writes a command's result: the value if the output format is JSON, and otherwise the text.
func (a *app) print(value any, text string) error {
	if !a.wantsJSON() {
		_, err := io.WriteString(a.out, text)
		return err
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// messageStream returns the stream for prompts and progress. With JSON output the stream is stderr, so that stdout has
// only JSON.
func (a *app) messageStream() io.Writer {
	if a.wantsJSON() {
		return a.errOut
	}
	return a.out
}

// logger returns a logger that writes to stderr, in the format of --output.
func (a *app) logger() *slog.Logger {
	if a.wantsJSON() {
		return slog.New(slog.NewJSONHandler(a.errOut, nil))
	}
	return slog.New(slog.NewTextHandler(a.errOut, nil))
}

// takesArguments returns a validator for a command whose first argument is an upgrade id. The validator rejects an
// empty id, and a number of arguments outside the given range.
func takesArguments(minimum, maximum int) cobra.PositionalArgs {
	return func(command *cobra.Command, arguments []string) error {
		if len(arguments) < minimum || len(arguments) > maximum || arguments[0] == "" {
			return fmt.Errorf("usage: decant %s; run `decant list` to see the ids", command.Use)
		}
		return nil
	}
}

// confirm asks the user a question, and returns nil only if the answer is yes. With --yes, it returns nil without
// asking.
func (a *app) confirm(ctx context.Context, question string) error {
	if a.skipConfirmation {
		return nil
	}
	fmt.Fprint(a.messageStream(), question+" [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.in).ReadString('\n')
		answers <- line
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case line := <-answers:
		switch answer := strings.ToLower(strings.TrimSpace(line)); {
		case line == "":
			fmt.Fprintln(a.messageStream())
			return upgrade.BadInput("no confirmation could be read from standard input, so nothing was started; pass --yes to start without asking")
		case answer != "y" && answer != "yes":
			fmt.Fprintln(a.messageStream(), "Nothing was started.")
			return exitError(exitFailed)
		}
		return nil
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Show Decant's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			info := version.Get()
			return a.print(info, renderVersion(info))
		},
	}
}

func renderVersion(info version.Info) string {
	commit := ""
	if info.Commit != "" {
		commit = fmt.Sprintf("commit %.12s, ", info.Commit)
	}
	return fmt.Sprintf("decant %s (%s%s, %s)\n", info.Version, commit, info.Go, info.Platform)
}

// startTracing adds a tracer to the command's context, if the OTEL_* variables turn tracing on.
func (a *app) startTracing(command *cobra.Command) error {
	ctx, flush, err := export.Start(command.Context(), a.logger())
	if err == nil {
		command.SetContext(ctx)
		a.flushSpans = flush
	}
	return err
}

// traceCommand begins the command's span, and returns the function that ends the span. If a CI pipeline has set
// TRACEPARENT, the span joins the pipeline's trace.
func traceCommand(ctx context.Context, name string) (_ context.Context, end func(error)) {
	if telemetry.Tracer(ctx) == nil {
		return ctx, func(error) {}
	}
	pipelineTrace := propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT"), "tracestate": os.Getenv("TRACESTATE")}
	ctx = propagation.TraceContext{}.Extract(ctx, pipelineTrace)
	ctx, commandSpans := telemetry.Begin(ctx, name)
	telemetry.MarkForExport(ctx)
	return ctx, func(err error) {
		if _, isExitError := errors.AsType[exitError](err); isExitError {
			err = nil // an exitError reports an outcome, and not a fault of the command
		}
		commandSpans.End(err)
	}
}
