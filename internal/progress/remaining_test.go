package progress

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

var brokerSteps = []upgrade.Step{upgrade.StepAddMachine, upgrade.StepMove, upgrade.StepUpgradeMachine, upgrade.StepWaitHealthy}

// testRun is a plan and the log of its run. The plan assumes 100 bytes a second and 20 s for a machine, with no settle.
type testRun struct {
	decision model.Decision
	log      Log
	now      int
}

func newTestRun() *testRun {
	return &testRun{decision: model.Decision{Plan: upgrade.Plan{AssumedCopyRate: 100, AssumedMachineTime: seconds(20)}}}
}

// addGroup plans one wave for each size. The nodes are named after the group, as in a0 and a1.
func (r *testRun) addGroup(name string, sizes ...upgrade.Bytes) *testRun {
	plan, group := &r.decision.Plan, model.Group{}
	for i, size := range sizes {
		node := upgrade.NodePlan{Name: fmt.Sprint(name, i), Steps: brokerSteps, Broker: &upgrade.BrokerPlan{Cluster: name, Bytes: size}}
		plan.Nodes, group.Nodes = append(plan.Nodes, node), append(group.Nodes, node.Name)
		plan.Waves = append(plan.Waves, upgrade.Wave{Nodes: []string{node.Name}, AtOnce: 1, Bytes: size, BytesPerBroker: size})
	}
	r.decision.Groups = append(r.decision.Groups, group)
	return r
}

func (r *testRun) addRestore(bytes upgrade.Bytes) *testRun {
	r.decision.Plan.Waves = append(r.decision.Plan.Waves, upgrade.Wave{Bytes: bytes, BytesPerBroker: bytes})
	return r
}

// run logs a node whose brokerSteps took the given times. If there are fewer times than steps, the next step is running.
func (r *testRun) run(name string, times ...int) upgrade.Task {
	task := upgrade.Task{Name: name, State: upgrade.TaskRunning}
	for i, step := range brokerSteps {
		task.Steps, task.Ahead = append(task.Steps, upgrade.StepRecord{Step: step, StartedAt: at(r.now)}), brokerSteps[i+1:]
		r.log.RecordNode(task)
		if i == len(times) {
			return task
		}
		r.now += times[i]
		if task.Steps[i].FinishedAt = at(r.now); step == upgrade.StepMove {
			task.Steps[i].Copying = seconds(times[i])
		}
	}
	task.State = upgrade.TaskDone
	r.log.RecordNode(task)
	return task
}

func (r *testRun) estimate(live ...upgrade.Task) Estimate {
	return WorkOf(r.decision, upgrade.Request{Settle: new(seconds(0))}).Remaining(r.log.WithLive(live), at(r.now))
}

func measured(n int) Estimate { return Estimate{TimeRemaining: new(seconds(n))} }

func TestMeasurementsReplaceThePlansAssumptions(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 2000).addRestore(500)
	assert.Equal(t, Estimate{new(seconds(35 + 2*(20+brokerStartTime))), true}, r.estimate())
	r.run("a0", 5, 40, 2, 3)
	assert.Equal(t, measured(10+80+20), r.estimate())
}

func TestThePlanOfAnEarlierReleaseHasNoEstimate(t *testing.T) {
	r := newTestRun().addGroup("a", 1000)
	r.decision.Plan.AssumedCopyRate = 0
	assert.Zero(t, r.estimate())
}

func TestNodesMayRunInAnotherOrderThanPlannedOrBeSkipped(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 500, 4000, 2000)
	r.run("a2", 5, 160, 2, 3)
	r.log.RecordNode(upgrade.Task{Name: "a3", State: upgrade.TaskSkipped})
	assert.Equal(t, measured(10+40+10+20), r.estimate())
}

func TestANodeThatIsPendingAgainCountsInFull(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 1000, 1000)
	r.run("a0", 5, 40, 2, 3)
	r.run("a1", 5)
	r.run("a2", 5, 40, 2, 3)
	r.log.RecordNode(upgrade.Task{Name: "a1", State: upgrade.TaskPending})
	assert.Equal(t, measured(50), r.estimate())
}

func TestEachClusterGoesByItsOwnMeasurementsOnceItHasAny(t *testing.T) {
	r := newTestRun().addGroup("a", 1000).addRestore(1000).addGroup("b", 1000, 1000).addRestore(500)
	r.run("a0", 5, 40, 2, 3)
	assert.Equal(t, measured(40+2*50+20), r.estimate())
	r.run("b0", 5, 80, 2, 13)
	assert.Equal(t, measured(100+40), r.estimate())
}

func TestClustersThatShareNodesAreRestoredOneAfterAnother(t *testing.T) {
	r := newTestRun().addGroup("a", 1000).addRestore(1000)
	plan := &r.decision.Plan
	plan.Nodes[0].Others, plan.Waves[0].Bytes, plan.Waves[1].Bytes = []upgrade.BrokerPlan{{Cluster: "b", Bytes: 1000}}, 2000, 2000
	r.run("a0", 5, 40, 2, 3)
	assert.Equal(t, measured(80), r.estimate())

	first := upgrade.StepRecord{Step: upgrade.StepHandBack, StartedAt: at(r.now), FinishedAt: at(r.now + 40), Copying: seconds(40), Copied: 1000}
	r.log.Clusters = []upgrade.Task{{Name: "a and b", State: upgrade.TaskRunning, Steps: []upgrade.StepRecord{first}}}
	assert.Equal(t, measured(40), r.estimate())
}

