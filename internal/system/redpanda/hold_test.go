package redpanda_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
	simulator "github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/redpanda/model"
)

// holdFixture is a cluster of four brokers whose balancer's mode a person has set to "continuous".
type holdFixture struct {
	*fixture
	holder  system.BalancerHolder
	undoLog *systemtest.UndoLog
}

func newHoldFixture(t *testing.T) holdFixture {
	t.Parallel()
	f := newFixture(t, simulator.Options{Brokers: 4})
	require.NoError(t, f.SetProperty(model.BalancingMode, "continuous"))
	h := holdFixture{f, f.connect().Cluster.(system.BalancerHolder), &systemtest.UndoLog{}}
	for ordinal := range 4 {
		require.Eventually(t, func() bool { return h.property(ordinal, model.BalancingMode) == "continuous" }, waitTimeout, pollInterval)
	}
	return h
}

func (h holdFixture) property(ordinal int, name string) any {
	request, err := http.NewRequestWithContext(h.t.Context(), http.MethodGet, h.AdminURL(simulator.PodName(ordinal))+"/v1/cluster_config", nil)
	require.NoError(h.t, err)
	response, err := h.Client().Do(request)
	require.NoError(h.t, err)
	defer response.Body.Close()
	var config map[string]any
	require.NoError(h.t, json.NewDecoder(response.Body).Decode(&config))
	return config[name]
}

func (h holdFixture) mode() any { return h.property(0, model.BalancingMode) }

func (h holdFixture) untilDone(pass func() (system.HoldStatus, error)) {
	h.t.Helper()
	h.retry(func() error {
		status, err := pass()
		if err == nil && status.Pending != "" {
			err = errors.New(status.Pending)
		}
		return err
	})
}

func (h holdFixture) hold() (system.HoldStatus, error) {
	return h.holder.HoldBalancer(h.t.Context(), system.MoveOptions{UndoLog: h.undoLog})
}

func (h holdFixture) watch() (system.HoldStatus, error) {
	return h.holder.WatchBalancer(h.t.Context(), h.undoLog)
}

func (h holdFixture) release() (system.HoldStatus, error) {
	return h.holder.ReleaseBalancer(h.t.Context(), system.MoveOptions{UndoLog: h.undoLog})
}

func TestTheModeIsNotChangedBeforeTheUndoLogHasIt(t *testing.T) {
	h := newHoldFixture(t)
	h.undoLog.SaveErr = errors.New("the lock is gone")
	_, err := h.hold()
	require.ErrorIs(t, err, h.undoLog.SaveErr)
	assert.Equal(t, "continuous", h.mode())
}

func TestAHoldWhoseWritesGetNoAnswerIsStillUndone(t *testing.T) {
	h := newHoldFixture(t)
	loseReplies := func() func() {
		return h.Intercept(func(_ string, w http.ResponseWriter, request *http.Request, next http.Handler) {
			if request.Method == http.MethodPut && request.URL.RawQuery == "" {
				simulator.LoseReply(request, next)
			}
			next.ServeHTTP(w, request)
		})
	}
	for _, step := range []struct {
		pass func() (system.HoldStatus, error)
		mode string
	}{{h.hold, "off"}, {h.release, "continuous"}} {
		fix := loseReplies()
		_, err := step.pass()
		require.Error(t, err)
		fix()
		writes := len(h.Writes())
		h.untilDone(step.pass)
		if step.mode != "off" {
			assert.Len(t, h.Writes(), writes, "a mode that is restored already is not written again")
		}
		assert.Equal(t, step.mode, h.mode())
	}
	h.untilDone(h.hold)
	assert.Equal(t, "off", h.mode(), "Decant's own write is not mistaken for a person's")
}

func TestAStaleModeIsNotMistakenForAPersonsChange(t *testing.T) {
	h := newHoldFixture(t)
	h.untilDone(h.hold)
	fix := h.answer(answers{
		"GET /v1/cluster_config/status": body(`[{"node_id":0,"config_version":1},{"node_id":1,"config_version":99}]`),
		"GET /v1/cluster_config":        body(`{"partition_autobalancing_mode":"continuous"}`),
	})
	status, err := h.watch()
	require.NoError(t, err)
	assert.NotEmpty(t, status.Pending)
	fix()
	h.untilDone(h.release)
	assert.Equal(t, "continuous", h.mode())
}

func TestOnlyADownBrokerWithReplicasSwitchesTheBalancerOn(t *testing.T) {
	h := newHoldFixture(t)
	h.untilDone(h.hold)
	watchWhileDown := func(ordinal int) {
		h.kill(ordinal)
		require.Eventually(t, func() bool {
			state, err := h.holder.(system.Cluster).Observe(t.Context())
			broker, _ := state.Broker(int32(ordinal))
			return err == nil && !broker.Alive
		}, waitTimeout, pollInterval)
		h.untilDone(h.watch)
	}
	h.startEmpty(4)
	require.Eventually(t, func() bool { return len(h.Members()) == 5 && h.Healthy() }, waitTimeout, pollInterval)
	watchWhileDown(4)
	assert.Equal(t, "off", h.mode())
	watchWhileDown(3)
	assert.Equal(t, "continuous", h.mode())
}

func TestOnlyAPacedThrottleIsLiftedWhileABrokerIsDown(t *testing.T) {
	for _, isPaced := range []bool{true, false} {
		t.Run(fmt.Sprint("paced: ", isPaced), func(t *testing.T) {
			h := newHoldFixture(t)
			h.untilDone(h.hold)
			h.PauseMoves()
			const rate = 1 << 20
			isThrottled := func() bool { return h.property(0, "raft_learner_recovery_rate") == float64(rate) }
			h.retry(func() error {
				return h.holder.(system.Decommissioner).Decommission(t.Context(), 3, system.MoveOptions{Throttle: rate, IsPaced: isPaced, UndoLog: h.undoLog})
			})
			h.untilDone(h.watch)
			require.True(t, isThrottled())

			h.kill(2)
			require.Eventually(t, func() bool {
				_, err := h.watch()
				return err == nil && h.mode() == "continuous"
			}, waitTimeout, pollInterval)
			h.untilDone(h.watch)
			assert.Equal(t, !isPaced, isThrottled())
		})
	}
}

func TestThePlanSaysWhetherTheBalancerIsHeldOff(t *testing.T) {
	h := newHoldFixture(t)
	describe := func() string {
		note, err := h.holder.DescribeHold(t.Context())
		require.NoError(t, err)
		return note
	}
	assert.Contains(t, describe(), "It restores continuous")
	h.answer(answers{"GET /v1/features/license": body(`{"loaded":true,"license":{"expires":1700000000}}`)})
	assert.Contains(t, describe(), "leaves Redpanda's balancer on")
	assert.Empty(t, h.Writes())
}

func TestRecoveryIsDelayedForAStoppedBrokerDuringAHold(t *testing.T) {
	h := newHoldFixture(t)
	h.untilDone(h.hold)
	require.NoError(t, h.connect().DelayRecovery(t.Context(), 3, h.undoLog))
	assert.EqualValues(t, 6*60*60, h.property(0, model.AvailabilityTimeout), "the balancer is switched on while that broker is down")
}
