package chart

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/worker"
)

const (
	chartDir    = "../../deploy/helm/decant"
	installPage = "../../docs/start/install.md"
	// clusterWide is the namespace that namespacesAllowing reports for a ClusterRole.
	clusterWide = ""
)

// manifest is what Helm has rendered.
type manifest struct {
	t       *testing.T
	objects []object
}

type object struct {
	name, namespace string // the name has the form "Kind name"
	text            string
}

// customResource is a resource of cert-manager or of the Prometheus operator.
type customResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]any `json:"spec"`
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(content)
}

// decode parses YAML, and rejects unknown and repeated fields as the API server does.
func decode[T any](t *testing.T, text string) (decoded T) {
	t.Helper()
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &decoded), text)
	return decoded
}

func parse(t *testing.T, output string) manifest {
	t.Helper()
	m := manifest{t: t}
	for _, text := range strings.Split("\n"+output, "\n---\n")[1:] {
		var head metav1.PartialObjectMetadata
		require.NoError(t, yaml.Unmarshal([]byte(text), &head))
		added := object{name: head.Kind + " " + head.Name, namespace: head.Namespace, text: text}
		require.False(t, slices.ContainsFunc(m.objects, func(o object) bool { return o.name == added.name && o.namespace == added.namespace }), "%s is rendered twice", added.name)
		m.objects = append(m.objects, added)
	}
	return m
}

func (m manifest) names() (names []string) {
	for _, o := range m.objects {
		names = append(names, o.name)
	}
	return names
}

func get[T any](m manifest, name string) T {
	m.t.Helper()
	require.Contains(m.t, m.names(), name)
	return decode[T](m.t, m.objects[slices.Index(m.names(), name)].text)
}

func (m manifest) pod() corev1.PodTemplateSpec {
	return get[appsv1.Deployment](m, "Deployment decant").Spec.Template
}

func (m manifest) container() corev1.Container { return m.pod().Spec.Containers[0] }

// environment is the container's environment, in the form that Temporal's SDK reads.
type environment map[string]string

func (e environment) Environ() []string { return nil }

func (e environment) LookupEnv(name string) (string, bool) {
	value, set := e[name]
	return value, set
}

// env returns the container's variables. A variable that comes from a Secret has the value "SECRET/KEY".
func (m manifest) env() environment {
	env := environment{}
	for _, variable := range m.container().Env {
		env[variable.Name] = variable.Value
		if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
			env[variable.Name] = variable.ValueFrom.SecretKeyRef.Name + "/" + variable.ValueFrom.SecretKeyRef.Key
		}
	}
	return env
}

// fileSource returns the Secret or ConfigMap key that is mounted at a path in the container, as "OBJECT/KEY".
func (m manifest) fileSource(file string) string {
	m.t.Helper()
	for _, mount := range m.container().VolumeMounts {
		for _, volume := range m.pod().Spec.Volumes {
			switch {
			case volume.Name != mount.Name || mount.MountPath != path.Dir(file):
			case volume.Secret != nil:
				return path.Join(volume.Secret.SecretName, path.Base(file))
			default:
				return path.Join(volume.ConfigMap.Name, path.Base(file))
			}
		}
	}
	require.FailNow(m.t, "nothing is mounted at "+file)
	return ""
}

// config reads the configuration as the worker would.
func (m manifest) config() worker.Config {
	m.t.Helper()
	name, key, _ := strings.Cut(m.fileSource(m.env()[worker.ConfigVariable]), "/")
	content := get[corev1.ConfigMap](m, "ConfigMap "+name).Data[key]
	require.NotEmpty(m.t, content)
	config, err := worker.ParseConfig([]byte(content))
	require.NoError(m.t, err)
	return config
}

// namespacesAllowing lists the namespaces in which some role allows a verb on a resource.
func (m manifest) namespacesAllowing(verb, resource string) []string {
	found := map[string]bool{}
	for _, o := range m.objects {
		if !strings.HasPrefix(o.name, "Role ") && !strings.HasPrefix(o.name, "ClusterRole ") {
			continue
		}
		for _, rule := range decode[rbacv1.Role](m.t, o.text).Rules {
			require.NotContains(m.t, slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs), "*")
			if slices.Contains(rule.Verbs, verb) && slices.Contains(rule.Resources, resource) {
				found[o.namespace] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}
