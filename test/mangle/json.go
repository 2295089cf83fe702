package mangle

import (
	"encoding/json"
	"maps"
	"slices"
)

// IncompleteJSON returns variants of a JSON document that have each lost some information in one of three ways:
//
//   - One field is dropped.
//   - One value is replaced with null, or with an empty string, list or object.
//   - The text is truncated.
//
// No variant invents a value, or removes a single item from a list.
func IncompleteJSON(document string) []string {
	var root any
	if err := json.Unmarshal([]byte(document), &root); err != nil {
		return []string{""}
	}
	documents := []string{"", document[:len(document)/2], document[:len(document)-1]}
	for _, value := range incompleteValues(root) {
		text, _ := json.Marshal(value) // a decoded value always encodes
		documents = append(documents, string(text))
	}
	return documents
}

func incompleteValues(value any) []any {
	variants := []any{nil, "", []any{}, map[string]any{}}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			without := maps.Clone(value)
			delete(without, key)
			variants = append(variants, without)
			for _, field := range incompleteValues(value[key]) {
				with := maps.Clone(value)
				with[key] = field
				variants = append(variants, with)
			}
		}
	case []any:
		for i := range value {
			for _, item := range incompleteValues(value[i]) {
				variants = append(variants, slices.Replace(slices.Clone(value), i, i+1, item))
			}
		}
	}
	return variants
}
