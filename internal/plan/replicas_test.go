package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestThePlanOfACordonedCluster(t *testing.T) {
	cordon := func(id int) func(*plantest.World) {
		return func(w *plantest.World) { w.Cluster.State.Brokers[id] = plantest.Cordoned(w.Cluster.State.Brokers[id]) }
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"a broker that stays":    {Arrange: cordon(1), WantReason: upgrade.ReasonCordoned, WantText: "uncordon 11"},
		"the broker that leaves": {Arrange: cordon(0)},
		"no replica moves":       {Arrange: func(w *plantest.World) { cordon(1)(w); w.KeepDisks() }},
	})
	w := plantest.ThreeBrokers()
	cordon(0)(w)
	assert.Contains(t, strings.Join(plan.Decide(w.Request, []string{"old-0"}, w.Snapshot).Plan.Notes, " "), "remove the cordon with `uncordon 10`")
}

func TestObserversNeitherMoveNorCountAsInSync(t *testing.T) {
	observe := func(id int32, minInSync int, then func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) {
			for i := range w.Cluster.State.Partitions {
				w.Cluster.State.Partitions[i].Observers, w.Cluster.State.Partitions[i].MinInSync = []int32{id}, minInSync
			}
			then(w)
		}
	}
	keep, rebuild := (*plantest.World).KeepDisks, func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }
	plantest.CheckPlans(t, map[string]plantest.Case{
		"a move":                           {Arrange: observe(12, 1, func(*plantest.World) {}), WantReason: upgrade.ReasonLayout, WantText: "observers"},
		"a restart":                        {Arrange: observe(12, 1, keep)},
		"a restart below the minimum":      {Arrange: observe(12, 2, keep), WantReason: upgrade.ReasonOutage, WantText: "too few replicas in sync"},
		"a restart of the observer itself": {Arrange: observe(10, 2, keep)},
		"a rebuild":                        {Arrange: observe(12, 1, rebuild)},
		"a rebuild below the minimum":      {Arrange: observe(12, 2, rebuild), WantReason: upgrade.ReasonOutage, WantText: ""},
	})
}
