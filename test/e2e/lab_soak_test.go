//go:build soak

package e2e

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/test/lab/audit"
)

func TestLabProgramRunsTwoLabsAndLeavesNoProcess(t *testing.T) {
	acquireLabSlot(t, lightLabs)
	program := filepath.Join(t.TempDir(), "lab")
	output, err := exec.Command("go", "build", stripped, "-o", program, "../lab/cmd/lab").CombinedOutput()
	require.NoError(t, err, "%s", output)
	run := func(dir string, args ...string) ([]byte, error) {
		cmd := exec.Command(program, append(args, "--dir", dir)...)
		cmd.Stderr = t.Output()
		return cmd.Output()
	}

	stopped, killed := t.TempDir(), t.TempDir()
	var starting errgroup.Group
	for spares, dir := range []string{stopped, killed} {
		t.Cleanup(func() { _, _ = run(dir, "down") })
		starting.Go(func() error {
			_, err := run(dir, "up", "--system", "redpanda", "--spare-nodes", strconv.Itoa(spares))
			return err
		})
	}
	require.NoError(t, starting.Wait())
	_, err = run(stopped, "up")
	require.Error(t, err, "a folder holds one lab")

	const nodes = `kubectl get nodes -o jsonpath='{.items[*].metadata.name}'`
	assert.Equal(t, "old-0 old-1 old-2", shellWithEnvFile(t, stopped, nodes))
	assert.Equal(t, "new-0 old-0 old-1 old-2", shellWithEnvFile(t, killed, nodes))
	assert.Equal(t, "old-0 old-1 old-2", shellWithEnvFile(t, killed, `kubectl -n streaming get pods -o jsonpath='{.items[*].spec.nodeName}'`))
	assert.Equal(t, "SERVING", shellWithEnvFile(t, killed, "temporal operator cluster health"))

	_, err = run(stopped, "node", "reimage", "old-0")
	require.NoError(t, err)
	output, err = run(stopped, "audit")
	assert.EqualError(t, err, "exit status 1")
	assert.Contains(t, string(output), audit.DiskErased)
	output, err = run(killed, "audit")
	require.NoError(t, err, "one lab's loss is not the other's")
	assert.Contains(t, string(output), `"violations": []`)

	require.NotEmpty(t, processesIn(t, stopped))
	for range 2 {
		_, err = run(stopped, "down")
		require.NoError(t, err)
	}
	assert.Empty(t, processesIn(t, stopped))

	require.NotEmpty(t, processesIn(t, killed))
	require.NoError(t, syscall.Kill(daemonPID(t, killed), syscall.SIGKILL))
	assert.Eventually(t, func() bool { return len(processesIn(t, killed)) == 0 }, 30*time.Second, 50*time.Millisecond)
}
