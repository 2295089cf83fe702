package plan

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// haunted is a Redpanda cluster whose pod broker-0 was broker 10, lost its disk, and is now broker 13.
func haunted() *world {
	w := threeBrokers()
	w.asRedpanda()
	for i, b := range w.found.State.Brokers {
		w.found.State.Brokers[i].Host = b.Pod + ".broker.streaming.svc.cluster.local."
	}
	w.found.State.Unhealthy = []string{"brokers [10] are down"}
	w.wipeAs(13)
	return w
}

// wipeAs has broker-0 come back as another member, and leaves the one that it was at its address.
func (w *world) wipeAs(id int32) {
	was := w.found.State.Brokers[0]
	was.Alive, was.Disk = false, nil
	w.found.State.Brokers = append(w.found.State.Brokers, was)
	w.renumber(id)
}

func (w *world) member(id int32) *Broker {
	return &w.found.State.Brokers[slices.IndexFunc(w.found.State.Brokers, func(b Broker) bool { return b.ID == id })]
}

// asKafka moves the addresses of the dead to where Kafka has them.
func (w *world) asKafka() {
	state := &w.found.State
	state.KeepsEmptyMembers, state.ListsLagging, state.BrokersVote = true, true, false
	for i, b := range state.Brokers {
		if !b.Alive {
			state.Fenced, state.Brokers[i] = append(state.Fenced, b), Broker{ID: b.ID}
		}
	}
}

func TestGhostIsProvenByItsSuccessor(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"Redpanda":           func(*world) {},
		"Kafka":              (*world).asKafka,
		"without a last dot": func(w *world) { w.member(10).Host = "broker-0.broker.streaming.svc.cluster.local" },
		"in maintenance":     func(w *world) { w.member(10).InMaintenance = true },
	} {
		t.Run(name, func(t *testing.T) {
			w := haunted()
			arrange(w)
			assert.Equal(t, []upgrade.Ghost{{
				Cluster: "streaming/broker", ID: 10, Pod: "broker-0", Replicas: 1, Successor: new(int32(13)),
				Why: "pod broker-0 has its address and answers as broker 13, which cluster broker-id lists there as live",
			}}, w.Ghosts(w.found))
			assert.Contains(t, w.Health(w.found)[0].Fix, "decant ghosts --remove")
		})
	}
}

func TestAMemberThatIsMerelyDownIsUnproven(t *testing.T) {
	for why, arrange := range map[string]func(*world){
		"pod broker-0 is not running":       func(w *world) { delete(w.found.Answers, "broker-0") },
		"pod broker-0 is stopping":          func(w *world) { w.pod("broker-0").DeletionTimestamp = new(metav1.Now()) },
		"does not say who it is (timeout)":  func(w *world) { w.found.Answers["broker-0"] = Answer{Err: errors.New("timeout")} },
		"belongs to cluster other":          func(w *world) { w.answer(func(i *Identity) { i.ClusterID = "other" }) },
		"pod broker-0 still answers as":     func(w *world) { w.answer(func(i *Identity) { i.BrokerID = 10 }) },
		"as broker 14, which the cluster":   func(w *world) { w.answer(func(i *Identity) { i.BrokerID = 14 }) },
		"as broker 11, which the cluster":   func(w *world) { w.answer(func(i *Identity) { i.BrokerID = 11 }) },
		"as broker 13, which the cluster":   func(w *world) { w.member(13).Alive = false },
		"no pod has its address":            func(w *world) { w.member(10).Pod = "" },
		"does not say at which address":     func(w *world) { w.asKafka(); w.found.State.Fenced = nil },
		"IP address passes from pod to pod": func(w *world) { w.member(10).Host, w.member(13).Host = "10.0.0.7", "10.0.0.7" },
		"it ran at broker-0.west":           func(w *world) { w.member(10).Host = "broker-0.west" },
		"its old process may run somewhere": func(w *world) { w.member(10).Alive = true },
		"pod broker-1 still answers as": func(w *world) {
			w.found.Answers["broker-1"] = Answer{Identity: Identity{ClusterID: "broker-id", BrokerID: 10}}
		},
	} {
		t.Run(why, func(t *testing.T) {
			w := haunted()
			arrange(w)
			ghosts := w.Ghosts(w.found)
			require.NotEmpty(t, ghosts)
			assert.Equal(t, int32(10), ghosts[0].ID)
			assert.Contains(t, ghosts[0].Why, why)
			assert.False(t, slices.ContainsFunc(ghosts, upgrade.Ghost.Proven))
		})
	}
}

func TestAHealthyOrPlainlyDownClusterGetsNoAdviceOnGhosts(t *testing.T) {
	w := threeBrokers()
	assert.Empty(t, w.Ghosts(w.found))
	w.member(11).Alive = false
	assert.NotContains(t, w.Health(w.found)[0].Fix, "ghost")
}

