package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBrokerIDCanDifferFromThePodOrdinal(t *testing.T) {
	f := newFixture(t, Options{IDs: map[int]int{1: 7}})
	assert.EqualValues(t, 7, f.get(1, "/v1/node_config")["node_id"])
	assert.Equal(t, true, f.get(0, "/v1/brokers/1/decommission")["finished"], "id 1 left earlier")

	f.startOnEmptyDisk(3)
	assert.Nil(t, f.get(3, "/v1/node_config")["node_id"])
	assert.Equal(t, response{status: 200}, f.call(3, "GET /v1/cluster/uuid"))
	f.advanceUntil(f.running[3].Ready)
	assert.Equal(t, []int{0, 2, 7, 8}, f.memberIDs())
}

func TestRemovedBrokerOnItsOldDiskKeepsBooting(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	f.remove(3)
	f.running[3].Kill()
	f.restart(3)
	f.advance(balancerPeriod)

	assert.Equal(t, "booting", f.get(3, "/v1/status/ready")["status"])
	assert.False(t, f.running[3].Ready())
	assert.Len(t, f.list(3, "/v1/brokers"), 4, "from stale state")
	assert.Equal(t, []int{0, 1, 2}, f.memberIDs())
}

func TestWipedBrokerLeavesAGhost(t *testing.T) {
	f := newFixture(t, Options{})
	f.running[2].Kill()
	f.startOnEmptyDisk(2)
	f.advance(balancerPeriod)

	brokers := f.list(0, "/v1/brokers")
	require.Len(t, brokers, 4)
	assert.Equal(t, false, brokers[2]["is_alive"])
	assert.Equal(t, brokers[2]["internal_rpc_address"], brokers[3]["internal_rpc_address"])
	assert.Equal(t, []any{2.0}, f.get(0, "/v1/cluster/health_overview")["nodes_down"])

	f.remove(2)
	f.advanceUntil(f.Healthy)
}

func TestBrokerIDFollowsTheDiskAndNotThePod(t *testing.T) {
	f := newFixture(t, Options{})
	f.running[1].Kill()
	f.running[2].Kill()
	f.disks[1], f.disks[2] = f.disks[2], f.disks[1]
	f.restart(1)
	f.restart(2)
	f.advanceUntil(f.Healthy)

	assert.EqualValues(t, 2, f.get(1, "/v1/node_config")["node_id"])
	assert.Equal(t, "broker-1.broker.", f.get(0, "/v1/brokers/2")["internal_rpc_address"])
}

func TestEmptyBrokerWithoutSeedsFormsANewCluster(t *testing.T) {
	f := newFixture(t, Options{})
	f.SetSeeds(Seeds{EmptyStartsCluster: true})
	assert.Equal(t, []any{}, f.get(2, "/v1/node_config")["seed_servers"])
	f.running[2].Kill()
	f.startOnEmptyDisk(2)
	f.advanceUntil(f.running[2].Ready)

	require.Len(t, f.ClusterUUIDs(), 2)
	assert.Equal(t, f.ClusterUUIDs()[1], f.get(2, "/v1/cluster/uuid")["cluster_uuid"])
	assert.EqualValues(t, 0, f.get(2, "/v1/node_config")["node_id"])
	assert.Equal(t, true, f.get(2, "/v1/cluster/health_overview")["is_healthy"])
}

func TestPodIsReadyBeforeTheBrokerHasCaughtUp(t *testing.T) {
	f := newFixture(t, Options{Version: Version26_2})
	f.SetCatchUpTime(100 * time.Second)
	f.running[2].Kill()
	f.restart(2)
	f.advance(bootTime + 20*time.Second)

	assert.True(t, f.running[2].Ready())
	assert.EqualValues(t, 0, f.get(2, "/v1/broker/post_restart_probe")["load_reclaimed_pc"])
	assert.EqualValues(t, 22, f.get(0, "/v1/cluster/health_overview")["under_replicated_count"])
	assert.JSONEq(t,
		`{"risks":{"rf1_offline":[],"full_acks_produce_unavailable":["kafka/orders/0"],"unavailable":[],"acks1_data_loss":[]}}`,
		f.call(0, "GET /v1/broker/pre_restart_probe?limit=1").body)
	f.advanceUntil(f.Healthy)
	assert.EqualValues(t, 100, f.get(2, "/v1/broker/post_restart_probe")["load_reclaimed_pc"])
}

func TestHooksEnterAndLeaveMaintenance(t *testing.T) {
	for name, c := range map[string]struct {
		options          Options
		wipe             bool
		stopped, started bool // whether id 2 is in maintenance after the stop, and after the start
	}{
		"restart":                 {stopped: true},
		"ghost":                   {wipe: true, stopped: true},
		"ghost under old hooks":   {options: Options{OldHooks: true}, wipe: true, stopped: true, started: true},
		"authentication required": {options: Options{RequireAuth: true}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.options)
			f.advanceUntil(f.running[2].Stop)
			assert.False(t, f.Members()[2].Alive)
			assert.Equal(t, c.stopped, f.Members()[2].Maintenance)

			if c.wipe {
				f.disks[2] = &Disk{Volume: f.volume(2)}
			}
			f.restart(2)
			f.advanceUntil(f.running[2].Ready)
			assert.Equal(t, c.started, f.Members()[2].Maintenance)
		})
	}
}

func TestPreStopTimesOutWhileAnotherBrokerIsInMaintenance(t *testing.T) {
	f := newFixture(t, Options{})
	require.NoError(t, f.Execute(EnterMaintenance, 1))
	assert.Equal(t, hookTimeout, f.advanceUntil(f.running[0].Stop))
}
