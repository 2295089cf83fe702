package kafka

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

// scriptedBroker gives the same answers every time. A nil scriptedBroker is down.
type scriptedBroker struct {
	metadata *kmsg.MetadataResponse
	logDirs  *kmsg.DescribeLogDirsResponse
	configs  *kmsg.DescribeConfigsResponse
	// unknownTopic is the error for a topic that does not exist.
	unknownTopic *kerr.Error
	// unlisted has the error codes for the topics that the broker omits from the list of all topics.
	unlisted map[string]int16
}

// brokerWithOrders stores orders/0, which is assigned to brokers 0, 1 and 2. It shows broker 0 fenced.
func brokerWithOrders() *scriptedBroker {
	return &scriptedBroker{
		metadata: &kmsg.MetadataResponse{
			ClusterID: new("recorded"),
			Brokers:   []kmsg.MetadataResponseBroker{{NodeID: 1}, {NodeID: 2}},
			Topics: []kmsg.MetadataResponseTopic{{Topic: new("orders"), TopicID: [16]byte{1}, Partitions: []kmsg.MetadataResponseTopicPartition{
				{Leader: 1, Replicas: []int32{0, 1, 2}, ISR: []int32{1, 2}, OfflineReplicas: []int32{0}},
			}}},
		},
		logDirs: &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{{Topics: []kmsg.DescribeLogDirsResponseDirTopic{
			{Topic: "orders", Partitions: []kmsg.DescribeLogDirsResponseDirTopicPartition{{Size: 1}}},
		}}}},
		configs: &kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{
			{ResourceName: "orders", Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: minInSyncKey, Value: new("2")}}},
		}},
		unknownTopic: kerr.UnknownTopicOrPartition,
	}
}

func (b *scriptedBroker) orders() *kmsg.MetadataResponseTopicPartition {
	return &b.metadata.Topics[0].Partitions[0]
}

// storeUnlisted gives the broker a log of a topic that it does not list. Asked for that topic by name, it answers with
// the code.
func (b *scriptedBroker) storeUnlisted(topic string, code int16) {
	dir := &b.logDirs.Dirs[0]
	dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: topic, Partitions: dir.Topics[0].Partitions})
	b.unlisted = map[string]int16{topic: code}
}

func (b *scriptedBroker) showLive(id int32) {
	b.metadata.Brokers = append(b.metadata.Brokers, kmsg.MetadataResponseBroker{NodeID: id})
}

func (b *scriptedBroker) Request(_ context.Context, request kmsg.Request) (kmsg.Response, error) {
	if b == nil {
		return nil, errors.New("connection refused")
	}
	switch request := request.(type) {
	case *kmsg.MetadataRequest:
		answer := *b.metadata
		if len(request.Topics) > 0 {
			code, known := b.unlisted[*request.Topics[0].Topic]
			if !known {
				code = b.unknownTopic.Code
			}
			answer.Topics = []kmsg.MetadataResponseTopic{{Topic: request.Topics[0].Topic, ErrorCode: code}}
		}
		return &answer, nil
	case *kmsg.DescribeLogDirsRequest:
		return b.logDirs, nil
	case *kmsg.DescribeConfigsRequest:
		return b.configs, nil
	}
	return nil, kerr.UnsupportedVersion
}

func recordedCluster() *cluster {
	return &cluster{config: system.ConnectConfig{Ref: model.ClusterRef{ID: "recorded"}}}
}

// copiesOfZero asks about broker 0, which would refuse any request.
func copiesOfZero(ctx context.Context, one, two *scriptedBroker) (observed.Copies, error) {
	brokers := map[int32]*scriptedBroker{1: one, 2: two}
	c := recordedCluster()
	c.client = scriptedClient{brokers: brokers}
	return c.InSyncCopies(ctx, 0)
}

// scriptedClient sends a request for any broker to broker 1.
type scriptedClient struct {
	Client
	brokers map[int32]*scriptedBroker
}

func (c scriptedClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return c.brokers[1].Request(ctx, request)
}

func (c scriptedClient) Broker(id int32) kmsg.Requestor { return c.brokers[id] }

