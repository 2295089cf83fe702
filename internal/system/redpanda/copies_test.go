package redpanda_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

var oneOrdersPartition = []simulator.Topic{{Name: "orders", PartitionBytes: 1 << 20}}

func (f *fixture) awaitCopies(cluster system.Connection, id int32, wanted func(observed.Copies) bool) (copies observed.Copies) {
	f.t.Helper()
	f.retry(func() (err error) {
		if copies, err = cluster.InSyncCopies(f.t.Context(), id); err == nil && !wanted(copies) {
			err = fmt.Errorf("the copies are %+v", copies)
		}
		return err
	})
	return copies
}

func isBrokerDown(copies observed.Copies) bool { return copies.BrokerDown }

func ordersOn(inSync ...int32) []observed.Copy {
	return []observed.Copy{{PartitionID: observed.PartitionID{Topic: "orders"}, InSync: inSync, Needed: 2}}
}

func TestCopiesOfARunningAndThenDeadBroker(t *testing.T) {
	t.Parallel()
	for _, version := range []simulator.Version{simulator.Version24_3, simulator.Version26_2} {
		f := newFixture(t, simulator.Options{Version: version, TLS: simulator.TLSOff})
		require.NoError(t, f.CreateTopic(simulator.Topic{Name: "scratch", Partitions: 3, ReplicationFactor: 1}))
		cluster := f.connect()
		running := f.awaitCopies(cluster, 0, func(c observed.Copies) bool { return len(c.Partitions) == len(f.ReplicasOn(0)) })
		assert.False(t, running.BrokerDown)

		f.kill(0)
		dead := f.awaitCopies(cluster, 0, isBrokerDown)
		assert.Equal(t, running.Partitions, dead.Partitions)
		assert.Equal(t, "brokers [1 2] of cluster "+f.ClusterUUIDs()[0], dead.ReportedBy)
		for _, p := range dead.Partitions {
			if p.Topic == "scratch" {
				assert.Empty(t, p.InSync)
			} else {
				assert.Equal(t, observed.Copy{PartitionID: p.PartitionID, InSync: []int32{1, 2}, Needed: 2}, p)
			}
		}
		for _, topic := range []string{"scratch", "__consumer_offsets", "kafka_internal/id_allocator"} {
			assert.True(t, slices.ContainsFunc(dead.Partitions, func(p observed.Copy) bool { return p.Topic == topic }), topic)
		}
	}
}

func TestAReplicaThatIsDownOrCatchingUpIsNoCopy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Topics: oneOrdersPartition})
	cluster := f.connect()
	f.SetCatchUpTime(time.Hour)
	f.kill(2)
	assert.Equal(t, ordersOn(1), f.awaitCopies(cluster, 0, func(observed.Copies) bool { return true }).Partitions)

	var err error
	f.brokers[2], err = f.Start(f.disks[2])
	require.NoError(t, err)
	f.editPods(func() { f.pods["broker-2"].Status.Phase, f.pods["broker-2"].Status.PodIP = "Running", f.disks[2].IP })
	f.retry(func() error {
		if !f.Members()[2].Alive {
			return fmt.Errorf("the members are %+v", f.Members())
		}
		return nil
	})
	assert.Equal(t, ordersOn(1), f.awaitCopies(cluster, 0, func(observed.Copies) bool { return true }).Partitions)
	f.kill(0)
	assert.Equal(t, ordersOn(), f.awaitCopies(cluster, 0, isBrokerDown).Partitions, "a leader that has committed nothing proves no copy")

	f.kill(2)
	assert.Equal(t, ordersOn(), f.awaitCopies(cluster, 0, isBrokerDown).Partitions, "no leader")
}

func TestCopiesDuringAndAfterADecommission(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Topics: oneOrdersPartition})
	cluster := f.connect()
	f.PauseMoves()
	f.startEmpty(3)
	require.Eventually(t, func() bool { return len(f.Members()) == 4 && f.Healthy() }, waitTimeout, pollInterval)
	f.decommission(cluster, 0, system.MoveOptions{})
	f.awaitCopies(cluster, 3, func(c observed.Copies) bool { return len(c.Partitions) == 1 })

	f.kill(0)
	assert.Equal(t, ordersOn(1, 2), f.awaitCopies(cluster, 0, isBrokerDown).Partitions, "the new replica is not whole yet")

	f.ResumeMoves()
	f.awaitMovement(cluster, 0, func(m system.MoveStatus) bool { return m.Done })
	f.awaitCopies(cluster, 0, func(c observed.Copies) bool { return c.BrokerDown && len(c.Partitions) == 0 })
}

