package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/upgrade"
)

func TestNoReplicaGoesToACordonedBroker(t *testing.T) {
	for name, c := range map[string]struct {
		brokers []observed.Broker
		want    []int32
		fix     string
	}{
		"another broker has room":                    {brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), plantest.Cordoned(plantest.Broker(2, "", 900)), plantest.Broker(3, "", 900)}, want: []int32{3, 1}},
		"no other broker has room":                   {brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), plantest.Cordoned(plantest.Broker(2, "", 900))}, fix: "`uncordon 2`"},
		"the cordoned broker already has a replica":  {brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Cordoned(plantest.Broker(1, "", 900)), plantest.Broker(2, "", 900)}, fix: "`uncordon 1`"},
		"the cordoned broker is the one that leaves": {brokers: []observed.Broker{plantest.Cordoned(plantest.Broker(0, "", 900)), plantest.Broker(1, "", 900), plantest.Broker(2, "", 900)}, want: []int32{2, 1}},
	} {
		cluster := observed.Cluster{Brokers: c.brokers, Partitions: []observed.Partition{plantest.Partition("orders", 100, 0, 1)}, SystemRules: kafka.Rules{}}
		evacuations := []model.Evacuation{placement.ChooseTargets(cluster, []int32{0}, nil), {Leaving: []int32{0}, Targets: map[int32]int32{0: 2}}}
		for _, evacuation := range evacuations {
			moves, unmovable := placement.PlanEvacuation(cluster, evacuation, 10)
			if c.want != nil {
				assert.Equal(t, []placement.Move{{observed.PartitionID{Topic: "orders"}, []int32{0, 1}, c.want}}, moves, name)
				continue
			}
			assert.Empty(t, moves, name)
			plantest.Case{WantReason: upgrade.ReasonCordoned, WantText: c.fix}.Check(t, unmovable.Blockers("", ""))
		}
	}
}

func TestACordonedBrokerIsNeitherATargetNorRestoredTo(t *testing.T) {
	assignments := map[observed.PartitionID]placement.TemporaryAssignment{{Topic: "orders"}: {Original: []int32{0, 1}, From: []int32{0, 1}, To: []int32{2, 1}}}
	for id := range 3 {
		cluster := observed.Cluster{
			Brokers: []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), plantest.Broker(2, "", 900)}, Partitions: []observed.Partition{plantest.Partition("orders", 100, 2, 1)}, SystemRules: kafka.Rules{},
		}
		cluster.Brokers[id] = plantest.Cordoned(cluster.Brokers[id])
		moves, unrestored := placement.Restore(cluster, assignments, placement.FinalBrokers{}, 10)
		assert.Equal(t, id == 2, len(moves) == 1, "only a move off the cordoned broker is possible")
		assert.Equal(t, id != 2, len(unrestored) == 1)
		assert.Equal(t, id != 0, len(placement.ChooseTargets(cluster, []int32{1}, nil).Targets) == 1)
	}
}
