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

// checkRows compares a table's first column with what the program has.
func checkRows(t *testing.T, page, heading string, want []string) {
	t.Helper()
	rows := rowsOf(t, page, heading)
	for _, name := range want {
		if !slices.Contains(rows, name) {
			t.Errorf("%s: add a row for `%s` to the table headed %s", page, name, heading)
		}
	}
	for _, name := range rows {
		if !slices.Contains(want, name) {
			t.Errorf("%s: the table headed %s has `%s`, which the program has not", page, heading, name)
		}
	}
}

// fieldsOf yields the fields under which a value is written, through pointers, lists and maps. It stops at the types of other projects.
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

func TestEveryBlockedReasonHasItsRow(t *testing.T) {
	checkRows(t, "docs/reference/blockers.md", "Reason", constantsOf(t, "upgrade", "Reason"))
}

func TestEveryFieldOfTheRequestIsDocumented(t *testing.T) {
	checkRows(t, "docs/reference/request.md", "Field", fieldNames[upgrade.Request]())
	checkMentions(t, "docs/reference/request.md", "", reflect.TypeFor[upgrade.Request]())
}

func TestEveryFieldOfTheConfigurationIsDocumented(t *testing.T) {
	checkRows(t, "docs/reference/configuration.md", "Field", fieldNames[worker.Config]())
	checkMentions(t, "docs/reference/configuration.md", "", reflect.TypeFor[worker.Config]())
}

// ownPages are the parts of the configuration whose fields another page describes.
var ownPages = map[string]string{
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

// checkMentions looks for each field below a path, at any depth, in the code of the page that describes it.
func checkMentions(t *testing.T, page, path string, of reflect.Type) {
	t.Helper()
	for name, fieldType := range fieldsOf(of) {
		field, page := strings.TrimPrefix(path+"."+name, "."), page
		if own, moved := ownPages[field]; moved {
			page = own
		}
		mention := regexp.MustCompile(`\b` + name + `\b`)
		if !slices.ContainsFunc(codeOf(t, root+page), func(c code) bool { return mention.MatchString(c.text) }) && ownPages[field] == "" {
			t.Errorf("%s: describe the field `%s`, or name its page in ownPages", page, field)
		}
		checkMentions(t, page, field, fieldType)
	}
}
