package lab

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// ConfiguratorSecrets returns both possible names of the Secret that contains the Redpanda chart's start-up script. The
// first name is used in a lab without a shape, and the second in a lab with a shape.
func ConfiguratorSecrets() []string {
	return []string{BrokerSet + "-configurator", RedpandaRelease + "-configurator"}
}

// writeHelmValues writes the values for installing Decant's Helm chart in this lab. The values include the worker's
// configuration file, so this must run before registerGuard adds a guard section to that file. The chart writes its own
// guard section.
func (l *Lab) writeHelmValues(context.Context) error {
	type object = map[string]any
	content, err := os.ReadFile(l.ConfigFile)
	if err != nil {
		return err
	}
	var config object
	if err := yaml.Unmarshal(content, &config); err != nil {
		return err
	}
	// Make Decant connect directly to the brokers, as it does by default in a real pod. The lab's pods have a
	// kubeconfig, so Decant would otherwise assume that it runs outside Kubernetes.
	config["reach"] = "direct"
	namespaces := []string{Namespace}
	if l.options.SecondCluster {
		namespaces = append(namespaces, SecondNamespace)
	}
	values := object{
		"temporal":            object{"address": l.TemporalAddress, "namespace": l.TemporalNamespace},
		"brokerNamespaces":    namespaces,
		"configuratorSecrets": ConfiguratorSecrets(),
		"config":              config,
		"guard":               object{"namespaces": namespaces, "allowFrom": []object{{"ipBlock": object{"cidr": "127.0.0.0/8"}}}},
	}
	if l.Traces != nil {
		values["env"] = []corev1.EnvVar{{Name: otlpEndpointEnv, Value: l.Traces.URL}}
	}
	if content, err = yaml.Marshal(values); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(l.Dir, "values.yaml"), content, 0o600)
}
