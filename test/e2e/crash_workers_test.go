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

// workerPool runs the workers of one upgrade, each behind a tap that intercepts its writes. It handles the writes one
// at a time, and kills a worker at each new crash point.
type workerPool struct {
	size int
	// crashSteps matches the steps in which workers are killed. If it is nil, no worker is killed.
	crashSteps *regexp.Regexp

	r          *runner
	writes     chan tap.Write
	running    map[*tap.Tap]pooledWorker
	killedPIDs []string
	// reached has the crash points that the upgrade has reached, each with the contents of its writes.
	reached        map[crashPoint][]string
	slotsThatWrote map[int]bool
}

// pooledWorker is a running worker. Its replacement takes the same slot.
type pooledWorker struct {
	*process
	slot int
}

// crashPoint is the moment just before or after one write of a step. It compares equal between two labs.
type crashPoint struct {
	moment       crashMoment
	step, target string
}

type crashMoment string

const (
	beforeWrite  crashMoment = "before"
	afterWrite   crashMoment = "after"
	afterRefusal crashMoment = "after the refusal of"
)

func (p *workerPool) start(r *runner) {
	p.r, p.writes, p.running = r, make(chan tap.Write), map[*tap.Tap]pooledWorker{}
	p.reached, p.slotsThatWrote = map[crashPoint][]string{}, map[int]bool{}
	for slot := range p.size {
		p.startWorker(slot)
	}
	r.eventually("a polling worker", func(ctx context.Context) bool { return r.upgrades.CheckWorker(ctx) == nil })
}

func (p *workerPool) startWorker(slot int) {
	r := p.r
	workerTap, err := tap.Start(r.Lab, r.ensureRelease().config, p.writes)
	require.NoError(r.t, err)
	r.t.Cleanup(workerTap.Close)
	config, err := os.ReadFile(r.configFile)
	require.NoError(r.t, err)
	tapped := r.withEnv("KUBECONFIG="+r.kubeconfigFor(workerTap.KubernetesURL), "DECANT_CONFIG="+r.tempFile(strings.ReplaceAll(string(config), r.CloudURL, workerTap.CloudURL)))
	p.running[workerTap] = pooledWorker{tapped.spawn(program, "worker"), slot}
}

func (p *workerPool) runUntilUpgradeEnds() {
	r, lastProgress := p.r, time.Now()
	for {
		select {
		case write := <-p.writes:
			known := len(p.reached)
			if p.handleWrite(write); len(p.reached) > known {
				lastProgress = time.Now()
			}
		case <-r.ctx.Done():
			r.t.FailNow()
		case <-time.After(time.Second):
			open := r.openWorkflows(r.upgradeID)
			if len(open) == 0 {
				return
			}
			p.failAttemptsOfKilledWorkers(open) // Temporal may have given an attempt to a worker just as that worker was killed.
		}
		if time.Since(lastProgress) > waitTimeout {
			status, err := r.upgrades.Status(r.t.Context(), r.upgradeID)
			described, _ := json.Marshal(status)
			require.FailNow(r.t, "the upgrade hangs", "%v\n%s", err, described)
		}
	}
}

func (p *workerPool) handleWrite(write tap.Write) {
	writer, alive := p.running[write.Tap]
	if !alive {
		return
	}
	p.slotsThatWrote[writer.slot] = true
	step := stepOf(p.r.openWorkflows(p.r.upgradeID))
	if !p.survives(beforeWrite, step, write) {
		return
	}
	outcome := afterRefusal
	if write.Deliver() {
		outcome = afterWrite
	}
	if p.survives(outcome, step, write) {
		write.ReleaseReply()
	}
}

// survives records a crash point, and reports whether the writer is still alive. It kills the writer unless an earlier
// attempt of the same write has reached that point.
func (p *workerPool) survives(moment crashMoment, step string, write tap.Write) bool {
	point, content := crashPoint{moment, step, maskRandomParts(write.Target)}, write.Target+write.Content
	if slices.Contains(p.reached[point], content) {
		return true
	}
	p.reached[point] = append(p.reached[point], content)
	if !p.crashesAt(point) {
		return true
	}
	p.r.t.Logf("crash in %s %s %s", step, moment, write.Target)
	p.killAndReplace(write.Tap)
	return false
}

