package vectorized

import (
	"context"
	"maps"
	"os"

	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/redpanda"
)

// AddOperatorImage adds the fake of the operator's image to images, and returns images. The fake runs as a broker's
// init container, and derives the broker's advertised address from the pod's name. A pod that is added by scaling up
// therefore gets a valid address too.
func AddOperatorImage(images image.Fakes) image.Fakes {
	images["redpanda-operator"] = image.Fake{Init: func(_ context.Context, bundle *image.Bundle) (kubelet.Container, error) {
		if err := configure(bundle); err != nil {
			return bundle.FailedContainer(err), nil
		}
		return kubelet.Completed, nil
	}}
	return images
}

func configure(bundle *image.Bundle) error {
	var config struct {
		Redpanda map[string]any `json:"redpanda"`
	}
	source, err := bundle.ReadFile(bundle.Env["CONFIG_SOURCE_DIR"] + "/redpanda.yaml")
	if err == nil {
		err = yaml.Unmarshal([]byte(source), &config)
	}
	if err != nil {
		return err
	}
	node := map[string]any{
		"advertised_kafka_api": []redpanda.Listener{{Name: "kafka", Address: bundle.Pod.Name + "." + bundle.Env["SERVICE_FQDN"], Port: kafkaPort}},
	}
	maps.Copy(node, config.Redpanda)
	return os.WriteFile(bundle.HostPath(bundle.Env["CONFIG_DESTINATION"]), []byte(redpanda.ToYAML(map[string]any{"redpanda": node})), 0o600)
}
