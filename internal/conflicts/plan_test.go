package conflicts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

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
		"it acts only on request":     {idle, nil, harmless, ""},
		"it rebalances automatically": {active, nil, blocks, "Turn it off."},
		"it fills new brokers":        {filling, nil, blocks, "Turn it off."},
		"under keep":                  {active, (*plantest.World).KeepDisks, harmless, ""},
		"under rebuild":               {active, func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }, harmless, ""},
		"its state cannot be read":    {unseen, nil, blocks, "balancerPaused"},
		"its state cannot be read, and the request says that it is paused": {unseen, paused, harmless, ""},
		"it is active although the request says that it is paused":         {active, paused, blocks, "Turn it off."},
		"a run of an earlier version":                                      {unseen, func(w *plantest.World) { w.Format1Defaults = true }, blocks, ""},
		"somebody else is draining the node":                               {active, func(w *plantest.World) { w.Request.Trigger = upgrade.TriggerDrain }, blocks, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			w.Cluster.State.Balancers = []observed.Balancer{c.balancer}
			if c.arrange != nil {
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

func TestOperatorsThatOwnAStatefulSetArePaused(t *testing.T) {
	for _, c := range []struct{ apiVersion, kind, annotation string }{
		{"redpanda.vectorized.io/v1alpha1", "Cluster", "redpanda.vectorized.io/managed"},
		{"platform.confluent.io/v1beta1", "Kafka", "platform.confluent.io/block-reconcile"},
	} {
		t.Run(c.kind, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			w.FirstStatefulSet().OwnerReferences = []metav1.OwnerReference{{APIVersion: c.apiVersion, Kind: c.kind, Name: "bus", Controller: new(true)}}
			decision := plan.Decide(w.Request, []string{"old-0"}, w.Snapshot)
			require.Empty(t, decision.Plan.Blockers)
			require.Len(t, decision.Conflicts.Pauses, 1)
			pause := decision.Conflicts.Pauses[0]
			assert.Contains(t, decision.Plan.Rivals[0].Detail, c.annotation)
			assert.Empty(t, conflicts.ReasonsToStayPaused(w.Objects, pause))
			*w.FirstStatefulSet().Spec.Replicas = 4
			assert.Contains(t, conflicts.ReasonsToStayPaused(w.Objects, pause), c.annotation, "the operator would remove a surge broker that stays")
		})
	}
}
