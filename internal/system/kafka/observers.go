package kafka

import (
	"context"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
)

// Confluent Server's observers are replicas that stay out of the ISR by design. They come last in a partition's
// assignment.

const placementKey = "confluent.placement.constraints"

// markObservers finds each partition's observers. It asks only about topics with a replica out of sync, which includes
// every topic with observers.
func markObservers(ctx context.Context, from kmsg.Requestor, v *view) error {
	outOfSync := lists.Filter(v.partitions, func(p *partition) bool { return len(p.lagging()) > 0 })
	configs, err := describeTopics(ctx, from, topicsOf(outOfSync), placementKey)
	for _, p := range v.partitions {
		if constraints := configs[p.Topic].value(placementKey); constraints != "" {
			p.observers = observersAmong(p.replicas, constraints)
		}
	}
	return err
}

// observersAmong returns the observers in an assignment. It returns none if the assignment does not match the
// constraints, as after the constraints have changed.
func observersAmong(replicas []int32, constraints string) []int32 {
	var placement struct{ Replicas, Observers []struct{ Count int } }
	if json.Unmarshal([]byte(constraints), &placement) != nil {
		return nil
	}
	total := func(groups []struct{ Count int }) (count int) {
		for _, group := range groups {
			count += group.Count
		}
		return count
	}
	synchronous, observers := total(placement.Replicas), total(placement.Observers)
	if synchronous < 1 || observers < 1 || synchronous+observers != len(replicas) {
		return nil
	}
	return replicas[synchronous:]
}