func TestWhatKeepsAProvenGhost(t *testing.T) {
	down := upgrade.ReasonBrokersDown
	for name, s := range map[string]situation{
		"a real broker is down": {func(w *world) {
			w.asKafka()
			w.found.State.Brokers = append(w.found.State.Brokers, Broker{ID: 14})
		}, down, "broker 14 is down"},
		"an empty id was scaled away long ago": {func(w *world) {
			w.asKafka()
			w.found.State.Fenced = append(w.found.State.Fenced, Broker{ID: 14, Host: "broker-4"})
		}, "", ""},
		"another pod does not answer":          {func(w *world) { w.found.Answers["broker-2"] = Answer{Err: errors.New("timeout")} }, down, "pod broker-2 does not say"},
		"a pod that may have its disk is away": {func(w *world) { *w.set().Spec.Replicas = 4 }, down, "has 3 of its 4 pods"},
		"it is a voter":                        {func(w *world) { w.found.State.Voters = []Voter{{ID: 10}} }, upgrade.ReasonVoter, "seat"},
		"nowhere to go": {func(w *world) {
			w.found.State.Partitions = []Partition{partition("wide", 1, 10, 11, 12, 13)}
		}, upgrade.ReasonReplicationFactor, "wide"},
		"two ghosts at one address":      {func(w *world) { w.wipeAs(14) }, "", ""},
		"as many ghosts as live brokers": {func(w *world) { w.wipeAs(14); w.wipeAs(15) }, upgrade.ReasonOutage, "3 of its 6 members"},
	} {
		t.Run(name, func(t *testing.T) {
			w := haunted()
			s.arrange(w)
			ghost := w.Ghosts(w.found)[0]
			require.True(t, ghost.Proven())
			s.check(t, ghost.Blockers)
		})
	}
}

func TestGhostCopies(t *testing.T) {
	w := haunted()
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{ObjectMeta: meta("", "pv-old"), Spec: corev1.PersistentVolumeSpec{
		ClaimRef: &corev1.ObjectReference{Namespace: namespace, Name: "datadir-broker-0", UID: "earlier"},
	}})
	ghost := w.Ghosts(w.found)[0]
	assert.Equal(t, []string{"pv-old"}, ghost.Volumes)
	judge := func(out bool, inSync ...int32) []upgrade.Blocker {
		return w.found.State.GhostCopies(ghost, Copies{Out: out, Partitions: []Copy{{PartitionID{"orders", 4}, inSync, 2}}})
	}
	assert.Empty(t, judge(true, 11, 12))
	situation{reason: upgrade.ReasonIdentity, says: "old process"}.check(t, judge(false, 11, 12))
	situation{reason: upgrade.ReasonOutage, says: "orders/4"}.check(t, judge(true, 11))
	situation{reason: upgrade.ReasonOnlyCopy, says: "orders/4"}.check(t, judge(true))
	assert.Contains(t, judge(true)[0].Fix, "pv-old")

	w.asKafka()
	assert.Empty(t, judge(true, 11), "the move is what mends a partition that is below its minimum")
	situation{reason: upgrade.ReasonOnlyCopy, says: "orders/4"}.check(t, judge(true))
}

func TestAGhostOfUnknownRackIsSucceededInItsHeirs(t *testing.T) {
	cluster := Cluster{
		Brokers:    []Broker{{ID: 10}, broker(11, "a", 900), broker(12, "b", 900), broker(13, "a", 900)},
		Partitions: []Partition{partition("orders", 1, 10, 11, 12)},
	}
	moves, shortfall := Evacuate(cluster, GhostRoute(upgrade.Ghost{ID: 10, Successor: new(int32(13))}), 0)
	require.False(t, shortfall.Any())
	assert.Equal(t, []int32{13, 11, 12}, moves[0].To)
}

func TestChooseGhosts(t *testing.T) {
	found, heir := threeBrokers().found, new(int32(9))
	blocked := upgrade.Ghost{ID: 1, Successor: heir, Blockers: []upgrade.Blocker{{}}}
	free := upgrade.Ghost{ID: 2, Successor: heir}
	ghosts := []upgrade.Ghost{blocked, free, {ID: 3, Why: "its pod is away"}}

	chosen, notes, err := found.ChooseGhosts(ghosts, nil)
	require.NoError(t, err)
	assert.Equal(t, []upgrade.Ghost{blocked, free}, chosen)
	assert.Equal(t, []string{"Broker 3 stays, as it is not proven to be a ghost: its pod is away."}, notes)

	chosen, _, err = found.ChooseGhosts(ghosts, []int32{2})
	require.NoError(t, err)
	assert.Equal(t, []upgrade.Ghost{free}, chosen)
	_, _, err = found.ChooseGhosts(ghosts, []int32{2, 3})
	assert.ErrorContains(t, err, "its pod is away")
	_, _, err = found.ChooseGhosts(ghosts, []int32{11})
	assert.ErrorContains(t, err, "broker 11 is no ghost")
}
