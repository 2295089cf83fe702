package system

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/magiconair/properties"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	corev1 "k8s.io/api/core/v1"
)

// SecretValue reads one key of a Secret in the cluster's namespace.
func (c ConnectConfig) SecretValue(ctx context.Context, name, key string) ([]byte, error) {
	data, err := c.Kube.Secret(ctx, c.Ref.Namespace, name)
	if err != nil {
		return nil, err
	}
	if len(data[key]) == 0 {
		return nil, fmt.Errorf("key %s is missing from Secret %s/%s", key, c.Ref.Namespace, name)
	}
	return data[key], nil
}

// secretLine reads a one-line value from a Secret: a user name, a password or a token. A key of the form FILE:PROPERTY
// selects one property of a properties file, as it does in Kafka.
func (c ConnectConfig) secretLine(ctx context.Context, name, key string) (string, error) {
	file, property, inFile := strings.Cut(key, ":")
	value, err := c.SecretValue(ctx, name, file)
	if err != nil {
		return "", err
	}
	text := TrimText(string(value))
	if inFile {
		text = ParseProperties(text)[property]
	}
	switch {
	case text == "":
		return "", fmt.Errorf("key %s of Secret %s/%s has no value", key, c.Ref.Namespace, name)
	case strings.ContainsAny(text, "\r\n"):
		return "", fmt.Errorf("key %[1]s of Secret %[2]s/%[3]s has several lines; for one property of a file, write %[1]s:PROPERTY",
			key, c.Ref.Namespace, name)
	}
	return text, nil
}

// TrimText removes a trailing line ending and a leading byte order mark, which echo or an editor may have added to a
// Secret's value.
func TrimText(value string) string {
	return strings.TrimRight(strings.TrimPrefix(value, "\ufeff"), "\r\n")
}

// ParseProperties parses a Java properties file, and returns nil if the file is invalid. It drops the parser's error,
// which could quote a password.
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
	// Token is set only for OAUTHBEARER.
	Token func(context.Context) (string, error)
}

// ConfiguredLogin reads the login that Settings.Auth refers to. It returns nil if Settings.Auth is not set.
func (c ConnectConfig) ConfiguredLogin(ctx context.Context) (*Login, error) {
	auth := c.Settings.Auth
	if auth == nil {
		return nil, nil
	}
	login := &Login{User: auth.Username, Mechanism: auth.Mechanism}
	userKey, passwordKey := corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey
	switch {
	case auth.TokenURL != "":
		userKey, passwordKey = "clientId", "clientSecret"
	case auth.Mechanism == OAuthBearer:
		// The token is read again for each connection, because the Secret may be updated with a new token.
		login.Token = func(ctx context.Context) (string, error) {
			return c.secretLine(ctx, auth.Secret, cmp.Or(auth.TokenKey, "token"))
		}
		_, err := login.Token(ctx)
		return login, err
	}
	var err error
	if login.User == "" {
		if login.User, err = c.secretLine(ctx, auth.Secret, cmp.Or(auth.UsernameKey, userKey)); err != nil {
			return nil, err
		}
	}
	login.Password, err = c.secretLine(ctx, auth.Secret, cmp.Or(auth.PasswordKey, passwordKey))
	if err != nil || auth.TokenURL == "" {
		return login, err
	}
	login.Token, err = c.tokenSource(ctx, login.User, login.Password)
	return login, err
}

// ConfiguredTLS builds the TLS configuration that Settings.TLS describes. It returns nil if Settings.TLS is not set.
func (c ConnectConfig) ConfiguredTLS(ctx context.Context) (*tls.Config, error) {
	settings := c.Settings.TLS
	if settings == nil {
		return nil, nil
	}
	caCertificates, err := c.ConfiguredCAs(ctx)
	if err != nil {
		return nil, err
	}
	certificate, key, err := c.configuredKeyPair(ctx)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := NewTLS(caCertificates, certificate, key)
	if err == nil {
		tlsConfig.ServerName = settings.ServerName
	}
	return tlsConfig, err
}

// ConfiguredCAs reads the CA certificates that Settings.TLS refers to, as PEM. It returns nil if there are none, which
// means that the operating system's CAs are trusted.
func (c ConnectConfig) ConfiguredCAs(ctx context.Context) ([]byte, error) {
	switch settings := c.Settings.TLS; {
	case settings.TrustStore != nil:
		store, err := c.readStore(ctx, settings.TrustStore)
		if err != nil {
			return nil, err
		}
		return store.Certificates()
	case settings.CASecret != "":
		return c.SecretValue(ctx, settings.CASecret, cmp.Or(settings.CAKey, "ca.crt"))
	}
	return nil, nil
}

