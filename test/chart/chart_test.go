// Package chart tests the Helm chart by rendering it with Helm. The tests that need an API server are in test/e2e.
package chart

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/contrib/envconfig"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/httpapi"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/worker"
)

const (
	// noAPI speeds up rendering, because Helm then generates no keys.
	noAPI   = "api: {enabled: false}"
	guardOn = "guard: {enabled: true, namespaces: [streaming, shop], allowFrom: [{ipBlock: {cidr: 10.0.0.0/28}}]}"
)

// helm runs Helm without a cluster. Each of the values is the content of a values file, and a later file overrides an
// earlier one.
func helm(t *testing.T, arguments []string, values ...string) (string, error) {
	t.Helper()
	programs, err := tools.Find()
	require.NoError(t, err)
	dir := t.TempDir()
	for i, content := range append([]string{"temporal: {address: 'temporal:7233'}"}, values...) {
		file := fmt.Sprintf("%s/%d.yaml", dir, i)
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		arguments = append(arguments, "--values", file)
	}
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), programs.Program("helm"), append(arguments, "--namespace", "decant")...)
	command.Env, command.Stdout, command.Stderr = []string{"HOME=" + dir}, &stdout, &stderr
	if err := command.Run(); err != nil {
		return "", errors.Join(err, errors.New(stdout.String()+stderr.String()))
	}
	return stdout.String(), nil
}

func render(t *testing.T, values ...string) manifest {
	t.Helper()
	output, err := helm(t, []string{"template", "decant", chartDir}, values...)
	require.NoError(t, err)
	return parse(t, output)
}

func TestLintFindsNothing(t *testing.T) {
	t.Parallel()
	_, err := helm(t, []string{"lint", "--strict", chartDir}, guardOn, "monitoring: {serviceMonitor: true, rules: true, dashboard: true}")
	assert.NoError(t, err)
}

func TestTheExamplesInTheDocsRender(t *testing.T) {
	t.Parallel()
	blocks := strings.Split(read(t, installPage), "```yaml\n")[1:]
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		values, _, _ := strings.Cut(block, "```")
		render(t, values).config()
	}
}

func TestByDefaultThereIsAnAPIAndNoGuard(t *testing.T) {
	t.Parallel()
	m := render(t)
	assert.ElementsMatch(t, []string{
		"Deployment decant", "ConfigMap decant", "PodDisruptionBudget decant", "Service decant-metrics",
		"Service decant", "Secret decant-api-tls", "ClusterRole decant-reader", "ClusterRole decant-operator",
		"ServiceAccount decant", "ClusterRole decant-worker", "ClusterRoleBinding decant-worker", "Role decant-events", "RoleBinding decant-events",
	}, m.names())
	assert.Equal(t, []string{"worker", "--output=json", "--metrics=:9090", "--api=:8443"}, m.container().Args)
	assert.Equal(t, "decant-api-tls/tls.key", m.fileSource(m.config().API.KeyFile))
	secret := get[corev1.Secret](m, "Secret decant-api-tls")
	requireCertificate(t, secret, "decant.decant.svc", secret.Data["ca.crt"])

	deployment := get[appsv1.Deployment](m, "Deployment decant")
	assert.EqualValues(t, 2, *deployment.Spec.Replicas)
	pod := deployment.Spec.Template
	require.Len(t, pod.Spec.TopologySpreadConstraints, 2)
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		assert.Equal(t, corev1.ScheduleAnyway, spread.WhenUnsatisfiable)
		assert.Subset(t, pod.Labels, spread.LabelSelector.MatchLabels)
	}
	assert.True(t, *m.container().SecurityContext.ReadOnlyRootFilesystem)
	assert.False(t, slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }), "an emptyDir would block the drain of a worker's node")
}

func requireCertificate(t *testing.T, secret corev1.Secret, host string, authority []byte) {
	t.Helper()
	pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(authority))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
	require.NoError(t, err)
}

func TestAUsersTolerationReplacesTheDefaultOfItsKey(t *testing.T) {
	t.Parallel()
	tolerated := func(values string) (all []string) {
		for _, toleration := range render(t, noAPI, values).pod().Spec.Tolerations {
			text := fmt.Sprint(toleration.Key, " ", toleration.Effect)
			if toleration.TolerationSeconds != nil {
				text += fmt.Sprint(" ", *toleration.TolerationSeconds)
			}
			all = append(all, text)
		}
		return all
	}
	const notReady, unreachable = corev1.TaintNodeNotReady + " NoExecute", corev1.TaintNodeUnreachable + " NoExecute"
	assert.Equal(t, []string{notReady + " 120", unreachable + " 120"}, tolerated("{}"))
	assert.Equal(t, []string{"tools NoSchedule", unreachable + " 30", notReady + " 120"}, tolerated(`tolerations:
  - {key: tools, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}`))
	assert.Equal(t, []string{notReady, unreachable + " 120"}, tolerated("tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}]"))
}

