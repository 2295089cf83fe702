package kafka

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
)

const minInSyncKey = "min.insync.replicas"

func (c *cluster) Observe(ctx context.Context) (observed.Cluster, error) {
	v, err := c.readView(ctx)
	if err == nil {
		err = cmp.Or(c.checkReleases(v), c.checkTopicsVisible(ctx, c.anyBroker()))
	}
	if err != nil {
		return observed.Cluster{}, err
	}
	state := v.state()
	if err := v.checkAllTopicsVisible(); err != nil {
		state.Unhealthy = append(state.Unhealthy, err.Error())
	}
	pods, err := c.config.BrokerPods(ctx)
	if err != nil {
		return observed.Cluster{}, err
	}
	for i, broker := range state.Brokers {
		host := v.live[broker.ID].Host
		state.Brokers[i].Host, state.Brokers[i].Pod = host, system.PodNameAt(pods, host)
	}
	minInSync, err := readMinInSync(ctx, c.anyBroker(), v)
	if err != nil {
		return observed.Cluster{}, err
	}
	for i, p := range state.Partitions {
		state.Partitions[i].MinInSync = minInSync[p.Topic]
	}
	via, err := c.findForwarder(ctx, v)
	if err == nil {
		state.Balancers, err = c.balancers(ctx, via, v, &pods[0])
	}
	if err == nil {
		state.Voters, err = c.voters(ctx, via)
	}
	if err == nil {
		err = c.addFenced(ctx, &state, pods)
	}
	return state, err
}

func readMinInSync(ctx context.Context, from kmsg.Requestor, v *view) (map[string]int, error) {
	configs, err := describeTopics(ctx, from, topicsOf(v.partitions), minInSyncKey)
	if err != nil {
		return nil, err
	}
	minimums := map[string]int{}
	for topic, settings := range configs {
		if minimums[topic], err = strconv.Atoi(settings.value(minInSyncKey)); err != nil {
			return nil, fmt.Errorf("topic %s reports no %s", topic, minInSyncKey)
		}
	}
	return minimums, nil
}

// state converts the view to an observed.Cluster.
func (v *view) state() observed.Cluster {
	state := observed.Cluster{ID: v.clusterID, SystemRules: Rules{}}
	incoming, behind, ids := map[int32]int64{}, map[int32]int64{}, sets.KeySet(v.live)
	for _, p := range v.partitions {
		state.Partitions = append(state.Partitions, observed.Partition{
			PartitionID: p.PartitionID, Replicas: p.target(), Lagging: p.lagging(), Observers: p.observers, Moving: p.reassigning, Bytes: p.bytes,
		})
		for _, id := range p.adding {
			incoming[id] += v.bytesToCopy(p, id)
		}
		for _, id := range p.lagging() {
			behind[id] += v.bytesToCopy(p, id)
		}
		ids.Insert(p.replicas...) // a fenced broker appears only in assignments
	}
	for _, id := range sets.List(ids) {
		listed, alive := v.live[id]
		broker := observed.Broker{ID: id, Alive: alive, BytesBehind: behind[id], Rack: ptr.Deref(listed.Rack, "")}
		broker.Cordoned = v.disks[id].isCordoned()
		if broker.Cordoned {
			broker.UncordonCommand = fmt.Sprintf("kafka-configs.sh --bootstrap-server %s --entity-type brokers --entity-name %d --alter --add-config %s=[]",
				bootstrapServer(v), id, cordonKey)
		}
		if space := v.space(id); space != nil {
			broker.Disk = &observed.Disk{Free: space.Free - incoming[id], Total: space.Total}
		}
		state.Brokers = append(state.Brokers, broker)
	}
	state.Unhealthy = v.problems()
	return state
}

func (v *view) problems() []string {
	var down, leaderless, lagging []string
	for _, p := range v.partitions {
		for _, id := range p.replicas {
			if !v.isLive(id) {
				down = append(down, fmt.Sprint(id))
			}
		}
		if p.leader < 0 {
			leaderless = append(leaderless, p.String())
		} else if len(p.lagging()) > 0 {
			lagging = append(lagging, p.String())
		}
	}
	var problems []string
	add := func(what string, names []string) {
		if len(names) > 0 {
			problems = append(problems, what+wording.Enumerate(names))
		}
	}
	add("brokers down: ", down)
	add("no leader for ", leaderless)
	add("under-replicated: ", lagging)
	return problems
}
