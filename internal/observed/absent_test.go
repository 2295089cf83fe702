package observed_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload/strimzi"
)

func TestWhichAbsentPodsMayBeBrokers(t *testing.T) {
	w := plantest.StrimziWorld()
	w.AddNodePool("lone", "broker", strimzi.PoolStorage{Type: "persistent-claim"})
	lone := w.AddNodePoolPod(w.NodePool("lone"), 7, "new-0")
	assert.Empty(t, observed.AbsentBrokers(w.Objects, w.Cluster))

	for _, pod := range []string{"events-brokers-1", "events-controllers-11", lone} {
		w.RemovePod(pod)
	}
	assert.Equal(t, []string{"events-brokers-1", lone}, observed.AbsentBrokers(w.Objects, w.Cluster), "the other controllers show that their pool has no brokers")

	w.PVCs = nil
	assert.Empty(t, observed.AbsentBrokers(w.Objects, w.Cluster), "a pod with no disk has no id")
}
