package system_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/test/installations"
)

// configWithSecret returns a configuration whose namespace has one Secret, named "own".
func configWithSecret[T string | []byte](data map[string]T, settings system.Settings) system.ConnectConfig {
	secret := map[string][]byte{}
	for key, value := range data {
		secret[key] = []byte(value)
	}
	return (&installations.Installation{Secrets: map[string]map[string][]byte{"own": secret}}).ConnectConfig(kafka.System{}, settings)
}

func TestALoginIsReadFromEveryUsualSecretLayout(t *testing.T) {
	type data = map[string]string
	for name, c := range map[string]struct {
		data    data
		auth    system.AuthSettings
		refusal string
	}{
		"clean":                {data: data{"username": "me", "password": "hunter 2"}},
		"from echo":            {data: data{"username": "me\n", "password": "hunter 2\n"}},
		"from Notepad":         {data: data{"username": "\ufeffme\r\n", "password": "\ufeffhunter 2\r\n"}},
		"under other keys":     {data: data{"u": "me", "p": "hunter 2"}, auth: system.AuthSettings{UsernameKey: "u", PasswordKey: "p"}},
		"with the name given":  {data: data{"password": "hunter 2"}, auth: system.AuthSettings{Username: "me"}},
		"in a file":            {data: data{"plain.txt": "username=me\r\npassword=hunter 2\r\n"}, auth: system.AuthSettings{UsernameKey: "plain.txt:username", PasswordKey: "plain.txt:password"}},
		"a file for a value":   {data: data{"username": "me", "password": "username=me\npassword=hunter 2\n"}, refusal: "write password:PROPERTY"},
		"only a newline":       {data: data{"username": "me", "password": "\n"}, refusal: "key password of Secret streaming/own has no value"},
		"a key that is absent": {data: data{"user": "me", "password": "hunter 2"}, refusal: "key username is missing"},
	} {
		c.auth.Secret = "own"
		login, err := configWithSecret(c.data, system.Settings{Auth: &c.auth}).ConfiguredLogin(t.Context())
		if c.refusal == "" {
			assert.NoError(t, err, name)
			assert.Equal(t, &system.Login{User: "me", Password: "hunter 2"}, login, name)
		} else if assert.ErrorContains(t, err, c.refusal, name) {
			assert.NotContains(t, err.Error(), "hunter", name)
		}
	}
}

func TestCertificatesAreReadFromEveryKindOfStore(t *testing.T) {
	c := installations.NewCertificates(t)
	data := map[string][]byte{
		"trust.p12": c.TrustPKCS12, "key.p12": c.KeyPKCS12, "trust.jks": c.TrustJKS, "key.jks": c.KeyJKS, "truncated": c.KeyPKCS12[:40],
		"cacerts.pem": append([]byte("\ufeff"), c.Authority.Cert()...), "fullchain.pem": c.Pair.Cert, "privkey.pem": c.Key,
		"password": []byte(installations.StorePassword + "\n"), "wrong": []byte("hunter2"),
	}
	store := func(key, passwordKey string) *system.StoreSettings {
		return &system.StoreSettings{Secret: "own", Key: key, PasswordKey: passwordKey}
	}
	read := func(settings system.TLSSettings) error {
		config, err := configWithSecret(data, system.Settings{TLS: &settings}).ConfiguredTLS(t.Context())
		if err == nil {
			c.RequireTLSConfig(t, config, settings.HasClientCertificate())
		}
		return err
	}
	for name, settings := range map[string]system.TLSSettings{
		"PEM under other keys":              {CASecret: "own", CAKey: "cacerts.pem", ClientSecret: "own", CertKey: "fullchain.pem", PrivateKeyKey: "privkey.pem"},
		"PKCS12":                            {TrustStore: store("trust.p12", "password"), KeyStore: store("key.p12", "password")},
		"JKS":                               {TrustStore: store("trust.jks", "password"), KeyStore: store("key.jks", "password")},
		"a JKS trust store and no password": {TrustStore: store("trust.jks", "")},
		"a PKCS12 key store to trust":       {TrustStore: &system.StoreSettings{Secret: "own", Key: "key.p12", PasswordSecret: "own"}},
		"a JKS key store to trust":          {TrustStore: store("key.jks", "password")},
	} {
		assert.NoError(t, read(settings), name)
	}
	for refusal, settings := range map[string]system.TLSSettings{
		"the password of key trust.p12 of Secret streaming/own is wrong": {TrustStore: store("trust.p12", "wrong")},
		"the password of key key.p12 of Secret streaming/own is wrong":   {KeyStore: store("key.p12", "")},
		"key trust.jks of Secret streaming/own is damaged, or its":       {TrustStore: store("trust.jks", "wrong")},
		"contains 0 private keys":                                        {KeyStore: store("trust.jks", "password")},
		"the password of the private key in":                             {KeyStore: &system.StoreSettings{Secret: "own", Key: "key.jks", PasswordKey: "password", KeyPasswordKey: "wrong"}},
		"is not a valid PKCS12, JKS or PEM store":                        {KeyStore: store("truncated", "password")},
	} {
		if err := read(settings); assert.ErrorContains(t, err, refusal) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestTokensAreFetchedOnceAndRefusalsLeakNothing(t *testing.T) {
	var issued, redirected atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch id, secret, _ := request.BasicAuth(); {
		case request.URL.Path == "/moved":
			http.Redirect(w, request, "/elsewhere", http.StatusTemporaryRedirect)
		case request.URL.Path == "/elsewhere":
			redirected.Add(1)
		case id == "decant" && secret == "right" && request.FormValue("grant_type") == "client_credentials":
			fmt.Fprintf(w, `{"access_token": "%s-%d", "expires_in": 3600}`, request.FormValue("scope"), issued.Add(1))
		default:
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error": "invalid_client", "error_description": "hunter2 is wrong"}`)
		}
	}))
	defer endpoint.Close()
	login := func(path, secret string) (*system.Login, error) {
		auth := &system.AuthSettings{Secret: "own", Mechanism: system.OAuthBearer, TokenURL: endpoint.URL + path, Scope: "kafka"}
		return configWithSecret(map[string]string{"clientId": "decant\n", "clientSecret": secret}, system.Settings{Auth: auth}).ConfiguredLogin(t.Context())
	}

	granted, err := login("/token", "right\n")
	require.NoError(t, err)
	token, err := granted.Token(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "kafka-1", token)

	_, err = login("/token", "hunter2")
	assert.EqualError(t, err, "getting a token for client decant: the token endpoint answers 401 invalid_client")
	_, err = login("/moved", "right")
	assert.ErrorContains(t, err, "answers 307")
	assert.Zero(t, redirected.Load())
}

func TestATokenInASecretIsReadAgainForEachUse(t *testing.T) {
	config := configWithSecret(map[string]string{"token": "first\n"}, system.Settings{Auth: &system.AuthSettings{Secret: "own", Mechanism: system.OAuthBearer}})
	login, err := config.ConfiguredLogin(t.Context())
	require.NoError(t, err)
	config.Kube.(*installations.Installation).Secrets["own"]["token"] = []byte("second\n")
	token, err := login.Token(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "second", token)
}
