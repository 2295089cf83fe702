package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

func TestWhatACleanupLeavesAsItIs(t *testing.T) {
	inWork, name := []model.Machine{{Node: "old-0"}}, []string{"old-0"}
	for situation, c := range map[string]struct {
		remains kube.Leftovers
		opening any
		want    string
	}{
		"a node in work":             {kube.Leftovers{InProgress: inWork}, nil, "CordonWaiting Finish Unrestrain Unlock"},
		"its members were stopping":  {kube.Leftovers{InProgress: inWork, Stopping: name}, nil, "Cordon CordonWaiting Finish Unrestrain Unlock"},
		"its machine may be going":   {kube.Leftovers{InProgress: inWork, RemovalRequested: name}, nil, "CordonWaiting LeaveCordon Unrestrain Unlock"},
		"the undoing fails part-way": {kube.Leftovers{InProgress: inWork}, failure, "CordonWaiting"},
	} {
		script := answers{"FindRemains": {c.remains}, "CordonWaiting": {c.opening}}
		assert.Equal(t, "FindRemains "+c.want, callsOfTop(t, script, func(ctx workflow.Context, u *upgradeRun) error {
			return u.cleanUp(ctx)
		}), situation)
	}
}
