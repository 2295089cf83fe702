package histories

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	failurepb "go.temporal.io/api/failure/v1"
	historypb "go.temporal.io/api/history/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
)

type start = historypb.WorkflowExecutionStartedEventAttributes

func historyWith(attributes *start) *historypb.History {
	return &historypb.History{Events: []*historypb.HistoryEvent{{
		Attributes: &historypb.HistoryEvent_WorkflowExecutionStartedEventAttributes{WorkflowExecutionStartedEventAttributes: attributes},
	}}}
}

func input(text string) *commonpb.Payloads {
	return &commonpb.Payloads{Payloads: []*commonpb.Payload{{Data: []byte(text)}}}
}

func TestHostDetailsAreFoundAndScrubbed(t *testing.T) {
	for name, attributes := range map[string]*start{
		"an identity":        {Identity: "41@private@"},
		"a sticky queue":     {TaskQueue: &taskqueuepb.TaskQueue{Name: "private:0b9c6f0e-6c1d-4a55-9d3e-0f6a1c2b7d10"}},
		"a stack trace":      {ContinuedFailure: &failurepb.Failure{Cause: &failurepb.Failure{StackTrace: "/src/private/main.go:1"}}},
		"a user in a memo":   {Memo: &commonpb.Memo{Fields: map[string]*commonpb.Payload{"startedBy": {Data: []byte(`"private (command line)"`)}}}},
		"a user in a reason": {ContinuedFailure: &failurepb.Failure{Message: "Requested from CLI by private"}},
		"a path in a value":  {Input: input(fmt.Sprintf(`{"message":"open %s: denied"}`, filepath.Join(t.TempDir(), "private")))},
	} {
		t.Run(name, func(t *testing.T) {
			attributes.WorkflowId = "test.node.old-0"
			history := historyWith(attributes)
			require.Error(t, checkScrubbed(history, nil))
			scrub(history)
			assert.NoError(t, checkScrubbed(history, nil))
			assert.NotContains(t, history.String(), "private")
			assert.Equal(t, "test.node.old-0", attributes.WorkflowId)
		})
	}
}

func TestWhatCannotBeScrubbedIsNotSaved(t *testing.T) {
	for text, cause := range map[string]string{
		`"the password is hunter2"`:     "contains a secret",
		`"-----BEGIN PRIVATE KEY-----"`: "a credential",
		`"/home/private/.kube/config"`:  "details of the recording host",
	} {
		root := t.TempDir()
		err := Save(root, "kind", []*historypb.History{historyWith(&start{Input: input(text)})}, []string{"hunter2"})
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.NoDirExists(t, filepath.Join(root, unreleased))
	}
}
