package report

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/decant/decant/test/histories"
)

// savedRuns matches the folders with the saved histories of real runs. The histories are recorded again from time to
// time, so no test may depend on their times or ids.
const savedRuns = "../../test/histories/*/"

// recording is the saved histories of one lab run, and the id of the workflow to report on. Its methods return changed
// copies.
type recording struct {
	t     *testing.T
	saved histories.Saved
	id    string
}

// openRecording opens the saved run of the given kind. The upgrade in it has the id "test".
func openRecording(t *testing.T, kind string) recording {
	t.Helper()
	paths, err := filepath.Glob(savedRuns + kind + ".jsonl.gz")
	require.NoError(t, err)
	require.NotEmpty(t, paths, "no run of kind %s is saved", kind)
	runs, err := histories.Open(paths[len(paths)-1])
	require.NoError(t, err)
	return recording{t, runs, "test"}
}

// forEachRun runs a subtest for every saved workflow that has a report.
func forEachRun(t *testing.T, test func(*testing.T, recording)) {
	paths, err := filepath.Glob(savedRuns + "*.jsonl.gz")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		runs, err := histories.Open(path)
		require.NoError(t, err)
		seen := map[string]bool{}
		for _, run := range runs {
			start := history(run.GetEvents()).start()
			if id := start.GetWorkflowId(); slices.Contains(reportableWorkflows, start.GetWorkflowType().GetName()) && !seen[id] {
				seen[id] = true
				t.Run(strings.TrimSuffix(filepath.Base(path), ".jsonl.gz")+"/"+id, func(t *testing.T) { test(t, recording{t, runs, id}) })
			}
		}
	}
}

func (r recording) collect() Histories {
	r.t.Helper()
	collected, err := Collect(r.t.Context(), r.saved.Events, r.id)
	require.NoError(r.t, err)
	return collected
}

// report builds the report as of the last event.
func (r recording) report() Report { return r.reportAt(time.Time{}) }

func (r recording) reportAt(now time.Time) Report {
	r.t.Helper()
	made, err := Build(r.collect(), now)
	require.NoError(r.t, err)
	return made
}

func (r recording) rootHistory() history { return r.collect().root[0] }

func (r recording) calls(activity string) []*activityCall {
	return slices.DeleteFunc(readActivityCalls(r.collect(), &decoder{}, time.Time{}), func(c *activityCall) bool { return c.activity != activity })
}

// modified passes a copy of each history through change, and drops the histories for which change returns no events.
func (r recording) modified(change func(history) history) recording {
	var runs histories.Saved
	for _, run := range r.saved {
		if events := change(proto.CloneOf(run).GetEvents()); len(events) > 0 {
			runs = append(runs, &historypb.History{Events: events})
		}
	}
	r.saved = runs
	return r
}

// until returns the histories as they were at the given time.
func (r recording) until(moment time.Time) recording {
	return r.modified(func(h history) history {
		if i := slices.IndexFunc(h, func(event *historypb.HistoryEvent) bool { return timeOf(event).After(moment) }); i >= 0 {
			return h[:i]
		}
		return h
	})
}

// endedAt ends every open workflow at the given time with the given event, as Temporal ends the children with their
// parent.
func (r recording) endedAt(moment time.Time, ending *historypb.HistoryEvent) recording {
	return r.until(moment).modified(func(h history) history {
		if !h.span(moment).Open {
			return h
		}
		end := proto.CloneOf(ending)
		end.EventId, end.EventTime = h.last().GetEventId()+1, timestamppb.New(moment)
		return append(h, end)
	})
}

var termination = &historypb.HistoryEvent{
	EventType: enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED,
	Attributes: &historypb.HistoryEvent_WorkflowExecutionTerminatedEventAttributes{
		WorkflowExecutionTerminatedEventAttributes: &historypb.WorkflowExecutionTerminatedEventAttributes{Identity: "somebody's client", Reason: "by mistake"},
	},
}

// without drops the workflows whose ids contain part, as if their retention had expired.
func (r recording) without(part string) recording {
	return r.modified(func(h history) history {
		if strings.Contains(h.start().GetWorkflowId(), part) {
			return nil
		}
		return h
	})
}

// withResult replaces the result of every completed call of an activity.
func (r recording) withResult(activity, result string) recording {
	return r.modified(func(h history) history {
		for _, payload := range resultsOf(h, activity) {
			payload.Data = []byte(result)
		}
		return h
	})
}

// resultsOf finds the results of an activity's completed calls, without using the code under test.
func resultsOf(h history, activity string) (results []*commonpb.Payload) {
	for _, event := range h {
		completed := event.GetActivityTaskCompletedEventAttributes()
		if completed == nil || h[completed.GetScheduledEventId()-1].GetActivityTaskScheduledEventAttributes().GetActivityType().GetName() != activity {
			continue
		}
		if result := completed.GetResult().GetPayloads()[0]; bytes.Contains(result.GetData(), []byte(`"done":true`)) {
			results = append(results, result)
		}
	}
	return results
}

func payloadsOf(t *testing.T, value any) *commonpb.Payloads {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return &commonpb.Payloads{Payloads: []*commonpb.Payload{{Data: data}}}
}

func pageOf(t *testing.T, r Report) string {
	t.Helper()
	var page strings.Builder
	require.NoError(t, r.HTML(&page))
	return page.String()
}

func taskOf(t *testing.T, r Report, name string) TaskRecord {
	t.Helper()
	i := slices.IndexFunc(r.Tasks, func(l TaskRecord) bool { return l.Name == name })
	require.GreaterOrEqual(t, i, 0, "no task %s", name)
	return r.Tasks[i]
}
