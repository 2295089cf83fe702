package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// figure is one of the headline numbers at the top of a report.
type figure struct {
	Label, Value, Detail string
	// NeedsAttention is true if the reader should look into the figure.
	NeedsAttention bool
}

func (r Report) figures() []figure {
	var figures []figure
	if r.NodesTotal > 0 {
		machines := countLosses(r.Machines)
		figures = append(figures, figure{
			Label: "Nodes upgraded", Value: fmt.Sprintf("%d of %d", r.NodesDone, r.NodesTotal), NeedsAttention: machines.needsAttention(),
			Detail: wording.Count(machines.done, "machine") + " removed, rebooted or handed over" + machines.caveats(),
		})
	}
	took := figure{Label: "Took", Value: formatDuration(r.Length())}
	if r.Open {
		took.Label = "Running for"
	}
	if r.Estimate > 0 {
		took.Detail = "the plan expected " + formatDuration(time.Duration(r.Estimate))
	}
	figures = append(figures, took)
	if len(r.Copying.Moves) > 0 && !r.Request.DryRun {
		figures = append(figures, r.Copying.figure())
	}
	blocked := figure{Label: "Blocked", Value: "never"}
	var details []string
	if len(r.Blockers) > 0 {
		blocked.Value, details = formatDuration(time.Duration(r.Blocked)), []string{wording.Count(len(r.Blockers), "blocker")}
	}
	for _, phase := range []upgrade.Phase{upgrade.PhasePaused, upgrade.PhaseAwaitingApproval} {
		if spans := r.waitsIn(phase); len(spans) > 0 {
			details = append(details, formatDuration(time.Duration(totalDuration(spans)))+" "+withSpaces(phase))
		}
	}
	blocked.Detail = strings.Join(details, "; ")
	return append(figures, blocked, r.diskFigure())
}

func (r Report) waitsIn(phase upgrade.Phase) (spans []Span) {
	for _, wait := range r.Waits {
		if wait.Phase == phase {
			spans = append(spans, wait.Span)
		}
	}
	return spans
}

func (c Copying) figure() figure {
	f := figure{Label: "Copied", Value: c.estimateSign() + c.Copied.String()}
	var details []string
	if c.Planned > 0 {
		details = append(details, fmt.Sprintf("%.0f%% of the %s planned", 100*float64(c.Copied)/float64(c.Planned), c.Planned))
	}
	if c.Estimated {
		details = append(details, "an estimate")
	}
	if c.Partial {
		details = append(details, "more may have been copied")
	}
	f.Detail = strings.Join(details, "; ")
	return f
}

func (r Report) diskFigure() figure {
	counts := countLosses(r.DeletedDisks)
	f := figure{Label: "Disks deleted", Value: fmt.Sprint(counts.done), Detail: strings.TrimPrefix(counts.caveats(), "; ")}
	f.NeedsAttention = counts.needsAttention() || len(r.Gaps) > 0
	switch {
	case len(r.Gaps) > 0:
		f.Detail = "according to the remaining histories" + counts.caveats()
	case counts.done > 0 && !counts.needsAttention():
		f.Detail = "each with its proof"
	}
	return f
}

// lossCounts counts the losses that took effect, how many of those have no proof on record, and the losses whose result
// is unknown.
type lossCounts struct{ done, unproven, unknown int }

func countLosses(list []Loss) (counts lossCounts) {
	for _, loss := range list {
		switch {
		case loss.Result == ResultUnknown:
			counts.unknown++
		case loss.tookEffect():
			counts.done++
			if loss.isUnverified() {
				counts.unproven++
			}
		}
	}
	return counts
}

func (counts lossCounts) needsAttention() bool { return counts.unproven+counts.unknown > 0 }

func (counts lossCounts) caveats() (text string) {
	if counts.unproven > 0 {
		text += fmt.Sprintf("; %d with no proof on record", counts.unproven)
	}
	if counts.unknown > 0 {
		text += fmt.Sprintf("; %d more with no recorded result", counts.unknown)
	}
	return text
}
