package progress_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/upgrade"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func TestASteadyMoveGivesItsRateAndTimeRemainingAcrossARestart(t *testing.T) {
	meter := progress.ResumeMeter(nil)
	require.Nil(t, meter.Update(second(0), 4, 1000).TimeRemaining)
	earlier := meter.Update(second(20), 4, 800)
	require.Equal(t, upgrade.Bytes(10), earlier.BytesPerSecond)

	require.Equal(t, upgrade.Progress{
		ReplicasLeft: 2, ReplicasTotal: 4, BytesLeft: 500, BytesTotal: 1000, BytesPerSecond: 10,
		TimeRemaining: new(upgrade.Duration(50 * time.Second)), StartedAt: second(0), AdvancedAt: second(50),
	}, progress.ResumeMeter(&earlier).Update(second(50), 2, 500))
}

func TestAStalledMoveLosesItsEstimateAndARestartDoesNotHideTheStall(t *testing.T) {
	meter := progress.ResumeMeter(nil)
	meter.Update(second(0), 4, 100_000)
	var reading upgrade.Progress
	for at := 10; at <= 300; at += 10 {
		reading = meter.Update(second(at), 4, 50_000)
	}
	require.Nil(t, reading.TimeRemaining)
	require.Equal(t, second(10), progress.ResumeMeter(&reading).Update(second(310), 4, 50_000).AdvancedAt)
}

func TestWritesThatOutpaceTheCopyAreNoProgress(t *testing.T) {
	meter := progress.ResumeMeter(nil)
	for i, left := range []upgrade.Bytes{1000, 1200, 1100, 1500, 1001} {
		reading := meter.Update(second(10*i), 4, left)
		require.Equal(t, second(0), reading.AdvancedAt)
		require.GreaterOrEqual(t, reading.Percent(), 0)
	}
}

func TestALateTopicAddsToTheTotals(t *testing.T) {
	meter := progress.ResumeMeter(nil)
	meter.Update(second(0), 4, 1000)
	meter.Update(second(10), 1, 200)
	reading := meter.Update(second(20), 3, 500)
	require.Equal(t, 6, reading.ReplicasTotal)
	require.Equal(t, upgrade.Bytes(1300), reading.BytesTotal)
}

func TestAVerySlowMoveDoesNotOverflowTheEstimate(t *testing.T) {
	meter := progress.ResumeMeter(nil)
	meter.Update(second(0), 1, 1<<50)
	require.Greater(t, time.Duration(*meter.Update(second(20), 1, 1<<50-20).TimeRemaining), 365*24*time.Hour)
}
