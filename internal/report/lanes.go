package report

import (
	"cmp"
	"slices"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// Lane is one row of the timeline.
type Lane struct {
	Name string   `json:"name"`
	Kind LaneKind `json:"kind"`
	// State is the last that was recorded, so it may be running in a run that was terminated.
	State upgrade.TaskState `json:"state,omitempty"`
	// Why says why the node was skipped or set aside.
	Why string `json:"why,omitempty"`
	// Members are the pods of the node's brokers and voters.
	Members    []string `json:"members,omitempty"`
	NewMachine string   `json:"newMachine,omitempty"`
	Steps      []Step   `json:"steps,omitempty"`
}

// LaneKind says whose steps a lane has.
type LaneKind string

// The kinds of lane.
const (
	LaneRun     LaneKind = "run"     // planning and locking
	LaneNode    LaneKind = "node"    // one node
	LaneCluster LaneKind = "cluster" // what belongs to no one node, such as a hand-back
)

// ownLane cannot be a node's name.
const ownLane = "the run"

// Step is one line of the runbook, and when it ran.
type Step struct {
	Name upgrade.Step `json:"name"`
	Span
	// Interrupted is true if it was cut short.
	Interrupted bool `json:"interrupted,omitempty"`
}

// stepOf places a node's activities in the runbook. Any other belongs to the step before it.
var stepOf = map[string]upgrade.Step{}

func init() {
	for step, names := range map[upgrade.Step][]string{
		upgrade.StepInspect:        {activities.Inspect.Name, activities.InspectWave.Name, activities.InspectRebuild.Name},
		upgrade.StepAddMachine:     {activities.AddMachine.Name, activities.AwaitMachine.Name},
		upgrade.StepCordon:         {activities.Cordon.Name, activities.CordonWaiting.Name, activities.ForceCordon.Name},
		upgrade.StepMakeRoom:       {activities.SteerNewPods.Name, activities.ScaleUp.Name, activities.AwaitSurge.Name, activities.AddSuccessors.Name, activities.AwaitSuccessors.Name, activities.ChooseTargets.Name},
		upgrade.StepDecommission:   {activities.Decommission.Name},
		upgrade.StepMove:           {activities.AwaitEmpty.Name},
		upgrade.StepTurn:           {activities.Idle.Name},
		upgrade.StepDeleteClaims:   {activities.StopMembers.Name, activities.ScaleDown.Name, activities.AwaitFenced.Name, activities.DeletePVCs.Name, activities.AwaitPVCsGone.Name},
		upgrade.StepDrain:          {activities.RecordLosses.Name, activities.Drain.Name},
		upgrade.StepStop:           {activities.AwaitStopped.Name},
		upgrade.StepUpgradeMachine: {activities.RemoveOrRebootMachine.Name, activities.OfferMachine.Name, activities.AwaitRemoval.Name, activities.AwaitRestart.Name, activities.DeleteLostPVCs.Name},
		upgrade.StepUncordon:       {activities.Uncordon.Name, activities.Postpone.Name},
		upgrade.StepWaitHealthy:    {activities.AwaitRejoin.Name, activities.ReplaceVoter.Name, activities.AwaitCatchUp.Name, activities.AwaitRebuild.Name, activities.DecommissionOldID.Name, activities.RestoreLeadership.Name, activities.UnregisterBroker.Name, activities.AwaitHealthy.Name},
		upgrade.StepReturnMachines: {activities.ChooseSurplusMachine.Name},
		upgrade.StepRecall:         {activities.Recommission.Name},
	} {
		for _, name := range names {
			stepOf[name] = step
		}
	}
}

// lanesOf has the run's own lane first, then the nodes in the plan's order, and then the rest as it came.
func lanesOf(top *board, planned upgrade.Plan, calls []*call) []Lane {
	lanes, places := []Lane{{Name: ownLane, Kind: LaneRun}}, map[string]int{}
	lane := func(name string, kind LaneKind) *Lane {
		if _, placed := places[name]; !placed {
			places[name], lanes = len(lanes), append(lanes, Lane{Name: name, Kind: kind, State: upgrade.TaskPending})
		}
		return &lanes[places[name]]
	}
	for _, node := range planned.Nodes {
		l := lane(node.Name, LaneNode)
		for _, member := range node.Members() {
			l.Members = append(l.Members, member.Pod)
		}
	}
	for _, e := range top.tasks() {
		kind := LaneNode
		if e.OfGroup {
			kind = LaneCluster
		}
		if !e.OfGroup || len(e.Task.Steps) > 0 {
			lane(e.Task.Name, kind).take(e.Task, top.span)
		}
	}
	for _, name := range planned.Skipped {
		lane(name, LaneNode).State = upgrade.TaskSkipped
	}
	if top.status != nil {
		for _, node := range top.status.Nodes {
			if l := lane(node.Name, LaneNode); node.State == upgrade.TaskSkipped {
				l.State, l.Why = node.State, node.Why // no child reports a node that the top workflow skips
			}
		}
	}
	byTask := map[string][]*call{}
	for _, c := range calls {
		if c.isOwn() {
			lanes[0].Steps = extend(lanes[0].Steps, upgrade.Step(c.summary), c)
		} else if !c.ofTop {
			byTask[c.task] = append(byTask[c.task], c)
		}
	}
	for i := range lanes {
		if lanes[i].Kind == LaneNode {
			lanes[i].fillIn(stepsOf(byTask[lanes[i].Name]))
		}
	}
	return lanes
}

func (l *Lane) take(task upgrade.Task, run Span) {
	l.State, l.Why, l.NewMachine = task.State, task.Why, cmp.Or(task.NewMachine, l.NewMachine)
	for _, record := range task.Steps {
		span := Span{From: record.StartedAt.UTC(), Until: cmp.Or(record.FinishedAt, run.Until).UTC(), Open: record.FinishedAt.IsZero()}
		l.Steps = append(l.Steps, Step{Name: record.Step, Span: span, Interrupted: record.Interrupted})
	}
	slices.SortStableFunc(l.Steps, func(a, b Step) int { return a.From.Compare(b.From) })
}

// fillIn supplies the steps that were not reported. In a large pool a node reports at most
// the one that it is at, and one that was set aside reports only its second try in full.
func (l *Lane) fillIn(steps []Step) {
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

// stepsOf reads a node's steps from its calls.
func stepsOf(calls []*call) (steps []Step) {
	var step upgrade.Step
	for _, c := range calls {
		next := stepOf[c.activity]
		switch {
		case c.activity == activities.AwaitMaxUnavailable.Name && (step == "" || step == upgrade.StepTurn) && c.round > 0:
			next = upgrade.StepTurn // as in the status, it is a step only if something is in its way
		case c.activity == activities.StopMembers.Name && keepsDisks(c):
			next = upgrade.StepStop
		case step == upgrade.StepReturnMachines && c.activity != activities.AddMachine.Name, step == upgrade.StepWaitHealthy && next == upgrade.StepMove:
			next = step
		}
		if step = cmp.Or(next, step); step != "" {
			steps = extend(steps, step, c)
		}
	}
	return steps
}

// extend adds a call to the last step, or begins another with it.
func extend(steps []Step, name upgrade.Step, c *call) []Step {
	if len(steps) == 0 || steps[len(steps)-1].Name != name {
		steps = append(steps, Step{Name: name, Span: c.Span})
	}
	last := &steps[len(steps)-1]
	// A wait for somebody else's machine is called off by node-done, and has then ended well.
	last.Until, last.Open, last.Interrupted = c.Until, c.Open, !c.Open && !c.done && c.activity != activities.AwaitRestart.Name && c.activity != activities.Idle.Name
	return steps
}

func (l Lane) span() Span {
	if len(l.Steps) == 0 {
		return Span{}
	}
	last := l.Steps[len(l.Steps)-1]
	return Span{From: l.Steps[0].From, Until: last.Until, Open: last.Open}
}

// mostLanes is the number of nodes above which those with nothing to remark on are taken together.
const mostLanes = 20

var quietStates = []upgrade.TaskState{upgrade.TaskDone, upgrade.TaskSkipped, upgrade.TaskPending}

// crowd splits the lanes into those that are shown one by one, and the rest.
func (r Report) crowd() (single, crowd []Lane) {
	blocked := map[string]bool{}
	for _, block := range r.Blocks {
		for _, episode := range block.Episodes {
			blocked[episode.Lane] = true
		}
	}
	for _, l := range r.Lanes {
		if len(r.Lanes) > mostLanes && l.Kind == LaneNode && len(l.Members) == 0 && slices.Contains(quietStates, l.State) && !blocked[l.Name] {
			crowd = append(crowd, l)
		} else {
			single = append(single, l)
		}
	}
	return single, crowd
}
