package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

// pressTab makes the request that a shell's completion script makes when Tab is pressed at the end of the line.
func pressTab(t require.TestingT, line string) (candidates []string, directive cobra.ShellCompDirective) {
	code, out, errOut := runMain(append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(line, " ")...)...)
	require.Equal(t, 0, code, errOut)
	lines := strings.Fields(out)
	_, err := fmt.Sscanf(lines[len(lines)-1], ":%d", &directive)
	require.NoError(t, err, out)
	return lines[:len(lines)-1], directive
}

// requireCompletions requires that each line completes to exactly the given words, in any order, and not to file names.
func requireCompletions(t require.TestingT, lines map[string]string) {
	for line, want := range lines {
		candidates, directive := pressTab(t, line)
		require.ElementsMatch(t, strings.Fields(want), candidates, line)
		require.Equal(t, cobra.ShellCompDirectiveNoFileComp, directive, line)
	}
}

func TestFlagsCompleteToTheirValues(t *testing.T) {
	isolate(t)
	t.Setenv("DECANT_CONFIG", writeFile(t, `
providers: {fleet: {webhook: {url: "https://fleet.example.com", action: replace}}}
gates: {lag: {prometheus: {url: "https://prometheus.example.com"}}}
`))
	requireCompletions(t, map[string]string{
		"plan --disk ":        "move keep rebuild",
		"upgrade --disk=k":    "keep",
		"list -o ":            "text json",
		"upgrade --provider ": "fleet external",
		"plan --gates ":       "lag",
		// The request's flags reject repeats, and completion parses the flags twice.
		"plan --disk keep --dry-run --strategy ": "eager lazy",
		"plan --disk keep --stra":                "--strategy",
	})
}

func TestEveryFixedCandidateIsValidInARequest(t *testing.T) {
	isolate(t)
	for _, flag := range []string{"--disk", "--strategy", "--surge", "--retire", "--early-cordon", "--max-unavailable"} {
		candidates, _ := pressTab(t, "plan "+flag+" ")
		require.NotEmpty(t, candidates, flag)
		for _, candidate := range candidates {
			_, _, errOut := runMain("plan", "--nodes=old-0", flag, candidate)
			require.Contains(t, errOut, "check KUBECONFIG", "%s %s", flag, candidate)
		}
	}
}

func TestOnlyFileFlagsCompleteToFiles(t *testing.T) {
	isolate(t)
	requireCompletions(t, map[string]string{"plan ": "", "worker --api ": "", "upgrade --throttle ": "", "ghosts ": "", "status one ": ""})
	extensions, directive := pressTab(t, "upgrade -f ")
	require.Equal(t, cobra.ShellCompDirectiveFilterFileExt, directive)
	require.Contains(t, extensions, "yaml")
	_, directive = pressTab(t, "list --state-dir ")
	require.Equal(t, cobra.ShellCompDirectiveFilterDirs, directive)
}

func TestEveryCommandThatTakesAnIDCompletesIt(t *testing.T) {
	for _, command := range Command().Commands() {
		if strings.Contains(command.Use, "ID") {
			assert.NotNil(t, command.ValidArgsFunction, "add `%s` to argumentCompleters", command.Name())
		}
	}
}

func TestNodesAndSelectorsCompleteFromKubernetes(t *testing.T) {
	address := isolate(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/api/v1/nodes", r.URL.Path)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "items": [
			{"metadata": {"name": "old-0", "labels": {"pool": "old", "zone": "a"}}},
			{"metadata": {"name": "old-1", "labels": {"pool": "old"}}},
			{"metadata": {"name": "new-0", "labels": {"pool": "new"}}}]}`)
	}))
	defer server.Close()
	kubeconfig, err := os.ReadFile(os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	t.Setenv("KUBECONFIG", writeFile(t, strings.Replace(string(kubeconfig), "http://"+address, server.URL, 1)))

	requireCompletions(t, map[string]string{
		"plan --nodes o":      "old-0 old-1",
		"plan --nodes old-0,": "old-0,new-0 old-0,old-1",
		"upgrade --dead n":    "new-0",
		"plan -l pool":        "pool=new pool=old",
		"plan -l pool=old,z":  "pool=old,zone=a",
	})
}

func TestAnUnreachableServerCompletesToNothing(t *testing.T) {
	isolate(t)
	t.Setenv("DECANT_CONFIG", writeFile(t, "broken: ["))
	requireCompletions(t, map[string]string{"plan --nodes ": "", "status ": "", "node-done one ": "", "plan --provider ": "external"})
}

func TestCompletionDoesNotWaitForACompleterThatHangs(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	command := &cobra.Command{}
	command.SetContext(ctx)
	hanging := completer(func(context.Context, *cobra.Command, []string) ([]string, error) {
		cancel()
		<-t.Context().Done()
		return []string{"late"}, nil
	})
	require.Empty(t, hanging.candidatesWithinTimeout(command, nil))
}

func TestALocalIDCompletesWithoutAServer(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	line := "watch --local --state-dir " + dir + " "
	requireCompletions(t, map[string]string{line: ""})

	recorded, err := json.Marshal(unfinishedUpgrade{ID: "pool-1", Request: upgrade.Request{Selector: "pool=old"}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(unfinishedPath(dir), recorded, 0o600))
	requireCompletions(t, map[string]string{line: "pool-1"})
	require.NoFileExists(t, filepath.Join(dir, "lock"))
}

func TestAnUnknownShellIsBadInput(t *testing.T) {
	code, out, errOut := runMain("completion", "tcsh")
	require.Equal(t, 2, code)
	require.Contains(t, errOut, `"tcsh"`)
	require.Empty(t, out)
}
