package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// RouteOf returns the route for emptying some brokers. It names no target broker if the cluster places replicas itself.
func RouteOf(cluster observed.Cluster, leaving, pending []int32) model.Route {
	if cluster.Rules().PlacesReplicas() {
		return model.Route{Leaving: leaving, Pending: pending}
	}
	return RouteToEmptyBrokers(cluster, leaving, pending)
}

// RouteToEmptyBrokers pairs each leaving broker with an empty, upgraded broker of its rack, if one is left.
func RouteToEmptyBrokers(cluster observed.Cluster, leaving, pending []int32) model.Route {
	route := model.Route{Leaving: leaving, Pending: pending, Targets: map[int32]int32{}}
	counts, taken := cluster.ReplicaCounts(), sets.New(slices.Concat(leaving, pending)...)
	for _, id := range leaving {
		if empty := EmptyBrokersInRack(cluster, id, counts, taken); len(empty) > 0 {
			route.Targets[id] = empty[0]
			taken.Insert(empty[0])
		}
	}
	return route
}

// EmptyBrokersInRack lists the empty brokers in the rack of broker id, emptiest first. New topics land on every broker,
// so a broker counts as empty if it has fewer than half as many replicas as broker id.
func EmptyBrokersInRack(cluster observed.Cluster, id int32, counts map[int32]int, taken sets.Set[int32]) []int32 {
	leaving, _ := cluster.Broker(id)
	var empty []int32
	for _, broker := range cluster.Brokers {
		nearlyEmpty := counts[broker.ID] == 0 || 2*counts[broker.ID] < counts[id]
		if nearlyEmpty && broker.ID != id && broker.Alive && !broker.Leaving && !broker.Cordoned && broker.Rack == leaving.Rack && !taken.Has(broker.ID) {
			empty = append(empty, broker.ID)
		}
	}
	slices.SortFunc(empty, func(a, b int32) int { return cmp.Or(cmp.Compare(counts[a], counts[b]), cmp.Compare(a, b)) })
	return empty
}
