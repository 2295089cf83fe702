package e2e

// Decant runs as the Helm chart's ServiceAccount, with the permissions that the chart grants for the test's
// configuration.

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab"
)

const (
	chartDir = "../../deploy/helm/decant"
	// releaseName is the name of the Helm release, of its namespace and of its ServiceAccount.
	releaseName = "decant"
	accountUser = "system:serviceaccount:decant:decant"
)

// helmRelease is a lab's installation of the chart. It has no pods, because the test runs the workers itself.
type helmRelease struct {
	mutex sync.Mutex
	// values are only ever added to, so that a command never takes a permission from a running worker.
	values struct {
		Replicas            int               `json:"replicas"`
		Temporal            map[string]string `json:"temporal"`
		BrokerNamespaces    []string          `json:"brokerNamespaces"`
		ConfiguratorSecrets []string          `json:"configuratorSecrets"`
		LocalDiskNamespaces []string          `json:"localDiskNamespaces,omitempty"`
		Config              permissionConfig  `json:"config"`
		API                 struct {
			Enabled bool `json:"enabled"`
		} `json:"api"`
		Guard map[string]any `json:"guard,omitempty"`
	}
	installed string // the values that were last installed
	// installedByTest is set if the test has installed the chart itself. The runner then leaves the release alone.
	installedByTest bool
	config          *rest.Config
	kubeconfig      string
}

// permissionConfig is the part of the worker's configuration on which its permissions depend.
type permissionConfig struct {
	Reach     string         `json:"reach,omitempty"`
	Providers map[string]any `json:"providers"`
}

func newHelmRelease(l *lab.Lab) *helmRelease {
	made := &helmRelease{}
	made.values.Temporal = map[string]string{"address": l.TemporalAddress}
	made.values.BrokerNamespaces = []string{lab.Namespace}
	made.values.ConfiguratorSecrets = lab.ConfiguratorSecrets()
	if l.SecondRedpanda != nil {
		made.values.BrokerNamespaces = append(made.values.BrokerNamespaces, lab.SecondNamespace)
	}
	made.values.Config.Providers = map[string]any{}
	return made
}

var guardedNamespaces = []string{metav1.NamespaceDefault, lab.Namespace}

// ensureRelease installs or upgrades the chart, so that it grants what Decant needs for these arguments.
func (r *runner) ensureRelease(arguments ...string) *helmRelease {
	r.t.Helper()
	rel := r.release
	rel.mutex.Lock()
	defer rel.mutex.Unlock()
	if rel.config == nil {
		_, err := r.Client.CoreV1().ServiceAccounts(releaseName).Get(r.ctx, releaseName, metav1.GetOptions{})
		rel.installedByTest = err == nil
	}
	rel.addValuesFor(r.getenv("DECANT_CONFIG"), arguments)
	values, err := json.Marshal(rel.values)
	require.NoError(r.t, err)
	if !rel.installedByTest && string(values) != rel.installed {
		r.helm("upgrade", "--install", "--create-namespace", "--disable-openapi-validation", "--values", r.tempFile(string(values)), releaseName, chartDir)
		if rel.values.Guard != nil { // The lab has its own webhook, which calls the test's worker.
			r.shell("kubectl delete validatingwebhookconfigurations --selector app.kubernetes.io/instance=" + releaseName)
		}
		r.awaitPermissions()
		rel.installed = string(values)
	}
	if rel.config == nil {
		rel.config, rel.kubeconfig = r.logIn()
	}
	return rel
}

