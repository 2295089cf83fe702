package docs

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab/tools"
)

// helmTemplateError renders the chart with the values, and returns Helm's error or "". It sets Temporal's address, so
// that an example may leave it out.
func helmTemplateError(t *testing.T, values string, flags ...string) string {
	dir, err := tools.Find()
	require.NoError(t, err)
	readFile(t, chart+"/values.schema.json") // Reading the schema makes Go's test cache notice when it changes.
	arguments := []string{"template", "decant", chart, "--namespace", "decant", "--values", "-", "--set", "temporal.address=temporal:7233"}
	helm := exec.Command(dir.Program("helm"), append(arguments, flags...)...)
	var stderr strings.Builder
	helm.Env, helm.Stdin, helm.Stderr = []string{"HOME=" + t.TempDir()}, strings.NewReader(values), &stderr
	if err := helm.Run(); err != nil {
		return err.Error() + ": " + stderr.String()
	}
	return ""
}

func TestTheChartAcceptsEveryExampleOfItsValues(t *testing.T) {
	require.Contains(t, helmTemplateError(t, "api: {enabeld: true}"), "enabeld")

	kinds, all := exampleKinds(t), snippetsOf(t, manualPages(t)...)
	for _, example := range examplesOf(all) {
		if name, _ := classify(kinds, example.text); name == chartValues {
			assert.Empty(t, helmTemplateError(t, example.text), example.location)
		}
	}
	for _, c := range all {
		for _, words := range shellCommands(c) {
			if flags := setFlagsOf(words); words[0] == "helm" && flags != nil && slices.ContainsFunc(words, isChartPath) {
				values := ""
				if slices.Contains(words, "$LAB/values.yaml") { // The lab's values set the guard's namespaces and callers.
					values = "guard: {namespaces: [streaming], allowFrom: [{ipBlock: {cidr: 127.0.0.0/8}}]}"
				}
				assert.Empty(t, helmTemplateError(t, values, flags...), c.location)
			}
		}
	}
}

func isChartPath(word string) bool { return strings.HasSuffix(word, "helm/decant") }

// setFlagsOf returns the --set flags of a Helm command, each followed by its value.
func setFlagsOf(words []string) (flags []string) {
	for i, word := range words[:len(words)-1] {
		if word == "--set" || word == "--set-string" || word == "--set-json" {
			flags = append(flags, word, words[i+1])
		}
	}
	return flags
}
