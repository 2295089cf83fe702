package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/decant/decant/internal/system"
)

// This file finds certificates in a broker's own configuration.

// confluentSecretsDir is the directory in which the images of Confluent and Apache look for stores and password files.
const confluentSecretsDir = "/etc/kafka/secrets"

// requiresClientCertificate reports whether a listener rejects a client that has no certificate. For a SASL listener,
// Kafka ignores the broker-wide ssl.client.auth, so only the listener's own setting counts.
func (c *serverConfig) requiresClientCertificate(ctx context.Context, l listener) bool {
	keys := []string{l.prefixedKey("ssl.client.auth"), "ssl.client.auth", "tls.client.auth"}
	if l.usesSASL {
		keys = keys[:1]
	}
	return l.usesTLS && c.getOptional(ctx, keys...) == "required"
}

// discoverTLS builds a TLS configuration for Decant that trusts the same CAs as the broker. If the listener requires a
// client certificate, Decant presents the broker's own certificate, as the brokers do to each other.
func (c *serverConfig) discoverTLS(ctx context.Context, l listener) (*tls.Config, error) {
	trustStore, err := c.findStore(ctx, l, "truststore")
	if errors.Is(err, errNoStore) { // without a trust store, trust the broker's own chain
		trustStore, err = c.findStore(ctx, l, "keystore")
	}
	if err != nil {
		return nil, err
	}
	caCertificates, err := trustStore.Certificates()
	if err != nil {
		return nil, err
	}
	if !c.requiresClientCertificate(ctx, l) {
		return system.NewTLS(caCertificates, nil, nil)
	}
	keyStore, err := c.findStore(ctx, l, "keystore")
	if err != nil {
		return nil, err
	}
	chain, key, err := keyStore.KeyPair()
	if err != nil {
		return nil, err
	}
	return system.NewTLS(caCertificates, chain, key)
}

var errNoStore = errors.New("no Secret or ConfigMap of the pod has the listener's certificates")

// findStore finds a listener's store of the given kind, "truststore" or "keystore". It looks for PEM text in the
// settings themselves, then at the configured path, and then at the paths from which Bitnami's scripts copy the store.
func (c *serverConfig) findStore(ctx context.Context, l listener, kind string) (store system.CertificateStore, err error) {
	readSetting := func(key string) string {
		value, readErr := c.get(ctx, l.keys("ssl."+key)...)
		err = cmp.Or(err, readErr)
		return value
	}
	inline := readSetting(kind+".certificates") + readSetting(kind+".certificate.chain") + "\n" + readSetting(kind+".key")
	if strings.Contains(inline, "-----BEGIN") {
		return system.CertificateStore{Name: "the " + kind + " in the settings", Content: []byte(inline)}, err
	}
	candidates := [][]string{{readSetting(kind + ".location")}}
	if name := readSetting(kind + ".filename"); name != "" {
		candidates = append(candidates, []string{path.Join(confluentSecretsDir, name)})
	}
	if err != nil {
		return store, err
	}
	for _, files := range append(candidates, c.bitnamiStorePaths(ctx, kind)...) {
		store.Content, err = c.readStoreFiles(ctx, files)
		if errors.Is(err, system.ErrNotMounted) {
			continue
		} else if err != nil {
			return store, err
		}
		store.Name = files[0] + " of pod " + c.containers[0].Pod.Name
		store.Password, err = c.storePassword(ctx, l, kind, "KAFKA_TLS_"+strings.ToUpper(kind)+"_PASSWORD", "KAFKA_CERTIFICATE_PASSWORD")
		if err == nil && kind == "keystore" {
			store.KeyPassword, err = c.storePassword(ctx, l, "key", "KAFKA_TLS_PEM_KEY_PASSWORD")
		}
		return store, err
	}
	return store, errNoStore
}

// readStoreFiles reads a store from one file, or from two PEM files: a certificate and its key.
func (c *serverConfig) readStoreFiles(ctx context.Context, files []string) ([]byte, error) {
	content, err := c.readFile(ctx, files[0])
	if err != nil || len(files) == 1 {
		return content, err
	}
	key, err := c.readFile(ctx, files[1])
	return fmt.Appendf(nil, "%s\n%s", content, key), err
}

func (c *serverConfig) storePassword(ctx context.Context, l listener, kind string, variables ...string) (string, error) {
	password, err := c.get(ctx, l.keys("ssl."+kind+".password")...)
	if file := c.getOptional(ctx, "ssl."+kind+".credentials"); password == "" && file != "" {
		return c.readText(ctx, path.Join(confluentSecretsDir, file))
	}
	for _, name := range variables {
		if password == "" && err == nil {
			password, err = c.bitnamiVariable(ctx, name)
		}
	}
	return password, err
}

