package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// cacheStatefulSet has a local disk on a broker's node, but is not a broker.
const cacheStatefulSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      nodeSelector: {kubernetes.io/hostname: old-0}
      containers: [{name: cache, image: cache, volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`

// This test covers the parts of the chart that need a real API server. The chart's pods are scheduled, but run no
// program.
func TestTheChartIsInstalledUpgradedAndRemoved(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{})
	r.shell(`kubectl create namespace decant
		kubectl label namespace decant pod-security.kubernetes.io/enforce=restricted pod-security.kubernetes.io/warn=restricted
		kubectl apply -f ` + r.tempFile(cacheStatefulSet))
	values := r.tempFile(`{temporal: {address: "` + r.TemporalAddress + `"}, config: {reach: port-forward}}`)
	install := func(settings ...string) {
		t.Helper()
		helm := r.helm(append([]string{"upgrade", "--install", "--values", values, releaseName, chartDir}, settings...)...)
		assert.Empty(t, helm.stderr.String(), "the API server's warnings")
		r.awaitPermissions()
	}
	get := func(what, path string) string {
		return r.shell("kubectl -n decant get " + what + " -o jsonpath='" + path + "'")
	}

	install()
	r.eventually("two workers", func(context.Context) bool { return get("pdb decant", "{.status.currentHealthy}") == "2" })
	assert.Equal(t, "1", get("pdb decant", "{.status.disruptionsAllowed}"))
	assert.Contains(t, r.shell("kubectl -n decant run control --image control 2>&1 || true"), `violates PodSecurity "restricted`)
	certificate := get("secret decant-api-tls", "{.data}")

	// The chart's values list no namespace yet.
	r.denials.expected.Store(true)
	r.shell("kubectl rollout status statefulset/cache")
	request := []string{"--nodes", "old-0", "--disk", "keep", "--disk-survives"}
	plan := r.plan(3, request...)
	blocker := blockerOf(t, plan, upgrade.ReasonPermission)
	assert.Contains(t, blocker.Message, "create configmaps in streaming")
	assert.Contains(t, blocker.Message, "patch pods in default")
	assert.Contains(t, blocker.Fix, "brokerNamespaces")
	require.Len(t, plan.Nodes, 1)
	assert.NotEmpty(t, plan.Nodes[0].Members(), "the pod is still recognized as a broker")

	listed := []string{"--set", "brokerNamespaces={streaming}", "--set", "localDiskNamespaces={default}"}
	install(listed...)
	r.denials.expected.Store(false)
	r.plan(0, request...)
	for namespace, readable := range map[string]bool{lab.Namespace: true, "default": false, releaseName: false, "kube-system": false} {
		allowed, err := r.isAllowed(t.Context(), authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: namespace})
		require.NoError(t, err)
		assert.Equal(t, readable, allowed, "the Secrets in %s", namespace)
	}
	assert.Equal(t, certificate, get("secret decant-api-tls", "{.data}"))
	assert.Equal(t, "1", get("deployment decant", "{.metadata.generation}"), "new permissions restart no worker")

	guarding := []string{"--set", "guard.enabled=true,guard.namespaces={streaming},guard.allowFrom[0].ipBlock.cidr=127.0.0.0/8"}
	install(guarding...)
	authority := get("secret decant-guard-tls", `{.data.ca\.crt}`)
	install(append(guarding, "--set", "api.certificate.extraNames={decant.example.com}")...)
	assert.NotEqual(t, certificate, get("secret decant-api-tls", "{.data}"), "a new name takes a new certificate")
	assert.Equal(t, authority, get("validatingwebhookconfiguration decant-guard", "{.webhooks[0].clientConfig.caBundle}"))

	r.helm("uninstall", releaseName)
	kinds := []string{"validatingwebhookconfigurations", "clusterroles", "clusterrolebindings", "roles", "rolebindings", "secrets", "deployments"}
	assert.Empty(t, r.shell("kubectl get --all-namespaces -o name --selector app.kubernetes.io/name=decant "+strings.Join(kinds, ",")))
}
