//go:build soak

package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab/daemon"
	"github.com/decant/decant/test/lab/tools"
)

// The chart's pods really run here, on the nodes that they upgrade. No other test has a worker in a pod.
func TestTheTour(t *testing.T) {
	acquireLabSlot(t, lightLabs)
	printed, labDir := runTour(t)

	before, after := workersIn(printed["Install the chart"]), workersIn(printed["See what is left"])
	assert.Equal(t, []string{"old", "old"}, before, "the pools of the ready workers")
	assert.Equal(t, []string{"new", "new"}, after)
	assert.Contains(t, printed["Install the chart"], `"msg":"Serving"`)

	assert.Contains(t, printed["Upgrade the pool"], "awaiting-approval")
	assert.Regexp(t, `admission webhook "decant-guard.decant.svc" denied the request: upgrade \S+`, printed["Meet the guard"])
	assert.Contains(t, printed["Let it finish"], "succeeded")
	assert.NotContains(t, printed["See what is left"], "old-")
	assert.Contains(t, printed["See what is left"], `"violations": []`)
	assert.Empty(t, processesIn(t, labDir))
}

var readyWorker = regexp.MustCompile(`(?m)^decant-\S+ +1/1 +Running +0 .* (old|new)-\d+ `)

// workersIn reads the output of `kubectl get pods -o wide`. It counts only pods that never restarted.
func workersIn(table string) (pools []string) {
	for _, match := range readyWorker.FindAllStringSubmatch(table, -1) {
		pools = append(pools, match[1])
	}
	return pools
}

// runTour runs the shell blocks of docs/start/tour.md in one shell, and returns what each printed, by its heading.
func runTour(t *testing.T) (printed map[string]string, labDir string) {
	const marker = "\n## "
	page, err := os.ReadFile("../../docs/start/tour.md")
	require.NoError(t, err)
	script := "exec 2>&1\n"
	for _, section := range strings.Split(string(page), marker)[1:] {
		heading, _, _ := strings.Cut(section, "\n")
		for _, rest := range strings.Split(section, "```sh\n")[1:] {
			if block, _, _ := strings.Cut(rest, "```"); block != "make build\n" {
				script += "echo '" + marker + heading + "'\n" + block
			}
		}
	}

	programs, err := tools.Find()
	require.NoError(t, err)
	temporary := t.TempDir()
	t.Cleanup(func() {
		labs, _ := filepath.Glob(filepath.Join(temporary, "tmp.*"))
		for _, dir := range labs {
			assert.NoError(t, daemon.Down(context.Background(), dir))
		}
	})
	user := &runner{t: t, env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TMPDIR=" + temporary, "DECANT_LAB_TOOLS=" + string(programs)}}
	shell := user.spawn("/bin/sh", "-ec", `cd "$0"`+"\n"+script+"echo '"+marker+"lab'; printf %s \"$LAB\"", builtCheckout(t))
	require.Zero(t, shell.wait())

	printed = map[string]string{}
	for _, section := range strings.Split(shell.stdout.String(), marker) {
		heading, output, _ := strings.Cut(section, "\n")
		printed[heading] += output
	}
	return printed, printed["lab"]
}

// builtCheckout returns a folder with what the tour needs of a checkout after `make build`.
func builtCheckout(t *testing.T) string {
	dir := t.TempDir()
	output, err := exec.Command("go", "build", stripped, "-o", filepath.Join(dir, "bin", "lab"), "../lab/cmd/lab").CombinedOutput()
	require.NoError(t, err, "%s", output)
	deploy, err := filepath.Abs("../../deploy")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(deploy, filepath.Join(dir, "deploy")))
	require.NoError(t, os.Symlink(program, filepath.Join(dir, "bin", "decant")))
	return dir
}
