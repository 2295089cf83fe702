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

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/system"
)

// entrance is a listener, and what it takes to get in there.
type entrance struct {
	port  int
	tls   *tls.Config
	names nameCheck
	login *system.Login
}

// spelledOut reports whether the settings say who Decant is, so that Strimzi's resources have no say.
func spelledOut(settings system.Settings) bool {
	return settings.Auth != nil || settings.TLS.HasClientCertificate()
}

// findEntrance takes what the settings give, and the rest from Strimzi's resources or from the broker's own configuration.
func findEntrance(ctx context.Context, site system.ConnectConfig, pod *corev1.Pod) (given entrance, err error) {
	settings, strimzi := site.Settings, inventory.StrimziCluster(pod)
	switch {
	case strimzi != "" && !spelledOut(settings):
		return strimziEntrance(ctx, site, strimzi)
	case settings.KafkaUser != "":
		return given, errors.New("its configuration names a kafkaUser, and its pods are not Strimzi's")
	}
	given.port = cmp.Or(settings.Port, likeliestPort(pod))
	if given.tls, err = site.ConfiguredTLS(ctx); err == nil {
		given.login, err = site.ConfiguredLogin(ctx)
	}
	if err != nil || strimzi != "" {
		return given, err
	}
	config := readServerConfig(ctx, site, pod)
	// A file that is missing or forbidden will stay so, but one that timed out may show the only listener that works.
	if err := config.unread; err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return given, err
	}
	switch way, err := config.bestEntrance(ctx, settings, given); {
	case way.port != 0:
		return way, nil
	case settings.Port != 0 || settings.TLS != nil || settings.Auth != nil:
		return given, nil // whoever wrote the settings knows more than the pod shows
	default:
		return given, err
	}
}

// candidates are the listeners that fit the settings.
func candidates(all []listener, settings system.Settings, likeliest int) []listener {
	fitting := slices.DeleteFunc(slices.Clone(all), func(l listener) bool {
		if settings.Port != 0 {
			return l.port != settings.Port
		}
		return settings.Auth != nil && !l.sasl || settings.TLS != nil && !l.tls
	})
	// Credentials that come with no port are meant for the usual one.
	if at := slices.IndexFunc(fitting, func(l listener) bool { return l.port == likeliest }); at >= 0 && (settings.TLS != nil || settings.Auth != nil) {
		return fitting[at : at+1]
	}
	return fitting
}

// standing is how sure it is that an identity has the rights that Decant needs.
type standing int

const (
	unknownRights standing = iota
	// brokersOwn must have some rights, and is a super user in almost every cluster.
	brokersOwn
	allRights
)

// bestEntrance takes the first listener that can be entered with the best standing. If none can, it says why of each.
func (c *serverConfig) bestEntrance(ctx context.Context, settings system.Settings, given entrance) (best entrance, objections error) {
	all, highest := c.listeners(ctx), standing(-1)
	var interBroker listener
	if at := slices.IndexFunc(all, func(l listener) bool { return l.interBroker }); at >= 0 {
		interBroker = all[at]
	}
	for _, l := range candidates(all, settings, given.port) {
		way, rights, err := c.enter(ctx, l, interBroker, given)
		switch {
		case err != nil && objections == nil:
			objections = fmt.Errorf("its pods show no listener that Decant can enter: %s on port %d %w", l.name, l.port, err)
		case err != nil:
			objections = fmt.Errorf("%w; %s on port %d %w", objections, l.name, l.port, err)
		case rights == allRights:
			return way, nil
		case rights > highest:
			best, highest = way, rights
		}
	}
	return best, objections
}

// enter adds to the given entrance what a listener needs beyond it. Its error continues a sentence about the listener.
func (c *serverConfig) enter(ctx context.Context, l, interBroker listener, way entrance) (_ entrance, rights standing, err error) {
	way.port, rights = l.port, c.standingOf(ctx, "ANONYMOUS")
	if l.tls && way.tls == nil {
		if way.tls, err = c.shownTLS(ctx, l); err != nil {
			return way, rights, fmt.Errorf("needs TLS, and %w", err)
		}
		if way.names = c.nameCheck(ctx, l); len(way.tls.Certificates) > 0 {
			rights = max(c.standingOf(ctx, way.tls.Certificates[0].Leaf.Subject.String()), brokersOwn)
		}
	}
	if !l.sasl || way.login != nil {
		return way, rights, nil
	}
	logins, err := c.logins(ctx, l, interBroker)
	if len(logins) == 0 {
		return way, rights, fmt.Errorf("needs a login by %s, and %w", strings.Join(c.mechanisms(ctx, l), " or "), cmp.Or(err, errors.New("the pod shows no password for it")))
	}
	for _, login := range logins {
		own := c.standingOf(ctx, login.User)
		if login.own {
			own = max(own, brokersOwn)
		}
		if way.login == nil || own > rights {
			way.login, rights = &login.Login, own
		}
	}
	return way, rights, nil
}

func (c *serverConfig) standingOf(ctx context.Context, user string) standing {
	supers := strings.Split(c.peek(ctx, "super.users"), ";")
	isSuper := slices.ContainsFunc(supers, func(principal string) bool { return strings.TrimSpace(principal) == "User:"+user })
	if isSuper || c.peek(ctx, "authorizer.class.name") == "" {
		return allRights
	}
	return unknownRights
}

// mechanism is the SASL mechanism to log in with, or nil if the listener needs no login.
func (e entrance) mechanism() sasl.Mechanism {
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

// seedHost is the name under which the client first dials a pod, and which the pod's certificate must have.
func seedHost(pod *corev1.Pod) string {
	host := system.DNSName(pod)
	if inventory.StrimziBroker(pod) {
		return strings.TrimSuffix(host, ".cluster.local") // its certificate has this name whatever the cluster's domain
	}
	return host
}
