package report

import (
	"cmp"
	"slices"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// TaskRecord is one row of the timeline. It records a task: the work on one node, the work on one cluster, or the root
// workflow's own work. It is unrelated to Temporal's workflow tasks and activity tasks.
type TaskRecord struct {
	Name string   `json:"name"`
	Kind TaskKind `json:"kind"`
	// State is the last recorded state, so it can be "running" in a run that was terminated.
	State upgrade.TaskState `json:"state,omitempty"`
	// Why says why the node was skipped or set aside.
	Why string `json:"why,omitempty"`
	// Members are the pods of the node's brokers and voters.
	Members    []string `json:"members,omitempty"`
	NewMachine string   `json:"newMachine,omitempty"`
	Steps      []Step   `json:"steps,omitempty"`
}

// TaskKind says what a task works on.
type TaskKind string

// The kinds of task.
const (
	KindRun     TaskKind = "run"     // the root workflow's own steps, such as planning and locking
	KindNode    TaskKind = "node"    // one node
	KindCluster TaskKind = "cluster" // steps that belong to no single node, such as restoring replica placement
)

// rootTaskName is the name of the root workflow's task. No node can have this name, because it contains a space.
const rootTaskName = "the run"

// Step is one step of a task, such as draining the node, and the period in which the step ran.
type Step struct {
	Name upgrade.Step `json:"name"`
	Span
	// Interrupted is true if the step was stopped before it had finished.
	Interrupted bool `json:"interrupted,omitempty"`
}

// stepOfActivity maps the name of an activity to the step that it belongs to. A call of an unlisted activity counts as
// part of the step that is already in progress.
var stepOfActivity = map[string]upgrade.Step{}

func init() {
	for step, names := range map[upgrade.Step][]string{
		upgrade.StepInspect:    {activities.Inspect.Name, activities.InspectWave.Name, activities.InspectRebuild.Name},
		upgrade.StepAddMachine: {activities.AddMachine.Name, activities.AwaitMachine.Name},
		upgrade.StepCordon:     {activities.Cordon.Name, activities.SetEarlyCordon.Name, activities.ForceCordon.Name},
		upgrade.StepMakeRoom: {
			activities.SteerNewPods.Name, activities.ScaleUp.Name, activities.AwaitSurge.Name,
			activities.AddSuccessors.Name, activities.AwaitSuccessors.Name, activities.ChooseTargets.Name,
		},
		upgrade.StepDecommission: {activities.Decommission.Name},
		upgrade.StepMove:         {activities.AwaitEmpty.Name},
		upgrade.StepTurn:         {activities.Idle.Name},
		upgrade.StepDeleteClaims: {
			activities.StopMembers.Name, activities.ScaleDown.Name, activities.AwaitFenced.Name, activities.DeletePVCs.Name, activities.AwaitPVCsGone.Name,
		},
		upgrade.StepDrain: {activities.RecordLosses.Name, activities.Drain.Name},
		upgrade.StepStop:  {activities.AwaitStopped.Name},
		upgrade.StepUpgradeMachine: {
			activities.RemoveOrRebootMachine.Name, activities.HandOverMachine.Name, activities.AwaitRemoval.Name,
			activities.AwaitRestart.Name, activities.DeleteLostPVCs.Name,
		},
		upgrade.StepUncordon: {activities.Uncordon.Name, activities.Postpone.Name},
		upgrade.StepWaitHealthy: {
			activities.AwaitRejoin.Name, activities.ReplaceVoter.Name, activities.AwaitCatchUp.Name, activities.AwaitRebuild.Name,
			activities.DecommissionOldID.Name, activities.RestoreLeadership.Name, activities.UnregisterBroker.Name, activities.AwaitHealthy.Name,
		},
		upgrade.StepReturnMachines: {activities.ChooseSurplusMachine.Name},
		upgrade.StepRecall:         {activities.Recommission.Name},
	} {
		for _, name := range names {
			stepOfActivity[name] = step
		}
	}
}

// tasksOf returns the root workflow's task, then the nodes' tasks in the plan's order, and then the other tasks in the
// order in which they were reported.
func tasksOf(root *rootRecord, planned upgrade.Plan, calls []*activityCall) []TaskRecord {
	tasks, index := []TaskRecord{{Name: rootTaskName, Kind: KindRun}}, map[string]int{}
	findOrAdd := func(name string, kind TaskKind) *TaskRecord {
		if _, found := index[name]; !found {
			index[name], tasks = len(tasks), append(tasks, TaskRecord{Name: name, Kind: kind, State: upgrade.TaskPending})
		}
		return &tasks[index[name]]
	}
	for _, node := range planned.Nodes {
		findOrAdd(node.Name, KindNode).Members = lists.Map(node.Members(), func(member upgrade.BrokerPlan) string { return member.Pod })
	}
	for _, update := range root.latestUpdates() {
		kind := KindNode
		if update.IsClusterTask {
			kind = KindCluster
		}
		if !update.IsClusterTask || len(update.Task.Steps) > 0 {
			findOrAdd(update.Task.Name, kind).addReportedState(update.Task, root.span)
		}
	}
	for _, name := range planned.Skipped {
		findOrAdd(name, KindNode).State = upgrade.TaskSkipped
	}
	if root.status != nil {
		for _, node := range root.status.Nodes {
			if task := findOrAdd(node.Name, KindNode); node.State == upgrade.TaskSkipped {
				task.State, task.Why = node.State, node.Why // only the final status shows a node that the root workflow skipped
			}
		}
	}
	byTask := map[string][]*activityCall{}
	for _, c := range calls {
		if c.isRootStep() {
			tasks[0].Steps = appendCall(tasks[0].Steps, upgrade.Step(c.summary), c)
		} else if !c.isInRootWorkflow {
			byTask[c.task] = append(byTask[c.task], c)
		}
	}
	for i := range tasks {
		if tasks[i].Kind == KindNode {
			tasks[i].addUnreportedSteps(stepsOf(byTask[tasks[i].Name]))
		}
	}
	return tasks
}

func (task *TaskRecord) addReportedState(reported upgrade.Task, runSpan Span) {
	task.State, task.Why, task.NewMachine = reported.State, reported.Why, cmp.Or(reported.NewMachine, task.NewMachine)
	for _, record := range reported.Steps {
		span := Span{From: record.StartedAt.UTC(), Until: cmp.Or(record.FinishedAt, runSpan.Until).UTC(), Open: record.FinishedAt.IsZero()}
		task.Steps = append(task.Steps, Step{Name: record.Step, Span: span, Interrupted: record.Interrupted})
	}
	slices.SortStableFunc(task.Steps, func(a, b Step) int { return a.From.Compare(b.From) })
}

// addUnreportedSteps takes the steps that were derived from a node's activity calls, and adds those that the child
// workflows did not report. Their reports are incomplete in two cases:
// - In an upgrade of many nodes, a report has at most the node's current step.
// - If a node was set aside and tried again, the reports have all the steps of only the second attempt.
func (task *TaskRecord) addUnreportedSteps(steps []Step) {
	if len(task.Steps) > 1 {
		steps = slices.DeleteFunc(steps, func(step Step) bool { return !step.From.Before(task.Steps[0].From) })
		task.Steps = append(steps, task.Steps...)
	} else if len(steps) > 0 {
		task.Steps = steps
	}
	if n := len(task.Steps); task.State == upgrade.TaskPending && n > 0 && !task.Steps[n-1].Interrupted {
		task.State = upgrade.TaskRunning
	}
}

// stepsOf derives a node's steps from its activity calls.
func stepsOf(calls []*activityCall) (steps []Step) {
	var step upgrade.Step
	for _, c := range calls {
		next := stepOfActivity[c.activity]
		switch {
		case c.activity == activities.AwaitMaxUnavailable.Name && (step == "" || step == upgrade.StepTurn) && c.earlierCalls > 0:
			next = upgrade.StepTurn // as in the status, waiting under maxUnavailable is a step only if the first call had to wait
		case c.activity == activities.StopMembers.Name && stopKeepsDisks(c):
			next = upgrade.StepStop
		case step == upgrade.StepReturnMachines && c.activity != activities.AddMachine.Name,
			step == upgrade.StepWaitHealthy && next == upgrade.StepMove:
			next = step
		}
		step = cmp.Or(next, step)
		if step != "" {
			steps = appendCall(steps, step, c)
		}
	}
	return steps
}

// appendCall adds an activity call to the steps. It extends the last step if that step has the given name, and
// otherwise appends a new step.
func appendCall(steps []Step, name upgrade.Step, c *activityCall) []Step {
	if len(steps) == 0 || steps[len(steps)-1].Name != name {
		steps = append(steps, Step{Name: name, Span: c.Span})
	}
	last := &steps[len(steps)-1]
	last.Until, last.Open = c.Until, c.Open
	// A call that ended without finishing was interrupted. AwaitRestart and Idle are exceptions, because the workflow
	// cancels them in the normal course, when a signal reports the event that they wait for.
	last.Interrupted = !c.Open && !c.done && c.activity != activities.AwaitRestart.Name && c.activity != activities.Idle.Name
	return steps
}

func (task TaskRecord) span() Span {
	if len(task.Steps) == 0 {
		return Span{}
	}
	last := task.Steps[len(task.Steps)-1]
	return Span{From: task.Steps[0].From, Until: last.Until, Open: last.Open}
}

// maxRows limits two lists. With more tasks than this, the uneventful nodes without brokers are collapsed into one row.
// With more machines than this, only the machines that lack a proof or a result are listed in full.
const maxRows = 20

var uneventfulStates = []upgrade.TaskState{upgrade.TaskDone, upgrade.TaskSkipped, upgrade.TaskPending}

// splitCollapsedTasks separates the tasks that get a row of their own from the tasks that are collapsed into one row.
func (r Report) splitCollapsedTasks() (withOwnRow, collapsed []TaskRecord) {
	blocked := map[string]bool{}
	for _, blocker := range r.Blockers {
		for _, period := range blocker.Periods {
			blocked[period.Task] = true
		}
	}
	for _, task := range r.Tasks {
		isNodeWithoutBrokers := task.Kind == KindNode && len(task.Members) == 0
		if len(r.Tasks) > maxRows && isNodeWithoutBrokers && slices.Contains(uneventfulStates, task.State) && !blocked[task.Name] {
			collapsed = append(collapsed, task)
		} else {
			withOwnRow = append(withOwnRow, task)
		}
	}
	return withOwnRow, collapsed
}
