package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/upgrade"
)

var (
	removableGhost = upgrade.Ghost{Cluster: "a/b", ID: 0, Replicas: 1, Successor: new(int32(3)), Why: "the proof", Volumes: []string{"pv-1"}}
	blockedGhost   = upgrade.Ghost{Cluster: "a/b", ID: 1, Replicas: 2, Successor: new(int32(4)), Why: "the proof", Blockers: []upgrade.Blocker{
		{Reason: upgrade.ReasonOnlyCopy, Subject: "broker 1", Message: "orders/0", Fix: "Start it."},
	}}
	unprovenGhost = upgrade.Ghost{Cluster: "a/b", ID: 2, Why: "pod b-2 is not running"}
)

func TestRenderGhostReports(t *testing.T) {
	assert.Equal(t, `redpanda cluster a/b:
  broker 0 of a/b, with 1 replica: replaced by broker 3, removable
    the proof
    its data may still be on the released PersistentVolume pv-1
  broker 1 of a/b, with 2 replicas: replaced by broker 4, but its removal is blocked
    the proof
    ! broker 1: orders/0 [only-copy]
      Fix: Start it.
  broker 2 of a/b, with 0 replicas: not proven to be a ghost, and may only be down
    pod b-2 is not running
  The cluster is locked by test.
kafka cluster a/old: no ghost broker was found
  It is too old to tell.
kafka cluster a/off: the ghosts are unknown, because the cluster cannot be read: timeout
`, renderGhostReports([]upgrade.GhostReport{
		{System: "redpanda", Cluster: "a/b", Ghosts: []upgrade.Ghost{removableGhost, blockedGhost, unprovenGhost}, HeldBy: "test"},
		{System: "kafka", Cluster: "a/old", Limit: "It is too old to tell"},
		{System: "kafka", Cluster: "a/off", Error: "timeout"},
	}))
}

func TestSelectGhostRemovals(t *testing.T) {
	of := func(ghosts ...upgrade.Ghost) upgrade.GhostReport {
		return upgrade.GhostReport{Cluster: "a/b", Ghosts: ghosts}
	}
	for name, c := range map[string]struct {
		reports  []upgrade.GhostReport
		remove   bool
		selected int
		finalErr string
	}{
		"only shown":             {[]upgrade.GhostReport{of(removableGhost, blockedGhost)}, false, 0, ""},
		"none":                   {[]upgrade.GhostReport{of()}, true, 0, ""},
		"removable":              {[]upgrade.GhostReport{of(removableGhost), of()}, true, 1, ""},
		"one of two is blocked":  {[]upgrade.GhostReport{of(removableGhost, blockedGhost)}, true, 1, "exit status 3"},
		"unproven":               {[]upgrade.GhostReport{of(unprovenGhost)}, true, 0, "exit status 3"},
		"an interrupted removal": {[]upgrade.GhostReport{{Cluster: "a/b", HeldBy: "ghosts.a.b"}}, true, 1, ""},
		"a look-up failed":       {[]upgrade.GhostReport{of(removableGhost), {Cluster: "a/off", Error: "timeout"}}, true, 0, "a/off could not be read"},
	} {
		t.Run(name, func(t *testing.T) {
			selected, errAfterRemovals := selectGhostRemovals(c.reports, c.remove)
			assert.Len(t, selected, c.selected)
			if c.finalErr == "" {
				assert.NoError(t, errAfterRemovals)
			} else {
				assert.ErrorContains(t, errAfterRemovals, c.finalErr)
			}
		})
	}
}
