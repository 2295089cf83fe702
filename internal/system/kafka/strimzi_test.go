package kafka

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/lab/pki"
)

func strimziPod(kind, component, brokerRole string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
			"strimzi.io/kind": kind, "strimzi.io/cluster": "events", "strimzi.io/name": "events-" + component, "strimzi.io/broker-role": brokerRole,
			"app.kubernetes.io/name": "kafka",
		}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{ContainerPort: 9092}}}}},
	}
}

func TestOnlyStrimzisBrokersAreRecognized(t *testing.T) {
	cluster, ok := System{}.Recognize(strimziPod("Kafka", "kafka", "true"))
	assert.True(t, ok)
	assert.Equal(t, "events", cluster)
	for _, other := range [][3]string{
		{"Kafka", "kafka", "false"}, {"Kafka", "zookeeper"}, {"Kafka", "cruise-control"}, {"Kafka", "kafka-exporter"}, {"KafkaConnect", "connect"}, {"KafkaMirrorMaker2", "mirrormaker2"},
	} {
		_, ok := System{}.Recognize(strimziPod(other[0], other[1], other[2]))
		assert.False(t, ok, other)
	}
}

// strimziNamespace has the cluster events, and KafkaUsers that are named for their authentication.
type strimziNamespace struct {
	system.Kubernetes
	listeners string
	secrets   map[string]map[string][]byte
}

func (n strimziNamespace) Custom() dynamic.Interface {
	manifests := []string{"kind: Kafka, metadata: {name: events}, spec: {kafka: {listeners: [" + n.listeners + "]}}"}
	for name, cluster := range map[string]string{"tls": "events", "scram-sha-512": "events", "tls-external": "events", "foreign": "logs"} {
		manifests = append(manifests, fmt.Sprintf(
			"kind: KafkaUser, metadata: {name: %s, labels: {strimzi.io/cluster: %s}}, spec: {authentication: {type: %[1]s}}, status: {secret: user-%[1]s}", name, cluster))
	}
	var objects []runtime.Object
	for _, manifest := range manifests {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{apiVersion: kafka.strimzi.io/v1, "+manifest+"}"), object); err != nil {
			panic(err)
		}
		objects = append(objects, object)
	}
	return dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), objects...)
}

func (n strimziNamespace) Secret(_ context.Context, _, name string) (map[string][]byte, error) {
	if n.secrets[name] == nil {
		return nil, errors.New("there is no Secret " + name)
	}
	return n.secrets[name], nil
}

func TestTheEndpointOfAStrimziCluster(t *testing.T) {
	authority, err := pki.NewAuthority("cluster")
	require.NoError(t, err)
	pair, err := authority.IssueClientCert("decant")
	require.NoError(t, err)
	secrets := map[string]map[string][]byte{
		"events-cluster-ca-cert": {"ca.crt": authority.Cert(), "ca.password": []byte("unused")}, "own-ca": {"ca.crt": authority.Cert()},
		"user-tls": {"user.crt": pair.Cert, "user.key": pair.Key}, "user-scram-sha-512": {"password": []byte("hunter2")},
		"login": {"username": []byte("me"), "password": []byte("hunter2")},
	}
	const (
		plain   = "{name: plain, port: 9092, type: internal},"
		secure  = "{name: secure, port: 9093, type: internal, tls: true},"
		mutual  = "{name: mutual, port: 9094, type: internal, tls: true, authentication: {type: tls}},"
		scram   = "{name: scram, port: 9095, type: internal, tls: true, authentication: {type: scram-sha-512}},"
		ownCert = "{name: own, port: 9096, type: internal, tls: true, configuration: {brokerCertChainAndKey: {secretName: x}}},"
	)
	for name, c := range map[string]struct {
		listeners    string
		settings     system.Settings
		port         int
		tls          bool
		certificates int
		user, fails  string
	}{
		"plaintext":                 {listeners: mutual + plain, port: 9092},
		"TLS is preferred":          {listeners: plain + secure, port: 9093, tls: true},
		"unless a port is set":      {listeners: plain + secure, settings: system.Settings{Port: 9092}, port: 9092},
		"a user's certificate":      {listeners: secure + scram + mutual, settings: system.Settings{KafkaUser: "tls"}, port: 9094, tls: true, certificates: 1},
		"a user's password":         {listeners: mutual + scram, settings: system.Settings{KafkaUser: "scram-sha-512"}, port: 9095, tls: true, user: "scram-sha-512"},
		"another authority":         {listeners: ownCert, settings: system.Settings{TLS: &system.TLSSettings{CASecret: "own-ca"}}, port: 9096, tls: true},
		"an explicit login":         {settings: system.Settings{Port: 9099, Auth: &system.AuthSettings{Secret: "login"}}, port: 9099, user: "me"},
		"no user":                   {listeners: mutual, fails: "mutual needs a KafkaUser with tls authentication"},
		"the wrong kind":            {listeners: plain + scram, settings: system.Settings{KafkaUser: "tls"}, fails: "scram needs a KafkaUser with scram-sha-512"},
		"a user without a key":      {listeners: mutual, settings: system.Settings{KafkaUser: "tls-external"}, fails: `is "tls-external"`},
		"another cluster's":         {listeners: mutual, settings: system.Settings{KafkaUser: "foreign"}, fails: `belongs to cluster "logs"`},
		"the replication port":      {listeners: plain, settings: system.Settings{Port: 9091}, fails: "no listener on port 9091"},
		"an unknown authority":      {listeners: ownCert, fails: "tls.caSecret"},
		"only an external listener": {listeners: "{name: out, port: 9094, type: loadbalancer}", fails: "out does not advertise"},
		"under other names":         {listeners: "{name: in, port: 9092, type: internal, configuration: {brokers: [{advertisedHost: x}]}}", fails: "in does not advertise"},
		"custom authentication":     {listeners: "{name: sso, port: 9092, type: internal, authentication: {type: custom}}", fails: "sso takes custom"},
	} {
		t.Run(name, func(t *testing.T) {
			config := system.ConnectConfig{Settings: c.settings, Kube: strimziNamespace{listeners: c.listeners, secrets: secrets}}
			found, err := findEndpoint(t.Context(), config, strimziPod("Kafka", "kafka", "true"))
			if c.fails != "" {
				require.ErrorContains(t, err, c.fails)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.port, found.port)
			if require.Equal(t, c.tls, found.tls != nil); c.tls {
				assert.True(t, found.tls.RootCAs.Equal(authority.Pool()))
				assert.Len(t, found.tls.Certificates, c.certificates)
			}
			if require.Equal(t, c.user != "", found.login != nil); c.user != "" {
				assert.Equal(t, system.Login{User: c.user, Password: "hunter2"}, *found.login)
			}
		})
	}
}