func TestACopyCountsOnlyIfEveryBrokerAgrees(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scriptedBroker)
		inSync []int32
		out    bool
	}{
		"all agree":                {func(*scriptedBroker) {}, []int32{1, 2}, true},
		"the broker is live":       {func(b *scriptedBroker) { b.showLive(0); b.orders().ISR = []int32{0, 1, 2} }, []int32{1, 2}, false},
		"it is live and leads":     {func(b *scriptedBroker) { b.showLive(0); b.orders().Leader = 0 }, []int32{1, 2}, false},
		"it is dead and leads":     {func(b *scriptedBroker) { b.orders().Leader = 0 }, nil, false},
		"a replica lags":           {func(b *scriptedBroker) { b.orders().ISR = []int32{1} }, []int32{1}, true},
		"a replica is offline":     {func(b *scriptedBroker) { b.orders().OfflineReplicas = []int32{0, 2} }, []int32{1}, true},
		"a replica has left":       {func(b *scriptedBroker) { b.orders().Replicas = []int32{0, 1} }, []int32{1}, true},
		"the broker has left":      {func(b *scriptedBroker) { b.orders().Replicas = []int32{1, 2} }, []int32{1, 2}, true},
		"it was last in sync":      {func(b *scriptedBroker) { b.orders().Leader, b.orders().ISR = -1, []int32{0} }, nil, true},
		"another was last in sync": {func(b *scriptedBroker) { b.orders().Leader, b.orders().ISR = -1, []int32{1} }, nil, true},
		"only eligible leaders":    {func(b *scriptedBroker) { b.orders().Leader, b.orders().ISR = -1, nil }, nil, true},
		"a recreated topic":        {func(b *scriptedBroker) { b.metadata.Topics[0].TopicID = [16]byte{2} }, nil, true},
		"a topic not yet known":    {func(b *scriptedBroker) { b.metadata.Topics, b.logDirs.Dirs[0].Topics = nil, nil }, nil, true},
	} {
		for disagreeing := range 2 {
			brokers := []*scriptedBroker{brokerWithOrders(), brokerWithOrders()}
			c.change(brokers[disagreeing])
			copies, err := copiesOfZero(t.Context(), brokers[0], brokers[1])
			require.NoError(t, err, name)
			require.Len(t, copies.Partitions, 1, name)
			assert.ElementsMatch(t, c.inSync, copies.Partitions[0].InSync, name)
			assert.Equal(t, 2, copies.Partitions[0].Needed, name)
			assert.Equal(t, c.out, copies.BrokerDown, name)
			assert.Equal(t, "brokers [1 2] of cluster recorded", copies.ReportedBy)
		}
	}
}

func TestACopyCountsOnlyIfItIsOnALiveBrokersDisk(t *testing.T) {
	for name, damage := range map[string]func(one, two *scriptedBroker){
		"its disk lacks the log": func(_, two *scriptedBroker) { two.logDirs.Dirs[0].Topics = nil },
		"it is fenced":           func(one, _ *scriptedBroker) { one.metadata.Brokers = one.metadata.Brokers[:1] },
	} {
		one, two := brokerWithOrders(), brokerWithOrders()
		damage(one, two)
		copies, err := copiesOfZero(t.Context(), one, two)
		require.NoError(t, err, name)
		assert.Equal(t, []observed.Copy{{PartitionID: ordersZero, InSync: []int32{1}, Needed: 2}}, copies.Partitions, name)
	}
}

func TestNeededIsTheHighestMinimumThatTheReplicasCouldMeet(t *testing.T) {
	one, two := brokerWithOrders(), brokerWithOrders()
	two.configs.Resources[0].Configs[0].Value = new("5")
	copies, err := copiesOfZero(t.Context(), one, two)
	require.NoError(t, err)
	assert.Equal(t, 3, copies.Partitions[0].Needed)
}

func TestCopiesFailsOnWhatIsUnknown(t *testing.T) {
	for cause, damage := range map[string]func(one, two *scriptedBroker){
		"broker 3: reading the log directories": func(_, two *scriptedBroker) { two.showLive(3) },
		"belongs to cluster other":              func(_, two *scriptedBroker) { two.metadata.ClusterID = new("other") },
		"lists no broker":                       func(_, two *scriptedBroker) { two.metadata.Brokers = nil },
		"lists no replica of orders/0":          func(_, two *scriptedBroker) { two.orders().Replicas = nil },
		"brokers store orders":                  func(_, two *scriptedBroker) { two.metadata.Topics = nil },
		"some topics may be hidden":             func(_, two *scriptedBroker) { two.unknownTopic = kerr.TopicAuthorizationFailed },
		"reports no min.insync.replicas":        func(one, two *scriptedBroker) { one.configs.Resources, two.configs.Resources = nil, nil },
		"no other broker is live": func(one, _ *scriptedBroker) {
			one.showLive(0)
			one.metadata.Brokers = slices.Delete(one.metadata.Brokers, 0, 2)
		},
	} {
		one, two := brokerWithOrders(), brokerWithOrders()
		damage(one, two)
		_, err := copiesOfZero(t.Context(), one, two)
		assert.ErrorContains(t, err, cause)
	}
}
