//go:build soak

package e2e

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/decant/decant/internal/system"
	product "github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/test/installations"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/upgrade"
)

func (k kafkaRunner) withListener(port int, settings string) *runner {
	return k.withConfig(fmt.Sprintf("clusters: [{name: broker, namespace: streaming, system: kafka, port: %d, %s}]", port, settings))
}

func (k kafkaRunner) secret(name string) map[string][]byte {
	secret, err := k.Client.CoreV1().Secrets(lab.Namespace).Get(k.t.Context(), name, metav1.GetOptions{})
	require.NoError(k.t, err)
	return secret.Data
}

func (k kafkaRunner) createSecret(name string, data map[string][]byte) {
	_, err := k.Client.CoreV1().Secrets(lab.Namespace).Create(k.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	require.NoError(k.t, err)
}

// keytoolStores has Java's own keytool write the lab's client certificate and its authority in both formats.
func (k kafkaRunner) keytoolStores() map[string][]byte {
	client, dir := k.secret("broker-client"), k.t.TempDir()
	pair, err := tls.X509KeyPair(client["tls.crt"], client["tls.key"])
	require.NoError(k.t, err)
	source, err := pkcs12.Modern.Encode(pair.PrivateKey, pair.Leaf, nil, installations.StorePassword)
	require.NoError(k.t, err)
	require.NoError(k.t, os.WriteFile(filepath.Join(dir, "source"), source, 0o600))
	require.NoError(k.t, os.WriteFile(filepath.Join(dir, "ca.crt"), k.secret("broker-ca")["ca.crt"], 0o600))
	programs, err := tools.Find()
	require.NoError(k.t, err)
	java, err := programs.Java()
	require.NoError(k.t, err)
	stores := map[string][]byte{"password": []byte(installations.StorePassword + "\n")}
	for _, kind := range []string{"jks", "pkcs12"} {
		// The key store also gets the CA certificate, as it often does in practice.
		k.shell(fmt.Sprintf(`cd %[1]s && %[2]s -importkeystore -noprompt -srckeystore source -srcstorepass %[3]s -destkeystore key.%[4]s -deststoretype %[4]s -deststorepass %[3]s &&
			for store in key trust; do %[2]s -importcert -noprompt -alias ca -file ca.crt -keystore $store.%[4]s -storetype %[4]s -storepass %[3]s || exit; done`,
			dir, filepath.Join(filepath.Dir(java), "keytool"), installations.StorePassword, kind))
		for _, name := range []string{"key." + kind, "trust." + kind} {
			stores[name], err = os.ReadFile(filepath.Join(dir, name))
			require.NoError(k.t, err)
		}
	}
	return stores
}

// unsignedToken is one that Kafka's default validator accepts.
func unsignedToken(user string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, user, time.Now().Add(time.Hour).Unix())) + "."
}

// newKafkaRunnerWithACLs starts Kafka with ACLs and secure listeners. It confirms that the surge broker is reachable,
// because no client uses the listeners that advertise a gateway.
func newKafkaRunnerWithACLs(t *testing.T) kafkaRunner {
	k := newKafkaRunner(t, lab.Options{SecureListeners: true, ACLs: true, SpareNodes: 1, MoveTime: fastMove})
	k.shell("kubectl -n streaming annotate statefulset broker decant/reachable=broker-3")
	return k
}

