package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
)

func TestASuccessorKeepsOffTheOtherBrokersNodes(t *testing.T) {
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

	plantest.AddPooledBroker(w, 3, "old-2", "")
	w.BrokerPod("events-brokers-3").Spec.Affinity = nil
	require.Contains(t, w.NextWave("old-0").Blockers[0].Message, "1 more machine", "that two brokers share a node lets no others share one")
}

func TestASuccessorInAnotherRackIsMisplaced(t *testing.T) {
	cluster := observed.Cluster{Brokers: []observed.Broker{{ID: 0, Rack: "a"}, {ID: 1, Rack: "a"}, {ID: 3, Rack: "a"}, {ID: 4, Rack: "b"}, {ID: 5, Rack: "c"}}}
	_, how := plan.Misplaced(model.Successors{NewIDs: map[int32]int32{0: 3}}, cluster)
	require.Empty(t, how)

	id, how := plan.Misplaced(model.Successors{NewIDs: map[int32]int32{0: 5, 1: 4}}, cluster)
	require.EqualValues(t, 5, id)
	require.Equal(t, `it came up in rack "c", and is to take over from broker 0 in rack "a"`, how)
}

func TestABrokerThatLeftAndLostAClaimIsPastReturn(t *testing.T) {
	w := plantest.StrimziWorld()
	succeed(w)
	member := model.Member{Cluster: w.Cluster.Ref, Pool: "brokers", Pod: "events-brokers-0"}
	pool := w.BrokerPool()
	pool.Spec.Replicas, pool.Status.NodeIDs = 3, []int32{1, 2, 13}
	require.False(t, plan.PastPointOfNoReturn(w.Snapshot.Objects, member))

	w.PVCs = slices.DeleteFunc(w.PVCs, func(pvc corev1.PersistentVolumeClaim) bool { return pvc.Name == "data-0-events-brokers-0" })
	member.PVCs = w.PVCsCreatedFor(w.PoolWorkload(pool), member.Pod)
	require.True(t, plan.PastPointOfNoReturn(w.Snapshot.Objects, member), "although every claim that a cleanup pinned is there")

	pool.Status.NodeIDs = []int32{0, 1, 2, 13}
	require.False(t, plan.PastPointOfNoReturn(w.Snapshot.Objects, member), "a removal that the operator has not made can be called off")
}
