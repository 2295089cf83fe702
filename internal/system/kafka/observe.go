package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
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
		err = cmp.Or(c.checkReleaseOfEachBroker(v), c.checkMayDescribeEveryTopic(ctx, c.anyBroker()))
	}
	if err != nil {
		return observed.Cluster{}, err
	}
	state := v.toObserved()
	if err := v.checkStoredTopicsAreListed(); err != nil {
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
	forwarder, err := c.findForwarder(ctx, v)
	if err == nil {
		state.Balancers, err = c.findBalancers(ctx, forwarder, v, &pods[0])
	}
	if err == nil {
		state.Voters, err = c.readVoters(ctx, forwarder)
	}
	if err == nil {
		err = c.addFencedBrokers(ctx, &state, pods)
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

func (v *view) toObserved() observed.Cluster {
	state := observed.Cluster{ID: v.clusterID, SystemRules: Rules{}}
	bytesIncoming, bytesBehind, ids := map[int32]int64{}, map[int32]int64{}, sets.KeySet(v.live)
	for _, p := range v.partitions {
		state.Partitions = append(state.Partitions, observed.Partition{
			PartitionID: p.PartitionID, Replicas: p.finalReplicas(), Lagging: p.lagging(), Observers: p.confluentObservers,
			Moving: p.isReassigning, Bytes: p.bytes,
		})
		for _, id := range p.adding {
			bytesIncoming[id] += v.bytesToCopy(p, id)
		}
		for _, id := range p.lagging() {
			bytesBehind[id] += v.bytesToCopy(p, id)
		}
		ids.Insert(p.replicas...) // this adds fenced brokers, which the metadata shows only as replicas
	}
	for _, id := range sets.List(ids) {
		listed, alive := v.live[id]
		broker := observed.Broker{ID: id, Alive: alive, BytesBehind: bytesBehind[id], Rack: ptr.Deref(listed.Rack, "")}
		broker.Cordoned = v.disks[id].isCordoned()
		if broker.Cordoned {
			broker.UncordonCommand = fmt.Sprintf("kafka-configs.sh --bootstrap-server %s --entity-type brokers --entity-name %d --alter --add-config %s=[]",
				bootstrapServer(v), id, cordonKey)
		}
		if space := v.usableSpace(id); space != nil {
			broker.Disk = &observed.Disk{Free: space.Free - bytesIncoming[id], Total: space.Total}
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

// minDescribeClusterVersionForFenced is the version of DescribeCluster in Kafka 4.0.
const minDescribeClusterVersionForFenced = 2

// addFencedBrokers adds the fenced brokers, which the Metadata answer omits, to the state. If the cluster cannot list
// fenced brokers, it sets state.WhyFencedUnknown instead.
func (c *cluster) addFencedBrokers(ctx context.Context, state *observed.Cluster, pods []corev1.Pod) error {
	if len(state.Voters) == 0 {
		state.WhyFencedUnknown = "Kafka on ZooKeeper forgets the address of a broker that stops, " +
			"so Decant cannot prove that another broker has replaced it"
		return nil
	}
	answer, err := c.registeredBrokers(ctx)
	if err == nil {
		addFencedBrokersFrom(state, answer, pods)
	}
	return err
}

func addFencedBrokersFrom(state *observed.Cluster, answer *kmsg.DescribeClusterResponse, pods []corev1.Pod) {
	if answer.Version < minDescribeClusterVersionForFenced {
		state.WhyFencedUnknown = "Kafka before 4.0 does not list fenced brokers, " +
			"so Decant cannot prove that one has been replaced, and does not see one that has no replica"
		return
	}
	for _, registered := range answer.Brokers {
		// One of the Metadata and DescribeCluster answers may be stale, so a broker counts as fenced only if neither
		// shows it as live.
		if listed, _ := state.Broker(registered.NodeID); !registered.IsFenced || listed.Alive {
			continue
		}
		state.Fenced = append(state.Fenced, observed.Broker{
			ID: registered.NodeID, Host: registered.Host, Rack: ptr.Deref(registered.Rack, ""), Pod: system.PodNameAt(pods, registered.Host),
		})
	}
}

// registeredBrokers calls describeCluster on any broker, and checks that the answer is from this cluster.
func (c *cluster) registeredBrokers(ctx context.Context) (*kmsg.DescribeClusterResponse, error) {
	answer, err := describeCluster(ctx, c.anyBroker())
	if err != nil {
		return nil, err
	}
	return answer, c.config.CheckClusterID(answer.ClusterID)
}

// describeCluster lists the registered brokers. From Kafka 4.0 on, that includes the fenced brokers.
func describeCluster(ctx context.Context, from kmsg.Requestor) (*kmsg.DescribeClusterResponse, error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err == nil && len(answer.Brokers) == 0 {
		err = errors.New("the answer lists no broker")
	}
	if err != nil {
		return nil, fmt.Errorf("listing the registered brokers: %w", err)
	}
	return answer, nil
}
