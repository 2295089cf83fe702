package system

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/magiconair/properties"
	corev1 "k8s.io/api/core/v1"
)

// SecretValue reads one key of a Secret in the cluster's namespace.
func (s ConnectConfig) SecretValue(ctx context.Context, name, key string) ([]byte, error) {
	data, err := s.Kube.Secret(ctx, s.Ref.Namespace, name)
	if err != nil {
		return nil, err
	}
	if len(data[key]) == 0 {
		return nil, fmt.Errorf("key %s is missing from Secret %s/%s", key, s.Ref.Namespace, name)
	}
	return data[key], nil
}

// secretText reads a name, a password or a token. The key FILE:PROPERTY means one property of a file, as it does to Kafka.
func (s ConnectConfig) secretText(ctx context.Context, name, key string) (string, error) {
	file, property, inFile := strings.Cut(key, ":")
	value, err := s.SecretValue(ctx, name, file)
	if err != nil {
		return "", err
	}
	text := Text(string(value))
	if inFile {
		text = ParseProperties(text)[property]
	}
	switch {
	case text == "":
		return "", fmt.Errorf("key %s of Secret %s/%s has no value", key, s.Ref.Namespace, name)
	case strings.ContainsAny(text, "\r\n"):
		return "", fmt.Errorf("key %[1]s of Secret %[2]s/%[3]s has several lines; for one property of a file, write %[1]s:PROPERTY", key, s.Ref.Namespace, name)
	}
	return text, nil
}

// Text drops what echo or an editor adds to a value that is made into a Secret: a line ending, and a byte order mark.
func Text(value string) string {
	return strings.TrimRight(strings.TrimPrefix(value, "\ufeff"), "\r\n")
}

// ParseProperties reads a Java properties file. It returns nothing for a damaged one, since the parser's message could quote a password.
func ParseProperties(text string) map[string]string {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil
	}
	return parsed.Map()
}

// Login is a user name and its password, or a source of tokens.
type Login struct {
	User, Password string
	// Mechanism is empty for the system's default.
	Mechanism string
	// Token is set for OAUTHBEARER alone.
	Token func(context.Context) (string, error)
}

// ConfiguredLogin reads the login that the settings point to, or returns nil if they point to none.
func (s ConnectConfig) ConfiguredLogin(ctx context.Context) (*Login, error) {
	auth := s.Settings.Auth
	if auth == nil {
		return nil, nil
	}
	login := &Login{User: auth.Username, Mechanism: auth.Mechanism}
	userKey, passwordKey := corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey
	switch {
	case auth.TokenURL != "":
		userKey, passwordKey = "clientId", "clientSecret"
	case auth.Mechanism == OAuthBearer:
		// It is read anew for each connection, since whatever keeps it fresh replaces it.
		login.Token = func(ctx context.Context) (string, error) {
			return s.secretText(ctx, auth.Secret, cmp.Or(auth.TokenKey, "token"))
		}
		_, err := login.Token(ctx)
		return login, err
	}
	var err error
	if login.User == "" {
		if login.User, err = s.secretText(ctx, auth.Secret, cmp.Or(auth.UsernameKey, userKey)); err != nil {
			return nil, err
		}
	}
	if login.Password, err = s.secretText(ctx, auth.Secret, cmp.Or(auth.PasswordKey, passwordKey)); err != nil || auth.TokenURL == "" {
		return login, err
	}
	login.Token, err = s.tokensFor(ctx, login.User, login.Password)
	return login, err
}

// ConfiguredTLS builds the TLS configuration that the settings describe, or returns nil if they describe none.
func (s ConnectConfig) ConfiguredTLS(ctx context.Context) (*tls.Config, error) {
	settings := s.Settings.TLS
	if settings == nil {
		return nil, nil
	}
	authorities, err := s.ConfiguredAuthorities(ctx)
	if err != nil {
		return nil, err
	}
	certificate, key, err := s.configuredIdentity(ctx)
	if err != nil {
		return nil, err
	}
	config, err := NewTLS(authorities, certificate, key)
	if err == nil {
		config.ServerName = settings.ServerName
	}
	return config, err
}

// ConfiguredAuthorities returns the certificates that the settings' tls trusts, as PEM, or nil for the system's.
func (s ConnectConfig) ConfiguredAuthorities(ctx context.Context) ([]byte, error) {
	switch settings := s.Settings.TLS; {
	case settings.TrustStore != nil:
		store, err := s.readStore(ctx, settings.TrustStore)
		if err != nil {
			return nil, err
		}
		return store.Certificates()
	case settings.CASecret != "":
		return s.SecretValue(ctx, settings.CASecret, cmp.Or(settings.CAKey, "ca.crt"))
	}
	return nil, nil
}

func (s ConnectConfig) configuredIdentity(ctx context.Context) (certificate, key []byte, err error) {
	switch settings := s.Settings.TLS; {
	case settings.KeyStore != nil:
		store, err := s.readStore(ctx, settings.KeyStore)
		if err != nil {
			return nil, nil, err
		}
		return store.KeyPair()
	case settings.ClientSecret != "":
		if certificate, err = s.SecretValue(ctx, settings.ClientSecret, cmp.Or(settings.CertKey, corev1.TLSCertKey)); err == nil {
			key, err = s.SecretValue(ctx, settings.ClientSecret, cmp.Or(settings.PrivateKeyKey, corev1.TLSPrivateKeyKey))
		}
	}
	return certificate, key, err
}

func (s ConnectConfig) readStore(ctx context.Context, settings *StoreSettings) (store Store, err error) {
	store.Name = fmt.Sprintf("key %s of Secret %s/%s", settings.Key, s.Ref.Namespace, settings.Secret)
	passwords := cmp.Or(settings.PasswordSecret, settings.Secret)
	store.Content, err = s.SecretValue(ctx, settings.Secret, settings.Key)
	if err == nil && settings.PasswordSecret+settings.PasswordKey != "" {
		store.Password, err = s.secretText(ctx, passwords, cmp.Or(settings.PasswordKey, "password"))
	}
	if err == nil && settings.KeyPasswordKey != "" {
		store.KeyPassword, err = s.secretText(ctx, passwords, settings.KeyPasswordKey)
	}
	return store, err
}

// NewTLS builds a client's TLS configuration from PEM. With no authority it trusts the system's.
func NewTLS(authority, certificate, key []byte) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(authority) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(Text(string(authority)))) {
			return nil, errors.New("the certificate authority holds no PEM certificate")
		}
	}
	if len(certificate) > 0 {
		pair, err := tls.X509KeyPair([]byte(Text(string(certificate))), []byte(Text(string(key))))
		if err != nil {
			return nil, fmt.Errorf("the client certificate is unusable: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
