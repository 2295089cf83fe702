package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Times are in seconds here and in remaining.go, because a very slow move could overflow a time.Duration.
const (
	// maxMeasuredNodes is how many of the latest nodes are measured. It bounds the cost of an estimate in a large pool.
	maxMeasuredNodes = 100
	// A measurement counts for at most outlierFactor times the median, plus outlierMargin. The excess is usually a wait
	// that was not reported as a blocker, such as the time for which no worker was running.
	outlierFactor, outlierMargin = 2, 60
	// maxInspection limits the time of an inspection, whose record also covers the wait for a window or a resume.
	maxInspection = 5
	// Less copying than minCopyTime is mostly the cost of starting and polling, and shows only a lower bound on the rate.
	minCopyTime = 30
	// brokerStartTime is assumed until a broker has started.
	brokerStartTime = 30
)

// measurements has what an upgrade has measured so far, and predicts from that.
type measurements struct {
	*Work
	// steps has the times of the finished steps, without their waits and their copying.
	steps map[stepKey][]sample
	// copies has the copying of each group, in which the latest move may be unfinished.
	copies map[int][]sample
	// assumed is set once a prediction has used the plan's copy rate or machine time.
	assumed     bool
	predictions map[stepKey]float64
}

// stepKey identifies the runs of a step that should take the same time. With a nil kind it covers all kinds of node,
// unless ofCluster is set.
type stepKey struct {
	step      upgrade.Step
	kind      *nodeKind
	ofCluster bool
	// surge is set if the step adds surge brokers.
	surge bool
}

// sample is the time that some amount of work took. For a step the amount is usually 1, and for a move it is in bytes.
type sample struct {
	amount, seconds float64
	// disturbed is true if the work was blocked or paused. That wait is left out of seconds, but not exactly, because a
	// blocker is reported only after a grace period.
	disturbed bool
}

func (w wave) keyOf(step upgrade.Step, kind *nodeKind) stepKey {
	return stepKey{step: step, kind: kind, ofCluster: w.nodes == 0, surge: w.surge && step == upgrade.StepMakeRoom}
}

func measure(work *Work, waves []wave) *measurements {
	m := &measurements{Work: work, steps: map[stepKey][]sample{}, copies: map[int][]sample{}, predictions: map[stepKey]float64{}}
	finishedNodes := 0
	for i, wave := range slices.Backward(waves) {
		if wave.nodes == 0 && i > 0 {
			m.addSteps(wave, nil, wave.task)
			m.addCopy(waves[i-1].group, float64(wave.bytesPerBroker), wave.task, wave.shareRestored())
		}
		for _, node := range slices.Backward(wave.members) {
			if node.logged == nil || finishedNodes == maxMeasuredNodes {
				continue
			}
			task := node.logged.Task
			m.addSteps(wave, node.nodeKind, task)
			if slices.ContainsFunc(task.Steps, func(record upgrade.StepRecord) bool { return record.Step == node.copyStep }) {
				m.addCopy(wave.group, wave.copySize(node.plannedNode), task, node.shareCopied())
			}
			if task.State == upgrade.TaskDone && len(task.Steps) > 0 {
				finishedNodes++
			}
		}
	}
	return m
}

func (m *measurements) addSteps(wave wave, kind *nodeKind, task upgrade.Task) {
	for _, record := range task.Steps {
		if record.FinishedAt.IsZero() || record.Interrupted {
			continue
		}
		took := sample{amount: wave.repeats(record.Step), seconds: workTime(record, record.FinishedAt), disturbed: record.Waited > 0}
		if record.Step == upgrade.StepInspect {
			took.seconds = min(took.seconds, maxInspection)
		}
		key := wave.keyOf(record.Step, kind)
		m.steps[key] = append(m.steps[key], took)
		if key.kind = nil; kind != nil {
			m.steps[key] = append(m.steps[key], took)
		}
	}
}

// workTime returns the time that a step has worked until a given moment, without its waits and its finished moves.
func workTime(record upgrade.StepRecord, until time.Time) float64 {
	return max(0, (until.Sub(record.StartedAt) - time.Duration(record.Waited+record.Copying)).Seconds())
}

// addCopy records that a task has copied the given share of size. The size is the plan's figure, so that an error in
// the plan's sizes cancels out when the same figures are used to predict.
func (m *measurements) addCopy(group int, size float64, task upgrade.Task, share float64) {
	took := sample{amount: size * share}
	for _, record := range task.Steps {
		took.seconds += time.Duration(record.Copying - record.RampUp).Seconds()
		took.disturbed = took.disturbed || record.Waited > 0 && record.Copying > 0
	}
	if move := task.Progress; move != nil {
		if move.AdvancedAt.Equal(move.StartedAt) && took.seconds == 0 {
			return // the move has been read only once, so it has no rate
		}
		waited := lastStep(task).Waited
		took.seconds += max(0, (move.AdvancedAt.Sub(move.StartedAt) - time.Duration(waited)).Seconds())
		took.disturbed = took.disturbed || waited > 0
	}
	if took.amount > 0 {
		m.copies[group] = append(m.copies[group], took)
	}
}

