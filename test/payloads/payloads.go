// Package payloads checks the JSON of every value that enters a workflow history against golden files.
//
// Replaying histories is not enough, because a replay does not compare inputs. It still passes after a JSON field is
// renamed, although a running upgrade would then read that field as empty.
//
// Each release has a directory of golden files here, which never changes. The directory "unreleased" has the payloads
// that have changed since the last release.
package payloads

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const unreleased = "unreleased"

var update = flag.Bool("update", false, "write the golden files of the payloads that have changed since the last release")

// Check compares each payload type with the golden files of the same name under root. Every golden file must decode
// without losing a value, and a type's newest golden file must match the type's current JSON.
func Check(t *testing.T, root string, types map[string]reflect.Type) {
	if *update {
		require.NoError(t, os.RemoveAll(filepath.Join(root, unreleased)))
	}
	paths, err := filepath.Glob(filepath.Join(root, "*", "*.json"))
	require.NoError(t, err)
	newestGolden := map[string]string{}
	for _, path := range paths { // sorted by release, with unreleased last
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		golden, err := os.ReadFile(path)
		require.NoError(t, err)
		newestGolden[name] = string(golden)
		if assert.Contains(t, types, name, "%s belongs to a payload that no longer exists", path) {
			lost, err := valuesLostInRoundTrip(golden, types[name])
			assert.NoError(t, err, "%s no longer decodes", path)
			assert.Empty(t, lost, "a running upgrade would lose these fields of %s", path)
		}
	}
	for name, payload := range types {
		encoded, err := json.MarshalIndent(sample(payload).Interface(), "", " ")
		require.NoError(t, err, name)
		current := string(encoded) + "\n"
		if *update && current != newestGolden[name] {
			require.NoError(t, os.MkdirAll(filepath.Join(root, unreleased), 0o755))
			require.NoError(t, os.WriteFile(filepath.Join(root, unreleased, name+".json"), []byte(current), 0o644))
			continue
		}
		assert.Equal(t, newestGolden[name], current, "the JSON of %s has changed; if a field was added, run this test with -update", name)
	}
}

// valuesLostInRoundTrip decodes a golden file into a type, encodes it again, and lists the values that are missing from
// the result.
func valuesLostInRoundTrip(golden []byte, payload reflect.Type) ([]string, error) {
	value := reflect.New(payload)
	if err := json.Unmarshal(golden, value.Interface()); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(value.Interface())
	if err != nil {
		return nil, err
	}
	var before, after any
	if err := json.Unmarshal(golden, &before); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(encoded, &after); err != nil {
		return nil, err
	}
	kept := leaves("", after)
	return slices.DeleteFunc(leaves("", before), func(leaf string) bool { return slices.Contains(kept, leaf) }), nil
}

// leaves lists a JSON document's values, each with its path.
func leaves(path string, document any) (found []string) {
	switch document := document.(type) {
	case map[string]any:
		for key, value := range document {
			found = append(found, leaves(path+"."+key, value)...)
		}
	case []any:
		for _, value := range document {
			found = append(found, leaves(path+"[]", value)...)
		}
	default:
		encoded, _ := json.Marshal(document) // a decoded value always encodes
		found = append(found, path+"="+string(encoded))
	}
	return found
}

// sample returns a value of the type with every field filled in, so that omitempty leaves no field out of the JSON.
func sample(typ reflect.Type) reflect.Value {
	value := reflect.New(typ).Elem()
	fill(value)
	return value
}

func fill(value reflect.Value) {
	switch typ := value.Type(); {
	case typ == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)))
	case typ == reflect.TypeFor[json.RawMessage]():
		value.SetBytes([]byte("{}"))
	case typ.Kind() == reflect.Struct:
		for field, inner := range value.Fields() {
			if (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				fill(inner)
			}
		}
	case typ.Kind() == reflect.Pointer:
		value.Set(sample(typ.Elem()).Addr())
	case typ.Kind() == reflect.Slice:
		value.Set(reflect.Append(value, sample(typ.Elem())))
	case typ.Kind() == reflect.Map:
		value.Set(reflect.MakeMap(typ))
		value.SetMapIndex(sample(typ.Key()), sample(typ.Elem()))
	case typ.Kind() == reflect.String:
		value.SetString("text")
	case typ.Kind() == reflect.Bool:
		value.SetBool(true)
	default: // a number; any other kind panics, because it has no stable JSON
		value.Set(reflect.ValueOf(1).Convert(typ))
	}
}
