// Package strictyaml decodes what people type, YAML or JSON, and refuses whatever
// a lenient decoder would drop or guess at.
package strictyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Unmarshal decodes one YAML or JSON document into the struct that target points to,
// by its json tags. Unknown, repeated, wrongly cased and valueless fields are errors.
func Unmarshal(data []byte, target any) error {
	document, err := onlyDocument(data)
	if err != nil {
		return err
	}
	return decode("", document, reflect.ValueOf(target).Elem())
}

// ErrEmpty is returned for input that holds no document.
var ErrEmpty = errors.New("it is empty")

func onlyDocument(data []byte) (any, error) {
	var documents []any
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document any
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("it is not valid YAML or JSON: %s", strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " "))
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
		return nil, fmt.Errorf("it holds %d documents separated by ---, and only one is read", len(documents))
	}
}

var unmarshalerType = reflect.TypeFor[json.Unmarshaler]()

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
		return wrongKind(path, "fields of the form name: value", value)
	}
	fields := map[string]reflect.Value{}
	for i := range target.NumField() {
		name, _, _ := strings.Cut(target.Type().Field(i).Tag.Get("json"), ",")
		fields[name] = target.Field(i)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		field, known := fields[name]
		if !known {
			return fmt.Errorf("unknown field %q; %s", join(path, name), Suggest(name, slices.Sorted(maps.Keys(fields))))
		}
		if err := decode(join(path, name), given[name], field); err != nil {
			return err
		}
	}
	return nil
}

func decodeMap(path string, value any, target reflect.Value) error {
	given, ok := value.(map[string]any)
	if !ok {
		return wrongKind(path, "entries of the form name: value", value)
	}
	target.Set(reflect.MakeMap(target.Type()))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		entry := reflect.New(target.Type().Elem()).Elem()
		if err := decode(join(path, name), given[name], entry); err != nil {
			return err
		}
		target.SetMapIndex(reflect.ValueOf(name), entry)
	}
	return nil
}

func decodeList(path string, value any, target reflect.Value) error {
	given, ok := value.([]any)
	if !ok {
		return wrongKind(path, "a list, such as [a, b]", value)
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
	encoded, err := json.Marshal(value)
	if err != nil {
		return wrongKind(path, "a plain value", value)
	}
	err = json.Unmarshal(encoded, target.Addr().Interface())
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch {
		expected := map[reflect.Kind]string{reflect.Bool: "true or false", reflect.Int: "a whole number"}[target.Kind()]
		if expected == "" {
			expected = "text"
		}
		return wrongKind(path, expected, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// wrongKind leaves the value out, since a misplaced one may be a secret.
func wrongKind(path, expected string, value any) error {
	got := "a number"
	switch value.(type) {
	case string:
		got = "text"
	case bool:
		got = "true or false"
	case []any:
		got = "a list"
	case map[string]any, map[any]any:
		got = "a set of fields"
	}
	if path == "" {
		path = "it"
	}
	return fmt.Errorf("%s must be %s, not %s", path, expected, got)
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
