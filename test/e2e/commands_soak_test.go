//go:build soak

package e2e

import (
	"context"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestErrorsNameTheServerThatCannotBeReached(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	noTemporal := r.withEnv("TEMPORAL_ADDRESS=" + closedAddress())
	noTemporal.plan(0, "--nodes", "old-0")
	noKubernetes := r.withEnv("KUBECONFIG=" + r.kubeconfigFor("https://"+closedAddress()))
	for _, command := range [][]string{{"worker"}, {"upgrade", "--nodes", "old-0", "--yes"}} {
		assert.Contains(t, noTemporal.decant(1, command...).stderr.String(), "check TEMPORAL_ADDRESS")
		assert.Contains(t, noKubernetes.decant(1, command...).stderr.String(), "check KUBECONFIG")
	}
	noBrokers := r.withConfig("clusters: [{name: broker, namespace: streaming, system: redpanda, port: 9}]")
	assert.Contains(t, blockerOf(t, noBrokers.plan(3, "--nodes", "old-0"), upgrade.ReasonUnreachable).Fix, "port")

	worker := r.startWorker()
	r.startWithMovesPaused()
	worker.stop(syscall.SIGTERM)
	assert.Contains(t, r.decant(1, "status", id).stderr.String(), "check that `decant worker` runs")
}

func TestCommandsReportThatNoWorkerIsRunning(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2})
	r.ensureRelease("worker")
	worker := r.spawn(program, "worker")
	r.start("--nodes", "plain-0") // while the worker is still starting
	r.awaitHandover("plain-0")
	worker.stop(syscall.SIGTERM)

	r.eventually("the list to show that no worker runs", func(context.Context) bool {
		return strings.Contains(r.decant(0, "list").stdout.String(), "waiting for a worker")
	})
	status := r.spawn(program, "status", id)
	require.NotZero(t, status.wait())
	require.Contains(t, status.stdout.String()+status.stderr.String(), "It was last running, with 0 of 1 nodes upgraded")
}
