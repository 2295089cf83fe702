package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/decant/decant/test/lab/tap"
)

// crew is the workers of one upgrade, each behind a tap. It takes their writes one at a time.
type crew struct {
	size int
	// crashesIn matches the steps in which workers are killed. Without it none is.
	crashesIn *regexp.Regexp

	r      *rig
	writes chan tap.Write
	living map[*tap.Tap]crewMember
	// dead are the process ids of the workers that were killed.
	dead []string
	// passed are the points that the upgrade has come to, each with the content of its write.
	passed         map[crashPoint][]string
	seatsThatWrote map[int]bool
}

type crewMember struct {
	*process
	seat int
}

// crashPoint is one side of a write that a step makes, in terms that two labs share.
type crashPoint struct {
	side         side
	step, target string
}

type side string

const (
	beforeWrite  side = "before"
	afterWrite   side = "after"
	afterRefusal side = "after the refusal of"
)

// hire starts the workers.
func (c *crew) hire(r *rig) {
	c.r, c.writes, c.living = r, make(chan tap.Write), map[*tap.Tap]crewMember{}
	c.passed, c.seatsThatWrote = map[crashPoint][]string{}, map[int]bool{}
	for seat := range c.size {
		c.fill(seat)
	}
	r.eventually("a polling worker", func(ctx context.Context) bool { return r.upgrades.CheckWorker(ctx) == nil })
}

func (c *crew) fill(seat int) {
	r := c.r
	way, err := tap.Start(r.Lab, r.ensureRelease().config, c.writes)
	require.NoError(r.t, err)
	r.t.Cleanup(way.Close)
	config, err := os.ReadFile(r.configFile)
	require.NoError(r.t, err)
	tapped := r.with("KUBECONFIG="+r.kubeconfigFor(way.KubernetesURL), "DECANT_CONFIG="+r.file(strings.ReplaceAll(string(config), r.CloudURL, way.CloudURL)))
	c.living[way] = crewMember{tapped.spawn(program, "worker"), seat}
}

// work returns once the upgrade has ended.
func (c *crew) work() {
	r, lastNews := c.r, time.Now()
	for {
		select {
		case write := <-c.writes:
			known := len(c.passed)
			if c.take(write); len(c.passed) > known {
				lastNews = time.Now()
			}
		case <-r.ctx.Done():
			r.t.FailNow()
		case <-time.After(time.Second):
			open := r.openWorkflows(r.followed)
			if len(open) == 0 {
				return
			}
			c.failDeadAttempts(open) // Temporal may have handed one out as its worker died
		}
		if time.Since(lastNews) > patience {
			status, err := r.upgrades.Status(r.t.Context(), r.followed)
			described, _ := json.Marshal(status)
			require.FailNow(r.t, "the upgrade hangs", "%v\n%s", err, described)
		}
	}
}

func (c *crew) take(write tap.Write) {
	writer, alive := c.living[write.Tap]
	if !alive {
		return
	}
	c.seatsThatWrote[writer.seat] = true
	step := stepOf(c.r.openWorkflows(c.r.followed))
	if !c.survives(beforeWrite, step, write) {
		return
	}
	outcome := afterRefusal
	if write.Deliver() {
		outcome = afterWrite
	}
	if c.survives(outcome, step, write) {
		write.ReleaseReply()
	}
}

// survives kills the writer unless an earlier try of the same write has come this far.
func (c *crew) survives(side side, step string, write tap.Write) bool {
	point, content := crashPoint{side, step, withoutChance(write.Target)}, write.Target+write.Content
	if slices.Contains(c.passed[point], content) {
		return true
	}
	c.passed[point] = append(c.passed[point], content)
	if !c.crashesAt(point) {
		return true
	}
	c.r.t.Logf("crash in %s %s %s", step, side, write.Target)
	c.replace(write.Tap)
	return false
}

func (c *crew) crashesAt(point crashPoint) bool {
	return c.crashesIn != nil && c.crashesIn.MatchString(point.step)
}

