// Package lists has the small helpers for slices and sorting that the standard library lacks.
package lists

import "slices"

// AppendNew appends the items that are not in the list yet.
func AppendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// FalseFirst compares two booleans so that false sorts before true.
func FalseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
