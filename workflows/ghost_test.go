package workflows

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

func TestWhatFollowsEachAnswerAboutAGhost(t *testing.T) {
	returned, blocked := activities.GhostVerdict{Returned: true}, upgrade.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonIdentity}}}
	for name, c := range map[string]struct {
		script answers
		want   string
	}{
		"it stays away":                {nil, "DecommissionGhost ForgetGhost"},
		"it is back at once":           {answers{"DecommissionGhost": {returned}}, "DecommissionGhost RecallGhost"},
		"it is back while it empties":  {answers{"ForgetGhost": {returned}}, "DecommissionGhost ForgetGhost RecallGhost"},
		"its removal is cut short":     {answers{"DecommissionGhost": {failure}}, "DecommissionGhost RecallGhost"},
		"cut short before it is begun": {answers{"DecommissionGhost": {blocked, failure}}, "DecommissionGhost DecommissionGhost"},
		"it may have been begun":       {answers{"DecommissionGhost": {unansweredWrite, failure}}, "DecommissionGhost DecommissionGhost Outwait RecallGhost"},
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
		shared bool
		script answers
		want   string
	}{
		"it gets the lock":          {false, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}}, "FindGhosts Lock DecommissionGhost ForgetGhost Unlock"},
		"a rival has it":            {false, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}, "Lock": {failure}}, "FindGhosts Lock Unlock"},
		"a try is still on its way": {false, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}, "Lock": {failureWithUnansweredWrite}}, "FindGhosts Lock Outwait Unlock"},
		"its upgrade has it":        {true, answers{"FindGhosts": {activities.GhostList{Ghosts: one, Held: true}}}, "FindGhosts DecommissionGhost ForgetGhost"},
		"its upgrade has another":   {true, answers{"FindGhosts": {activities.GhostList{Ghosts: one}}}, "FindGhosts"},
	} {
		assert.Equal(t, c.want, callsOfTop(t, c.script, func(ctx workflow.Context, u *upgradeRun) error {
			return u.removeGhosts(ctx, c.shared, nil)
		}), name)
	}
}
