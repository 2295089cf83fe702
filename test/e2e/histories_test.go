package e2e

import (
	"context"
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/histories"
)

var saveHistories = flag.Bool("save-histories", false, "save the histories of the tests that test/histories/kinds.txt names")

// replayHistories requires that a new worker makes the same decisions when it replays the run's histories.
func (r *runner) replayHistories() {
	r.t.Helper()
	for _, history := range r.histories() {
		require.NoError(r.t, histories.Replay(history))
	}
}

// saveHistoriesIfAsked runs when a test ends. It saves all the lab's workflows, whether or not they have ended.
func (r *runner) saveHistoriesIfAsked() {
	kind, chosen := histories.Kinds()[r.t.Name()]
	if !*saveHistories || !chosen || r.t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout) // The test's own context has ended.
	defer cancel()
	listed, err := r.temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{})
	require.NoError(r.t, err)
	require.Empty(r.t, listed.GetNextPageToken(), "too many workflows to save")
	var run []*historypb.History
	for _, workflow := range slices.Backward(listed.GetExecutions()) {
		history, execution := &historypb.History{}, workflow.GetExecution()
		for events := r.temporal.GetWorkflowHistory(ctx, execution.GetWorkflowId(), execution.GetRunId(), false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			require.NoError(r.t, err)
			history.Events = append(history.Events, event)
		}
		if slices.ContainsFunc(history.Events, isDecision) {
			run = append(run, history)
		}
	}
	require.NoError(r.t, histories.Save("../histories", kind, run, r.labSecrets(ctx)))
}

func isDecision(event *historypb.HistoryEvent) bool {
	return event.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
}

var tokenFile = regexp.MustCompile(`tokenFile: "([^"]+)"`)

// labSecrets returns the cloud's token and the values in the lab's Secrets.
func (r *runner) labSecrets(ctx context.Context) []string {
	const shortest = 12 // A shorter value is a name, such as a user's.
	config, err := os.ReadFile(r.ConfigFile)
	require.NoError(r.t, err)
	named := tokenFile.FindSubmatch(config)
	require.NotNil(r.t, named, "the lab's configuration names no token")
	token, err := os.ReadFile(string(named[1]))
	require.NoError(r.t, err)
	secrets := []string{string(token)}

	listed, err := r.Client.CoreV1().Secrets("").List(ctx, metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, secret := range listed.Items {
		for key, value := range secret.Data {
			if len(value) >= shortest || strings.Contains(key, "password") && len(value) > 0 {
				secrets = append(secrets, string(value))
			}
		}
	}
	return secrets
}
