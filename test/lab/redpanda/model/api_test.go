package model

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAuthentication(t *testing.T) {
	f := newFixture(t, Options{RequireAuth: true})
	wrong := errorResponse(401, "Unauthorized")
	anonymous := errorResponse(401, "Forbidden (authentication is required)")
	unprivileged := errorResponse(403, "Forbidden (superuser role required)")
	var allowed response

	routes := []string{"GET /v1/status/ready", "GET /v1/brokers", "GET /v1/node_config"}
	for user, want := range map[string][]response{
		"":             {allowed, anonymous, unprivileged},
		"unknown-user": {wrong, wrong, wrong},
		OrdinaryUser:   {allowed, allowed, unprivileged},
		Superuser:      {allowed, allowed, allowed},
	} {
		f.user = user
		for i, route := range routes {
			got := f.call(0, route)
			if got.status == http.StatusOK {
				got = allowed
			}
			assert.Equal(t, want[i], got, "%s as %q", route, user)
		}
	}
}

func TestSASLAloneLeavesTheAPIOpen(t *testing.T) {
	assert.Equal(t, 200, newFixture(t, Options{SASL: true}).call(0, "GET /v1/node_config").status)
}

func TestRepliesDifferByVersion(t *testing.T) {
	for version, later := range map[Version]bool{Version24_3: false, Version26_2: true} {
		f := newFixture(t, Options{Version: version})
		assert.Equal(t, later, f.get(0, "/v1/brokers/1")["is_alive"] != nil)
		assert.Equal(t, later, f.get(0, "/v1/cluster/health_overview")["high_disk_usage_nodes"] != nil)
		assert.Equal(t, later, f.call(0, "GET /v1/broker/pre_restart_probe").status != 404)
		assert.Equal(t, later, f.list(0, "/v1/brokers")[0]["node_id"] != 0.0)
	}
}

func TestAnOldReleaseHasNoListOfPartitions(t *testing.T) {
	assert.Equal(t, 404, newFixture(t, Options{Version: Version23_2}).call(0, "GET /v1/cluster/partitions").status)
}

func TestInternalTopicsAreHidden(t *testing.T) {
	f := newFixture(t, Options{})
	assert.Len(t, f.list(0, "/v1/cluster/partitions"), 18)
	assert.Len(t, f.list(0, "/v1/cluster/partitions?with_internal=true"), 22)
}

func TestBadClusterConfigIsRefused(t *testing.T) {
	f := newFixture(t, Options{})
	assert.Equal(t, 400, f.call(0, `PUT /v1/cluster_config {"upsert":{},"remove":null}`).status)
	assert.Equal(t, response{400, `{"colour":"Unknown property","raft_learner_recovery_rate":"expected type integer"}`},
		f.call(0, `PUT /v1/cluster_config {"upsert":{"raft_learner_recovery_rate":"fast"},"remove":["colour"]}`))
}
