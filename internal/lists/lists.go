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

// Filter returns the items that match, in a new slice. It returns nil if no item matches.
func Filter[T any](list []T, matches func(T) bool) (matching []T) {
	for _, item := range list {
		if matches(item) {
			matching = append(matching, item)
		}
	}
	return matching
}

// Find returns the first item that matches, and whether there is such an item.
func Find[T any](list []T, matches func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i], true
	}
	return item, false
}

// All reports whether every item matches. It is true of an empty list.
func All[T any](list []T, matches func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !matches(item) })
}

// Map converts each item. It returns nil for an empty list.
func Map[T, U any](list []T, convert func(T) U) (converted []U) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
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
