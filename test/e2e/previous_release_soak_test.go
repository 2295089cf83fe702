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

// buildFormat1 builds the program of that release once, in the folder of the current program.
var buildFormat1 = sync.OnceValues(func() (string, error) {
	source := filepath.Join(filepath.Dir(program), "format-1")
	const script = `mkdir "$1" && git -C ../.. archive "$2" | tar -x -C "$1" && go build -C "$1" -ldflags=-s -o decant ./cmd/decant`
	if output, err := exec.Command("/bin/sh", "-c", script, "sh", source, format1Commit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building commit %.7s: %w\n%s", format1Commit, err, output)
	}
	return filepath.Join(source, "decant"), nil
})

// beginWithFormat1 begins an upgrade with the released program. Once a broker's replicas are moving, it kills that
// program's worker and starts a current worker. The move is stalled until the test raises the throttle.
func (k kafkaRunner) beginWithFormat1(arguments ...string) {
	released, err := buildFormat1()
	require.NoError(k.t, err)
	k.setLeaderRate(1, 0, 1, 2)
	config, err := os.ReadFile(k.configFile)
	require.NoError(k.t, err)
	config = regexp.MustCompile(`(?m)^nameserver:.*$`).ReplaceAll(config, nil) // a setting that the release does not know
	old := k.withEnv("DECANT_CONFIG=" + k.tempFile(string(config)))
	worker := old.spawn(released, "worker")
	worker.awaitOutput("Started Worker")
	k.eventually("a polling worker", func(ctx context.Context) bool { return k.upgrades.CheckWorker(ctx) == nil })
	start := old.spawn(released, append([]string{"upgrade", "--yes", "--detach", "--id", id, "--settle", "0s"}, arguments...)...)
	require.Zero(k.t, start.wait(), "%s%s", &start.stdout, &start.stderr)
	require.Positive(k.t, k.awaitMove().ReplicasLeft)
	worker.stop(syscall.SIGKILL)
	k.startWorker()
}

func TestAnUpgradeThatFormat1BeganIsFinished(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1})
	placement, disks := k.placement(), []any{k.diskUID("broker-0"), k.diskUID("broker-1")}
	k.beginWithFormat1("--nodes", "old-0,old-1", "--provider", "lab")

	k.setLeaderRate(1<<30, 0, 1, 2)
	status := k.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, 2, status.Summary().NodesDone)
	assert.NotContains(t, disks, k.diskUID("broker-0"))
	assert.NotContains(t, disks, k.diskUID("broker-1"))
	assert.Len(t, k.placement(), len(placement))
	assert.Equal(t, []int32{0, 1, 2}, k.registeredBrokers(), "the surge broker is unregistered")
	assert.Contains(t, k.decant(0, "report", id).stdout.String(), "datadir-broker-1")
}

func TestAnUpgradeThatFormat1BeganIsAborted(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1})
	placement, disk := k.placement(), k.diskUID("broker-0")
	k.beginWithFormat1("--nodes", "old-0")

	k.decant(0, "abort", id)
	k.awaitState("old-0", upgrade.TaskAborted)
	k.setLeaderRate(1<<30, 0, 1, 2)
	assert.Equal(t, upgrade.AbortRolledBack, k.awaitCleanEnd(upgrade.PhaseAborted).Abort)
	assert.Equal(t, disk, k.diskUID("broker-0"))
	k.requirePlacement(placement)
	assert.Equal(t, []int32{0, 1, 2}, k.registeredBrokers(), "the surge broker is unregistered")
}
