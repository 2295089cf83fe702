package redpanda

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/quorum"
)

// Conventions of the official chart.
const (
	containerName  = "redpanda"
	adminPortName  = "admin"
	adminPort      = 9644
	baseConfigFile = "/tmp/base-config/redpanda.yaml"
	dataDirectory  = "/var/lib/redpanda/data"
)

// System is Redpanda, as a quorum.System.
type System struct{}

// Name is the name under which the configuration knows it.
func (System) Name() string { return "redpanda" }

// Recognize goes by the official chart's labels. Older charts lack the broker label.
func (System) Recognize(pod *corev1.Pod) (string, bool) {
	release := pod.Labels["app.kubernetes.io/instance"]
	labelled := pod.Labels["cluster.redpanda.com/broker"] == "true" || strings.HasSuffix(pod.Labels["app.kubernetes.io/component"], "-statefulset")
	return release, release != "" && labelled && brokerContainer(pod).Name != ""
}

// Connect takes the port, TLS and login from the settings, or else from what the chart gives a broker's own rpk.
func (System) Connect(ctx context.Context, site quorum.Site) (quorum.Cluster, error) {
	pods, err := site.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	chart := chartPod{site: site, pod: &pods[0], container: brokerContainer(&pods[0])}
	rpk, err := chart.rpkSettings(ctx)
	if err != nil {
		return nil, err
	}
	door := entrance{port: cmp.Or(site.Settings.Port, chart.adminPort()), domain: rpk.domain()}
	if door.tls, err = site.ConfiguredTLS(ctx); err == nil && door.tls == nil {
		door.tls, err = chart.tls(ctx, rpk)
	}
	if err != nil {
		return nil, err
	}
	if door.login, err = site.ConfiguredLogin(ctx); err == nil && door.login == nil {
		door.login, err = chart.login(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &cluster{site: site, admin: newAdmin(site, door)}, nil
}

func brokerContainer(pod *corev1.Pod) corev1.Container {
	if i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == containerName }); i >= 0 {
		return pod.Spec.Containers[i]
	}
	return corev1.Container{}
}

// chartPod reads a broker pod's files and environment from the objects behind them.
// That finds the Secrets under whatever names a release gives them.
type chartPod struct {
	site      quorum.Site
	pod       *corev1.Pod
	container corev1.Container
}

// rpkSettings is the rpk.admin_api section of redpanda.yaml.
type rpkSettings struct {
	Addresses []string `json:"addresses"`
	TLS       *struct {
		CAFile         string `json:"ca_file"`
		TruststoreFile string `json:"truststore_file"` // the older name of ca_file
		CertFile       string `json:"cert_file"`
		KeyFile        string `json:"key_file"`
	} `json:"tls"`
}

// domain is what follows a pod's name in its DNS name, or "" if the settings do not say.
func (r rpkSettings) domain() string {
	if len(r.Addresses) == 0 {
		return ""
	}
	host, _, _ := strings.Cut(r.Addresses[0], ":")
	_, domain, _ := strings.Cut(strings.TrimSuffix(host, "."), ".")
	if !strings.Contains(domain, ".svc") {
		return ""
	}
	return domain
}

func (c chartPod) adminPort() int {
	for _, port := range c.container.Ports {
		if port.Name == adminPortName {
			return int(port.ContainerPort)
		}
	}
	return adminPort
}

func (c chartPod) rpkSettings(ctx context.Context) (rpkSettings, error) {
	var config struct {
		RPK struct {
			AdminAPI rpkSettings `json:"admin_api"`
		} `json:"rpk"`
	}
	if _, _, mounted := c.mountOf(baseConfigFile); !mounted {
		return rpkSettings{}, nil
	}
	content, err := c.file(ctx, baseConfigFile)
	if err != nil {
		return rpkSettings{}, err
	}
	if yaml.Unmarshal(content, &config) != nil {
		// The parser's message could quote a password from the file.
		return rpkSettings{}, fmt.Errorf("%s of pod %s is not the YAML that the chart writes", baseConfigFile, c.pod.Name)
	}
	return config.RPK.AdminAPI, nil
}

