package system_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

// labelSystem recognizes a pod by a label that has the system's name as its key.
type labelSystem struct {
	system.System
	name string
}

func (l labelSystem) Name() string { return l.name }

func (l labelSystem) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels[l.name], pod.Labels[l.name] != ""
}

func (l labelSystem) AcceptsSetting(system.SystemSpecificSetting) bool { return l.name == "kafka" }

var systems = []system.System{labelSystem{name: "kafka"}, labelSystem{name: "redpanda"}}

func TestBadSettingsNameTheEntryAndTheCause(t *testing.T) {
	for cause, invalidate := range map[string]func(*system.Settings){
		"name and":                      func(s *system.Settings) { s.Name = "" },
		"namespace are required":        func(s *system.Settings) { s.Namespace = "" },
		"is not one of kafka, redpanda": func(s *system.Settings) { s.System = "Kafka" },
		"configured twice":              func(s *system.Settings) { s.Name = "first" },
		"port 65536":                    func(s *system.Settings) { s.Port = 65536 },
		"port -1":                       func(s *system.Settings) { s.Port = -1 },
		"auth.secret":                   func(s *system.Settings) { s.Auth = &system.AuthSettings{} },
		"auth.mechanism":                func(s *system.Settings) { s.Auth = &system.AuthSettings{Secret: "login", Mechanism: "GSSAPI"} },
		"selector":                      func(s *system.Settings) { s.Selector = "app in (" },
		"only for the system kafka":     func(s *system.Settings) { s.System, s.KafkaUser = "redpanda", "decant" },
		"none requires":                 func(s *system.Settings) { s.System, s.Name = "none", "" },
		"none takes no port":            func(s *system.Settings) { s.System, s.Port = "none", 9092 },
		"tls.caKey needs":               func(s *system.Settings) { s.TLS = &system.TLSSettings{CAKey: "ca"} },
		"need tls.clientSecret":         func(s *system.Settings) { s.TLS = &system.TLSSettings{CertKey: "crt"} },
		"tls.keyStore needs a":          func(s *system.Settings) { s.TLS = &system.TLSSettings{KeyStore: &system.StoreSettings{Secret: "a"}} },
		"place of tls.caSecret": func(s *system.Settings) {
			s.TLS = &system.TLSSettings{CASecret: "a", TrustStore: &system.StoreSettings{}}
		},
		"only for the mechanism": func(s *system.Settings) { s.Auth = &system.AuthSettings{Secret: "a", TokenURL: "https://a"} },
		"tokenURL is required": func(s *system.Settings) {
			s.Auth = &system.AuthSettings{Secret: "a", Mechanism: "OAUTHBEARER", Scope: "b"}
		},
		"contain no credentials": func(s *system.Settings) {
			s.Auth = &system.AuthSettings{Secret: "a", Mechanism: "OAUTHBEARER", TokenURL: "https://a:b@c"}
		},
		"OAUTHBEARER is only": func(s *system.Settings) {
			s.System, s.Auth = "redpanda", &system.AuthSettings{Secret: "a", Mechanism: "OAUTHBEARER"}
		},
		"takes the place of auth": func(s *system.Settings) { s.KafkaUser, s.Auth = "decant", &system.AuthSettings{Secret: "login"} },
	} {
		settings := []system.Settings{{Name: "first", Namespace: "a", System: "kafka"}, {Name: "second", Namespace: "a", System: "kafka"}}
		invalidate(&settings[1])
		_, err := system.NewCatalog(nil, systems, settings)
		assert.ErrorContains(t, err, "clusters[1]", cause)
		assert.ErrorContains(t, err, cause)
	}
}

func pod(namespace, name string, labels map[string]string) corev1.Pod {
	return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}}
}

func TestFindGroupsBySettingsAndThenByLabels(t *testing.T) {
	catalog, err := system.NewCatalog(nil, systems, []system.Settings{
		{Name: "logs", Namespace: "a", System: "kafka", Selector: "role=broker"},
		{Name: "events", Namespace: "a", System: "redpanda", Selector: " "},
	})
	require.NoError(t, err)

	found := catalog.Find([]corev1.Pod{
		pod("a", "selected", map[string]string{"role": "broker"}),
		pod("a", "selected-despite-its-label", map[string]string{"role": "broker", "redpanda": "events"}),
		pod("a", "left-out-by-the-selector", map[string]string{"role": "proxy", "kafka": "logs"}),
		pod("b", "outside-the-namespace", map[string]string{"role": "broker"}),
		pod("a", "plain", nil),
		pod("a", "labelled", map[string]string{"redpanda": "events"}),
		pod("b", "namesake", map[string]string{"redpanda": "events"}),
	})

	assert.Equal(t, []*observed.DiscoveredCluster{
		{Ref: model.ClusterRef{Namespace: "a", Name: "logs", System: "kafka"}, Pods: []string{"selected", "selected-despite-its-label"}, Configured: true},
		{Ref: model.ClusterRef{Namespace: "a", Name: "logs-unselected", System: "kafka"}, Pods: []string{"left-out-by-the-selector"}},
		{Ref: model.ClusterRef{Namespace: "a", Name: "events", System: "redpanda"}, Pods: []string{"labelled"}, Configured: true},
		{Ref: model.ClusterRef{Namespace: "b", Name: "events", System: "redpanda"}, Pods: []string{"namesake"}},
	}, found)
}

func TestIsBrokerIgnoresTheRecordedClusterID(t *testing.T) {
	catalog, err := system.NewCatalog(nil, systems, nil)
	require.NoError(t, err)
	recorded := model.ClusterRef{Namespace: "a", Name: "logs", System: "kafka", ID: "recorded"}
	assert.True(t, catalog.IsBroker(recorded, new(pod("a", "own", map[string]string{"kafka": "logs"}))))
	assert.False(t, catalog.IsBroker(recorded, new(pod("a", "neighbour", map[string]string{"kafka": "audit"}))))
}
