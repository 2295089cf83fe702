package guard

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/upgrade"
)

// verdict is the answer to one eviction.
type verdict struct {
	// code is an HTTP status code. 200 allows the eviction.
	code int32
	// message is the reason for a refusal, or a warning if the eviction is allowed.
	message string
	// changesSoon is true if the verdict may change within moments, so that it is worth judging again before answering.
	changesSoon bool
	// undecided is true if the eviction is refused because an error prevented judging it.
	undecided bool
}

// decision returns the verdict's label in the metrics.
func (v verdict) decision() metrics.Decision {
	switch {
	case v.undecided:
		return metrics.Undecided
	case v.code == http.StatusNotFound:
		return metrics.Replaced
	case v.code != http.StatusOK:
		return metrics.Refused
	case v.message != "":
		return metrics.Warned
	}
	return metrics.Allowed
}

func allow() verdict { return verdict{code: http.StatusOK} }

// warn allows an eviction with a warning.
func warn(format string, args ...any) verdict {
	return verdict{code: http.StatusOK, message: fmt.Sprintf(format, args...)}
}

// refuse refuses an eviction with a 429, which is the only refusal after which a drain asks again.
func refuse(format string, args ...any) verdict {
	return verdict{code: http.StatusTooManyRequests, message: fmt.Sprintf(format, args...)}
}

func refuseWithoutUpgrade(e eviction, reason string) verdict {
	return refuse("pod %s is not evicted, and no upgrade was started: %s", e, reason)
}

// refuseForUpgrade refuses an eviction because of an upgrade that is running, or that ended and left its lock behind.
func refuseForUpgrade(e eviction, id string, status upgrade.Status) verdict {
	if status.Phase.Ended() {
		return refuse("upgrade %s ended without releasing its lock, so it may be unsafe to evict pod %s. Run `decant cleanup %[1]s`", id, e)
	}
	return refuseWithProgress(status)
}

// refuseWithProgress refuses an eviction with one line that gives a running upgrade's alarms, and then its progress.
func refuseWithProgress(status upgrade.Status) verdict {
	var parts []string
	for _, alarm := range status.Alarms {
		parts = append(parts, "ALARM: "+alarm.Message)
	}
	progress := fmt.Sprintf("upgrade %s is %s (%s)", status.ID, status.Phase, status.Message)
	switch {
	case len(status.Nodes) == 0 && len(status.Blockers) > 0 && status.Blockers[0].Reason == upgrade.ReasonInProgress:
		progress = fmt.Sprintf("upgrade %s is queued behind upgrade %s", status.ID, status.Blockers[0].Upgrade)
	case len(status.Blockers) > 0:
		progress += fmt.Sprintf(". Blocked by %s. %s", status.Blockers[0], strings.TrimSuffix(status.Blockers[0].Fix, "."))
	case status.Progress != nil:
		progress += ": " + status.Progress.String()
	}
	return refuse("%s. Follow the upgrade with `decant watch %s`", strings.Join(append(parts, progress), ". "), status.ID)
}
