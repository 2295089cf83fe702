package redpanda_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/redpanda"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

func TestRecognize(t *testing.T) {
	const instance, component, broker = "app.kubernetes.io/instance", "app.kubernetes.io/component", "cluster.redpanda.com/broker"
	for name, c := range map[string]struct {
		labels    map[string]string
		container string
		broker    bool
	}{
		"a current chart":     {map[string]string{instance: "events", broker: "true"}, "redpanda", true},
		"an older chart":      {map[string]string{instance: "events", component: "redpanda-statefulset"}, "redpanda", true},
		"the release's job":   {map[string]string{instance: "events", component: "redpanda-post-install"}, "post-install", false},
		"another chart's set": {map[string]string{instance: "events", component: "db-statefulset"}, "db", false},
		"no release":          {map[string]string{"app": "events", broker: "true"}, "redpanda", true},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: c.container}}}}
		pod.Labels = c.labels
		release, ok := redpanda.System{}.Recognize(pod)
		if assert.Equal(t, c.broker, ok, name) && ok {
			assert.Equal(t, "events", release, name)
		}
	}
}

// setRPKTLS writes rpk.admin_api.tls as the chart does under other values.
func (f *fixture) setRPKTLS(tls string) {
	f.configMaps[simulator.Release]["redpanda.yaml"] = `rpk: {admin_api: {addresses: ["` + simulator.PodHost("broker-0") + `:9644"], tls: ` + tls + `}}`
}

func (f *fixture) mountTrustStore() {
	const file = "configmaps/roots-bundle.pem"
	f.configMaps["roots"] = map[string]string{"bundle.pem": string(f.secrets["broker-default-cert"]["ca.crt"])}
	delete(f.secrets["broker-default-cert"], "ca.crt")
	sources := []corev1.VolumeProjection{
		{ConfigMap: &corev1.ConfigMapProjection{Items: []corev1.KeyToPath{{Key: "pem", Path: "configmaps/others-pem"}}}},
		{ConfigMap: &corev1.ConfigMapProjection{Items: []corev1.KeyToPath{{Key: "bundle.pem", Path: file}}}},
	}
	sources[0].ConfigMap.Name, sources[1].ConfigMap.Name = "others", "roots"
	for _, pod := range f.pods {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: "truststores", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources}},
		})
		container := &pod.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "truststores", MountPath: "/etc/truststores"})
	}
	f.setRPKTLS("{ca_file: /etc/truststores/" + file + "}")
}

func (f *fixture) configureLogin(user, password string) {
	f.secrets["login"] = map[string][]byte{"username": []byte(user), "password": []byte(password)}
	f.configure(system.Settings{Auth: &system.AuthSettings{Secret: "login"}})
}

func TestConnect(t *testing.T) {
	locked := simulator.Options{TLS: simulator.TLSMutual, RequireAuth: true}
	for name, c := range map[string]struct {
		options simulator.Options
		arrange func(*fixture)
	}{
		"with the chart's defaults":  {},
		"with mutual TLS and a user": {options: locked},
		"with TLS off":               {simulator.Options{TLS: simulator.TLSOff}, func(f *fixture) { f.setRPKTLS("null") }},
		"with a trust store":         {arrange: (*fixture).mountTrustStore},
		"with caEnabled false": {arrange: func(f *fixture) {
			delete(f.secrets["broker-default-cert"], "ca.crt")
			f.setRPKTLS("{ca_file: /etc/tls/certs/default/tls.crt}")
		}},
		"with an older chart's truststore_file": {arrange: func(f *fixture) { f.setRPKTLS("{truststore_file: /etc/tls/certs/default/ca.crt}") }},
		"on another admin port": {arrange: func(f *fixture) {
			f.port = 19644
			for _, pod := range f.pods {
				pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "admin", ContainerPort: 19644}}
			}
		}},
		"with settings that outrank the chart": {locked, func(f *fixture) {
			f.secrets = map[string]map[string][]byte{"ca": f.secrets["broker-default-cert"], "client": f.secrets["broker-default-client-cert"]}
			f.configureLogin(simulator.Superuser, f.Password())
			f.port, f.settings[0].Port = 19644, 19644
			f.settings[0].TLS = &system.TLSSettings{CASecret: "ca", ClientSecret: "client"}
		}},
		"with settings and no chart": {arrange: func(f *fixture) {
			for _, pod := range f.pods {
				pod.Labels, pod.Spec = map[string]string{"app": "log"}, corev1.PodSpec{}
			}
			f.configure(system.Settings{Selector: "app=log", TLS: &system.TLSSettings{CASecret: "broker-default-cert", ServerName: "broker.streaming.svc"}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, c.options)
			if c.arrange != nil {
				c.arrange(f)
			}
			state, err := f.connect().Observe(t.Context())
			require.NoError(t, err)
			assert.Len(t, state.Brokers, 3)
		})
	}
}

func TestAFailedLoginIsExplainedWithoutLeakingASecret(t *testing.T) {
	const wrong = "not-the-password"
	for name, c := range map[string]struct {
		arrange func(*fixture)
		says    []string
	}{
		"a wrong password": {func(f *fixture) { f.configureLogin(simulator.Superuser, wrong) }, []string{"401", "configuration"}},
		"no superuser":     {func(f *fixture) { f.configureLogin(simulator.OrdinaryUser, f.Password()) }, []string{"403", "superuser", "configuration"}},
		"no password":      {func(f *fixture) { f.configureLogin(simulator.Superuser, "") }, []string{"password", "streaming/login"}},
		"a missing Secret": {func(f *fixture) { delete(f.secrets, "broker-bootstrap-user") }, []string{"broker-bootstrap-user"}},
		"another authority": {func(f *fixture) {
			f.configure(system.Settings{TLS: &system.TLSSettings{CASecret: "broker-external-cert"}})
		}, []string{"broker-0", "unknown authority"}},
		"a certificate from no Secret": {func(f *fixture) { f.setRPKTLS("{ca_file: /vault/ca.crt}") }, []string{"/vault/ca.crt", "set tls"}},
		"a damaged redpanda.yaml":      {func(f *fixture) { f.setRPKTLS("*" + wrong) }, []string{"redpanda.yaml"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{RequireAuth: true})
			c.arrange(f)
			cluster, err := f.tryConnect()
			if err == nil {
				_, err = cluster.Observe(t.Context())
			}
			for _, words := range c.says {
				require.ErrorContains(t, err, words)
			}
			header := base64.StdEncoding.EncodeToString([]byte(simulator.Superuser + ":" + wrong))
			for _, secret := range []string{wrong, f.Password(), strings.TrimRight(header, "="), "PRIVATE KEY"} {
				assert.NotContains(t, err.Error(), secret)
			}
		})
	}
}
