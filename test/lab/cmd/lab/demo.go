package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/process"
)

const (
	demoID       = "demo"
	demoMoveTime = 22 * time.Second // long enough to interrupt a move, and short enough for four moves within five minutes
	demoTimeout  = 10 * time.Minute
	mebibyte     = 1 << 20
)

func demoCommand() *cobra.Command {
	var system, program string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Upgrade a pool of three brokers in a fresh lab, kill the worker mid-move, and audit the result",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			runtime.LockOSThread() // child processes are killed when the thread that started them ends
			ctx, cancel := context.WithTimeout(cmd.Context(), demoTimeout)
			defer cancel()
			return runDemo(ctx, lab.System(system), program, cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&system, "system", string(lab.Kafka), "kafka or redpanda")
	cmd.Flags().StringVar(&program, "decant", "bin/decant", "the decant program")
	return cmd
}

// demo runs the decant program through its command line, as a person would.
type demo struct {
	*lab.Lab
	program string
	out     io.Writer
}

func runDemo(ctx context.Context, system lab.System, program string, out io.Writer) error {
	began := time.Now()
	fmt.Fprintf(out, "== Starting Temporal, Kubernetes and three %s brokers at replication factor 3\n", system)
	l, err := lab.Up(ctx, lab.Options{System: system, SpareNodes: 1, MoveTime: demoMoveTime})
	if err != nil {
		return err
	}
	defer l.Down()
	if system == lab.Redpanda {
		fmt.Fprintln(out, "== Redpanda is simulated: it has an Admin API, but stores no records and takes no traffic")
	}
	fmt.Fprintf(out, "== Temporal UI: %s/namespaces/default/workflows/%s\n\n", l.TemporalUI, demoID)

	upgradeErr := demo{Lab: l, program: program, out: out}.upgrade(ctx)
	report, err := l.Audit(ctx)
	if err != nil {
		return errors.Join(upgradeErr, err)
	}
	fmt.Fprintf(out, "\n== Audit result after %s and %d acknowledged records: %d records lost, %d failed writes, %d violations\n",
		time.Since(began).Round(time.Second), report.AckedRecords, report.LostRecords, report.FailedWrites, len(report.Violations))
	fmt.Fprintf(out, "== Copied %.1f MiB for %.1f MiB stored: %.2f times the data\n",
		float64(report.BytesMoved)/mebibyte, float64(report.BytesStored)/mebibyte, float64(report.BytesMoved)/float64(max(1, report.BytesStored)))
	if !report.IsClean() || report.FailedWrites > 0 {
		return errors.Join(upgradeErr, fmt.Errorf("the audit failed: %v", report.Violations))
	}
	return upgradeErr
}

func (d demo) upgrade(ctx context.Context) error {
	worker, err := d.startWorker(ctx)
	if err != nil {
		return err
	}
	defer func() { kill(worker) }()
	if err := d.awaitWorker(ctx); err != nil {
		return err
	}
	if err := d.visibleCommand(ctx, "upgrade", "--selector", "pool=old", "--provider", "lab", "--settle", "2s", "--id", demoID, "--yes", "--detach").Run(); err != nil {
		return fmt.Errorf("starting the upgrade: %w", err)
	}

	watch := d.visibleCommand(ctx, "watch", demoID)
	if err := watch.Start(); err != nil {
		return err
	}
	percent, err := d.awaitMidMove(ctx)
	kill(watch)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\n== Killing the worker with SIGKILL at %d%% moved. A new worker takes over once the heartbeats time out\n", percent)
	kill(worker)
	secondWorker, err := d.startWorker(ctx)
	if err != nil {
		return err
	}
	worker = secondWorker
	if err := d.visibleCommand(ctx, "watch", demoID).Run(); err != nil {
		return fmt.Errorf("the upgrade did not succeed: %w", err)
	}
	return nil
}

func (d demo) command(ctx context.Context, name string, arguments ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, arguments...)
	// Pass nothing else from the caller's environment, because it may point at a real Temporal.
	cmd.Env = append(d.Env(), "HOME="+d.Dir, "TERM="+os.Getenv("TERM"))
	cmd.SysProcAttr = process.KillWithParent()
	return cmd
}

// visibleCommand prints a decant command line, and returns the command without starting it. The command's output goes
// to d.out too.
func (d demo) visibleCommand(ctx context.Context, arguments ...string) *exec.Cmd {
	cmd := d.command(ctx, d.program, arguments...)
	fmt.Fprintf(d.out, "\n$ decant %s\n", strings.Join(arguments, " "))
	cmd.Stdout, cmd.Stderr = d.out, d.out
	return cmd
}

func (d demo) startWorker(ctx context.Context) (*exec.Cmd, error) {
	log, err := os.OpenFile(filepath.Join(d.LogDir(), "worker.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	worker := d.command(ctx, d.program, "worker")
	worker.Stderr = log
	return worker, worker.Start()
}

func (d demo) awaitWorker(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		var queue struct {
			Pollers []struct{ TaskQueueType string }
		}
		output, err := d.command(ctx, "/bin/sh", "-c", "temporal task-queue describe --task-queue decant -o json").Output()
		return err == nil && json.Unmarshal(output, &queue) == nil && len(queue.Pollers) > 1, nil
	})
}

// awaitMidMove waits until at least a quarter of the bytes have moved, and returns the percentage.
func (d demo) awaitMidMove(ctx context.Context) (percent int64, err error) {
	err = poll(ctx, func() (bool, error) {
		var status struct {
			FinishedAt *time.Time
			Progress   struct{ BytesLeft, BytesTotal int64 }
		}
		output, err := d.command(ctx, d.program, "status", demoID, "-o", "json").Output()
		if err == nil {
			err = json.Unmarshal(output, &status)
		}
		if status.FinishedAt != nil {
			err = errors.New("the upgrade ended before the worker could be killed")
		}
		percent = 100 * (status.Progress.BytesTotal - status.Progress.BytesLeft) / max(1, status.Progress.BytesTotal)
		return percent >= 25, err
	})
	return percent, err
}

func poll(ctx context.Context, isDone func() (bool, error)) error {
	for {
		if done, err := isDone(); done || err != nil {
			return err
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // fails only if the process has already ended
	_ = cmd.Wait()
}
