package redpanda

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/image/imagetest"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/loopback"
)

func TestAPodStartsOnlyIfTheConfiguratorHasItsAddresses(t *testing.T) {
	network, err := loopback.Reserve()
	require.NoError(t, err)
	defer network.Release()
	const kafka, proxy = "ADVERTISED_KAFKA_ADDRESSES", "ADVERTISED_HTTP_ADDRESSES"
	for name, c := range map[string]struct {
		ordinal  int
		extended []string
		failure  string
	}{
		"a pod within the replica count":           {ordinal: 2},
		"an extra pod":                             {ordinal: 3, failure: "has no port"},
		"an extra pod with an entry in one array":  {ordinal: 3, extended: []string{kafka}, failure: "advertised_pandaproxy_api has no port"},
		"an extra pod with entries in both arrays": {ordinal: 3, extended: []string{kafka, proxy}},
	} {
		t.Run(name, func(t *testing.T) {
			sim, err := New(Options{LoadBalancerDomain: "example.com"})
			require.NoError(t, err)
			defer sim.Close()
			set, objects := sim.Chart()
			for _, object := range objects {
				if secret, ok := object.(*corev1.Secret); ok && secret.Name == "broker-configurator" {
					secret.Data["configurator.sh"] = repeatEntries(secret.Data["configurator.sh"], c.extended)
				}
			}
			pod := imagetest.NewPod(t, sim.Images(false), append(objects, set), PodName(c.ordinal))
			pod.IP = network.Host()
			pod.RunInitContainers(t)
			started, err := pod.Runtime.Start(t.Context(), pod.Sandbox)
			require.NoError(t, err)
			if c.failure != "" {
				assert.Contains(t, kubelet.ExitOf(started).Message, c.failure)
				return
			}
			f := &fixture{Simulator: sim, t: t}
			assert.Contains(t, f.call(c.ordinal, "GET /v1/node_config").body, fmt.Sprintf(
				`"advertised_kafka_api":[{"name":"internal","address":"%s","port":9093},{"name":"default","address":"%s.example.com","port":31092}]`, PodHost(pod.Pod.Name), pod.Pod.Name))
		})
	}
}

// repeatEntries extends each of the named arrays in a configurator script by repeating its first entry.
func repeatEntries(script []byte, arrays []string) []byte {
	lines := strings.Split(string(script), "\n")
	for _, array := range arrays {
		index := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, array+"+=") })
		lines = slices.Insert(lines, index, lines[index])
	}
	return []byte(strings.Join(lines, "\n"))
}

func TestRpkRefusesWhatItCannotSet(t *testing.T) {
	assert.ErrorContains(t, setValue(object{}, "redpanda.advertised_kafka_api[1]", "{}"), "out of bounds")
	assert.Error(t, setValue(object{}, "redpanda.advertised_kafka_api[0]", `{"address":"a"`))
	assert.Error(t, setValue(object{}, "redpanda.advertised_kafka_api[0]", `{"port":"high"}`))
}

func TestMetadataFallsBackToAnotherListenerIfTheNamedOneIsMissing(t *testing.T) {
	internal, named, samePort := Listener{Name: "internal", Port: 9093}, Listener{Name: "default", Port: 1}, Listener{Name: "other", Port: 31092}
	assert.Equal(t, named, advertisedListenerFor([]Listener{internal, samePort, named}, "default", 31092))
	assert.Equal(t, samePort, advertisedListenerFor([]Listener{internal, samePort}, "default", 31092))
	assert.Equal(t, internal, advertisedListenerFor([]Listener{internal}, "default", 31092))
}
