//go:build soak

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// format1Commit is the release that wrote format 1. The clone must have it in its history.
const format1Commit = "ebcd6e40db28fc6a078c3470ae7aadeee0ad9333"

// buildFormat1 builds the program of that release once, beside the current one.
var buildFormat1 = sync.OnceValues(func() (string, error) {
	source := filepath.Join(filepath.Dir(program), "format-1")
	const script = `mkdir "$1" && git -C ../.. archive "$2" | tar -x -C "$1" && go build -C "$1" -ldflags=-s -o decant ./cmd/decant`
	if output, err := exec.Command("/bin/sh", "-c", script, "sh", source, format1Commit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building commit %.7s: %w\n%s", format1Commit, err, output)
	}
	return filepath.Join(source, "decant"), nil
})

// beginWithFormat1 has the released program begin an upgrade. Once a broker's replicas are moving,
// it kills that program's worker and starts a current one. The move stands still until the test raises the rate.
func (k kafkaRig) beginWithFormat1(arguments ...string) {
	released, err := buildFormat1()
	require.NoError(k.t, err)
	k.setLeaderRate(1, 0, 1, 2)
	config, err := os.ReadFile(k.configFile)
	require.NoError(k.t, err)
	config = regexp.MustCompile(`(?m)^nameserver:.*$`).ReplaceAll(config, nil) // a setting that the release does not know
	old := k.with("DECANT_CONFIG=" + k.file(string(config)))
	worker := old.spawn(released, "worker")
	worker.awaitOutput("Started Worker")
	k.eventually("a polling worker", func(ctx context.Context) bool { return k.upgrades.CheckWorker(ctx) == nil })
	start := old.spawn(released, append([]string{"upgrade", "--yes", "--detach", "--id", id, "--settle", "0s"}, arguments...)...)
	require.Zero(k.t, start.wait(), "%s%s", &start.stdout, &start.stderr)
	require.Positive(k.t, k.awaitMove().ReplicasLeft)
	worker.stop(syscall.SIGKILL)
	k.worker()
}

func TestAnUpgradeThatFormat1BeganIsFinished(t *testing.T) {
	k := newKafkaRig(t, lab.Options{SpareNodes: 1})
	layout, disks := k.layout(), []any{k.disk("broker-0"), k.disk("broker-1")}
	k.beginWithFormat1("--nodes", "old-0,old-1", "--provider", "lab")

	k.setLeaderRate(1<<30, 0, 1, 2)
	status := k.finish(upgrade.PhaseSucceeded)
	assert.Equal(t, 2, status.Summary().NodesDone)
	assert.NotContains(t, disks, k.disk("broker-0"))
	assert.NotContains(t, disks, k.disk("broker-1"))
	assert.Len(t, k.layout(), len(layout))
	assert.Equal(t, []int32{0, 1, 2}, k.registered(), "the surge broker is unregistered")
	assert.Contains(t, k.decant(0, "report", id).stdout.String(), "datadir-broker-1")
}

func TestAnUpgradeThatFormat1BeganIsAborted(t *testing.T) {
	k := newKafkaRig(t, lab.Options{SpareNodes: 1})
	layout, disk := k.layout(), k.disk("broker-0")
	k.beginWithFormat1("--nodes", "old-0")

	k.decant(0, "abort", id)
	k.awaitState("old-0", upgrade.TaskAborted)
	k.setLeaderRate(1<<30, 0, 1, 2)
	assert.Equal(t, upgrade.AbortRolledBack, k.finish(upgrade.PhaseAborted).Abort)
	assert.Equal(t, disk, k.disk("broker-0"))
	k.requireLayout(layout)
	assert.Equal(t, []int32{0, 1, 2}, k.registered(), "the surge broker is unregistered")
}
