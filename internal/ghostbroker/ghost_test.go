package ghostbroker_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/upgrade"
)

// clusterWithGhost returns a Redpanda cluster whose pod broker-0 was broker 10, lost its disk, and is now broker 13.
func clusterWithGhost() *plantest.World {
	w := plantest.ThreeBrokers()
	w.UseRedpandaRules()
	for i, b := range w.Cluster.State.Brokers {
		w.Cluster.State.Brokers[i].Host = b.Pod + ".broker.streaming.svc.cluster.local."
	}
	w.Cluster.State.Unhealthy = []string{"brokers [10] are down"}
	wipeAndRejoinAs(w, 13)
	return w
}

// wipeAndRejoinAs brings broker-0 back under a new id, and leaves its old id registered at the same address.
func wipeAndRejoinAs(w *plantest.World, id int32) {
	previous := w.Cluster.State.Brokers[0]
	previous.Alive, previous.Disk = false, nil
	w.Cluster.State.Brokers = append(w.Cluster.State.Brokers, previous)
	w.SetFirstBrokerID(id)
}

func brokerWithID(w *plantest.World, id int32) *observed.Broker {
	return &w.Cluster.State.Brokers[slices.IndexFunc(w.Cluster.State.Brokers, func(b observed.Broker) bool { return b.ID == id })]
}

// asKafka makes the cluster report its dead brokers as Kafka does, with their addresses only in Fenced.
func asKafka(w *plantest.World) {
	state := &w.Cluster.State
	state.SystemRules = kafka.Rules{}
	for i, b := range state.Brokers {
		if !b.Alive {
			state.Fenced, state.Brokers[i] = append(state.Fenced, b), observed.Broker{ID: b.ID}
		}
	}
}

func TestGhostIsProvenByItsSuccessor(t *testing.T) {
	for name, arrange := range map[string]func(*plantest.World){
		"Redpanda":               func(*plantest.World) {},
		"Kafka":                  asKafka,
		"without a trailing dot": func(w *plantest.World) { brokerWithID(w, 10).Host = "broker-0.broker.streaming.svc.cluster.local" },
		"in maintenance":         func(w *plantest.World) { brokerWithID(w, 10).InMaintenance = true },
	} {
		t.Run(name, func(t *testing.T) {
			w := clusterWithGhost()
			arrange(w)
			assert.Equal(t, []upgrade.Ghost{{
				Cluster: "streaming/broker", ID: 10, Pod: "broker-0", Replicas: 1, Successor: new(int32(13)),
				Why: "pod broker-0 has its address and answers as broker 13, which cluster broker-id lists there as live",
			}}, ghostbroker.Find(w.Snapshot, w.Cluster))
			assert.Contains(t, health.ClusterBlockers(w.Snapshot, w.Cluster)[0].Fix, "decant ghosts --remove")
		})
	}
}

