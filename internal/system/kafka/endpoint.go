package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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

// hasExplicitIdentity reports whether the settings give a login or a client certificate. Strimzi's resources are then
// ignored.
func hasExplicitIdentity(settings system.Settings) bool {
	return settings.Auth != nil || settings.TLS.HasClientCertificate()
}

// findEndpoint uses what the settings give, and takes the rest from Strimzi's resources or from the broker's own
// configuration.
func findEndpoint(ctx context.Context, config system.ConnectConfig, pod *corev1.Pod) (given endpoint, err error) {
	settings, strimziCluster := config.Settings, strimzi.ClusterOf(pod)
	switch {
	case strimziCluster != "" && !hasExplicitIdentity(settings):
		return strimziEndpoint(ctx, config, strimziCluster)
	case settings.KafkaUser != "":
		return given, errors.New("the cluster's entry in the configuration names a kafkaUser, but Strimzi does not run its pods")
	}
	given.port = cmp.Or(settings.Port, guessPort(pod))
	given.tls, err = config.ConfiguredTLS(ctx)
	if err == nil {
		given.login, err = config.ConfiguredLogin(ctx)
	}
	if err != nil || strimziCluster != "" {
		return given, err
	}
	server := readServerConfig(ctx, config, pod)
	// A missing or forbidden file will stay unreadable. Any other error may pass, and that file may show the only
	// usable listener.
	if err := server.readErr; err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return given, err
	}
	switch best, err := server.bestEndpoint(ctx, settings, given); {
	case best.port != 0:
		return best, nil
	case settings.Port != 0 || settings.TLS != nil || settings.Auth != nil:
		return given, nil // the settings may be right although the pod does not confirm them
	default:
		return given, err
	}
}

// candidateListeners returns the listeners that match the settings.
func candidateListeners(all []listener, settings system.Settings, guessedPort int) []listener {
	fitting := lists.Filter(all, func(l listener) bool {
		if settings.Port != 0 {
			return l.port == settings.Port
		}
		return (settings.Auth == nil || l.sasl) && (settings.TLS == nil || l.tls)
	})
	// Credentials without a port are meant for the usual port.
	usual, hasUsual := lists.Find(fitting, func(l listener) bool { return l.port == guessedPort })
	if hasUsual && (settings.TLS != nil || settings.Auth != nil) {
		return []listener{usual}
	}
	return fitting
}

// rightsLevel ranks identities by how likely they are to have the rights that Decant needs.
type rightsLevel int

const (
	unknownRights rightsLevel = iota
	// brokerRights is the level of the brokers' own identity, which is a super user in almost every cluster.
	brokerRights
	allRights
)

// bestEndpoint returns the first usable listener with the highest rightsLevel. If no listener is usable, reasons
// explains each one.
func (c *serverConfig) bestEndpoint(ctx context.Context, settings system.Settings, given endpoint) (best endpoint, reasons error) {
	all, highest := c.listeners(ctx), rightsLevel(-1)
	interBroker, _ := lists.Find(all, func(l listener) bool { return l.interBroker })
	for _, l := range candidateListeners(all, settings, given.port) {
		candidate, rights, err := c.completeEndpoint(ctx, l, interBroker, given)
		switch {
		case err != nil && reasons == nil:
			reasons = fmt.Errorf("the broker pods show no listener that Decant can use: %s on port %d %w", l.name, l.port, err)
		case err != nil:
			reasons = fmt.Errorf("%w; %s on port %d %w", reasons, l.name, l.port, err)
		case rights == allRights:
			return candidate, nil
		case rights > highest:
			best, highest = candidate, rights
		}
	}
	return best, reasons
}

// completeEndpoint adds to an endpoint the TLS configuration and the login that a listener needs and that the endpoint
// lacks. Its error is a phrase that follows the listener's name.
func (c *serverConfig) completeEndpoint(ctx context.Context, l, interBroker listener, result endpoint) (_ endpoint, rights rightsLevel, err error) {
	result.port, rights = l.port, c.rightsOf(ctx, "ANONYMOUS")
	if l.tls && result.tls == nil {
		if result.tls, err = c.discoverTLS(ctx, l); err != nil {
			return result, rights, fmt.Errorf("needs TLS, and %w", err)
		}
		result.nameCheck = c.nameCheck(ctx, l)
		if len(result.tls.Certificates) > 0 {
			rights = max(c.rightsOf(ctx, result.tls.Certificates[0].Leaf.Subject.String()), brokerRights)
		}
	}
	if !l.sasl || result.login != nil {
		return result, rights, nil
	}
	logins, err := c.logins(ctx, l, interBroker)
	if len(logins) == 0 {
		err = cmp.Or(err, errors.New("the pod shows no password for it"))
		return result, rights, fmt.Errorf("needs a login by %s, and %w", strings.Join(c.mechanisms(ctx, l), " or "), err)
	}
	for _, login := range logins {
		loginRights := c.rightsOf(ctx, login.User)
		if login.isBrokerLogin {
			loginRights = max(loginRights, brokerRights)
		}
		if result.login == nil || loginRights > rights {
			result.login, rights = &login.Login, loginRights
		}
	}
	return result, rights, nil
}

func (c *serverConfig) rightsOf(ctx context.Context, user string) rightsLevel {
	supers := strings.Split(c.getOptional(ctx, "super.users"), ";")
	isSuper := slices.ContainsFunc(supers, func(principal string) bool { return strings.TrimSpace(principal) == "User:"+user })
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

// seedHost returns the name under which the client first dials a pod. The pod's certificate must have that name.
func seedHost(pod *corev1.Pod) string {
	host := system.DNSName(pod)
	if strimzi.IsBroker(pod) {
		return strings.TrimSuffix(host, ".cluster.local") // Strimzi's certificates have this name in every cluster domain
	}
	return host
}
