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

func TestStatusHeadersHaveWhatAScriptNeeds(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.set("pool 1/v1.35", awaiting(strings.Fields("a b c d e f g h i j k")...))
		got := f.send("GET /v1/upgrades/pool%201%2Fv1.35", "").requireStatus(200)
		assert.Equal(t, "/v1/upgrades/pool%201%2Fv1.35", got.Header().Get("Location"))
		assert.Equal(t, "running", got.Header().Get("Decant-Phase"))
		assert.Equal(t, "a b c d e f g h i j", got.Header().Get("Decant-Awaiting-Nodes"))
		assert.Len(t, bodyOf[upgrade.Status](got).AwaitingNodes, 11)
		assert.NotContains(t, got.Body.String(), "$schema")
	})
}

// Each change comes 10 s into a wait of one minute, on the fake clock.
func TestWhichChangesEndALongPoll(t *testing.T) {
	const atOnce, atTheChange, never = 0, 10 * time.Second, time.Minute
	blocked := func(subject, message string) func(*upgrade.Status) {
		return func(s *upgrade.Status) {
			s.Phase, s.Blockers = upgrade.PhaseBlocked, []upgrade.Blocker{{Reason: upgrade.ReasonStalled, Subject: subject, Message: message}}
		}
	}
	for name, c := range map[string]struct {
		before, change func(*upgrade.Status)
		// seen is true if the caller passes the Decant-State from before the change as ?after=.
		seen bool
		want time.Duration
	}{
		"nothing":                    {want: never},
		"progress":                   {change: func(s *upgrade.Status) { s.Message, s.Progress = "moving", &upgrade.Progress{} }, want: never},
		"the end":                    {change: inPhase(upgrade.PhaseFailed), want: atTheChange},
		"an awaited node":            {change: awaiting("a"), want: atTheChange},
		"a node done":                {change: func(s *upgrade.Status) { s.Nodes = []upgrade.Task{{State: upgrade.TaskDone}} }, want: atTheChange},
		"an alarm":                   {change: func(s *upgrade.Status) { s.Alarms = []upgrade.Alarm{{}} }, want: atTheChange},
		"another blocker":            {before: blocked("a", ""), change: blocked("b", ""), want: atTheChange},
		"a reworded blocker":         {before: blocked("a", "for 5m"), change: blocked("a", "for 6m"), want: never},
		"an end that has been seen":  {before: inPhase(upgrade.PhaseSucceeded), seen: true, want: atOnce},
		"a node that is awaited":     {before: awaiting("a"), want: atOnce},
		"an awaited approval":        {before: func(s *upgrade.Status) { s.AwaitingApproval = true }, want: atOnce},
		"an awaited node, once seen": {before: awaiting("a"), seen: true, want: never},
		"the next awaited node":      {before: awaiting("a"), change: awaiting("b"), seen: true, want: atTheChange},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(t *testing.T, f *fixture) {
				f.temporal.set("u", c.before)
				line := "GET /v1/upgrades/u?wait=1m&after="
				if c.seen {
					line += f.send("GET /v1/upgrades/u", "").requireStatus(200).Header().Get("Decant-State")
				}
				defer time.AfterFunc(atTheChange-time.Millisecond, func() { f.temporal.set("u", c.change) }).Stop()
				began := time.Now()
				got := f.send(line, "").requireStatus(200)
				assert.Equal(t, c.want, time.Since(began))
				assert.Equal(t, f.send("GET /v1/upgrades/u", "").Body.String(), got.Body.String())
			})
		})
	}
}

func TestAChangeBetweenTwoPollsIsNotMissedAndAWaitIsBounded(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.set("u", nil)
		began := time.Now()
		state := f.send("GET /v1/upgrades/u?wait=24h", "").requireStatus(200).Header().Get("Decant-State")
		f.temporal.set("u", inPhase(upgrade.PhasePaused))
		assert.Equal(t, "paused", f.send("GET /v1/upgrades/u?wait=1m&after="+state, "").requireStatus(200).Header().Get("Decant-Phase"))
		assert.Equal(t, maxLongPollWait, time.Since(began))
	})
}

func TestALongPollSurvivesAnOutageButNeverHidesOne(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.set("u", nil)
		short, long := f.sendAsync("GET /v1/upgrades/u?wait=10s"), f.sendAsync("GET /v1/upgrades/u?wait=1m")
		f.temporal.setDown(true)
		(<-short).requireProblem(503, "Temporal")
		f.temporal.setDown(false)
		(<-long).requireStatus(200)
		f.temporal.noWorker = true
		f.send("GET /v1/upgrades/u?wait=1s", "").requireProblem(503, "no worker is polling")
	})
}

func TestBadReadsNameTheirCause(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.set("u", nil)
		for query, cause := range map[string]string{
			"/u?wait=30": "30 has no unit", "/u?wait=-1s": "not a duration", "/u?wiat=1s": `did you mean "wait"`, "/u?wait=1s&wait=2s": "twice",
			"/u?after=0": "?after= requires ?wait=", "/u?wait=%zz": "bad query",
			"?limit=0": "from 1 to 200", "?limit=201": "from 1 to 200", "?limit=ten": "from 1 to 200", "?pageToken=nonsense": "page token", "?pageToken=!": "page token",
		} {
			f.send("GET /v1/upgrades"+query, "").requireProblem(400, cause)
		}
		for _, id := range []string{"other", "other?wait=1m", "%ff", strings.Repeat("u", maxIDLength+1)} {
			f.send("GET /v1/upgrades/"+id, "").requireProblem(404, "no such upgrade")
		}
	})
}

func TestPagesListEveryUpgradeOnce(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		assert.JSONEq(t, `{"upgrades": []}`, f.send("GET /v1/upgrades", "").requireStatus(200).Body.String())
		for i := range defaultPageSize + 2 {
			f.temporal.set(fmt.Sprintf("u%02d", i), nil)
		}
		first := bodyOf[starter.Page](f.send("GET /v1/upgrades", "").requireStatus(200))
		require.Len(t, first.Upgrades, defaultPageSize)
		last := bodyOf[starter.Page](f.send("GET /v1/upgrades?limit=3&pageToken="+first.NextPageToken, "").requireStatus(200))
		require.Len(t, last.Upgrades, 2)
		assert.Equal(t, "u50", last.Upgrades[0].ID)
		assert.Empty(t, last.NextPageToken)
		f.temporal.setDown(true)
		f.send("GET /v1/upgrades", "").requireProblem(503, "Temporal")
	})
}
