//go:build soak

package e2e

// These tests check the lab's shapes without Decant. Each shape must start, and be as strict as the installation that
// it imitates.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/bitnami"
	"github.com/decant/decant/test/lab/confluent"
	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/test/lab/vectorized"
)

func TestEachShapeStartsWithACleanAudit(t *testing.T) {
	for _, shape := range lab.Shapes() {
		t.Run(string(shape), func(t *testing.T) {
			l := startLab(t, lab.Options{Shape: shape, System: shape.System(), SpareNodes: 1})
			report := auditOf(t, l)
			assert.Empty(t, report.Violations)
			assert.Zero(t, report.FailedWrites)
			assert.Positive(t, report.BytesStored)
			if shape == lab.BitnamiExternal || shape == lab.RedpandaLoadBalancer {
				require.NotNil(t, report.Outside)
				assert.Positive(t, report.Outside.Acked)
			}
		})
	}
}

// manualKafkaLab is a manualLab with a Kafka client.
type manualKafkaLab struct {
	manualLab
	admin   *kadm.Client
	request func(kmsg.Request) (kmsg.Response, error)
}

func startManualKafkaLab(t *testing.T, options lab.Options) manualKafkaLab {
	options.SpareNodes = 1
	l := startLab(t, options)
	client, err := l.KafkaClient()
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return manualKafkaLab{manualLab{l, t}, kadm.NewClient(client), func(request kmsg.Request) (kmsg.Response, error) { return client.Request(t.Context(), request) }}
}

// awaitRegistered waits until exactly these brokers are registered, and none of them is fenced.
func (k manualKafkaLab) awaitRegistered(ids ...int32) {
	k.t.Helper()
	k.await(fmt.Sprint("the brokers ", ids), func(context.Context) bool {
		answer, err := k.request(&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true})
		if err != nil {
			return false
		}
		var registered []int32
		for _, broker := range answer.(*kmsg.DescribeClusterResponse).Brokers {
			if broker.IsFenced {
				return false
			}
			registered = append(registered, broker.NodeID)
		}
		return slices.Equal(ids, slices.Sorted(slices.Values(registered)))
	})
}

// assign moves partition 0 of a topic, and waits until the first of the replicas leads it.
func (k manualKafkaLab) assign(topic string, replicas ...int32) {
	k.t.Helper()
	k.await(fmt.Sprint("a move to ", replicas), func(ctx context.Context) bool {
		_, _ = k.admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{topic: {0: replicas}}) // A failure is retried.
		_, _ = k.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {0: {}}})
		topics, err := k.admin.ListTopics(ctx, topic)
		return err == nil && topics[topic].Partitions[0].Leader == replicas[0] && slices.Equal(topics[topic].Partitions[0].Replicas, replicas)
	})
}

func TestOutsideWritesFailOnABrokerWithNoService(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{OutsideServices: true, OutsideRetries: 5 * time.Second})
	require.Positive(t, auditOf(t, k.Lab).Outside.Acked)
	k.scale(lab.BrokerSet, 4)
	k.awaitRegistered(0, 1, 2, 3)
	k.assign(audit.OutsideTopic, 3, 0, 1)
	report := k.awaitViolation(audit.Unreachable)
	assert.Contains(t, report.Violations[0].Message, audit.OutsideTopic+"/0")
	assert.Positive(t, report.Outside.Failed)
	assert.Equal(t, report.Outside.Failed, report.FailedWrites, "inside clients reach it")
}

func TestABitnamiBrokerWaitsForItsLoadBalancer(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{Shape: lab.BitnamiExternal})
	k.scale(bitnami.BrokerSet, 4)
	k.awaitLog("kafka-broker-3", "attempt 2: Service kafka-broker-3-external has no address")
	assert.NotNil(t, k.podNamed("kafka-broker-3").Status.InitContainerStatuses[0].State.Running)
	k.awaitRegistered(100, 101, 102)

	k.copyService("kafka-broker-2-external", "kafka-broker-3-external", func(service *corev1.Service) {
		service.Spec.Selector[appsv1.StatefulSetPodNameLabel] = "kafka-broker-3"
	})
	k.awaitRegistered(100, 101, 102, 103)
	k.assign(audit.OutsideTopic, 103, 100, 101)
	report := auditOf(t, k.Lab)
	assert.Empty(t, report.Violations)
	assert.Zero(t, report.FailedWrites)
}

