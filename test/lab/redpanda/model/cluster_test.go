package model

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMembershipTransitions(t *testing.T) {
	const active, draining, removed, unknown = 1, 2, 4, 9
	ok := response{status: http.StatusOK}
	invalid := func(id int) response {
		return errorResponse(400, fmt.Sprintf("can not update broker %d state, invalid state transition requested", id))
	}
	missing := func(id int) response { return errorResponse(404, fmt.Sprintf("broker with id %d not found", id)) }

	for request, replies := range map[string]map[int]response{
		"PUT /v1/brokers/%d/decommission":   {active: ok, draining: invalid(draining), removed: missing(removed), unknown: missing(unknown)},
		"PUT /v1/brokers/%d/recommission":   {active: invalid(active), draining: ok, removed: invalid(removed), unknown: invalid(unknown)},
		"PUT /v1/brokers/%d/maintenance":    {active: ok, draining: ok, removed: missing(removed), unknown: missing(unknown)},
		"DELETE /v1/brokers/%d/maintenance": {active: ok, draining: ok, removed: missing(removed), unknown: missing(unknown)},
		"GET /v1/brokers/%d/decommission": {
			active:  errorResponse(400, "Node 1 is not decommissioning"),
			removed: {200, `{"finished":true,"replicas_left":0}`},
			unknown: errorResponse(404, "Node 9 does not exists"),
		},
		"GET /v1/brokers/%d":               {removed: errorResponse(404, "broker with id: 4 not found")},
		"POST /v1/brokers/%d/decommission": {active: errorResponse(404, "Not found")},
		"GET /v1/brokers/x%d":              {active: errorResponse(400, "Broker id: x1, must be an integer")},
	} {
		for id, want := range replies {
			line := fmt.Sprintf(request, id)
			t.Run(line, func(t *testing.T) {
				f := newFixture(t, Options{Pods: pods(5)})
				f.remove(removed)
				f.decommission(draining)
				assert.Equal(t, want, f.call(0, line))
			})
		}
	}
}

func TestFollowersSeeAWriteLaterThanTheController(t *testing.T) {
	f := newFixture(t, Options{})
	f.decommission(2)
	assert.Equal(t, "draining", f.get(0, "/v1/brokers/2")["membership_status"], "on the controller")
	assert.Equal(t, "active", f.get(1, "/v1/brokers/2")["membership_status"])
	f.advance(replicationLag)
	assert.Equal(t, "draining", f.get(1, "/v1/brokers/2")["membership_status"])
}

func TestAStaleReplyIsNeverOlderThanAnEarlierReply(t *testing.T) {
	f := newFixture(t, Options{})
	f.decommission(2)
	f.advance(5 * time.Second)
	draining := func(lag time.Duration) bool {
		return f.serve(0, "GET /v1/brokers/2/decommission", lag).Status == http.StatusOK
	}
	assert.False(t, draining(10*time.Second))
	assert.True(t, draining(0))
	assert.True(t, draining(10*time.Second))
}

func TestDecommissionIsUnfinishedUntilTheEmptyBrokerIsRemoved(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	const status = "GET /v1/brokers/3/decommission"
	unfinished := response{200, `{"finished":false,"replicas_left":0}`}
	f.decommission(3)
	f.advanceUntil(func() bool { return len(f.ReplicasOn(3)) == 0 })
	assert.Equal(t, unfinished, f.call(0, status))

	f.advance(removalDelay + time.Second)
	assert.Equal(t, response{200, `{"finished":true,"replicas_left":0}`}, f.call(0, status))
	assert.Len(t, f.list(0, "/v1/brokers"), 3)
	assert.Len(t, f.list(0, "/v1/broker_uuids"), 4)

	f.advance(2 * unreadyAfter)
	assert.Equal(t, unfinished, f.call(3, status), "the removed broker is never told")
	assert.True(t, f.running[3].Ready())
}

