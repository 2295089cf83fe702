package redpanda_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/redpanda"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

var versions = map[string]simulator.Version{"24.3": simulator.Version24_3, "later": simulator.Version26_2}

func TestObserveAndIdentifyWhereIDsAreNotOrdinals(t *testing.T) {
	for name, version := range versions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Version: version, IDs: map[int]int{1: 7}, TieredCachePVC: true, DiskBytes: 1 << 30})
			cluster := f.connect()
			state, err := cluster.Observe(t.Context())
			require.NoError(t, err)
			assert.Empty(t, state.Unhealthy)
			assert.Equal(t, redpanda.Rules{}, state.Rules())

			for ordinal, id := range []int32{0, 7, 2} {
				identity, err := cluster.Identify(t.Context(), f.pod(ordinal))
				require.NoError(t, err)
				seeds := []string{simulator.PodHost("broker-0"), simulator.PodHost("broker-1"), simulator.PodHost("broker-2")}
				assert.Equal(t, observed.Identity{ClusterID: f.ClusterUUIDs()[0], BrokerID: id, DataDirs: []string{simulator.DataPath}, Seeds: seeds}, identity)
				require.NoError(t, state.ConfirmIdentity(simulator.PodName(ordinal), identity))
				broker, _ := state.Broker(id)
				assert.True(t, broker.Alive)
				assert.EqualValues(t, 1<<30, broker.Disk.Total, "the data disk, without the cache")
				replicas, bytes := state.Load(id)
				assert.Len(t, f.ReplicasOn(int(id)), replicas, "internal topics count")
				assert.InEpsilon(t, f.BytesStored()/3, bytes, 0.05)
			}
		})
	}
}

func TestIdentifyNeverGuesses(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	cluster := f.connect()
	const config = "GET /v1/node_config"
	for name, canned := range map[string]answers{
		"an error":             {config: refusal(http.StatusNotFound, "Not found")},
		"a null id":            {config: body(`{"node_id": null, "advertised_rpc_api": {"address": "broker-0"}}`)},
		"another pod's answer": {config: body(`{"node_id": 1, "advertised_rpc_api": {"address": "broker-1"}}`)},
		"no cluster yet":       {"GET /v1/cluster/uuid": body("")},
		"no cluster id":        {"GET /v1/cluster/uuid": body("{}")},
	} {
		remove := f.answer(canned)
		_, err := cluster.Identify(t.Context(), f.pod(0))
		assert.ErrorContains(t, err, "broker-0", name)
		remove()
	}
}

func TestBrokerWithNoSeedButItselfWouldFoundACluster(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	cluster := f.connect()
	for _, c := range []struct {
		seeds  simulator.Seeds
		founds bool
	}{
		{simulator.Seeds{EmptyStartsCluster: true}, true},
		{simulator.Seeds{Pods: []string{"broker-0"}}, true},
		{simulator.Seeds{Pods: []string{"broker-1"}, EmptyStartsCluster: true}, false},
	} {
		f.SetSeeds(c.seeds)
		identity, err := cluster.Identify(t.Context(), f.pod(0))
		require.NoError(t, err)
		assert.Equal(t, c.founds, identity.FoundsNewCluster, "%+v", c.seeds)
	}
}

func TestHealthNeedsAPositiveAnswer(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	cluster := f.connect()
	remove := f.answer(answers{"GET /v1/cluster/health_overview": body("{}")})
	state, err := cluster.Observe(t.Context())
	require.NoError(t, err)
	assert.NotEmpty(t, state.Unhealthy)
	remove()

	f.kill(0)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		state, err := cluster.Observe(t.Context())
		require.NoError(c, err)
		assert.Contains(c, state.Unhealthy, "brokers [0] are down")
		assert.Contains(c, state.Brokers, observed.Broker{ID: 0, Host: simulator.PodHost("broker-0"), Pod: "broker-0", MaxReplicas: 1000})
	}, waitTimeout, pollInterval)
}

// In each case broker-0 is asked first, and wrongly reports that the broker is removed.
func TestOnlyAnotherActiveBrokerCanProveARemoval(t *testing.T) {
	for name, c := range map[string]struct {
		about   int32
		members string
		arrange func(*fixture, system.Connection)
	}{
		"the departing broker":                              {0, `[{"node_id": 1, "membership_status": "active"}]`, func(*fixture, system.Connection) {}},
		"the departing broker, before it has heard of that": {0, onlyZero, func(*fixture, system.Connection) {}},
		"a broker that is itself leaving": {2, `[{"node_id": 0, "membership_status": "draining"}]`, func(f *fixture, cluster system.Connection) {
			f.decommission(cluster, 0, system.MoveOptions{})
		}},
		"a removed broker": {2, `[{"node_id": 1, "membership_status": "active"}]`, func(f *fixture, cluster system.Connection) {
			f.ResumeMoves()
			f.remove(cluster, 0)
			f.PauseMoves()
		}},
		"a broker that is still booting": {2, onlyZero, func(f *fixture, _ system.Connection) {
			f.answer(answers{"broker-0 GET /v1/status/ready": body(`{"status": "booting"}`)})
		}},
		"a broker of another cluster": {2, onlyZero, func(f *fixture, _ system.Connection) {
			f.kill(0)
			f.SetSeeds(simulator.Seeds{EmptyStartsCluster: true})
			f.startEmpty(0)
			require.Eventually(f.t, func() bool { return len(f.ClusterUUIDs()) == 2 }, waitTimeout, pollInterval)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Brokers: 4})
			f.PauseMoves()
			c.arrange(f, f.connect())
			f.decommission(f.connect(), c.about, system.MoveOptions{})
			f.answer(answers{
				fmt.Sprintf("broker-0 GET /v1/brokers/%d/decommission", c.about): body(finished),
				"broker-0 GET /v1/brokers":                                       body(c.members),
			})

			cluster := f.connect()
			assert.False(t, f.awaitMovement(cluster, c.about, func(system.MoveStatus) bool { return true }).Done)
			result, err := cluster.CheckEmpty(t.Context(), c.about)
			require.NoError(t, err)
			assert.False(t, result.Empty)

			for ordinal := range 3 {
				f.kill(ordinal + 1)
			}
			_, err = cluster.CheckEmpty(t.Context(), c.about)
			assert.Error(t, err, "not even as the last one running")
		})
	}
}
