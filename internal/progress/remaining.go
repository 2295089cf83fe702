package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/decant/decant/upgrade"
)

// Estimate is the time that a whole upgrade still needs. Its fields mean the same as those of upgrade.Status.
type Estimate struct {
	TimeRemaining *upgrade.Duration `json:"timeRemaining,omitempty"`
	Assumed       bool              `json:"assumed,omitempty"`
}

// LiveTasks is the argument of upgrade.QueryTimeRemaining: the running tasks with their latest heartbeats, and the time
// at which those were read. A workflow knows neither between two events.
type LiveTasks struct {
	Tasks []upgrade.Task `json:"tasks"`
	At    time.Time      `json:"at"`
}

// LiveTasksOf takes from a status only what the estimate reads, to keep the query small.
func LiveTasksOf(status upgrade.Status, now time.Time) LiveTasks {
	live := LiveTasks{At: now}
	for _, t := range slices.Concat(status.Nodes, status.Clusters) {
		if t.State == upgrade.TaskRunning {
			t = upgrade.Task{Name: t.Name, State: t.State, Members: t.Members, Steps: t.Steps, Ahead: t.Ahead, Wait: upgrade.Wait{Progress: t.Progress}}
			live.Tasks = append(live.Tasks, t)
		}
	}
	return live
}

// Remaining estimates the time that the upgrade still needs. It plays the rest of the plan's waves through with the step
// times and the copy rate that the log shows. A nil Work has no estimate.
func (w *Work) Remaining(log Log, now time.Time) Estimate {
	if w == nil {
		return Estimate{}
	}
	waves := w.fill(log)
	m := measure(w, waves)
	// The waves that are in progress run at the same time. The others run one after another.
	var inProgress, later float64
	for i, wave := range waves {
		switch {
		case wave.nodes == 0 && i > 0:
			later += m.restoreTime(wave, waves[i-1].group, now)
		case slices.ContainsFunc(wave.members, waveNode.isRunning):
			inProgress = max(inProgress, m.waveTime(wave, now))
		default:
			later += m.waveTime(wave, now)
		}
		if last := len(wave.members) - 1; wave.overlapsNext && last >= 0 && wave.members[last].logged == nil {
			later -= min(m.nodeTime(wave, wave.members[last], now).outOfService, m.waveTime(waves[i+1], now))
		}
	}
	return Estimate{TimeRemaining: new(rounded(inProgress + later)), Assumed: m.assumed}
}

// rounded drops the digits that an estimate cannot have, so that the status does not change with every reading.
func rounded(seconds float64) upgrade.Duration {
	exact, unit := time.Duration(min(seconds, MaxSeconds)*float64(time.Second)), time.Second
	for _, larger := range []time.Duration{10 * time.Second, time.Minute, 10 * time.Minute} {
		if exact >= 20*larger {
			unit = larger
		}
	}
	return upgrade.Duration(max(time.Second, exact.Round(unit)))
}

func (n waveNode) isRunning() bool { return n.logged != nil && n.logged.State == upgrade.TaskRunning }

// nodeTime is the time that a node still needs. It is in service for the first part, and out of service for the second.
type nodeTime struct{ inService, outOfService float64 }

// waveTime predicts the rest of a wave. All its nodes are prepared and emptied at the same time, but only atOnce of them
// are out of service together.
func (m *measurements) waveTime(wave wave, now time.Time) float64 {
	var times []nodeTime
	for _, node := range wave.members {
		if left := m.nodeTime(wave, node, now); left != (nodeTime{}) {
			times = append(times, left)
		}
	}
	// The nodes that are out of service already have the least left to do, so they come first.
	slices.SortFunc(times, func(a, b nodeTime) int {
		return cmp.Or(cmp.Compare(a.inService, b.inService), cmp.Compare(a.outOfService, b.outOfService))
	})
	freeAt := make([]float64, wave.atOnce)
	for i, left := range times {
		freeAt[i%wave.atOnce] = max(freeAt[i%wave.atOnce], left.inService) + left.outOfService
	}
	return slices.Max(freeAt)
}

// inServiceSteps are the steps that a node with members takes before it counts against maxUnavailable.
var inServiceSteps = []upgrade.Step{
	upgrade.StepInspect, upgrade.StepAddMachine, upgrade.StepCordon, upgrade.StepMakeRoom, upgrade.StepDecommission, upgrade.StepMove,
}

func (m *measurements) nodeTime(wave wave, node waveNode, now time.Time) (left nodeTime) {
	add := func(step upgrade.Step, seconds float64) {
		if wave.group != withoutMembers && slices.Contains(inServiceSteps, step) {
			left.inService += seconds
		} else {
			left.outOfService += seconds
		}
	}
	stepTime := func(step upgrade.Step) float64 {
		return wave.repeats(step) * m.stepTime(wave.keyOf(step, node.nodeKind))
	}
	copyTime := func(share float64) float64 { return m.copyTime(wave.group, share*wave.copySize(node.plannedNode)) }
	for _, step := range node.stepsAhead(wave) {
		add(step, stepTime(step))
		if step == node.copyStep {
			add(step, copyTime(1))
		}
	}
	if !node.isRunning() {
		return left
	}
	task := node.logged.Task
	if step := task.Current(); step != "" && step != upgrade.StepTurn {
		add(step, restOfStep(task, stepTime(step), now))
		if step == node.copyStep || task.Progress != nil {
			add(step, restOfMove(task.Progress, copyTime(1-node.shareCopied())))
		}
	}
	return left
}

