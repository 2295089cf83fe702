package redpanda_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

// restarter repeats each call as an activity does, with its own undo log.
type restarter struct {
	system.Connection
	f       *fixture
	undoLog *systemtest.UndoLog
}

func (f *fixture) restarter() restarter {
	return restarter{Connection: f.connect(), f: f, undoLog: &systemtest.UndoLog{}}
}

// await repeats a call until its Pending contains the text. If the text is empty, Pending must be empty too.
func (r restarter) await(text string, pass func() (system.Readiness, error)) (readiness system.Readiness) {
	r.f.t.Helper()
	r.f.retry(func() (err error) {
		readiness, err = pass()
		if err == nil && (!strings.Contains(readiness.Pending, text) || text == "" && readiness.Pending != "") {
			err = fmt.Errorf("pending is %q", readiness.Pending)
		}
		return err
	})
	return readiness
}

func (r restarter) transferLeadership(id int32, text string) system.Readiness {
	r.f.t.Helper()
	return r.await(text, func() (system.Readiness, error) { return r.TransferLeadership(r.f.t.Context(), id, r.undoLog) })
}

func (r restarter) catchUp(id int32, text string) {
	r.f.t.Helper()
	r.await(text, func() (system.Readiness, error) { return r.CatchUp(r.f.t.Context(), id) })
}

func (r restarter) restoreLeadership(id int32, text string) {
	r.f.t.Helper()
	r.await(text, func() (system.Readiness, error) { return r.RestoreLeadership(r.f.t.Context(), id, r.undoLog) })
}

// restart brings a killed broker back on its disk.
func (f *fixture) restart(ordinal int) {
	var err error
	pod := f.disks[ordinal]
	f.brokers[ordinal], err = f.Start(pod)
	require.NoError(f.t, err)
	f.editPods(func() { f.pods[pod.Name].Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: pod.IP} })
}

func (f *fixture) inMaintenance() (ids []int) {
	for _, member := range f.Members() {
		if member.Maintenance {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

// awaitMaintenance waits until Observe shows the broker in maintenance.
func (f *fixture) awaitMaintenance(id int32) {
	cluster := f.connect()
	require.EventuallyWithT(f.t, func(c *assert.CollectT) {
		state, err := cluster.Observe(f.t.Context())
		require.NoError(c, err)
		broker, _ := state.Broker(id)
		assert.True(c, broker.InMaintenance)
	}, waitTimeout, pollInterval)
}

func TestRestartWhereTheChartsHooksCannotLogIn(t *testing.T) {
	for name, version := range versions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Version: version, RequireAuth: true})
			r := f.restarter()
			assert.Empty(t, r.transferLeadership(1, "").AtRisk)
			assert.Equal(t, []int{1}, f.inMaintenance())
			f.awaitMaintenance(1)
			state, err := f.connect().Observe(t.Context())
			require.NoError(t, err)
			assert.Empty(t, state.Unhealthy, "maintenance mode has a field of its own")
			assert.Equal(t, "rpk cluster maintenance disable 1", state.Brokers[1].EndMaintenanceCommand)

			f.kill(1)
			r.catchUp(1, "to return")
			r.transferLeadership(1, "")
			f.SetCatchUpTime(time.Second)
			f.restart(1)
			r.catchUp(1, "to catch up")
			r.catchUp(1, "")
			assert.True(t, f.Members()[1].InSync)

			assert.Equal(t, []int{1}, f.inMaintenance())
			r.restoreLeadership(1, "")
			assert.Empty(t, f.inMaintenance())
			assert.JSONEq(t, "{}", string(r.undoLog.JSON))
		})
	}
}

func TestTransferLeadershipNamesTheTopicsAtRisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Version: simulator.Version26_2, Topics: []simulator.Topic{
		{Name: "orders"},
		{Name: "many", Partitions: 400, ReplicationFactor: 1},
		{Name: "single", Namespace: "kafka_internal", Partitions: 3, ReplicationFactor: 1},
	}})
	r := f.restarter()
	assert.Equal(t, []string{"kafka_internal/single", "many"}, r.transferLeadership(0, "").AtRisk)
}

func TestAnIncompleteAnswerIsNeverReady(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Version: simulator.Version26_2})
	r := f.restarter()
	r.transferLeadership(1, "")
	f.awaitMaintenance(1)
	const pre, post, overview = "GET /v1/broker/pre_restart_probe", "GET /v1/broker/post_restart_probe", "GET /v1/cluster/health_overview"
	absent := refusal(http.StatusNotFound, "Not found")
	for name, canned := range map[string]answers{
		"empty probes":       {pre: body("{}"), post: body("{}")},
		"refused probes":     {pre: refusal(http.StatusForbidden, "Forbidden"), post: refusal(http.StatusForbidden, "Forbidden")},
		"no positive answer": {"GET /v1/maintenance": body(`{"draining": true}`), post: absent, overview: body("{}")},
		"no health report": {
			"GET /v1/maintenance": body(`{"draining": false, "finished": true}`), post: absent,
			overview: body(`{"is_healthy": false, "unhealthy_reasons": ["no_health_report"]}`),
		},
	} {
		remove := f.answer(canned)
		down, err := r.TransferLeadership(t.Context(), 1, r.undoLog)
		assert.True(t, err != nil || down.Pending != "", name)
		caught, err := r.CatchUp(t.Context(), 1)
		assert.True(t, err != nil || caught.Pending != "", name)
		remove()
	}
}

