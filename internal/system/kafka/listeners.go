package kafka

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/system"
)

// listener is a listener for clients or for other brokers.
type listener struct {
	name      string
	port      int
	tls, sasl bool
	// interBroker is true of the listener that the brokers use. external is true of a listener for clients outside
	// Kubernetes.
	interBroker, external bool
}

// keys returns the keys that can configure a setting for this listener, the most specific first.
func (l listener) keys(key string) []string { return []string{l.ownKey(key), key} }

func (l listener) ownKey(key string) string {
	return normalizeKey("listener.name." + l.name + "." + key)
}

// listenerPattern matches NAME://HOST:PORT. It does not match a port that a script computes.
var listenerPattern = regexp.MustCompile(`(\w+)://([^,]*):(\d+)\s*(?:,|$)`)

// listeners returns the listeners in order of preference: those for clients inside Kubernetes, the inter-broker
// listener, and then the external ones.
func (c *serverConfig) listeners(ctx context.Context) (all []listener) {
	advertised := c.getOptional(ctx, advertisedKey)
	interBroker := cmp.Or(c.getOptional(ctx, interBrokerKey), c.getOptional(ctx, "security.inter.broker.protocol"), "PLAINTEXT")
	reserved := splitList(strings.ToUpper(c.getOptional(ctx, "controller.listener.names") + "," + c.getOptional(ctx, "control.plane.listener.name")))
	protocols, hosts := map[string]string{}, map[string]string{}
	for _, pair := range splitList(strings.ToUpper(c.getOptional(ctx, protocolsKey))) {
		name, protocol, _ := strings.Cut(pair, ":")
		protocols[name] = protocol
	}
	for _, match := range listenerPattern.FindAllStringSubmatch(advertised, -1) {
		hosts[strings.ToUpper(match[1])] = match[2]
	}
	// Confluent's images listen on the advertised ports unless listeners is set.
	for _, match := range listenerPattern.FindAllStringSubmatch(cmp.Or(c.getOptional(ctx, listenersKey), advertised), -1) {
		name := strings.ToUpper(match[1])
		if slices.Contains(reserved, name) || name == "CONTROLLER" {
			continue
		}
		protocol := cmp.Or(protocols[name], name)
		port, _ := strconv.Atoi(match[3]) // the pattern matches only digits
		all = append(all, listener{
			name: name, port: port, tls: protocol == "SSL" || protocol == "SASL_SSL", sasl: strings.HasPrefix(protocol, "SASL_"),
			interBroker: strings.EqualFold(name, interBroker), external: isExternal(name, hosts[name], c.containers[0].Pod),
		})
	}
	slices.SortStableFunc(all, func(a, b listener) int { return a.rank() - b.rank() })
	return all
}

func (l listener) rank() int {
	switch {
	case l.external:
		return 2
	case l.interBroker:
		return 1
	}
	return 0
}

func isExternal(name, host string, pod *corev1.Pod) bool {
	known := host != "" && !strings.Contains(host, "$") && !strings.Contains(host, "placeholder")
	return strings.Contains(name, "EXTERNAL") || strings.Contains(name, "OUTSIDE") || known && !inventory.HasAddress(pod, host)
}

// guessPort returns the most likely client port of a pod that shows no listeners. Confluent for Kubernetes uses 9092
// for external clients, so there the internal port is preferred.
func guessPort(pod *corev1.Pod) int {
	ports := slices.DeleteFunc(slices.Clone(fingerprint.ServerContainer(pod).Ports), func(port corev1.ContainerPort) bool {
		return system.IsHTTPPort(port) || isControllerPort(port)
	})
	internal := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return strings.HasSuffix(port.Name, "internal") })
	switch usual := usualPort(pod); {
	case internal >= 0 && (usual == 0 || pod.Labels[system.ConfluentTypeLabel] != ""):
		return int(ports[internal].ContainerPort)
	case usual != 0:
		return usual
	case len(ports) > 0:
		return int(ports[0].ContainerPort)
	}
	return defaultPort
}
