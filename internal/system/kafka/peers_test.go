package kafka

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// fakePeers are the brokers 1 and 2, reached by a real client over pipes. At first they show broker 0 as fenced and
// empty.
type fakePeers struct {
	byHost map[string]*scriptedBroker
	// registry is the cluster id in their answer to DescribeCluster.
	registry           string
	controlledShutdown string
	// disagreeing answers in place of broker 2 after the visibility check. Before that check the adapter may ask any
	// broker, and after it the adapter asks each one.
	disagreeing       *scriptedBroker
	visibilityChecked atomic.Bool
	unregistered      atomic.Int32
	// override is asked first, and returns nil for the usual answer.
	override func(*scriptedBroker, kmsg.Request) kmsg.Response
}

func newFakePeers() *fakePeers {
	peers := &fakePeers{byHost: map[string]*scriptedBroker{"one": brokerWithOrders(), "two": brokerWithOrders()}, registry: "recorded"}
	for _, broker := range peers.byHost {
		broker.metadata.ControllerID = 1
		broker.metadata.Brokers = []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "one", Port: defaultPort}, {NodeID: 2, Host: "two", Port: defaultPort}}
		broker.orders().Replicas, broker.orders().OfflineReplicas = []int32{1, 2}, nil
	}
	return peers
}

func (peers *fakePeers) each(change func(*scriptedBroker)) {
	for _, broker := range peers.byHost {
		change(broker)
	}
}

func (peers *fakePeers) disagree() *scriptedBroker {
	peers.disagreeing = newFakePeers().byHost["two"]
	return peers.disagreeing
}

func (peers *fakePeers) connect(t *testing.T) *cluster {
	c := recordedCluster()
	options := []kgo.Opt{kgo.RequestRetries(0), kgo.DisableClientMetrics(), kgo.Dialer(func(_ context.Context, _, address string) (net.Conn, error) {
		host, _, err := net.SplitHostPort(address)
		ours, theirs := net.Pipe()
		go peers.serve(t, theirs, peers.byHost[host])
		return ours, err
	})}
	client, err := kgo.NewClient(append(slices.Clone(options), kgo.SeedBrokers("one"))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	pods := &addressBook{}
	for host := range peers.byHost {
		pods.initialPods = append(pods.initialPods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: host}})
	}
	c.client = &socketClient{client: client, endpoint: endpoint{port: defaultPort}, options: options, addressBook: pods}
	return c
}

func (peers *fakePeers) serve(t *testing.T, conn net.Conn, broker *scriptedBroker) {
	defer func() { _ = conn.Close() }()
	for {
		var size uint32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		// The header is the key, the version, the correlation id, the client's name and, if flexible, no tags.
		request := kmsg.RequestForKey(int16(binary.BigEndian.Uint16(frame)))
		request.SetVersion(int16(binary.BigEndian.Uint16(frame[2:])))
		reply, body := append([]byte(nil), frame[4:8]...), frame[10+binary.BigEndian.Uint16(frame[8:]):]
		if request.IsFlexible() {
			if body = body[1:]; request.Key() != kmsg.ApiVersions.Int16() {
				reply = append(reply, 0)
			}
		}
		if !assert.NoError(t, request.ReadFrom(body)) {
			return
		}
		answer, err := peers.answer(t.Context(), broker, request)
		if err != nil {
			return
		}
		answer.SetVersion(request.GetVersion())
		reply = answer.AppendTo(reply)
		if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...)); err != nil {
			return
		}
	}
}

func (peers *fakePeers) answer(ctx context.Context, broker *scriptedBroker, request kmsg.Request) (kmsg.Response, error) {
	if peers.override != nil {
		if answer := peers.override(broker, request); answer != nil {
			return answer, nil
		}
	}
	switch request := request.(type) {
	case *kmsg.ApiVersionsRequest:
		versions := kmsg.NewPtrApiVersionsResponse()
		kversion.V4_1_0().EachMaxKeyVersion(func(key, version int16) {
			versions.ApiKeys = append(versions.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: version})
		})
		return versions, nil
	case *kmsg.MetadataRequest:
		if len(request.Topics) > 0 {
			peers.visibilityChecked.Store(true)
		} else if peers.disagreeing != nil && peers.visibilityChecked.Load() && broker == peers.byHost["two"] {
			broker = peers.disagreeing
		}
	case *kmsg.DescribeConfigsRequest:
		return &kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: request.Resources[0].ResourceName,
			Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: rolesKey, Value: new("broker")}, {Name: controlledShutdownKey, Value: &peers.controlledShutdown}},
		}}}, nil
	case *kmsg.DescribeClusterRequest:
		return &kmsg.DescribeClusterResponse{ClusterID: peers.registry, Brokers: []kmsg.DescribeClusterResponseBroker{{Host: "zero", IsFenced: true}}}, nil
	case *kmsg.DescribeLogDirsRequest:
		copied := *broker.logDirs
		return &copied, nil
	case *kmsg.ListPartitionReassignmentsRequest:
		return request.ResponseKind(), nil
	case *kmsg.UnregisterBrokerRequest:
		peers.unregistered.Add(1)
		return request.ResponseKind(), nil
	}
	return broker.Request(ctx, request)
}

