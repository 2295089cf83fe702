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

// temporalCloudMethods are the methods that Temporal Cloud's Write permission allows. The last three are not on that
// list, but every worker's SDK calls them by itself.
var temporalCloudMethods = strings.Fields(`DescribeNamespace DescribeTaskQueue DescribeWorkflowExecution GetWorkflowExecutionHistory ListWorkflowExecutions
	StartWorkflowExecution SignalWorkflowExecution QueryWorkflow PollActivityTaskQueue PollWorkflowTaskQueue RecordActivityTaskHeartbeat ResetStickyTaskQueue
	RespondActivityTaskCanceled RespondActivityTaskCompleted RespondActivityTaskFailed RespondQueryTaskCompleted RespondWorkflowTaskCompleted RespondWorkflowTaskFailed
	GetSystemInfo RecordWorkerHeartbeat ShutdownWorker`)

// The development server has no TLS, so the worker and the commands reach it through a TLS proxy.
func TestUpgradesRunOverMutualTLSAndWithAnAPIKey(t *testing.T) {
	const key, name = "sesame-4711", "temporal.test"
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2, PlainMaxUnavailable: lab.NoPDB})
	first, err := pki.NewAuthority("first")
	require.NoError(t, err)
	second, err := pki.NewAuthority("second")
	require.NoError(t, err)
	certificate, err := first.IssueServerCert(name)
	require.NoError(t, err)
	tlsProxy, err := temporal.StartTLSProxy(r.TemporalAddress, certificate, temporal.AuthRequirements{ClientCAs: first.Pool()})
	require.NoError(t, err)
	t.Cleanup(tlsProxy.Close)
	secure := r.withEnv("TEMPORAL_ADDRESS="+tlsProxy.Address, "TEMPORAL_TLS_SERVER_NAME="+name, "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+r.tempFile(string(first.Cert())))
	assert.Contains(t, secure.decant(1, "list").stderr.String(), "Temporal asks for a client certificate")

	certFile, keyFile := r.tempFile(""), r.tempFile("")
	issue := func(authority *pki.Authority) {
		pair, err := authority.IssueClientCert("decant")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(certFile, pair.Cert, 0o600))
		require.NoError(t, os.WriteFile(keyFile, pair.Key, 0o600))
	}
	issue(first)
	mutual := secure.withEnv("TEMPORAL_TLS_CLIENT_CERT_PATH="+certFile, "TEMPORAL_TLS_CLIENT_KEY_PATH="+keyFile)
	worker := mutual.startWorker()
	mutual.start("--nodes", "plain-0")
	r.awaitHandover("plain-0")
	// From here on the certificate that the worker started with is refused.
	issue(second)
	tlsProxy.SetRequirements(temporal.AuthRequirements{ClientCAs: second.Pool()})
	mutual.decant(0, "node-done", id)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	worker.stop(syscall.SIGTERM)

	tlsProxy.SetRequirements(temporal.AuthRequirements{APIKey: key, Namespace: r.TemporalNamespace})
	refused := secure.withEnv("TEMPORAL_API_KEY="+key+"-expired").decant(1, "worker")
	assert.Contains(t, refused.stderr.String(), "Temporal refuses the API key")
	keyed := secure.withEnv("TEMPORAL_API_KEY=" + key)
	worker = keyed.startWorker()
	keyed.decant(0, "upgrade", "--yes", "--id", "keyed", "--nodes", "plain-1", "--disk", "keep", "--provider", "lab-reboot")
	assert.Equal(t, lab.NewVersion, r.node("plain-1").Status.NodeInfo.KubeletVersion)
	keyed.decant(0, "list")
	doctorRun := keyed.decant(0, "doctor")
	assert.Contains(t, doctorRun.stdout.String(), "reached with an API key")
	worker.stop(syscall.SIGTERM)
	for _, p := range []*process{refused, worker, doctorRun} {
		assert.NotContains(t, p.stdout.String()+p.stderr.String(), key)
	}
	assert.Subset(t, temporalCloudMethods, tlsProxy.Methods(), "look in Temporal Cloud's permissions reference whether the new call is allowed")
}
