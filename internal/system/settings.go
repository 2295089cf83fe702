package system

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
)

// Settings is one item of the list "clusters" in the worker's configuration. A cluster needs such an entry only if
// Decant cannot work out from the pods how to find the cluster and connect to it.
type Settings struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	System    string `json:"system"`
	// Selector selects the broker pods. Without a selector, Decant detects the brokers itself, and Name must equal the
	// cluster name that it detects.
	Selector string        `json:"selector,omitempty"`
	Port     int           `json:"port,omitempty"`
	TLS      *TLSSettings  `json:"tls,omitempty"`
	Auth     *AuthSettings `json:"auth,omitempty"`
	// KafkaUser names the Strimzi KafkaUser that Decant logs in as.
	KafkaUser string `json:"kafkaUser,omitempty"`
}

// TLSSettings give the names and keys of the Secrets for TLS, which are in the cluster's namespace.
type TLSSettings struct {
	CASecret      string `json:"caSecret,omitempty"`
	CAKey         string `json:"caKey,omitempty"`
	ClientSecret  string `json:"clientSecret,omitempty"`
	CertKey       string `json:"certKey,omitempty"`
	PrivateKeyKey string `json:"privateKeyKey,omitempty"`
	// TrustStore is an alternative to CASecret, and KeyStore is an alternative to ClientSecret.
	TrustStore *StoreSettings `json:"trustStore,omitempty"`
	KeyStore   *StoreSettings `json:"keyStore,omitempty"`
	ServerName string         `json:"serverName,omitempty"`
}

// StoreSettings say which Secrets contain a PKCS12 or JKS store and the store's passwords.
type StoreSettings struct {
	Secret string `json:"secret"`
	Key    string `json:"key"`
	// PasswordSecret defaults to Secret.
	PasswordSecret string `json:"passwordSecret,omitempty"`
	PasswordKey    string `json:"passwordKey,omitempty"`
	// KeyPasswordKey is the key in PasswordSecret under which the private key's password is stored. It is only for a
	// JKS store whose private key has a password of its own.
	KeyPasswordKey string `json:"keyPasswordKey,omitempty"`
}

// AuthSettings give the name and keys of a Secret that contains a login.
type AuthSettings struct {
	Secret    string `json:"secret"`
	Mechanism string `json:"mechanism,omitempty"`
	// Username gives the user name directly, for a Secret that has only the password. With TokenURL, the user name and
	// the password are an OAuth client's id and secret.
	Username    string `json:"username,omitempty"`
	UsernameKey string `json:"usernameKey,omitempty"`
	PasswordKey string `json:"passwordKey,omitempty"`
	// The remaining fields are for OAUTHBEARER. The token comes from TokenURL if that is set, and otherwise from the
	// Secret.
	TokenKey      string `json:"tokenKey,omitempty"`
	TokenURL      string `json:"tokenURL,omitempty"`
	TokenCASecret string `json:"tokenCASecret,omitempty"`
	Scope         string `json:"scope,omitempty"`
}

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

// SystemSpecificSetting is a setting that only some systems accept.
type SystemSpecificSetting string

// Each value is the text by which error messages refer to the setting.
const (
	OAuthBearerSetting SystemSpecificSetting = "auth.mechanism OAUTHBEARER"
	KafkaUserSetting   SystemSpecificSetting = "kafkaUser"
)

// SettingAccepter is a System that accepts some of the system-specific settings.
type SettingAccepter interface {
	AcceptsSetting(setting SystemSpecificSetting) bool
}

func (s Settings) systemSpecificSettings() (used []SystemSpecificSetting) {
	if s.Auth != nil && s.Auth.Mechanism == OAuthBearer {
		used = append(used, OAuthBearerSetting)
	}
	if s.KafkaUser != "" {
		used = append(used, KafkaUserSetting)
	}
	return used
}

// HasClientCertificate reports whether the settings refer to a client certificate. The receiver may be nil.
func (t *TLSSettings) HasClientCertificate() bool {
	return t != nil && (t.ClientSecret != "" || t.KeyStore != nil)
}

func (s Settings) ref() model.ClusterRef {
	return model.ClusterRef{Namespace: s.Namespace, Name: s.Name, System: s.System}
}