func TestBrokerThatIsOnlyDownIsNotAProvenGhost(t *testing.T) {
	for why, arrange := range map[string]func(*plantest.World){
		"pod broker-0 is not running": func(w *plantest.World) { delete(w.Cluster.Identities, "broker-0") },
		"pod broker-0 is stopping":    func(w *plantest.World) { w.PodNamed("broker-0").DeletionTimestamp = new(metav1.Now()) },
		"does not report its broker id (timeout)": func(w *plantest.World) {
			w.Cluster.Identities["broker-0"] = observed.IdentityResult{Err: errors.New("timeout")}
		},
		"belongs to cluster other":           func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.ClusterID = "other" }) },
		"pod broker-0 still answers as":      func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.BrokerID = 10 }) },
		"as broker 14, which the cluster":    func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.BrokerID = 14 }) },
		"as broker 11, which the cluster":    func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.BrokerID = 11 }) },
		"as broker 13, which the cluster":    func(w *plantest.World) { brokerWithID(w, 13).Alive = false },
		"no pod has this broker's address":   func(w *plantest.World) { brokerWithID(w, 10).Pod = "" },
		"does not say at which address":      func(w *plantest.World) { asKafka(w); w.Cluster.State.Fenced = nil },
		"IP address does not identify a pod": func(w *plantest.World) { brokerWithID(w, 10).Host, brokerWithID(w, 13).Host = "10.0.0.7", "10.0.0.7" },
		"this broker ran at broker-0.west":   func(w *plantest.World) { brokerWithID(w, 10).Host = "broker-0.west" },
		"its old process may be running":     func(w *plantest.World) { brokerWithID(w, 10).Alive = true },
		"pod broker-1 still answers as": func(w *plantest.World) {
			w.Cluster.Identities["broker-1"] = observed.IdentityResult{Identity: observed.Identity{ClusterID: "broker-id", BrokerID: 10}}
		},
	} {
		t.Run(why, func(t *testing.T) {
			w := clusterWithGhost()
			arrange(w)
			ghosts := ghostbroker.Find(w.Snapshot, w.Cluster)
			require.NotEmpty(t, ghosts)
			assert.Equal(t, int32(10), ghosts[0].ID)
			assert.Contains(t, ghosts[0].Why, why)
			assert.False(t, slices.ContainsFunc(ghosts, upgrade.Ghost.Proven))
		})
	}
}

func TestClusterWithoutGhostsGetsNoGhostAdvice(t *testing.T) {
	w := plantest.ThreeBrokers()
	assert.Empty(t, ghostbroker.Find(w.Snapshot, w.Cluster))
	brokerWithID(w, 11).Alive = false
	assert.NotContains(t, health.ClusterBlockers(w.Snapshot, w.Cluster)[0].Fix, "ghost")
}

func TestBlockersOfAProvenGhostsRemoval(t *testing.T) {
	down := upgrade.ReasonBrokersDown
	for name, snapshot := range map[string]plantest.Case{
		"a real broker is down": {Arrange: func(w *plantest.World) {
			asKafka(w)
			w.Cluster.State.Brokers = append(w.Cluster.State.Brokers, observed.Broker{ID: 14})
		}, WantReason: down, WantText: "broker 14 is down"},
		"an empty id was scaled away long ago": {Arrange: func(w *plantest.World) {
			asKafka(w)
			w.Cluster.State.Fenced = append(w.Cluster.State.Fenced, observed.Broker{ID: 14, Host: "broker-4"})
		}, WantReason: "", WantText: ""},
		"another pod does not answer": {Arrange: func(w *plantest.World) {
			w.Cluster.Identities["broker-2"] = observed.IdentityResult{Err: errors.New("timeout")}
		}, WantReason: down, WantText: "pod broker-2 does not report"},
		"a pod that may have its disk is missing": {Arrange: func(w *plantest.World) { *w.FirstStatefulSet().Spec.Replicas = 4 }, WantReason: down, WantText: "has 3 of its 4 pods"},
		"it is a voter": {Arrange: func(w *plantest.World) { w.Cluster.State.Voters = []model.Voter{{ID: 10}} }, WantReason: upgrade.ReasonVoter, WantText: "still a voter"},
		"its replicas have no target broker": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Partitions = []observed.Partition{plantest.Partition("wide", 1, 10, 11, 12, 13)}
		}, WantReason: upgrade.ReasonReplicationFactor, WantText: "wide"},
		"two ghosts at one address":      {Arrange: func(w *plantest.World) { wipeAndRejoinAs(w, 14) }, WantReason: "", WantText: ""},
		"as many ghosts as live brokers": {Arrange: func(w *plantest.World) { wipeAndRejoinAs(w, 14); wipeAndRejoinAs(w, 15) }, WantReason: upgrade.ReasonOutage, WantText: "3 of its 6 members"},
	} {
		t.Run(name, func(t *testing.T) {
			w := clusterWithGhost()
			snapshot.Arrange(w)
			ghost := ghostbroker.Find(w.Snapshot, w.Cluster)[0]
			require.True(t, ghost.Proven())
			snapshot.Check(t, ghost.Blockers)
		})
	}
}

