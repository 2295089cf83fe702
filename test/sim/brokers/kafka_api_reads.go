package brokers

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const kafkaPort = 9092

func uuidOf(serial int) (uuid [16]byte) {
	binary.BigEndian.PutUint64(uuid[8:], uint64(serial))
	return uuid
}

func rackOf(m Member) *string {
	if m.Rack == "" {
		return nil
	}
	return &m.Rack
}

func (c *call) apiVersions(request *kmsg.ApiVersionsRequest) kmsg.Response {
	if request.ClientSoftwareName == "" || request.ClientSoftwareVersion == "" {
		return &kmsg.ApiVersionsResponse{ErrorCode: kerr.InvalidRequest.Code}
	}
	level := c.cluster.metadataLevel()
	answer := &kmsg.ApiVersionsResponse{
		FinalizedFeatures: []kmsg.ApiVersionsResponseFinalizedFeature{{Name: "metadata.version", MinVersionLevel: level, MaxVersionLevel: level}},
	}
	c.cluster.versions().EachMaxKeyVersion(func(key, version int16) {
		answer.ApiKeys = append(answer.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: version})
	})
	return answer
}

// metadata answers a Metadata request. It leaves fenced brokers out of the list of brokers, even if they still have
// replicas.
func (c *call) metadata(request *kmsg.MetadataRequest) kmsg.Response {
	answer := &kmsg.MetadataResponse{ClusterID: new(c.cluster.ID()), ControllerID: NoBroker}
	for _, m := range c.view.Members {
		if m.Alive {
			answer.Brokers = append(answer.Brokers, kmsg.MetadataResponseBroker{NodeID: m.ID, Host: c.cluster.host(m.Pod), Port: kafkaPort, Rack: rackOf(m)})
			answer.ControllerID = m.ID // under KRaft, any live broker is reported as the controller
		}
	}
	for i := range c.view.Partitions {
		p := &c.view.Partitions[i]
		if request.Topics != nil && !slices.ContainsFunc(request.Topics, func(t kmsg.MetadataRequestTopic) bool { return *t.Topic == p.Topic }) {
			continue
		}
		if p.Index == 0 {
			answer.Topics = append(answer.Topics, kmsg.MetadataResponseTopic{
				Topic: &p.Topic, TopicID: uuidOf(p.TopicID), AuthorizedOperations: authorizedOperations(request.IncludeTopicAuthorizedOperations),
			})
		}
		topic := &answer.Topics[len(answer.Topics)-1]
		topic.Partitions = append(topic.Partitions, c.describePartition(p))
	}
	for _, asked := range request.Topics {
		if c.view.topic(*asked.Topic) != nil {
			continue
		}
		if request.AllowAutoTopicCreation {
			panic("Decant asked about topic " + *asked.Topic + " in a way that creates it")
		}
		answer.Topics = append(answer.Topics, kmsg.MetadataResponseTopic{Topic: asked.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
	}
	return answer
}

// authorizedOperations returns the bit field of authorized operations. Every operation is allowed, as in a cluster
// without an authorizer. If the client did not ask for the field, it returns Kafka's value for "omitted".
func authorizedOperations(asked bool) int32 {
	if asked {
		return math.MaxInt32
	}
	return math.MinInt32
}

func (c *call) describePartition(p *Partition) kmsg.MetadataResponseTopicPartition {
	described := kmsg.MetadataResponseTopicPartition{Partition: p.Index, Leader: p.Leader, Replicas: p.Replicas, ISR: p.InSync}
	for _, id := range p.Replicas {
		if !c.view.Alive(id) {
			described.OfflineReplicas = append(described.OfflineReplicas, id)
		}
	}
	if !c.view.Alive(p.Leader) {
		described.Leader, described.ErrorCode = NoBroker, kerr.LeaderNotAvailable.Code
	}
	return described
}

// topic returns the first partition of a topic, or nil.
func (m *Metadata) topic(name string) *Partition {
	if i := slices.IndexFunc(m.Partitions, func(p Partition) bool { return p.Topic == name }); i >= 0 {
		return &m.Partitions[i]
	}
	return nil
}

func (c *call) describeCluster(request *kmsg.DescribeClusterRequest) kmsg.Response {
	answer := &kmsg.DescribeClusterResponse{
		ClusterID: c.cluster.ID(), EndpointType: request.EndpointType,
		ClusterAuthorizedOperations: authorizedOperations(request.IncludeClusterAuthorizedOperations),
	}
	for _, m := range c.view.Members {
		if m.Alive || request.IncludeFencedBrokers && !m.Removed {
			answer.Brokers = append(answer.Brokers, kmsg.DescribeClusterResponseBroker{
				NodeID: m.ID, Host: c.cluster.host(m.Pod), Port: kafkaPort, Rack: rackOf(m), IsFenced: !m.Alive,
			})
		}
	}
	return answer
}

// describeLogDirs describes the disk as it is now, even if the broker's metadata is stale.
func (c *call) describeLogDirs(request *kmsg.DescribeLogDirsRequest) kmsg.Response {
	dir := kmsg.DescribeLogDirsResponseDir{Dir: DataDir, TotalBytes: c.store.disk.Bytes, UsableBytes: c.store.free()}
	dir.IsCordoned = c.view.configs[brokerResource(c.member.ID)][cordonedDirsKey] != ""
	for _, p := range c.cluster.partitions {
		asked := request.Topics == nil || slices.ContainsFunc(request.Topics, func(t kmsg.DescribeLogDirsRequestTopic) bool {
			return t.Topic == p.Topic && slices.Contains(t.Partitions, p.Index)
		})
		if !asked || !c.store.log(p).exists {
			continue
		}
		if len(dir.Topics) == 0 || dir.Topics[len(dir.Topics)-1].Topic != p.Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.Topic})
		}
		topic := &dir.Topics[len(dir.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Index, Size: c.store.bytes(p)})
	}
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

