// Package histories stores and replays the workflow histories of past runs, so that a change that would break a running
// upgrade fails a test.
//
// Each directory has one file for each kind of run in kinds.txt that was recorded there. `make histories` writes to the
// directory "unreleased". A release renames that directory after its format, such as format-1, and the files never
// change again.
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
	byTest := map[string]string{}
	for line := range strings.Lines(kinds) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] != "#" {
			byTest[fields[1]] = fields[0]
		}
	}
	return byTest
}

// Save scrubs the histories of a run and writes them under root, one per line, in Temporal's JSON format. It writes
// nothing if a history contains one of the secrets or does not replay.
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

// Replay returns an error unless the current workflow code issues the same commands as in the history. It replays with
// tracing both off and on, because a worker that takes over a run may be configured differently.
func Replay(history *historypb.History) error {
	traced, _ := telemetrytest.Start(context.Background())
	return errors.Join(replay(context.Background(), history), replay(traced, history))
}

func replay(ctx context.Context, history *historypb.History) error {
	// The deadlock detector is a timer, which here would only measure the machine's load.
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
