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

// confluentSecrets is the directory in which the images of Confluent and Apache look for stores and password files.
const confluentSecrets = "/etc/kafka/secrets"

// requiresClientCertificate reports whether a listener rejects a client without a certificate. For a SASL listener,
// only the listener's own setting counts.
func (c *serverConfig) requiresClientCertificate(ctx context.Context, l listener) bool {
	keys := []string{l.ownKey("ssl.client.auth"), "ssl.client.auth", "tls.client.auth"}
	if l.usesSASL {
		keys = keys[:1]
	}
	return l.usesTLS && c.getOptional(ctx, keys...) == "required"
}

// discoverTLS builds a configuration that trusts the CAs that the broker trusts. If the listener requires a client
// certificate, it presents the broker's certificate, as the other brokers do.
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

var errNoStore = errors.New("no Secret or ConfigMap of the pod has its certificates")

// findStore finds a listener's truststore or keystore. It looks in the settings, at the configured location, and in the
// places that Bitnami's scripts copy the store from.
func (c *serverConfig) findStore(ctx context.Context, l listener, kind string) (store system.CertificateStore, err error) {
	readSetting := func(key string) string {
		value, failure := c.get(ctx, l.keys("ssl."+key)...)
		err = cmp.Or(err, failure)
		return value
	}
	inline := readSetting(kind+".certificates") + readSetting(kind+".certificate.chain") + "\n" + readSetting(kind+".key")
	if strings.Contains(inline, "-----BEGIN") {
		return system.CertificateStore{Name: "the " + kind + " in the settings", Content: []byte(inline)}, err
	}
	candidates := [][]string{{readSetting(kind + ".location")}}
	if name := readSetting(kind + ".filename"); name != "" {
		candidates = append(candidates, []string{path.Join(confluentSecrets, name)})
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

// readStoreFiles reads a store that is either one file, or a PEM certificate and its key.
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
		return c.readText(ctx, path.Join(confluentSecrets, file))
	}
	for _, name := range variables {
		if password == "" && err == nil {
			password, err = c.bitnamiVariable(ctx, name)
		}
	}
	return password, err
}

// bitnamiStorePaths lists where Bitnami's chart mounts the certificates that it copies into an emptyDir: under
// /mounted-certs from version 23 on, and under /certs before that.
func (c *serverConfig) bitnamiStorePaths(ctx context.Context, kind string) [][]string {
	parts := strings.Split("-"+c.containers[0].Pod.Name, "-")
	role, id := parts[len(parts)-2], parts[len(parts)-1]
	var fromVariable string
	for _, container := range c.containers {
		file, _ := container.Variable(ctx, "KAFKA_TLS_"+strings.ToUpper(kind)+"_FILE") // a path is not stored in a Secret, so reading it cannot fail
		fromVariable = cmp.Or(fromVariable, file)
	}
	mounted, podCerts := "/mounted-certs/", "/certs-"+id+"/"
	if kind == "truststore" {
		const jks = "kafka.truststore.jks"
		return [][]string{
			{fromVariable}, {mounted + "kafka-ca.crt"}, {mounted + "ca.crt"}, {mounted + jks},
			{"/truststore/" + jks}, {podCerts + "ca.crt"}, {podCerts + jks}, {"/certs/kafka.truststore.pem"}, {"/certs/" + jks},
		}
	}
	const jks = ".keystore.jks"
	pair := func(stem string) []string { return []string{stem + ".crt", stem + ".key"} }
	named, numbered := mounted+"kafka-"+role+"-"+id, "/certs/kafka-"+id
	return [][]string{
		{named + jks}, {fromVariable}, pair(named), pair(mounted + "kafka"), pair(mounted + "tls"), {mounted + "kafka" + jks},
		pair(podCerts + "tls"), {podCerts + "kafka" + jks}, {numbered + ".keystore.pem", numbered + ".keystore.key"}, {numbered + jks},
	}
}

// nameCheck is how strictly the name in a broker's certificate is checked.
type nameCheck int

const (
	exactName nameCheck = iota
	// anyDomain accepts the pod's name in any cluster domain. It is for certificates found in a pod, which does not
	// show the cluster domain.
	anyDomain
	// anyName is for brokers that do not check each other's names. Their certificates often have no name.
	anyName
)

func (c *serverConfig) nameCheck(ctx context.Context, l listener) nameCheck {
	keys := l.keys("ssl.endpoint.identification.algorithm")
	if (c.has(keys[0]) || c.has(keys[1])) && c.getOptional(ctx, keys...) == "" {
		return anyName
	}
	return anyDomain
}

// tlsFor returns the TLS configuration for a connection to one broker. It always verifies the certificate's chain,
// however the name is checked.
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
			options.DNSName = certifiedName(leaf, host)
		}
		_, err := leaf.Verify(options)
		return err
	}
	return tlsConfig
}

// certifiedName returns the pod's DNS name in the cluster domain that the certificate has, or else the host unchanged.
func certifiedName(leaf *x509.Certificate, host string) string {
	pod, _, _ := strings.Cut(host, ".svc")
	for _, name := range leaf.DNSNames {
		candidate := pod
		if at := strings.Index(name, ".svc"); at >= 0 {
			candidate += name[at:]
		}
		if leaf.VerifyHostname(candidate) == nil {
			return candidate
		}
	}
	return host
}
