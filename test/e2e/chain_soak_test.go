//go:build soak

package e2e

// One surge broker for three zones.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// zonesOf returns the zone of each node.
func (r *runner) zonesOf(nodes []string) []string {
	return lists.Map(nodes, func(name string) string { return r.node(name).Labels[corev1.LabelTopologyZone] })
}

// brokerZones returns the zone of each broker's node, in the order of the pods' ordinals.
func (r *runner) brokerZones() []string {
	return r.zonesOf(lists.Map(r.brokerPods(), func(pod string) string { return r.pod(pod).Spec.NodeName }))
}

func zones(racks ...int) []string { return lists.Map(racks, lab.Zone) }

// replicaRacks returns the racks that Kafka reports for each partition's replicas, in the order of the replicas.
func (k kafkaRunner) replicaRacks() map[string][]string {
	k.t.Helper()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
	rackOf, racks := map[int32]string{}, map[string][]string{}
	for _, broker := range metadata.Brokers {
		rackOf[broker.NodeID] = *broker.Rack
	}
	for name, replicas := range k.placement() {
		racks[name] = lists.Map(replicas, func(id int32) string { return rackOf[id] })
	}
	return racks
}

// newZonedKafkaRunner returns a lab of three zones. It adds a topic with one replica on each of the first three
// brokers, because a replica in the wrong rack would not show in a topic that has one in every rack.
func newZonedKafkaRunner(t *testing.T, brokers int, moveTime time.Duration) kafkaRunner {
	k := newKafkaRunner(t, lab.Options{Brokers: brokers, Racks: 3, MoveTime: moveTime})
	for id := range int32(3) {
		require.NoError(t, k.createTopic(fmt.Sprint("single-", id), id))
	}
	k.eventually("the topics", func(context.Context) bool { return len(k.placement()["single-2/0"]) == 1 })
	return k
}

func TestOneSurgeBrokerServesThreeZones(t *testing.T) {
	for brokers, finalZones := range map[int][]string{3: zones(1, 2, 0), 6: zones(0, 1, 2, 1, 2, 0)} {
		t.Run(fmt.Sprint(brokers, " brokers"), func(t *testing.T) {
			k := newZonedKafkaRunner(t, brokers, fastMove)
			racks, loads, machines := k.replicaRacks(), k.loads(), k.zonesOf(k.nodeNames())
			request := []string{"-l", "pool=old", "--provider", "lab", "--throttle", "1GiB"}
			plan := k.plan(0, request...)
			assert.Contains(t, strings.Join(plan.Notes, "\n"), "serves 3 racks")
			k.startWorker()
			k.start(request...)
			assert.Empty(t, k.awaitCleanEnd(upgrade.PhaseSucceeded).Notes)

			report := auditOf(t, k.Lab)
			t.Logf("copied %.3f times the stored bytes", float64(report.BytesMoved)/float64(report.BytesStored))
			k.requireCopied(plan, float64(brokers+1)/float64(brokers))
			assert.Equal(t, finalZones, k.brokerZones())
			assert.ElementsMatch(t, machines, k.zonesOf(k.nodeNames()))
			assert.Equal(t, racks, k.replicaRacks())
			assert.Equal(t, loads, k.loads())
			k.requirePlacement(k.placement())
		})
	}
}

// When the chain ends, broker 0 is in the second zone and is receiving broker 1's replicas.
func TestAChainThatEndsAtALinkRestoresTheZones(t *testing.T) {
	for name, end := range map[string]func(kafkaRunner){
		"abort": func(k kafkaRunner) {
			k.decant(0, "abort", id)
			k.awaitCleanEnd(upgrade.PhaseAborted)
			assert.ElementsMatch(k.t, zones(0, 1, 2), k.zonesOf(k.nodeNames()))
		},
		"cleanup": func(k kafkaRunner) {
			k.terminate("old-1")
			k.decant(0, "cleanup", id, "--yes")
			assert.Empty(k.t, k.leftovers())
			k.requireCleanAudit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			k := newZonedKafkaRunner(t, 3, 15*time.Second)
			placement, disk := k.placement(), k.diskUID("broker-1")
			k.startWorker()
			k.start("-l", "pool=old", "--provider", "lab")
			k.awaitState("old-0", upgrade.TaskDone)
			k.eventually("a replica on broker 0", func(context.Context) bool {
				return slices.Contains(slices.Concat(slices.Collect(maps.Values(k.placement()))...), 0)
			})
			k.decant(0, "pause", id) // the move may finish, but broker 1 keeps its disk
			require.Equal(t, zones(1, 1, 2, 0), k.brokerZones())

			end(k)
			assert.Equal(t, zones(0, 1, 2), k.brokerZones())
			assert.Equal(t, disk, k.diskUID("broker-1"))
			k.requirePlacement(placement)
		})
	}
}

// The real scheduler enforces the constraint, which allows each zone only one broker more than any other zone.
func TestAChainKeepsWithinAZoneSpreadConstraint(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Racks: 3})
	selector := r.shell("kubectl -n streaming get statefulset broker -o jsonpath={.spec.selector}")
	r.shell(patchTemplate(`{"op":"add","path":"/spec/template/spec/topologySpreadConstraints","value":[` +
		`{"maxSkew":1,"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"DoNotSchedule","labelSelector":` + selector + `}]}`))
	r.startWorker()
	r.start("-l", "pool=old", "--provider", "lab")
	assert.Empty(t, r.awaitCleanEnd(upgrade.PhaseSucceeded).Notes)
	assert.Equal(t, zones(1, 2, 0), r.brokerZones())
	assert.ElementsMatch(t, zones(0, 1, 2), r.zonesOf(r.nodeNames()))
}