// bitnamiStorePaths lists the places where Bitnami's chart may have mounted a store, each as an argument for
// readStoreFiles. The broker's settings do not show these paths, because the chart copies the store into an emptyDir.
// The mounts are under /mounted-certs from chart version 23 on, and under /certs before that.
func (c *serverConfig) bitnamiStorePaths(ctx context.Context, kind string) [][]string {
	parts := strings.Split("-"+c.containers[0].Pod.Name, "-")
	role, ordinal := parts[len(parts)-2], parts[len(parts)-1]
	var fromVariable string
	for _, container := range c.containers {
		file, _ := container.Variable(ctx, "KAFKA_TLS_"+strings.ToUpper(kind)+"_FILE") // cannot fail, as a path does not come from a Secret
		fromVariable = cmp.Or(fromVariable, file)
	}
	mounted, podCerts := "/mounted-certs/", "/certs-"+ordinal+"/"
	if kind == "truststore" {
		const jks = "kafka.truststore.jks"
		return [][]string{
			{fromVariable}, {mounted + "kafka-ca.crt"}, {mounted + "ca.crt"}, {mounted + jks},
			{"/truststore/" + jks}, {podCerts + "ca.crt"}, {podCerts + jks}, {"/certs/kafka.truststore.pem"}, {"/certs/" + jks},
		}
	}
	const jks = ".keystore.jks"
	pair := func(stem string) []string { return []string{stem + ".crt", stem + ".key"} }
	stemByRole, stemByOrdinal := mounted+"kafka-"+role+"-"+ordinal, "/certs/kafka-"+ordinal
	return [][]string{
		{stemByRole + jks}, {fromVariable}, pair(stemByRole), pair(mounted + "kafka"), pair(mounted + "tls"), {mounted + "kafka" + jks},
		pair(podCerts + "tls"), {podCerts + "kafka" + jks}, {stemByOrdinal + ".keystore.pem", stemByOrdinal + ".keystore.key"}, {stemByOrdinal + jks},
	}
}

// nameCheckFor is how strictly the name in a broker's certificate is checked.
type nameCheck int

const (
	exactName nameCheck = iota
	// anyDomain accepts the pod's DNS name with any Kubernetes cluster domain in place of cluster.local. It is used
	// when Decant took the TLS settings from a pod, because a pod does not show the domain.
	anyDomain
	// anyName skips the check. It is used when the brokers do not check each other's names either, because their
	// certificates then often have no host name.
	anyName
)

func (c *serverConfig) nameCheckFor(ctx context.Context, l listener) nameCheck {
	keys := l.keys("ssl.endpoint.identification.algorithm")
	if (c.has(keys[0]) || c.has(keys[1])) && c.getOptional(ctx, keys...) == "" {
		return anyName
	}
	return anyDomain
}

// tlsFor returns the TLS configuration for a connection to one broker. The certificate's chain is always verified,
// whatever the nameCheck.
func (e endpoint) tlsFor(host string) *tls.Config {
	tlsConfig := e.tls.Clone()
	tlsConfig.ServerName = cmp.Or(tlsConfig.ServerName, host)
	if e.nameCheck == exactName {
		return tlsConfig
	}
	tlsConfig.InsecureSkipVerify = true // VerifyConnection verifies instead
	tlsConfig.VerifyConnection = func(state tls.ConnectionState) error {
		leaf := state.PeerCertificates[0]
		options := x509.VerifyOptions{Roots: tlsConfig.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if e.nameCheck == anyDomain {
			options.DNSName = hostInCertificateDomain(leaf, host)
		}
		_, err := leaf.Verify(options)
		return err
	}
	return tlsConfig
}

// hostInCertificateDomain replaces the host's Kubernetes cluster domain with the domain that the certificate uses. It
// returns the host unchanged if the certificate would not match in any domain.
func hostInCertificateDomain(leaf *x509.Certificate, host string) string {
	hostWithoutDomain, _, _ := strings.Cut(host, ".svc")
	for _, name := range leaf.DNSNames {
		candidate := hostWithoutDomain
		if at := strings.Index(name, ".svc"); at >= 0 {
			candidate += name[at:]
		}
		if leaf.VerifyHostname(candidate) == nil {
			return candidate
		}
	}
	return host
}
