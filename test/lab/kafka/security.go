package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/statefulset"
)

const adminUser = "admin"

// LimitedUser is a user who has only the ACLs that a test grants. This user logs in on PlainPort, with the same
// password as the admin.
const LimitedUser = "limited"

// The ports that Options.ACLs adds.
const (
	PlainPort = 9097
	// OAuthPort accepts unsigned tokens, which is Kafka's default when no validator is configured.
	OAuthPort = 9098
	// The listener on GatewayPort advertises one host for all brokers, with a different port for each broker. The
	// listener on SharedAddressPort advertises one host and one port for all brokers.
	GatewayPort       = 9099
	SharedAddressPort = 9100
)

// authorizerSettings returns the settings that turn on ACLs, or nil unless Options.ACLs is set. The admin and the
// anonymous user are super users. The brokers and the auditor are anonymous, because they use the plaintext listener.
func (c *Cluster) authorizerSettings() properties {
	if !c.options.ACLs {
		return nil
	}
	return properties{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           fmt.Sprintf("User:ANONYMOUS;User:%[1]s;User:CN=%[1]s", adminUser),
	}
}

// withACLListeners returns a broker's settings with the listeners of Options.ACLs added, if that option is set.
func (c *Cluster) withACLListeners(secure properties, host string) properties {
	if !c.options.ACLs {
		return secure
	}
	const gateway, firstGatewayPort, modules = "gateway.invalid", 31000, "org.apache.kafka.common.security."
	pod, _, _ := strings.Cut(host, ".")
	_, ordinal, _ := statefulset.ParsePodName(pod)
	direct := fmt.Sprint(secure["listeners"], ",", listenerEntry("PLAIN", host, PlainPort), ",", listenerEntry("OAUTH", host, OAuthPort), ",")
	return secure.with(properties{
		"listeners":            direct + listenerEntry("GATEWAY", host, GatewayPort) + "," + listenerEntry("SHARED", host, SharedAddressPort),
		"advertised.listeners": direct + listenerEntry("GATEWAY", gateway, firstGatewayPort+ordinal) + "," + listenerEntry("SHARED", gateway, SharedAddressPort),
		"listener.security.protocol.map": fmt.Sprint(commonSettings("")["listener.security.protocol.map"],
			",PLAIN:SASL_PLAINTEXT,OAUTH:SASL_PLAINTEXT,GATEWAY:PLAINTEXT,SHARED:PLAINTEXT"),

		"listener.name.plain.sasl.enabled.mechanisms":      "PLAIN",
		"listener.name.plain.plain.sasl.jaas.config":       fmt.Sprintf("%splain.PlainLoginModule required user_%s=%q user_%s=%[3]q;", modules, adminUser, c.password, LimitedUser),
		"listener.name.oauth.sasl.enabled.mechanisms":      "OAUTHBEARER",
		"listener.name.oauth.oauthbearer.sasl.jaas.config": modules + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
	})
}

// secureSettings returns a broker's settings for the TLS, mutual TLS and SCRAM listeners.
func (c *Cluster) secureSettings(host string) (properties, error) {
	server, err := c.authority.IssueServerCert(host)
	if err != nil {
		return nil, err
	}
	const login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	return c.withACLListeners(properties{
		"listeners": strings.Join([]string{
			listenerEntry("CLIENT", host, ClientPort),
			listenerEntry("TLS", host, TLSPort),
			listenerEntry("MTLS", host, MutualTLSPort),
			listenerEntry("SCRAM", host, SCRAMPort),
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
	}, host), nil
}

func (c *Cluster) secrets() ([]runtime.Object, error) {
	client, err := c.authority.IssueClientCert(adminUser)
	if err != nil {
		return nil, err
	}
	secret := func(name string, data map[string][]byte) runtime.Object {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: data}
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