func TestTheGuardIsLimitedToItsNamespaces(t *testing.T) {
	t.Parallel()
	m := render(t, noAPI, guardOn, "config: {guard: {drainLimit: 2h}}")
	assert.Contains(t, m.container().Args, "--guard=:10250")
	config := m.config().Guard
	assert.Equal(t, []string{"streaming", "shop"}, config.Namespaces)
	assert.NotZero(t, config.DrainLimit)
	assert.Equal(t, "decant-guard-tls/tls.crt", m.fileSource(config.CertFile))
	for _, permission := range [][2]string{{"patch", "pods"}, {"list", "configmaps"}, {"list", "kafkas"}} {
		assert.Equal(t, []string{"shop", "streaming"}, slices.Compact(m.namespacesAllowing(permission[0], permission[1])), permission)
	}

	webhook := get[admissionv1.ValidatingWebhookConfiguration](m, "ValidatingWebhookConfiguration decant-guard").Webhooks[0]
	selector, err := metav1.LabelSelectorAsSelector(webhook.NamespaceSelector)
	require.NoError(t, err)
	for namespace, selected := range map[string]bool{"streaming": true, "shop": true, "decant": false, "kube-system": false} {
		assert.Equal(t, selected, selector.Matches(labels.Set{corev1.LabelMetadataName: namespace}), namespace)
	}
	assert.Equal(t, admissionv1.Fail, *webhook.FailurePolicy)
	service := webhook.ClientConfig.Service
	assert.Equal(t, *service.Port, get[corev1.Service](m, "Service "+service.Name).Spec.Ports[0].Port)
	requireCertificate(t, get[corev1.Secret](m, "Secret decant-guard-tls"), service.Name+"."+service.Namespace+".svc", webhook.ClientConfig.CABundle)

	for _, rule := range get[networkingv1.NetworkPolicy](m, "NetworkPolicy decant-guard").Spec.Ingress {
		require.Len(t, rule.Ports, 1)
		assert.Equal(t, rule.Ports[0].Port.IntVal == 10250, len(rule.From) > 0, "only the guard's port is closed to others")
	}
}

// If renderings differed, Argo CD would report the release as out of sync at every refresh.
func TestWithGivenCertificatesEveryRenderingIsTheSame(t *testing.T) {
	t.Parallel()
	const authority = "-----BEGIN CERTIFICATE-----"
	secrets := []string{
		guardOn,
		"{api: {certificate: {secret: front}}, guard: {pathSecret: 0123456789abcdef0123456789abcdef, certificate: {secret: back, caBundle: '" + authority + "'}}}",
	}
	m := render(t, secrets...)
	assert.Equal(t, m, render(t, secrets...))
	assert.Equal(t, "front/tls.crt", m.fileSource(m.config().API.CertFile))
	assert.Equal(t, "back/tls.crt", m.fileSource(m.config().Guard.CertFile))
	assert.EqualValues(t, authority, get[admissionv1.ValidatingWebhookConfiguration](m, "ValidatingWebhookConfiguration decant-guard").Webhooks[0].ClientConfig.CABundle)

	issuers := []string{
		guardOn,
		"{api: {certificate: {issuer: {name: a}, extraNames: [decant.example.com]}}, guard: {pathSecret: 0123456789abcdef0123456789abcdef, certificate: {issuer: {name: b}}}}",
	}
	m = render(t, issuers...)
	assert.Equal(t, m, render(t, issuers...))
	apiCertificate, guardCertificate := get[customResource](m, "Certificate decant-api-tls"), get[customResource](m, "Certificate decant-guard-tls")
	assert.Subset(t, apiCertificate.Spec["dnsNames"], []any{"decant.decant.svc", "decant.example.com"})
	assert.Equal(t, guardCertificate.Spec["secretName"], path.Dir(m.fileSource(m.config().Guard.CertFile)))
	webhooks := get[admissionv1.ValidatingWebhookConfiguration](m, "ValidatingWebhookConfiguration decant-guard")
	assert.Equal(t, guardCertificate.Namespace+"/"+guardCertificate.Name, webhooks.Annotations["cert-manager.io/inject-ca-from"])
	assert.Empty(t, webhooks.Webhooks[0].ClientConfig.CABundle)
}