func TestABrokerIsEmptyAndIsUnregisteredOnlyIfAllOthersAgree(t *testing.T) {
	showZero := func(b *scriptedBroker) {
		b.metadata.Brokers = append(b.metadata.Brokers, kmsg.MetadataResponseBroker{NodeID: 0, Host: "one", Port: defaultPort})
	}
	for name, c := range map[string]struct {
		change     func(*fakePeers)
		empty, out bool
		failure    string
	}{
		"all agree":                  {change: func(*fakePeers) {}, empty: true, out: true},
		"one still assigns it a log": {change: func(peers *fakePeers) { peers.disagree().orders().Replicas = []int32{0, 1, 2} }},
		"they show it live":          {change: func(peers *fakePeers) { peers.each(showZero) }, empty: true},
		"it alone is live": {failure: "no other broker", change: func(peers *fakePeers) {
			peers.each(func(b *scriptedBroker) {
				b.metadata.Brokers, b.metadata.ControllerID = nil, 0
				showZero(b)
			})
		}},
		"one is of another cluster":  {failure: "belongs to cluster", change: func(peers *fakePeers) { peers.disagree().metadata.ClusterID = new("other") }},
		"one lists no log directory": {failure: "lists no log directory", change: func(peers *fakePeers) { peers.byHost["two"].logDirs.Dirs = nil }},
		"a stored topic is hidden":   {failure: "does not list", change: func(peers *fakePeers) { peers.each(func(b *scriptedBroker) { b.metadata.Topics = nil }) }},
		"one keeps a deleted topic":  {empty: true, out: true, change: func(peers *fakePeers) { peers.byHost["two"].storeUnlisted("old", kerr.UnknownTopicOrPartition.Code) }},
		"an ACL denies one topic": {failure: "payroll", change: func(peers *fakePeers) {
			peers.byHost["two"].storeUnlisted("payroll", kerr.TopicAuthorizationFailed.Code)
		}},
		"a topic has just come": {failure: "fresh", change: func(peers *fakePeers) { peers.byHost["two"].storeUnlisted("fresh", 0) }},
		"any topic may be hidden": {failure: "may be hidden", change: func(peers *fakePeers) {
			peers.each(func(b *scriptedBroker) { b.unknownTopic = kerr.TopicAuthorizationFailed })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			peers := newFakePeers()
			c.change(peers)
			kafka := peers.connect(t)
			result, err := kafka.CheckEmpty(t.Context(), 0)
			if c.failure == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.failure)
			}
			assert.Equal(t, c.empty, result.Empty, result.Evidence)
			assert.Equal(t, c.out, result.OutOfService, result.Evidence)
			assert.Equal(t, c.out, kafka.Unregister(t.Context(), 0) == nil)
			assert.Equal(t, c.out, peers.unregistered.Load() > 0)
		})
	}
}

func TestFencedBrokersAreReadOnlyFromTheRecordedCluster(t *testing.T) {
	for registered, fenced := range map[string]int{"recorded": 1, "other": 0} {
		peers, state := newFakePeers(), observed.Cluster{Voters: []model.Voter{{ID: 100}}}
		peers.registry = registered
		err := peers.connect(t).addFencedBrokers(t.Context(), &state, nil)
		assert.Equal(t, fenced == 0, err != nil, err)
		assert.Len(t, state.Fenced, fenced)
	}
}

func TestABrokerHasCaughtUpOnlyIfAllBrokersAgree(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scriptedBroker)
		wants  string
	}{
		"all agree":               {func(*scriptedBroker) {}, ""},
		"one shows it lagging":    {func(b *scriptedBroker) { b.orders().ISR = []int32{1} }, "to catch up on orders/0"},
		"any topic may be hidden": {func(b *scriptedBroker) { b.unknownTopic = kerr.TopicAuthorizationFailed }, "may be hidden"},
	} {
		t.Run(name, func(t *testing.T) {
			peers := newFakePeers()
			c.change(peers.byHost["two"])
			peers.byHost["one"].unknownTopic = peers.byHost["two"].unknownTopic
			readiness, err := peers.connect(t).CatchUp(t.Context(), 2)
			assert.Equal(t, c.wants == "", readiness.Pending == "" && err == nil)
			assert.Contains(t, fmt.Sprint(readiness.Pending, err), c.wants)
		})
	}
}

func TestABrokerMayStopOnlyWithControlledShutdown(t *testing.T) {
	for setting, may := range map[string]bool{"true": true, "false": false, "": false} {
		peers := newFakePeers()
		peers.controlledShutdown = setting
		peers.each(func(b *scriptedBroker) { b.orders().Leader = 2 })
		readiness, err := peers.connect(t).TransferLeadership(t.Context(), 1, fakeUndoLog{})
		assert.Equal(t, may, readiness.Pending == "" && err == nil, setting)
	}
}
