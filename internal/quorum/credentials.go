package quorum

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// SecretValue reads one key of a Secret in the cluster's namespace.
func (s Site) SecretValue(ctx context.Context, name, key string) ([]byte, error) {
	data, err := s.Kube.Secret(ctx, s.Ref.Namespace, name)
	if err != nil {
		return nil, err
	}
	if len(data[key]) == 0 {
		return nil, fmt.Errorf("key %s is missing from Secret %s/%s", key, s.Ref.Namespace, name)
	}
	return data[key], nil
}

// Login is a user name and its password.
type Login struct{ User, Password string }

// ConfiguredLogin reads the login that the settings point to, or returns nil if they point to none.
func (s Site) ConfiguredLogin(ctx context.Context) (*Login, error) {
	if s.Settings.Auth == nil {
		return nil, nil
	}
	user, err := s.SecretValue(ctx, s.Settings.Auth.Secret, corev1.BasicAuthUsernameKey)
	if err != nil {
		return nil, err
	}
	password, err := s.SecretValue(ctx, s.Settings.Auth.Secret, corev1.BasicAuthPasswordKey)
	return &Login{User: string(user), Password: string(password)}, err
}

// ConfiguredTLS builds the TLS configuration that the settings describe, or returns nil if they describe none.
func (s Site) ConfiguredTLS(ctx context.Context) (*tls.Config, error) {
	settings := s.Settings.TLS
	if settings == nil {
		return nil, nil
	}
	var authority, certificate, key []byte
	var err error
	if settings.CASecret != "" {
		if authority, err = s.SecretValue(ctx, settings.CASecret, "ca.crt"); err != nil {
			return nil, err
		}
	}
	if settings.ClientSecret != "" {
		if certificate, err = s.SecretValue(ctx, settings.ClientSecret, corev1.TLSCertKey); err != nil {
			return nil, err
		}
		if key, err = s.SecretValue(ctx, settings.ClientSecret, corev1.TLSPrivateKeyKey); err != nil {
			return nil, err
		}
	}
	config, err := NewTLS(authority, certificate, key)
	if err == nil {
		config.ServerName = settings.ServerName
	}
	return config, err
}

// NewTLS builds a client's TLS configuration from PEM. With no authority it trusts the system's.
func NewTLS(authority, certificate, key []byte) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(authority) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authority) {
			return nil, errors.New("the certificate authority holds no PEM certificate")
		}
	}
	if len(certificate) > 0 {
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("the client certificate is unusable: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