func TestAClusterOfOneHasNoMaintenance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Brokers: 1, Version: simulator.Version26_2})
	r := f.restarter()
	assert.Contains(t, r.transferLeadership(0, "").AtRisk, "orders")
	r.restoreLeadership(0, "")
	assert.Empty(t, f.Writes())
}

func TestSomebodyElsesFlagStays(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	f.restarter().transferLeadership(2, "")
	f.awaitMaintenance(2)
	r := f.restarter()

	r.transferLeadership(1, "broker 2 (pod broker-2, alive)")
	r.restoreLeadership(1, "")
	r.transferLeadership(2, "")
	r.restoreLeadership(2, "")
	f.kill(2)
	r.transferLeadership(1, "broker 2 (pod broker-2, dead)")
	done, err := r.ClearStaleMaintenance(t.Context())
	require.NoError(t, err)
	assert.Empty(t, done)
	assert.Equal(t, []int{2}, f.inMaintenance())
}

func TestTheFlagThatAHookSetsDuringDecantsStopIsDecants(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Brokers: 5})
	r := f.restarter()
	r.transferLeadership(1, "")
	r.transferLeadership(2, "")
	assert.Equal(t, []int{1}, f.inMaintenance(), "a node's second broker stops without the flag")

	r.restoreLeadership(1, "")
	f.editPods(func() { f.pods["broker-2"].DeletionTimestamp = new(metav1.Now()) })
	r.restoreLeadership(2, "preStop")
	f.brokers[2].Stop(t.Context())
	require.Equal(t, []int{2}, f.inMaintenance())
	r.restoreLeadership(2, "")
	assert.Empty(t, f.inMaintenance())
}

func TestThrottleAndMaintenanceShareTheUndoLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Brokers: 4})
	cluster, r := f.connect(), f.restarter()
	r.transferLeadership(1, "")
	f.decommission(cluster, 3, system.MoveOptions{Throttle: mebibyte, UndoLog: r.undoLog})
	f.retry(func() error { return cluster.Unthrottle(t.Context(), r.undoLog) })
	assert.JSONEq(t, `{"lifted": 1048576, "defaultRate": 104857600, "steppedDown": [1]}`, string(r.undoLog.JSON))

	f.remove(cluster, 3)
	r.undoLog.JSON = []byte(`{"rate": 7, "steppedDown": [3]}`)
	r.restoreLeadership(3, "")
	assert.JSONEq(t, `{"rate": 7}`, string(r.undoLog.JSON), "a removed member's entry goes too")
}

// leaveGhostInMaintenance turns broker 2 into a ghost in maintenance mode, and returns the restarter that set the flag.
func (f *fixture) leaveGhostInMaintenance() restarter {
	r := f.restarter()
	r.transferLeadership(2, "")
	f.kill(2)
	r.catchUp(2, "to return")
	f.startEmpty(2)
	r.catchUp(2, "is now broker 3")
	r.catchUp(3, "")
	require.Equal(f.t, []int{2}, f.inMaintenance())
	return r
}

func TestRestoreLeadershipClearsDecantsFlagOnAGhost(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{OldHooks: true, Version: simulator.Version26_2})
	f.leaveGhostInMaintenance().restoreLeadership(2, "")
	assert.Empty(t, f.inMaintenance())
}

func TestClearStaleMaintenanceNeedsProofOfAGhost(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{OldHooks: true, Version: simulator.Version26_2})
	f.leaveGhostInMaintenance()
	r := f.restarter()
	const config = "broker-2 GET /v1/node_config"
	answersAs := func(id int) http.HandlerFunc {
		return body(fmt.Sprintf(`{"node_id": %d, "advertised_rpc_api": {"address": "broker-2"}}`, id))
	}
	for name, canned := range map[string]answers{
		"the pod does not answer":     {config: refusal(http.StatusForbidden, "Forbidden")},
		"it is the flagged broker":    {config: answersAs(2)},
		"it is not a member":          {config: answersAs(9)},
		"that member lives elsewhere": {config: answersAs(1)},
		"it is of another cluster":    {"broker-2 GET /v1/cluster/uuid": body(`{"cluster_uuid": "other"}`)},
		"no member list":              {"GET /v1/brokers": body("[]")},
		"the flagged broker is alive": {"GET /v1/brokers": body(`[{"node_id": 0, "membership_status": "active"},
			{"node_id": 2, "is_alive": true, "internal_rpc_address": "broker-2", "maintenance_status": {"draining": true}},
			{"node_id": 3, "is_alive": true, "internal_rpc_address": "broker-2"}]`)},
	} {
		remove := f.answer(canned)
		done, _ := r.ClearStaleMaintenance(t.Context())
		assert.Empty(t, done, name)
		require.Equal(t, []int{2}, f.inMaintenance(), name)
		remove()
	}
	done, err := r.ClearStaleMaintenance(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "took dead broker 2 out of maintenance mode, since broker 3 (pod broker-2, alive) has replaced it", done)
	assert.Empty(t, f.inMaintenance())
}
