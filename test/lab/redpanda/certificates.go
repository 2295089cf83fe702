package redpanda

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// certificates are what cert-manager would issue for the chart. The external listeners have a separate root
// certificate, externalRoot. The simulator serves AdminPort only with certificates that root has signed.
type certificates struct {
	root, server, client   *keyPair
	externalRoot, external *keyPair
}

type keyPair struct {
	certificate     *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

func newCertificates(release, namespace string) (c certificates, err error) {
	service := release + "." + namespace
	var hosts []string
	for _, domain := range []string{service, service + ".svc", service + ".svc.cluster.local"} {
		hosts = append(hosts, domain, "*."+domain)
	}
	issueUnlessFailed := func(template x509.Certificate, issuer *keyPair) (pair *keyPair) {
		if err == nil {
			pair, err = issueCertificate(template, issuer)
		}
		return pair
	}
	c.root = issueUnlessFailed(caTemplate(release+"-default-root-certificate"), nil)
	c.server = issueUnlessFailed(x509.Certificate{DNSNames: hosts}, c.root)
	c.client = issueUnlessFailed(x509.Certificate{Subject: pkix.Name{CommonName: release + "--default-client"}}, c.root)
	c.externalRoot = issueUnlessFailed(caTemplate(release+"-external-root-certificate"), nil)
	c.external = issueUnlessFailed(x509.Certificate{DNSNames: hosts}, c.externalRoot)
	return c, err
}

func caTemplate(name string) x509.Certificate {
	return x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign}
}

// issueCertificate generates a key and signs a certificate for it. If issuer is nil, the certificate is self-signed.
func issueCertificate(template x509.Certificate, issuer *keyPair) (*keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(5, 0, 0)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	if issuer == nil {
		issuer = &keyPair{certificate: &template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, issuer.certificate, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return &keyPair{
		certificate: certificate,
		key:         key,
		certPEM:     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		keyPEM:      pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
	}, nil
}

func (p *keyPair) chain() []tls.Certificate {
	return []tls.Certificate{{Certificate: [][]byte{p.certificate.Raw}, PrivateKey: p.key}}
}

func (p *keyPair) certPool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(p.certificate)
	return pool
}

func (s *Simulator) serverTLS() *tls.Config {
	config := &tls.Config{Certificates: s.certificates.server.chain()}
	if s.options.TLS == TLSMutual {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, s.certificates.root.certPool()
	}
	return config
}

func (s *Simulator) clientTLS() *tls.Config {
	return &tls.Config{RootCAs: s.certificates.root.certPool(), Certificates: s.certificates.client.chain()}
}
