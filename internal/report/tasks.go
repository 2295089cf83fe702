package report

import (
	"cmp"
	"slices"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Lane is one row of the timeline.
type Lane struct {
	Name string   `json:"name"`
	Kind LaneKind `json:"kind"`
	// State is the last recorded state, so it can be "running" in a run that was terminated.
	State upgrade.TaskState `json:"state,omitempty"`
	// Why says why the node was skipped or set aside.
	Why string `json:"why,omitempty"`
	// Members are the pods of the node's brokers and voters.
	Members    []string `json:"members,omitempty"`
	NewMachine string   `json:"newMachine,omitempty"`
	Steps      []Step   `json:"steps,omitempty"`
}

// LaneKind says what the steps in a lane work on.
type LaneKind string

// The kinds of lane.
const (
	LaneRun     LaneKind = "run"     // planning and locking
	LaneNode    LaneKind = "node"    // one node
	LaneCluster LaneKind = "cluster" // steps that belong to no single node, such as restoring replica placement
)

// rootLane names the lane of the root workflow. The space in it keeps it from being a node's name.
const rootLane = "the run"

// Step is one step of the procedure, and the period in which it ran.
type Step struct {
	Name upgrade.Step `json:"name"`
	Span
	// Interrupted is true if the step was stopped before it had finished.
	Interrupted bool `json:"interrupted,omitempty"`
}

// stepOfActivity maps the name of an activity to the step that it belongs to. An activity that is not listed belongs to
// the same step as the call before it.
var stepOfActivity = map[string]upgrade.Step{}

func init() {
	for step, names := range map[upgrade.Step][]string{
		upgrade.StepInspect:    {activities.Inspect.Name, activities.InspectWave.Name, activities.InspectRebuild.Name},
		upgrade.StepAddMachine: {activities.AddMachine.Name, activities.AwaitMachine.Name},
		upgrade.StepCordon:     {activities.Cordon.Name, activities.CordonWaiting.Name, activities.ForceCordon.Name},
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
			activities.RemoveOrRebootMachine.Name, activities.OfferMachine.Name, activities.AwaitRemoval.Name,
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

// lanesOf returns the root workflow's lane, then the nodes in the plan's order, and then the other lanes in the order
// in which they were reported.
func lanesOf(root *rootRecord, planned upgrade.Plan, calls []*activityCall) []Lane {
	lanes, index := []Lane{{Name: rootLane, Kind: LaneRun}}, map[string]int{}
	lane := func(name string, kind LaneKind) *Lane {
		if _, found := index[name]; !found {
			index[name], lanes = len(lanes), append(lanes, Lane{Name: name, Kind: kind, State: upgrade.TaskPending})
		}
		return &lanes[index[name]]
	}
	for _, node := range planned.Nodes {
		lane(node.Name, LaneNode).Members = lists.Map(node.Members(), func(member upgrade.BrokerPlan) string { return member.Pod })
	}
	for _, update := range root.tasks() {
		kind := LaneNode
		if update.IsClusterTask {
			kind = LaneCluster
		}
		if !update.IsClusterTask || len(update.Task.Steps) > 0 {
			lane(update.Task.Name, kind).addTask(update.Task, root.span)
		}
	}
	for _, name := range planned.Skipped {
		lane(name, LaneNode).State = upgrade.TaskSkipped
	}
	if root.status != nil {
		for _, node := range root.status.Nodes {
			if l := lane(node.Name, LaneNode); node.State == upgrade.TaskSkipped {
				l.State, l.Why = node.State, node.Why // no child workflow reports on a node that the root workflow skips
			}
		}
	}
	byTask := map[string][]*activityCall{}
	for _, c := range calls {
		if c.isRootStep() {
			lanes[0].Steps = appendCall(lanes[0].Steps, upgrade.Step(c.summary), c)
		} else if !c.inRoot {
			byTask[c.task] = append(byTask[c.task], c)
		}
	}
	for i := range lanes {
		if lanes[i].Kind == LaneNode {
			lanes[i].addUnreportedSteps(stepsOf(byTask[lanes[i].Name]))
		}
	}
	return lanes
}

func (l *Lane) addTask(task upgrade.Task, run Span) {
	l.State, l.Why, l.NewMachine = task.State, task.Why, cmp.Or(task.NewMachine, l.NewMachine)
	for _, record := range task.Steps {
		span := Span{From: record.StartedAt.UTC(), Until: cmp.Or(record.FinishedAt, run.Until).UTC(), Open: record.FinishedAt.IsZero()}
		l.Steps = append(l.Steps, Step{Name: record.Step, Span: span, Interrupted: record.Interrupted})
	}
	slices.SortStableFunc(l.Steps, func(a, b Step) int { return a.From.Compare(b.From) })
}

// addUnreportedSteps adds the steps that only the activity calls show. In a large pool, a node reports at most its
// current step. A node that was set aside reports only its second attempt in full.
func (l *Lane) addUnreportedSteps(steps []Step) {
	if len(l.Steps) > 1 {
		steps = slices.DeleteFunc(steps, func(step Step) bool { return !step.From.Before(l.Steps[0].From) })
		l.Steps = append(steps, l.Steps...)
	} else if len(steps) > 0 {
		l.Steps = steps
	}
	if n := len(l.Steps); l.State == upgrade.TaskPending && n > 0 && !l.Steps[n-1].Interrupted {
		l.State = upgrade.TaskRunning
	}
}

// stepsOf derives a node's steps from its activity calls.
func stepsOf(calls []*activityCall) (steps []Step) {
	var step upgrade.Step
	for _, c := range calls {
		next := stepOfActivity[c.activity]
		switch {
		case c.activity == activities.AwaitMaxUnavailable.Name && (step == "" || step == upgrade.StepTurn) && c.round > 0:
			next = upgrade.StepTurn // as in the status, the wait counts as a step only if the node really had to wait
		case c.activity == activities.StopMembers.Name && keepsDisks(c):
			next = upgrade.StepStop
		case step == upgrade.StepReturnMachines && c.activity != activities.AddMachine.Name, step == upgrade.StepWaitHealthy && next == upgrade.StepMove:
			next = step
		}
		step = cmp.Or(next, step)
		if step != "" {
			steps = appendCall(steps, step, c)
		}
	}
	return steps
}

// appendCall extends the last step with the call. If the call belongs to a different step, it begins that step.
func appendCall(steps []Step, name upgrade.Step, c *activityCall) []Step {
	if len(steps) == 0 || steps[len(steps)-1].Name != name {
		steps = append(steps, Step{Name: name, Span: c.Span})
	}
	last := &steps[len(steps)-1]
	last.Until, last.Open = c.Until, c.Open
	// AwaitRestart and Idle are cancelled when the awaited event arrives as a signal, which is no interruption.
	last.Interrupted = !c.Open && !c.done && c.activity != activities.AwaitRestart.Name && c.activity != activities.Idle.Name
	return steps
}

func (l Lane) span() Span {
	if len(l.Steps) == 0 {
		return Span{}
	}
	last := l.Steps[len(l.Steps)-1]
	return Span{From: l.Steps[0].From, Until: last.Until, Open: last.Open}
}

// maxLanes is the number of lanes above which the uneventful nodes are collapsed into one row.
const maxLanes = 20

var uneventfulStates = []upgrade.TaskState{upgrade.TaskDone, upgrade.TaskSkipped, upgrade.TaskPending}

// splitLanes separates the lanes that get a row of their own from the lanes that are collapsed into one row.
func (r Report) splitLanes() (single, collapsed []Lane) {
	blocked := map[string]bool{}
	for _, blocker := range r.Blockers {
		for _, period := range blocker.Periods {
			blocked[period.Lane] = true
		}
	}
	for _, l := range r.Lanes {
		if len(r.Lanes) > maxLanes && l.Kind == LaneNode && len(l.Members) == 0 && slices.Contains(uneventfulStates, l.State) && !blocked[l.Name] {
			collapsed = append(collapsed, l)
		} else {
			single = append(single, l)
		}
	}
	return single, collapsed
}