func TestPermissionsAreLimitedToTheConfiguredNamespaces(t *testing.T) {
	t.Parallel()
	const job, reboots = "{job: {namespace: patching}}", "{webhook: {action: reboot}}"
	m := render(t, noAPI, `{brokerNamespaces: [a, b], localDiskNamespaces: [c], config: {providers: {j: `+job+`, k: `+job+`, w: `+reboots+`,
		away: {clusterAPI: {namespace: far, cluster: x, kubeconfig: /k}}, here: {clusterAPI: {namespace: fleet, cluster: x}}, too: {clusterAPI: {namespace: fleet, cluster: z}}}}}`)
	for permission, namespaces := range map[string][]string{
		"get secrets": {"a", "b"}, "list secrets": nil, "watch secrets": nil, "get configmaps": {"a", "b"},
		"delete persistentvolumeclaims": {"a", "b", "c"}, "delete pods": {clusterWide}, "patch statefulsets": {"a", "b"}, "patch pods": {"a", "b", "c"},
		"create jobs": {"patching"}, "delete machines": {"fleet"}, "delete nodes": {clusterWide}, "create events": {"default"},
		"create pods/portforward": nil, "create tokenreviews": nil,
	} {
		verb, resource, _ := strings.Cut(permission, " ")
		assert.Equal(t, namespaces, m.namespacesAllowing(verb, resource), permission)
	}

	m = render(t, noAPI, `{brokerNamespaces: [a], config: {reach: port-forward, providers: {j: `+job+`, w: `+reboots+`}}}`)
	assert.Empty(t, m.namespacesAllowing("delete", "nodes"), "no provider replaces machines")
	assert.Empty(t, m.namespacesAllowing("delete", "machines"))
	assert.Equal(t, []string{"a"}, m.namespacesAllowing("create", "pods/portforward"))
}

func TestTheConfigurationIsPassedThroughAndRollsThePods(t *testing.T) {
	t.Parallel()
	const config = `{stallAfter: 10m, minFreeDiskPercent: 0, estimates: {copyRate: 200MiB}, triggered: {maxUnavailable: 2},
		clusters: [{name: events, namespace: streaming, system: kafka, port: 9093, tls: {}}]}`
	want, err := worker.ParseConfig([]byte(config))
	require.NoError(t, err)
	m := render(t, noAPI, "{brokerNamespaces: [streaming], config: "+config+"}")
	assert.Equal(t, want, m.config())
	assert.NotEqual(t, render(t, noAPI).pod().Annotations, m.pod().Annotations)
}

func TestTemporalsSDKReadsTheVariables(t *testing.T) {
	t.Parallel()
	profile := func(m manifest) envconfig.ClientConfigProfile {
		loaded, err := envconfig.LoadClientConfigProfile(envconfig.LoadClientConfigProfileOptions{DisableFile: true, EnvLookup: m.env()})
		require.NoError(t, err)
		return loaded
	}
	plain := profile(render(t, noAPI))
	assert.Equal(t, "temporal:7233", plain.Address)
	assert.Nil(t, plain.TLS)

	withAPIKey := profile(render(t, noAPI, "temporal: {namespace: ops.a1b2c, apiKeySecret: cloud}"))
	assert.Equal(t, "ops.a1b2c", withAPIKey.Namespace)
	assert.Equal(t, "cloud/api-key", withAPIKey.APIKey)
	assert.Equal(t, &envconfig.ClientConfigTLS{}, withAPIKey.TLS)

	m := render(t, noAPI, "temporal: {tls: {caSecret: trust, clientSecret: login, serverName: front}}")
	mutual := profile(m).TLS
	assert.Equal(t, []string{"trust/ca.crt", "login/tls.crt", "login/tls.key", "front"},
		[]string{m.fileSource(mutual.ServerCACertPath), m.fileSource(mutual.ClientCertPath), m.fileSource(mutual.ClientKeyPath), mutual.ServerName})
}