// listOffsets answers for the partitions that the broker leads. The simulation stores no records, so an offset is a
// number of bytes, and every write is committed at once.
func (c *call) listOffsets(request *kmsg.ListOffsetsRequest) kmsg.Response {
	answer := &kmsg.ListOffsetsResponse{}
	for _, topic := range request.Topics {
		results := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			result := kmsg.ListOffsetsResponseTopicPartition{Partition: asked.Partition, ErrorCode: kerr.NotLeaderForPartition.Code}
			for _, p := range c.cluster.partitions {
				if p.PartitionID == (PartitionID{topic.Topic, asked.Partition}) && p.Leader == c.member.ID {
					result.ErrorCode, result.Offset = 0, c.store.bytes(p)
				}
			}
			results.Partitions = append(results.Partitions, result)
		}
		answer.Topics = append(answer.Topics, results)
	}
	return answer
}

type setting struct {
	value  string
	source kmsg.ConfigSource
}

// describeConfigs silently skips unknown keys, as Kafka does.
func (c *call) describeConfigs(request *kmsg.DescribeConfigsRequest) kmsg.Response {
	answer := &kmsg.DescribeConfigsResponse{}
	for _, asked := range request.Resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		described := kmsg.DescribeConfigsResponseResource{ResourceType: r.kind, ResourceName: r.name}
		settings, code := c.settingsOf(r)
		keys := asked.ConfigNames
		described.ErrorCode = code
		if len(keys) == 0 {
			keys = slices.Sorted(maps.Keys(settings))
		}
		for _, key := range keys {
			if s, known := settings[key]; known {
				described.Configs = append(described.Configs, kmsg.DescribeConfigsResponseResourceConfig{Name: key, Value: &s.value, Source: s.source})
			}
		}
		answer.Resources = append(answer.Resources, described)
	}
	return answer
}

func (c *call) settingsOf(r resource) (settings map[string]setting, code int16) {
	const static, byDefault = kmsg.ConfigSourceStaticBrokerConfig, kmsg.ConfigSourceDefaultConfig
	dynamic := kmsg.ConfigSourceDynamicTopicConfig
	switch topic := c.view.topic(r.name); {
	case !c.servesResource(r):
		return nil, kerr.InvalidRequest.Code
	case r.kind == kmsg.ConfigResourceTypeBroker:
		roles, unlimited := "broker", setting{strconv.Itoa(math.MaxInt64), byDefault}
		if c.cluster.isVoter(c.member.ID) {
			roles += ",controller"
		}
		dynamic, settings = kmsg.ConfigSourceDynamicBrokerConfig, map[string]setting{
			"node.id": {r.name, static}, "broker.id": {r.name, static}, "process.roles": {roles, static},
			"log.dirs": {DataDir, static}, "log.dir": {"/tmp/kafka-logs", byDefault}, "controller.quorum.voters": {c.cluster.staticVoters(), static},
			"controlled.shutdown.enable": {"true", byDefault}, leaderRateKey: unlimited, followerRateKey: unlimited,
			"default.replication.factor": {"1", byDefault}, "offsets.topic.replication.factor": {"3", byDefault},
		}
		if c.cluster.NewKafka {
			settings[cordonedDirsKey] = setting{"", byDefault}
		}
	case topic == nil:
		return nil, kerr.UnknownTopicOrPartition.Code
	default:
		settings = map[string]setting{"min.insync.replicas": {strconv.Itoa(topic.MinInSync), dynamic}, leaderReplicasKey: {"", byDefault}, followerReplicasKey: {"", byDefault}}
	}
	for key, value := range c.view.configs[r] {
		settings[key] = setting{value, dynamic}
	}
	return settings, 0
}

func (c *KafkaCluster) staticVoters() string {
	var voters []string
	for _, node := range c.voterNodes() {
		voters = append(voters, fmt.Sprintf("%d@%s:%d", node.NodeID, node.Listeners[0].Host, node.Listeners[0].Port))
	}
	return strings.Join(voters, ",")
}

// listReassignments answers from the controller's state, so its answer is never stale.
func (c *call) listReassignments(request *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	answer := &kmsg.ListPartitionReassignmentsResponse{ErrorCode: c.forwardingErrorCode()}
	for _, p := range c.cluster.partitions {
		asked := request.Topics == nil || slices.ContainsFunc(request.Topics, func(t kmsg.ListPartitionReassignmentsRequestTopic) bool {
			return t.Topic == p.Topic && slices.Contains(t.Partitions, p.Index)
		})
		if answer.ErrorCode != 0 || !asked || !p.Moving() {
			continue
		}
		if len(answer.Topics) == 0 || answer.Topics[len(answer.Topics)-1].Topic != p.Topic {
			answer.Topics = append(answer.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: p.Topic})
		}
		topic := &answer.Topics[len(answer.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: p.Index, Replicas: p.Replicas, AddingReplicas: p.Adding, RemovingReplicas: p.Removing,
		})
	}
	return answer
}
