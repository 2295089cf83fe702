package strictyaml

import (
	"fmt"
	"strings"
)

// Suggest names the known word that a misspelt one is closest to, or else lists them all.
func Suggest(word string, known []string) string {
	const maxEdits = 2
	best, bestEdits := "", maxEdits+1
	for _, candidate := range known {
		if len(word) > len(candidate)+maxEdits {
			continue
		}
		if edits := editDistance(strings.ToLower(word), strings.ToLower(candidate)); edits < bestEdits {
			best, bestEdits = candidate, edits
		}
	}
	if best == "" {
		return "choose from " + strings.Join(known, ", ")
	}
	return fmt.Sprintf("did you mean %q?", best)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
