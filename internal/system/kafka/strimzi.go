package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/strimzi"
)

// For these types of authentication, a KafkaUser's Secret has the credentials.
const (
	authTLS   = "tls"
	authSCRAM = "scram-sha-512"
)

// strimziEndpoint finds the endpoint of a cluster that Strimzi runs. It uses only a listener that the Kafka resource
// declares for clients, and logs in only as the KafkaUser in Decant's settings. It never uses the ports or the
// certificate that Strimzi reserves for its operator.
func strimziEndpoint(ctx context.Context, config system.ConnectConfig, name string) (endpoint, error) {
	kafkas, err := strimzi.Kafkas.List(ctx, config.Kube.Custom(), config.Ref.Namespace)
	if kube.IgnoreNotFound(err) != nil {
		return endpoint{}, err
	}
	kafka := inventory.Find(kafkas, config.Ref.Namespace, name)
	if kafka == nil {
		return endpoint{}, fmt.Errorf("the broker pods belong to the Kafka resource %s, which does not exist", name)
	}
	user, err := readKafkaUser(ctx, config, name)
	if err != nil {
		return endpoint{}, err
	}
	listener, err := chooseListener(kafka.Spec.Kafka.Listeners, user, config.Settings)
	if err != nil {
		return endpoint{}, err
	}

	result := endpoint{port: listener.Port}
	var certificate, key []byte
	switch user.Spec.Authentication.Type {
	case authSCRAM:
		var password []byte
		password, err = config.SecretValue(ctx, user.Status.Secret, "password")
		result.login = &system.Login{User: user.Name, Password: string(password)}
	case authTLS:
		certificate, err = config.SecretValue(ctx, user.Status.Secret, "user.crt")
		if err == nil {
			key, err = config.SecretValue(ctx, user.Status.Secret, "user.key")
		}
	}
	if err != nil || !listener.TLS {
		return result, err
	}
	tlsSettings := cmp.Or(config.Settings.TLS, &system.TLSSettings{CASecret: name + "-cluster-ca-cert"})
	caCertificates, err := readCACertificates(ctx, config, tlsSettings)
	if err != nil {
		return result, err
	}
	result.tls, err = system.NewTLS(caCertificates, certificate, key)
	if err == nil {
		result.tls.ServerName = tlsSettings.ServerName
	}
	return result, err
}

// readKafkaUser reads the KafkaUser that Settings.KafkaUser refers to. It returns the zero value if that setting is
// empty.
func readKafkaUser(ctx context.Context, config system.ConnectConfig, cluster string) (user strimzi.KafkaUser, err error) {
	name := config.Settings.KafkaUser
	if name == "" {
		return user, nil
	}
	user, err = strimzi.Users.Get(ctx, config.Kube.Custom(), config.Ref.Namespace, name)
	switch kind := user.Spec.Authentication.Type; {
	case err != nil:
		return user, fmt.Errorf("reading KafkaUser %s: %w", name, err)
	case user.Labels[strimzi.ClusterLabel] != cluster:
		return user, fmt.Errorf("KafkaUser %s belongs to cluster %q, not to %s", name, user.Labels[strimzi.ClusterLabel], cluster)
	case kind != authTLS && kind != authSCRAM:
		return user, fmt.Errorf("the authentication of KafkaUser %s is %q, and Decant needs %s or %s", name, kind, authTLS, authSCRAM)
	case user.Status.Secret == "":
		return user, fmt.Errorf("KafkaUser %s has no Secret yet; check that the User Operator runs", name)
	}
	return user, nil
}

// chooseListener returns a usable listener, preferring one with TLS. If no listener is usable, the error gives the
// reason for each listener.
func chooseListener(listeners []strimzi.KafkaListener, user strimzi.KafkaUser, settings system.Settings) (strimzi.KafkaListener, error) {
	var usable []strimzi.KafkaListener
	var reasons []string
	for _, listener := range listeners {
		if settings.Port != 0 && listener.Port != settings.Port {
			continue
		}
		if reason := whyUnusable(listener, user, settings); reason != "" {
			reasons = append(reasons, listener.Name+" "+reason)
		} else {
			usable = append(usable, listener)
		}
	}
	switch {
	case len(usable) > 0:
		return usable[max(0, slices.IndexFunc(usable, func(l strimzi.KafkaListener) bool { return l.TLS }))], nil
	case len(reasons) == 0 && settings.Port != 0:
		return strimzi.KafkaListener{}, fmt.Errorf("the Kafka resource declares no listener on port %d", settings.Port)
	}
	return strimzi.KafkaListener{}, fmt.Errorf("the Kafka resource declares no listener that Decant can use: %s", strings.Join(reasons, "; "))
}

func whyUnusable(listener strimzi.KafkaListener, user strimzi.KafkaUser, settings system.Settings) string {
	configuration, listenerAuth, userAuth := listener.Configuration, listener.Authentication.Type, user.Spec.Authentication.Type
	overridesHost := slices.ContainsFunc(configuration.Brokers, func(b strimzi.BrokerOverride) bool { return b.AdvertisedHost != "" })
	switch {
	case listener.Type != "internal" || overridesHost || configuration.AdvertisedHostTemplate != "":
		return "does not advertise the pods' own names, as a plain listener of type internal does"
	case listenerAuth != "" && listenerAuth != authTLS && listenerAuth != authSCRAM:
		return "takes " + listenerAuth + " authentication, for which this cluster's configuration must give the port, tls and auth"
	case listenerAuth == "" && userAuth != "":
		return "would not authenticate KafkaUser " + user.Name
	case listenerAuth != userAuth:
		return "needs a KafkaUser with " + listenerAuth + " authentication, named as kafkaUser in this cluster's configuration"
	case listener.TLS && configuration.OwnCertificate != nil && settings.TLS == nil:
		return "has a custom certificate, so tls.caSecret must name that certificate's CA"
	}
	return ""
}

// readCACertificates reads the CA certificates to trust. Unless the settings choose one key, it reads every certificate
// in the CA's Secret, because brokers still use the old CA while Strimzi renews it.
func readCACertificates(ctx context.Context, config system.ConnectConfig, tlsSettings *system.TLSSettings) ([]byte, error) {
	secret := tlsSettings.CASecret
	if secret == "" || tlsSettings.CAKey != "" {
		return config.ConfiguredCAs(ctx)
	}
	data, err := config.Kube.Secret(ctx, config.Ref.Namespace, secret)
	var bundle []byte
	for key, content := range sortedByKey(data) {
		if strings.HasSuffix(key, ".crt") {
			bundle = append(append(bundle, content...), '\n')
		}
	}
	if err == nil && len(bundle) == 0 {
		err = fmt.Errorf("key ca.crt is missing from Secret %s/%s", config.Ref.Namespace, secret)
	}
	return bundle, err
}
