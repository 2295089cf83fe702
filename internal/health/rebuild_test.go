package health_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestAWaveMemberIsExpectedDownOnlyAfterItWasStopped(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.Cluster.State.Brokers[1].Alive = false
	w.Cluster.ExpectDown([]model.WaveMember{{Cluster: w.Cluster.Ref.String(), Node: "old-1", Pod: "broker-1", ID: 11}})
	assert.NotEmpty(t, health.OtherBrokerDownBlockers(w.Snapshot, w.Cluster, "old-0"))
	w.StopBegunOn = map[string]bool{"old-1": true}
	assert.Empty(t, health.OtherBrokerDownBlockers(w.Snapshot, w.Cluster, "old-0"))
}

func TestWhereBrokersVoteNoWaveMemberMayBeDownDuringARebuild(t *testing.T) {
	for _, c := range []struct {
		vote    bool
		action  upgrade.Fate
		blocked bool
	}{{true, upgrade.FateRebuild, true}, {true, upgrade.FateMove, false}, {false, upgrade.FateRebuild, false}} {
		w := plantest.ThreeBrokers()
		member := w.RecordFirstMember(t)
		member.DiskAction = c.action
		if c.vote {
			w.UseRedpandaRules()
		}
		w.Cluster.State.Brokers[0].Alive, w.Cluster.State.Brokers[1].Alive, w.StopBegunOn = false, false, map[string]bool{"old-1": true}
		w.Cluster.ExpectDownWith(member, []model.WaveMember{{Cluster: w.Cluster.Ref.String(), Node: "old-1", Pod: "broker-1", ID: 11}})
		assert.Equal(t, c.blocked, len(health.OtherBrokerDownBlockers(w.Snapshot, w.Cluster, member.Node)) > 0, c)
	}
}

func TestARebuildRequestCoversOnlyOneOutage(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.KillNode(0)
	rebuilds, node := model.Rebuilds{Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: "old-0"}, At: plantest.Noon}}}, w.Node("old-0")
	for after, covered := range map[time.Duration]bool{-time.Hour: true, 50 * time.Second: true, time.Hour: false} {
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(plantest.Noon.Add(after))
		assert.Equal(t, covered, health.RebuildApplies(rebuilds, node), after)
	}
}

func TestARebuildRequestCoversOnlyItsNodeAndDeclaresItDeadOnlyIfItSaysSo(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.KillNode(0)
	rebuilds := model.Rebuilds{Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: "old-1"}, At: plantest.Noon}, {Rebuild: upgrade.Rebuild{Node: "old-2", Dead: true}, At: plantest.Noon}}}
	assert.False(t, health.RebuildApplies(rebuilds, w.Node("old-0")))
	assert.Zero(t, rebuilds.DeclaredDeadAt("old-0"))
	assert.Zero(t, rebuilds.DeclaredDeadAt("old-1"))
	assert.Equal(t, plantest.Noon, rebuilds.DeclaredDeadAt("old-2"))
}

func TestAnEmptiedMachineStaysWhileSeveralOthersAreDown(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.KillNode(1)
	assert.Empty(t, health.SeveralNodesDownBlockers(w.Snapshot, w.Cluster, "old-0"))
	w.KillNode(2)
	plantest.Case{WantReason: upgrade.ReasonBrokersDown}.Check(t, health.SeveralNodesDownBlockers(w.Snapshot, w.Cluster, "old-0"))
}
