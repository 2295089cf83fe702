package lab

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// ConfiguratorSecrets returns the two names that the Secret with the Redpanda chart's start-up script can have: in a
// lab without a shape, and in a lab with one.
func ConfiguratorSecrets() []string {
	return []string{BrokerSet + "-configurator", RedpandaRelease + "-configurator"}
}

// writeValues writes the values for installing Decant's Helm chart in this lab. It must run before registerGuard adds
// the guard to the configuration, because the chart writes that section itself.
func (l *Lab) writeValues(context.Context) error {
	type object = map[string]any
	content, err := os.ReadFile(l.ConfigFile)
	if err != nil {
		return err
	}
	var config object
	if err := yaml.Unmarshal(content, &config); err != nil {
		return err
	}
	// In a real pod, Decant chooses direct connections by itself. The lab's pods have a kubeconfig, so Decant would
	// assume that it runs outside the cluster.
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
