package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// coordinator handles the signals of the top workflow. It takes the signals that people send, passes their effect on to
// the children in the control signal, and receives the children's reports. Its counterpart in each child is
// childWorkflow.
type coordinator struct {
	*statusTracker
	sharedState
	reports workflow.ReceiveChannel
	abort   func()
	// canaryRunning is true from the start of the canary until its brokers have their replicas back, and have served
	// those replicas for the settle time.
	canaryRunning bool
	// children are the child workflows that have not ended, in the order in which they became known.
	children []*childLink
}

// childLink is what the top workflow knows about one child. It embeds the child's last report.
type childLink struct {
	report
	sentControl control
	// hasReported shows that the child has started, and so can be signalled.
	hasReported bool
	// isDirect is true if the top workflow itself started the child, and false for a node's workflow, which its group
	// starts. A direct child is told which nodes the earlier children still have out of service.
	isDirect bool
	// returned is true once a direct child has returned its result.
	returned bool
}

// ensureChild returns the link to a child, and adds the link if the child is new.
func (c *coordinator) ensureChild(id string) *childLink {
	link, known := lists.Find(c.children, func(link *childLink) bool { return link.From == id })
	if !known {
		link = &childLink{report: report{From: id}}
		c.children = append(c.children, link)
	}
	return link
}

func (c *coordinator) receiveReports() {
	for r := (report{}); c.reports.ReceiveAsync(&r); r = (report{}) {
		c.handleReport(r)
	}
}

func (c *coordinator) handleReport(r report) {
	for _, e := range r.Entries {
		handedToAnotherChild := e.Task.State == upgrade.TaskRunning && e.Task.WorkflowID != r.From
		if c.applyEntry(e) && handedToAnotherChild {
			c.ensureChild(e.Task.WorkflowID)
		}
	}
	link := c.ensureChild(r.From)
	if !link.hasReported && !link.isDirect {
		link.sentControl.Revision = r.AppliedRevision
	}
	link.report, link.hasReported, link.Entries = r, true, nil
	if r.Ended {
		c.removeChild(r.From)
	}
}

func (c *coordinator) removeChild(id string) {
	c.children = slices.DeleteFunc(c.children, func(link *childLink) bool { return link.From == id })
}

// controlFor returns the payload of the control signal for the child at the given index.
func (c *coordinator) controlFor(index int) control {
	next := c.control
	if c.children[index].isDirect {
		for _, earlier := range c.children[:index] {
			next.Unavailable = append(next.Unavailable, earlier.Unavailable...)
		}
	}
	return next
}

// updateChildrenAndStatus signals every child whose control payload has changed, and refreshes the status. The status
// shows the upgrade as paused only after every child has confirmed the pause.
func (c *coordinator) updateChildrenAndStatus(ctx workflow.Context) {
	allApplied := true
	for i, link := range c.children {
		allApplied = allApplied && link.hasReported && link.AppliedRevision >= c.control.Revision
		next := c.controlFor(i)
		changed := next.Revision != link.sentControl.Revision || !model.SameNodes(next.Unavailable, link.sentControl.Unavailable)
		if link.hasReported && changed {
			next.Sequence = link.sentControl.Sequence + 1
			link.sentControl = next
			workflow.SignalExternalWorkflow(withoutCancel(ctx), link.From, "", signalControl, next)
		}
	}
	status := &c.status
	if status.Phase.Ended() {
		return
	}
	status.Paused = c.control.Paused && (allApplied || status.Paused)
	status.Pausing = c.control.Paused && !status.Paused
	status.Resumes, status.Approved = c.control.Resumes, c.control.Approved
	status.AwaitingApproval = c.nodesLeftInCanary() == 0 && !c.canaryRunning &&
		len(c.nodesIn(upgrade.TaskRunning)) == 0 && len(c.nodesIn(upgrade.TaskPending, upgrade.TaskSetAside)) > 0
	c.refresh(ctx)
}

// nodesLeftInCanary returns how many more nodes may be upgraded before the approval, or noCanaryLimit.
func (c *coordinator) nodesLeftInCanary() int {
	if c.status.Request.Canary == 0 || c.control.Approved {
		return noCanaryLimit
	}
	return max(0, c.status.Request.Canary-c.status.Summary().NodesDone)
}

// These limit the number and the size of the rebuild requests, because every activity's input contains all of them.
const (
	maxRebuilds       = 100
	maxNodeNameLength = 253
)

