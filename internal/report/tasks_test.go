package report

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func namesOf(steps []Step) (names []upgrade.Step) {
	for _, step := range steps {
		names = append(names, step.Name)
	}
	return names
}

func TestEveryNodeOfALargePoolHasItsStepsAndItsProof(t *testing.T) {
	r := openRecording(t, "plain-pool")
	status, report := r.lastStatus(), r.report()
	require.Greater(t, len(status.Nodes), upgrade.LargePool)
	require.Empty(t, status.Nodes[0].Steps, "the status has dropped them")
	for _, node := range status.Nodes {
		assert.Subset(t, namesOf(taskOf(t, report, node.Name).Steps), []upgrade.Step{upgrade.StepInspect, upgrade.StepCordon, upgrade.StepDrain, upgrade.StepUpgradeMachine}, node.Name)
	}
	assert.Equal(t, lossCounts{tookEffect: len(status.Nodes)}, countLosses(report.Machines))
}

// A small pool has both the reported steps and the activity calls, so it can verify the derivation that a large pool
// relies on.
func TestStepsDerivedFromCallsMatchTheReportedSteps(t *testing.T) {
	for _, kind := range []string{"move-with-surge", "keep", "external"} {
		r := openRecording(t, kind)
		calls := readActivityCalls(r.collect(), &decoder{}, midnight)
		for _, node := range r.lastStatus().Nodes {
			var reported []upgrade.Step
			for _, step := range node.Steps {
				reported = append(reported, step.Step)
			}
			read := namesOf(stepsOf(slices.DeleteFunc(slices.Clone(calls), func(c *activityCall) bool { return c.task != node.Name })))
			// The group's workflow inspects a whole wave at once and assigns the turns, so these two steps have no
			// calls of the node.
			ofTheGroup := func(step upgrade.Step) bool { return step == upgrade.StepInspect || step == upgrade.StepTurn }
			assert.Equal(t, slices.DeleteFunc(reported, ofTheGroup), slices.DeleteFunc(read, ofTheGroup), "%s %s", kind, node.Name)
		}
	}
}

func TestStepsLieWithinTheRunAndInOrder(t *testing.T) {
	forEachRun(t, func(t *testing.T, r recording) {
		report := r.report()
		for _, task := range report.Tasks {
			assert.True(t, slices.IsSortedFunc(task.Steps, func(a, b Step) int { return a.From.Compare(b.From) }), task.Name)
			for _, step := range task.Steps {
				assert.WithinRange(t, step.From, report.From, report.Until, "%s %s", task.Name, step.Name)
				assert.False(t, step.Open && report.Outcome.Ended(), "%s %s", task.Name, step.Name)
			}
		}
	})
}
