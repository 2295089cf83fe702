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

// RouteToEmptyBrokers pairs each leaving broker with an empty, upgraded broker of its rack, as far as there are any.
func RouteToEmptyBrokers(cluster observed.Cluster, leaving, pending []int32) model.Route {
	route := model.Route{Leaving: leaving, Pending: pending, Targets: map[int32]int32{}}
	counts, taken := cluster.ReplicaCounts(), sets.New(slices.Concat(leaving, pending)...)
	for _, id := range leaving {
		if vacant := EmptyBrokersInRack(cluster, id, counts, taken); len(vacant) > 0 {
			route.Targets[id] = vacant[0]
			taken.Insert(vacant[0])
		}
	}
	return route
}

// EmptyBrokersInRack lists, emptiest first, the brokers of another's rack that hold far less than it does.
// None need be quite empty, since new topics land on every broker.
func EmptyBrokersInRack(c observed.Cluster, id int32, counts map[int32]int, taken sets.Set[int32]) []int32 {
	beside, _ := c.Broker(id)
	var vacant []int32
	for _, broker := range c.Brokers {
		light := counts[broker.ID] == 0 || 2*counts[broker.ID] < counts[id]
		if light && broker.ID != id && broker.Alive && !broker.Leaving && !broker.Cordoned && broker.Rack == beside.Rack && !taken.Has(broker.ID) {
			vacant = append(vacant, broker.ID)
		}
	}
	slices.SortFunc(vacant, func(a, b int32) int { return cmp.Or(cmp.Compare(counts[a], counts[b]), cmp.Compare(a, b)) })
	return vacant
}
