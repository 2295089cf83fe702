package histories

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/workflows"
)

var closeEvents = []enumspb.EventType{
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
	enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
}

func TestEveryWorkflowAndActivityHasAHistory(t *testing.T) {
	ended, inFlight, scheduled := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, path := range savedFiles(t) {
		run, err := load(path)
		require.NoError(t, err)
		for _, history := range run {
			name, last := startAttributes(history).GetWorkflowType().GetName(), history.Events[len(history.Events)-1]
			if slices.Contains(closeEvents, last.GetEventType()) {
				ended[name] = true
			} else {
				inFlight[name] = true
			}
			for _, event := range history.Events {
				scheduled[event.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName()] = true
			}
		}
	}
	for name := range activities.ByName(nil) {
		assert.True(t, scheduled[name], "activity %s is in no history: name a test that runs it in kinds.txt, and run `make histories`", name)
	}
	for name := range workflows.ByName() {
		assert.True(t, ended[name], "workflow %s has no history of a finished run: name a test that runs it in kinds.txt, and run `make histories`", name)
	}
	assert.NotEmpty(t, inFlight, "no saved history is of an unfinished run")
}

func TestEveryKindIsSavedAndCanBeRecordedAgain(t *testing.T) {
	sources, err := filepath.Glob("../e2e/*_test.go")
	require.NoError(t, err)
	var tests strings.Builder
	for _, path := range sources {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		tests.Write(source)
	}
	require.NotEmpty(t, Kinds())
	for test, kind := range Kinds() {
		function, _, _ := strings.Cut(test, "/")
		assert.True(t, strings.Contains(tests.String(), "func "+function+"("), "kinds.txt names %s, which is not in test/e2e", function)
		saved := slices.ContainsFunc(savedFiles(t), func(path string) bool { return filepath.Base(path) == kind+extension })
		assert.True(t, saved, "no run of kind %s is saved: run `make histories`", kind)
	}
}
