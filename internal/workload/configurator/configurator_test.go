package configurator

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

const internalOnly = `SERVICE_NAME=$1
POD_ORDINAL=${SERVICE_NAME##*-}
rpk set redpanda.advertised_kafka_api[0] "${SERVICE_NAME}.inside"
`

// listOf is a listener's list in the chart's form, with an entry for each address.
func listOf(name string, addresses ...string) string {
	text := fmt.Sprintf("\nADVERTISED_%s_ADDRESSES=()\n", name)
	for _, address := range addresses {
		text += fmt.Sprintf("\nPREFIX_TEMPLATE=\"rp${POD_ORDINAL}\"\nADVERTISED_%s_ADDRESSES+=(\"{\\\"address\\\":\\\"%s\\\"}\")\n", name, address)
	}
	return text + fmt.Sprintf("\nrpk set %s \"${ADVERTISED_%[1]s_ADDRESSES[$POD_ORDINAL]}\"\n", name)
}

func threeOf(name, address string) string { return listOf(name, address, address, address) }

// run returns what the script passes to rpk in a pod.
func run(t *testing.T, script, pod string) string {
	output, err := exec.Command("bash", "-ec", `rpk() { echo "$2=$3"; }`+"\n"+script, "configurator", pod).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestASurgePodGetsWhatTheChartWouldHaveRenderedForIt(t *testing.T) {
	for _, address := range []string{"${SERVICE_NAME}", "${SERVICE_NAME}.example.com", "$PREFIX_TEMPLATE.example.com"} {
		t.Run(address, func(t *testing.T) {
			script := internalOnly + threeOf("KAFKA", address) + threeOf("KAFKA", "second."+address) + threeOf("HTTP", address)
			five := func(name, address string) string { return listOf(name, address, address, address, address, address) }
			rendered := internalOnly + five("KAFKA", address) + five("KAFKA", "second."+address) + five("HTTP", address)
			require.Contains(t, run(t, script, "broker-3"), "KAFKA=\n", "without Decant the address is empty")

			extended, err := Extend(script, 5)
			require.NoError(t, err)
			for _, pod := range []string{"broker-0", "broker-3", "broker-4"} {
				assert.Equal(t, run(t, rendered, pod), run(t, extended, pod))
			}
			again, err := Extend(extended, 5)
			require.NoError(t, err)
			assert.Equal(t, extended, again)
			assert.Equal(t, script, Restore(extended, 3))
		})
	}
}

func TestTheEntryOfASurgeBrokerThatStaysIsKept(t *testing.T) {
	script := internalOnly + threeOf("KAFKA", "${SERVICE_NAME}") + threeOf("HTTP", "${SERVICE_NAME}")
	four, err := Extend(script, 4)
	require.NoError(t, err)
	five, err := Extend(four, 5)
	require.NoError(t, err)
	assert.Equal(t, four, Restore(five, 4))
	assert.Equal(t, script, Restore(five, 1), "the chart's own entries always stay")
}

func TestAScriptThatNeedsNoEntryIsLeftAlone(t *testing.T) {
	for _, script := range []string{internalOnly, internalOnly + listOf("KAFKA", "a", "b", "c", "d")} {
		extended, err := Extend(script, 4)
		require.NoError(t, err)
		assert.Equal(t, script, extended)
	}
}

func TestNoAddressIsMadeUp(t *testing.T) {
	known := internalOnly + threeOf("KAFKA", "${SERVICE_NAME}")
	for name, c := range map[string]struct{ script, cause string }{
		"listed addresses":      {internalOnly + listOf("KAFKA", "a.example.com", "b.example.com", "c.example.com"), ErrPerBrokerAddresses.Error()},
		"one fixed address":     {internalOnly + threeOf("KAFKA", "a.example.com"), ErrPerBrokerAddresses.Error()},
		"another script":        {"echo hunter2", "does not set advertised_kafka_api"},
		"another list":          {known + `PORT=${PORTS[$POD_ORDINAL]} # hunter2`, "picks a value"},
		"a case by ordinal":     {known + `case "$POD_ORDINAL" in`, "picks a value"},
		"a list filled at once": {internalOnly + `ADVERTISED_KAFKA_ADDRESSES=(a b c)`, "line 4"},
		"a list that is unused": {known[:strings.LastIndex(known, "rpk")], "never takes"},
		"an empty list":         {internalOnly + listOf("KAFKA"), "picks a value"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Extend(c.script, 4)
			require.ErrorContains(t, err, c.cause)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestSecretOf(t *testing.T) {
	secret := func(name string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "broker-" + name}}}
	}
	pod := &corev1.PodSpec{
		Volumes: []corev1.Volume{secret("cert"), secret("configurator")},
		InitContainers: []corev1.Container{{
			VolumeMounts: []corev1.VolumeMount{{Name: "cert", MountPath: "/etc/tls"}, {Name: "configurator", MountPath: "/etc/scripts/"}},
		}},
	}
	assert.Empty(t, SecretOf(pod))
	pod.InitContainers[0].Env = []corev1.EnvVar{{Name: "CONFIGURATOR_SCRIPT", Value: "/etc/scripts/configurator.sh"}}
	assert.Equal(t, "broker-configurator", SecretOf(pod))
}
