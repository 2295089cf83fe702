package kafka

import (
	"cmp"
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/installations"
	"github.com/decant/decant/test/lab/pki"
)

type secrets = map[string]map[string][]byte

const (
	more       = "# more"
	authorizer = "authorizer.class.name=StandardAuthorizer\n    "
)

func TestTheListenerAndTheLoginAreFound(t *testing.T) {
	c := installations.NewCertificates(t)
	password := []byte(installations.StorePassword + "\n")
	confluentStores := secrets{"events-pkcs12": {"keystore.p12": c.KeyPKCS12, "truststore.p12": c.TrustPKCS12, "jksPassword.txt": append([]byte("jksPassword="), password...)}}
	const jaas = "KafkaServer {\n  org.apache.kafka.common.security.plain.PlainLoginModule required\n  username=\"admin\"\n  password=\"a;\\\"b\"\n  user_admin=\"a;\\\"b\";\n};\nClient { x required username=\"zk\" password=\"zk\"; };\n"
	for name, test := range map[string]struct {
		manifest  string
		edits     []string
		secrets   secrets
		forbidden string
		settings  system.Settings

		port        int
		login       string
		tls, mutual bool
		refusal     string
	}{
		"Bitnami's defaults": {manifest: "bitnami", port: 9092, login: "PLAIN user1 first-secret"},
		"Bitnami with SCRAM alone": {
			manifest: "bitnami", edits: []string{"=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "=SCRAM-SHA-256"}, port: 9092, login: "SCRAM-SHA-256 user1 first-secret",
		},
		"Bitnami with ACLs": {manifest: "bitnami", edits: []string{more, authorizer}, port: 9094, login: "PLAIN inter_broker_user broker-secret"},
		"Bitnami with a client that is a super user": {
			manifest: "bitnami", edits: []string{more, authorizer + "super.users=User:controller_user; User:user2"}, port: 9092, login: "PLAIN user2 second-secret",
		},
		"Bitnami in plaintext, with no right to its Secret": {
			manifest: "bitnami", edits: []string{"SASL_PLAINTEXT", "PLAINTEXT"}, forbidden: "events-kafka-user-passwords", port: 9092,
		},
		"Bitnami with its configuration in a Secret": {
			manifest: "bitnami", edits: []string{"{name: kafka-secret-config, emptyDir: {}}", "{name: kafka-secret-config, secret: {secretName: more}}"},
			secrets: secrets{"more": {"server-secret.properties": []byte("authorizer.class.name=StandardAuthorizer\r\n")}}, port: 9094, login: "PLAIN inter_broker_user broker-secret",
		},
		"Bitnami with SASL over PEM": {
			manifest: "bitnami", edits: []string{"CLIENT:SASL_PLAINTEXT", "CLIENT:SASL_SSL"}, secrets: secrets{"events-kafka-tls": c.PEMSecret()},
			port: 9092, tls: true, login: "PLAIN user1 first-secret",
		},
		"Bitnami with mutual TLS in PEM": {
			manifest: "bitnami", edits: []string{"SASL_PLAINTEXT", "SSL"}, secrets: secrets{"events-kafka-tls": c.PEMSecret()}, port: 9092, tls: true, mutual: true,
		},
		"Bitnami with the authority in the chain": {
			manifest: "bitnami", edits: []string{"SASL_PLAINTEXT", "SSL"}, port: 9092, tls: true, mutual: true,
			secrets: secrets{"events-kafka-tls": {"tls.crt": append(c.Pair.Cert, c.Authority.Cert()...), "tls.key": c.Key}},
		},
		"Bitnami with a JKS store for each pod": {
			manifest: "bitnami", edits: []string{"SASL_PLAINTEXT", "SSL"}, port: 9092, tls: true, mutual: true,
			secrets: secrets{"events-kafka-tls": {"kafka.truststore.jks": c.TrustJKS, "kafka-controller-0.keystore.jks": c.KeyJKS}},
		},
		"Bitnami with OAuth alone": {
			manifest: "bitnami", edits: []string{"=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "=OAUTHBEARER"}, refusal: "CLIENT on port 9092 needs a login by OAUTHBEARER, and the pod shows no password for it; INTERNAL",
		},
		"Bitnami with no right to its Secret": {manifest: "bitnami", forbidden: "events-kafka-user-passwords", refusal: `"events-kafka-user-passwords" is forbidden`},
		"Bitnami with a port in the settings": {manifest: "bitnami", settings: system.Settings{Port: 9094}, port: 9094, login: "PLAIN inter_broker_user broker-secret"},
		"Bitnami with a login in the settings": {
			manifest: "bitnami", secrets: secrets{"own": {"username": []byte("me"), "password": []byte("mine")}},
			settings: system.Settings{Auth: &system.AuthSettings{Secret: "own"}}, port: 9092, login: "me mine",
		},
		"settings that know better than the pod": {manifest: "bitnami", forbidden: "events-kafka-user-passwords", settings: system.Settings{Port: 9092}, port: 9092},

		"Bitnami 22":           {manifest: "bitnami-22", port: 9092, login: "PLAIN user first-secret"},
		"Bitnami 22 with ACLs": {manifest: "bitnami-22", edits: []string{`CLASS_NAME, value: ""`, "CLASS_NAME, value: AclAuthorizer"}, port: 9094, login: "PLAIN admin broker-secret"},
		"Bitnami 22 with mutual TLS": {
			manifest: "bitnami-22", edits: []string{"SASL_PLAINTEXT", "SSL", "value: none", "value: required"}, secrets: secrets{"events-kafka-0-tls": c.PEMSecret()},
			port: 9092, tls: true, mutual: true,
		},

		"Confluent with PLAIN":    {manifest: "confluent", port: 9071, login: "PLAIN operator broker-secret"},
		"Confluent with no login": {manifest: "confluent", edits: []string{"SASL_PLAINTEXT", "PLAINTEXT"}, port: 9071},
		"Confluent with ACLs":     {manifest: "confluent", edits: []string{more, authorizer + "super.users=User:kafka"}, port: 9071, login: "PLAIN kafka second-secret"},
		"Confluent with LDAP": {
			manifest: "confluent", edits: []string{"listener.name.internal.plain.sasl.jaas.config=", "unused="}, port: 9072, login: "PLAIN operator broker-secret",
		},
		"Confluent with PLAIN over TLS": {
			manifest: "confluent", edits: []string{"SASL_PLAINTEXT", "SASL_SSL"}, secrets: confluentStores, port: 9071, tls: true, login: "PLAIN operator broker-secret",
		},
		"Confluent with mutual TLS": {
			manifest: "confluent", edits: []string{"SASL_PLAINTEXT", "SSL", more, "listener.name.internal.ssl.client.auth=required"}, secrets: confluentStores,
			port: 9071, tls: true, mutual: true,
		},
		"Confluent with no ConfigMap to read": {manifest: "confluent", edits: []string{"metadata: {name: events-shared-config}", "metadata: {name: other}"}, port: 9071},

		"cp-helm-charts": {manifest: "cp-helm", port: 9092},
		"Koperator":      {manifest: "koperator", port: 29092},
		"KubeBlocks":     {manifest: "kubeblocks", port: 9092},
		"Stackable":      {manifest: "stackable", refusal: "CLIENT on port 9093 needs TLS, and no Secret or ConfigMap of the pod has the listener's certificates"},

		"variables": {manifest: "by-hand", port: 19092, login: "SCRAM-SHA-256 admin broker-secret"},
		"variables and a JAAS file": {
			manifest: "by-hand", edits: []string{"MECHANISMS: SCRAM-SHA-256", "MECHANISMS: PLAIN", more, "KAFKA_OPTS: -Djava.security.auth.login.config=/etc/kafka/secrets/jaas.conf"},
			secrets: secrets{"files": {"jaas.conf": []byte(jaas)}}, port: 19092, login: `PLAIN admin a;"b`,
		},
		"variables that name stores": {
			manifest: "by-hand", edits: []string{"PODS:SASL_PLAINTEXT", "PODS:SSL", more, strings.Join([]string{
				"KAFKA_SSL_CLIENT_AUTH: required", "KAFKA_SSL_TRUSTSTORE_FILENAME: trust.jks", "KAFKA_SSL_KEYSTORE_FILENAME: key.jks", "KAFKA_SSL_KEYSTORE_CREDENTIALS: creds",
			}, "\n  ")},
			secrets: secrets{"files": {"trust.jks": c.TrustJKS, "key.jks": c.KeyPKCS12, "creds": password}}, port: 19092, tls: true, mutual: true,
		},
		"overrides on the command line": {
			manifest: "by-hand", port: 9092,
			edits: []string{"envFrom: [{configMapRef: {name: settings}}]", `command: [sh, -c, "kafka-server-start.sh x --override listeners=PLAINTEXT://:9092 --override a=b"]`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := installations.Load(t, test.manifest, test.edits...)
			for name, data := range test.secrets {
				in.Secrets[name] = data
			}
			in.ForbiddenSecrets = []string{test.forbidden}
			found, err := findEndpoint(t.Context(), in.ConnectConfig(System{}, test.settings), &in.Running[0])
			if test.refusal != "" {
				require.ErrorContains(t, err, test.refusal)
				assert.NotContains(t, err.Error(), "-secret")
				return
			}
			require.NoError(t, err)
			login := cmp.Or(found.login, &system.Login{})
			assert.Equal(t, test.port, found.port)
			assert.Equal(t, test.login, strings.TrimSpace(login.Mechanism+" "+login.User+" "+login.Password))
			if require.Equal(t, test.tls, found.tls != nil); test.tls {
				c.RequireTLSConfig(t, found.tls, test.mutual)
			}
		})
	}
}

func TestTheCertificateNameIsCheckedAsTheBrokersCheckIt(t *testing.T) {
	const host = "events-0.events.streaming.svc.cluster.local"
	trusted, other := installations.NewCertificates(t), installations.NewCertificates(t)
	for name, c := range map[string]struct {
		authority *pki.Authority
		names     nameCheck
		issuedTo  string
		accepted  bool
	}{
		"another domain":                {trusted.Authority, anyDomain, "*.events.streaming.svc.example.org", true},
		"no domain":                     {trusted.Authority, anyDomain, "events-0.events.streaming", true},
		"another domain, in an entry":   {trusted.Authority, exactName, "*.events.streaming.svc.example.org", false},
		"another pod":                   {trusted.Authority, anyDomain, "events-1.events.streaming.svc.cluster.local", false},
		"another namespace":             {trusted.Authority, anyDomain, "*.events.other.svc.cluster.local", false},
		"any name":                      {trusted.Authority, anyName, "localhost", true},
		"another authority":             {other.Authority, anyDomain, host, false},
		"another authority, under none": {other.Authority, anyName, host, false},
	} {
		issued, err := c.authority.IssueServerCert(c.issuedTo)
		require.NoError(t, err)
		pair, err := issued.TLS()
		require.NoError(t, err)
		listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
		require.NoError(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.(*tls.Conn).Handshake()
				_ = conn.Close()
			}
		}()
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		err = tls.Client(conn, endpoint{tls: &tls.Config{RootCAs: trusted.Pool()}, nameCheck: c.names}.tlsFor(host)).HandshakeContext(t.Context())
		assert.Equal(t, c.accepted, err == nil, "%s: %v", name, err)
		_, _ = conn.Close(), listener.Close()
	}

	for setting, want := range map[string]nameCheck{"algorithm=https": anyDomain, "algorithm=": anyName, "other=": anyDomain} {
		in := installations.Load(t, "bitnami", "algorithm=https", setting)
		assert.Equal(t, want, readServerConfig(t.Context(), in.ConnectConfig(System{}, system.Settings{}), &in.Running[0]).nameCheckFor(t.Context(), listener{name: "CLIENT"}), setting)
	}
}
