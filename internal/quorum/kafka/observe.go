package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
)

const (
	metadataTopic = "__cluster_metadata"
	minInSyncKey  = "min.insync.replicas"
	votersKey     = "controller.quorum.voters"
)

func (c *cluster) Observe(ctx context.Context) (plan.Cluster, error) {
	v, err := c.read(ctx)
	if err == nil {
		err = c.checkSight(ctx)
	}
	if err != nil {
		return plan.Cluster{}, err
	}
	state := v.state()
	if err := v.complete(); err != nil {
		state.Unhealthy = append(state.Unhealthy, err.Error())
	}
	pods, err := c.site.Brokers(ctx)
	if err != nil {
		return plan.Cluster{}, err
	}
	for i, broker := range state.Brokers {
		if pod := quorum.PodAt(pods, v.live[broker.ID].Host); pod != nil {
			state.Brokers[i].Pod = pod.Name
		}
	}
	minInSync, err := c.minInSync(ctx, v)
	if err != nil {
		return plan.Cluster{}, err
	}
	for i, p := range state.Partitions {
		state.Partitions[i].MinInSync = minInSync[p.Topic]
	}
	state.Voters, err = c.voters(ctx, v)
	return state, err
}

func (c *cluster) minInSync(ctx context.Context, v *view) (map[string]int, error) {
	var topics []string
	for _, p := range v.partitions {
		topics = append(topics, p.Topic)
	}
	configs, err := describeTopics(ctx, c.client, slices.Compact(topics), minInSyncKey)
	if err != nil {
		return nil, err
	}
	minimums := map[string]int{}
	for topic, config := range configs {
		if minimums[topic], err = strconv.Atoi(config.value(minInSyncKey)); err != nil {
			return nil, fmt.Errorf("topic %s reports no %s", topic, minInSyncKey)
		}
	}
	return minimums, nil
}

func (c *cluster) voters(ctx context.Context, v *view) ([]plan.Voter, error) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}
	answer, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = failure(answer.ErrorCode, answer.ErrorMessage)
	}
	if err == nil && (len(answer.Topics) == 0 || len(answer.Topics[0].Partitions) == 0) {
		err = errors.New("the answer is empty")
	}
	if err != nil {
		return nil, fmt.Errorf("describing the KRaft quorum, which a cluster on ZooKeeper lacks: %w", err)
	}
	log := answer.Topics[0].Partitions[0]
	if err := failure(log.ErrorCode, log.ErrorMessage); err != nil || len(log.CurrentVoters) == 0 {
		return nil, fmt.Errorf("describing the KRaft quorum: %w", cmp.Or(err, errors.New("it lists no voter")))
	}

	hosts := map[int32]string{}
	for _, node := range answer.Nodes {
		if len(node.Listeners) > 0 {
			hosts[node.NodeID] = node.Listeners[0].Host
		}
	}
	if len(hosts) == 0 { // before Kafka 3.9 only the configuration has the addresses
		id := slices.Min(slices.Collect(maps.Keys(v.live)))
		config, err := describeBroker(ctx, c.client.Broker(int(id)), id, votersKey)
		if err != nil {
			return nil, err
		}
		hosts = parseVoters(config.value(votersKey))
	}
	var voters []plan.Voter
	for _, voter := range log.CurrentVoters {
		if hosts[voter.ReplicaID] == "" {
			return nil, fmt.Errorf("cannot tell where KRaft voter %d runs", voter.ReplicaID)
		}
		voters = append(voters, plan.Voter{ID: voter.ReplicaID, Host: hosts[voter.ReplicaID]})
	}
	return voters, nil
}

// parseVoters reads a list of id@host:port.
func parseVoters(list string) map[int32]string {
	hosts := map[int32]string{}
	for entry := range strings.SplitSeq(list, ",") {
		number, address, _ := strings.Cut(strings.TrimSpace(entry), "@")
		id, idErr := strconv.ParseInt(number, 10, 32)
		if host, _, err := net.SplitHostPort(address); err == nil && idErr == nil {
			hosts[int32(id)] = host
		}
	}
	return hosts
}

// Identify takes the id that is registered at the pod's address and has the pod
// confirm it: a broker describes no configuration but its own.
func (c *cluster) Identify(ctx context.Context, pod *corev1.Pod) (plan.Identity, error) {
	client, err := c.newClient(*pod)
	if err != nil {
		return plan.Identity{}, err
	}
	defer client.Close()
	self := client.SeedBrokers()[0]
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	answer, err := request.RequestWith(ctx, self)
	if err != nil {
		return plan.Identity{}, fmt.Errorf("asking %s: %w", pod.Name, err)
	}
	i := slices.IndexFunc(answer.Brokers, func(b kmsg.MetadataResponseBroker) bool { return plan.HasAddress(pod, b.Host) })
	if i < 0 || answer.ClusterID == nil {
		return plan.Identity{}, fmt.Errorf("no unfenced broker advertises the DNS name or the IP address of %s on port %d", pod.Name, c.port)
	}
	id := answer.Brokers[i].NodeID
	config, err := describeBroker(ctx, self, id, "node.id", "log.dirs", "log.dir")
	if err != nil {
		return plan.Identity{}, err
	}
	if config.value("node.id") != fmt.Sprint(id) {
		return plan.Identity{}, fmt.Errorf("broker %d is registered at the address of %s, whose node.id is %q", id, pod.Name, config.value("node.id"))
	}
	dirs := splitList(cmp.Or(config.value("log.dirs"), config.value("log.dir")))
	return plan.Identity{ClusterID: *answer.ClusterID, BrokerID: id, DataDirs: dirs}, nil
}