func (rel *helmRelease) addValuesFor(configFile string, arguments []string) {
	// A configuration that cannot be read adds no permissions. Decant itself reports the error.
	var config permissionConfig
	content, _ := os.ReadFile(configFile)
	_ = yaml.Unmarshal(content, &config)
	for name, provider := range config.Providers {
		if rel.values.Config.Providers[name] == nil {
			rel.values.Config.Providers[name] = provider
		}
	}
	if config.Reach != "direct" { // Outside a pod, "auto" means "port-forward".
		rel.values.Config.Reach = "port-forward"
	}
	if slices.Contains(arguments, "--api") {
		rel.values.API.Enabled = true
	}
	if slices.Contains(arguments, "--guard") {
		loopback := map[string]any{"ipBlock": map[string]string{"cidr": "127.0.0.0/8"}}
		rel.values.Guard = map[string]any{"enabled": true, "namespaces": guardedNamespaces, "allowFrom": []any{loopback}}
	}
}

// helm runs Helm as the administrator, in the release's namespace.
func (r *runner) helm(arguments ...string) *process {
	r.t.Helper()
	p := r.spawn(r.Tool("helm"), append(arguments, "--kubeconfig", r.Kubeconfig, "--namespace", releaseName)...)
	require.Zero(r.t, p.wait(), "helm %v:\n%s", arguments, &p.stderr)
	return p
}

func (r *runner) logIn() (_ *rest.Config, kubeconfig string) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}
	request, err := r.Client.CoreV1().ServiceAccounts(releaseName).CreateToken(r.ctx, releaseName, request, metav1.CreateOptions{})
	require.NoError(r.t, err)
	config := rest.AnonymousClientConfig(r.RESTConfig)
	config.BearerToken = request.Status.Token
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"decant": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "decant"}},
		CurrentContext: "lab",
	})
	require.NoError(r.t, err)
	return config, r.tempFile(string(content))
}

// awaitPermissions returns once the API server applies every rule of the worker's roles. The server learns of them
// through a watch.
func (r *runner) awaitPermissions() {
	r.t.Helper()
	roles, err := r.Client.RbacV1().Roles("").List(r.ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/instance=" + releaseName})
	require.NoError(r.t, err)
	everywhere, err := r.Client.RbacV1().ClusterRoles().Get(r.ctx, releaseName+"-worker", metav1.GetOptions{})
	require.NoError(r.t, err)
	for _, role := range append(roles.Items, rbacv1.Role{Rules: everywhere.Rules}) {
		for _, rule := range role.Rules {
			permission := authorizationv1.ResourceAttributes{Namespace: role.Namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
			permission.Resource, permission.Subresource, _ = strings.Cut(rule.Resources[0], "/")
			if len(rule.ResourceNames) > 0 {
				permission.Name = rule.ResourceNames[0]
			}
			r.eventually("the permission to "+describePermission(permission), func(ctx context.Context) bool {
				allowed, _ := r.isAllowed(ctx, permission)
				return allowed
			})
		}
	}
}

// isAllowed asks the API server whether Decant has a permission.
func (r *runner) isAllowed(ctx context.Context, permission authorizationv1.ResourceAttributes) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: accountUser, Groups: []string{"system:authenticated"}, ResourceAttributes: &permission,
	}}
	review, err := r.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// revokeRole takes one of the release's roles from Decant until restoreRole is called. Meanwhile, denials do not fail
// the test.
func (r *runner) revokeRole(namespace, role string, lost authorizationv1.ResourceAttributes) (restoreRole func()) {
	r.t.Helper()
	r.denials.expected.Store(true)
	bindings := r.Client.RbacV1().RoleBindings(namespace)
	binding, err := bindings.Get(r.ctx, role, metav1.GetOptions{})
	require.NoError(r.t, err)
	require.NoError(r.t, bindings.Delete(r.ctx, role, metav1.DeleteOptions{}))
	lost.Namespace = namespace
	r.eventually("the loss of the permission to "+describePermission(lost), func(ctx context.Context) bool {
		allowed, err := r.isAllowed(ctx, lost)
		return err == nil && !allowed
	})
	return func() {
		r.t.Helper()
		binding.ResourceVersion = ""
		_, err := bindings.Create(r.ctx, binding, metav1.CreateOptions{})
		require.NoError(r.t, err)
		r.awaitPermissions()
		r.denials.expected.Store(false)
	}
}
