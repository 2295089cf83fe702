package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
)

func TestASuccessorAvoidsTheNodesOfOtherBrokers(t *testing.T) {
	w := plantest.StrimziWorld()
	for i := range w.Pods {
		w.Pods[i].Spec.Affinity = nil
	}
	wave := w.NextWave("old-0")
	require.Empty(t, wave.Blockers)
	require.Subset(t, wave.Avoid, []string{"old-1", "old-2"})
	require.NotContains(t, wave.Avoid, "new-0")

	w.Node("new-0").Spec.Unschedulable = true
	require.Contains(t, w.NextWave("old-0").Blockers[0].Message, "1 more machine")

	plantest.AddNodePoolBroker(w, 3, "old-2", "")
	w.PodNamed("events-brokers-3").Spec.Affinity = nil
	require.Contains(t, w.NextWave("old-0").Blockers[0].Message, "1 more machine", "two brokers on one node do not make other brokers' nodes free")
}

func TestASuccessorInAnotherRackIsReported(t *testing.T) {
	cluster := observed.Cluster{Brokers: []observed.Broker{{ID: 0, Rack: "a"}, {ID: 1, Rack: "a"}, {ID: 3, Rack: "a"}, {ID: 4, Rack: "b"}, {ID: 5, Rack: "c"}}}
	_, how := plan.SuccessorInWrongRack(model.Successors{NewIDs: map[int32]int32{0: 3}}, cluster)
	require.Empty(t, how)

	id, how := plan.SuccessorInWrongRack(model.Successors{NewIDs: map[int32]int32{0: 5, 1: 4}}, cluster)
	require.EqualValues(t, 5, id)
	require.Equal(t, `the new broker started in rack "c", but it replaces broker 0 in rack "a"`, how)
}
