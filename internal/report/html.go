package report

import (
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

//go:embed page.html page.css
var files embed.FS

// HTML writes the report as one page, which has no script and loads nothing.
func (r Report) HTML(w io.Writer) error {
	style, err := files.ReadFile("page.css")
	if err != nil {
		return err
	}
	request, err := yaml.Marshal(r.Request)
	if err != nil {
		return err
	}
	page, err := template.New("page.html").Funcs(pageFuncs).ParseFS(files, "page.html")
	if err != nil {
		return err
	}
	shown := min(len(r.Blocks), mostBlocks)
	return page.Execute(w, map[string]any{
		"R": r, "Style": template.CSS(style), "Title": r.title(), "Verdict": r.verdict(), "Tone": r.tone(), "Figures": r.figures(), "Timeline": r.timeline(),
		"About": r.Copying.about(), "Basis": r.Copying.basis(), "Largest": r.Copying.largest(), "AboutNames": aboutNames,
		"Blocks": r.Blocks[:shown], "MoreBlocks": r.Blocks[shown:], "Request": strings.TrimPrefix(string(request), "{}\n"),
		"ManyMachines": len(r.Machines) > mostLanes, "DoubtfulMachines": r.doubtfulMachines(),
	})
}

var pageFuncs = template.FuncMap{
	"moment": moment, "dated": dated, "count": wording.Count, "length": length,
	"lasted":  func(d upgrade.Duration) string { return length(time.Duration(d)) },
	"words":   func(name any) string { return words(fmt.Sprint(name)) },
	"percent": func(x float64) string { return fmt.Sprintf("%.2f%%", x) },
	"share":   func(part, whole upgrade.Bytes) float64 { return 100 * float64(part) / float64(max(1, whole)) },
	"sentence": func(text string) string {
		first, rest, _ := strings.Cut(text, " ")
		if strings.Trim(first, "abcdefghijklmnopqrstuvwxyz;:") == "" && first != "" { // and so no name, whose case matters
			first = strings.ToUpper(first[:1]) + first[1:]
		}
		return strings.TrimSpace(first + " " + rest)
	},
	"copied": Move.copied, "planned": plannedBytes, "when": Block.when, "heldUp": Block.heldUp, "who": Action.who, "check": Action.check, "deed": Action.deed, "remarks": Loss.remarks, "inDoubt": Loss.inDoubt,
}

// tone is the colour of the verdict, and the sign that says the same without colour.
type tone struct{ Class, Sign string }

func (r Report) tone() tone {
	switch {
	case r.Outcome == upgrade.PhaseSucceeded:
		return tone{"good", "✓"}
	case r.Open:
		return tone{"open", "…"}
	case r.Outcome == upgrade.PhaseAborted:
		return tone{"warn", "!"}
	}
	return tone{"bad", "×"}
}

func (c Copying) largest() (largest upgrade.Bytes) {
	for _, move := range c.Moves {
		largest = max(largest, move.Planned, *cmp.Or(move.Copied, &move.Planned))
	}
	return largest
}