func TestEveryLoginOnRealKafka(t *testing.T) {
	base := newKafkaRunnerWithACLs(t)
	base.ensureRelease() // its files must outlast each subtest
	run := func(name string, test func(*testing.T, kafkaRunner)) {
		t.Run(name, func(t *testing.T) {
			k := base
			k.runner = base.withEnv()
			k.t = t
			test(t, k)
		})
	}
	password, stores := string(base.secret("broker-admin")["password"]), base.keytoolStores()
	base.createSecret("stores", stores)
	base.createSecret("typed", map[string][]byte{
		"username": []byte("admin\n"), "password": []byte(password + "\n"), "plain.txt": []byte("username=admin\npassword=" + password + "\n"),
		"token": []byte(unsignedToken("admin") + "\n"), "clientId": []byte("admin"), "clientSecret": []byte(password), "wrong": []byte("hunter2"),
	})
	requireConnects := func(k kafkaRunner, port int, settings string) {
		k.t.Helper()
		assert.Equal(k.t, int32(1), *k.withListener(port, settings).plan(0, "--nodes", "old-1").Nodes[0].Broker.ID, settings)
	}
	refused := func(k kafkaRunner, port int, settings string) upgrade.Blocker {
		k.t.Helper()
		plan, reason := k.withListener(port, settings).plan(3, "--nodes", "old-1"), upgrade.ReasonUnreachable
		if strings.Contains(fmt.Sprint(plan.Blockers), "SASL_AUTHENTICATION_FAILED") {
			reason = upgrade.ReasonRefused
		}
		blocker := blockerOf(k.t, plan, reason)
		assert.NotContains(k.t, blocker.Message+blocker.Fix, "hunter2")
		return blocker
	}

	run("SASL PLAIN", func(t *testing.T, k kafkaRunner) {
		requireConnects(k, kafka.PlainPort, "auth: {secret: typed, mechanism: PLAIN}")
		requireConnects(k, kafka.PlainPort, `auth: {secret: typed, mechanism: PLAIN, usernameKey: "plain.txt:username", passwordKey: "plain.txt:password"}`)
		assert.Contains(t, refused(k, kafka.PlainPort, "auth: {secret: typed, mechanism: PLAIN, passwordKey: wrong}").Message, "SASL")
	})
	run("SCRAM with a line ending", func(_ *testing.T, k kafkaRunner) {
		requireConnects(k, kafka.SCRAMPort, "tls: {caSecret: broker-ca}, auth: {secret: typed, username: admin}")
	})
	run("OAUTHBEARER", func(t *testing.T, k kafkaRunner) {
		endpoint := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if id, secret, _ := request.BasicAuth(); secret == password {
				fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, unsignedToken(id))
				return
			}
			w.WriteHeader(http.StatusUnauthorized)
		}))
		defer endpoint.Close()
		k.createSecret("endpoint-ca", map[string][]byte{"ca.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: endpoint.Certificate().Raw})})
		const auth = "auth: {secret: typed, mechanism: OAUTHBEARER"
		grant := fmt.Sprintf("%s, tokenURL: %q, tokenCASecret: endpoint-ca", auth, endpoint.URL)
		requireConnects(k, kafka.OAuthPort, auth+"}")
		requireConnects(k, kafka.OAuthPort, grant+"}")
		assert.Contains(t, refused(k, kafka.OAuthPort, grant+", passwordKey: wrong}").Message, "401")
		refused(k, kafka.OAuthPort, auth+", tokenKey: wrong}")
	})
	run("stores", func(_ *testing.T, k kafkaRunner) {
		for _, kind := range []string{"jks", "pkcs12"} {
			const store = "{secret: stores, key: %s.%s, passwordKey: password}"
			requireConnects(k, kafka.MutualTLSPort, fmt.Sprintf("tls: {trustStore: "+store+", keyStore: "+store+"}", "trust", kind, "key", kind))
			requireConnects(k, kafka.TLSPort, fmt.Sprintf("tls: {trustStore: "+store+"}", "key", kind))
		}
	})
	run("advertised addresses that belong to no pod", func(t *testing.T, k kafkaRunner) {
		requireConnects(k, kafka.GatewayPort, "")
		plan := k.withListener(kafka.SharedAddressPort, "").plan(3, "--nodes", "old-1")
		assert.Contains(t, fmt.Sprint(plan.Blockers), "is not the address of any of the cluster's pods")
	})
	run("a selector that leaves a broker out", func(t *testing.T, k kafkaRunner) {
		split := k.withConfig(`clusters: [{name: broker, namespace: streaming, system: kafka, selector: "apps.kubernetes.io/pod-index!=2"}]`)
		for _, node := range []string{"old-0", "old-2"} {
			blockers := split.plan(3, "--nodes", node, "--disk", "keep", "--provider", "lab-reboot").Blockers
			at := slices.IndexFunc(blockers, func(b upgrade.Blocker) bool { return strings.Contains(b.Message, "also has brokers in") })
			require.GreaterOrEqual(t, at, 0, blockers)
			entry := clustersEntry.FindStringSubmatch(blockers[at].Fix)[1]
			assert.Equal(t, "streaming/broker", k.withConfig(entry).plan(0, "--nodes", node).Nodes[0].Broker.Cluster, entry)
		}
	})
	run("the blocker says what a port needs", func(t *testing.T, k kafkaRunner) {
		for port, needs := range map[int]string{
			kafka.PlainPort:     "auth: {secret: YOUR-LOGIN-SECRET, mechanism: PLAIN}",
			kafka.OAuthPort:     "auth: {secret: YOUR-LOGIN-SECRET, mechanism: OAUTHBEARER}",
			kafka.TLSPort:       "tls: {caSecret: YOUR-CA-SECRET}",
			kafka.MutualTLSPort: "tls: {caSecret: YOUR-CA-SECRET, clientSecret: YOUR-CLIENT-SECRET}",
			kafka.SCRAMPort:     "tls: {caSecret: YOUR-CA-SECRET}, auth: {secret: YOUR-LOGIN-SECRET, mechanism: SCRAM-SHA-512}",
		} {
			assert.Contains(t, refused(k, port, "").Fix, fmt.Sprintf("port: %d, %s}]`", port, needs))
		}
	})

	// Each case uses the pod specs of one installation, and connects to the lab's brokers.
	run("credentials that are discovered from an installation", func(t *testing.T, k kafkaRunner) {
		pemFiles := k.secret("broker-client")
		maps.Copy(pemFiles, k.secret("broker-ca"))
		const bitnami, confluent = "events-kafka-tls", "events-pkcs12"
		for name, c := range map[string]struct {
			manifest, secret string
			edits            []string
			files            map[string][]byte
			port             int
		}{
			"Bitnami with PLAIN":          {manifest: "bitnami", port: kafka.PlainPort},
			"Bitnami with SCRAM over TLS": {"bitnami", bitnami, []string{"SASL_PLAINTEXT", "SASL_SSL", "=PLAIN,", "="}, pemFiles, kafka.SCRAMPort},
			"Bitnami with mutual TLS":     {"bitnami", bitnami, []string{"SASL_PLAINTEXT", "SSL"}, pemFiles, kafka.MutualTLSPort},
			"Bitnami with JKS": {
				"bitnami", bitnami, []string{"SASL_PLAINTEXT", "SSL"},
				map[string][]byte{"kafka.keystore.jks": stores["key.jks"], "kafka.truststore.jks": stores["trust.jks"]}, kafka.MutualTLSPort,
			},
			"Confluent with PLAIN": {manifest: "confluent", edits: []string{"operator", "admin", "broker-secret", password}, port: kafka.PlainPort},
			"Confluent with mutual TLS": {
				"confluent", confluent, []string{"SASL_PLAINTEXT", "SSL", "# more", "listener.name.internal.ssl.client.auth=required"},
				map[string][]byte{"keystore.p12": stores["key.pkcs12"], "truststore.p12": stores["trust.pkcs12"], "jksPassword.txt": []byte("jksPassword=" + installations.StorePassword)},
				kafka.MutualTLSPort,
			},
			"variables": {manifest: "by-hand", edits: []string{"SCRAM___SHA___256", "PLAIN", "SCRAM-SHA-256", "PLAIN", "broker-secret", password}, port: kafka.PlainPort},
		} {
			if c.manifest == "bitnami" {
				c.edits = append(c.edits, "user1", "admin", "first-secret", password)
			}
			in := installations.Load(t, c.manifest, c.edits...)
			in.Secrets[c.secret], in.Running = c.files, in.Running[:3]
			for i := range in.Running {
				pod := k.pod(fmt.Sprint("broker-", i))
				in.Running[i].Spec.Hostname, in.Running[i].Spec.Subdomain, in.Running[i].Status.PodIP = pod.Name, pod.Spec.Subdomain, pod.Status.PodIP
			}
			in.DialPod = func(ctx context.Context, pod *corev1.Pod, _ int) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(c.port)))
			}
			cluster, err := product.System{}.Connect(t.Context(), in.ConnectConfig(product.System{}, system.Settings{}))
			require.NoError(t, err, name)
			identity, err := cluster.(system.BrokerCluster).Identify(t.Context(), &in.Running[1])
			cluster.Close()
			assert.NoError(t, err, name)
			assert.Equal(t, int32(1), identity.BrokerID, name)
		}
	})
}