func (s Settings) hasSelector() bool { return strings.TrimSpace(s.Selector) != "" }

// validate checks one entry on its own. Catalog.parseEntry also checks it against the systems and the other entries.
func (s Settings) validate() error {
	switch {
	case s.System == membership.NoSystem && (s.Namespace == "" || s.Name == "" && !s.hasSelector()):
		return errors.New("an entry with system: none requires a namespace, and a selector or a name")
	case s.System == membership.NoSystem && (s.Port != 0 || s.TLS != nil || s.Auth != nil || s.KafkaUser != ""):
		return errors.New("an entry with system: none takes no port, tls, auth or kafkaUser")
	case s.System == membership.NoSystem:
		return nil
	case s.Name == "" || s.Namespace == "":
		return errors.New("name and namespace are required")
	case s.Port < 0 || s.Port > 65535:
		return fmt.Errorf("port %d is out of range", s.Port)
	case s.KafkaUser != "" && (s.Auth != nil || s.TLS.HasClientCertificate()):
		return errors.New("kafkaUser takes the place of auth, tls.clientSecret and tls.keyStore, so give only one of them")
	}
	return cmp.Or(s.TLS.validate(), s.Auth.validate())
}

func (t *TLSSettings) validate() error {
	switch {
	case t == nil:
		return nil
	case t.CASecret != "" && t.TrustStore != nil:
		return errors.New("tls.trustStore takes the place of tls.caSecret, so give only one of them")
	case t.ClientSecret != "" && t.KeyStore != nil:
		return errors.New("tls.keyStore takes the place of tls.clientSecret, so give only one of them")
	case t.CAKey != "" && t.CASecret == "":
		return errors.New("tls.caKey needs tls.caSecret")
	case (t.CertKey != "" || t.PrivateKeyKey != "") && t.ClientSecret == "":
		return errors.New("tls.certKey and tls.privateKeyKey need tls.clientSecret")
	case t.TrustStore != nil && t.TrustStore.KeyPasswordKey != "":
		return errors.New("tls.trustStore has no private key, so it takes no keyPasswordKey")
	}
	return cmp.Or(t.TrustStore.validate("tls.trustStore"), t.KeyStore.validate("tls.keyStore"))
}

func (s *StoreSettings) validate(field string) error {
	if s != nil && (s.Secret == "" || s.Key == "") {
		return fmt.Errorf("%s needs a secret and a key", field)
	}
	return nil
}

func (a *AuthSettings) validate() error {
	if a == nil {
		return nil
	}
	mechanisms := []string{ScramSHA512, ScramSHA256, Plain, OAuthBearer}
	switch {
	case a.Secret == "":
		return errors.New("auth.secret is required")
	case a.Mechanism != "" && !slices.Contains(mechanisms, a.Mechanism):
		return fmt.Errorf("auth.mechanism %q is not one of %s", a.Mechanism, strings.Join(mechanisms, ", "))
	case a.Username != "" && a.UsernameKey != "":
		return errors.New("auth.username takes the place of auth.usernameKey, so give only one of them")
	case a.Mechanism != OAuthBearer && a.TokenKey+a.TokenURL+a.TokenCASecret+a.Scope != "":
		return errors.New("auth.tokenKey, tokenURL, tokenCASecret and scope are only for the mechanism OAUTHBEARER")
	case a.Mechanism != OAuthBearer:
	case a.TokenURL == "" && a.Username+a.UsernameKey+a.PasswordKey+a.TokenCASecret+a.Scope != "":
		return errors.New("auth.tokenURL is required for a client's id and secret; without it, the Secret must contain a token")
	case a.TokenURL == "":
	case a.TokenKey != "":
		return errors.New("auth.tokenKey is for a token in the Secret, and auth.tokenURL fetches one, so give only one of them")
	case !IsTokenURL(a.TokenURL):
		return errors.New("auth.tokenURL must begin with https:// or http://, name a host, and contain no credentials")
	}
	return nil
}

// IsTokenURL reports whether an address is a valid auth.tokenURL.
func IsTokenURL(address string) bool {
	endpoint, err := url.Parse(address)
	return err == nil && endpoint.Host != "" && endpoint.User == nil && (endpoint.Scheme == "https" || endpoint.Scheme == "http")
}
