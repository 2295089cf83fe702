package kafka

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/strimzi"
)

// balancerNamespace has some pods, and one ConfigMap with Cruise Control's configuration. If properties is empty,
// reading the ConfigMap fails.
type balancerNamespace struct {
	system.Kubernetes
	pods       []corev1.Pod
	properties string
}

func (n balancerNamespace) Pods(context.Context, string) ([]corev1.Pod, error) { return n.pods, nil }

func (n balancerNamespace) ConfigMap(context.Context, string, string) (map[string]string, error) {
	if n.properties == "" {
		return nil, errors.New("forbidden")
	}
	return map[string]string{"cruisecontrol.properties": n.properties}, nil
}

func cruiseControlPod(container, image string, labels map[string]string) []corev1.Pod {
	return []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "cc-1", Labels: labels},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: container, Image: image, VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/opt/cruise-control/config"}}}},
			Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
				ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "cc"}},
			}}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.9"},
	}}
}

func TestBalancersAreFoundAndDescribed(t *testing.T) {
	const notifier = "anomaly.notifier.class=com.linkedin.kafka.cruisecontrol.detector.notifier.SelfHealingNotifier\n"
	const healing = notifier + "self.healing.enabled=true\n"
	reporter := overrides{reportersKey: "com.linkedin.kafka.cruisecontrol.metricsreporter.CruiseControlMetricsReporter"}
	plain := cruiseControlPod("main", "registry.example.com/cruise-control:2.5", nil)
	koperators := func(cluster string) []corev1.Pod {
		return cruiseControlPod(cluster+"-cruisecontrol", "cc", map[string]string{"kafka_cr": cluster})
	}
	pending := cruiseControlPod("main", "cruise-control", nil)
	pending[0].Status = corev1.PodStatus{Phase: corev1.PodPending}
	const none, harmless = "none", ""
	for name, c := range map[string]struct {
		broker      overrides
		topic       string
		bytes       int64
		pods        []corev1.Pod
		properties  string
		reacts, fix string
	}{
		"nothing":                      {reacts: none},
		"Apache hides Confluent's key": {broker: overrides{selfBalancingKey: ""}, reacts: none},
		"self-balancing is off":        {broker: overrides{selfBalancingKey: "false"}, reacts: none},
		"self-balancing": {
			broker: overrides{selfBalancingKey: "true"}, reacts: "every empty broker",
			fix: "kafka-configs --bootstrap-server events-0:9071 --entity-type brokers --entity-default --alter --add-config confluent.balancer.enable=false",
		},
		"self-balancing at any time": {broker: overrides{selfBalancingKey: "true", balancerTriggerKey: "ANY_UNEVEN_LOAD"}, reacts: "whenever"},

		"only the reporter":               {broker: reporter, reacts: "metric.reporters"},
		"only a topic":                    {topic: "__KafkaCruiseControlModelTrainingSamples", bytes: 1, reacts: "topic __KafkaCruise"},
		"a topic that is left over":       {topic: "__CruiseControlMetrics", reacts: none},
		"a user's topic of that name":     {topic: "cruise-control-events", bytes: 1, reacts: none},
		"a pod with an unreadable file":   {broker: reporter, pods: plain, reacts: "cannot read"},
		"a pod without self-healing":      {broker: reporter, pods: plain, properties: notifier + "self.healing.enabled=false", reacts: harmless},
		"the same, while it is Pending":   {broker: reporter, pods: pending, properties: notifier + "self.healing.enabled=false", reacts: harmless},
		"a pod without a notifier":        {broker: reporter, pods: plain, properties: "self.healing.enabled=true", reacts: harmless},
		"a pod that heals dead brokers":   {broker: reporter, pods: plain, properties: notifier + "self.healing.broker.failure.enabled=true", reacts: harmless},
		"a pod that heals only the load":  {broker: reporter, pods: plain, properties: notifier + "self.healing.goal.violation.enabled=true", reacts: "of goal_violation"},
		"a pod that heals all but that":   {broker: reporter, pods: plain, properties: healing + "self.healing.goal.violation.enabled=False", reacts: "of metric_anomaly, topic_anomaly"},
		"a pod that asks its environment": {broker: reporter, pods: plain, properties: notifier + "self.healing.enabled=${env:HEAL}", reacts: "self-healing"},
		"a pod that names the cluster":    {pods: plain, properties: healing + "bootstrap.servers=events:9092", reacts: "self-healing"},
		"a pod of another cluster":        {pods: plain, properties: healing + "bootstrap.servers=logs:9092", reacts: none},
		"Koperator's": {
			pods: koperators("events"), properties: healing + "webserver.http.port=8090", reacts: "self-healing",
			fix: "`kubectl -n streaming port-forward cc-1 8090` and `curl -X POST 'http://localhost:8090/kafkacruisecontrol/admin?disable_self_healing_for=goal_violation,metric_anomaly,topic_anomaly'`",
		},
		"Koperator's for another cluster": {pods: koperators("logs"), properties: healing, reacts: none},
		"Strimzi's":                       {broker: reporter, pods: cruiseControlPod("cruise-control", "strimzi/kafka", map[string]string{strimzi.ClusterLabel: "events"}), reacts: harmless},
	} {
		t.Run(name, func(t *testing.T) {
			kafka := &cluster{config: system.ConnectConfig{
				Ref: model.ClusterRef{Namespace: "streaming", Name: "events"}, Kube: balancerNamespace{pods: c.pods, properties: c.properties},
				IsBroker: func(*corev1.Pod) bool { return false },
			}}
			v := viewOf(nil, &partition{PartitionID: observed.PartitionID{Topic: c.topic}, bytes: c.bytes})
			v.live[0] = kmsg.MetadataResponseBroker{Host: "events-0", Port: 9071}
			found, err := kafka.findBalancers(t.Context(), forwardingBroker{settings: c.broker.ofBroker()}, v, &koperators("events")[0])
			require.NoError(t, err)
			if c.reacts == none {
				require.Empty(t, found)
				return
			}
			require.Len(t, found, 1)
			assert.Equal(t, c.reacts == harmless, found[0].AutomaticAction == "")
			assert.Contains(t, found[0].AutomaticAction, c.reacts)
			assert.Contains(t, found[0].Fix, c.fix)
		})
	}
}