func TestCopyBlockers(t *testing.T) {
	w := clusterWithGhost()
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{ObjectMeta: plantest.ObjectMeta("", "pv-old"), Spec: corev1.PersistentVolumeSpec{
		ClaimRef: &corev1.ObjectReference{Namespace: plantest.Namespace, Name: "datadir-broker-0", UID: "earlier"},
	}})
	ghost := ghostbroker.Find(w.Snapshot, w.Cluster)[0]
	assert.Equal(t, []string{"pv-old"}, ghost.Volumes)
	blockersFor := func(brokerDown bool, inSync ...int32) []upgrade.Blocker {
		return ghostbroker.CopyBlockers(w.Cluster.State, ghost, observed.Copies{BrokerDown: brokerDown, Partitions: []observed.Copy{{PartitionID: observed.PartitionID{Topic: "orders", Index: 4}, InSync: inSync, Needed: 2}}})
	}
	assert.Empty(t, blockersFor(true, 11, 12))
	plantest.Case{WantReason: upgrade.ReasonIdentity, WantText: "old process"}.Check(t, blockersFor(false, 11, 12))
	plantest.Case{WantReason: upgrade.ReasonOutage, WantText: "orders/4"}.Check(t, blockersFor(true, 11))
	plantest.Case{WantReason: upgrade.ReasonOnlyCopy, WantText: "orders/4"}.Check(t, blockersFor(true))
	assert.Contains(t, blockersFor(true)[0].Fix, "pv-old")

	asKafka(w)
	assert.Empty(t, blockersFor(true, 11), "the move is what repairs a partition that is below its minimum")
	plantest.Case{WantReason: upgrade.ReasonOnlyCopy, WantText: "orders/4"}.Check(t, blockersFor(true))
}

func TestGhostOfUnknownRackMovesItsReplicasToItsSuccessor(t *testing.T) {
	cluster := observed.Cluster{
		Brokers:    []observed.Broker{{ID: 10}, plantest.Broker(11, "a", 900), plantest.Broker(12, "b", 900), plantest.Broker(13, "a", 900)},
		Partitions: []observed.Partition{plantest.Partition("orders", 1, 10, 11, 12)},
	}
	moves, unmovable := placement.PlanEvacuation(cluster, ghostbroker.Evacuation(upgrade.Ghost{ID: 10, Successor: new(int32(13))}), 0)
	require.False(t, unmovable.Any())
	assert.Equal(t, []int32{13, 11, 12}, moves[0].To)
}

func TestChooseGhosts(t *testing.T) {
	cluster, successor := plantest.ThreeBrokers().Cluster, new(int32(9))
	blocked := upgrade.Ghost{ID: 1, Successor: successor, Blockers: []upgrade.Blocker{{}}}
	free := upgrade.Ghost{ID: 2, Successor: successor}
	ghosts := []upgrade.Ghost{blocked, free, {ID: 3, Why: "its pod is away"}}

	chosen, notes, err := ghostbroker.Choose(cluster, ghosts, nil)
	require.NoError(t, err)
	assert.Equal(t, []upgrade.Ghost{blocked, free}, chosen)
	assert.Equal(t, []string{"Broker 3 stays, because it is not proven to be a ghost: its pod is away."}, notes)

	chosen, _, err = ghostbroker.Choose(cluster, ghosts, []int32{2})
	require.NoError(t, err)
	assert.Equal(t, []upgrade.Ghost{free}, chosen)
	_, _, err = ghostbroker.Choose(cluster, ghosts, []int32{2, 3})
	assert.ErrorContains(t, err, "its pod is away")
	_, _, err = ghostbroker.Choose(cluster, ghosts, []int32{11})
	assert.ErrorContains(t, err, "broker 11 is not a ghost")
}
