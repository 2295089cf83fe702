package docs

import (
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

// checkRows checks that a table's first column has exactly the wanted names.
func checkRows(t *testing.T, page, heading string, want []string) {
	t.Helper()
	rows := rowNamesOf(t, page, heading)
	for _, name := range want {
		if !slices.Contains(rows, name) {
			t.Errorf("%s: add a row for `%s` to the table headed %s", page, name, heading)
		}
	}
	for _, name := range rows {
		if !slices.Contains(want, name) {
			t.Errorf("%s: the table headed %s has `%s`, which the program does not have", page, heading, name)
		}
	}
}

// fieldsOf yields the JSON fields of a struct type, looking through pointers, slices and maps. It yields nothing for a
// type of another module.
func fieldsOf(of reflect.Type) iter.Seq2[string, reflect.Type] {
	for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice || of.Kind() == reflect.Map {
		of = of.Elem()
	}
	return func(yield func(string, reflect.Type) bool) {
		if of.Kind() != reflect.Struct || !strings.HasPrefix(of.PkgPath(), "github.com/decant/decant/") {
			return
		}
		for _, field := range reflect.VisibleFields(of) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" && !yield(name, field.Type) {
				return
			}
		}
	}
}

func fieldNames[T any]() (names []string) {
	for name := range fieldsOf(reflect.TypeFor[T]()) {
		names = append(names, name)
	}
	return names
}

func TestEveryBlockerReasonIsDocumented(t *testing.T) {
	checkRows(t, "docs/reference/blockers.md", "Reason", constantsOf(t, "upgrade", "Reason"))
}

func TestEveryFieldOfTheRequestIsDocumented(t *testing.T) {
	checkRows(t, "docs/reference/request.md", "Field", fieldNames[upgrade.Request]())
	checkFieldsAreMentioned(t, "docs/reference/request.md", "", reflect.TypeFor[upgrade.Request]())
}

func TestEveryFieldOfTheConfigurationIsDocumented(t *testing.T) {
	checkRows(t, "docs/reference/configuration.md", "Field", fieldNames[worker.Config]())
	checkFieldsAreMentioned(t, "docs/reference/configuration.md", "", reflect.TypeFor[worker.Config]())
}

// pageOfField names the page for each configuration field that is described outside the main configuration page.
var pageOfField = map[string]string{
	"clusters":             "docs/tasks/connect-to-brokers.md",
	"gates":                "docs/tasks/control.md",
	"notifications":        "docs/tasks/monitoring.md",
	"providers":            "docs/reference/providers.md",
	"providers.aks":        "docs/reference/clouds.md",
	"providers.aws":        "docs/reference/clouds.md",
	"providers.clusterAPI": "docs/reference/providers.md",
	"providers.gke":        "docs/reference/clouds.md",
	"providers.karpenter":  "docs/reference/providers.md",
	"triggered":            "docs/reference/request.md",
}

// checkFieldsAreMentioned checks that every field below a path, at any depth, appears in a snippet on its page.
func checkFieldsAreMentioned(t *testing.T, page, path string, of reflect.Type) {
	t.Helper()
	for name, fieldType := range fieldsOf(of) {
		field, page := strings.TrimPrefix(path+"."+name, "."), page
		if otherPage, found := pageOfField[field]; found {
			page = otherPage
		}
		mention := regexp.MustCompile(`\b` + name + `\b`)
		if !slices.ContainsFunc(snippetsOf(t, root+page), func(c snippet) bool { return mention.MatchString(c.text) }) && pageOfField[field] == "" {
			t.Errorf("%s: describe the field `%s`, or name its page in pageOfField", page, field)
		}
		checkFieldsAreMentioned(t, page, field, fieldType)
	}
}
