// Package strictyaml decodes hand-written YAML or JSON, and rejects whatever a lenient decoder would drop or guess at.
//
// Libraries parse the text and convert the scalars. This package walks the structs, maps and lists itself, so that an
// error can name the field's path, suggest a spelling, and leave out a value that may be a secret.
package strictyaml

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Unmarshal decodes one YAML or JSON document into the struct that target points to, using the struct's json tags. It
// is an error if a field is unknown, is repeated, has no value, or has the wrong upper or lower case.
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

// decode stores a parsed value in target. path names the value in errors, as in "clusters[0].port".
func decode(path string, value any, target reflect.Value) error {
	if value == nil {
		return fmt.Errorf("%s has no value: give it one or leave it out", path)
	}
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	switch _, decodesItself := reflect.TypeAssert[json.Unmarshaler](target.Addr()); {
	case decodesItself:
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
	for declaration, field := range target.Fields() {
		if name, _, _ := strings.Cut(declaration.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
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
		expected := map[reflect.Kind]string{reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Int32: "a whole number"}
		return wrongKindError(path, cmp.Or(expected[target.Kind()], "text"), value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// checkVisible returns an error if the text has an invisible character, as text copied from a web page often does. A
// name with such a character looks right, but does not match the real name.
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
	return fmt.Errorf("%s must be %s, not %s", cmp.Or(path, "it"), expected, got)
}

func joinPath(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// Suggest returns a hint for a misspelt word. The hint names the closest known word, or lists all the known words if
// none is close.
func Suggest(word string, known []string) string {
	const maxEdits = 2
	best, bestEdits := "", maxEdits+1
	for _, candidate := range known {
		if len(word) > len(candidate)+maxEdits {
			continue
		}
		if edits := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(candidate)); edits < bestEdits {
			best, bestEdits = candidate, edits
		}
	}
	if best == "" {
		return "choose from " + strings.Join(known, ", ")
	}
	return fmt.Sprintf("did you mean %q?", best)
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
