package wording

import (
	"regexp"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
)

// ThisUpgrade stands for the upgrade's id in a fix, until WithID puts that in. The sentence that has it must make sense to leave out.
const ThisUpgrade = "<this-upgrade>"

var sentenceWithID = regexp.MustCompile(` ?[^.]*` + ThisUpgrade + "[^`]*`[^.]*\\.")

// WithID makes the commands in the blockers' fixes ready to paste. With no id no upgrade runs, and the commands that need one are left out.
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
