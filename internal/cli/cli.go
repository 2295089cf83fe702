// Package cli implements the decant command: it parses flags, calls the packages starter and worker, and renders their
// results as text or JSON. It makes no decisions about an upgrade.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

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

// app has the streams and global flags that all commands share.
type app struct {
	in          io.Reader
	out, errOut io.Writer
	output      string
	// parsed is true once the command line has been parsed. Any error before that is bad input.
	parsed bool
	// flushSpans exports the remaining trace spans.
	flushSpans func()
}

// Main runs the command line and returns its exit code.
func Main(arguments []string, in io.Reader, out, errOut io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))

	a := &app{in: in, out: out, errOut: errOut}
	root := a.rootCommand()
	root.SetArgs(arguments)
	err := root.ExecuteContext(ctx)
	if a.flushSpans != nil {
		defer a.flushSpans()
	}
	if code, explained := errors.AsType[exitError](err); explained || err == nil {
		return int(code)
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	fmt.Fprintln(errOut, "decant:", err)
	if _, bad := errors.AsType[*upgrade.InputError](err); bad || !a.parsed || errors.Is(err, starter.ErrNotFound) {
		return exitBadInput
	}
	return exitFailed
}

// Command returns the command tree, for a program that documents or checks command lines. Use Main to run a command.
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
			if a.output != "text" && a.output != "json" {
				return fmt.Errorf("--output: %q is neither text nor json", a.output)
			}
			a.parsed = true
			return a.startTracing(command)
		},
	}
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	root.PersistentFlags().StringVarP(&a.output, "output", "o", "text", "output format: text or json")
	root.AddCommand(
		a.planCommand(), a.upgradeCommand(), a.statusCommand(), a.watchCommand(), a.listCommand(), a.reportCommand(),
		a.pauseCommand(), a.resumeCommand(), a.approveCommand(), a.abortCommand(), a.nodeDoneCommand(), a.rebuildCommand(),
		a.cleanupCommand(), a.doctorCommand(), a.ghostsCommand(), a.workerCommand(), a.versionCommand(),
	)
	addCompletion(root)
	return root
}

func (a *app) wantsJSON() bool { return a.output == "json" }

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

// messages returns the stream for prompts and progress. With JSON output that is stderr, so that stdout contains only
// JSON.
func (a *app) messages() io.Writer {
	if a.wantsJSON() {
		return a.errOut
	}
	return a.out
}
