package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// coordinator is the top workflow's side of the signals between workflows. It receives the children's reports, and
// sends the children the control signal. parentLink is the other side.
type coordinator struct {
	*statusTracker
	sharedState
	reports workflow.ReceiveChannel
	abort   func()
	// canaryRunning is true until the canary's brokers have their replicas back and have served them for the settle time.
	canaryRunning bool
	// children are the child workflows that have not ended, in the order in which they became known.
	children []*childLink
}

// childLink is what the top workflow knows about one child. It embeds the child's last report.
type childLink struct {
	report
	// sent is the control that the child was last sent.
	sent control
	// hasReported shows that the child has started, and so can be signalled.
	hasReported bool
	// isDirect is true of a batch or a group, which must know which nodes the earlier ones still have out of service.
	isDirect bool
}

// ensureChild returns the link to a child, and adds the link if the child is new.
func (c *coordinator) ensureChild(id string) *childLink {
	if i := slices.IndexFunc(c.children, func(link *childLink) bool { return link.From == id }); i >= 0 {
		return c.children[i]
	}
	c.children = append(c.children, &childLink{report: report{From: id}})
	return c.children[len(c.children)-1]
}

func (c *coordinator) receiveReports() {
	for r := (report{}); c.reports.ReceiveAsync(&r); r = (report{}) {
		c.handleReport(r)
	}
}

func (c *coordinator) handleReport(r report) {
	for _, e := range r.Entries {
		movesToNewChild := e.Task.State == upgrade.TaskRunning && e.Task.WorkflowID != r.From
		if c.applyEntry(e) && movesToNewChild {
			c.ensureChild(e.Task.WorkflowID)
		}
	}
	link := c.ensureChild(r.From)
	if !link.hasReported && !link.isDirect {
		link.sent.Revision = r.AppliedRevision
	}
	link.report, link.hasReported, link.Entries = r, true, nil
	if r.Ended {
		c.removeChild(r.From)
	}
}

func (c *coordinator) removeChild(id string) {
	c.children = slices.DeleteFunc(c.children, func(link *childLink) bool { return link.From == id })
}

// controlFor returns the control that the child at the given index should have.
func (c *coordinator) controlFor(index int) control {
	next := c.control
	for _, earlier := range c.children[:index] {
		if c.children[index].isDirect {
			next.Unavailable = append(next.Unavailable, earlier.Unavailable...)
		}
	}
	return next
}

// update sends the control to every child for which it has changed, and refreshes the status. The status shows a pause
// only once every child has confirmed it.
func (c *coordinator) update(ctx workflow.Context) {
	allApplied := true
	for i, link := range c.children {
		allApplied = allApplied && link.hasReported && link.AppliedRevision >= c.control.Revision
		next := c.controlFor(i)
		changed := next.Revision != link.sent.Revision || !model.SameNodes(next.Unavailable, link.sent.Unavailable)
		if link.hasReported && changed {
			next.Sequence = link.sent.Sequence + 1
			link.sent = next
			workflow.SignalExternalWorkflow(withoutCancel(ctx), link.From, "", signalControl, next)
		}
	}
	status := &c.status
	if status.Phase.Ended() {
		return
	}
	status.Paused = c.control.Paused && (allApplied || status.Paused)
	status.Pausing, status.Resumes, status.Approved = c.control.Paused && !status.Paused, c.control.Resumes, c.control.Approved
	status.AwaitingApproval = c.canaryLeft() == 0 && !c.canaryRunning &&
		len(c.nodesIn(upgrade.TaskRunning)) == 0 && len(c.nodesIn(upgrade.TaskPending, upgrade.TaskSetAside)) > 0
	c.refresh(ctx)
}

// canaryLeft returns how many more nodes may be upgraded before the approval, or -1 if there is no limit.
func (c *coordinator) canaryLeft() int {
	if c.status.Request.Canary == 0 || c.control.Approved {
		return -1
	}
	return max(0, c.status.Request.Canary-c.status.Summary().NodesDone)
}
