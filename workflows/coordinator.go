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
	callState
	reports workflow.ReceiveChannel
	abort   func()
	// servingCanary is true until the canary has its share of the replicas and has served it.
	servingCanary bool
	// children are the child workflows that have not ended, in the order in which they became known.
	children []*childLink
}

// childLink is what the top workflow knows of a child.
type childLink struct {
	report
	// told is the control that it has last been sent. It can be signalled only once it has reported.
	told     control
	reported bool
	// leads is true of a batch or a group, which must know what the earlier ones still have out of service.
	leads bool
}

func (s *coordinator) child(id string) *childLink {
	if i := slices.IndexFunc(s.children, func(link *childLink) bool { return link.From == id }); i >= 0 {
		return s.children[i]
	}
	s.children = append(s.children, &childLink{report: report{From: id}})
	return s.children[len(s.children)-1]
}

func (s *coordinator) takeReports() {
	for r := (report{}); s.reports.ReceiveAsync(&r); r = (report{}) {
		s.hear(r)
	}
}

func (s *coordinator) hear(r report) {
	for _, e := range r.Entries {
		if s.applyReport(e) && e.Task.State == upgrade.TaskRunning && e.Task.WorkflowID != r.From {
			s.child(e.Task.WorkflowID)
		}
	}
	link := s.child(r.From)
	if !link.reported && !link.leads {
		link.told.Serial = r.Heard
	}
	link.report, link.reported, link.Entries = r, true, nil
	if r.Ended {
		s.forget(r.From)
	}
}

func (s *coordinator) forget(id string) {
	s.children = slices.DeleteFunc(s.children, func(link *childLink) bool { return link.From == id })
}

// controlFor is the control as the child at the given place among the children must have it.
func (s *coordinator) controlFor(place int) control {
	c := s.control
	for _, earlier := range s.children[:place] {
		if s.children[place].leads {
			c.Busy = append(c.Busy, earlier.Out...)
		}
	}
	return c
}

// update passes changes on to the children, and shows a pause only once they have all stood back.
func (s *coordinator) update(ctx workflow.Context) {
	heard := true
	for i, link := range s.children {
		heard = heard && link.reported && link.Heard >= s.control.Serial
		if c := s.controlFor(i); link.reported && (c.Serial != link.told.Serial || !model.SameNodes(c.Busy, link.told.Busy)) {
			c.Sent = link.told.Sent + 1
			link.told = c
			workflow.SignalExternalWorkflow(uninterruptible(ctx), link.From, "", signalControl, c)
		}
	}
	status := &s.status
	if status.Phase.Ended() {
		return
	}
	status.Paused = s.control.Paused && (heard || status.Paused)
	status.Pausing, status.Resumes, status.Approved = s.control.Paused && !status.Paused, s.control.Resumes, s.control.Approved
	status.AwaitingApproval = s.canaryLeft() == 0 && !s.servingCanary && len(s.nodesIn(upgrade.TaskRunning)) == 0 && len(s.nodesIn(upgrade.TaskPending, upgrade.TaskSetAside)) > 0
	s.refresh(ctx)
}

// canaryLeft is how many more nodes may be upgraded before an approval, or -1 for any number.
func (s *coordinator) canaryLeft() int {
	if s.status.Request.Canary == 0 || s.control.Approved {
		return -1
	}
	return max(0, s.status.Request.Canary-s.status.Summary().NodesDone)
}
