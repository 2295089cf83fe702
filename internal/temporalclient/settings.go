// Package temporalclient configures a Temporal client from the TEMPORAL_* variables, and diagnoses connection errors.
// docs/reference/configuration.md describes the variables.
package temporalclient

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/log"
	"google.golang.org/grpc"

	"github.com/decant/decant/internal/keypair"
	"github.com/decant/decant/upgrade"
)

// Settings are Temporal's address and the credentials for it.
type Settings struct {
	// Options are the options to dial with. The caller may add to them.
	Options client.Options

	apiKey string
	// certificate returns the current client certificate, or an empty one if none is set.
	certificate func() *tls.Certificate
	// certificateRequested is true once Temporal has asked for a client certificate. It helps to diagnose a broken
	// connection, which may be all that the client sees of a rejected certificate. Under TLS 1.3, the server rejects
	// the certificate only after the client has finished its handshake.
	certificateRequested atomic.Bool
	anyCallSucceeded     atomic.Bool
}

// Load reads the TEMPORAL_* variables, and Temporal's own configuration file if that exists. Its errors are
// upgrade.InputErrors, and never quote a secret key.
func Load(logger *slog.Logger) (*Settings, error) {
	s, err := load(logger)
	if err != nil {
		return nil, upgrade.BadInput("bad Temporal settings; check the TEMPORAL_* variables: %v", err)
	}
	return s, nil
}

func load(logger *slog.Logger) (*Settings, error) {
	profile, err := envconfig.LoadClientConfigProfile(envconfig.LoadClientConfigProfileOptions{})
	if err != nil && strings.HasPrefix(err.Error(), "failed parsing config") { // the parser's error may quote a secret key
		path := cmp.Or(os.Getenv("TEMPORAL_CONFIG_FILE"), envconfig.DefaultConfigFilePath())
		return nil, fmt.Errorf("%s is not a Temporal configuration in TOML", path)
	}
	if err != nil {
		return nil, err
	}
	profile.Address, profile.Namespace = cmp.Or(profile.Address, client.DefaultHostPort), cmp.Or(profile.Namespace, client.DefaultNamespace)
	// A key from a Kubernetes Secret that was created from a file ends in a newline, which a header cannot contain.
	profile.APIKey = strings.TrimSpace(profile.APIKey)
	if err := checkProfile(profile); err != nil {
		return nil, err
	}
	s := &Settings{apiKey: profile.APIKey, certificate: func() *tls.Certificate { return &tls.Certificate{} }}
	if s.Options, err = profile.ToClientOptions(envconfig.ToClientOptionsRequest{}); err != nil {
		return nil, err
	}
	s.Options.Logger = log.NewStructuredLogger(logger)
	s.Options.ConnectionOptions.DialOptions = []grpc.DialOption{grpc.WithChainUnaryInterceptor(s.intercept)}
	if config := s.tlsConfig(); config != nil {
		err = s.configureClientCertificate(config, profile.TLS, logger)
	}
	return s, err
}

// checkProfile checks the address, and that the TLS files exist. Its errors never quote a path, since a common mistake
// is to put the private key itself in the variable for its path.
func checkProfile(profile envconfig.ClientConfigProfile) error {
	if strings.HasPrefix(profile.Address, "http://") || strings.HasPrefix(profile.Address, "https://") {
		return errors.New("TEMPORAL_ADDRESS is a URL: give host:port, and TEMPORAL_TLS=true for TLS")
	}
	if profile.TLS == nil || profile.TLS.Disabled {
		return nil
	}
	for _, file := range []struct{ variable, path string }{
		{"TEMPORAL_TLS_CLIENT_CERT", profile.TLS.ClientCertPath},
		{"TEMPORAL_TLS_CLIENT_KEY", profile.TLS.ClientKeyPath},
		{"TEMPORAL_TLS_SERVER_CA_CERT", profile.TLS.ServerCACertPath},
	} {
		_, err := os.Stat(file.path)
		if failure, failed := errors.AsType[*fs.PathError](err); failed && file.path != "" {
			return fmt.Errorf("%[1]s_PATH: %[2]w; it takes a file's path, and %[1]s_DATA takes the PEM itself", file.variable, failure.Err)
		}
	}
	return nil
}

// configureClientCertificate makes each handshake reload the certificate files, which envconfig reads only once. It
// also makes the client send its certificate even if Temporal does not list the issuer as acceptable. By default, Go
// would send no certificate in that case, and the server would log a missing certificate instead of an untrusted one.
func (s *Settings) configureClientCertificate(config *tls.Config, source *envconfig.ClientConfigTLS, logger *slog.Logger) error {
	if fixed := config.Certificates; len(fixed) > 0 {
		s.certificate = func() *tls.Certificate { return &fixed[0] }
	}
	if source != nil && source.ClientCertPath != "" {
		files, err := keypair.Open(source.ClientCertPath, source.ClientKeyPath, logger)
		if err != nil {
			return err
		}
		s.certificate = files.Current
	}
	config.Certificates = nil
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		s.certificateRequested.Store(true)
		return s.certificate(), nil
	}
	return nil
}

func (s *Settings) tlsConfig() *tls.Config { return s.Options.ConnectionOptions.TLS }

// clientCertificateLeaf returns the parsed client certificate, or nil if there is none.
func (s *Settings) clientCertificateLeaf() *x509.Certificate { return s.certificate().Leaf }

// DescribeCredentials returns a phrase such as "an API key" or "no credentials".
func (s *Settings) DescribeCredentials() string {
	var credentials []string
	if leaf := s.clientCertificateLeaf(); leaf != nil {
		expiry := leaf.NotAfter.UTC().Format(time.RFC3339)
		credentials = append(credentials, fmt.Sprintf("the client certificate %s (valid until %s)", leaf.Subject, expiry))
	}
	if s.apiKey != "" {
		credentials = append(credentials, "an API key")
	}
	return cmp.Or(strings.Join(credentials, " and "), "no credentials")
}

// SecurityWarning returns a warning if a setting lets an attacker on the network read the API key or impersonate
// Temporal.
func (s *Settings) SecurityWarning() (warning Diagnosis, found bool) {
	switch config := s.tlsConfig(); {
	case config == nil && s.apiKey != "":
		return Diagnosis{"the API key is sent without TLS", "Unset TEMPORAL_TLS, unless a service mesh encrypts the connection."}, true
	case config != nil && config.InsecureSkipVerify:
		return Diagnosis{"Temporal's certificate is not verified",
			"Unset TEMPORAL_TLS_DISABLE_HOST_VERIFICATION, and set TEMPORAL_TLS_SERVER_CA_CERT_PATH or TEMPORAL_TLS_SERVER_NAME instead."}, true
	}
	return Diagnosis{}, false
}