func TestOnlyMaxUnavailableNodesOfAWaveAreOutOfServiceAtOnce(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 1000, 1000, 1000)
	r.decision.Plan.Waves = append(r.decision.Plan.Waves[:1], upgrade.Wave{Nodes: []string{"a1", "a2", "a3"}, AtOnce: 2, Bytes: 3000, BytesPerBroker: 1000})
	r.run("a0", 5, 40, 20, 10)
	assert.Equal(t, measured(45+2*30), r.estimate())
}

func TestAWaveOfBrokersBeginsBesideTheLastNodesWithoutBrokersIfThereIsRoom(t *testing.T) {
	for plainNodes, want := range map[int]int{3: 25 + 50, 4: 2*25 + 50} {
		r := newTestRun().addGroup("a", 1000, 1000)
		r.decision.MaxUnavailable.Nodes = 2
		plan, plain := &r.decision.Plan, upgrade.Wave{AtOnce: 2}
		for i := range plainNodes {
			node := upgrade.NodePlan{Name: fmt.Sprint("plain", i), Steps: []upgrade.Step{upgrade.StepUpgradeMachine}}
			plan.Nodes, plain.Nodes = append(plan.Nodes, node), append(plain.Nodes, node.Name)
		}
		plan.Waves = slices.Insert(plan.Waves, 1, plain)
		r.run("a0", 5, 17, 25, 3)
		assert.Equal(t, measured(want), r.estimate())
	}
}

func TestASurgeBrokerThatServesTheNextRackCostsAMachineThere(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 1000, 1000).addRestore(1000)
	plan := &r.decision.Plan
	plan.Waves[0].SurgeBrokers, plan.Waves[1].Rack, plan.Waves[2].Rack = 1, "b", "c"
	plan.Nodes[1].Steps, plan.Nodes[2].Steps = brokerSteps[1:], brokerSteps[1:]
	r.run("a0", 2*30, 40, 2, 3)
	assert.Equal(t, measured(30+45+45+40), r.estimate())
}

func TestTheCurrentStepCountsDownButNeverBelowNothing(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 1000)
	r.run("a0", 30, 40, 2, 3)
	r.run("a1")
	r.now += 10
	assert.Equal(t, measured(20+45), r.estimate())
	r.now += 3600
	assert.Equal(t, measured(45), r.estimate())
}

func TestAMoveThatSlowsDownLengthensTheEstimateAtOnce(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 1000)
	r.run("a0", 5, 40, 2, 3)
	live := r.run("a1", 5)
	live.Progress = &upgrade.Progress{ReplicasLeft: 1, BytesTotal: 1000, BytesLeft: 500, StartedAt: at(r.now), AdvancedAt: at(r.now + 20), TimeRemaining: new(seconds(20))}
	assert.Equal(t, measured(20+5), r.estimate(live))
	live.Progress.TimeRemaining = new(seconds(200))
	assert.Equal(t, measured(110+5), r.estimate(live))

	r.run("a1", 5, 40)
	assert.Equal(t, measured(5), r.estimate(live), "the node has gone on since the reader saw it")
}

func TestANodeStaysLiveAfterAClusterTaskOfTheSameNameHasEnded(t *testing.T) {
	log := Log{Clusters: []upgrade.Task{{Name: "a0", State: upgrade.TaskDone}}}
	node := upgrade.Task{Name: "a0", State: upgrade.TaskRunning, Steps: []upgrade.StepRecord{{Step: upgrade.StepMove, StartedAt: at(1)}}}
	log.RecordNode(node)
	node.Why = "live"
	assert.Equal(t, node, log.WithLive([]upgrade.Task{node}).nodes[0].Task)
}

func TestWaitsAreNotMeasured(t *testing.T) {
	r := newTestRun().addGroup("a", 1000, 1000, 1000, 1000)
	blocked := r.run("a0", 3605, 40, 2, 3)
	blocked.Steps[0].Waited = seconds(3590)
	r.log.RecordNode(blocked)
	assert.Equal(t, measured(3*(15+45)), r.estimate())
	r.run("a1", 5, 40, 2, 3)
	assert.Equal(t, measured(2*(5+45)), r.estimate(), "a step that was not blocked is the better measure")
	r.run("a2", 86400, 40, 2, 3)
	assert.Less(t, *r.estimate().TimeRemaining, seconds(100), "a day without a worker is not reported as a blocker")
}

func TestATinyMoveDoesNotSetTheRateOfALargeOne(t *testing.T) {
	r := newTestRun().addGroup("a", 1, 10_004)
	r.run("a0", 5, 2, 2, 3)
	assert.Equal(t, Estimate{new(seconds(10 + 8 + 100)), true}, r.estimate())
}

func TestAVerySlowMoveDoesNotOverflow(t *testing.T) {
	r := newTestRun().addGroup("a", 1, 1<<60)
	r.run("a0", 5, 3600, 2, 3)
	assert.Equal(t, measured(MaxSeconds), r.estimate())
}

// The top workflow estimates after every report.
func BenchmarkRemainingOf5000Nodes(b *testing.B) {
	r := newTestRun().addGroup("a", slices.Repeat([]upgrade.Bytes{1000}, 5000)...)
	r.decision.Plan.Waves = []upgrade.Wave{{Nodes: r.decision.Groups[0].Nodes, AtOnce: 50}}
	for _, name := range r.decision.Groups[0].Nodes[:2500] {
		r.run(name, 5, 40, 2, 3)
	}
	work := WorkOf(r.decision, upgrade.Request{})
	for b.Loop() {
		work.Remaining(r.log, time.Time{})
	}
}