func (p *workerPool) crashesAt(point crashPoint) bool {
	return p.crashSteps != nil && p.crashSteps.MatchString(point.step)
}

func (p *workerPool) countReached() (count int) {
	for _, contents := range p.reached {
		count += len(contents)
	}
	return count
}

// killAndReplace kills a worker, and starts another. To save time, it tells Temporal at once what Temporal would learn
// from its timeouts. TestAWaitResumesOnAnotherWorker covers the timeouts.
func (p *workerPool) killAndReplace(workerTap *tap.Tap) {
	r, victim := p.r, p.running[workerTap]
	// A workflow task that dies with its worker cannot be failed from outside.
	for began := time.Now(); slices.ContainsFunc(r.openWorkflows(r.upgradeID), hasWorkflowTask); time.Sleep(pollPeriod / 5) {
		require.Less(r.t, time.Since(began), waitTimeout, "waiting until no workflow task is pending")
	}
	victim.stop(syscall.SIGKILL)
	workerTap.Close()
	delete(p.running, workerTap)
	p.killedPIDs = append(p.killedPIDs, fmt.Sprint(victim.command.Process.Pid))

	open := r.openWorkflows(r.upgradeID)
	for _, workflow := range open {
		_, err := r.temporal.WorkflowService().ResetStickyTaskQueue(r.t.Context(), &workflowservice.ResetStickyTaskQueueRequest{
			Namespace: r.TemporalNamespace, Execution: workflow.GetWorkflowExecutionInfo().GetExecution(),
		})
		r.requireNoErrorOrNotFound(err)
	}
	p.failAttemptsOfKilledWorkers(open)
	p.startWorker(victim.slot)
}

func (p *workerPool) failAttemptsOfKilledWorkers(open []*openWorkflow) {
	r := p.r
	for _, workflow := range open {
		for _, activity := range workflow.GetPendingActivities() {
			pid, _, _ := strings.Cut(activity.GetLastWorkerIdentity(), "@")
			if activity.GetState() == enumspb.PENDING_ACTIVITY_STATE_SCHEDULED || !slices.Contains(p.killedPIDs, pid) {
				continue
			}
			_, err := r.temporal.WorkflowService().RespondActivityTaskFailedById(r.t.Context(), &workflowservice.RespondActivityTaskFailedByIdRequest{
				Namespace: r.TemporalNamespace, WorkflowId: workflow.GetWorkflowExecutionInfo().GetExecution().GetWorkflowId(), ActivityId: activity.GetActivityId(),
				Failure: &failurepb.Failure{Message: "its worker was killed", FailureInfo: &failurepb.Failure_ApplicationFailureInfo{
					ApplicationFailureInfo: &failurepb.ApplicationFailureInfo{NextRetryDelay: durationpb.New(time.Millisecond)},
				}},
			})
			r.requireNoErrorOrNotFound(err)
		}
	}
}

func (r *runner) requireNoErrorOrNotFound(err error) {
	r.t.Helper()
	if _, gone := errors.AsType[*serviceerror.NotFound](err); !gone {
		require.NoError(r.t, err)
	}
}

type openWorkflow = workflowservice.DescribeWorkflowExecutionResponse

// openWorkflows describes a running workflow and its running descendants, parents first.
func (r *runner) openWorkflows(workflowID string) []*openWorkflow {
	r.t.Helper()
	described, err := r.temporal.WorkflowService().DescribeWorkflowExecution(r.t.Context(), &workflowservice.DescribeWorkflowExecutionRequest{
		Namespace: r.TemporalNamespace, Execution: &commonpb.WorkflowExecution{WorkflowId: workflowID},
	})
	r.requireNoErrorOrNotFound(err)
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

// stepOf names the running activity of the innermost workflow that has one. The name distinguishes steps that make the
// same write.
func stepOf(open []*openWorkflow) string {
	for _, workflow := range slices.Backward(open) {
		for _, activity := range workflow.GetPendingActivities() {
			// WatchBalancer runs beside the steps, and writes only if a broker is down.
			if activity.GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED && activity.GetActivityType().GetName() != "WatchBalancer" {
				return workflow.GetWorkflowExecutionInfo().GetType().GetName() + "." + activity.GetActivityType().GetName()
			}
		}
	}
	return "no activity"
}