func TestAUsersAdditionsReachThePod(t *testing.T) {
	t.Parallel()
	m := render(t, `{api: {tokenSecret: callers, certificate: {secret: front}}, image: {repository: registry.example.com/decant, tag: "1.0", pullSecrets: [pull]},
		env: [{name: OTEL_SERVICE_NAME, value: upgrades}], envFrom: [{secretRef: {name: cloud}}],
		volumes: [{name: fleet, secret: {secretName: fleet}}], volumeMounts: [{name: fleet, mountPath: /fleet}],
		serviceAccountAnnotations: {role: decant}, podLabels: {identity: "true"}, podAnnotations: {mesh: "off"},
		nodeSelector: {pool: tools}, priorityClassName: high, affinity: {nodeAffinity: {}}}`)
	pod := m.pod()
	assert.Equal(t, "registry.example.com/decant:1.0", m.container().Image)
	assert.Equal(t, "pull", pod.Spec.ImagePullSecrets[0].Name)
	assert.Equal(t, "upgrades", m.env()["OTEL_SERVICE_NAME"])
	assert.Equal(t, "cloud", m.container().EnvFrom[0].SecretRef.Name)
	assert.Equal(t, "fleet/token", m.fileSource("/fleet/token"))
	assert.Equal(t, "callers/tokens", m.fileSource(m.env()[httpapi.TokenFileVariable]))
	assert.Equal(t, "decant", get[corev1.ServiceAccount](m, "ServiceAccount decant").Annotations["role"])
	assert.Equal(t, []string{"true", "off", "tools", "high"}, []string{
		pod.Labels["identity"], pod.Annotations["mesh"], pod.Spec.NodeSelector["pool"], pod.Spec.PriorityClassName,
	})
	assert.NotNil(t, pod.Spec.Affinity.NodeAffinity)
}

func TestMonitoringCarriesTheRulesAndTheDashboard(t *testing.T) {
	t.Parallel()
	m := render(t, guardOn, "monitoring: {serviceMonitor: true, rules: true, dashboard: true, labels: {release: prometheus}}")
	rules, monitor := get[customResource](m, "PrometheusRule decant"), get[customResource](m, "ServiceMonitor decant")
	dashboard := get[corev1.ConfigMap](m, "ConfigMap decant-dashboard")
	assert.Equal(t, decode[map[string]any](t, read(t, chartDir+"/monitoring/alerts.yaml")), rules.Spec)
	assert.JSONEq(t, read(t, chartDir+"/monitoring/dashboard.json"), dashboard.Data["decant.json"])
	assert.Equal(t, []string{"prometheus", "prometheus", "prometheus", "1"},
		[]string{rules.Labels["release"], monitor.Labels["release"], dashboard.Labels["release"], dashboard.Labels["grafana_dashboard"]})

	encoded, err := json.Marshal(monitor.Spec["selector"])
	require.NoError(t, err)
	scraped := labels.SelectorFromSet(decode[metav1.LabelSelector](t, string(encoded)).MatchLabels)
	for _, name := range []string{"decant", "decant-guard", "decant-metrics"} {
		assert.Equal(t, name == "decant-metrics", scraped.Matches(labels.Set(get[corev1.Service](m, "Service "+name).Labels)), name)
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for values, cause := range map[string]string{
		"replicaCount: 3":                       "'replicaCount' not allowed",
		"guard: {enable: true}":                 "'enable' not allowed",
		"config: {provider: {}}":                "'provider' not allowed",
		"config: {providers: {p: {job: {}}}}":   "missing property 'namespace'",
		"brokerNamespaces: streaming":           "/brokerNamespaces': got string, want array",
		"brokerNamespaces: ['*']":               "/brokerNamespaces/0",
		"guard: {failurePolicy: Deny}":          "must be one of 'Ignore', 'Fail'",
		"temporal: {address: 'https://t:7233'}": "/temporal/address",
		"temporal: {address: ''}":               "temporal.address is required",

		"guard: {enabled: true, namespaces: []}":                 "guard.namespaces must name at least one",
		"guard: {enabled: true, namespaces: [shop, decant]}":     "where Decant itself runs",
		"guard: {enabled: true, allowFrom: []}":                  "guard.allowFrom must list",
		"guard: {enabled: true, certificate: {secret: s}}":       "set both secret and caBundle",
		"api: {certificate: {secret: s, issuer: {name: i}}}":     "secret or issuer, not both",
		"api: {certificate: {secret: s, extraNames: [name]}}":    "extraNames cannot change",
		"config: {api: {plaintext: true}}":                       "config.api is set by the chart",
		"config: {guard: {namespaces: []}}":                      "config.guard.namespaces cannot be set",
		"config: {clusters: [{name: events, namespace: shop}]}":  "events in the namespace shop: add that namespace to brokerNamespaces",
		"podLabels: {app.kubernetes.io/name: other}":             "app.kubernetes.io/name is set by the chart",
		"env: [{name: TEMPORAL_ADDRESS, value: 'another:7233'}]": "env has TEMPORAL_ADDRESS",
	} {
		_, err := helm(t, []string{"template", "decant", chartDir}, guardOn, "guard: {enabled: false}", noAPI, values)
		assert.ErrorContains(t, err, cause, values)
	}
}