func TestACopyOfBitnamisControllerSetRunsByItsOwnSpec(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{Shape: lab.Bitnami})
	sets, configMaps := k.Client.AppsV1().StatefulSets(lab.Namespace), k.Client.CoreV1().ConfigMaps(lab.Namespace)
	config, err := configMaps.Get(t.Context(), bitnami.ControllerSet+"-configuration", metav1.GetOptions{})
	require.NoError(t, err)
	brokerOnly := strings.NewReplacer("controller,broker", "broker", ",CONTROLLER://:9093", "").Replace(config.Data["server.properties"])
	_, err = configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "extra"}, Data: map[string]string{"server.properties": brokerOnly}}, metav1.CreateOptions{})
	require.NoError(t, err)

	set, err := sets.Get(t.Context(), bitnami.ControllerSet, metav1.GetOptions{})
	require.NoError(t, err)
	labels, pod := map[string]string{"app": "extra"}, &set.Spec.Template.Spec
	set.ObjectMeta, set.Spec.Replicas, set.Spec.ServiceName = metav1.ObjectMeta{Name: "kafka-extra"}, new(int32(1)), "kafka-extra-headless"
	set.Spec.Selector.MatchLabels, set.Spec.Template.Labels, pod.NodeSelector = labels, labels, map[string]string{"pool": "new"}
	pod.Volumes[0].ConfigMap.Name, pod.Containers[0].ReadinessProbe.TCPSocket.Port = "extra", intstr.FromString("client")
	pod.InitContainers[0].Env = append(pod.InitContainers[0].Env, corev1.EnvVar{Name: "KAFKA_MIN_ID", Value: "200"})
	pod.Containers[0].Env = append(pod.Containers[0].Env, corev1.EnvVar{Name: "KAFKA_CFG_PROCESS_ROLES", Value: "broker"})
	_, err = sets.Create(t.Context(), set, metav1.CreateOptions{})
	require.NoError(t, err)
	k.awaitRegistered(0, 1, 2, 200)
	dirs, err := k.admin.DescribeBrokerLogDirs(t.Context(), 0, nil)
	require.NoError(t, err)
	assert.Contains(t, dirs, "/bitnami/kafka/data")

	_, err = k.Kafka.Dial(t.Context(), "tcp", "kafka-extra-0.kafka-extra-headless.streaming.svc.cluster.local:9092")
	require.ErrorContains(t, err, "no such host", "the name that it advertises needs a headless Service")
	k.copyService(bitnami.ControllerSet+"-headless", set.Spec.ServiceName, func(service *corev1.Service) {
		service.Spec.ClusterIP, service.Spec.Selector = corev1.ClusterIPNone, labels
	})
	k.assign(audit.Topic, 200, 0, 1)
	report := auditOf(t, k.Lab)
	assert.Empty(t, report.Violations)
	assert.Empty(t, report.UnderReplicated)
}

func TestAWipedBitnamiControllerVotesUnderItsOldDirectoryID(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{Shape: lab.Bitnami})
	require.Empty(t, auditOf(t, k.Lab).UnderReplicated)

	require.NoError(t, k.ReimageNode(t.Context(), "old-0"))
	wiped := time.Now()
	k.await("controller 0 to catch up as a voter", func(context.Context) bool {
		answer, err := k.request(&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}})
		if err != nil || len(answer.(*kmsg.DescribeQuorumResponse).Topics) == 0 {
			return false
		}
		voters := answer.(*kmsg.DescribeQuorumResponse).Topics[0].Partitions[0].CurrentVoters
		return len(voters) == 3 && slices.ContainsFunc(voters, func(voter kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
			return voter.ReplicaID == 0 && voter.LastCaughtUpTimestamp > wiped.UnixMilli()
		})
	})
	k.await("the auditor to see a partition short", func(context.Context) bool { return len(auditOf(t, k.Lab).UnderReplicated) > 0 })
}

func TestConfluentsOperatorOwnsTheReplicas(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{Shape: lab.ConfluentPlain, Racks: 3})
	// With the free node cordoned, a new broker is scheduled onto another broker's machine.
	_, err := k.Client.CoreV1().Nodes().Patch(t.Context(), "new-0", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	k.scale(confluent.KafkaName, 4)
	k.awaitReplicas(confluent.KafkaName, 3)

	resources := confluent.KafkaKind.Client(k.Dynamic, lab.Namespace)
	require.NoError(t, crd.Patch(t.Context(), resources, confluent.KafkaName, crd.Fields{"spec": crd.Fields{"replicas": 4}}))
	k.awaitReplicas(confluent.KafkaName, 4)
	k.await("broker 3", func(ctx context.Context) bool {
		brokers, err := k.admin.ListBrokers(ctx)
		return err == nil && slices.ContainsFunc(brokers, func(b kadm.BrokerDetail) bool { return b.NodeID == 3 && b.Rack != nil })
	})
	k.awaitViolation(audit.MachineShared)

	require.NoError(t, crd.Patch(t.Context(), resources, confluent.KafkaName, crd.Fields{"metadata": crd.Fields{"annotations": crd.Fields{confluent.BlockReconcileAnnotation: "true"}}}))
	// The operator reconciles the controllers first in each pass, so several corrections of the controllers span a
	// whole pass.
	for range 3 {
		k.scale(confluent.KafkaName, 3)
		k.scale(confluent.ControllerName, 4)
		k.awaitReplicas(confluent.ControllerName, 3)
	}
	assert.EqualValues(t, 3, k.replicasOf(confluent.KafkaName))
}

