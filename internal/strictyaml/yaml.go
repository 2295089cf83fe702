package strictyaml

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The parser takes some hundred bytes for each value, so what it is given is bounded by entries and not only by size.
// A request for 5,000 nodes, one on each line, has 15,000.
const maxEntries = 30_000

// countEntries counts every character at which YAML or JSON could begin another value, or a comment.
func countEntries(data []byte) (entries int) {
	for i, character := range data {
		switch character {
		case ',', '[', '{', '\n', '\r', '#', 0x85, 0xa8, 0xa9: // the last three end the other line breaks of Unicode
			entries++
		case '-', ':', '?':
			// UTF-16 puts a zero byte after each of them.
			if i+1 == len(data) || data[i+1] <= ' ' || character == '?' {
				entries++
			}
		}
	}
	return entries
}

// sizeBudget is how many more bytes a document may stand for, since an alias repeats what it names.
type sizeBudget int

const (
	maxAliasExpansion = 1 << 20
	// valueCost also bounds the depth of an alias that names itself.
	valueCost = 16
)

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

// convert is the library's Decode, whose check for repeated fields takes the square of their number and reports every pair.
func (budget *sizeBudget) convert(node *yaml.Node) (any, error) {
	if *budget -= sizeBudget(len(node.Value) + valueCost); *budget < 0 {
		return nil, fmt.Errorf("line %d: its aliases repeat too much", node.Line)
	}
	switch node.Kind {
	case yaml.DocumentNode:
		return budget.convert(node.Content[0])
	case yaml.AliasNode:
		*budget -= 16 * valueCost
		return budget.convert(node.Alias)
	case yaml.MappingNode:
		return budget.convertMapping(node)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		*budget -= sizeBudget(len(list) * valueCost)
		for i, item := range node.Content {
			var err error
			if list[i], err = budget.convert(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	default:
		return convertScalar(node)
	}
}

// convertScalar stops YAML from turning 010 into eight, and a name that looks like a date into a time.
func convertScalar(node *yaml.Node) (value any, _ error) {
	switch {
	case node.Tag == "!!str" || node.Tag == "!!timestamp":
		return node.Value, nil
	case node.Tag == "!!int" && leadingZero.MatchString(node.Value):
		return nil, fmt.Errorf("line %d: a number that starts with a zero would be read as octal; drop the zero, or quote it if it is text", node.Line)
	case node.Decode(&value) != nil:
		return nil, fmt.Errorf("line %d: the value does not suit its tag %s", node.Line, node.Tag)
	}
	return value, nil
}

// convertMapping follows YAML's merge key, under which a field of the mapping itself wins.
func (budget *sizeBudget) convertMapping(node *yaml.Node) (any, error) {
	fields, merged := map[string]any{}, []any(nil)
	for pair := range slices.Chunk(node.Content, 2) {
		key := cmp.Or(pair[0].Alias, pair[0])
		*budget -= sizeBudget(len(key.Value) + valueCost)
		value, err := budget.convert(pair[1])
		_, repeated := fields[key.Value]
		switch list, isList := value.([]any); {
		case err != nil:
			return nil, err
		case key.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("line %d: a field's name must be plain text", key.Line)
		case repeated:
			return nil, fmt.Errorf("line %d: field %q already defined", pair[0].Line, key.Value)
		case key.Tag != "!!merge":
			fields[key.Value] = value
		case isList:
			merged = append(merged, list...)
		default:
			merged = append(merged, value)
		}
	}
	for _, value := range merged {
		inherited, isMapping := value.(map[string]any)
		if !isMapping {
			return nil, fmt.Errorf("line %d: << takes only fields of the form name: value", node.Line)
		}
		*budget -= sizeBudget(len(inherited) * 4 * valueCost)
		for name, value := range inherited {
			if _, own := fields[name]; !own {
				fields[name] = value
			}
		}
	}
	return fields, nil
}

// Shorten cuts the middle out of an error that quotes a long input, since its start names the field and its end the cause.
func Shorten(message string) string {
	const head, tail = 300, 500
	if len(message) <= head+tail {
		return message
	}
	return strings.ToValidUTF8(message[:head], "") + " … " + strings.ToValidUTF8(message[len(message)-tail:], "")
}