func TestCopiesRejectsIncompleteAnswers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Topics: oneOrdersPartition})
	cluster := f.connect()
	f.kill(0)
	f.awaitCopies(cluster, 0, isBrokerDown)

	const state, applied = "GET /v1/debug/partition/kafka/orders/0", "GET /v1/debug/controller_status"
	for cause, canned := range map[string]answers{
		"broker-2 lists no partition at all": {"broker-2 GET /v1/cluster/partitions": body(`[]`), "broker-2 " + applied: body(`{"last_applied_offset":999999}`)},
		"how much of the controller's log":   {"broker-2 " + applied: body(`{}`)},
		"without its name or its replicas":   {"GET /v1/cluster/partitions": body(`[{"ns":"kafka","topic":"orders","partition_id":0}]`)},
		"no list of moves":                   {"GET /v1/partitions/reconfigurations": body(`null`)},
		"incomplete Raft state":              {state: body(`{"replicas":[{"raft_state":{"node_id":1,"is_leader":true}}]}`)},
		"404 Not found":                      {state: refusal(http.StatusNotFound, "Not found")},
		"not a started, active member":       {"broker-2 GET /v1/status/ready": body(`{"status":"booting"}`)},
		"belongs to cluster other":           {"broker-2 GET /v1/cluster/uuid": body(`{"cluster_uuid":"other"}`)},
		"an empty or incomplete member list": {"broker-2 GET /v1/brokers": body(`[]`)},
		"neither as a member nor as removed": {
			"broker-2 GET /v1/brokers":                body(`[{"node_id":2,"membership_status":"active"}]`),
			"broker-2 GET /v1/brokers/0/decommission": body(`{"finished":false,"replicas_left":1}`),
		},
		"is not decommissioning": {"broker-2 GET /v1/brokers": body(`[{"node_id":2,"membership_status":"active"}]`)},
	} {
		remove := f.answer(canned)
		_, err := cluster.InSyncCopies(t.Context(), 0)
		assert.ErrorContains(t, err, cause)
		remove()
	}

	for name, canned := range map[string]answers{
		"one broker does not show it as dead": {"broker-2 GET /v1/brokers": body(`[{"node_id":0},{"node_id":2,"membership_status":"active"}]`)},
		"it answers for a replica": {state: body(
			`{"replicas":[{"raft_state":{"node_id":0,"term":1,"is_leader":false,"commit_index":1,"majority_replicated_index":1}}]}`)},
	} {
		remove := f.answer(canned)
		copies, err := cluster.InSyncCopies(t.Context(), 0)
		require.NoError(t, err, name)
		assert.False(t, copies.BrokerDown, name)
		remove()
	}
}

func TestCopiesOfALargeClusterReadOneListOverFewConnections(t *testing.T) {
	t.Parallel()
	const partitions = 600
	f := newFixture(t, simulator.Options{Brokers: 4, TLS: simulator.TLSOff, Topics: []simulator.Topic{{Name: "wide", Partitions: partitions}}})
	cluster := f.connect()
	var mutex sync.Mutex
	lists, connections := 0, map[string]bool{}
	f.Intercept(func(_ string, w http.ResponseWriter, r *http.Request, next http.Handler) {
		mutex.Lock()
		if connections[r.RemoteAddr+r.Host] = true; r.URL.Path == "/v1/cluster/partitions" {
			lists++
		}
		mutex.Unlock()
		next.ServeHTTP(w, r)
	})
	listings := f.listings.Load()

	copies, err := cluster.InSyncCopies(t.Context(), 0)

	require.NoError(t, err)
	assert.Len(t, copies.Partitions, partitions*3/4)
	assert.Equal(t, 1, lists)
	assert.Less(t, len(connections), 100, "32 reads run at once, and a dial may lose the race with a connection that comes free")
	assert.EqualValues(t, 1, f.listings.Load()-listings, "the namespace's pods are listed once")
}
