package cli

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestAPipeGetsOnePlainLineForEachChange(t *testing.T) {
	t.Setenv("TERM", "xterm")
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	ended := movingStatus(50)
	ended.Phase, ended.Message, ended.Progress = upgrade.PhaseAborted, "rolled back", nil
	ended.Notes, ended.FinishedAt = []string{"broker-3 stays"}, noon.Add(time.Minute)

	screen := newDisplay(writer)
	for i, status := range []upgrade.Status{
		movingStatus(100), movingStatus(99), movingStatus(50), movingStatus(50, stalled), movingStatus(50, stalled), movingStatus(50), ended,
	} {
		screen.update(status, noon.Add(time.Duration(i+2)*time.Second))
	}
	require.NoError(t, writer.Close())

	text, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, `12:00:00 old-0: cordon
12:00:01 old-0: wait for partition movement
12:00:02 old-0: wait for partition movement: 0%, 2 of 4 replicas and 100 MiB left, 1 MiB/s, about 1m40s to go
12:00:04 old-0: wait for partition movement: 50%, 2 of 4 replicas and 50 MiB left, 1 MiB/s, about 50s to go
12:00:05 blocked: streaming/broker-0: nothing moves [stalled] Fix: Free some disk.
12:00:07 no longer blocked
12:01:00 note: broker-3 stays
12:01:00 aborted: rolled back
`, string(text))
}

func TestALastingOutageIsWrittenOnce(t *testing.T) {
	var out strings.Builder
	screen := newDisplay(&out)
	screen.showError(errors.New("no worker"))
	screen.showError(errors.New("no worker"))
	screen.update(upgrade.Status{}, noon)
	require.Regexp(t, `^\S+ no worker\n12:00:00 the status can be read again\n$`, out.String())
}

// A frame that the terminal wraps or scrolls could not be redrawn in place.
func TestATerminalFrameFitsTheScreenAndReplacesTheLast(t *testing.T) {
	const width, height, erase = 30, 8, "\r\x1b[J"
	var out strings.Builder
	screen := &screenDisplay{out: &out, size: func() (int, int, error) { return width, height, nil }}

	status := movingStatus(25)
	screen.update(status, noon)
	frame, first := strings.CutPrefix(out.String(), erase)
	require.True(t, first, "the first frame must not move up over earlier output")
	require.Equal(t, height-1, strings.Count(frame, "\n"))
	for row := range strings.SplitSeq(frame, "\n") {
		require.Less(t, utf8.RuneCountInString(row), width)
	}

	out.Reset()
	status.Phase = upgrade.PhaseFailed
	screen.update(status, noon)
	require.True(t, strings.HasPrefix(out.String(), "\x1b[7A"+erase))
	require.Contains(t, out.String(), "old-1: pending", "the last frame is whole")
}

func TestAListShowsDryRunsCleanupsAndAMissingWorker(t *testing.T) {
	list := renderList([]upgrade.Summary{
		{ID: "try", Kind: upgrade.KindDryRun, Phase: upgrade.PhaseSucceeded}, {ID: "old.cleanup", Kind: upgrade.KindCleanup, Phase: upgrade.PhaseRunning},
		{ID: "real", Phase: upgrade.PhaseRunning, NoWorker: true, NodesTotal: 3},
	})
	require.Regexp(t, `try +dry run +- .*\nold.cleanup +cleanup, running +- .*\nreal +waiting for a worker +0/3`, list)
}

// linesWith shows each status for the given time, and returns the lines of output that contain text.
func linesWith(text string, interval time.Duration, statuses ...upgrade.Status) (lines []string) {
	var out strings.Builder
	screen := newDisplay(&out)
	for i, status := range statuses {
		screen.update(status, noon.Add(time.Duration(i)*interval))
	}
	for line := range strings.SplitSeq(out.String(), "\n") {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestAPipeGetsEachCauseOfTheThrottleAtMostOnceAMinute(t *testing.T) {
	up, down := throttledStatus(9, upgrade.ThrottleRaised, "all is well"), throttledStatus(4, upgrade.ThrottleLowered, "a follower lags")
	floor, lifted := throttledStatus(2, upgrade.ThrottleFloor, ""), throttledStatus(0, upgrade.ThrottleLifted, "a copy is missing")
	statuses := []upgrade.Status{up, down, up, down, floor, floor, up, up, lifted}
	require.Equal(t, []string{
		"12:00:00 throttle 9 MiB/s (raised): all is well; latency on the slowest broker: 41ms",
		"12:00:10 throttle 4 MiB/s (lowered): a follower lags; latency on the slowest broker: 41ms",
		"12:00:40 throttle 2 MiB/s (floor): latency on the slowest broker: 41ms",
		"12:01:00 throttle 9 MiB/s (raised): all is well; latency on the slowest broker: 41ms",
		"12:01:20 throttle lifted: a copy is missing; latency on the slowest broker: 41ms",
	}, linesWith("0 throttle ", 10*time.Second, statuses...))
	require.Equal(t, []string{"12:00:40 WARNING: " + upgrade.FloorWarning}, linesWith("WARNING", 10*time.Second, statuses...))
}

func TestAPipeGetsTheTimeRemainingAfterEachNodeAndEveryTenMinutes(t *testing.T) {
	first, second := movingStatus(25), movingStatus(25)
	first.TimeRemaining, second.TimeRemaining = new(upgrade.Duration(time.Hour)), new(upgrade.Duration(time.Minute))
	second.Nodes[0].State = upgrade.TaskDone
	require.Equal(t, []string{
		"12:00:00 0 of 2 nodes upgraded; time remaining: about 1h",
		"12:10:00 0 of 2 nodes upgraded; time remaining: about 1h",
		"12:15:00 1 of 2 nodes upgraded; time remaining: about 1m",
	}, linesWith("time remaining", 5*time.Minute, first, first, first, second, second))
}
