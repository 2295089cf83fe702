package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/strimzi"
)

// endpoint is a listener's port, with the TLS configuration and the login that the listener needs.
type endpoint struct {
	port      int
	tls       *tls.Config
	nameCheck nameCheck
	login     *system.Login
}

// hasConfiguredCredentials reports whether the settings give a login or a client certificate. If they do, findEndpoint
// does not read Strimzi's resources.
func hasConfiguredCredentials(settings system.Settings) bool {
	return settings.Auth != nil || settings.TLS.HasClientCertificate()
}

// findEndpoint works out the port, the TLS configuration and the login with which to reach the brokers. It uses what
// the cluster's entry in Decant's configuration gives, and takes the rest from Strimzi's resources or from the broker's
// own configuration.
func findEndpoint(ctx context.Context, config system.ConnectConfig, pod *corev1.Pod) (configured endpoint, err error) {
	settings, strimziCluster := config.Settings, strimzi.ClusterOf(pod)
	switch {
	case strimziCluster != "" && !hasConfiguredCredentials(settings):
		return strimziEndpoint(ctx, config, strimziCluster)
	case settings.KafkaUser != "":
		return configured, errors.New("the cluster's entry in the configuration names a kafkaUser, but Strimzi does not run its pods")
	}
	configured.port = cmp.Or(settings.Port, guessClientPort(pod))
	configured.tls, err = config.ConfiguredTLS(ctx)
	if err == nil {
		configured.login, err = config.ConfiguredLogin(ctx)
	}
	if err != nil || strimziCluster != "" {
		return configured, err
	}
	server := readServerConfig(ctx, config, pod)
	// If a Secret or a ConfigMap is missing or forbidden, a retry would not help, so continue without it. Any other
	// error may be temporary, and the unread object may describe the only usable listener, so fail.
	if err := server.readErr; err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return configured, err
	}
	switch best, err := server.bestEndpoint(ctx, settings, configured); {
	case best.port != 0:
		return best, nil
	case settings.Port != 0 || settings.TLS != nil || settings.Auth != nil:
		return configured, nil // the settings may be right although the pod does not confirm them
	default:
		return configured, err
	}
}

// candidateListeners returns the listeners that match the settings.
func candidateListeners(all []listener, settings system.Settings, guessedPort int) []listener {
	matching := lists.Filter(all, func(l listener) bool {
		if settings.Port != 0 {
			return l.port == settings.Port
		}
		return (settings.Auth == nil || l.usesSASL) && (settings.TLS == nil || l.usesTLS)
	})
	// If the settings give TLS or a login, prefer the listener on the guessed port, which is the port that they are
	// meant for.
	guessed, hasGuessed := lists.Find(matching, func(l listener) bool { return l.port == guessedPort })
	if hasGuessed && (settings.TLS != nil || settings.Auth != nil) {
		return []listener{guessed}
	}
	return matching
}

// rightsLevel ranks Kafka users by how likely they are to have the rights (ACLs) that Decant needs.
type rightsLevel int

const (
	unknownRights rightsLevel = iota
	// brokerRights is the level of the user that the brokers themselves log in as, which is a super user in almost
	// every cluster.
	brokerRights
	allRights
)

// bestEndpoint returns an endpoint for the usable listener whose user has the highest rightsLevel. The earlier listener
// wins a tie. If no listener is usable, the port is zero, and the error gives the reason for each listener.
func (c *serverConfig) bestEndpoint(ctx context.Context, settings system.Settings, configured endpoint) (best endpoint, reasons error) {
	all, bestRights := c.listeners(ctx), rightsLevel(-1)
	interBroker, _ := lists.Find(all, func(l listener) bool { return l.isInterBroker })
	for _, l := range candidateListeners(all, settings, configured.port) {
		candidate, rights, err := c.completeEndpoint(ctx, l, interBroker, configured)
		switch {
		case err != nil && reasons == nil:
			reasons = fmt.Errorf("the broker pods show no listener that Decant can use: %s on port %d %w", l.name, l.port, err)
		case err != nil:
			reasons = fmt.Errorf("%w; %s on port %d %w", reasons, l.name, l.port, err)
		case rights == allRights:
			return candidate, nil
		case rights > bestRights:
			best, bestRights = candidate, rights
		}
	}
	return best, reasons
}

// completeEndpoint returns result, with any TLS configuration or login that listener l needs and that result lacks. It
// takes them from the broker's configuration. Its error is a phrase, such as "needs TLS", to put after the listener's
// name.
func (c *serverConfig) completeEndpoint(ctx context.Context, l, interBroker listener, result endpoint) (_ endpoint, rights rightsLevel, err error) {
	result.port, rights = l.port, c.estimateRights(ctx, "ANONYMOUS")
	if l.usesTLS && result.tls == nil {
		if result.tls, err = c.discoverTLS(ctx, l); err != nil {
			return result, rights, fmt.Errorf("needs TLS, and %w", err)
		}
		result.nameCheck = c.nameCheckFor(ctx, l)
		if len(result.tls.Certificates) > 0 {
			rights = max(c.estimateRights(ctx, result.tls.Certificates[0].Leaf.Subject.String()), brokerRights)
		}
	}
	if !l.usesSASL || result.login != nil {
		return result, rights, nil
	}
	logins, err := c.logins(ctx, l, interBroker)
	if len(logins) == 0 {
		err = cmp.Or(err, errors.New("the pod shows no password for it"))
		return result, rights, fmt.Errorf("needs a login by %s, and %w", strings.Join(c.mechanisms(ctx, l), " or "), err)
	}
	for _, login := range logins {
		loginRights := c.estimateRights(ctx, login.User)
		if login.isBrokerLogin {
			loginRights = max(loginRights, brokerRights)
		}
		if result.login == nil || loginRights > rights {
			result.login, rights = &login.Login, loginRights
		}
	}
	return result, rights, nil
}

