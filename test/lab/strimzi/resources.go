// Package strimzi fakes Strimzi's operators and its Drain Cleaner, on the lab's real API server. It manages one Kafka
// resource, and implements only the behaviour that affects a node upgrade.
package strimzi

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/statefulset"
)

// The names of the default cluster, its KafkaNodePools and its StrimziPodSets. The operator installs this cluster
// unless UseExample is set. In this package, "pool" means a KafkaNodePool, and "node" means a Kafka node.
const (
	namespace      = statefulset.Namespace
	Cluster        = "events"
	brokerPool     = "brokers"
	controllerPool = "controllers"
	BrokerSet      = Cluster + "-" + brokerPool
	ControllerSet  = Cluster + "-" + controllerPool
	// Service is the headless Service, which brokers and controllers share.
	Service = Cluster + "-kafka-brokers"
)

// The labels that identify a pod's cluster, KafkaNodePool and role.
const (
	ClusterLabel    = "strimzi.io/cluster"
	brokerRoleLabel = "strimzi.io/broker-role"
	poolLabel       = "strimzi.io/pool-name"
	kindLabel       = "strimzi.io/kind"
	nameLabel       = "strimzi.io/name"
)

var (
	kafkaKind = crd.Kind{Group: "kafka.strimzi.io", Version: "v1", Name: "Kafka", Plural: "kafkas"}
	// PoolKind is KafkaNodePool.
	PoolKind   = crd.Kind{Group: "kafka.strimzi.io", Version: "v1", Name: "KafkaNodePool", Plural: "kafkanodepools", Scalable: true}
	userKind   = crd.Kind{Group: "kafka.strimzi.io", Version: "v1", Name: "KafkaUser", Plural: "kafkausers"}
	podSetKind = crd.Kind{Group: "core.strimzi.io", Version: "v1", Name: "StrimziPodSet", Plural: "strimzipodsets"}
)

// fields is part of a custom resource, as a map from field name to value.
type fields = crd.Fields

// newResource returns a custom resource that is labelled as part of the cluster.
func (o *Operator) newResource(k crd.Kind, name string, spec fields) *unstructured.Unstructured {
	object := k.New(name, spec)
	object.SetLabels(map[string]string{ClusterLabel: o.clusterName()})
	return object
}

func (o *Operator) clientFor(k crd.Kind) dynamic.ResourceInterface {
	return k.Client(o.Dynamic, namespace)
}

type kafkaResource struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Kafka struct {
			Listeners []listener     `json:"listeners"`
			Config    map[string]any `json:"config"`
			Template  template       `json:"template"`
			Rack      *struct{}      `json:"rack"`
		} `json:"kafka"`
	} `json:"spec"`
}

type listener struct {
	Name string `json:"name"`
	Port int32  `json:"port"`
	TLS  bool   `json:"tls"`
}

type template struct {
	Pod *podTemplate `json:"pod"`
}

type podTemplate struct {
	Metadata                  metav1.ObjectMeta                 `json:"metadata"`
	Affinity                  *corev1.Affinity                  `json:"affinity"`
	Tolerations               []corev1.Toleration               `json:"tolerations"`
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints"`
}

type nodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int      `json:"replicas"`
		Roles    []string `json:"roles"`
		Storage  struct {
			volume
			Volumes []volume `json:"volumes"` // if the type is jbod
		} `json:"storage"`
		Template  template                    `json:"template"`
		Resources corev1.ResourceRequirements `json:"resources"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64 `json:"observedGeneration"`
		NodeIDs            []int `json:"nodeIds"`
	} `json:"status"`
	// desiredIDs are the node ids that the current reconciliation assigns to the pool.
	desiredIDs []int
	cluster    kafkaResource
}

type volume struct {
	ID          *int    `json:"id"`
	Type        string  `json:"type"`
	Size        string  `json:"size"`
	Class       *string `json:"class"`
	DeleteClaim bool    `json:"deleteClaim"`
}

type podSet struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Pods []corev1.Pod `json:"pods"`
	} `json:"spec"`
}
