package guard

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/upgrade"
)

// ruling is the answer to one eviction.
type ruling struct {
	code int32
	// message is a warning if the eviction is allowed.
	message string
	// soon is true if it is worth waiting a moment for another answer.
	soon bool
	// blind is true of a refusal for want of knowledge.
	blind bool
}

func (r ruling) decision() metrics.Decision {
	switch {
	case r.blind:
		return metrics.Undecided
	case r.code == http.StatusNotFound:
		return metrics.Replaced
	case r.code != http.StatusOK:
		return metrics.Refused
	case r.message != "":
		return metrics.Warned
	}
	return metrics.Allowed
}

func allow() ruling { return ruling{code: http.StatusOK} }

func warn(format string, args ...any) ruling {
	return ruling{code: http.StatusOK, message: fmt.Sprintf(format, args...)}
}

// refuse is a 429, the only answer after which a drain asks again.
func refuse(format string, args ...any) ruling {
	return ruling{code: http.StatusTooManyRequests, message: fmt.Sprintf(format, args...)}
}

// progressOf says in one line where an upgrade stands, with its alarms first.
func progressOf(status upgrade.Status) ruling {
	var parts []string
	for _, alarm := range status.Alarms {
		parts = append(parts, "ALARM: "+alarm.Message)
	}
	doing := fmt.Sprintf("upgrade %s is %s (%s)", status.ID, status.Phase, status.Message)
	switch {
	case len(status.Nodes) == 0 && len(status.Blockers) > 0 && status.Blockers[0].Reason == upgrade.ReasonInProgress:
		doing = fmt.Sprintf("upgrade %s is queued behind upgrade %s", status.ID, status.Blockers[0].Upgrade)
	case len(status.Blockers) > 0:
		doing += fmt.Sprintf(" by %s. %s", status.Blockers[0], strings.TrimSuffix(status.Blockers[0].Fix, "."))
	case status.Progress != nil:
		doing += ": " + status.Progress.String()
	}
	return refuse("%s. See `decant watch %s`", strings.Join(append(parts, doing), ". "), status.ID)
}

// drainedFrom returns the node from which a drain's upgrade takes the pod, or nil if it is no such upgrade.
func drainedFrom(status upgrade.Status, pod string) *upgrade.Task {
	if status.Request.Trigger != upgrade.TriggerDrain || status.Aborting || len(status.Nodes) == 0 || !slices.Contains(status.Nodes[0].Members, pod) {
		return nil
	}
	return &status.Nodes[0]
}

// standsInTheWay says why the node's last upgrade, which has ended, is not to be followed by another yet, or returns "".
func standsInTheWay(last upgrade.Status, closure inventory.ExternalCordon, now time.Time) string {
	abortedBy, _ := last.Sender(upgrade.SignalAbort)
	// A taint's time is cut to the second.
	closedAnew := closure.Since.Add(time.Second).After(last.FinishedAt)
	switch {
	case last.Phase == upgrade.PhaseSucceeded || abortedBy == upgrade.ByUncordon || closedAnew:
	case last.Phase == upgrade.PhaseAborted:
		return fmt.Sprintf("upgrade %s was aborted during this drain. Cordon the node anew and drain it to start another, or remove %s to let the drain through unguarded", last.ID, OnDrain)
	case now.Sub(last.FinishedAt) < coolDown:
		return fmt.Sprintf("upgrade %s has %s (%s), and is tried again within %s", last.ID, last.Phase, last.Message, coolDown)
	}
	return ""
}
