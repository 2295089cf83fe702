package activities

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/gate"
	"github.com/decant/decant/upgrade"
)

type fixedGate struct {
	firing []string
	err    error
}

func (g fixedGate) Firing(context.Context) ([]string, error) { return g.firing, g.err }

// fridayNight is 22:30 in Berlin.
var fridayNight = time.Date(2026, 1, 2, 21, 30, 0, 0, time.UTC)

func activitiesWithGates() *Activities {
	return &Activities{Clock: &skippingClock{now: fridayNight}, Gates: map[string]gate.Gate{
		"quiet": fixedGate{}, "paging": fixedGate{firing: []string{"DiskFull"}}, "silent": fixedGate{err: errors.New("timed out")},
	}}
}

func TestWhenTheGateIsOpen(t *testing.T) {
	nights := []string{"Mon-Fri 22:00-06:00"}
	for name, c := range map[string]struct {
		gate   Gate
		reason upgrade.Reason
		says   string
	}{
		"nothing is asked for":                   {},
		"the window is open":                     {gate: Gate{Windows: nights, TimeZone: "Europe/Berlin", Alerts: []string{"quiet"}}},
		"the window is still closed in its zone": {Gate{Windows: nights, TimeZone: "UTC"}, upgrade.ReasonWindow, "closed until Fri 2 Jan 22:00 UTC"},
		"this worker lacks the zone":             {Gate{Windows: nights, TimeZone: "Europe/Atlantis"}, upgrade.ReasonWindow, "Atlantis"},
		"an alert fires in a window":             {Gate{Windows: nights, TimeZone: "Europe/Berlin", Alerts: []string{"quiet", "paging"}}, upgrade.ReasonGate, "DiskFull"},
		"a gate does not answer":                 {Gate{Alerts: []string{"silent"}}, upgrade.ReasonGate, "timed out"},
		"this worker lacks the gate":             {Gate{Alerts: []string{"other"}}, upgrade.ReasonGate, "not in this worker's configuration"},
	} {
		t.Run(name, func(t *testing.T) {
			err := activitiesWithGates().requireOpenGate(t.Context(), c.gate)
			if c.reason == "" {
				require.NoError(t, err)
				return
			}
			var closed waitError
			require.ErrorAs(t, err, &closed)
			require.Len(t, closed.blockers, 1)
			require.Equal(t, c.reason, closed.blockers[0].Reason)
			require.Contains(t, closed.blockers[0].Message, c.says)
		})
	}
}

func TestAPauseMakesAStepWaitWithoutABlocker(t *testing.T) {
	var closed waitError
	require.ErrorAs(t, activitiesWithGates().requireOpenGate(t.Context(), Gate{Paused: true, Alerts: []string{"paging"}}), &closed)
	require.Equal(t, waitError{waitingFor: "a resume"}, closed)
}

func TestAClosedWindowIsReportedAtOnceAndClearsByItself(t *testing.T) {
	call := Call{Gate: Gate{Windows: []string{"Sun 02:00-03:00"}, TimeZone: "UTC"}}
	atGate := func(a *Activities, _ time.Duration) (Nothing, error) {
		return Nothing{}, a.requireOpenGate(t.Context(), call.Gate)
	}
	outcome, lasted, err := runWait(t, call, atGate)
	require.NoError(t, err)
	require.Zero(t, lasted)
	require.Equal(t, upgrade.ReasonWindow, outcome.Wait.Blockers[0].Reason)

	call.LastReport = outcome.Wait
	outcome, lasted, err = runWait(t, call, atGate)
	require.NoError(t, err)
	require.True(t, outcome.Done)
	require.Equal(t, 13*time.Minute+20*time.Second, lasted, "the wait begins on a Sunday at 01:46:40")
}

func TestAPlanNotesAGateThatIsClosed(t *testing.T) {
	notes := activitiesWithGates().gateNotes(t.Context(), upgrade.Request{Windows: []string{"Sat 01:00-02:00"}, TimeZone: "UTC", Gates: []string{"quiet", "paging"}})
	require.Len(t, notes, 2)
	require.Contains(t, notes[0], "Sat, 03 Jan 2026 01:00:00 UTC")
	require.Contains(t, notes[1], "gate paging: alerts are firing: DiskFull")
}