func (c *serverConfig) estimateRights(ctx context.Context, user string) rightsLevel {
	superUsers := strings.Split(c.getOptional(ctx, "super.users"), ";")
	isSuper := slices.ContainsFunc(superUsers, func(principal string) bool { return strings.TrimSpace(principal) == "User:"+user })
	if isSuper || c.getOptional(ctx, "authorizer.class.name") == "" {
		return allRights
	}
	return unknownRights
}

// mechanism returns the SASL mechanism to log in with, or nil if the listener needs no login.
func (e endpoint) mechanism() sasl.Mechanism {
	if e.login == nil {
		return nil
	}
	auth := scram.Auth{User: e.login.User, Pass: e.login.Password}
	switch e.login.Mechanism {
	case system.OAuthBearer:
		return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
			token, err := e.login.Token(ctx)
			return oauth.Auth{Token: token}, err
		})
	case system.Plain:
		return plain.Auth{User: auth.User, Pass: auth.Pass}.AsMechanism()
	case system.ScramSHA256:
		return auth.AsSha256Mechanism()
	}
	return auth.AsSha512Mechanism()
}

// podHost returns the DNS name under which the client dials a pod. The pod's certificate must have that name.
func podHost(pod *corev1.Pod) string {
	host := system.DNSName(pod)
	if strimzi.IsBroker(pod) {
		return strings.TrimSuffix(host, ".cluster.local") // Strimzi's certificates have this name in every cluster domain
	}
	return host
}

// listener is a broker's listener for clients or for other brokers. The controllers' listeners are left out.
type listener struct {
	name              string
	port              int
	usesTLS, usesSASL bool
	// isInterBroker marks the listener on which brokers connect to each other. isExternal marks a listener for clients
	// outside Kubernetes.
	isInterBroker, isExternal bool
}

// keys returns the keys that can configure a setting for this listener, the most specific first.
func (l listener) keys(key string) []string { return []string{l.prefixedKey(key), key} }

func (l listener) prefixedKey(key string) string {
	return normalizeKey("listener.name." + l.name + "." + key)
}

// listenerPattern matches NAME://HOST:PORT. It does not match a port that a script computes.
var listenerPattern = regexp.MustCompile(`(\w+)://([^,]*):(\d+)\s*(?:,|$)`)

// listeners returns the listeners in order of preference: those for clients inside Kubernetes, the inter-broker
// listener, and then the external ones.
func (c *serverConfig) listeners(ctx context.Context) (all []listener) {
	advertised := c.getOptional(ctx, advertisedKey)
	interBroker := cmp.Or(c.getOptional(ctx, interBrokerKey), c.getOptional(ctx, "security.inter.broker.protocol"), "PLAINTEXT")
	controllerListeners := c.getOptional(ctx, "controller.listener.names") + "," + c.getOptional(ctx, "control.plane.listener.name")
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
		if slices.Contains(splitList(strings.ToUpper(controllerListeners)), name) || name == "CONTROLLER" {
			continue
		}
		protocol := cmp.Or(protocols[name], name)
		port, _ := strconv.Atoi(match[3]) // the pattern matches only digits
		all = append(all, listener{
			name: name, port: port, usesTLS: protocol == "SSL" || protocol == "SASL_SSL", usesSASL: strings.HasPrefix(protocol, "SASL_"),
			isInterBroker: strings.EqualFold(name, interBroker), isExternal: isExternal(name, hosts[name], c.containers[0].Pod),
		})
	}
	slices.SortStableFunc(all, func(a, b listener) int { return a.preferenceOrder() - b.preferenceOrder() })
	return all
}

func (l listener) preferenceOrder() int {
	switch {
	case l.isExternal:
		return 2
	case l.isInterBroker:
		return 1
	}
	return 0
}

func isExternal(name, host string, pod *corev1.Pod) bool {
	isLiteralHost := host != "" && !strings.Contains(host, "$") && !strings.Contains(host, "placeholder")
	return strings.Contains(name, "EXTERNAL") || strings.Contains(name, "OUTSIDE") || isLiteralHost && !inventory.HasAddress(pod, host)
}

// guessClientPort returns the most likely client port, judging only by the pod's container ports and labels. For
// Confluent for Kubernetes it prefers the port named internal, because that operator uses 9092 for external clients.
func guessClientPort(pod *corev1.Pod) int {
	ports := slices.DeleteFunc(slices.Clone(fingerprint.ServerContainer(pod).Ports), func(port corev1.ContainerPort) bool {
		return system.IsHTTPPort(port) || isControllerPort(port)
	})
	internal := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return strings.HasSuffix(port.Name, "internal") })
	switch conventional := conventionalClientPort(pod); {
	case internal >= 0 && (conventional == 0 || pod.Labels[system.ConfluentTypeLabel] != ""):
		return int(ports[internal].ContainerPort)
	case conventional != 0:
		return conventional
	case len(ports) > 0:
		return int(ports[0].ContainerPort)
	}
	return defaultPort
}
