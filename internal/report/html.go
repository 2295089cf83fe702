package report

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

//go:embed page.html
var pageTemplate string

//go:embed page.css
var pageStyle string

// HTML writes the report as a single page, which has no script and loads no other resource.
func (r Report) HTML(w io.Writer) error {
	request, err := yaml.Marshal(r.Request)
	if err != nil {
		return err
	}
	page, err := template.New("page.html").Funcs(pageFuncs).Parse(pageTemplate)
	if err != nil {
		return err
	}
	shown := min(len(r.Blockers), maxShownBlockers)
	return page.Execute(w, map[string]any{
		"R": r, "Style": template.CSS(pageStyle), "Title": r.title(), "Outcome": r.describeOutcome(), "OutcomeStyle": r.outcomeStyle(),
		"Figures": r.figures(), "Timeline": r.timeline(), "Request": strings.TrimPrefix(string(request), "{}\n"),
		"EstimateSign": r.Copying.estimateSign(), "CopyingFootnotes": r.Copying.footnotes(), "LargestMove": r.Copying.largestMove(),
		"Blockers": r.Blockers[:shown], "MoreBlockers": r.Blockers[shown:], "SenderFootnote": senderFootnote,
		"Throttles": lists.Map(r.Throttles, Throttling.section), "PlotColumns": plotColumns,
		"ManyMachines": len(r.Machines) > maxRows, "UnverifiedMachines": lists.Filter(r.Machines, Loss.lacksResultOrProof),
	})
}

var pageFuncs = template.FuncMap{
	"dayAndTime": formatDayAndTime, "dateAndTime": formatDateAndTime, "count": wording.Count, "length": formatDuration,
	"duration":   func(d upgrade.Duration) string { return formatDuration(time.Duration(d)) },
	"withSpaces": func(name any) string { return withSpaces(fmt.Sprint(name)) },
	"percent":    func(x float64) string { return fmt.Sprintf("%.2f%%", x) },
	"share":      func(part, whole upgrade.Bytes) float64 { return 100 * float64(part) / float64(max(1, whole)) },
	"sentence": func(text string) string {
		first, rest, _ := strings.Cut(text, " ")
		if strings.Trim(first, "abcdefghijklmnopqrstuvwxyz;:") == "" && first != "" { // a name, such as broker-0, must keep its case
			first = strings.ToUpper(first[:1]) + first[1:]
		}
		return strings.TrimSpace(first + " " + rest)
	},
	"floorWarning": Throttling.floorWarning, "limit": stretch.describeLimit,
	"copied": Move.describeCopied, "planned": describePlanned,
	"periods": BlockerRecord.describePeriods, "blockedTasks": BlockerRecord.blockedTasks,
	"sender": Action.sender, "verification": Action.verification, "describeAction": Action.describe,
	"describeResult": Result.describe, "remarks": Loss.remarks, "isUnverified": Loss.lacksResultOrProof,
}

// outcomeStyle is how the page shows the run's outcome: a CSS class for its colour, and a symbol for readers who cannot
// see the colour.
type outcomeStyle struct{ Class, Sign string }

func (r Report) outcomeStyle() outcomeStyle {
	switch {
	case r.Outcome == upgrade.PhaseSucceeded:
		return outcomeStyle{"good", "✓"}
	case r.Open:
		return outcomeStyle{"open", "…"}
	case r.Outcome == upgrade.PhaseAborted:
		return outcomeStyle{"warn", "!"}
	}
	return outcomeStyle{"bad", "×"}
}

func (c Copying) largestMove() (largest upgrade.Bytes) {
	for _, move := range c.Moves {
		largest = max(largest, move.Planned, *cmp.Or(move.Copied, &move.Planned))
	}
	return largest
}
