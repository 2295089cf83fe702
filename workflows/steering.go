package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// steering takes the children's reports, and keeps every child told of what it must know.
type steering struct {
	*board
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

func (s *steering) child(id string) *childLink {
	if i := slices.IndexFunc(s.children, func(link *childLink) bool { return link.From == id }); i >= 0 {
		return s.children[i]
	}
	s.children = append(s.children, &childLink{report: report{From: id}})
	return s.children[len(s.children)-1]
}

func (s *steering) takeReports() {
	for r := (report{}); s.reports.ReceiveAsync(&r); r = (report{}) {
		s.hear(r)
	}
}

func (s *steering) hear(r report) {
	for _, e := range r.Entries {
		if s.take(e) && e.Task.State == upgrade.TaskRunning && e.Task.WorkflowID != r.From {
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

func (s *steering) forget(id string) {
	s.children = slices.DeleteFunc(s.children, func(link *childLink) bool { return link.From == id })
}

// controlFor is the control as the child at the given place among the children must have it.
func (s *steering) controlFor(place int) control {
	c := s.control
	for _, earlier := range s.children[:place] {
		if s.children[place].leads {
			c.Busy = append(c.Busy, earlier.Out...)
		}
	}
	return c
}

// update passes changes on to the children, and shows a pause only once they have all stood back.
func (s *steering) update(ctx workflow.Context) {
	heard := true
	for i, link := range s.children {
		heard = heard && link.reported && link.Heard >= s.control.Serial
		if c := s.controlFor(i); link.reported && (c.Serial != link.told.Serial || !plan.SameTargets(c.Busy, link.told.Busy)) {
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
	s.show(ctx)
}

// canaryLeft is how many more nodes may be upgraded before an approval, or -1 for any number.
func (s *steering) canaryLeft() int {
	if s.status.Request.Canary == 0 || s.control.Approved {
		return -1
	}
	return max(0, s.status.Request.Canary-s.status.Summary().NodesDone)
}
