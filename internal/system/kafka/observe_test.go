package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/observed"
)

func TestFencedBrokersAreListedFromKafka4(t *testing.T) {
	pods := []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: "broker-0"}}}
	read := func(version int16) observed.Cluster {
		state := observed.Cluster{Brokers: []observed.Broker{{ID: 0}, {ID: 1, Alive: true}, {ID: 2}}}
		addFencedBrokersFrom(&state, &kmsg.DescribeClusterResponse{Version: version, Brokers: []kmsg.DescribeClusterResponseBroker{
			{NodeID: 0, Host: "broker-0.broker", IsFenced: true},
			{NodeID: 1, Host: "broker-1.broker", IsFenced: true}, // live by the other answer
			{NodeID: 2, Host: "broker-2.broker"},                 // live by this one
			{NodeID: 7, Host: "broker-7.broker", IsFenced: true}, // has no replica
		}}, pods)
		return state
	}
	assert.Equal(t, []observed.Broker{{ID: 0, Host: "broker-0.broker", Pod: "broker-0"}, {ID: 7, Host: "broker-7.broker"}}, read(2).Fenced)
	assert.Empty(t, read(2).WhyFencedUnknown)
	assert.Empty(t, read(1).Fenced)
	assert.Contains(t, read(1).WhyFencedUnknown, "before 4.0")
}

func TestZooKeeperCannotProveAGhost(t *testing.T) {
	var state observed.Cluster
	assert.NoError(t, new(cluster).addFencedBrokers(t.Context(), &state, nil))
	assert.Contains(t, state.WhyFencedUnknown, "ZooKeeper")
}
