package report

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func TestTheMovesAddUpToTheTotals(t *testing.T) {
	everyRun(t, func(t *testing.T, r record) {
		report := r.report()
		var planned, copied upgrade.Bytes
		for _, move := range report.Copying.Moves {
			if planned += move.Planned; move.Copied != nil {
				copied += *move.Copied
			}
		}
		assert.InDelta(t, int64(report.Copying.Planned), int64(planned), 0.01*float64(planned))
		assert.Equal(t, report.Copying.Copied, copied)
	})
}

func TestOnlyKafkasFiguresAreMeasured(t *testing.T) {
	kafka, redpanda := saved(t, "move-in-waves").report(), saved(t, "move-with-surge").report()
	assert.False(t, kafka.Copying.Estimated)
	assert.InEpsilon(t, int64(kafka.Copying.Planned), int64(kafka.Copying.Copied), 0.25, "the auditor writes meanwhile")
	assert.NotContains(t, kafka.Text(), "estimate")
	assert.Regexp(t, `Copied +~.*an estimate`, redpanda.Text())
}

func TestWhatAMoveCountsFor(t *testing.T) {
	cluster := model.ClusterRef{Namespace: "streaming", Name: "broker", System: "kafka"}
	surge := activities.BrokerMove{Member: model.Member{Cluster: cluster, Pod: "broker-3"}, Final: true}
	pinned := step(t, "PinSurge", cluster, activities.SurgeBrokers{Bytes: map[string]upgrade.Bytes{"broker-3": 1000}})
	reading := func(c *call, left, total upgrade.Bytes) *call {
		c.seen.Progress = &upgrade.Progress{BytesLeft: left, BytesTotal: total}
		return c
	}
	emptied := func() *call { return step(t, "AwaitEmpty", surge, struct{}{}) }
	handedBack := func() *call { return step(t, "HandBack", activities.PlacementRestore{Cluster: cluster}, "") }
	for name, test := range map[string]struct {
		calls   []*call
		copied  string
		partial bool
	}{
		"its size, though the readings began late": {[]*call{pinned, reading(emptied(), 100, 700)}, "1000 B", false},
		"its readings, if there is no size":        {[]*call{reading(emptied(), 100, 700)}, "700 B", false},
		"nothing, if there is neither":             {[]*call{emptied()}, "no figure", true},
		"its last reading, while unfinished":       {[]*call{pinned, reading(step(t, "AwaitEmpty", surge, nil), 600, 700)}, "400 B", true},
		"each rack's hand-back":                    {[]*call{reading(handedBack(), 1, 300), handedBack(), reading(handedBack(), 1, 200)}, "500 B", false},
	} {
		t.Run(name, func(t *testing.T) {
			copying := copyingOf(&board{}, upgrade.Plan{}, test.calls, nil)
			require.Len(t, copying.Moves, 1)
			assert.Equal(t, test.copied, copying.Moves[0].copied(""))
			assert.Equal(t, test.partial, copying.Partial)
		})
	}
}
