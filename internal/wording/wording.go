// Package wording formats the recurring parts of messages for people: lists, counts and commands to paste.
package wording

import (
	"fmt"
	"slices"
	"strings"
)

// Enumerate lists names for a person: sorted, without duplicates, and shortened if there are many.
func Enumerate(names []string) string {
	const shown = 8
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Count formats a number and a noun, as in "1 node" and "2 nodes".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
