package workflows

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/upgrade"
)

func TestEachBlockerReasonKeepsItsStartTimeUntilItClears(t *testing.T) {
	type times = map[upgrade.Reason]time.Time
	status := upgrade.Status{Phase: upgrade.PhaseBlocked}
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	blockedAt := func(second int64, reasons ...upgrade.Reason) times {
		status.Blockers = nil
		for _, reason := range reasons {
			status.Blockers = append(status.Blockers, upgrade.Blocker{Reason: reason})
		}
		status.BlockedSince = blockedSince(status, at(second))
		return status.BlockedSince
	}
	const gate, window = upgrade.ReasonGate, upgrade.ReasonWindow
	assert.Equal(t, times{gate: at(1)}, blockedAt(1, gate))
	assert.Equal(t, times{gate: at(1), window: at(2)}, blockedAt(2, window, gate))
	assert.Equal(t, times{window: at(2)}, blockedAt(3, window))
	assert.Equal(t, times{gate: at(4)}, blockedAt(4, gate))
	assert.Empty(t, blockedAt(5))
	status.Phase = upgrade.PhaseSucceeded
	assert.Empty(t, blockedAt(6, gate), "the blockers of a dry run block nothing")
}
