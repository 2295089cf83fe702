package system

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/decant/decant/internal/lists"
)

// CertificateStore is a key store or a trust store in PKCS12, JKS or PEM. The format is detected from the content,
// because keytool also writes PKCS12 into files named .jks.
type CertificateStore struct {
	// Name describes where the store comes from, for error messages.
	Name     string
	Content  []byte
	Password string
	// KeyPassword is empty if the private key has the store's password.
	KeyPassword string
}

var jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}

func (s CertificateStore) isJKS() bool { return bytes.HasPrefix(s.Content, jksMagic) }

func (s CertificateStore) isPEM() bool {
	return !s.isJKS() && bytes.Contains(s.Content, []byte("-----BEGIN "))
}

// Certificates returns all the store's certificates, as PEM.
func (s CertificateStore) Certificates() ([]byte, error) {
	var all [][]byte
	switch {
	case s.isPEM():
		return s.Content, nil
	case s.isJKS():
		store, err := s.openJKS()
		// The error is ignored if no password was given. As in Java, a trust store can be read without its password,
		// which serves only to check that the store is intact.
		if err != nil && s.Password != "" {
			return nil, err
		}
		for _, alias := range store.Aliases() {
			if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
				all = append(all, entry.Certificate.Content)
			}
			chain, _ := store.GetPrivateKeyEntryCertificateChain(alias) // fails if the alias is a trusted certificate, which is handled above
			all = append(all, derOfJKS(chain)...)
		}
	default:
		certificates, err := pkcs12.DecodeTrustStore(s.Content, s.Password)
		if _, chain, keyErr := s.decodeChain(); err != nil && keyErr == nil { // a key store can also serve as a trust store
			certificates, err = chain, nil
		}
		if err != nil {
			return nil, s.explainPKCS12Error(err)
		}
		all = derOf(certificates)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s contains no certificate", s.Name)
	}
	return encodePEM("CERTIFICATE", all...), nil
}

// KeyPair returns the store's private key and its chain of certificates, as PEM.
func (s CertificateStore) KeyPair() (chain, key []byte, err error) {
	if s.isPEM() {
		return s.Content, s.Content, nil
	}
	if s.isJKS() {
		return s.keyPairOfJKS()
	}
	privateKey, certificates, err := s.decodeChain()
	if err == nil {
		key, err = x509.MarshalPKCS8PrivateKey(privateKey)
	}
	if err != nil {
		return nil, nil, s.explainPKCS12Error(err)
	}
	return encodePEM("CERTIFICATE", derOf(certificates)...), encodePEM("PRIVATE KEY", key), nil
}

func (s CertificateStore) decodeChain() (any, []*x509.Certificate, error) {
	key, leaf, caCertificates, err := pkcs12.DecodeChain(s.Content, s.Password)
	return key, append([]*x509.Certificate{leaf}, caCertificates...), err
}

func (s CertificateStore) keyPairOfJKS() (chain, key []byte, err error) {
	store, err := s.openJKS()
	if err != nil {
		return nil, nil, err
	}
	aliases := lists.Filter(store.Aliases(), store.IsPrivateKeyEntry)
	if len(aliases) != 1 {
		return nil, nil, fmt.Errorf("%s contains %d private keys, and Decant needs exactly one", s.Name, len(aliases))
	}
	entry, err := store.GetPrivateKeyEntry(aliases[0], []byte(cmp.Or(s.KeyPassword, s.Password)))
	if err != nil {
		return nil, nil, fmt.Errorf("the password of the private key in %s is wrong or missing", s.Name)
	}
	return encodePEM("CERTIFICATE", derOfJKS(entry.CertificateChain)...), encodePEM("PRIVATE KEY", entry.PrivateKey), nil
}

func (s CertificateStore) openJKS() (keystore.KeyStore, error) {
	store := keystore.New(keystore.WithOrderedAliases())
	if store.Load(bytes.NewReader(s.Content), []byte(s.Password)) != nil {
		return store, fmt.Errorf("%s is damaged, or its password is wrong or missing", s.Name)
	}
	return store, nil
}

func (s CertificateStore) explainPKCS12Error(err error) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return fmt.Errorf("the password of %s is wrong or missing", s.Name)
	}
	return fmt.Errorf("%s is not a valid PKCS12, JKS or PEM store: %.120s", s.Name, err.Error())
}

func derOfJKS(certificates []keystore.Certificate) [][]byte {
	return lists.Map(certificates, func(certificate keystore.Certificate) []byte { return certificate.Content })
}

func derOf(certificates []*x509.Certificate) [][]byte {
	return lists.Map(certificates, func(certificate *x509.Certificate) []byte { return certificate.Raw })
}

func encodePEM(kind string, blocks ...[]byte) (text []byte) {
	for _, block := range blocks {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: block})...)
	}
	return text
}
