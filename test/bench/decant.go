package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"strconv"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

const upgradeID = "bench"

var peakMemoryLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// decant returns an upgrader that starts a worker and runs `decant upgrade` with these flags.
func decant(flags ...string) upgrader {
	return func(ctx context.Context, tb *testbed) error {
		w, err := tb.startWorker(ctx)
		if err != nil {
			return err
		}
		defer w.stop()
		return tb.upgrade(ctx, flags...)
	}
}

// upgrade runs `decant upgrade`, and times the whole command including its planning. Unless the workload replaces
// machines, it uses the provider lab-reboot, which adds no machine, so that Decant has no more machines than the
// procedure that it is compared with.
func (tb *testbed) upgrade(ctx context.Context, flags ...string) error {
	provider := "lab-reboot"
	if tb.replacesMachines {
		provider = "lab"
	}
	arguments := append([]string{"upgrade", "--yes", "--id", upgradeID, "--provider", provider, "--settle", "0s"}, flags...)
	switch {
	case tb.defaultThrottle:
	case tb.Kafka != nil:
		arguments = append(arguments, "--throttle", fmt.Sprintf("%dKiB", tb.throttleRate()/kibibyte))
	default:
		arguments = append(arguments, "--throttle", "cluster")
	}
	return tb.timed(func() error { return tb.run(ctx, tb.decantPath, arguments...) })
}

// status returns the status of the upgrade, as `decant status` would.
func (tb *testbed) status(ctx context.Context) (upgrade.Status, error) {
	w := tb.worker.Load()
	if w == nil {
		return upgrade.Status{}, errors.New("no worker is running")
	}
	return starter.New(w.temporal).Status(ctx, upgradeID)
}

// worker is a running `decant worker`.
type worker struct {
	process  *exec.Cmd
	temporal client.Client
}

func (tb *testbed) startWorker(ctx context.Context, extraEnv ...string) (*worker, error) {
	if err := tb.configureWorker(); err != nil {
		return nil, err
	}
	temporal, err := client.DialContext(ctx, client.Options{HostPort: tb.TemporalAddress, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
	if err != nil {
		return nil, err
	}
	w := &worker{temporal: temporal}
	arguments := []string{"worker"}
	if tb.options.Guard != "" {
		arguments = append(arguments, "--guard", tb.options.Guard)
	}
	if w.process, err = tb.start(ctx, "worker", extraEnv, tb.decantPath, arguments...); err != nil {
		temporal.Close()
		return nil, err
	}
	if err := tb.await(ctx, func() error { return w.checkPolling(ctx) }); err != nil {
		w.stop()
		return nil, err
	}
	tb.worker.Store(w)
	return w, nil
}

// configureWorker removes the lab's shortened timings from the worker's configuration, so that the defaults apply.
func (tb *testbed) configureWorker() error {
	data, err := os.ReadFile(tb.ConfigFile)
	if err != nil {
		return err
	}
	var config map[string]any
	if err := yaml.Unmarshal(data, &config); err != nil {
		return err
	}
	delete(config, "stallAfter")
	delete(config, "lateWriteLimit")
	delete(config, "pollInterval")
	if tb.pollInterval > 0 {
		config["pollInterval"] = tb.pollInterval.String()
	}
	config["reach"] = "direct" // no port-forwarding, because the runbook connects directly too
	if data, err = yaml.Marshal(config); err != nil {
		return err
	}
	return os.WriteFile(tb.ConfigFile, data, 0o600)
}

// checkPolling returns an error unless the worker is polling Temporal for both workflow tasks and activity tasks.
func (w *worker) checkPolling(ctx context.Context) error {
	for _, kind := range []enums.TaskQueueType{enums.TASK_QUEUE_TYPE_WORKFLOW, enums.TASK_QUEUE_TYPE_ACTIVITY} {
		queue, err := w.temporal.DescribeTaskQueue(ctx, "decant", kind)
		if err != nil {
			return err
		}
		if len(queue.Pollers) == 0 {
			return errors.New("the worker is not polling")
		}
	}
	return nil
}

// peakMemory returns the worker's peak resident set size so far, in bytes.
func (w *worker) peakMemory() (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.process.Process.Pid))
	if err != nil {
		return 0, err
	}
	match := peakMemoryLine.FindSubmatch(status)
	if match == nil {
		return 0, errors.New("the worker has exited, so its peak memory is unknown")
	}
	size, err := strconv.Atoi(string(match[1]))
	return size * kibibyte, err
}

func (w *worker) stop() {
	_ = w.process.Process.Kill() // fails if the worker has already exited
	_ = w.process.Wait()
	w.temporal.Close()
}
