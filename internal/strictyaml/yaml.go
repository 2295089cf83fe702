package strictyaml

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxEntries limits the number of values in a document. A limit on size is not enough, because the parser allocates
// some hundred bytes for each value. A request with 5,000 nodes, one on each line, has 15,000 entries.
const maxEntries = 30_000

// countEntries counts the characters at which YAML or JSON could begin another value or a comment.
func countEntries(data []byte) (entries int) {
	for i, character := range data {
		switch character {
		case ',', '[', '{', '\n', '\r', '#', 0x85, 0xa8, 0xa9: // the last three are the final bytes of Unicode's other line breaks
			entries++
		case '-', ':', '?':
			// In UTF-16, the byte after each of these characters is zero.
			if i+1 == len(data) || data[i+1] <= ' ' || character == '?' {
				entries++
			}
		}
	}
	return entries
}

// sizeAllowance is how many more bytes a document may expand to. An alias repeats its anchor's value, so a small document
// can expand to a huge one.
type sizeAllowance int

const (
	maxAliasExpansion = 1 << 20
	// valueCost is charged for every value. It also limits the recursion of an alias that refers to itself.
	valueCost = 16
)

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

// convert turns a YAML node into maps, slices and scalars. The library's Decode is not used, because its check for
// repeated fields is quadratic and reports every pair.
func (allowance *sizeAllowance) convert(node *yaml.Node) (any, error) {
	*allowance -= sizeAllowance(len(node.Value) + valueCost)
	if *allowance < 0 {
		return nil, fmt.Errorf("line %d: the YAML aliases expand to too much data", node.Line)
	}
	switch node.Kind {
	case yaml.DocumentNode:
		return allowance.convert(node.Content[0])
	case yaml.AliasNode:
		*allowance -= 16 * valueCost
		return allowance.convert(node.Alias)
	case yaml.MappingNode:
		return allowance.convertMapping(node)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		*allowance -= sizeAllowance(len(list) * valueCost)
		for i, item := range node.Content {
			var err error
			if list[i], err = allowance.convert(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	default:
		return convertScalar(node)
	}
}

// convertScalar converts a scalar node. Unlike plain YAML, it does not read 010 as eight, or a name that looks like a
// date as a time.
func convertScalar(node *yaml.Node) (value any, _ error) {
	switch {
	case node.Tag == "!!str" || node.Tag == "!!timestamp":
		return node.Value, nil
	case node.Tag == "!!int" && leadingZero.MatchString(node.Value):
		return nil, fmt.Errorf("line %d: a number that starts with a zero would be read as octal; drop the zero, or quote it if it is text", node.Line)
	case node.Decode(&value) != nil:
		return nil, fmt.Errorf("line %d: the value does not match its tag %s", node.Line, node.Tag)
	}
	return value, nil
}

// convertMapping converts a mapping node, including its merge keys (<<). The mapping's own fields override merged ones.
func (allowance *sizeAllowance) convertMapping(node *yaml.Node) (any, error) {
	fields, merged := map[string]any{}, []any(nil)
	for pair := range slices.Chunk(node.Content, 2) {
		key := cmp.Or(pair[0].Alias, pair[0])
		*allowance -= sizeAllowance(len(key.Value) + valueCost)
		value, err := allowance.convert(pair[1])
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
		*allowance -= sizeAllowance(len(inherited) * 4 * valueCost)
		for name, value := range inherited {
			if _, own := fields[name]; !own {
				fields[name] = value
			}
		}
	}
	return fields, nil
}

// Shorten cuts the middle out of a long error message. It keeps the start, which names the field, and the end, which
// names the cause.
func Shorten(message string) string {
	const head, tail = 300, 500
	if len(message) <= head+tail {
		return message
	}
	return strings.ToValidUTF8(message[:head], "") + " … " + strings.ToValidUTF8(message[len(message)-tail:], "")
}
