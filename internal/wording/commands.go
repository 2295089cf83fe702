package wording

import (
	"regexp"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
)

// ThisUpgrade is a placeholder for the upgrade's id in a blocker's fix, which WithID fills in. It must be part of a
// command in backticks, and the fix must still make sense without the sentence that contains it.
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
