package activities

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/window"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Gate is the conditions under which a step may disrupt something: the upgrade is not paused, a maintenance window is
// open, and no alert is firing. It covers more than the configuration's gates, which are only sets of alerts. The zero
// value is open. An activity checks its Gate just before it acts, because the activity may first have waited for hours.
type Gate struct {
	Paused   bool     `json:"paused,omitempty"`
	Windows  []string `json:"windows,omitempty"`
	TimeZone string   `json:"timeZone,omitempty"`
	// Alerts names sets of alerts, from the gates in the worker's configuration. None of their alerts may be firing.
	Alerts []string `json:"alerts,omitempty"`
}

func gateClosedBy(blocker upgrade.Blocker) error {
	return waitError{waitingFor: "this problem to clear: " + blocker.String(), blockers: []upgrade.Blocker{blocker}}
}

// requireOpenGate returns nil only if the gate is open now.
func (a *Activities) requireOpenGate(ctx context.Context, gate Gate) error {
	if gate.Paused {
		return waitFor("a resume")
	}
	schedule, err := window.Parse(gate.Windows, gate.TimeZone)
	if err != nil {
		return gateClosedBy(upgrade.Blocker{
			Reason: upgrade.ReasonWindow, Subject: "the maintenance window", Message: err.Error(),
			Fix: "Abort, and start again with a window and a time zone that this worker accepts.",
		})
	}
	if now := a.Clock.Now(); !schedule.IsOpen(now) {
		return gateClosedBy(upgrade.Blocker{
			Reason: upgrade.ReasonWindow, Subject: "the maintenance window",
			Message: "it is closed until " + schedule.NextOpen(now).Format("Mon 2 Jan 15:04 MST"),
			Fix:     "No action is needed. The upgrade continues when the window opens.",
		})
	}
	for _, name := range gate.Alerts {
		if blocker, isClosed := a.blockerFromAlerts(ctx, name); isClosed {
			return gateClosedBy(blocker)
		}
	}
	return nil
}

// blockerFromAlerts returns a blocker and true if the configured gate of that name has firing alerts, or if its alerts
// cannot be read.
func (a *Activities) blockerFromAlerts(ctx context.Context, name string) (upgrade.Blocker, bool) {
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonGate, Subject: "gate " + name,
		Fix: "Check Prometheus, and the gate's entry in the worker's configuration. Decant keeps retrying.",
	}
	gate, known := a.Gates[name]
	if !known {
		blocker.Message = "this gate is not in this worker's configuration"
		return blocker, true
	}
	firing, err := gate.Firing(ctx)
	if err != nil {
		blocker.Message = "Decant cannot tell whether any alert is firing: " + err.Error()
		return blocker, true
	}
	blocker.Message = "alerts are firing: " + strings.Join(firing, ", ")
	blocker.Fix = "Resolve the alerts. The upgrade continues once none is firing."
	return blocker, len(firing) > 0
}

// AwaitGate waits until call.Gate is open. A workflow runs it before work that must not be interrupted once it has
// begun.
func (a *Activities) AwaitGate(ctx context.Context, call Call, _ Nothing) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		return Nothing{}, a.requireOpenGate(ctx, call.Gate)
	})
}

// gateNotes returns a plan's notes about the maintenance window, and about alerts that would make the upgrade wait.
func (a *Activities) gateNotes(ctx context.Context, request upgrade.Request) []string {
	var notes []string
	if schedule, err := window.Parse(request.Windows, request.TimeZone); err == nil && len(request.Windows) > 0 {
		notes = append(notes, fmt.Sprintf("Disruptive steps start only within %s, and the estimate does not include that wait. They can next start at %s.",
			schedule, schedule.NextOpen(a.Clock.Now()).Format(time.RFC1123)))
	}
	for _, name := range request.Gates {
		if blocker, isClosed := a.blockerFromAlerts(ctx, name); isClosed {
			notes = append(notes, fmt.Sprintf("The upgrade would wait at %s.", blocker))
		}
	}
	return notes
}

// MaxUnavailableCheck asks whether one more node, Next, may go out of service.
type MaxUnavailableCheck struct {
	MaxUnavailable model.MaxUnavailable `json:"budget"` // stored histories use this JSON name
	Next           model.PoolNode       `json:"next"`
	// OutOfService are the nodes that the upgrade itself has taken out of service.
	OutOfService []model.PoolNode `json:"out,omitempty"` // stored histories use this JSON name
}

// AwaitMaxUnavailable waits until the gate is open and maxUnavailable allows the next node, counting both the nodes in
// progress and the nodes that are down.
func (a *Activities) AwaitMaxUnavailable(ctx context.Context, call Call, in MaxUnavailableCheck) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		down, err := a.Kube.NotReadyNodes(ctx, call.Owner)
		down = model.WithoutNode(down, in.Next.Name)
		switch {
		case err != nil:
			return Nothing{}, err
		case in.MaxUnavailable.Allows(in.Next, append(down, in.OutOfService...)):
			return Nothing{}, a.requireOpenGate(ctx, call.Gate)
		case len(in.OutOfService) > 0:
			return Nothing{}, waitFor("another node to finish, because these nodes are down: %s", wording.Enumerate(model.NamesOf(down)))
		}
		return Nothing{}, a.blockedBy(plan.MaxUnavailableBlocker(down))
	})
}
