// Package histories stores the workflow histories of past runs, and replays them. A test therefore fails if a change to
// the workflow code would break an upgrade that is already running.
//
// kinds.txt lists the kinds of run to record, and each subdirectory has one file for each kind that was recorded. `make
// histories` writes to the subdirectory "unreleased". A release renames that subdirectory after the release's format,
// such as format-1, and its files never change again.
package histories

import (
	"bytes"
	"compress/gzip"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/telemetry/telemetrytest"
	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/workflows"
)

const (
	unreleased = "unreleased"
	extension  = ".jsonl.gz"
)

//go:embed kinds.txt
var kinds string

// Kinds maps the name of an end-to-end test to the kind of run that it records.
func Kinds() map[string]string {
	kindByTest := map[string]string{}
	for line := range strings.Lines(kinds) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] != "#" {
			kindByTest[fields[1]] = fields[0]
		}
	}
	return kindByTest
}

// Save removes the details of the recording host from a run's histories, and writes the histories to a file under root,
// one per line, in Temporal's JSON format. It writes nothing if any history fails to replay, or contains one of the
// secrets.
func Save(root, kind string, run []*historypb.History, secrets []string) error {
	if len(run) == 0 {
		return fmt.Errorf("the run of kind %s has no history", kind)
	}
	var compressed bytes.Buffer
	lines := gzip.NewWriter(&compressed)
	for _, history := range run {
		scrub(history)
		encoded, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(history)
		if err = errors.Join(err, checkScrubbed(history, secrets), Replay(history)); err != nil {
			return err
		}
		if err := json.NewEncoder(lines).Encode(json.RawMessage(encoded)); err != nil {
			return err
		}
	}
	if err := errors.Join(lines.Close(), os.MkdirAll(filepath.Join(root, unreleased), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, unreleased, kind+extension), compressed.Bytes(), 0o644)
}

func load(path string) (run []*historypb.History, err error) {
	compressed, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	lines, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(lines); ; {
		var line json.RawMessage
		if err := decoder.Decode(&line); errors.Is(err, io.EOF) {
			return run, nil
		} else if err != nil {
			return nil, err
		}
		history, err := client.HistoryFromJSON(bytes.NewReader(line), client.HistoryJSONOptions{})
		if err != nil {
			return nil, err
		}
		run = append(run, history)
	}
}

// Replay returns an error unless the current workflow code issues the same commands as in the history. It replays once
// with tracing off and once with tracing on, because a worker that takes over a run may have a different tracing
// setting from the worker that began it.
func Replay(history *historypb.History) error {
	traced, _ := telemetrytest.Start(context.Background())
	return errors.Join(replay(context.Background(), history), replay(traced, history))
}

func replay(ctx context.Context, history *historypb.History) error {
	// The deadlock detector is disabled because it is only a timer, which would fire whenever the machine is busy.
	replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{
		DisableDeadlockDetection: true, Interceptors: []interceptor.WorkerInterceptor{workflows.Interceptor(), tracing.WorkerInterceptor(ctx, func(telemetry.Event) {})},
	})
	if err != nil {
		return err
	}
	workflows.Register(replayer)
	id := startAttributes(history).GetWorkflowId()
	options := worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: id}}
	if err := replayer.ReplayWorkflowHistoryWithOptions(log.NewStructuredLogger(slog.New(slog.DiscardHandler)), history, options); err != nil {
		return fmt.Errorf("replaying workflow %s: %w", id, err)
	}
	return nil
}

func startAttributes(history *historypb.History) *historypb.WorkflowExecutionStartedEventAttributes {
	return history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
}
