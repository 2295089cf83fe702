package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// figure is one of the few numbers with which a report opens.
type figure struct {
	Label, Value, Detail string
	// Doubt is true if it calls for a closer look.
	Doubt bool
}

func (r Report) figures() []figure {
	var figures []figure
	if r.NodesTotal > 0 {
		given := tallyOf(r.Machines)
		figures = append(figures, figure{"Nodes upgraded", fmt.Sprintf("%d of %d", r.NodesDone, r.NodesTotal), wording.Count(given.given, "machine") + " given up" + given.doubts(), given.inDoubt()})
	}
	took := figure{Label: "Took", Value: length(r.Length())}
	if r.Open {
		took.Label = "Running for"
	}
	if r.Estimate > 0 {
		took.Detail = "the plan said " + length(time.Duration(r.Estimate))
	}
	figures = append(figures, took)
	if len(r.Copying.Moves) > 0 && !r.Request.DryRun {
		figures = append(figures, r.Copying.figure())
	}
	blocked := figure{Label: "Blocked", Value: "never"}
	var details []string
	if len(r.Blocks) > 0 {
		blocked.Value, details = length(time.Duration(r.Blocked)), []string{wording.Count(len(r.Blocks), "blocker")}
	}
	for _, phase := range []upgrade.Phase{upgrade.PhasePaused, upgrade.PhaseAwaitingApproval} {
		if spans := r.spent(phase); len(spans) > 0 {
			details = append(details, length(time.Duration(covered(spans)))+" "+words(phase))
		}
	}
	blocked.Detail = strings.Join(details, "; ")
	return append(figures, blocked, r.diskFigure())
}

func (r Report) spent(phase upgrade.Phase) (spans []Span) {
	for _, wait := range r.Waits {
		if wait.Phase == phase {
			spans = append(spans, wait.Span)
		}
	}
	return spans
}

func (c Copying) figure() figure {
	f := figure{Label: "Copied", Value: c.about() + c.Copied.String()}
	var details []string
	if c.Planned > 0 {
		details = append(details, fmt.Sprintf("%.0f%% of the %s planned", 100*float64(c.Copied)/float64(c.Planned), c.Planned))
	}
	if c.Estimated {
		details = append(details, "an estimate")
	}
	if c.Partial {
		details = append(details, "perhaps more")
	}
	f.Detail = strings.Join(details, "; ")
	return f
}

func (r Report) diskFigure() figure {
	t := tallyOf(r.Disks)
	f := figure{Label: "Disks deleted", Value: fmt.Sprint(t.given), Detail: strings.TrimPrefix(t.doubts(), "; "), Doubt: t.inDoubt() || len(r.Gaps) > 0}
	switch {
	case len(r.Gaps) > 0:
		f.Detail = "that the histories still show" + t.doubts()
	case t.given > 0 && !t.inDoubt():
		f.Detail = "each with its proof"
	}
	return f
}

type tally struct{ given, unproven, unknown int }

func tallyOf(list []Loss) (t tally) {
	for _, loss := range list {
		switch {
		case loss.Fate == FateUnknown:
			t.unknown++
		case loss.GivenUp():
			if t.given++; loss.inDoubt() {
				t.unproven++
			}
		}
	}
	return t
}

func (t tally) inDoubt() bool { return t.unproven+t.unknown > 0 }

func (t tally) doubts() (text string) {
	if t.unproven > 0 {
		text += fmt.Sprintf("; %d with no proof on record", t.unproven)
	}
	if t.unknown > 0 {
		text += fmt.Sprintf("; %d more with no recorded result", t.unknown)
	}
	return text
}
