package redpanda_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
	simulator "github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/upgrade"
)

// The disks have 1000 MiB, of which logs take 300.
func TestTheRoomOnADiskFollowsRedpandasSettings(t *testing.T) {
	const tiered, percent, bytes = "cloud_storage_enabled=true", "retention_local_target_capacity_percent=", "retention_local_target_capacity_bytes="
	for name, c := range map[string]struct {
		settings           string
		uploaded           int64
		limit, room, moves int64
		cause              string
	}{
		"the defaults":             {"", 0, 570, 270, 300, "to 57%, which is 95% of the target size that follows from retention_local_target_capacity_percent (80) and disk_reservation_percent (25)"},
		"no space management":      {"space_management_enable=false", 0, 950, 650, 300, "to 95%, as storage_space_alert_free_threshold_percent is 5"},
		"an old cluster's":         {"disk_reservation_percent=0 " + percent + "null", 0, 950, 650, 300, "to 95%"},
		"a target of zero":         {percent + "0", 0, 950, 650, 300, "to 95%"},
		"a smaller target":         {bytes + "419430400", 0, 380, 80, 300, "follows from retention_local_target_capacity_bytes"},
		"a larger target":          {bytes + "734003200", 0, 570, 270, 300, "to 57%"},
		"a target past the disk":   {percent + "null " + bytes + "9999999999", 0, 712, 412, 300, "to 71%"},
		"a higher alert threshold": {"storage_space_alert_free_threshold_percent=50", 0, 300, 0, 300, "to 30%"},
		"tiered storage":           {tiered, 200, 570, 470, 100, "to 57%"},
		"tiered storage, unseen":   {tiered + " disable_metrics=true", 200, 0, 0, 300, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{TLS: simulator.TLSOff, DiskBytes: 1000 * mebibyte, Topics: []simulator.Topic{
				{Name: "orders", PartitionBytes: 300 * mebibyte, UploadedBytes: c.uploaded * mebibyte},
			}})
			for setting := range strings.FieldsSeq(c.settings) {
				property, value, _ := strings.Cut(setting, "=")
				require.NoError(t, f.SetProperty(property, value))
			}
			require.EventuallyWithT(t, func(collect *assert.CollectT) { // until every broker has heard of the settings
				state, err := f.connect().Observe(t.Context())
				require.NoError(collect, err)
				disk := state.Brokers[0].Disk
				require.NotNil(collect, disk)
				assert.Equal(collect, []int64{c.limit, c.room, c.moves}, []int64{disk.Limit / mebibyte, disk.Room / mebibyte, state.Partitions[0].Bytes / mebibyte})
				assert.Contains(collect, state.Limits.Disk.Cause, c.cause)
			}, waitTimeout, pollInterval)
		})
	}
}

func TestTheRoomOnADiskAllowsForTheMovesInFlight(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{DiskBytes: 1000 * mebibyte, Topics: []simulator.Topic{{Name: "orders", Partitions: 4, PartitionBytes: 100 * mebibyte}}})
	f.PauseMoves()
	f.startEmpty(3)
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		state, err := f.connect().Observe(t.Context())
		require.NoError(collect, err)
		require.Len(collect, state.Brokers, 4)
		require.False(collect, state.LacksDiskReports())
		require.NotEmpty(collect, f.MovesInFlight())
		willHave := map[int]int{}
		for _, group := range f.RaftGroups() {
			for _, id := range group.Target {
				willHave[id]++
			}
		}
		for _, broker := range state.Brokers {
			assert.EqualValues(collect, (570-100*willHave[int(broker.ID)])*mebibyte, broker.Disk.Room)
		}
	}, waitTimeout, pollInterval)
}

func TestADiskIsUnknownUntilItsLogsAreMeasured(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	require.NoError(t, f.SetProperty("cloud_storage_enabled", "true"))
	f.answer(answers{
		"broker-1 GET /v1/debug/local_storage_usage": refusal(http.StatusForbidden, "Forbidden"),
		"broker-2 GET /metrics": body(`vectorized_space_management_available_reclaimable_bytes{shard="0"} 0.000000
vectorized_space_management_disk_usage_bytes{shard="0"} 0.000000`),
	})
	state, err := f.connect().Observe(t.Context())
	require.NoError(t, err)
	assert.NotNil(t, state.Brokers[0].Disk)
	assert.Nil(t, state.Brokers[1].Disk)
	assert.Nil(t, state.Brokers[2].Disk)
	require.Len(t, state.Unhealthy, 2)
	assert.Equal(t, "the disk usage of broker 2 is unknown (it has not measured its logs since it started)", state.Unhealthy[1])
}

func TestABrokerThatIsSlowToAddUpItsLogsIsHealthy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	f.answer(answers{"broker-1 GET /v1/debug/local_storage_usage": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }})
	state, err := f.connect().Observe(t.Context())
	require.NoError(t, err)
	assert.Empty(t, state.Unhealthy)
	assert.NotNil(t, state.Brokers[1].Disk)
}

func TestRestorePlacementEndsTheRecoveryDelayOfATerminatedRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	require.NoError(t, f.SetProperty("partition_autobalancing_mode", "continuous"))
	cluster, undoLog := f.connect(), &systemtest.UndoLog{}
	require.NoError(t, cluster.DelayRecovery(t.Context(), 1, undoLog))
	var written []byte
	f.Intercept(func(_ string, w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			written, _ = io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(written))
		}
		next.ServeHTTP(w, r)
	})
	_, err := cluster.RestorePlacement(t.Context(), nil, system.MoveOptions{UndoLog: undoLog})
	require.NoError(t, err)
	assert.Contains(t, string(written), `"remove":["partition_autobalancing_node_availability_timeout_sec"]`)
}

func TestAGhostIsNotRemovedOntoADiskThatRedpandaWouldNotFill(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{DiskBytes: 1000 * mebibyte, Topics: []simulator.Topic{{Name: "orders", Partitions: 6, PartitionBytes: 100 * mebibyte}}})
	f.kill(2)
	f.startEmpty(2)
	cluster := f.connect()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		found := &observed.DiscoveredCluster{Ref: model.ClusterRef{Namespace: simulator.Namespace}, Identities: map[string]observed.IdentityResult{}}
		var snapshot observed.Snapshot
		var err error
		found.State, err = cluster.Observe(t.Context())
		require.NoError(collect, err)
		for ordinal := range 3 {
			pod := f.pod(ordinal)
			identity, err := cluster.Identify(t.Context(), pod)
			snapshot.Pods, found.Pods, found.Identities[pod.Name] = append(snapshot.Pods, *pod), append(found.Pods, pod.Name), observed.IdentityResult{Identity: identity, Err: err}
		}
		ghosts := ghostbroker.Find(snapshot, found)
		require.Len(collect, ghosts, 1)
		require.Len(collect, ghosts[0].Blockers, 1)
		assert.Contains(collect, ghosts[0].Blockers[0].Message, "Redpanda fills a disk only to 57%")
	}, waitTimeout, pollInterval)
}

func TestAnOldReleaseIsNamed(t *testing.T) {
	t.Parallel()
	_, err := newFixture(t, simulator.Options{Version: simulator.Version23_2}).connect().Observe(t.Context())
	assert.Equal(t, upgrade.Blocker{
		Reason: upgrade.ReasonUnsupportedVersion, Subject: "streaming/broker",
		Message: "a broker runs Redpanda 23.2.21, and Decant needs 23.3.1 or later", Fix: "Upgrade every broker to Redpanda 23.3.1 or later first.",
	}, observed.UnreachableBlocker(model.ClusterRef{Namespace: "streaming", Name: "broker"}, err))
}