func (c *crew) points() (count int) {
	for _, contents := range c.passed {
		count += len(contents)
	}
	return count
}

// replace kills a worker, and tells Temporal at once what it would learn from its timeouts.
// TestAWaitResumesOnAnotherWorker sits those out.
func (c *crew) replace(way *tap.Tap) {
	r, victim := c.r, c.living[way]
	// A workflow task that dies with its worker cannot be failed from outside.
	for began := time.Now(); slices.ContainsFunc(r.openWorkflows(r.followed), hasWorkflowTask); time.Sleep(tick / 5) {
		require.Less(r.t, time.Since(began), patience, "waiting for the workflows to rest")
	}
	victim.stop(syscall.SIGKILL)
	way.Close()
	delete(c.living, way)
	c.dead = append(c.dead, fmt.Sprint(victim.command.Process.Pid))

	open := r.openWorkflows(r.followed)
	for _, workflow := range open {
		_, err := r.temporal.WorkflowService().ResetStickyTaskQueue(r.t.Context(), &workflowservice.ResetStickyTaskQueueRequest{
			Namespace: r.TemporalNamespace, Execution: workflow.GetWorkflowExecutionInfo().GetExecution(),
		})
		r.requireDoneOrGone(err)
	}
	c.failDeadAttempts(open)
	c.fill(victim.seat)
}

func (c *crew) failDeadAttempts(open []*openWorkflow) {
	r := c.r
	for _, workflow := range open {
		for _, activity := range workflow.GetPendingActivities() {
			pid, _, _ := strings.Cut(activity.GetLastWorkerIdentity(), "@")
			if activity.GetState() == enumspb.PENDING_ACTIVITY_STATE_SCHEDULED || !slices.Contains(c.dead, pid) {
				continue
			}
			_, err := r.temporal.WorkflowService().RespondActivityTaskFailedById(r.t.Context(), &workflowservice.RespondActivityTaskFailedByIdRequest{
				Namespace: r.TemporalNamespace, WorkflowId: workflow.GetWorkflowExecutionInfo().GetExecution().GetWorkflowId(), ActivityId: activity.GetActivityId(),
				Failure: &failurepb.Failure{Message: "its worker was killed", FailureInfo: &failurepb.Failure_ApplicationFailureInfo{
					ApplicationFailureInfo: &failurepb.ApplicationFailureInfo{NextRetryDelay: durationpb.New(time.Millisecond)},
				}},
			})
			r.requireDoneOrGone(err)
		}
	}
}

func (r *rig) requireDoneOrGone(err error) {
	r.t.Helper()
	if _, gone := errors.AsType[*serviceerror.NotFound](err); !gone {
		require.NoError(r.t, err)
	}
}

type openWorkflow = workflowservice.DescribeWorkflowExecutionResponse

// openWorkflows describes a workflow that runs and its descendants, parents first.
func (r *rig) openWorkflows(workflowID string) []*openWorkflow {
	r.t.Helper()
	described, err := r.temporal.WorkflowService().DescribeWorkflowExecution(r.t.Context(), &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: r.TemporalNamespace, Execution: &commonpb.WorkflowExecution{WorkflowId: workflowID},
	})
	r.requireDoneOrGone(err)
	if described.GetWorkflowExecutionInfo().GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return nil
	}
	open := []*openWorkflow{described}
	for _, child := range described.GetPendingChildren() {
		open = append(open, r.openWorkflows(child.GetWorkflowId())...)
	}
	return open
}

func hasWorkflowTask(workflow *openWorkflow) bool { return workflow.GetPendingWorkflowTask() != nil }

// stepOf names the activity of the innermost workflow that runs one. It tells apart steps that make the same write.
func stepOf(open []*openWorkflow) string {
	for _, workflow := range slices.Backward(open) {
		for _, activity := range workflow.GetPendingActivities() {
			if activity.GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED {
				return workflow.GetWorkflowExecutionInfo().GetType().GetName() + "." + activity.GetActivityType().GetName()
			}
		}
	}
	return "no activity"
}
