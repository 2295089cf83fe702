package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

func TestAGhostIsRecommissionedIfItsRemovalDoesNotFinish(t *testing.T) {
	returned, blocked := activities.GhostVerdict{Returned: true}, upgrade.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonIdentity}}}
	for name, c := range map[string]struct {
		script answers
		want   string
	}{
		"the ghost stays down":               {nil, "DecommissionGhost ForgetGhost"},
		"it is back at once":                 {answers{"DecommissionGhost": {returned}}, "DecommissionGhost RecallGhost"},
		"it is back while it empties":        {answers{"ForgetGhost": {returned}}, "DecommissionGhost ForgetGhost RecallGhost"},
		"the decommission fails":             {answers{"DecommissionGhost": {failure}}, "DecommissionGhost RecallGhost"},
		"it fails while it is blocked":       {answers{"DecommissionGhost": {blocked, failure}}, "DecommissionGhost DecommissionGhost"},
		"it fails after an unanswered write": {answers{"DecommissionGhost": {unansweredWrite, failure}}, "DecommissionGhost DecommissionGhost Outwait RecallGhost"},
	} {
		assert.Equal(t, c.want, callsOf(t, c.script, func(ctx workflow.Context, task *task) error {
			_ = task.removeGhost(ctx, activities.GhostRecommission{})
			return nil
		}), name)
	}
}

func TestNoGhostIsRemovedWithoutTheLock(t *testing.T) {
	one, failureWithUnansweredWrite := []upgrade.Ghost{{ID: 1}}, temporal.NewNonRetryableApplicationError("no", upgrade.ErrorInProgress, nil, unansweredWrite)
	for name, c := range map[string]struct {
		sharesLock bool
		script     answers
		want       string
	}{
		"the removal gets the lock":    {false, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}}, "FindGhosts Lock DecommissionGhost ForgetGhost Unlock"},
		"another upgrade has the lock": {false, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}, "Lock": {failure}}, "FindGhosts Lock Unlock"},
		"a lock write is in flight":    {false, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}, "Lock": {failureWithUnansweredWrite}}, "FindGhosts Lock Outwait Unlock"},
		"its parent has the lock":      {true, answers{"FindGhosts": {activities.GhostList{Ghosts: one, HasLock: true}}}, "FindGhosts DecommissionGhost ForgetGhost"},
		"its parent has another lock":  {true, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}}, "FindGhosts"},
	} {
		assert.Equal(t, c.want, callsOfTop(t, c.script, func(ctx workflow.Context, top *topWorkflow) error {
			return top.removeGhosts(ctx, c.sharesLock, nil)
		}), name)
	}
}
