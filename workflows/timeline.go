package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
)

// This file names the report signals, because the timeline of the Temporal web UI shows only the name of a signal.

// signalName describes a report by its most notable entry. It uses only names, step values and blocker reasons,
// which never change, because a replay compares the name with the recorded one.
func (r report) signalName() string {
	if len(r.Entries) == 0 {
		return model.ReportSignalName(r.From, r.workflowState())
	}
	blocked := slices.IndexFunc(r.Entries, func(e taskEntry) bool { return len(e.Task.Blockers) > 0 })
	task := r.Entries[max(0, blocked)].Task
	content := string(task.State)
	if step := task.Current(); step != "" {
		content = string(step)
	}
	if task.Progress != nil {
		content += fmt.Sprintf(" %d%%", task.Progress.Percent())
	}
	if blocked >= 0 {
		content += fmt.Sprintf(", BLOCKED (%s)", task.Blockers[0].Reason)
	}
	if others := len(r.Entries) - 1; others > 0 {
		content += fmt.Sprintf(" (+%d more)", others)
	}
	return model.ReportSignalName(task.Name, content)
}

func (r report) workflowState() string {
	if r.Ended {
		return "ended"
	}
	return "running"
}

// Interceptor delivers every report to one signal channel, whatever its name. A worker that runs these workflows,
// or replays them, needs it. One channel keeps the reports in order, and out of the web UI's list of signals to send.
func Interceptor() interceptor.WorkerInterceptor { return &reportInterceptor{} }

type reportInterceptor struct {
	interceptor.WorkerInterceptorBase
}

func (*reportInterceptor) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &reportRouter{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

type reportRouter struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (r *reportRouter) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	if model.IsReportSignal(in.SignalName) {
		in.SignalName = model.ReportSignal
	}
	return r.Next.HandleSignal(ctx, in)
}
