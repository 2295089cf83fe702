package metrics

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/version"
)

func readFiles(t *testing.T, pattern string) string {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	var all []byte
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		all = append(all, text...)
	}
	return string(all)
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// The allowed values are read from the source, so that a new step or reason cannot be left without a series.
func TestEveryLabelHasAFixedVocabulary(t *testing.T) {
	source := readFiles(t, "../../upgrade/*.go") + readFiles(t, "guard.go")
	constants := func(kind string) []string { return captures(`(?m)^\t\w+ +`+kind+` = "(.+?)"`, source) }
	vocabularies := map[string][]string{
		"phase": constants("Phase"), "step": constants("Step"), "reason": constants("Reason"), "kind": constants("AlarmKind"),
		"trigger": constants("Trigger"), "decision": constants("Decision"), "cause": constants("ThrottleCause"), "version": {version.Get().Version},
	}
	families, err := metricsWithEverySeries(t).registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "decant_") {
			continue
		}
		values := map[string][]string{}
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				values[label.GetName()] = append(values[label.GetName()], label.GetValue())
			}
		}
		for label, got := range values {
			assert.ElementsMatch(t, vocabularies[label], got, "%s of %s", label, family.GetName())
		}
	}
}

func TestTheManualListsEveryMetricAndAlert(t *testing.T) {
	manual := readFiles(t, "../../docs/tasks/monitoring.md")
	families, err := metricsWithEverySeries(t).registry.Gather()
	require.NoError(t, err)
	var rows []string
	for _, family := range families {
		name := family.GetName()
		for _, label := range family.GetMetric()[0].GetLabel() {
			name += "{" + label.GetName() + "}"
		}
		if strings.HasPrefix(name, "decant_") {
			rows = append(rows, fmt.Sprintf("`%s` | %s", name, strings.ToLower(family.GetType().String())))
		}
	}
	assert.ElementsMatch(t, rows, captures("(?m)^\\| (`decant_\\S+` \\| \\w+)", manual))
	assert.Equal(t, captures(`alert: (\w+)`, readFiles(t, alertsFile)), captures("(?m)^\\| `(Decant\\w+)`", manual))
}