// stepsAhead returns the node's steps that have not begun.
func (n waveNode) stepsAhead(wave wave) []upgrade.Step {
	after := func(step upgrade.Step) []upgrade.Step { return n.steps[slices.Index(n.steps, step)+1:] }
	switch {
	case n.logged == nil && wave.machineWaits > 0 && !slices.Contains(n.steps, upgrade.StepAddMachine):
		return append([]upgrade.Step{upgrade.StepAddMachine}, n.steps...)
	case n.logged == nil:
		return n.steps
	case n.logged.State == upgrade.TaskSetAside:
		return n.steps[max(0, slices.Index(n.steps, upgrade.StepDrain)):]
	case !n.isRunning():
		return nil
	case len(n.logged.Ahead) > 0:
		return n.logged.Ahead
	}
	// A node in a large pool reports only its current step.
	step := lastStep(n.logged.Task).Step
	if step == upgrade.StepTurn && n.group != withoutMembers {
		return slices.DeleteFunc(slices.Clone(n.steps), func(step upgrade.Step) bool { return slices.Contains(inServiceSteps, step) })
	}
	return after(step)
}

// restOfStep returns what is left of the predicted time of a task's current step, apart from its copying.
func restOfStep(task upgrade.Task, predicted float64, now time.Time) float64 {
	if task.Progress != nil {
		now = task.Progress.StartedAt
	}
	return max(0, predicted-workTime(lastStep(task), now))
}

// restOfMove weighs a prediction from the upgrade's average rate against the move's own estimate from its recent rate.
// The recent rate says little at first, because a move starts gently, so its weight grows as the move advances.
func restOfMove(move *upgrade.Progress, predicted float64) float64 {
	if move == nil || move.TimeRemaining == nil {
		return predicted
	}
	weight := float64(move.Percent()) / 100
	return (1-weight)*predicted + weight*time.Duration(*move.TimeRemaining).Seconds()
}

// shareCopied returns how much of a node's copying is done, from 0 to 1. The node must have begun its copyStep.
func (n waveNode) shareCopied() float64 {
	switch move := n.logged.Progress; {
	case move != nil && move.BytesTotal > 0:
		// A move that is smaller than its broker had begun before it was first measured.
		return 1 - float64(move.BytesLeft)/float64(max(move.BytesTotal, move.BytesLeft, n.bytes))
	case move != nil:
		return float64(move.Percent()) / 100
	case n.logged.Current() == n.copyStep && lastStep(n.logged.Task).Copying == 0:
		return 0
	}
	return 1
}

// shareRestored returns how much of the copying of a wave with no nodes is done, from 0 to 1. That copying may consist
// of several moves.
func (w wave) shareRestored() float64 {
	var copied, left upgrade.Bytes
	for _, record := range w.task.Steps {
		copied += record.Copied
	}
	step, move := lastStep(w.task).Step, w.task.Progress
	switch {
	case w.passed || move == nil && (step == upgrade.StepReturnMachines || step == upgrade.StepWaitHealthy):
		return 1
	case move != nil && move.BytesTotal == 0:
		return float64(move.Percent()) / 100
	case move != nil:
		copied, left = copied+max(0, move.BytesTotal-move.BytesLeft), move.BytesLeft
	}
	return float64(copied) / float64(max(1, w.bytes, copied+left))
}

// restoreTime predicts the rest of a wave with no nodes.
func (m *measurements) restoreTime(wave wave, group int, now time.Time) float64 {
	current := wave.task.Current()
	if wave.passed || current == "" && lastStep(wave.task).Step == upgrade.StepWaitHealthy {
		return 0
	}
	runs := map[upgrade.Step]int{upgrade.StepHandBack: wave.clusters, upgrade.StepWaitHealthy: 1}
	if wave.surge {
		runs[upgrade.StepRemoveSurge] = wave.clusters
	}
	if wave.surgeMachines {
		runs[upgrade.StepReturnMachines] = 1
	}
	for _, record := range wave.task.Steps {
		runs[record.Step]--
	}
	predict := func(step upgrade.Step) float64 {
		switch {
		case step != upgrade.StepWaitHealthy:
			return m.stepTime(wave.keyOf(step, nil))
		case wave.endsCanary:
			return m.settle.Seconds()
		}
		return 0
	}
	var seconds float64
	for i, step := range restoreSteps {
		// The first two steps alternate, once for each cluster.
		if reached := slices.Index(restoreSteps, current); reached < 2 || i > reached {
			seconds += float64(max(0, runs[step])) * predict(step)
		}
	}
	if current != "" {
		seconds += restOfStep(wave.task, predict(current), now)
	}
	// The running move's own estimate covers only that move's part of what is left to copy.
	copying, move := m.copyTime(group, float64(wave.bytesPerBroker)*(1-wave.shareRestored())), wave.task.Progress
	part := 1.0
	if left := float64(wave.bytes) * (1 - wave.shareRestored()); move != nil && move.BytesTotal > 0 && left > float64(move.BytesLeft) {
		part = float64(move.BytesLeft) / left
	}
	return seconds + restOfMove(move, part*copying) + (1-part)*copying
}
