package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload/address"
)

func TestAPodIsTheBrokerAtItsAddressOnlyIfItSaysSoItself(t *testing.T) {
	onZooKeeper := func(id string) map[string]string {
		return map[string]string{zooKeeperKey: "zk:2181", "broker.id": id, "log.dirs": "/data"}
	}
	onKRaft := func(id string) map[string]string { return map[string]string{rolesKey: "broker", "node.id": id} }
	for name, c := range map[string]struct {
		settings map[string]string
		change   func(*scriptedBroker)
		failure  string
	}{
		"it has that id":              {settings: onZooKeeper("2")},
		"ZooKeeper gave it its id":    {settings: onZooKeeper("-1")},
		"it has another id":           {settings: onZooKeeper("1"), failure: `whose broker.id is "1"`},
		"it has another id, on KRaft": {settings: onKRaft("1"), failure: `whose node.id is "1"`},
		"it has no id, on KRaft":      {settings: onKRaft("-1"), failure: `whose node.id is "-1"`},
		"its disk is unknown":         {settings: onKRaft("2"), failure: "KRaft quorum"},
		"nobody has its address":      {onZooKeeper("-1"), func(b *scriptedBroker) { b.metadata.Brokers = b.metadata.Brokers[:1] }, "no unfenced broker"},
		"it names no cluster":         {onZooKeeper("2"), func(b *scriptedBroker) { b.metadata.ClusterID = nil }, "no unfenced broker"},
	} {
		t.Run(name, func(t *testing.T) {
			peers := newFakePeers()
			if c.change != nil {
				peers.each(c.change)
			}
			peers.override = func(_ *scriptedBroker, request kmsg.Request) kmsg.Response {
				switch request := request.(type) {
				case *kmsg.DescribeConfigsRequest:
					own := kmsg.DescribeConfigsResponseResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: request.Resources[0].ResourceName}
					for key, value := range c.settings {
						own.Configs = append(own.Configs, kmsg.DescribeConfigsResponseResourceConfig{Name: key, Value: &value})
					}
					return &kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{own}}
				case *kmsg.DescribeQuorumRequest:
					return request.ResponseKind()
				}
				return nil
			}
			identity, err := peers.connect(t).Identify(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "two"}})
			if c.failure != "" {
				require.ErrorContains(t, err, c.failure)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, observed.Identity{ClusterID: "recorded", BrokerID: 2, DataDirs: []string{"/data"}}, identity)
		})
	}
}

func TestAFixedDirectoryIDIsRecognized(t *testing.T) {
	for name, c := range map[string]struct {
		container corev1.Container
		fixed     bool
	}{
		"Bitnami's controller": {corev1.Container{Env: []corev1.EnvVar{{Name: "KAFKA_INITIAL_CONTROLLERS_FILE"}}}, true},
		"a script":             {corev1.Container{Args: []string{"kafka-storage.sh format --initial-controllers $VOTERS"}}, true},
		"a later joiner":       {corev1.Container{Args: []string{"kafka-storage.sh format --no-initial-controllers"}}, false},
	} {
		assert.Equal(t, c.fixed, hasFixedDirectoryID(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{c.container}}}), name)
	}
}

func TestAControllersListenerIsNotAdvertisedToClients(t *testing.T) {
	assert.Equal(t, []address.Listener{{Name: "CLIENT", Host: "kafka-0.kafka", Port: 9092}, {Name: "EXTERNAL", Host: "2001:db8::1", Port: 31090}},
		advertisedToClients("CLIENT://kafka-0.kafka:9092, CONTROLLER://:9093,EXTERNAL://[2001:db8::1]:31090", "CONTROLLER"))
}