func (c chartPod) tls(ctx context.Context, rpk rpkSettings) (*tls.Config, error) {
	if rpk.TLS == nil {
		return nil, nil
	}
	var pems [3][]byte
	for i, name := range []string{cmp.Or(rpk.TLS.CAFile, rpk.TLS.TruststoreFile), rpk.TLS.CertFile, rpk.TLS.KeyFile} {
		if name == "" {
			continue
		}
		var err error
		if pems[i], err = c.file(ctx, name); err != nil {
			return nil, err
		}
	}
	return quorum.NewTLS(pems[0], pems[1], pems[2])
}

// login is the bootstrap user, whom the chart creates when SASL is on.
func (c chartPod) login(ctx context.Context) (*quorum.Login, error) {
	user, err := c.env(ctx, "RPK_USER")
	if err != nil || user == "" {
		return nil, err
	}
	password, err := c.env(ctx, "RPK_PASS")
	return &quorum.Login{User: user, Password: password}, err
}

func (c chartPod) env(ctx context.Context, name string) (string, error) {
	for _, variable := range c.container.Env {
		if variable.Name != name {
			continue
		}
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			value, err := c.site.SecretValue(ctx, from.SecretKeyRef.Name, from.SecretKeyRef.Key)
			return string(value), err
		}
		return variable.Value, nil
	}
	return "", nil
}

// mountOf finds the volume that holds a file, and the file's path inside it.
func (c chartPod) mountOf(file string) (volume corev1.Volume, inside string, ok bool) {
	for _, mount := range c.container.VolumeMounts {
		rest, under := strings.CutPrefix(file, path.Clean(mount.MountPath)+"/")
		i := slices.IndexFunc(c.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if under && i >= 0 && (!ok || len(rest) < len(inside)) {
			volume, inside, ok = c.pod.Spec.Volumes[i], rest, true
		}
	}
	return volume, inside, ok
}

func (c chartPod) file(ctx context.Context, name string) ([]byte, error) {
	volume, inside, _ := c.mountOf(name)
	for _, source := range projections(volume) {
		if secret := source.Secret; secret != nil {
			if key, ok := keyAt(secret.Items, inside); ok {
				return c.site.SecretValue(ctx, secret.Name, key)
			}
		}
		if configMap := source.ConfigMap; configMap != nil {
			if key, ok := keyAt(configMap.Items, inside); ok {
				data, err := c.site.Kube.ConfigMap(ctx, c.pod.Namespace, configMap.Name)
				if err == nil && data[key] == "" {
					err = fmt.Errorf("key %s is missing from ConfigMap %s/%s", key, c.pod.Namespace, configMap.Name)
				}
				return []byte(data[key]), err
			}
		}
	}
	return nil, fmt.Errorf("%s of pod %s comes from no Secret or ConfigMap; set tls for this cluster in the configuration", name, c.pod.Name)
}

// projections gives the three kinds of file volume one shape.
func projections(volume corev1.Volume) []corev1.VolumeProjection {
	switch {
	case volume.Secret != nil:
		name := corev1.LocalObjectReference{Name: volume.Secret.SecretName}
		return []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: name, Items: volume.Secret.Items}}}
	case volume.ConfigMap != nil:
		return []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: volume.ConfigMap.LocalObjectReference, Items: volume.ConfigMap.Items}}}
	case volume.Projected != nil:
		return volume.Projected.Sources
	}
	return nil
}

func keyAt(items []corev1.KeyToPath, file string) (string, bool) {
	if i := slices.IndexFunc(items, func(item corev1.KeyToPath) bool { return item.Path == file }); i >= 0 {
		return items[i].Key, true
	}
	return file, len(items) == 0
}
