package redpanda

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// mountedFiles returns what the redpanda container would find in its Secret
// and ConfigMap volumes, by path.
func mountedFiles(sim *Simulator) map[string][]byte {
	set, objects := sim.Chart()
	folders := map[string]string{}
	for _, mount := range set.Spec.Template.Spec.Containers[0].VolumeMounts {
		folders[mount.Name] = mount.MountPath
	}
	files := map[string][]byte{}
	for _, volume := range set.Spec.Template.Spec.Volumes {
		for _, o := range objects {
			if secret, ok := o.(*corev1.Secret); ok && volume.Secret != nil && volume.Secret.SecretName == secret.Name {
				for key, content := range secret.Data {
					files[path.Join(folders[volume.Name], key)] = content
				}
			}
			if config, ok := o.(*corev1.ConfigMap); ok && volume.ConfigMap != nil && volume.ConfigMap.Name == config.Name {
				for key, content := range config.Data {
					files[path.Join(folders[volume.Name], key)] = []byte(content)
				}
			}
		}
	}
	return files
}

func TestChartContainsWhatAClientNeedsForMutualTLS(t *testing.T) {
	f := newFixture(t, Options{TLS: TLSMutual})
	files := mountedFiles(f.Simulator)
	var config struct {
		RPK struct {
			Admin struct {
				TLS map[string]string `json:"tls"`
			} `json:"admin_api"`
		} `json:"rpk"`
	}
	require.NoError(t, yaml.Unmarshal(files["/tmp/base-config/redpanda.yaml"], &config))
	paths := config.RPK.Admin.TLS
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(files[paths["ca_file"]]))
	pair, err := tls.X509KeyPair(files[paths["cert_file"]], files[paths["key_file"]])
	require.NoError(t, err)

	connect := func(config *tls.Config) error {
		client := f.Client()
		client.Transport.(*http.Transport).TLSClientConfig = config
		_, err := send(client, f.request(0, "GET /v1/status/ready"))
		return err
	}
	own := []tls.Certificate{pair}
	assert.NoError(t, connect(&tls.Config{RootCAs: roots, Certificates: own}))
	assert.Error(t, connect(&tls.Config{RootCAs: roots}), "no client certificate")
	assert.ErrorContains(t, connect(&tls.Config{RootCAs: roots, Certificates: own, ServerName: f.running[0].pod.IP}), "IP SANs")
}

func TestChartFollowsTheStorageOptions(t *testing.T) {
	pvcs := func(options Options) (names []string) {
		for _, pvc := range options.withDefaults().statefulSet().Spec.VolumeClaimTemplates {
			names = append(names, pvc.Name+" of "+*pvc.Spec.StorageClassName)
		}
		return names
	}
	assert.Equal(t, []string{"datadir of local", "tiered-storage-dir of local"}, pvcs(Options{StorageClass: "local", TieredCachePVC: true}))
	assert.Empty(t, pvcs(Options{DataVolume: DataOnEmptyDir}))
	assert.Empty(t, pvcs(Options{DataVolume: DataOnHostPath}))
}
