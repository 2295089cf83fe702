package strictyaml

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns a hint for a misspelt word: the closest known word, or the list of all of them if none is close.
func Suggest(word string, known []string) string {
	const maxEdits = 2
	best, bestEdits := "", maxEdits+1
	for _, candidate := range known {
		if len(word) > len(candidate)+maxEdits {
			continue
		}
		if edits := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); edits < bestEdits {
			best, bestEdits = candidate, edits
		}
	}
	if best == "" {
		return "choose from " + strings.Join(known, ", ")
	}
	return fmt.Sprintf("did you mean %q?", best)
}