// total adds up the samples. It prefers undisturbed samples, and limits the outliers.
func total(samples []sample) (sum sample) {
	if undisturbed := lists.Filter(samples, func(s sample) bool { return !s.disturbed }); 2*len(undisturbed) >= len(samples) {
		samples = undisturbed
	}
	samples = slices.SortedFunc(slices.Values(samples), func(a, b sample) int { return cmp.Compare(a.pace(), b.pace()) })
	for _, s := range samples {
		sum.amount += s.amount
	}
	// The median is weighted by the amounts, so that a move which has only just begun does not decide it.
	var medianPace, below float64
	for _, s := range samples {
		if below < sum.amount/2 {
			medianPace, below = s.pace(), below+s.amount
		}
		sum.seconds += min(s.seconds, outlierFactor*medianPace*s.amount+outlierMargin)
	}
	return sum
}

func (s sample) pace() float64 { return s.seconds / s.amount }

// copyTime predicts how long a broker of the group needs to receive the given bytes.
func (m *measurements) copyTime(group int, bytes float64) float64 {
	if bytes <= 0 {
		return 0
	}
	samples := m.copies[group]
	for other := group - 1; len(samples) == 0 && other > withoutMembers; other-- {
		samples = m.copies[other]
	}
	sum, assumedPace := total(samples), 1/float64(m.copyRate)
	if sum.amount == 0 {
		m.assumed = true
		return bytes * assumedPace
	}
	pace := sum.pace()
	if beyond := bytes - 4*sum.amount; sum.seconds < minCopyTime && beyond > 0 {
		m.assumed = true
		return (bytes-beyond)*pace + beyond*min(pace, assumedPace)
	}
	return bytes * pace
}

// measured returns the mean time of a step on nodes of the same kind, or else on any nodes.
func (m *measurements) measured(key stepKey) (seconds float64, found bool) {
	if len(m.steps[key]) == 0 {
		key.kind = nil
	}
	sum := total(m.steps[key])
	return sum.seconds / max(1, sum.amount), sum.amount > 0
}

// stepTime predicts the time of a step, without its copying.
func (m *measurements) stepTime(key stepKey) float64 {
	seconds, found := m.predictions[key]
	if !found {
		if seconds, found = m.measured(key); !found {
			seconds = m.inferStepTime(key)
		}
		m.predictions[key] = seconds
	}
	return seconds
}

// inferStepTime predicts a step that has not run yet. It goes by the steps that do similar work, or else by the plan.
func (m *measurements) inferStepTime(key stepKey) float64 {
	sumOf := func(steps ...upgrade.Step) (sum float64) {
		for _, step := range steps {
			seconds, _ := m.measured(stepKey{step: step})
			sum += seconds
		}
		return sum
	}
	switch key.step {
	case upgrade.StepAddMachine, upgrade.StepUpgradeMachine:
		if key.step == upgrade.StepUpgradeMachine && slices.Contains(key.kind.steps, upgrade.StepAddMachine) {
			return 0 // the plan's time for a machine is counted where the machine is added
		}
		m.assumed = true
		return m.machineTime.Seconds()
	case upgrade.StepWaitHealthy:
		return brokerStartTime + m.settle.Seconds()
	case upgrade.StepMakeRoom:
		if key.surge {
			return max(0, m.stepTime(stepKey{step: upgrade.StepWaitHealthy})-m.settle.Seconds())
		}
		return sumOf(upgrade.StepCordon, upgrade.StepDecommission)
	case upgrade.StepHandBack:
		return sumOf(upgrade.StepDecommission, upgrade.StepMove)
	case upgrade.StepRemoveSurge:
		return sumOf(upgrade.StepDecommission, upgrade.StepDeleteClaims)
	case upgrade.StepReturnMachines:
		if slices.ContainsFunc(m.nodes, func(node *plannedNode) bool { return slices.Contains(node.steps, upgrade.StepAddMachine) }) {
			return sumOf(upgrade.StepCordon, upgrade.StepDrain, upgrade.StepUpgradeMachine)
		}
		// Under the lazy strategy, a node's machine is removed and its replacement is added in the same step.
		return max(0, sumOf(upgrade.StepCordon, upgrade.StepDrain, upgrade.StepUpgradeMachine)-sumOf(upgrade.StepAddMachine))
	default:
		return 0
	}
}
