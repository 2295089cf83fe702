// Package wording formats the recurring parts of messages for people: lists, counts and commands to paste.
package wording

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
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

// ThisUpgrade is a placeholder for the upgrade's id in a blocker's fix, which WithID fills in. The placeholder must be
// part of a command in backticks. WithID may instead remove the placeholder's whole sentence, so the fix must make
// sense without that sentence.
const ThisUpgrade = "<this-upgrade>"

var sentenceWithID = regexp.MustCompile(` ?[^.]*` + ThisUpgrade + "[^`]*`[^.]*\\.")

// WithID puts the upgrade's id into the blockers' fixes, so that their commands can be pasted. An empty id means that
// no upgrade is running, and removes the sentences that need an id.
func WithID(blockers []upgrade.Blocker, id string) []upgrade.Blocker {
	blockers = slices.Clone(blockers)
	for i := range blockers {
		if fix := &blockers[i].Fix; id == "" {
			*fix = sentenceWithID.ReplaceAllString(*fix, "")
		} else {
			*fix = strings.ReplaceAll(*fix, ThisUpgrade, upgrade.ShellWord(id))
		}
	}
	return blockers
}
