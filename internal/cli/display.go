package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/decant/decant/upgrade"
)

// display shows the progress of a running upgrade.
type display interface {
	update(status upgrade.Status, now time.Time)
	// showError shows that the status could not be read. The command keeps trying to read the status after such an
	// error.
	showError(err error)
}

func newDisplay(out io.Writer) display {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return &screenDisplay{out: out, size: func() (int, int, error) { return term.GetSize(int(file.Fd())) }}
	}
	return &lineDisplay{out: out, writtenLines: map[timedLine]bool{}, causeWrittenAt: map[upgrade.ThrottleCause]time.Time{}}
}

// screenDisplay redraws the status in place.
type screenDisplay struct {
	out            io.Writer
	size           func() (width, height int, err error)
	lastStatusText string
	rowsDrawn      int
}

func (d *screenDisplay) update(status upgrade.Status, now time.Time) {
	d.lastStatusText = renderStatus(status, now)
	d.draw(d.lastStatusText, status.Phase.Ended())
}

func (d *screenDisplay) showError(err error) {
	d.draw(fmt.Sprintf("! %v\n\n%s", err, d.lastStatusText), false)
}

// draw replaces the previous frame. It wraps long lines itself, because it must know how many rows to move the cursor
// up for the next frame.
func (d *screenDisplay) draw(text string, isLastFrame bool) {
	width, height, err := d.size()
	if err != nil || width < 2 || height < 2 {
		width, height = 80, 24
	}
	var rows []string
	for line := range strings.Lines(text) {
		runes := []rune(strings.TrimSuffix(line, "\n"))
		for len(runes) >= width {
			end := width - 1
			for end > width/2 && runes[end] != ' ' {
				end--
			}
			if runes[end] != ' ' {
				end = width - 1
			}
			rows, runes = append(rows, string(runes[:end])), runes[end:]
		}
		rows = append(rows, string(runes))
	}
	if !isLastFrame {
		rows = rows[:min(len(rows), height-1)]
	}
	cursorUp := ""
	if d.rowsDrawn > 0 {
		cursorUp = fmt.Sprintf("\x1b[%dA", d.rowsDrawn)
	}
	fmt.Fprintf(d.out, "%s\r\x1b[J%s\n", cursorUp, strings.Join(rows, "\n"))
	d.rowsDrawn = len(rows)
}

// lineDisplay writes one plain line for each change, for pipes and logs.
type lineDisplay struct {
	out               io.Writer
	writtenLines      map[timedLine]bool
	previous          upgrade.Status
	progressWrittenAt time.Time
	percentWritten    int
	lastError         string
	// lastCause is the cause in the last line about the throttle. causeWrittenAt has the time of each cause's last line.
	lastCause      upgrade.ThrottleCause
	causeWrittenAt map[upgrade.ThrottleCause]time.Time
	// estimateWrittenAt is the time of the last line about the time remaining, and nodesDoneWritten is how many nodes
	// were done by then.
	estimateWrittenAt time.Time
	nodesDoneWritten  int
}

// progressInterval is the longest gap between two lines about the progress of a replica move. A line is also written
// each time the move passes a multiple of 10%.
const progressInterval = time.Minute

// estimateInterval is the longest gap between two lines about the time remaining, while the upgrade is running.
const estimateInterval = 10 * time.Minute

func (d *lineDisplay) update(status upgrade.Status, now time.Time) {
	if d.lastError != "" {
		d.write(now, "the status can be read again")
		d.lastError = ""
	}
	for _, line := range d.takeNewStepLines(status, now) {
		d.write(line.at, line.text)
	}
	if p := status.Progress; p != nil && (p.Percent()/10 != d.percentWritten/10 || now.Sub(d.progressWrittenAt) >= progressInterval) {
		d.write(now, status.Message+": "+p.String())
		d.percentWritten, d.progressWrittenAt = p.Percent(), now
	}
	d.writeThrottle(status.Progress, now)
	d.writeTimeRemaining(status, now)
	for _, alarm := range status.Alarms[min(len(status.Alarms), len(d.previous.Alarms)):] {
		d.write(now, "ALARM: "+alarm.Message)
	}
	for _, blocker := range status.Blockers {
		isSameBlocker := func(b upgrade.Blocker) bool { return b.Reason == blocker.Reason && b.Subject == blocker.Subject }
		if !slices.ContainsFunc(d.previous.Blockers, isSameBlocker) {
			d.write(now, fmt.Sprintf("blocked: %s [%s] Fix: %s", blocker, blocker.Reason, blocker.Fix))
		}
	}
	if d.previous.Phase == upgrade.PhaseBlocked && status.Phase == upgrade.PhaseRunning {
		d.write(now, "no longer blocked")
	}
	for _, node := range status.AwaitingNodes {
		if !slices.Contains(d.previous.AwaitingNodes, node) {
			d.write(now, awaitingNodeMessage(status.ID, node))
		}
	}
	switch {
	case status.Paused && !d.previous.Paused:
		d.write(now, "paused")
	case d.previous.Paused && !status.Paused && !status.Phase.Ended():
		d.write(now, "resumed")
	}
	if status.AwaitingApproval && !d.previous.AwaitingApproval {
		d.write(now, awaitingApprovalMessage(status.ID))
	}
	if status.Aborting && !d.previous.Aborting {
		d.write(now, "aborting")
	}
	for _, note := range status.Notes {
		if !slices.Contains(d.previous.Notes, note) {
			d.write(cmp.Or(status.FinishedAt, now), "note: "+note)
		}
	}
	if status.Phase.Ended() {
		d.write(status.FinishedAt, fmt.Sprintf("%s: %s", status.Phase, status.Message))
	}
	d.previous = status
}

