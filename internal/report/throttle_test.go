package report

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

var throttlePage = flag.String("throttle-page", "", "a file to which TestTheThrottleOfARunOfDaysStaysReadable writes its page")

func sampleAt(at int, mebibytes upgrade.Bytes, cause upgrade.ThrottleCause, reason string) model.ThrottleSample {
	return model.ThrottleSample{At: second(at), Throttle: mebibytes << 20, Cause: cause, Reason: reason}
}

func tracedCall(cluster string, until int, samples ...model.ThrottleSample) *activityCall {
	return &activityCall{Span: during(0, until), throttle: model.ThrottleTrace{Cluster: cluster, Samples: samples}}
}

func TestOverlappingSamplesMergeAndLostSamplesLeaveAGap(t *testing.T) {
	clusters := throttlingOf([]*activityCall{
		{Span: during(0, 5)},
		tracedCall("b", 20),
		tracedCall("a", 100, sampleAt(0, 1, upgrade.ThrottleStarting, ""), sampleAt(30, 2, upgrade.ThrottleRaised, "")),
		tracedCall("a", 50, sampleAt(10, 1, upgrade.ThrottleStarting, ""), sampleAt(40, 3, upgrade.ThrottleRaised, "")),
		tracedCall("a", 200, sampleAt(102, 4, upgrade.ThrottleRaised, "")),
		tracedCall("a", 400, sampleAt(300, 5, upgrade.ThrottleRaised, "")),
		tracedCall("c", 7, sampleAt(9, 6, upgrade.ThrottleFixed, "")),
	})
	require.Len(t, clusters, 2)
	assert.Equal(t, []Span{during(0, 10), during(10, 30), during(30, 40), during(40, 102), during(102, 200), during(300, 400)},
		lists.Map(clusters[0].Periods, func(p ThrottlePeriod) Span { return p.Span }))
	assert.Equal(t, Throttling{"c", []ThrottlePeriod{{Span: during(9, 9), Throttle: 6 << 20, Cause: upgrade.ThrottleFixed}}}, clusters[1])
	assert.NotRegexp(t, "NaN|Inf", pageOf(t, Report{Span: during(0, 400), Throttles: clusters}))
}

func TestTheTextSaysWhyTheThrottleChanged(t *testing.T) {
	slow := sampleAt(60, 4, upgrade.ThrottleLowered, "broker 1 is slow")
	slow.ResponseTime = upgrade.Duration(80 * time.Millisecond)
	text := Report{Throttles: throttlingOf([]*activityCall{tracedCall("streaming/broker", 200,
		sampleAt(0, 2, upgrade.ThrottleStarting, "a move has begun"), sampleAt(10, 5, upgrade.ThrottleRaised, "clients are well"),
		sampleAt(20, 8, upgrade.ThrottleRaised, ""), slow, sampleAt(70, 3, upgrade.ThrottleFloor, "clients write 2 MiB/s"),
		sampleAt(160, 0, upgrade.ThrottleLifted, "orders-0 is a copy short"),
	)})}.Text()
	assert.Contains(t, text, "WARNING: For 1m 30s, no rate suited both the clients of streaming/broker and the move.")
	assert.Contains(t, strings.ReplaceAll(text, second(0).Format("2 Jan 15:"), ""), `
Throttle of streaming/broker
  The limit for each broker was between 2 MiB/s and 8 MiB/s, with a median of 3 MiB/s.
  The latency that Decant saw on the slowest broker was 80ms.
  The samples show that Decant lowered the limit 2 times.
  The limit was at its floor for 1m 30s.
  The limit was lifted for 40s.
  00:00  starting  for 10s     2 MiB/s             a move has begun
  00:10  raised    for 50s     2 MiB/s to 8 MiB/s  clients are well
  01:00  lowered   for 10s     8 MiB/s to 4 MiB/s  broker 1 is slow
  01:10  floor     for 1m 30s  4 MiB/s to 3 MiB/s  clients write 2 MiB/s
  02:40  lifted    for 40s     no limit            orders-0 is a copy short
`)
}

func TestTheReportReadsTheThrottleFromTheActivitiesResults(t *testing.T) {
	run := openRecording(t, "move-with-surge")
	began := run.calls(activities.AwaitEmpty.Name)[0].From
	result, err := json.Marshal(activities.Outcome[activities.Nothing]{Done: true, Throttle: model.ThrottleTrace{
		Cluster: "other/cluster", Samples: []model.ThrottleSample{{At: began, Throttle: 7 << 20, Cause: upgrade.ThrottleFixed}},
	}})
	require.NoError(t, err)
	report := run.withResult(activities.AwaitEmpty.Name, string(result)).report()
	assert.Contains(t, report.Text(), "Throttle of other/cluster\n  The limit for each broker was 7 MiB/s.\n")
	assert.Contains(t, pageOf(t, report), `<path class="line" d="M0 12.5V12.5H1000"/>`)
}

