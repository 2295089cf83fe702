package httpapi

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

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
		// seen is true if the caller passes the Decant-State from before the change as the parameter after.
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
		assert.Equal(t, maxWait, time.Since(began))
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
			"/u?after=0": "after has no effect without wait", "/u?wait=%zz": "bad query",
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
