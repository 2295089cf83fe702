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
	forEachRun(t, func(t *testing.T, r recording) {
		report := r.report()
		var planned, copied upgrade.Bytes
		for _, move := range report.Copying.Moves {
			planned += move.Planned
			if move.Copied != nil {
				copied += *move.Copied
			}
		}
		assert.InDelta(t, int64(report.Copying.Planned), int64(planned), 0.01*float64(planned))
		assert.Equal(t, report.Copying.Copied, copied)
	})
}

func TestOnlyKafkasFiguresAreMeasured(t *testing.T) {
	kafka, redpanda := openRecording(t, "move-in-waves").report(), openRecording(t, "move-with-surge").report()
	assert.False(t, kafka.Copying.Estimated)
	assert.InEpsilon(t, int64(kafka.Copying.Planned), int64(kafka.Copying.Copied), 0.25, "the lab's auditor writes during the moves")
	assert.NotContains(t, kafka.Text(), "estimate")
	assert.Regexp(t, `Copied +~.*an estimate`, redpanda.Text())
}

func TestBytesCountedForAMove(t *testing.T) {
	cluster := model.ClusterRef{Namespace: "streaming", Name: "broker", System: "kafka"}
	surge := activities.BrokerMove{Member: model.Member{Cluster: cluster, Pod: "broker-3"}, Permanent: true}
	sizeRead := fakeCall(t, "PinSurge", cluster, activities.SurgeBrokers{Bytes: map[string]upgrade.Bytes{"broker-3": 1000}})
	withProgress := func(c *activityCall, left, total upgrade.Bytes) *activityCall {
		c.previousWait.Progress = &upgrade.Progress{BytesLeft: left, BytesTotal: total}
		return c
	}
	emptied := func() *activityCall { return fakeCall(t, "AwaitEmpty", surge, struct{}{}) }
	restored := func() *activityCall {
		return fakeCall(t, "HandBack", activities.PlacementRestore{Cluster: cluster}, "")
	}
	for name, test := range map[string]struct {
		calls   []*activityCall
		copied  string
		partial bool
	}{
		"its size, though the readings began late": {[]*activityCall{sizeRead, withProgress(emptied(), 100, 700)}, "1000 B", false},
		"its readings, if there is no size":        {[]*activityCall{withProgress(emptied(), 100, 700)}, "700 B", false},
		"nothing, if there is neither":             {[]*activityCall{emptied()}, "not recorded", true},
		"its last reading, while unfinished":       {[]*activityCall{sizeRead, withProgress(fakeCall(t, "AwaitEmpty", surge, nil), 600, 700)}, "400 B", true},
		"the restore of each rack":                 {[]*activityCall{withProgress(restored(), 1, 300), restored(), withProgress(restored(), 1, 200)}, "500 B", false},
	} {
		t.Run(name, func(t *testing.T) {
			copying := copyingOf(&rootRecord{}, upgrade.Plan{}, test.calls, nil)
			require.Len(t, copying.Moves, 1)
			assert.Equal(t, test.copied, copying.Moves[0].describeCopied(""))
			assert.Equal(t, test.partial, copying.Partial)
		})
	}
}
