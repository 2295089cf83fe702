// Package cli is the decant command: a thin layer over starter and worker.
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

// exit ends a command that has already said why.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// app is what the commands share.
type app struct {
	in          io.Reader
	out, errOut io.Writer
	output      string
	// ran is true once the command line has been understood.
	ran bool
	// flush sends the last spans.
	flush func()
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
	if a.flush != nil {
		defer a.flush()
	}
	if code, said := errors.AsType[exit](err); said || err == nil {
		return int(code)
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	fmt.Fprintln(errOut, "decant:", err)
	if _, bad := errors.AsType[*upgrade.InputError](err); bad || !a.ran || errors.Is(err, starter.ErrNotFound) {
		return exitBadInput
	}
	return exitFailed
}

// Command returns the tree of commands, for a program that describes or checks command lines. Main runs them.
func Command() *cobra.Command {
	return (&app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr}).rootCommand()
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "decant",
		Short: "Upgrade Kubernetes nodes that host Redpanda or Kafka brokers on local disks",
		Long: `Decant upgrades Kubernetes nodes that host Redpanda or Kafka brokers on local disks.

Settings come from KUBECONFIG, the TEMPORAL_* variables and the file in DECANT_CONFIG.
Exit codes: 0 done, 1 failed or aborted, 2 bad input, 3 the plan is blocked.`,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if command.Name() == cobra.ShellCompRequestCmd {
				allowRepeats(command.Root())
			}
			if a.output != "text" && a.output != "json" {
				return fmt.Errorf("--output: %q is neither text nor json", a.output)
			}
			a.ran = true
			return a.startTracing(command)
		},
	}
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	root.PersistentFlags().StringVarP(&a.output, "output", "o", "text", "text or json")
	root.AddCommand(a.workerCommand(), a.planCommand(), a.upgradeCommand(), a.statusCommand(), a.watchCommand(), a.listCommand(), a.reportCommand(),
		a.pauseCommand(), a.resumeCommand(), a.approveCommand(), a.abortCommand(), a.nodeDoneCommand(), a.rebuildCommand(), a.cleanupCommand(), a.doctorCommand(), a.ghostsCommand())
	root.AddCommand(a.versionCommand())
	addCompletion(root)
	return root
}

func (a *app) json() bool { return a.output == "json" }

// print writes a command's result: the value as JSON, or else the text.
func (a *app) print(value any, text string) error {
	if !a.json() {
		_, err := io.WriteString(a.out, text)
		return err
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// talk is where words for a person go, so that they never mix with JSON.
func (a *app) talk() io.Writer {
	if a.json() {
		return a.errOut
	}
	return a.out
}
