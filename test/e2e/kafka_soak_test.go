//go:build soak

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/upgrade"
)

// Between the proof and the eviction, a new topic whose only replica is on the broker receives a write.
func TestKafkaLateTopicAtTheEviction(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, MoveTime: fastMove})
	var once sync.Once
	k.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if strings.HasSuffix(request.URL.Path, "/broker-0/eviction") {
			once.Do(func() {
				assert.NoError(t, k.createTopic("last-moment", 0))
				assert.NoError(t, k.client.ProduceSync(t.Context(), &kgo.Record{Topic: "last-moment", Value: []byte("precious")}).FirstErr())
			})
		}
		apiServer.ServeHTTP(w, request)
	}).startWorker()
	k.start("--nodes", "old-0", "--provider", "lab-reboot")
	status := k.awaitPhase(upgrade.PhaseSucceeded)

	moves := slices.DeleteFunc(status.Nodes[0].Steps, func(record upgrade.StepRecord) bool { return record.Step != upgrade.StepMove })
	assert.Len(t, moves, 2)
	reader, err := k.KafkaClient(kgo.ConsumeTopics("last-moment"))
	require.NoError(t, err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	records := reader.PollRecords(ctx, 1).Records()
	require.Len(t, records, 1)
	assert.Equal(t, "precious", string(records[0].Value))

	// The topic is offline while its broker restarts. The auditor may find nothing else.
	for _, violation := range auditOf(t, k.Lab).Violations {
		assert.Equal(t, audit.BelowMinimum, violation.Rule)
		assert.Contains(t, violation.Message, "last-moment")
	}
	assert.Empty(t, k.leftovers())
}

// Every deletion of the PVC times out. The first reaches the API server after the broker has its replicas back.
func TestKafkaLateDeleteAfterAnAbort(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, MoveTime: fastMove})
	placement, disk := k.placement(), k.diskUID("broker-0")
	deliveries := make(chan func() int, 1)
	k.withShortStallAfter().throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		if !isPVCDeletion(request) {
			apiServer.ServeHTTP(w, request)
			return
		}
		select {
		case deliveries <- k.timeOutAndDelay(w, request, apiServer):
		default:
		}
	}).startWorker()
	k.start("--nodes", "old-0")
	k.awaitBlocker(upgrade.ReasonUnreachable, "persistentvolumeclaims")
	k.decant(0, "abort", id)
	assert.Equal(t, upgrade.AbortRolledBack, k.awaitCleanEnd(upgrade.PhaseAborted).Abort)
	k.requirePlacement(placement)

	assert.Equal(t, http.StatusConflict, (<-deliveries)())
	assert.Equal(t, disk, k.diskUID("broker-0"))
}

func TestKafkaAbortAfterThePVCIsDeleted(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, MoveTime: fastMove})
	placement, throttles, disk := k.placement(), k.throttles(), k.diskUID("broker-0")
	k.startWorker()
	k.start("--nodes", "old-0", "--surge", "never", "--throttle", "50MiB")
	k.awaitHandover("old-0")
	k.decant(0, "abort", id)
	assert.Equal(t, upgrade.AbortRolledForward, k.awaitCleanEnd(upgrade.PhaseAborted).Abort)
	assert.NotEqual(t, disk, k.diskUID("broker-0"))
	k.requirePlacement(placement)
	assert.Equal(t, throttles, k.throttles())
}

// The lazy strategy gives each rack its own surge broker. The spare node is in the first rack, so the second rack's surge
// broker needs a machine of its own.
func TestKafkaKeepsRacks(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Racks: 3, SpareNodes: 1, MoveTime: fastMove})
	placement := k.placement()
	assert.Contains(t, blockerOf(t, k.plan(3, "--nodes", "old-1"), upgrade.ReasonNowhereToSchedule).Message, lab.Zone(1))
	k.startWorker()
	k.start("--nodes", "old-0,old-1", "--provider", "lab", "--strategy", "lazy")
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	k.requirePlacement(placement)
	for rack, pod := range k.brokerPods() {
		assert.Equal(t, lab.Zone(rack), k.node(k.pod(pod).Spec.NodeName).Labels["topology.kubernetes.io/zone"])
	}
	assert.Len(t, k.nodeNames(), 4)
}

func TestKafkaThroughEveryListenerOnNetworkDisks(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{DataVolume: lab.NetworkPVC, SecureListeners: true, MoveTime: fastMove})
	listener := func(settings string) *runner {
		return k.withConfig(fmt.Sprintf("clusters: [{name: broker, namespace: streaming, system: kafka, %s}]", settings))
	}
	const mutual = "port: 9095, tls: {caSecret: broker-ca, clientSecret: broker-client}"
	const scram = "port: 9096, tls: {caSecret: broker-ca}, auth: "
	for _, settings := range []string{
		"port: 9094, tls: {caSecret: broker-ca}", mutual,
		scram + "{secret: broker-admin, mechanism: SCRAM-SHA-256}", scram + "{secret: broker-admin}",
	} {
		assert.Equal(t, int32(0), *listener(settings).plan(0, "--nodes", "old-0").Nodes[0].Broker.ID, settings)
	}
	k.shell("kubectl -n streaming create secret generic wrong --from-literal=username=admin --from-literal=password=hunter2")
	for settings, cause := range map[string]string{
		"port: 9094, tls: {}":        "certificate",
		scram + "{secret: wrong}":    "SASL",
		scram + "{secret: nonesuch}": "nonesuch",
	} {
		reason := upgrade.ReasonUnreachable
		if cause == "SASL" {
			reason = upgrade.ReasonRefused
		}
		message := blockerOf(t, listener(settings).plan(3, "--nodes", "old-0"), reason).Message
		assert.Contains(t, message, cause)
		assert.NotContains(t, message, "hunter2")
	}

	// The disks are on the network, so the broker only restarts, on the new machine.
	disk := k.diskUID("broker-0")
	listener(scram + "{secret: broker-admin}").startWorker()
	k.start("--nodes", "old-0", "--provider", "lab")
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, disk, k.diskUID("broker-0"))
	assert.Zero(t, auditOf(t, k.Lab).BytesMoved)
}
