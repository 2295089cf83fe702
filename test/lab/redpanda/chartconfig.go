package redpanda

import (
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"
)

const (
	configDir     = "/etc/redpanda"
	baseConfigDir = "/tmp/base-config"
	// ConfigFile is the broker's configuration file, which the init containers write.
	ConfigFile = configDir + "/redpanda.yaml"
)

// configuratorScript returns the script that adds a pod's advertised addresses to the base configuration. As in the
// chart, the script lists outside addresses only for the initial pods. A pod that is added by scaling up therefore
// passes an empty string to rpk in place of its outside address.
func (o Options) configuratorScript() string {
	lines := []string{
		"set -xe", "SERVICE_NAME=$1", "KUBERNETES_NODE_NAME=$2", "POD_ORDINAL=${SERVICE_NAME##*-}", "",
		"CONFIG=" + ConfigFile, "cp " + baseConfigDir + `/redpanda.yaml "${CONFIG}"`,
	}
	advertise := func(a api, setting, array string) {
		entry := func(host, name string, port int32) string {
			return fmt.Sprintf(`"{\"address\":\"%s\",\"name\":\"%s\",\"port\":%d}"`, host, name, port)
		}
		set := func(index int, value string) string {
			return fmt.Sprintf(`rpk redpanda config --config "$CONFIG" set %s[%d] "%s"`, setting, index, value)
		}
		lines = append(lines, "", "LISTENER="+entry(o.podHost("${SERVICE_NAME}"), "internal", a.port), set(0, "$LISTENER"), "", array+"=()")
		for range o.Brokers {
			lines = append(lines, "", `PREFIX_TEMPLATE=""`, array+"+=("+entry(o.outsideHost("${SERVICE_NAME}"), "default", o.advertisedPort(a))+")")
		}
		lines = append(lines, "", set(1, "${"+array+"[$POD_ORDINAL]}"))
	}
	advertise(kafkaAPI, "redpanda.advertised_kafka_api", "ADVERTISED_KAFKA_ADDRESSES")
	advertise(proxyAPI, "pandaproxy.advertised_pandaproxy_api", "ADVERTISED_HTTP_ADDRESSES")
	return strings.Join(lines, "\n")
}

func (o Options) baseConfig() map[string]string {
	node := object{
		"rpc_server":                object{"address": "0.0.0.0", "port": rpcPort},
		"seed_servers":              o.SeedServers(),
		"empty_seed_starts_cluster": false,
		"crash_loop_limit":          5,
	}
	proxy, registry, rpk := object{}, object{}, object{}
	for _, part := range []struct {
		api
		section                 object
		setting, tls, rpk, list string
	}{
		{adminAPI, node, "admin", "admin_api_tls", "admin_api", "addresses"},
		{kafkaAPI, node, "kafka_api", "kafka_api_tls", "kafka_api", "brokers"},
		{proxyAPI, proxy, "pandaproxy_api", "pandaproxy_api_tls", "", ""},
		{schemaAPI, registry, "schema_registry_api", "schema_registry_api_tls", "schema_registry", "addresses"},
	} {
		part.section[part.setting] = []object{
			{"name": "internal", "address": "0.0.0.0", "port": part.port},
			{"name": "default", "address": "0.0.0.0", "port": part.externalPort},
		}
		client := object{part.list: o.addresses(o.podHost, part.port)}
		if mutual := o.TLS == TLSMutual && part.api == adminAPI; o.TLS != TLSOff {
			part.section[part.tls], client["tls"] = listenersTLS(mutual), rpkTLS(mutual)
		}
		if part.rpk != "" {
			rpk[part.rpk] = client
		}
	}
	return map[string]string{
		"redpanda.yaml":         ToYAML(object{"config_file": ConfigFile, "redpanda": node, "pandaproxy": proxy, "schema_registry": registry, "rpk": rpk}),
		".bootstrap.json.in":    fmt.Sprintf(`{"default_topic_replications":"%d","enable_sasl":"%t"}`, o.ReplicationFactor, o.SASL),
		"bootstrap.yaml.fixups": "[]",
	}
}

// outsideRpkProfile returns rpk's profile for a client outside the Kubernetes cluster.
func (o Options) outsideRpkProfile() string {
	client := func(list string, a api) object {
		return object{list: o.addresses(o.outsideHost, o.advertisedPort(a)), "tls": object{"ca_file": "ca.crt"}}
	}
	return ToYAML(object{
		"name":            "default",
		"admin_api":       client("addresses", adminAPI),
		"kafka_api":       client("brokers", kafkaAPI),
		"schema_registry": client("addresses", schemaAPI),
	})
}

func (o Options) addresses(host func(pod string) string, port int32) (addresses []string) {
	for _, pod := range o.initialPods() {
		addresses = append(addresses, fmt.Sprintf("%s:%d", host(pod), port))
	}
	return addresses
}

// ToYAML encodes a configuration as YAML. It panics if the value cannot be encoded.
func ToYAML(value map[string]any) string {
	content, err := yaml.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encode a configuration as YAML: %v", err))
	}
	return string(content)
}

func listenersTLS(mutual bool) []object {
	entry := func(listener, certificate string, mutual bool) object {
		folder := certificateDir(certificate)
		return object{
			"name": listener, "enabled": true, "require_client_auth": mutual,
			"cert_file": folder + "/tls.crt", "key_file": folder + "/tls.key", "truststore_file": folder + "/ca.crt",
		}
	}
	return []object{entry("internal", "default", mutual), entry("default", "external", false)}
}

func rpkTLS(mutual bool) object {
	settings := object{"ca_file": certificateDir("default") + "/ca.crt"}
	if mutual {
		settings["cert_file"] = certificateDir("default-client") + "/tls.crt"
		settings["key_file"] = certificateDir("default-client") + "/tls.key"
	}
	return settings
}
