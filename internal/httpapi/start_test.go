package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

func blockedBy(blocker upgrade.Blocker) func(upgrade.Request) (upgrade.Plan, error) {
	return func(upgrade.Request) (upgrade.Plan, error) {
		return upgrade.Plan{Blockers: []upgrade.Blocker{blocker}}, nil
	}
}

func failingPlan(err error) func(upgrade.Request) (upgrade.Plan, error) {
	return func(upgrade.Request) (upgrade.Plan, error) { return upgrade.Plan{}, err }
}

var otherUpgradeBlocker = upgrade.Blocker{Reason: upgrade.ReasonInProgress, Subject: "old-0", Message: "it is held by upgrade first", Upgrade: "first"}

func TestABlockedPlanReturns200AndItsUpgradeStarts(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		assert.Equal(t, "false", f.send("POST /v1/plans", oneNode).requireStatus(200).Header().Get("Decant-Blocked"))
		f.plan = blockedBy(upgrade.Blocker{Reason: upgrade.ReasonUnhealthy})
		planned := f.send("POST /v1/plans", "nodes: [old-0]").requireStatus(200)
		assert.True(t, bodyOf[upgrade.Plan](planned).Blocked())
		assert.Equal(t, "true", planned.Header().Get("Decant-Blocked"))
		assert.Empty(t, f.temporal.runs)
		f.send("POST /v1/upgrades", oneNode).requireStatus(201)
	})
}

func TestAStartAndItsRetryNeedNoWorker(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.noWorker = true
		for _, code := range []int{201, 200} {
			started := f.send("POST /v1/upgrades", oneNode, withKey("build-7")).requireStatus(code)
			status := bodyOf[upgrade.Status](started)
			assert.Equal(t, "/v1/upgrades/"+status.ID, started.Header().Get("Location"))
			assert.Equal(t, upgrade.PhaseRunning, status.Phase)
			assert.Equal(t, []string{"old-0"}, status.Request.Nodes)
			memo := f.temporal.runs[status.ID].memo
			assert.Equal(t, "ci (static token)", memo[upgrade.MemoStartedBy])
			assert.NotContains(t, fmt.Sprint(status, memo, f.log.String()), "build-7")
		}
	})
}

func TestARequestThatMustFailStartsNoUpgrade(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.send("POST /v1/upgrades", `{"nodes": ["old-0"], "dryrun": true}`).requireProblem(400, `did you mean "dryRun"`)
		f.send("POST /v1/upgrades?dryRun=true", oneNode).requireProblem(400, `unknown query parameter "dryRun"`)
		f.send("POST /v1/upgrades", "").requireProblem(400, "it is empty")
		f.send("POST /v1/upgrades", oneNode, withKey("")).requireProblem(400, idempotencyKeyHeader)
		f.send("POST /v1/upgrades", oneNode, withKey("a"), withKey("b")).requireProblem(400, idempotencyKeyHeader)
		f.send("POST /v1/upgrades", oneNode, withKey(strings.Repeat("k", maxIdempotencyKeyLength+1))).requireProblem(400, idempotencyKeyHeader)
		f.plan = failingPlan(upgrade.BadInput("unknown node old-0"))
		f.send("POST /v1/upgrades", oneNode, withKey("a")).requireProblem(400, "unknown node")
		f.plan = failingPlan(errors.New("cannot list nodes"))
		f.send("POST /v1/upgrades", oneNode, withKey("a")).requireProblem(503, "cannot list nodes")
		f.plan = blockedBy(otherUpgradeBlocker)
		assert.Equal(t, "first", f.send("POST /v1/upgrades", oneNode, withKey("a")).requireProblem(409, "held by upgrade first").Upgrade)
		assert.Empty(t, f.temporal.runs)

		f.send("POST /v1/upgrades", `{nodes: [old-0], dryRun: true}`, withKey("a")).requireStatus(201)
		f.send("POST /v1/upgrades", `{nodes: [old-0], trigger: drain}`).requireStatus(201)
	})
}

func TestAnIdempotencyKeyIdentifiesOneUpgrade(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		id := bodyOf[upgrade.Status](f.send("POST /v1/upgrades", oneNode, withKey("a")).requireStatus(201)).ID
		assert.NotEqual(t, id, bodyOf[upgrade.Status](f.send("POST /v1/upgrades", oneNode, withKey("b")).requireStatus(201)).ID)
		f.temporal.set(id, inPhase(upgrade.PhaseSucceeded))
		f.plan = failingPlan(upgrade.BadInput("unknown node old-0"))

		replayed := bodyOf[upgrade.Status](f.send("POST /v1/upgrades", "settle: 0.5m\nmaxUnavailable: 1\nnodes: [old-0]", withKey("a"), withToken("pod-secret")).requireStatus(200))
		assert.Equal(t, id, replayed.ID)
		assert.Equal(t, upgrade.PhaseSucceeded, replayed.Phase)
		assert.Equal(t, id, f.send("POST /v1/upgrades", `{nodes: [old-0], dryRun: true}`, withKey("a")).requireProblem(409, "a different request").Upgrade)

		f.temporal.set(starter.KeyedID("taken by hand"), nil)
		f.send("POST /v1/upgrades", oneNode, withKey("taken by hand")).requireProblem(409, "a different request")
		f.temporal.setDown(true)
		f.send("POST /v1/upgrades", oneNode, withKey("a")).requireProblem(503, "Temporal")
	})
}

// While one call plans, another worker starts the same upgrade, which locks the node or even ends.
func TestAStartThatLosesARaceReturnsTheWinnersUpgrade(t *testing.T) {
	for phase, plan := range map[upgrade.Phase]func(upgrade.Request) (upgrade.Plan, error){
		upgrade.PhaseRunning: blockedBy(otherUpgradeBlocker), upgrade.PhaseSucceeded: failingPlan(upgrade.BadInput("unknown node")), upgrade.PhaseFailed: failingPlan(nil),
	} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.plan = func(request upgrade.Request) (upgrade.Plan, error) {
				_, err := starter.New(f.temporal).StartOnce(t.Context(), starter.KeyedID("a"), request)
				require.NoError(t, err)
				f.temporal.set(starter.KeyedID("a"), inPhase(phase))
				return plan(request)
			}
			assert.Equal(t, phase, bodyOf[upgrade.Status](f.send("POST /v1/upgrades", oneNode, withKey("a")).requireStatus(200)).Phase)
		})
	}
}

func TestConcurrentStartsCreateOneUpgradeAndLimitTheirPlans(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		var planning, created atomic.Int32
		f.plan = func(upgrade.Request) (upgrade.Plan, error) {
			defer planning.Add(-1)
			assert.LessOrEqual(t, int(planning.Add(1)), maxConcurrentPlans)
			time.Sleep(time.Second)
			return upgrade.Plan{}, nil
		}
		var tries sync.WaitGroup
		for range 20 {
			tries.Go(func() {
				if code := f.send("POST /v1/upgrades", oneNode, withKey("a")).Code; code != http.StatusOK {
					assert.Equal(t, http.StatusCreated, code)
					created.Add(1)
				}
			})
		}
		tries.Wait()
		assert.EqualValues(t, 1, created.Load())
	})
}
