package activities

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/window"
	"github.com/decant/decant/upgrade"
)

// Gate is what must hold at the moment at which a step disrupts something. The activity checks it
// itself, since the step may first have waited for hours on something else. The zero value is open.
type Gate struct {
	Paused   bool     `json:"paused,omitempty"`
	Windows  []string `json:"windows,omitempty"`
	TimeZone string   `json:"timeZone,omitempty"`
	// Alerts name gates in the worker's configuration.
	Alerts []string `json:"alerts,omitempty"`
}

// waitError is the error of a step that may not act yet.
type waitError struct{ waitReason }

func (c *waitError) Error() string { return "waiting for " + c.waitingFor }

func gateClosedBy(blocker upgrade.Blocker) error {
	return &waitError{waitReason{waitingFor: "this to clear: " + blocker.String(), blockers: []upgrade.Blocker{blocker}}}
}

// requireOpenGate returns nil only if the gate is open now.
func (a *Activities) requireOpenGate(ctx context.Context, gate Gate) error {
	if gate.Paused {
		return &waitError{waitReason{waitingFor: "a resume"}}
	}
	schedule, err := window.Parse(gate.Windows, gate.TimeZone)
	if err != nil {
		return gateClosedBy(upgrade.Blocker{Reason: upgrade.ReasonWindow, Subject: "the maintenance window", Message: err.Error(), Fix: "Abort, and start again."})
	}
	if now := a.Clock.Now(); !schedule.IsOpen(now) {
		return gateClosedBy(upgrade.Blocker{
			Reason: upgrade.ReasonWindow, Subject: "the maintenance window",
			Message: "it is closed until " + schedule.NextOpen(now).Format("Mon 2 Jan 15:04 MST"), Fix: "Nothing: the upgrade goes on when it opens.",
		})
	}
	for _, name := range gate.Alerts {
		if blocker, closed := a.checkAlerts(ctx, name); closed {
			return gateClosedBy(blocker)
		}
	}
	return nil
}

func (a *Activities) checkAlerts(ctx context.Context, name string) (upgrade.Blocker, bool) {
	blocker := upgrade.Blocker{Reason: upgrade.ReasonGate, Subject: "gate " + name, Fix: "Check Prometheus, and the gate's entry in the worker's configuration. Decant keeps asking."}
	gate, known := a.Gates[name]
	if !known {
		blocker.Message = "it is not in this worker's configuration"
		return blocker, true
	}
	firing, err := gate.Firing(ctx)
	if err != nil {
		blocker.Message = "cannot tell whether any alert is firing: " + err.Error()
	} else {
		blocker.Message, blocker.Fix = "alerts are firing: "+strings.Join(firing, ", "), "Deal with them. The upgrade goes on once none is firing."
	}
	return blocker, err != nil || len(firing) > 0
}

// AwaitGate waits at the gate, ahead of a step that is not to be interrupted once it has begun.
func (a *Activities) AwaitGate(ctx context.Context, call Call, _ Nothing) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		return doneUnless(a.requireOpenGate(ctx, call.Gate))
	})
}

// gateNotes tell a plan's reader of what would hold the upgrade back if it started now.
func (a *Activities) gateNotes(ctx context.Context, request upgrade.Request) []string {
	var notes []string
	if schedule, err := window.Parse(request.Windows, request.TimeZone); err == nil && len(request.Windows) > 0 {
		notes = append(notes, fmt.Sprintf("Disruptive steps start only within %s, which the estimate leaves out. The next chance is %s.", schedule, schedule.NextOpen(a.Clock.Now()).Format(time.RFC1123)))
	}
	for _, name := range request.Gates {
		if blocker, closed := a.checkAlerts(ctx, name); closed {
			notes = append(notes, fmt.Sprintf("The upgrade would wait at %s.", blocker))
		}
	}
	return notes
}

// pollWrite is until for one change to Kubernetes.
func (a *Activities) pollWrite(ctx context.Context, call Call, change func(context.Context) error) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		return doneUnless(change(ctx))
	})
}
