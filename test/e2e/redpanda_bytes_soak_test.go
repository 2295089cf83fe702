//go:build soak

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestAWholeRedpandaPoolCopiesEachByteAboutOnce(t *testing.T) {
	for name, c := range map[string]struct {
		brokers int
		surge   string
		limit   float64
	}{
		"3 brokers":                 {3, "auto", 1.40},
		"6 brokers":                 {6, "auto", 1.25},
		"4 brokers without a surge": {4, "never", 1.65},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRedpandaRunner(t, lab.Options{Brokers: c.brokers, SpareNodes: 1})
			r.startWorker()
			request := []string{"-l", "pool=old", "--provider", "lab", "--surge", c.surge}
			planned := r.plan(0, request...)
			r.start(request...)
			for _, node := range planned.Nodes {
				r.awaitState(node.Name, upgrade.TaskDone)
			}
			r.awaitCleanEnd(upgrade.PhaseSucceeded)

			moved, stored, copying := float64(r.Redpanda.BytesMoved()), float64(r.Redpanda.BytesStored()), r.report().Copying
			t.Logf("copied %.3f times the stored bytes; the plan said %.3f, and the report says %.3f",
				moved/stored, float64(copying.Planned)/stored, float64(copying.Copied)/stored)
			assert.LessOrEqual(t, moved/stored, c.limit)
			assert.InEpsilon(t, moved, float64(copying.Planned), 0.15)
			assert.InEpsilon(t, moved, float64(copying.Copied), 0.15)
			assert.Empty(t, r.Redpanda.MovesInFlight())
			for _, id := range r.memberIDs() {
				assert.InDelta(t, 3*len(r.Redpanda.RaftGroups())/c.brokers, len(r.Redpanda.ReplicasOn(id)), 1)
			}
		})
	}
}
