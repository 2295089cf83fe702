package strictyaml

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	k8sjson "sigs.k8s.io/json"
)

// ErrEmpty is returned if the input contains no document.
var ErrEmpty = errors.New("it is empty")

// parseDocument parses the input's single document into maps, slices and scalars.
func parseDocument(data []byte) (any, error) {
	if countEntries(data) > maxEntries {
		return nil, fmt.Errorf("it has over %d lines, fields and list items", maxEntries)
	}
	if document, isJSON, err := readJSON(data); isJSON {
		return document, err
	}
	// A %TAG directive is rejected because the parser copies its text into every value that uses it, which can exhaust
	// memory. The search ignores zero bytes, so that it also finds the directive in UTF-16 input.
	if bytes.Contains(bytes.ReplaceAll(data, []byte{0}, nil), []byte("%TAG")) {
		return nil, errors.New("it contains a %TAG directive, which Decant does not support")
	}
	var documents []any
	decoder, allowance := yaml.NewDecoder(bytes.NewReader(data)), sizeAllowance(len(data)+maxAliasExpansion)
	for {
		var node yaml.Node
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, syntaxError(data, err)
		}
		document, err := allowance.convert(&node)
		if err != nil {
			return nil, err
		}
		if document != nil {
			documents = append(documents, document)
		}
	}
	switch len(documents) {
	case 0:
		return nil, ErrEmpty
	case 1:
		return documents[0], nil
	}
	return nil, fmt.Errorf("it contains %d documents separated by ---, and only one is read", len(documents))
}

// syntaxError adds a hint to the parser's error for the common mistakes that are hard to see.
func syntaxError(data []byte, err error) error {
	cause := strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " ")
	switch {
	case bytes.Contains(data, []byte("```")):
		cause += "; remove the Markdown fence"
	case bytes.Contains(data, []byte("\u00a0")):
		cause += "; replace the non-breaking spaces with plain ones"
	case bytes.Contains(data, []byte("\n\t")) && strings.Contains(cause, "cannot start any token"):
		cause += "; indent YAML with spaces, not tabs"
	case slashComment.Match(data):
		cause += "; a comment starts with #, not with // or /*"
	}
	return fmt.Errorf("it is not valid YAML or JSON: %s", cause)
}

var slashComment = regexp.MustCompile(`(?m)(^|\s)/[/*]`)

// maxEntries limits the number of values and comments in the input, as countEntries estimates it. A limit on the size
// of the text is not enough, because the parser allocates several hundred bytes for each value. An upgrade request that
// lists 5,000 nodes, one on each line, has 15,000 entries.
const maxEntries = 30_000

// countEntries counts the characters at which YAML or JSON could begin another value or a comment.
func countEntries(data []byte) (entries int) {
	for i, character := range data {
		switch character {
		case ',', '[', '{', '\n', '\r', '#', 0x85, 0xa8, 0xa9: // the last three are the final bytes of Unicode's other line breaks
			entries++
		case '-', ':', '?':
			// '-' and ':' count only before white space or the end. The test also accepts the zero byte that follows
			// them in UTF-16.
			if i+1 == len(data) || data[i+1] <= ' ' || character == '?' {
				entries++
			}
		}
	}
	return entries
}

// sizeAllowance is the number of bytes by which the parsed document may still grow. A YAML alias repeats its anchor's
// value, so a small text can expand to a huge document.
type sizeAllowance int

const (
	// maxAliasExpansion is the number of bytes by which the parsed document may be larger than its text.
	maxAliasExpansion = 1 << 20
	// bytesPerValue is subtracted from the allowance for every value, in addition to the length of the value's text. An
	// alias that refers to itself therefore uses up the allowance, which ends the recursion.
	bytesPerValue = 16
)

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

// convert turns a YAML node into maps, slices and scalars, and subtracts their size from the allowance. The library's
// Decode is not used, because its check for repeated fields takes quadratic time and reports every pair of repeats.
func (allowance *sizeAllowance) convert(node *yaml.Node) (any, error) {
	*allowance -= sizeAllowance(len(node.Value) + bytesPerValue)
	if *allowance < 0 {
		return nil, fmt.Errorf("line %d: the YAML aliases expand to too much data", node.Line)
	}
	switch node.Kind {
	case yaml.DocumentNode:
		return allowance.convert(node.Content[0])
	case yaml.AliasNode:
		*allowance -= 16 * bytesPerValue
		return allowance.convert(node.Alias)
	case yaml.MappingNode:
		return allowance.convertMapping(node)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		*allowance -= sizeAllowance(len(list) * bytesPerValue)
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

// convertScalar converts a scalar node, with two differences from plain YAML. It rejects a number such as 010, which
// YAML reads as octal. It keeps text that looks like a date as text.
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
		*allowance -= sizeAllowance(len(key.Value) + bytesPerValue)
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
		*allowance -= sizeAllowance(len(inherited) * 4 * bytesPerValue)
		for name, value := range inherited {
			if _, own := fields[name]; !own {
				fields[name] = value
			}
		}
	}
	return fields, nil
}

// readJSON parses the input if it is valid JSON. The YAML parser cannot read all JSON: it rejects tabs between tokens,
// escaped slashes, and the escapes for characters beyond U+FFFF.
func readJSON(data []byte) (document any, isJSON bool, err error) {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(text) || !json.Valid(text) {
		return nil, false, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := checkRepeatedFields(decoder, text); err != nil {
		return nil, true, err
	}
	err = k8sjson.UnmarshalCaseSensitivePreserveInts(text, &document)
	if overflow, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, true, fmt.Errorf("line %d: a number is too large", lineAt(text, overflow.Offset))
	}
	if err == nil && document == nil {
		err = ErrEmpty
	}
	return document, true, err
}

// checkRepeatedFields consumes the decoder's next value, and fails at the first field that an object has twice. The
// equivalent check in sigs.k8s.io/json is not used, because it builds the full path of every repeat, which can take
// gigabytes for one input.
func checkRepeatedFields(decoder *json.Decoder, text []byte) error {
	opening, err := decoder.Token()
	if opening != json.Delim('{') && opening != json.Delim('[') {
		return err
	}
	seen := map[json.Token]bool{}
	for decoder.More() {
		if opening == json.Delim('{') {
			name, _ := decoder.Token() // the text is known to be valid
			if seen[name] {
				return fmt.Errorf("line %d: field %q already defined", lineAt(text, decoder.InputOffset()), name)
			}
			seen[name] = true
		}
		if err := checkRepeatedFields(decoder, text); err != nil {
			return err
		}
	}
	_, err = decoder.Token() // the closing bracket
	return err
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n"))
}
