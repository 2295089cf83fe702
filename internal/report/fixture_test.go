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

// The fixtures are the saved histories of real runs. They are recorded anew now and then, so no test knows their times or ids.
const savedRuns = "../../test/histories/*/"

// record is the saved histories of a lab, and the workflow among them to report on. Its methods return changed copies.
type record struct {
	t     *testing.T
	saved histories.Saved
	id    string
}

// saved opens a kind of run, whose upgrade has the id test.
func saved(t *testing.T, kind string) record {
	t.Helper()
	paths, err := filepath.Glob(savedRuns + kind + ".jsonl.gz")
	require.NoError(t, err)
	require.NotEmpty(t, paths, "no run of kind %s is saved", kind)
	runs, err := histories.Open(paths[len(paths)-1])
	require.NoError(t, err)
	return record{t, runs, "test"}
}

// everyRun tests each workflow that has a report, in each file.
func everyRun(t *testing.T, test func(*testing.T, record)) {
	paths, err := filepath.Glob(savedRuns + "*.jsonl.gz")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		runs, err := histories.Open(path)
		require.NoError(t, err)
		seen := map[string]bool{}
		for _, run := range runs {
			start := history(run.GetEvents()).start()
			if id := start.GetWorkflowId(); slices.Contains(reportable, start.GetWorkflowType().GetName()) && !seen[id] {
				seen[id] = true
				t.Run(strings.TrimSuffix(filepath.Base(path), ".jsonl.gz")+"/"+id, func(t *testing.T) { test(t, record{t, runs, id}) })
			}
		}
	}
}

func (r record) collect() Histories {
	r.t.Helper()
	collected, err := Collect(r.t.Context(), r.saved.Events, r.id)
	require.NoError(r.t, err)
	return collected
}

// report is made at the time of the last event.
func (r record) report() Report { return r.reportAt(time.Time{}) }

func (r record) reportAt(now time.Time) Report {
	r.t.Helper()
	made, err := Build(r.collect(), now)
	require.NoError(r.t, err)
	return made
}

func (r record) top() history { return r.collect().own[0] }

func (r record) calls(activity string) []*call {
	return slices.DeleteFunc(readCalls(r.collect(), &decoder{}, time.Time{}), func(c *call) bool { return c.activity != activity })
}

// changed passes a copy of each history through change, and drops those that it empties.
func (r record) changed(change func(history) history) record {
	var runs histories.Saved
	for _, run := range r.saved {
		if events := change(proto.CloneOf(run).GetEvents()); len(events) > 0 {
			runs = append(runs, &historypb.History{Events: events})
		}
	}
	r.saved = runs
	return r
}

// until is what Temporal had at a moment.
func (r record) until(moment time.Time) record {
	return r.changed(func(h history) history {
		if i := slices.IndexFunc(h, func(event *historypb.HistoryEvent) bool { return timeOf(event).After(moment) }); i >= 0 {
			return h[:i]
		}
		return h
	})
}

// endedAt cuts the run short with an event of the given type, as Temporal then does to its children.
func (r record) endedAt(moment time.Time, ending *historypb.HistoryEvent) record {
	return r.until(moment).changed(func(h history) history {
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
		WorkflowExecutionTerminatedEventAttributes: &historypb.WorkflowExecutionTerminatedEventAttributes{Identity: "somebody's client", Reason: "a slip"},
	},
}

// without drops the workflows whose ids have the part, as retention does.
func (r record) without(part string) record {
	return r.changed(func(h history) history {
		if strings.Contains(h.start().GetWorkflowId(), part) {
			return nil
		}
		return h
	})
}

// withResult rewrites what an activity returned each time that it was done.
func (r record) withResult(activity, result string) record {
	return r.changed(func(h history) history {
		for _, payload := range resultsOf(h, activity) {
			payload.Data = []byte(result)
		}
		return h
	})
}

// resultsOf finds an activity's last results without the code under test.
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

func laneOf(t *testing.T, r Report, name string) Lane {
	t.Helper()
	i := slices.IndexFunc(r.Lanes, func(l Lane) bool { return l.Name == name })
	require.GreaterOrEqual(t, i, 0, "no lane %s", name)
	return r.Lanes[i]
}