// writeThrottle writes a line when the throttle has a new cause. Each cause gets at most one line in a progressInterval,
// because `throttle: auto` may raise and lower the rate every few seconds.
func (d *lineDisplay) writeThrottle(move *upgrade.Progress, now time.Time) {
	if move == nil {
		d.lastCause = ""
		return
	}
	cause := move.ThrottleCause
	if cause == "" || cause == d.lastCause || now.Sub(d.causeWrittenAt[cause]) < progressInterval {
		return
	}
	d.lastCause, d.causeWrittenAt[cause] = cause, now
	d.write(now, "throttle "+throttleMessage(*move))
	if cause == upgrade.ThrottleFloor {
		d.write(now, "WARNING: "+upgrade.FloorWarning)
	}
}

// writeTimeRemaining writes the first estimate, and a new one after more nodes are done or after an estimateInterval.
// In a large pool nodes end all the time, so these lines are at least a progressInterval apart.
func (d *lineDisplay) writeTimeRemaining(status upgrade.Status, now time.Time) {
	summary, gap := status.Summary(), now.Sub(d.estimateWrittenAt)
	isDue := gap >= estimateInterval || gap >= progressInterval && summary.NodesDone > d.nodesDoneWritten
	if status.TimeRemaining != nil && status.Phase == upgrade.PhaseRunning && isDue {
		d.estimateWrittenAt, d.nodesDoneWritten = now, summary.NodesDone
		d.write(now, fmt.Sprintf("%d of %d nodes upgraded; time remaining: %s", summary.NodesDone, summary.NodesTotal, status.DescribeTimeRemaining()))
	}
}

type timedLine struct {
	at   time.Time
	text string
}

// takeNewStepLines returns a line for each step that has begun, and for each skipped node, unless the line was returned
// before. It adds the lines to writtenLines.
func (d *lineDisplay) takeNewStepLines(status upgrade.Status, now time.Time) []timedLine {
	var lines []timedLine
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		// A step is identified by its name and start time, and not by its index in task.Steps. In an upgrade of many
		// nodes, task.Steps has only the latest step.
		for _, record := range task.Steps {
			if line := (timedLine{record.StartedAt.UTC(), task.Name + ": " + record.Step.Label()}); !d.writtenLines[line] {
				lines, d.writtenLines[line] = append(lines, line), true
			}
		}
		if line := (timedLine{text: task.Name + ": skipped because " + task.Why}); task.State == upgrade.TaskSkipped && !d.writtenLines[line] {
			lines, d.writtenLines[line] = append(lines, timedLine{cmp.Or(status.FinishedAt, now), line.text}), true
		}
	}
	slices.SortStableFunc(lines, func(a, b timedLine) int { return a.at.Compare(b.at) })
	return lines
}

func (d *lineDisplay) showError(err error) {
	if err.Error() != d.lastError {
		d.lastError = err.Error()
		d.write(time.Now(), d.lastError)
	}
}

func (d *lineDisplay) write(at time.Time, text string) {
	fmt.Fprintf(d.out, "%s %s\n", at.Local().Format(time.TimeOnly), text)
}

// jsonDisplay writes one line of JSON for each status that differs from the previous status.
type jsonDisplay struct {
	encoder *json.Encoder
	errOut  io.Writer
	last    upgrade.Status
}

func (d *jsonDisplay) update(status upgrade.Status, _ time.Time) {
	if !reflect.DeepEqual(status, d.last) {
		d.last = status
		_ = d.encoder.Encode(status) // the error needs no handling, because a closed pipe ends the process with SIGPIPE
	}
}

func (d *jsonDisplay) showError(err error) { fmt.Fprintln(d.errOut, "decant:", err) }
