package installations

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/decant/decant/test/lab/pki"
)

// StorePassword protects the key stores and trust stores in Certificates.
const StorePassword = "store-secret"

// Certificates contains a CA and one key pair that it has signed, in PEM, PKCS #12 and JKS formats.
type Certificates struct {
	*pki.Authority
	pki.Pair
	TrustPKCS12, KeyPKCS12, TrustJKS, KeyJKS []byte
}

// NewCertificates generates a CA and a key pair for the user CN=broker.
func NewCertificates(t testing.TB) (c Certificates) {
	t.Helper()
	var err error
	c.Authority, err = pki.NewAuthority("brokers")
	require.NoError(t, err)
	c.Pair, err = c.IssueClientCert("broker")
	require.NoError(t, err)
	pair, err := c.TLS()
	require.NoError(t, err)
	root, err := x509.ParseCertificate(decodePEM(c.Authority.Cert()))
	require.NoError(t, err)

	c.TrustPKCS12, err = pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{root}, StorePassword)
	require.NoError(t, err)
	c.KeyPKCS12, err = pkcs12.Modern.Encode(pair.PrivateKey, pair.Leaf, []*x509.Certificate{root}, StorePassword)
	require.NoError(t, err)

	trust, keys := keystore.New(), keystore.New()
	authority := keystore.Certificate{Type: "X509", Content: root.Raw}
	require.NoError(t, trust.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: authority}))
	entry := keystore.PrivateKeyEntry{
		PrivateKey:       decodePEM(c.Key),
		CertificateChain: []keystore.Certificate{{Type: "X509", Content: pair.Leaf.Raw}, authority},
	}
	require.NoError(t, keys.SetPrivateKeyEntry("broker", entry, []byte(StorePassword)))
	var trustFile, keyFile bytes.Buffer
	require.NoError(t, trust.Store(&trustFile, []byte(StorePassword)))
	require.NoError(t, keys.Store(&keyFile, []byte(StorePassword)))
	c.TrustJKS, c.KeyJKS = trustFile.Bytes(), keyFile.Bytes()
	return c
}

// PEMSecret returns the data of a Secret as cert-manager writes it.
func (c Certificates) PEMSecret() map[string][]byte {
	return map[string][]byte{"ca.crt": c.Authority.Cert(), "tls.crt": c.Pair.Cert, "tls.key": c.Key}
}

// RequireTLSConfig fails the test unless config trusts the CA. If wantClientCertificate is true, config must also have
// the key pair as its only certificate. Otherwise config must have no certificate.
func (c Certificates) RequireTLSConfig(t testing.TB, config *tls.Config, wantClientCertificate bool) {
	t.Helper()
	require.NotNil(t, config)
	pair, err := c.TLS()
	require.NoError(t, err)
	require.NotNil(t, config.RootCAs)
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: config.RootCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	require.NoError(t, err)
	if !wantClientCertificate {
		require.Empty(t, config.Certificates)
		return
	}
	require.Len(t, config.Certificates, 1)
	require.True(t, pair.Leaf.Equal(config.Certificates[0].Leaf))
}

func decodePEM(text []byte) []byte {
	block, _ := pem.Decode(text)
	return block.Bytes
}
