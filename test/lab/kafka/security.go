package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const adminUser = "admin"

// secureSettings adds the TLS, mutual TLS and SCRAM listeners to a broker.
func (c *Cluster) secureSettings(host string) (properties, error) {
	server, err := c.authority.Server(host)
	if err != nil {
		return nil, err
	}
	const login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	return properties{
		"listeners": strings.Join([]string{
			listener("CLIENT", host, ClientPort),
			listener("TLS", host, TLSPort),
			listener("MTLS", host, MutualTLSPort),
			listener("SCRAM", host, SCRAMPort),
		}, ","),
		"ssl.keystore.type":              "PEM",
		"ssl.keystore.key":               string(server.Key),
		"ssl.keystore.certificate.chain": string(server.Cert),
		"ssl.truststore.type":            "PEM",
		"ssl.truststore.certificates":    string(c.authority.Cert()),
		"sasl.enabled.mechanisms":        "SCRAM-SHA-256,SCRAM-SHA-512",

		"listener.name.mtls.ssl.client.auth":                 "required",
		"listener.name.scram.scram-sha-256.sasl.jaas.config": login,
		"listener.name.scram.scram-sha-512.sasl.jaas.config": login,
	}, nil
}

func (c *Cluster) secrets() ([]runtime.Object, error) {
	client, err := c.authority.Client(adminUser)
	if err != nil {
		return nil, err
	}
	secret := func(name string, data map[string][]byte) runtime.Object {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name}, Data: data}
	}
	return []runtime.Object{
		secret("broker-ca", map[string][]byte{"ca.crt": c.authority.Cert()}),
		secret("broker-client", map[string][]byte{"tls.crt": client.Cert, "tls.key": client.Key}),
		secret("broker-admin", map[string][]byte{"username": []byte(adminUser), "password": []byte(c.password)}),
	}, nil
}

func (c *Cluster) createAdminUser(ctx context.Context, admin *kadm.Client) error {
	// Kafka refuses to alter one user twice in a request.
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: adminUser, Mechanism: mechanism, Iterations: 4096, Password: c.password}})
		if err == nil {
			err = altered.Error()
		}
		if err != nil {
			return fmt.Errorf("create the %s user: %w", mechanism, err)
		}
	}
	return nil
}
