package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

func TestTheStepsOfACleanupDependOnTheLeftovers(t *testing.T) {
	inProgress, name := []model.Machine{{Node: "old-0"}}, []string{"old-0"}
	for situation, c := range map[string]struct {
		leftovers      kube.Leftovers
		uncordonResult any
		want           string
	}{
		"a node is in progress":      {kube.Leftovers{InProgress: inProgress}, nil, "CordonWaiting Finish Unrestrain Unlock"},
		"its members were stopping":  {kube.Leftovers{InProgress: inProgress, Stopping: name}, nil, "Cordon CordonWaiting Finish Unrestrain Unlock"},
		"its machine may be removed": {kube.Leftovers{InProgress: inProgress, RemovalRequested: name}, nil, "CordonWaiting LeaveCordon Unrestrain Unlock"},
		"the cleanup fails part-way": {kube.Leftovers{InProgress: inProgress}, failure, "CordonWaiting"},
	} {
		script := answers{"FindRemains": {c.leftovers}, "CordonWaiting": {c.uncordonResult}}
		assert.Equal(t, "FindRemains "+c.want, callsOfTop(t, script, func(ctx workflow.Context, top *topWorkflow) error {
			return top.cleanUp(ctx)
		}), situation)
	}
}
