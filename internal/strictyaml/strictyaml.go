// Package strictyaml decodes hand-written YAML or JSON, and rejects whatever a lenient decoder would drop or guess at.
//
// Libraries parse the text. This package fills in the structs itself, so that an error can name the field's path,
// suggest a spelling, and leave out a value that may be a secret.
package strictyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Unmarshal decodes one YAML or JSON document into the struct that target points to, using the struct's json tags. A
// field that is unknown, repeated, in the wrong case or without a value is an error.
func Unmarshal(data []byte, target any) error {
	document, err := parseDocument(data)
	if err == nil {
		err = decode("", document, reflect.ValueOf(target).Elem())
	}
	if err != nil && Shorten(err.Error()) != err.Error() {
		return errors.New(Shorten(err.Error()))
	}
	return err
}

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
	// The parser copies a %TAG directive's text into every value that uses it, which can exhaust memory. The zero bytes
	// are removed so that the directive is also found in UTF-16.
	if bytes.Contains(bytes.ReplaceAll(data, []byte{0}, nil), []byte("%TAG")) {
		return nil, errors.New("it contains a %TAG directive, which Decant does not support")
	}
	var documents []any
	decoder, allowance := yaml.NewDecoder(bytes.NewReader(data)), sizeAllowance(len(data)+maxAliasExpansion)
	for {
		var node yaml.Node
		var document any
		err := decoder.Decode(&node)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, syntaxError(data, err)
		}
		if document, err = allowance.convert(&node); err != nil {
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
	default:
		return nil, fmt.Errorf("it contains %d documents separated by ---, and only one is read", len(documents))
	}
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

var unmarshalerType = reflect.TypeFor[json.Unmarshaler]()

// decode stores a parsed value in target. path names the value in errors, as in "clusters[0].port".
func decode(path string, value any, target reflect.Value) error {
	if value == nil {
		return fmt.Errorf("%s has no value: give it one or leave it out", path)
	}
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	switch {
	case target.Addr().Type().Implements(unmarshalerType):
		return decodeScalar(path, value, target)
	case target.Kind() == reflect.Struct:
		return decodeStruct(path, value, target)
	case target.Kind() == reflect.Map:
		return decodeMap(path, value, target)
	case target.Kind() == reflect.Slice:
		return decodeList(path, value, target)
	default:
		return decodeScalar(path, value, target)
	}
}

func decodeStruct(path string, value any, target reflect.Value) error {
	given, ok := value.(map[string]any)
	if !ok {
		return wrongKindError(path, "fields of the form name: value", value)
	}
	fields := map[string]reflect.Value{}
	for i := range target.NumField() {
		name, _, _ := strings.Cut(target.Type().Field(i).Tag.Get("json"), ",")
		if name != "" && name != "-" {
			fields[name] = target.Field(i)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		field, known := fields[name]
		if !known {
			return fmt.Errorf("unknown field %q; %s", joinPath(path, name), Suggest(name, slices.Sorted(maps.Keys(fields))))
		}
		if err := decode(joinPath(path, name), given[name], field); err != nil {
			return err
		}
	}
	return nil
}

func decodeMap(path string, value any, target reflect.Value) error {
	given, ok := value.(map[string]any)
	if !ok {
		return wrongKindError(path, "entries of the form name: value", value)
	}
	target.Set(reflect.MakeMap(target.Type()))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if err := checkVisible("a name under "+path, name); err != nil {
			return err
		}
		entry := reflect.New(target.Type().Elem()).Elem()
		if err := decode(joinPath(path, name), given[name], entry); err != nil {
			return err
		}
		target.SetMapIndex(reflect.ValueOf(name), entry)
	}
	return nil
}

func decodeList(path string, value any, target reflect.Value) error {
	given, ok := value.([]any)
	if !ok {
		return wrongKindError(path, "a list, such as [a, b]", value)
	}
	target.Set(reflect.MakeSlice(target.Type(), len(given), len(given)))
	for i, item := range given {
		if err := decode(fmt.Sprintf("%s[%d]", path, i), item, target.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func decodeScalar(path string, value any, target reflect.Value) error {
	if text, isText := value.(string); isText {
		if err := checkVisible(path, text); err != nil {
			return err
		}
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return wrongKindError(path, "a plain value", value)
	}
	err = json.Unmarshal(encoded, target.Addr().Interface())
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch {
		expected := map[reflect.Kind]string{reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Int32: "a whole number"}[target.Kind()]
		if expected == "" {
			expected = "text"
		}
		return wrongKindError(path, expected, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// checkVisible rejects the invisible characters that text copied from a web page often has. Such text looks right, but
// matches no name.
func checkVisible(path, text string) error {
	for _, character := range text {
		if character > unicode.MaxASCII && (!unicode.IsPrint(character) || character == unicode.ReplacementChar) {
			return fmt.Errorf("%s has the character %U, which is invisible, damaged or a non-breaking space; retype it", path, character)
		}
	}
	return nil
}

// wrongKindError reports a value of the wrong type. It does not quote the value, which may be a misplaced secret.
func wrongKindError(path, expected string, value any) error {
	got := "a number"
	switch value.(type) {
	case string:
		got = "text"
	case bool:
		got = "true or false"
	case []any:
		got = "a list"
	case map[string]any:
		got = "a set of fields"
	}
	if path == "" {
		path = "it"
	}
	return fmt.Errorf("%s must be %s, not %s", path, expected, got)
}

func joinPath(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
