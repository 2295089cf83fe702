package otlp

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// String formats each trace as an indented tree. Consecutive siblings with the same name, outcome and descendants share
// one line, which shows their count and total duration.
func (spans Spans) String() string {
	var out strings.Builder
	traces := map[string]Spans{}
	for _, s := range spans {
		traces[s.TraceID] = append(traces[s.TraceID], s)
	}
	for _, id := range spans.TraceIDs() {
		trace := traces[id]
		slices.SortStableFunc(trace, func(a, b Span) int { return a.Start.Compare(b.Start) })
		children := map[string]Spans{}
		for _, s := range trace {
			children[s.ParentID] = append(children[s.ParentID], s)
		}
		fmt.Fprintf(&out, "trace %s, %d spans\n", id, len(trace))
		writeBranches(&out, buildBranches(children, children[""]), "  ")
		if orphans := trace.Orphans(); len(orphans) > 0 {
			out.WriteString("  (under spans that have not arrived)\n")
			writeBranches(&out, buildBranches(children, orphans), "    ")
		}
	}
	return out.String()
}

// branch is one line of the tree. It stands for one span, or for several consecutive siblings with the same name,
// outcome and descendants. For several siblings, the field branches has the descendants of the first sibling only.
type branch struct {
	name, outcome string
	count         int
	took          time.Duration
	branches      []branch
}

// buildBranches turns sibling spans into branches. children maps a span's id to its child spans. buildBranches deletes
// each entry of children that it uses, so that the descendants of a span that was sent twice appear only once.
func buildBranches(children map[string]Spans, siblings Spans) (branches []branch) {
	for _, s := range siblings {
		below := children[s.ID]
		delete(children, s.ID)
		b := branch{name: s.Name, count: 1, took: s.End.Sub(s.Start), branches: buildBranches(children, below)}
		if s.Failed {
			b.outcome = strings.TrimSuffix("  FAILED: "+s.Message, ": ")
		}
		if last := len(branches) - 1; last >= 0 && isSameShape(branches[last], b) {
			branches[last].count++
			branches[last].took += b.took
		} else {
			branches = append(branches, b)
		}
	}
	return branches
}

func isSameShape(a, b branch) bool {
	return a.name == b.name && a.outcome == b.outcome && slices.EqualFunc(a.branches, b.branches, isSameShape)
}

func writeBranches(out *strings.Builder, branches []branch, indent string) {
	for _, b := range branches {
		times := ""
		if b.count > 1 {
			times = fmt.Sprintf(" ×%d", b.count)
		}
		precision := 100 * time.Microsecond
		if b.took >= time.Second {
			precision = 100 * time.Millisecond
		}
		fmt.Fprintf(out, "%s%s%s  %s%s\n", indent, b.name, times, b.took.Round(precision), b.outcome)
		writeBranches(out, b.branches, indent+"  ")
	}
}
