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

// helmComplaint has Helm hold values to the chart's schema and its other checks. An example may leave Temporal's address out.
func helmComplaint(t *testing.T, values string, flags ...string) string {
	dir, err := tools.Find()
	require.NoError(t, err)
	read(t, chart+"/values.schema.json") // so that Go's cache of test results sees it change
	arguments := []string{"template", "decant", chart, "--namespace", "decant", "--values", "-", "--set", "temporal.address=temporal:7233"}
	helm := exec.Command(dir.Program("helm"), append(arguments, flags...)...)
	var complaints strings.Builder
	helm.Env, helm.Stdin, helm.Stderr = []string{"HOME=" + t.TempDir()}, strings.NewReader(values), &complaints
	if err := helm.Run(); err != nil {
		return err.Error() + ": " + complaints.String()
	}
	return ""
}

func TestTheChartTakesEveryExampleOfItsValues(t *testing.T) {
	require.Contains(t, helmComplaint(t, "api: {enabeld: true}"), "enabeld")

	kinds, all := kinds(t), codeOf(t, pages(t)...)
	for _, example := range examplesOf(all) {
		if name, _ := classify(kinds, example.text); name == chartValues {
			assert.Empty(t, helmComplaint(t, example.text), example.place)
		}
	}
	for _, c := range all {
		for _, words := range shellCommands(c) {
			if flags := settingsOf(words); words[0] == "helm" && flags != nil && slices.ContainsFunc(words, namesTheChart) {
				values := ""
				if slices.Contains(words, "$LAB/values.yaml") { // they say what the guard may see
					values = "guard: {namespaces: [streaming], allowFrom: [{ipBlock: {cidr: 127.0.0.0/8}}]}"
				}
				assert.Empty(t, helmComplaint(t, values, flags...), c.place)
			}
		}
	}
}

func namesTheChart(word string) bool { return strings.HasSuffix(word, "helm/decant") }

// settingsOf picks the flags of a Helm command that set a value.
func settingsOf(words []string) (flags []string) {
	for i, word := range words[:len(words)-1] {
		if word == "--set" || word == "--set-string" || word == "--set-json" {
			flags = append(flags, word, words[i+1])
		}
	}
	return flags
}
