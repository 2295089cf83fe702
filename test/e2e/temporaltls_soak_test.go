//go:build soak

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/upgrade"
)

// cloudCalls come with Temporal Cloud's Write permission, but for the last three, which any worker's SDK makes by itself.
var cloudCalls = strings.Fields(`DescribeNamespace DescribeTaskQueue DescribeWorkflowExecution GetWorkflowExecutionHistory ListWorkflowExecutions
	StartWorkflowExecution SignalWorkflowExecution QueryWorkflow PollActivityTaskQueue PollWorkflowTaskQueue RecordActivityTaskHeartbeat ResetStickyTaskQueue
	RespondActivityTaskCanceled RespondActivityTaskCompleted RespondActivityTaskFailed RespondQueryTaskCompleted RespondWorkflowTaskCompleted RespondWorkflowTaskFailed
	GetSystemInfo RecordWorkerHeartbeat ShutdownWorker`)

// The development server has no TLS, so the worker and the commands reach it through a front that does.
func TestUpgradesRunOverMutualTLSAndWithAnAPIKey(t *testing.T) {
	const key, name = "sesame-4711", "temporal.test"
	r := newPlainRig(t, lab.Options{PlainNodes: 2, PlainMaxUnavailable: lab.NoPDB})
	first, err := pki.NewAuthority("first")
	require.NoError(t, err)
	second, err := pki.NewAuthority("second")
	require.NoError(t, err)
	certificate, err := first.Server(name)
	require.NoError(t, err)
	front, err := temporal.StartTLSProxy(r.TemporalAddress, certificate, temporal.AuthRequirements{ClientCAs: first.Pool()})
	require.NoError(t, err)
	t.Cleanup(front.Close)
	secure := r.with("TEMPORAL_ADDRESS="+front.Address, "TEMPORAL_TLS_SERVER_NAME="+name, "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+r.file(string(first.Cert())))
	assert.Contains(t, secure.decant(1, "list").stderr.String(), "Temporal asks for a client certificate")

	certFile, keyFile := r.file(""), r.file("")
	issue := func(authority *pki.Authority) {
		pair, err := authority.Client("decant")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(certFile, pair.Cert, 0o600))
		require.NoError(t, os.WriteFile(keyFile, pair.Key, 0o600))
	}
	issue(first)
	mutual := secure.with("TEMPORAL_TLS_CLIENT_CERT_PATH="+certFile, "TEMPORAL_TLS_CLIENT_KEY_PATH="+keyFile)
	worker := mutual.worker()
	mutual.start("--nodes", "plain-0")
	r.awaitOffer("plain-0")
	// From here on the certificate that the worker started with is refused.
	issue(second)
	front.SetRequirements(temporal.AuthRequirements{ClientCAs: second.Pool()})
	mutual.decant(0, "node-done", id)
	r.finish(upgrade.PhaseSucceeded)
	worker.stop(syscall.SIGTERM)

	front.SetRequirements(temporal.AuthRequirements{APIKey: key, Namespace: r.TemporalNamespace})
	refused := secure.with("TEMPORAL_API_KEY="+key+"-expired").decant(1, "worker")
	assert.Contains(t, refused.stderr.String(), "Temporal refuses the API key")
	keyed := secure.with("TEMPORAL_API_KEY=" + key)
	worker = keyed.worker()
	keyed.decant(0, "upgrade", "--yes", "--id", "keyed", "--nodes", "plain-1", "--disk", "keep", "--provider", "lab-reboot")
	assert.Equal(t, lab.NewVersion, r.node("plain-1").Status.NodeInfo.KubeletVersion)
	keyed.decant(0, "list")
	checkup := keyed.decant(0, "doctor")
	assert.Contains(t, checkup.stdout.String(), "reached with an API key")
	worker.stop(syscall.SIGTERM)
	for _, p := range []*process{refused, worker, checkup} {
		assert.NotContains(t, p.stdout.String()+p.stderr.String(), key)
	}
	assert.Subset(t, cloudCalls, front.Methods(), "look in Temporal Cloud's permissions reference whether the new call is allowed")
}
