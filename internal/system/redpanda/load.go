package redpanda

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/observed"
)

// healthReportAge is the default of health_monitor_max_metadata_age. The sizes of moves come from a health report.
const healthReportAge = 10 * time.Second

// readLoad describes the replicas that Redpanda is moving.
func (c *cluster) readLoad(ctx context.Context, view brokerView) (observed.Load, error) {
	var overview healthOverview
	if err := c.admin.get(ctx, view.pod, "/v1/cluster/health_overview", &overview); err != nil {
		return observed.Load{}, err
	}
	l, err := c.readLayout(ctx, view)
	if err != nil {
		return observed.Load{}, err
	}
	return l.load(view, overview), nil
}

func (l layout) load(view brokerView, overview healthOverview) observed.Load {
	leaders := map[observed.PartitionID]int32{}
	for _, p := range l.partitions {
		if p.Leader != nil {
			leaders[observed.PartitionID{Topic: p.topic(), Index: *p.PartitionID}] = *p.Leader
		}
	}
	// Every new replica is a learner until it has caught up, so the limit holds back any recovery that adds a replica.
	load := observed.Load{UnderReplicated: len(overview.UnderReplicated), SizesCachedFor: healthReportAge}
	copying := sets.New[int32]()
	for _, move := range l.moves {
		id := observed.PartitionID{Topic: move.topic(), Index: *move.Partition}
		if leader, hasLeader := leaders[id]; hasLeader {
			copying.Insert(leader).Insert(move.Current.without(move.Previous)...)
			load.Throttled = append(load.Throttled, observed.ThrottledReplica{PartitionID: id, LimitedBy: leader, LeaderBytes: move.Size, Bytes: move.Size - move.BytesLeft})
		}
	}
	load.LimitDelaysRecovery = load.UnderReplicated > 0
	for _, m := range view.members {
		if pod, err := view.runningPod(m); !m.isAlive() {
			load.DownBrokers = append(load.DownBrokers, *m.ID)
		} else if err == nil && copying.Has(*m.ID) {
			load.Probes = append(load.Probes, observed.Probe{Broker: *m.ID, Pod: pod})
		}
	}
	return load
}

// Probe times a request that a broker answers from memory. The Admin API shares the network card and the cores with the
// Kafka API.
func (c *cluster) Probe(ctx context.Context, probe observed.Probe) (observed.Latency, error) {
	began := time.Now()
	err := c.admin.get(ctx, probe.Pod, "/v1/status/ready", nil)
	return observed.Latency{Response: time.Since(began)}, err
}