func TestStrimziGuardsAScaleDownButNotADeletedPool(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{Shape: lab.StrimziDualRole, Racks: 3})
	pools := strimzi.PoolKind.Client(k.Dynamic, lab.Namespace)
	onSpare := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{"new"}}}}
	affinity := corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onSpare}}}}
	pool := strimzi.PoolKind.New("extra", crd.Fields{
		"replicas": 1, "roles": []string{"broker"}, "template": crd.Fields{"pod": crd.Fields{"affinity": affinity}},
		"storage": crd.Fields{"type": "persistent-claim", "size": "1Gi", "deleteClaim": true},
	})
	pool.SetLabels(map[string]string{strimzi.ClusterLabel: strimzi.ExampleCluster})
	_, err := pools.Create(t.Context(), pool, metav1.CreateOptions{})
	require.NoError(t, err)
	k.awaitRegistered(0, 1, 2, 3)
	assert.Equal(t, "new-0", k.podNamed("my-cluster-extra-3").Spec.NodeName)
	k.assign(audit.Topic, 3, 0, 1)

	require.NoError(t, crd.Patch(t.Context(), pools, "extra", crd.Fields{"spec": crd.Fields{"replicas": 0}}))
	k.await("the refusal", func(context.Context) bool { return slices.Contains(k.Strimzi.Actions().RefusedScaleDowns, 3) })
	pool, err = pools.Get(t.Context(), "extra", metav1.GetOptions{})
	require.NoError(t, err)
	ids, _, _ := unstructured.NestedSlice(pool.Object, "status", "nodeIds")
	assert.Equal(t, []any{int64(3)}, ids)
	require.Empty(t, auditOf(t, k.Lab).Violations)

	require.NoError(t, pools.Delete(t.Context(), "extra", metav1.DeleteOptions{}))
	assert.Contains(t, k.awaitViolation(audit.PVCDeleted).Violations[0].Message, "data-my-cluster-extra-3")
	k.awaitRegistered(0, 1, 2)
}

func TestCPHelmsZooKeeperAnswersOnlySrvr(t *testing.T) {
	k := startManualKafkaLab(t, lab.Options{Shape: lab.CPHelm})
	answer, err := k.ZooKeeper.SendCommand(t.Context(), "kafka-cp-zookeeper-0", "mntr")
	require.NoError(t, err)
	assert.Contains(t, answer, "not in the whitelist")

	k.scale("kafka-cp-kafka", 4)
	k.await("broker 3", func(ctx context.Context) bool {
		configs, err := k.admin.DescribeBrokerConfigs(ctx, 3)
		return err == nil && slices.ContainsFunc(configs[0].Configs, func(config kadm.Config) bool {
			outside := "EXTERNAL://" + k.podNamed("kafka-cp-kafka-3").Status.HostIP + ":31093"
			return config.Key == "advertised.listeners" && config.MaybeValue() == "PLAINTEXT://kafka-cp-kafka-3.kafka-cp-kafka-headless.streaming:9092,"+outside
		})
	})
}

func TestTheOperatorOfARedpandaClusterOwnsTheReplicas(t *testing.T) {
	b := manualLab{startLab(t, lab.Options{System: lab.Redpanda, Shape: lab.RedpandaV1, SpareNodes: 1}), t}
	change := func(fields crd.Fields) {
		require.NoError(t, crd.Patch(t.Context(), vectorized.Kind.Client(b.Dynamic, lab.Namespace), lab.RedpandaRelease, fields))
	}
	manage := func(managed string) {
		change(crd.Fields{"metadata": crd.Fields{"annotations": crd.Fields{vectorized.ManagedAnnotation: managed}}})
	}
	awaitMembers := func(count int) {
		b.await(fmt.Sprint(count, " healthy members"), func(context.Context) bool { return len(b.Redpanda.Members()) == count && b.Redpanda.Healthy() })
	}
	change(crd.Fields{"spec": crd.Fields{"replicas": 4}})
	awaitMembers(4)
	change(crd.Fields{"spec": crd.Fields{"replicas": 3}})
	b.awaitReplicas(lab.RedpandaRelease, 3)
	assert.Len(t, b.Redpanda.Members(), 3, "the broker is decommissioned before its pod goes")
	require.Empty(t, auditOf(t, b.Lab).Violations)

	// While one broker is down, the probe fails in every pod.
	manage("false")
	b.await("the paused operator to leave the replicas", func(ctx context.Context) bool {
		b.scale(lab.RedpandaRelease, 2)
		pod := b.podNamed("redpanda-0")
		return !pod.Status.ContainerStatuses[0].Ready
	})
	assert.EqualValues(t, 2, b.replicasOf(lab.RedpandaRelease))
	manage("true")
	b.awaitReplicas(lab.RedpandaRelease, 3)
	awaitMembers(3)
}
