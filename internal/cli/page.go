package cli

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// page builds text for a terminal.
type page struct {
	strings.Builder
	// width is the column at which lines wrap. Zero turns wrapping off.
	width int
}

// minWrappedWidth is the least number of columns that wrapping needs. If the indentation leaves fewer columns, the text
// stays on one long line.
const minWrappedWidth = 30

// unbreakableWord matches a word. Text in backticks counts as one word, so that wrapping never splits a command to paste.
var unbreakableWord = regexp.MustCompile("(?:`[^`]*`|[^ ])+")

func (p *page) writeHeading(text string) { p.WriteString("\n" + text + "\n") }

// writeLine writes a prefix and a text. If the text wraps, the following lines are indented to where the text began.
func (p *page) writeLine(prefix, text string) {
	current, indent := prefix, utf8.RuneCountInString(prefix)
	for i, word := range unbreakableWord.FindAllString(text, -1) {
		switch {
		case i == 0:
			current += word
		case p.width-indent < minWrappedWidth || utf8.RuneCountInString(current+" "+word) <= p.width:
			current += " " + word
		default:
			p.WriteString(current + "\n")
			current = strings.Repeat(" ", indent) + word
		}
	}
	p.WriteString(strings.TrimRight(current, " ") + "\n")
}

// writeTable writes rows in aligned columns. The last cell of a row extends over all the remaining columns, and wraps.
func (p *page) writeTable(indent string, rows [][]string) {
	widths := map[int]int{}
	for _, row := range rows {
		for column, cell := range row[:len(row)-1] {
			widths[column] = max(widths[column], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		prefix := indent
		for column, cell := range row[:len(row)-1] {
			prefix += fmt.Sprintf("%-*s  ", widths[column], cell)
		}
		p.writeLine(prefix, row[len(row)-1])
	}
}

// groupBy groups the items that have the same key. The groups are in the order of their first items.
func groupBy[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, found := index[k]; !found {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}

// listAll lists names without leaving any out. It writes consecutive names as a range, as in "old-0 to old-49".
func listAll(names []string) string { return strings.Join(joinIntoRanges(names), ", ") }

// listSome is like listAll, but has at most limit entries, where a range counts as one entry. A longer list is cut
// short, as in "a, b, c and 7 more".
func listSome(names []string, limit int) string {
	if entries := joinIntoRanges(names); len(entries) <= limit {
		return strings.Join(entries, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}

// trailingNumber splits a name into a prefix and the number at its end. The number's leading zeros count as part of the
// prefix, so that only names with the same padding form a range.
var trailingNumber = regexp.MustCompile(`^(.*?)(0|[1-9]\d{0,8})$`)

// joinIntoRanges sorts names by prefix and number. It joins three or more names with consecutive numbers into one
// entry.
func joinIntoRanges(names []string) (entries []string) {
	type numbered struct {
		name, prefix string
		number       int
	}
	sorted := make([]numbered, len(names))
	for i, name := range names {
		sorted[i] = numbered{name, name, math.MinInt32} // a name without a number never joins a range
		if match := trailingNumber.FindStringSubmatch(name); match != nil {
			sorted[i].prefix = match[1]
			sorted[i].number, _ = strconv.Atoi(match[2]) // the pattern allows only numbers that fit
		}
	}
	slices.SortFunc(sorted, func(a, b numbered) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), cmp.Compare(a.number, b.number))
	})
	for len(sorted) > 0 {
		first, rangeLength := sorted[0], 1
		for rangeLength < len(sorted) && sorted[rangeLength].prefix == first.prefix && sorted[rangeLength].number == first.number+rangeLength {
			rangeLength++
		}
		if rangeLength < 3 {
			entries, sorted = append(entries, first.name), sorted[1:]
		} else {
			entries, sorted = append(entries, first.name+" to "+sorted[rangeLength-1].name), sorted[rangeLength:]
		}
	}
	return entries
}