func (c ConnectConfig) configuredKeyPair(ctx context.Context) (certificate, key []byte, err error) {
	switch settings := c.Settings.TLS; {
	case settings.KeyStore != nil:
		store, err := c.readStore(ctx, settings.KeyStore)
		if err != nil {
			return nil, nil, err
		}
		return store.KeyPair()
	case settings.ClientSecret != "":
		certificate, err = c.SecretValue(ctx, settings.ClientSecret, cmp.Or(settings.CertKey, corev1.TLSCertKey))
		if err == nil {
			key, err = c.SecretValue(ctx, settings.ClientSecret, cmp.Or(settings.PrivateKeyKey, corev1.TLSPrivateKeyKey))
		}
	}
	return certificate, key, err
}

func (c ConnectConfig) readStore(ctx context.Context, settings *StoreSettings) (store CertificateStore, err error) {
	store.Name = fmt.Sprintf("key %s of Secret %s/%s", settings.Key, c.Ref.Namespace, settings.Secret)
	passwordSecret := cmp.Or(settings.PasswordSecret, settings.Secret)
	store.Content, err = c.SecretValue(ctx, settings.Secret, settings.Key)
	if err == nil && settings.PasswordSecret+settings.PasswordKey != "" {
		store.Password, err = c.secretLine(ctx, passwordSecret, cmp.Or(settings.PasswordKey, "password"))
	}
	if err == nil && settings.KeyPasswordKey != "" {
		store.KeyPassword, err = c.secretLine(ctx, passwordSecret, settings.KeyPasswordKey)
	}
	return store, err
}

// NewTLS builds a client's TLS configuration from PEM. If caPEM is empty, the client trusts the operating system's CAs.
func NewTLS(caPEM, certificate, key []byte) (*tls.Config, error) {
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(caPEM) > 0 {
		tlsConfig.RootCAs = x509.NewCertPool()
		if !tlsConfig.RootCAs.AppendCertsFromPEM([]byte(TrimText(string(caPEM)))) {
			return nil, errors.New("the CA file contains no PEM certificate")
		}
	}
	if len(certificate) > 0 {
		pair, err := tls.X509KeyPair([]byte(TrimText(string(certificate))), []byte(TrimText(string(key))))
		if err != nil {
			return nil, fmt.Errorf("the client certificate is unusable: %w", err)
		}
		tlsConfig.Certificates = []tls.Certificate{pair}
	}
	return tlsConfig, nil
}

const tokenTimeout = 10 * time.Second

// tokenSource returns a function that fetches a token with an OAuth client's id and secret, and caches the token until
// it expires. tokenSource fetches the first token at once, so that a refusal by the token endpoint is not later
// mistaken for a refusal by a broker.
func (c ConnectConfig) tokenSource(ctx context.Context, id, secret string) (func(context.Context) (string, error), error) {
	auth := c.Settings.Auth
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if auth.TokenCASecret != "" {
		caPEM, err := c.SecretValue(ctx, auth.TokenCASecret, "ca.crt")
		if err != nil {
			return nil, err
		}
		if transport.TLSClientConfig, err = NewTLS(caPEM, nil, nil); err != nil {
			return nil, fmt.Errorf("auth.tokenCASecret: %w", err)
		}
	}
	client := &http.Client{Transport: transport, Timeout: tokenTimeout}
	// A redirect would carry the client's secret to another host.
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	grant := clientcredentials.Config{ClientID: id, ClientSecret: secret, TokenURL: auth.TokenURL, Scopes: strings.Fields(auth.Scope)}
	var mutex sync.Mutex
	var token *oauth2.Token
	currentToken := func(ctx context.Context) (_ string, err error) {
		mutex.Lock()
		defer mutex.Unlock()
		if !token.Valid() {
			if token, err = grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client)); err != nil {
				return "", fmt.Errorf("getting a token for client %s: %w", id, redactTokenError(err))
			}
		}
		return token.AccessToken, nil
	}
	_, err := currentToken(ctx)
	return currentToken, err
}

// oauthErrorCode matches the error codes of RFC 6749, such as invalid_client.
var oauthErrorCode = regexp.MustCompile(`^(invalid|unauthorized|unsupported|access)_[a-z_]+$`)

// redactTokenError removes the endpoint's response from an error, because the response may repeat the client's secret.
func redactTokenError(err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		code := oauthErrorCode.FindString(refusal.ErrorCode)
		return errors.New(strings.TrimSpace(fmt.Sprintf("the token endpoint answers %d %s", refusal.Response.StatusCode, code)))
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach the token endpoint: %w", urlErr.Err)
	}
	return errors.New("the token endpoint's answer contains no token")
}
