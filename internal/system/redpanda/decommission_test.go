package redpanda_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

const (
	finished = `{"finished": true, "replicas_left": 0}`
	onlyZero = `[{"node_id": 0, "membership_status": "active"}]`
)

func TestABrokerIsProvenEmptyOnlyAfterItsRemoval(t *testing.T) {
	for name, version := range versions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Brokers: 4, Version: version})
			cluster := f.connect()
			result, _ := cluster.CheckEmpty(t.Context(), 0)
			assert.False(t, result.Empty, "while active")

			f.PauseMoves()
			f.decommission(cluster, 0, system.MoveOptions{})
			movement := f.awaitMovement(cluster, 0, func(m system.MoveStatus) bool { return m.BytesLeft > 0 })
			assert.False(t, movement.Done)
			assert.Len(t, f.ReplicasOn(0), movement.ReplicasLeft)
			result, err := cluster.CheckEmpty(t.Context(), 0)
			require.NoError(t, err)
			assert.False(t, result.Empty || result.OutOfService, "while draining")

			f.ResumeMoves()
			f.awaitMovement(cluster, 0, func(m system.MoveStatus) bool { return m.Done })
			assert.Empty(t, f.ReplicasOn(0))
			assert.Len(t, f.Members(), 3)
			result, err = cluster.CheckEmpty(t.Context(), 0)
			require.NoError(t, err)
			assert.True(t, result.Empty && result.OutOfService)
			assert.Contains(t, result.Evidence, f.ClusterUUIDs()[0])
		})
	}
}

func TestAStalledMoveNamesItsTopicsUntilABrokerJoins(t *testing.T) {
	for name, version := range versions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Version: version, Topics: []simulator.Topic{{Name: "orders", PartitionBytes: mebibyte}}})
			cluster := f.connect()
			f.decommission(cluster, 2, system.MoveOptions{})
			movement := f.awaitMovement(cluster, 2, func(m system.MoveStatus) bool { return strings.Contains(strings.Join(m.Obstacles, ""), "orders") })
			assert.False(t, movement.Done)

			f.startEmpty(3)
			f.awaitMovement(cluster, 2, func(m system.MoveStatus) bool { return m.Done })
		})
	}
}

func TestARepeatedDecommissionSucceeds(t *testing.T) {
	for name, c := range map[string]struct {
		status  int
		members int
	}{"400 while draining": {http.StatusBadRequest, 4}, "404 once removed": {http.StatusNotFound, 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Brokers: 4})
			if c.members == 4 {
				f.PauseMoves()
			}
			var asked atomic.Bool
			f.Intercept(func(_ string, w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Method != http.MethodPut || asked.Swap(true) {
					next.ServeHTTP(w, r)
					return
				}
				next.ServeHTTP(httptest.NewRecorder(), r)
				assert.Eventually(t, func() bool { return len(f.Members()) == c.members }, waitTimeout, pollInterval)
				simulator.WriteError(w, http.StatusGatewayTimeout, "Timeout: outcome unknown")
			})
			cluster := f.connect()

			require.NoError(t, cluster.Decommission(t.Context(), 2, system.MoveOptions{}))
			require.NoError(t, cluster.Decommission(t.Context(), 2, system.MoveOptions{}))

			assert.Contains(t, f.Writes(), simulator.Write{Pod: "broker-0", Method: http.MethodPut, Path: "/v1/brokers/2/decommission", Status: c.status})
		})
	}
}

func TestRefusalAloneIsNotADecommission(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	cluster := f.connect()
	for _, status := range []int{http.StatusOK, http.StatusBadRequest, http.StatusNotFound} {
		remove := f.answer(answers{decommissionTwo: refusal(status, "nothing was done")})
		assert.Error(t, cluster.Decommission(t.Context(), 2, system.MoveOptions{}), status)
		remove()
	}
	assert.Error(t, cluster.Decommission(t.Context(), 99, system.MoveOptions{}), "never a member")
}

func TestUnknownIsNotGone(t *testing.T) {
	const status, members = "GET /v1/brokers/2/decommission", "GET /v1/brokers"
	for name, canned := range map[string]answers{
		"no replicas left, but not finished": {status: body(`{"finished": false, "replicas_left": 0}`), members: body(onlyZero)},
		"no finished field":                  {status: body(`{"replicas_left": 0}`), members: body(onlyZero)},
		"no replicas_left field":             {status: body(`{"finished": true}`), members: body(onlyZero)},
		"an empty status":                    {status: body(""), members: body(onlyZero)},
		"a null status":                      {status: body("null"), members: body(onlyZero)},
		"a 404 for the status":               {status: refusal(http.StatusNotFound, "Node 2 does not exists"), members: body(onlyZero)},
		"a 500 for the status":               {status: refusal(http.StatusInternalServerError, "Unable"), members: body(onlyZero)},
		"finished, but still a member":       {status: body(finished)},
		"an empty member list":               {status: body(finished), members: body("[]")},
		"a member without an id":             {status: body(finished), members: body(`[{"node_id": 0, "membership_status": "active"}, {}]`)},
		"a 503 for the members":              {status: body(finished), members: refusal(http.StatusServiceUnavailable, "Unable")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{})
			cluster := f.connect()
			f.decommission(cluster, 2, system.MoveOptions{})
			f.kill(1) // one answering broker is enough, and a second would only add retries
			f.answer(canned)
			movement, _ := cluster.ContinueDecommission(t.Context(), 2, system.MoveOptions{})
			assert.False(t, movement.Done)
			result, _ := cluster.CheckEmpty(t.Context(), 2)
			assert.False(t, result.Empty || result.OutOfService)
		})
	}
}

func TestRecommission(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{Brokers: 4})
	cluster := f.connect()
	recommission := func() (removed bool) {
		f.retry(func() (err error) {
			removed, err = cluster.Recommission(t.Context(), 2, &systemtest.UndoLog{})
			return err
		})
		return removed
	}
	assert.False(t, recommission(), "before the decommission")

	f.PauseMoves()
	f.decommission(cluster, 2, system.MoveOptions{})
	assert.False(t, recommission(), "during the move")
	assert.Empty(t, f.draining())
	_, err := cluster.ContinueDecommission(t.Context(), 2, system.MoveOptions{})
	require.ErrorContains(t, err, "recommissioned")

	f.ResumeMoves()
	f.remove(cluster, 2)
	assert.True(t, recommission(), "after the removal")
}

func TestRecommissionIsDoneOnlyOnceTheBrokerIsActiveOrRemoved(t *testing.T) {
	const recommission, status = "PUT /v1/brokers/2/recommission", "GET /v1/brokers/2/decommission"
	for name, canned := range map[string]answers{
		"it is still being emptied":              {recommission: body("")},
		"it has no decommission, and is leaving": {recommission: body(""), status: refusal(http.StatusBadRequest, "Node 2 is not decommissioning")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{Brokers: 4})
			cluster := f.connect()
			f.PauseMoves()
			f.decommission(cluster, 2, system.MoveOptions{})
			f.answer(canned)
			_, err := cluster.Recommission(t.Context(), 2, &systemtest.UndoLog{})
			assert.ErrorContains(t, err, "as active or as removed yet")
		})
	}
}
