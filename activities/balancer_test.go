package activities

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system/redpanda"
	"github.com/decant/decant/upgrade"
)

func TestOnlyAMoveOfTheCurrentReleaseHoldsABalancerOff(t *testing.T) {
	ref := model.ClusterRef{Namespace: "streaming", Name: "broker", System: "redpanda"}
	snapshot := observed.Snapshot{Clusters: []*observed.DiscoveredCluster{{Ref: ref, State: observed.Cluster{SystemRules: redpanda.Rules{}}}}}
	waveThat := func(action upgrade.Fate) model.Wave {
		return model.Wave{Nodes: []model.NodeDecision{{Members: []model.Member{{Cluster: ref, DiskAction: action}}}}}
	}
	current := Call{TracksDataLoss: true}
	assert.Equal(t, []model.ClusterRef{ref}, clustersWithBalancers(snapshot, current, waveThat(upgrade.FateMove)))
	assert.Empty(t, clustersWithBalancers(snapshot, current, waveThat(upgrade.FateKeep)))
	assert.Empty(t, clustersWithBalancers(snapshot, Call{}, waveThat(upgrade.FateMove)), "a run that an older worker began")
}
