package redpanda_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
	simulator "github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/upgrade"
)

const (
	mebibyte    = 1 << 20
	defaultRate = 100 * mebibyte
)

// recoveryRate first sets the rate as a user would, unless change is zero. It returns the rate that the controller has.
func (f *fixture) recoveryRate(change int64) int64 {
	f.t.Helper()
	call := func(method, content string, reply any) {
		request, err := http.NewRequestWithContext(f.t.Context(), method, f.AdminURL("broker-0")+"/v1/cluster_config", strings.NewReader(content))
		require.NoError(f.t, err)
		response, err := f.Client().Do(request)
		require.NoError(f.t, err)
		defer response.Body.Close()
		require.Equal(f.t, http.StatusOK, response.StatusCode)
		require.NoError(f.t, json.NewDecoder(response.Body).Decode(reply))
	}
	var config struct {
		Rate int64 `json:"raft_learner_recovery_rate"`
	}
	if change != 0 {
		call(http.MethodPut, fmt.Sprintf(`{"upsert": {"raft_learner_recovery_rate": %d}, "remove": []}`, change), new(any))
	}
	call(http.MethodGet, "", &config)
	return config.Rate
}

func TestThrottleIsUndoneUnlessAUserHasChangedIt(t *testing.T) {
	for name, c := range map[string]struct{ before, throttle, meanwhile, after int64 }{
		"from the default":                     {0, mebibyte, 0, defaultRate},
		"from a user's rate":                   {7 * mebibyte, mebibyte, 0, 7 * mebibyte},
		"a throttle that equals the default":   {7 * mebibyte, defaultRate, 0, 7 * mebibyte},
		"changed by a user":                    {7 * mebibyte, mebibyte, 9 * mebibyte, 9 * mebibyte},
		"changed by a user, from the default":  {0, mebibyte, 9 * mebibyte, 9 * mebibyte},
		"changed by a user, up to the default": {7 * mebibyte, mebibyte, defaultRate, defaultRate},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, simulator.Options{})
			f.recoveryRate(c.before)
			cluster, options := f.connect(), system.MoveOptions{Throttle: upgrade.Rate(c.throttle), UndoLog: &systemtest.UndoLog{}}
			f.decommission(cluster, 2, options)
			require.Equal(t, c.throttle, f.recoveryRate(0))

			during := f.recoveryRate(c.meanwhile)
			f.decommission(cluster, 1, options)
			assert.Equal(t, during, f.recoveryRate(0), "the next broker's decommission")

			require.NoError(t, cluster.Unthrottle(t.Context(), options.UndoLog))
			assert.Equal(t, c.after, f.recoveryRate(0))

			f.recoveryRate(c.throttle)
			require.NoError(t, cluster.Unthrottle(t.Context(), options.UndoLog))
			assert.Equal(t, c.throttle, f.recoveryRate(0), "a late repeat")
		})
	}
}

func TestAPacedRateThatALateWriteSetsAgainIsRestoredAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	cluster, options := f.connect(), system.MoveOptions{Throttle: mebibyte, IsPaced: true, UndoLog: &systemtest.UndoLog{}}
	f.decommission(cluster, 2, options)
	for _, c := range []struct{ written, after int64 }{{0, defaultRate}, {mebibyte, defaultRate}, {9 * mebibyte, 9 * mebibyte}} {
		f.recoveryRate(c.written)
		require.NoError(t, cluster.Unthrottle(t.Context(), options.UndoLog))
		assert.Equal(t, c.after, f.recoveryRate(0))
	}
}

func TestThrottleSurvivesFailedCalls(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	cluster, options := f.connect(), system.MoveOptions{Throttle: mebibyte, UndoLog: &systemtest.UndoLog{}}
	remove := f.answer(answers{"PUT /v1/cluster_config": refusal(http.StatusServiceUnavailable, "Not ready")})
	require.Error(t, cluster.Decommission(t.Context(), 2, options))
	assert.Empty(t, f.draining(), "no move starts unthrottled")
	remove()
	f.decommission(cluster, 2, options)
	assert.EqualValues(t, mebibyte, f.recoveryRate(0))

	remove = f.answer(answers{"GET /v1/cluster_config": body("{}")})
	require.Error(t, cluster.Unthrottle(t.Context(), options.UndoLog))
	remove()
	require.NoError(t, cluster.Unthrottle(t.Context(), options.UndoLog))
	assert.EqualValues(t, defaultRate, f.recoveryRate(0))
}

func TestAnUndoLogOfTheFirstReleaseStillRestoresItsThrottle(t *testing.T) {
	t.Parallel()
	f := newFixture(t, simulator.Options{})
	f.recoveryRate(mebibyte)
	undoLog := &systemtest.UndoLog{JSON: []byte(`{"rate":1048576,"before":7,"steppedDown":[2]}`)}
	require.NoError(t, f.connect().Unthrottle(t.Context(), undoLog))
	assert.EqualValues(t, 7, f.recoveryRate(0))
	assert.JSONEq(t, `{"before":7,"lifted":1048576,"steppedDown":[2]}`, string(undoLog.JSON))
}