// listen starts to handle signals and the status query. The context that it returns is cancelled by the abort signal,
// or by a cancellation of the workflow.
func (c *coordinator) listen(ctx workflow.Context) (workflow.Context, error) {
	work, abort := workflow.WithCancel(ctx)
	c.abort = abort
	selector := workflow.NewSelector(ctx)
	on := func(name, description string, handle func(argument any) (accepted bool)) {
		channel := workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: description})
		selector.AddReceive(channel, func(workflow.ReceiveChannel, bool) {
			var argument any
			channel.ReceiveAsync(&argument)
			if handle(argument) {
				c.recordAction(ctx, name, senderOf(argument))
			}
		})
	}
	// Signals that arrived while no worker ran are handled in the order below. If both a resume and a pause are
	// waiting, the upgrade therefore ends up paused.
	on(upgrade.SignalResume, "End a pause, and retry a new machine or a reboot Job that is blocked. Takes no input.", func(any) bool {
		return c.changeControl(func(next *control) { next.Paused, next.Resumes = false, next.Resumes+1 })
	})
	on(upgrade.SignalPause, "Start nothing new. Replica moves that have begun continue. Takes no input.", func(any) bool {
		return c.changeControl(func(next *control) { next.Paused = true })
	})
	on(upgrade.SignalApprove, "Continue after the canary. Takes no input.", func(any) bool { return c.approve(ctx) })
	on(upgrade.SignalAbort, "End the upgrade safely. Takes no input. Never use Terminate, which undoes nothing.", func(any) bool {
		c.abort()
		return true
	})
	on(upgrade.SignalNodeDone, `The awaited machine has been upgraded. Takes the node's name, such as "old-0", `+
		`or no input if only one node is awaited.`, func(argument any) bool { return c.forwardNodeDone(ctx, argument) })
	on(upgrade.SignalRebuild, `DELETES the disks of one node's brokers, once enough other copies are proven, and re-replicates their data. `+
		`Takes the node's name, such as "old-0", or {"node":"old-0","dead":true} if you know that its machine is off.`,
		func(argument any) bool { return c.requestRebuild(ctx, argument) })
	c.reports = workflow.GetSignalChannelWithOptions(ctx, model.ReportSignal, internalSignal)
	selector.AddReceive(c.reports, func(workflow.ReceiveChannel, bool) { c.receiveReports() })
	workflow.Go(withoutCancel(ctx), func(ctx workflow.Context) {
		for {
			selector.Select(ctx)
			c.updateChildrenAndStatus(ctx)
		}
	})
	workflow.Go(work, func(work workflow.Context) {
		work.Done().Receive(work, nil)
		c.status.Aborting = !c.status.Phase.Ended()
		c.refresh(work)
	})
	return work, workflow.SetQueryHandlerWithOptions(ctx, upgrade.QueryStatus, func() (upgrade.Status, error) { return c.status, nil },
		workflow.QueryHandlerOptions{Description: "The phase, each node's steps, and the blockers."})
}

func senderOf(argument any) string {
	fields, _ := argument.(map[string]any)
	by, _ := fields["by"].(string)
	return by
}

func (c *coordinator) changeControl(change func(*control)) (accepted bool) {
	change(&c.control)
	c.control.Revision++
	return true
}

// approve lets the upgrade continue after the canary. It ignores a signal that comes before the canary is done, so that
// nobody approves a result that they have not seen.
func (c *coordinator) approve(ctx workflow.Context) (accepted bool) {
	if !c.status.AwaitingApproval {
		workflow.GetLogger(ctx).Warn("Ignored approve, because the upgrade is not awaiting approval.")
		return false
	}
	return c.changeControl(func(next *control) { next.Approved = true })
}

// forwardNodeDone passes the node-done signal on to the node's workflow. It ignores a signal that is not clearly for an
// awaited node, so that a mistake cannot skip the upgrade of a machine.
func (c *coordinator) forwardNodeDone(ctx workflow.Context, argument any) (accepted bool) {
	fields, _ := argument.(map[string]any)
	hasOnlySender := len(fields) == 1 && fields["by"] != nil
	if fields["node"] != nil || hasOnlySender {
		argument = fields["node"]
	}
	name, _ := argument.(string)
	if argument == nil && len(c.status.AwaitingNodes) == 1 {
		name = c.status.AwaitingNodes[0]
	}
	if !slices.Contains(c.status.AwaitingNodes, name) {
		workflow.GetLogger(ctx).Warn("Ignored node-done, which must name an awaited node.", "node", name)
		return false
	}
	awaited := slices.IndexFunc(c.status.Nodes, func(node upgrade.Task) bool { return node.Name == name && node.Awaited })
	workflow.SignalExternalWorkflow(ctx, c.status.Nodes[awaited].WorkflowID, "", upgrade.SignalNodeDone, name)
	return true
}

// requestRebuild records a rebuild request. A rebuild deletes disks, so a signal with any unknown field is ignored.
func (c *coordinator) requestRebuild(ctx workflow.Context, argument any) (accepted bool) {
	rebuild, understood := parseRebuild(argument)
	if !understood || len(c.status.Rebuilds) >= maxRebuilds || c.status.Request.DryRun {
		workflow.GetLogger(ctx).Warn("Ignored rebuild, which must name a node, and may say dead: true.")
		return false
	}
	c.status.Rebuilds = append(c.status.Rebuilds, rebuild)
	return c.changeControl(func(next *control) {
		next.Rebuilds.Provider = c.status.Request.Provider
		next.Rebuilds.Requests = append(slices.Clone(next.Rebuilds.Requests), model.Rebuild{Rebuild: rebuild, At: workflow.Now(ctx)})
	})
}

func parseRebuild(argument any) (rebuild upgrade.Rebuild, understood bool) {
	fields, isObject := argument.(map[string]any)
	if !isObject {
		fields = map[string]any{"node": argument}
	}
	knownFields := 0
	var hasNode, hasDead bool
	rebuild.Node, hasNode = fields["node"].(string)
	rebuild.Dead, hasDead = fields["dead"].(bool)
	for _, present := range []bool{hasNode, hasDead, fields["by"] != nil} {
		if present {
			knownFields++
		}
	}
	return rebuild, rebuild.Node != "" && len(rebuild.Node) <= maxNodeNameLength && knownFields == len(fields)
}
