package mangle

import (
	"encoding/json"
	"maps"
	"slices"
)

// Losses lists every way in which a JSON document can lose one thing: a field is dropped, a value becomes
// null, empty or of another kind, or the text is cut off. None forges a value or takes an item out of a list.
func Losses(document string) []string {
	var root any
	if err := json.Unmarshal([]byte(document), &root); err != nil {
		return []string{""}
	}
	losses := []string{"", document[:len(document)/2], document[:len(document)-1]}
	for _, lesser := range lessen(root) {
		text, _ := json.Marshal(lesser) // it came from JSON
		losses = append(losses, string(text))
	}
	return losses
}

func lessen(value any) []any {
	lesser := []any{nil, "", []any{}, map[string]any{}}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			without := maps.Clone(value)
			delete(without, key)
			lesser = append(lesser, without)
			for _, field := range lessen(value[key]) {
				with := maps.Clone(value)
				with[key] = field
				lesser = append(lesser, with)
			}
		}
	case []any:
		for i := range value {
			for _, item := range lessen(value[i]) {
				lesser = append(lesser, slices.Replace(slices.Clone(value), i, i+1, item))
			}
		}
	}
	return lesser
}
