package systemtest

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

var errLost = errors.New("the answer was lost")

func loseAnswer(Answer) ([]byte, error) { return nil, errLost }

func nullAnswer(Answer) ([]byte, error) { return []byte("null"), nil }

func emptyAnswer(answer Answer) ([]byte, error) {
	if bytes.HasPrefix(answer.JSON, []byte("[")) {
		return []byte("[]"), nil
	}
	return []byte("{}"), nil
}

// recordAnswers returns a filter that appends each answer to the list, and passes the answer on unchanged.
func recordAnswers(answers *[]Answer) Filter {
	return func(answer Answer) ([]byte, error) {
		*answers = append(*answers, answer)
		return answer.JSON, nil
	}
}

// omitField returns a filter that removes a field from an answer, wherever the field occurs.
func omitField(field string) Filter {
	return func(answer Answer) ([]byte, error) {
		tree := decode(answer.JSON)
		eachObject(tree, func(object map[string]any) { delete(object, field) })
		return json.Marshal(tree)
	}
}

type damage struct {
	name   string
	filter Filter
}

// damagesTo lists the ways to damage the given answers. Each damage affects all answers of one Kind: it loses them,
// makes them empty or null, or omits one of their fields. If onlyLists is true, only fields that are lists are omitted.
func damagesTo(answers []Answer, onlyLists bool) (damages []damage) {
	filters := map[string]map[string]Filter{}
	for _, answer := range answers {
		if filters[answer.Kind] == nil {
			filters[answer.Kind] = map[string]Filter{"is lost": loseAnswer, "is empty": emptyAnswer, "is null": nullAnswer}
		}
		eachObject(decode(answer.JSON), func(object map[string]any) {
			for field, value := range object {
				if _, isList := value.([]any); isList || !onlyLists {
					filters[answer.Kind]["lacks "+field] = omitField(field)
				}
			}
		})
	}
	for _, kind := range slices.Sorted(maps.Keys(filters)) {
		for _, name := range slices.Sorted(maps.Keys(filters[kind])) {
			damages = append(damages, damage{kind + " " + name, func(answer Answer) ([]byte, error) {
				if answer.Kind != kind {
					return answer.JSON, nil
				}
				return filters[kind][name](answer)
			}})
		}
	}
	return damages
}

// decode parses JSON into maps, slices and scalars. It returns nil for an answer without a body.
func decode(text []byte) (tree any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&tree)
	return tree
}

func eachObject(tree any, visit func(map[string]any)) {
	switch tree := tree.(type) {
	case map[string]any:
		visit(tree)
		for _, value := range tree {
			eachObject(value, visit)
		}
	case []any:
		for _, value := range tree {
			eachObject(value, visit)
		}
	}
}
