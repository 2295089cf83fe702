package bitnami

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/image/imagetest"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/kubelet"
)

// start runs a pod's init containers and entry point, and returns the settings and format arguments for Kafka. meta is
// the content of the disk's meta.properties, or "" for an empty disk.
func start(t *testing.T, values Values, name, meta string) (settings map[string]string, format string) {
	t.Helper()
	var server kafka.Server
	images := Images(nil)
	images["kafka"] = image.Fake{Files: images["kafka"].Files, Main: func(_ context.Context, bundle *image.Bundle) (_ kubelet.Container, err error) {
		server, err = runEntryPoint(bundle)
		return nil, err
	}}
	pod := imagetest.NewPod(t, images, New(values).Objects(), name)
	if data := filepath.Join(pod.Volumes["data"], "data"); meta != "" {
		require.NoError(t, os.Mkdir(data, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(data, "meta.properties"), []byte(meta), 0o600))
	}
	pod.RunInitContainers(t)
	_, err := pod.Runtime.Start(t.Context(), pod.Sandbox)
	require.NoError(t, err)
	assert.NotContains(t, server.Properties, "placeholder")
	return kafka.ParseProperties(server.Properties), strings.Join(server.Format, " ")
}

func TestAnEmptyControllerIsFormattedAsAnInitialVoter(t *testing.T) {
	settings, format := start(t, Values{Controllers: 3}, "kafka-controller-1", "")
	assert.Equal(t, "1", settings["node.id"])
	assert.Regexp(t, `--initial-controllers=0@\S+,1@kafka-controller-1\.kafka-controller-headless\.streaming\.svc\.cluster\.local:9093:\w{22},2@[^,]+$`, format)
	assert.Contains(t, format, "--add-scram SCRAM-SHA-512=[name=user1,")
}

func TestAnExtraControllerPodHasBothRolesAndIsNotAVoter(t *testing.T) {
	settings, format := start(t, Values{Controllers: 3}, "kafka-controller-3", "")
	assert.Equal(t, "controller,broker", settings["process.roles"])
	assert.NotContains(t, format, "3@")
}

func TestABrokersIDIsItsOrdinalPlusTheMinimumUnlessItsDiskHasOne(t *testing.T) {
	values := Values{Controllers: 3, Brokers: 3}
	settings, format := start(t, values, "kafka-broker-3", "")
	assert.Equal(t, "103", settings["node.id"])
	assert.Contains(t, settings["advertised.listeners"], "CLIENT://kafka-broker-3.kafka-broker-headless.streaming.svc.cluster.local:9092")
	assert.NotContains(t, format, "controllers")

	settings, _ = start(t, values, "kafka-broker-3", "version=1\nnode.id=7\n")
	assert.Equal(t, "7", settings["node.id"])
}
