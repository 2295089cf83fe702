package plan_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/upgrade"
)

func cordoned(b observed.Broker) observed.Broker {
	b.Cordoned, b.UncordonCommand = true, fmt.Sprint("uncordon ", b.ID)
	return b
}

func TestNoReplicaGoesToACordonedBroker(t *testing.T) {
	for name, c := range map[string]struct {
		brokers []observed.Broker
		want    []int32
		fix     string
	}{
		"another has room":         {brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), cordoned(plantest.Broker(2, "", 900)), plantest.Broker(3, "", 900)}, want: []int32{3, 1}},
		"no other has":             {brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), cordoned(plantest.Broker(2, "", 900))}, fix: "`uncordon 2`"},
		"it has a replica already": {brokers: []observed.Broker{plantest.Broker(0, "", 900), cordoned(plantest.Broker(1, "", 900)), plantest.Broker(2, "", 900)}, fix: "`uncordon 1`"},
		"it is the one to leave":   {brokers: []observed.Broker{cordoned(plantest.Broker(0, "", 900)), plantest.Broker(1, "", 900), plantest.Broker(2, "", 900)}, want: []int32{2, 1}},
	} {
		cluster := observed.Cluster{Brokers: c.brokers, Partitions: []observed.Partition{plantest.Partition("orders", 100, 0, 1)}, SystemRules: kafka.Rules{}}
		for _, route := range []model.Route{placement.RouteOf(cluster, []int32{0}, nil), {Leaving: []int32{0}, Targets: map[int32]int32{0: 2}}} {
			moves, shortfall := placement.Evacuate(cluster, route, 10)
			if c.want != nil {
				assert.Equal(t, []placement.Move{{observed.PartitionID{Topic: "orders"}, []int32{0, 1}, c.want}}, moves, name)
				continue
			}
			assert.Empty(t, moves, name)
			plantest.Case{WantReason: upgrade.ReasonCordoned, WantText: c.fix}.Check(t, shortfall.Blockers("", ""))
		}
	}
}

func TestACordonedBrokerIsNoHeirAndGetsNothingBack(t *testing.T) {
	assignments := map[observed.PartitionID]placement.TemporaryAssignment{{Topic: "orders"}: {Original: []int32{0, 1}, From: []int32{0, 1}, To: []int32{2, 1}}}
	for id := range 3 {
		cluster := observed.Cluster{
			Brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), plantest.Broker(2, "", 900)}, Partitions: []observed.Partition{plantest.Partition("orders", 100, 2, 1)}, SystemRules: kafka.Rules{},
		}
		cluster.Brokers[id] = cordoned(cluster.Brokers[id])
		moves, stranded := placement.Restore(cluster, assignments, placement.FinalBrokers{}, 10)
		assert.Equal(t, id == 2, len(moves) == 1, "only a move off the cordoned broker is possible")
		assert.Equal(t, id != 2, len(stranded) == 1)
		assert.Equal(t, id != 0, len(placement.RouteOf(cluster, []int32{1}, nil).Targets) == 1)
	}
}

func TestThePlanOfACordonedCluster(t *testing.T) {
	cordon := func(id int) func(*plantest.World) {
		return func(w *plantest.World) { w.Cluster.State.Brokers[id] = cordoned(w.Cluster.State.Brokers[id]) }
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"a broker that stays":    {cordon(1), upgrade.ReasonCordoned, "uncordon 11"},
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
		"a move":                           {observe(12, 1, func(*plantest.World) {}), upgrade.ReasonLayout, "observers"},
		"a restart":                        {Arrange: observe(12, 1, keep)},
		"a restart below the minimum":      {observe(12, 2, keep), upgrade.ReasonOutage, "too few replicas in sync"},
		"a restart of the observer itself": {Arrange: observe(10, 2, keep)},
		"a rebuild":                        {Arrange: observe(12, 1, rebuild)},
		"a rebuild below the minimum":      {observe(12, 2, rebuild), upgrade.ReasonOutage, ""},
	})
}

func TestWhichBalancersBlock(t *testing.T) {
	const harmless, blocks = upgrade.RivalHarmless, upgrade.RivalBlocks
	idle, active := observed.Balancer{}, observed.Balancer{AutomaticAction: "rebalances", Fix: "Turn it off."}
	unseen, filling := active, active
	unseen.NeedsConfirmation, filling.OnlyFillsNewBrokers = true, true
	paused := func(w *plantest.World) { w.Request.BalancerPaused = true }
	for name, c := range map[string]struct {
		balancer observed.Balancer
		arrange  func(*plantest.World)
		handling upgrade.RivalHandling
		fix      string
	}{
		"one that waits to be asked":  {idle, nil, harmless, ""},
		"one that acts":               {active, nil, blocks, "Turn it off."},
		"one that fills new brokers":  {filling, nil, blocks, "Turn it off."},
		"under keep":                  {active, (*plantest.World).KeepDisks, harmless, ""},
		"under rebuild":               {active, func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }, harmless, ""},
		"one that cannot be seen":     {unseen, nil, blocks, "balancerPaused"},
		"and is said to be paused":    {unseen, paused, harmless, ""},
		"one that is seen not to be":  {active, paused, blocks, "Turn it off."},
		"a run of an earlier version": {unseen, func(w *plantest.World) { w.Format1Defaults = true }, blocks, ""},
		"a machine that goes anyway":  {active, func(w *plantest.World) { w.Request.Trigger = upgrade.TriggerDrain }, blocks, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			if w.Cluster.State.Balancers = []observed.Balancer{c.balancer}; c.arrange != nil {
				c.arrange(w)
			}
			plan := plan.Decide(w.Request, []string{"old-0"}, w.Snapshot).Plan
			require.Len(t, plan.Rivals, 1)
			assert.Equal(t, c.handling, plan.Rivals[0].Handling)
			for _, blockers := range [][]upgrade.Blocker{plan.Blockers, conflicts.BlockersFor(w.Snapshot, w.Request, w.NextWave("old-0"))} {
				if c.fix == "" {
					assert.Empty(t, blockers)
				} else {
					plantest.Case{WantReason: upgrade.ReasonRival, WantText: c.fix}.Check(t, blockers)
				}
			}
		})
	}
}

func TestOnlyAKubernetesThatIsTooOldBlocks(t *testing.T) {
	for running, blocks := range map[string]bool{
		"v1.26.15-eks-db838b0": true, "v1.9.0": true, "v1.27.0-gke.100": false, "v1.29.4+k3s1": false, "v1.40.0": false, "v0.0.0-master+$Format:%H$": false, "": false,
	} {
		if blockers := preflight.CheckKubernetes(running); assert.Equal(t, blocks, len(blockers) > 0, running) && blocks {
			plantest.Case{WantReason: upgrade.ReasonUnsupportedVersion, WantText: "needs 1.27 or later"}.Check(t, blockers)
		}
	}
	for file, text := range map[string]string{"deploy/helm/decant/Chart.yaml": `">=%s.0-0"`, "docs/start/install.md": "| Kubernetes | %s |"} {
		content, err := os.ReadFile("../../" + file)
		require.NoError(t, err)
		assert.Contains(t, string(content), fmt.Sprintf(text, preflight.OldestKubernetes))
	}
}