func TestAPlotKeepsEveryPeakAndShowsEveryGap(t *testing.T) {
	periods := []ThrottlePeriod{
		{Span: during(0, 20_000), Throttle: 10}, {Span: during(20_000, 20_001), Throttle: 90}, {Span: during(20_001, 20_002), Throttle: 5},
		{Span: during(20_002, 50_000), Throttle: 20}, {Span: during(50_000, 60_000), Cause: upgrade.ThrottleLifted}, {Span: during(60_000, 100_000), Throttle: 30},
	}
	line, area := drawSteps(foldedAxis(during(0, 100_000), nil, 0), periods,
		func(p ThrottlePeriod) upgrade.Bytes { return p.Throttle }, func(b upgrade.Bytes) float64 { return float64(b) })
	assert.Equal(t, "M0 90.0V90.0H200V10.0V95.0V80.0H500M600 70.0V70.0H1000", line)
	assert.Equal(t, "M0 100V90.0H200V10.0V95.0V80.0H500V100ZM600 100V70.0H1000V100Z", area)
}

func TestAResponseTimeIsHeldOnlyBriefly(t *testing.T) {
	held := withHeldResponseTimes([]ThrottlePeriod{{Span: during(0, 1)}, {Span: during(1, 5), ResponseTime: 7}, {Span: during(5, 9)}, {Span: during(9, 60)}})
	assert.Equal(t, []upgrade.Duration{0, 7, 7, 0}, lists.Map(held, func(p ThrottlePeriod) upgrade.Duration { return p.ResponseTime }))
}

func TestTheScalesCoverEveryValue(t *testing.T) {
	for value := int64(1); value < 1<<58; value = value*3/2 + 1 {
		levels, height := rateScale(upgrade.Bytes(value))
		assert.InDelta(t, 75, height(upgrade.Bytes(value)), 25, value)
		assert.InDelta(t, 4, len(levels), 2, value)
		for _, factor := range []int64{1, 19, 20} {
			levels, height := responseTimeScale(upgrade.Duration(value), upgrade.Duration(value*factor))
			assert.InDelta(t, 5, len(levels), 3, value)
			assert.InDelta(t, 50, height(upgrade.Duration(value)), 50, value)
		}
	}
}

// Four nights of copying, with a sample every five seconds. The clients are too busy for an hour of the second night,
// and a broker is down for a while in the third.
func TestTheThrottleOfARunOfDaysStaysReadable(t *testing.T) {
	const hour = 3600
	random := rand.New(rand.NewPCG(1, 2))
	var calls []*activityCall
	for night := range 4 {
		call, rate := tracedCall("streaming/broker", (24*night+8)*hour), upgrade.Bytes(10)
		for at := 24 * night * hour; second(at).Before(call.Until); at += 5 {
			room := upgrade.Bytes(120 + 15*(at/hour%8) + random.IntN(30))
			sample, responseTime := sampleAt(at, rate+1, upgrade.ThrottleRaised, "clients are well"), 6+2*random.Float64()
			switch {
			case at/hour == 27:
				sample, responseTime = sampleAt(at, 30, upgrade.ThrottleFloor, "clients write 25 MiB/s to the partitions that are moving"), 20*responseTime
			case at/(hour/2) == 100:
				sample = sampleAt(at, 0, upgrade.ThrottleLifted, "orders-3 is a copy short")
			case rate > room:
				responseTime *= 3
				sample = sampleAt(at, rate*4/5, upgrade.ThrottleLowered, fmt.Sprintf("broker 2 answers in %.0f ms, and in 7 ms when idle", responseTime))
			}
			sample.ResponseTime, rate = upgrade.Duration(responseTime*float64(time.Millisecond)), sample.Throttle>>20
			call.throttle.Samples = append(call.throttle.Samples, sample)
		}
		calls = append(calls, call)
	}
	report := Report{Span: during(0, 80*hour), Throttles: throttlingOf(calls)}
	page := pageOf(t, report)
	if *throttlePage != "" {
		require.NoError(t, os.WriteFile(*throttlePage, []byte(page), 0o600))
	}
	assert.Less(t, len(page), 150_000)
	assert.Less(t, strings.Count(report.Text(), "\n"), 40)
	assert.Regexp(t, `floor +for 1h 00m`, report.Text())
	assert.Regexp(t, `lifted +for 30m 00s`, report.Text())
	assert.Contains(t, page, "The throttle reached its floor.")
	assert.Len(t, report.Throttles[0].section().Changes, 3+maxShownOfCause)
}
