package inventory_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/plan/plantest"
)

func TestWhichAddressesBelongToAPod(t *testing.T) {
	pod := plantest.ThreeBrokers().PodNamed("broker-0")
	pod.Status.PodIP = "127.1.0.1"
	for host, want := range map[string]bool{
		"broker-0.broker.streaming.svc.cluster.local": true, "127.1.0.1": true, "broker-0": true,
		"broker-0.broker.other.svc.cluster.local": false, "broker-01": false, "": false,
		"broker-0.streaming.svc.cluster.local": true, "broker-0.other.svc.cluster.local": false, "broker-0.example.com": true,
	} {
		require.Equal(t, want, inventory.HasAddress(pod, host), host)
	}

	// Koperator's pods have random names.
	pod.Name = "events-0-q4x7z"
	require.False(t, inventory.HasAddress(pod, "events-0.streaming.svc.cluster.local"))
	pod.Labels = map[string]string{"kafka_cr": "events", "brokerId": "0"}
	require.True(t, inventory.HasAddress(pod, "events-0.streaming.svc.cluster.local"))
	pod.Labels, pod.Spec.Hostname = nil, "events-0"
	require.True(t, inventory.HasAddress(pod, "events-0.events-headless.streaming.svc.cluster.local"))
}