func TestARemovedBrokerTurnsNotReadyOnceAMemberThatItKnewHasGone(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(5)})
	f.remove(3)
	f.remove(4)
	f.advanceUntil(f.running[3].Stop)
	f.startOnEmptyDisk(3)
	f.advance(2 * unreadyAfter)
	assert.True(t, f.running[4].Ready(), "broker 4 was removed after broker 3, so it does not report broker 3 as down")

	f.startOnEmptyDisk(5)
	f.advance(unreadyAfter)
	f.remove(2)
	f.remove(5)
	f.advanceUntil(f.running[3].Stop)
	f.advance(2 * unreadyAfter)
	assert.Equal(t, []any{5.0}, f.get(2, "/v1/cluster/health_overview")["nodes_down"])
	assert.False(t, f.running[2].Ready())
}

func TestABrokerThatLedTheControllerTurnsNotReadyAfterItsRemoval(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	f.remove(0)
	assert.True(t, f.running[0].Ready())
	f.advance(unreadyAfter)
	assert.Equal(t, []any{"no_elected_controller"}, f.get(0, "/v1/cluster/health_overview")["unhealthy_reasons"])
	assert.False(t, f.running[0].Ready())
	assert.True(t, f.Healthy())
}

func TestADeadMachineSlowsEachRefreshOfHealth(t *testing.T) {
	f := newFixture(t, Options{SlowHealthRefresh: true})
	f.advanceUntil(f.running[2].Stop)
	for range 2 * healthMaxAge / time.Second {
		f.advance(time.Second)
		require.Zero(t, f.serve(0, "GET /v1/brokers", 0).Delay, "a broker that stopped gracefully refuses connections at once")
	}
	f.restart(2)
	f.advanceUntil(f.Healthy)

	f.running[2].Isolate(true)
	f.advanceUntil(func() bool { return f.serve(0, "GET /v1/brokers", 0).Delay == 10*time.Second })
	list := f.serve(0, "GET /v1/cluster/partitions", 0)
	assert.Equal(t, http.StatusInternalServerError, list.Status)
	assert.Equal(t, 5*time.Second, list.Delay)
	f.advance(10 * time.Second)
	assert.Equal(t, http.StatusOK, f.call(0, "GET /v1/cluster/partitions").status)
}

func TestDeadBrokerInMaintenanceKeepsOthersOutOfMaintenance(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(4)})
	require.Equal(t, 200, f.call(0, "PUT /v1/brokers/3/maintenance").status)
	f.running[3].Kill()
	f.advance(healthMaxAge)
	assert.Equal(t, map[string]any{"draining": true}, f.get(0, "/v1/brokers/3")["maintenance_status"])
	assert.Equal(t, 400, f.call(0, "PUT /v1/brokers/1/maintenance").status)

	f.remove(3)
	assert.Equal(t, 200, f.call(0, "PUT /v1/brokers/1/maintenance").status)
}

func TestMaintenanceMovesLeadershipExceptAtRF1(t *testing.T) {
	f := newFixture(t, Options{})
	require.NoError(t, f.CreateTopic(topic("lonely", 3, 1, 0)))
	require.Equal(t, 200, f.call(0, "PUT /v1/brokers/0/maintenance").status)
	assert.Equal(t, false, f.get(0, "/v1/maintenance")["finished"])

	f.advance(replicationLag)
	status := f.get(0, "/v1/maintenance")
	assert.Equal(t, true, status["finished"])
	assert.EqualValues(t, 1, status["partitions"])
	assert.Zero(t, f.BytesMoved())
}

func TestSingleBrokerRefusesMaintenance(t *testing.T) {
	f := newFixture(t, Options{Pods: pods(1)})
	assert.Equal(t, errorResponse(400, "Maintenance mode may not be used on a single node cluster"),
		f.call(0, "PUT /v1/brokers/0/maintenance"))
}

func TestLostMajority(t *testing.T) {
	f := newFixture(t, Options{})
	f.running[1].Kill()
	assert.Empty(t, f.PartitionsWithoutMajority())
	f.running[2].Kill()
	assert.Len(t, f.PartitionsWithoutMajority(), 22)

	assert.Equal(t, errorResponse(503, "Service unavailable (Currently there is no leader controller elected in the cluster)"),
		f.call(0, "PUT /v1/brokers/2/decommission"))
	f.advance(unreadyAfter)
	assert.Equal(t, []any{"nodes_down", "leaderless_partitions", "no_elected_controller"},
		f.get(0, "/v1/cluster/health_overview")["unhealthy_reasons"])
	assert.False(t, f.running[0].Ready())
}
