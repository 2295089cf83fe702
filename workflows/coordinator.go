package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// coordinator takes the children's reports, and keeps every child told of what it must know.
type coordinator struct {
	*statusTracker
	sharedState
	reports workflow.ReceiveChannel
	abort   func()
	// canaryRunning is true until the canary has its share of the replicas and has served it.
	canaryRunning bool
	// children are the child workflows that have not ended, in the order in which they became known.
	children []*childLink
}

// childLink is what the top workflow knows of a child.
type childLink struct {
	report
	// sent is the control that it has last been sent. It can be signalled only once it has reported.
	sent        control
	hasReported bool
	// isDirect is true of a batch or a group, which must know what the earlier ones still have out of service.
	isDirect bool
}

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
		if c.applyEntry(e) && e.Task.State == upgrade.TaskRunning && e.Task.WorkflowID != r.From {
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

// controlFor is the control as the child at the given place among the children must have it.
func (c *coordinator) controlFor(index int) control {
	next := c.control
	for _, earlier := range c.children[:index] {
		if c.children[index].isDirect {
			next.Unavailable = append(next.Unavailable, earlier.Unavailable...)
		}
	}
	return next
}

// update passes changes on to the children, and shows a pause only once they have all stood back.
func (c *coordinator) update(ctx workflow.Context) {
	heard := true
	for i, link := range c.children {
		heard = heard && link.hasReported && link.AppliedRevision >= c.control.Revision
		if next := c.controlFor(i); link.hasReported && (next.Revision != link.sent.Revision || !model.SameNodes(next.Unavailable, link.sent.Unavailable)) {
			next.Sequence = link.sent.Sequence + 1
			link.sent = next
			workflow.SignalExternalWorkflow(withoutCancel(ctx), link.From, "", signalControl, next)
		}
	}
	status := &c.status
	if status.Phase.Ended() {
		return
	}
	status.Paused = c.control.Paused && (heard || status.Paused)
	status.Pausing, status.Resumes, status.Approved = c.control.Paused && !status.Paused, c.control.Resumes, c.control.Approved
	status.AwaitingApproval = c.canaryLeft() == 0 && !c.canaryRunning && len(c.nodesIn(upgrade.TaskRunning)) == 0 && len(c.nodesIn(upgrade.TaskPending, upgrade.TaskSetAside)) > 0
	c.refresh(ctx)
}

// canaryLeft is how many more nodes may be upgraded before an approval, or -1 for any number.
func (c *coordinator) canaryLeft() int {
	if c.status.Request.Canary == 0 || c.control.Approved {
		return -1
	}
	return max(0, c.status.Request.Canary-c.status.Summary().NodesDone)
}
