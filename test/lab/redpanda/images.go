package redpanda

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
)

// Images returns the fake of Redpanda's container image. If racks is true, a broker's rack is its node's zone.
func (s *Simulator) Images(racks bool) image.Fakes {
	return image.Fakes{"redpanda": {
		Files: map[string]string{image.BinDir + "/rpk": fakeRpkScript},
		Init:  runInitScript,
		Main: func(_ context.Context, bundle *image.Bundle) (kubelet.Container, error) {
			pod := Pod{Name: bundle.Pod.Name, IP: bundle.IP, DataDir: bundle.Volumes[DataVolumeName]}
			if racks {
				pod.Rack = bundle.Zone
			}
			if err := s.readListeners(bundle, &pod); err != nil {
				return bundle.FailedContainer(err), nil
			}
			broker, err := s.Start(pod)
			probe := bundle.Spec.ReadinessProbe
			return container{broker, probe != nil && probe.Exec != nil && strings.Contains(strings.Join(probe.Exec.Command, " "), HealthProbe)}, err
		},
	}}
}

// readListeners reads the Kafka listeners from the container's redpanda.yaml into pod. Like Redpanda's own validation,
// it fails if an advertised listener has no port.
func (s *Simulator) readListeners(bundle *image.Bundle, pod *Pod) error {
	var config struct {
		Redpanda struct {
			Bound      []Listener `json:"kafka_api"`
			Advertised []Listener `json:"advertised_kafka_api"`
		} `json:"redpanda"`
		Proxy struct {
			Advertised []Listener `json:"advertised_pandaproxy_api"`
		} `json:"pandaproxy"`
	}
	content, err := bundle.ReadFile(ConfigFile)
	if err == nil {
		err = yaml.Unmarshal([]byte(content), &config)
	}
	hasNoPort := func(listener Listener) bool { return listener.Port == 0 }
	advertised := map[string][]Listener{
		"advertised_kafka_api":      config.Redpanda.Advertised,
		"advertised_pandaproxy_api": config.Proxy.Advertised,
	}
	for setting, listeners := range advertised {
		if slices.ContainsFunc(listeners, hasNoPort) {
			err = cmp.Or(err, fmt.Errorf("validation errors in node config: an entry of %s has no port", setting))
		}
	}
	pod.KafkaAPI, pod.AdvertisedKafkaAPI = config.Redpanda.Bound, config.Redpanda.Advertised
	return err
}

// HealthProbe is a command for a readiness probe. A pod whose probe contains this command is ready only while its
// broker reports the whole cluster as healthy. For any other pod, the simulator imitates the readiness probe of the
// chart's sidecar.
const HealthProbe = "rpk cluster health"

// container is a simulated broker as the kubelet sees it. It never exits by itself.
type container struct {
	*Broker
	readyOnlyIfHealthy bool
}

func (c container) Done() <-chan struct{} { return nil }

func (c container) Ready(context.Context) bool {
	if c.readyOnlyIfHealthy {
		return locked(c.sim, c.process.ReportsHealthy)
	}
	return c.Broker.Ready()
}
