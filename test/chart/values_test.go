package chart

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/worker"
)

// defaults returns the chart's default values, by dotted name.
func defaults(t *testing.T) map[string]any {
	leaves := map[string]any{}
	var walk func(name string, value any)
	walk = func(name string, value any) {
		fields, _ := value.(map[string]any)
		if len(fields) == 0 {
			leaves[name[1:]] = value
		}
		for key, field := range fields {
			walk(name+"."+key, field)
		}
	}
	walk("", decode[any](t, read(t, chartDir+"/values.yaml")))
	return leaves
}

func TestTheDocsListEveryValueWithItsDefault(t *testing.T) {
	_, section, _ := strings.Cut(read(t, installPage), "\n## Values\n")
	section, _, _ = strings.Cut(section, "\n## ")
	documented := map[string]any{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `([^`]+)` \\|").FindAllStringSubmatch(section, -1) {
		documented[row[1]] = decode[any](t, row[2])
	}
	assert.Equal(t, defaults(t), documented)
}

func TestTheSchemaKnowsEveryFieldOfTheConfiguration(t *testing.T) {
	type schema struct {
		Properties           map[string]schema
		AdditionalProperties json.RawMessage
	}
	var values, provider schema
	require.NoError(t, json.Unmarshal([]byte(read(t, chartDir+"/values.schema.json")), &values))
	config := values.Properties["config"]
	require.NoError(t, json.Unmarshal(config.Properties["providers"].AdditionalProperties, &provider))
	assert.ElementsMatch(t, fieldsOf[worker.Config](), slices.Collect(maps.Keys(config.Properties)))
	assert.ElementsMatch(t, fieldsOf[worker.ProviderConfig](), slices.Collect(maps.Keys(provider.Properties)))
}

func fieldsOf[T any]() (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		names = append(names, field.Tag.Get("json"))
	}
	return names
}
