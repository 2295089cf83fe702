package strimzi

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

const apiGroup = "kafka.strimzi.io"

// versions are the API versions to try. Strimzi 0.49 added v1, and Strimzi 1.0 removed v1beta2.
var versions = []string{"v1", "v1beta2"}

// Strimzi's resources.
var (
	Kafkas    = kube.CustomResource[Kafka]{Group: apiGroup, Name: "kafkas", Versions: versions}
	Users     = kube.CustomResource[KafkaUser]{Group: apiGroup, Name: "kafkausers", Versions: versions}
	nodePools = kube.CustomResource[NodePool]{Group: apiGroup, Name: "kafkanodepools", Versions: versions}
	podSets   = kube.CustomResource[podSetObject]{Group: "core.strimzi.io", Name: "strimzipodsets", Versions: versions}
)

// Strimzi's labels.
const (
	KindLabel           = "strimzi.io/kind"
	ClusterLabel        = "strimzi.io/cluster"
	componentLabel      = "strimzi.io/name"
	poolLabel           = "strimzi.io/pool-name"
	brokerRoleLabel     = "strimzi.io/broker-role"
	controllerRoleLabel = "strimzi.io/controller-role"
)

// The annotations that tell the operator which ids to add or remove when a pool's replicas change.
const (
	nextNodeIDsAnnotation   = "strimzi.io/next-node-ids"
	removeNodeIDsAnnotation = "strimzi.io/remove-node-ids"
)

// Kafka is Strimzi's Kafka resource, which describes a cluster.
type Kafka struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Kafka struct {
			Listeners []KafkaListener `json:"listeners"`
			Template  template        `json:"template"`
		} `json:"kafka"`
		CruiseControl struct {
			AutoRebalance []struct{} `json:"autoRebalance"`
		} `json:"cruiseControl"`
	} `json:"spec"`
}

// RebalancesWhenScaled reports whether the operator asks Cruise Control to rebalance the cluster whenever a
// KafkaNodePool is scaled.
func (k *Kafka) RebalancesWhenScaled() bool { return len(k.Spec.CruiseControl.AutoRebalance) > 0 }

// KafkaListener is a client listener in a Kafka resource.
type KafkaListener struct {
	Name           string         `json:"name"`
	Port           int            `json:"port"`
	Type           string         `json:"type"`
	TLS            bool           `json:"tls"`
	Authentication Authentication `json:"authentication"`
	Configuration  struct {
		// OwnCertificate is set if the listener's certificate is not signed by the cluster's CA.
		OwnCertificate         *struct{}        `json:"brokerCertChainAndKey"`
		AdvertisedHostTemplate string           `json:"advertisedHostTemplate"`
		Brokers                []BrokerOverride `json:"brokers"`
	} `json:"configuration"`
}

// BrokerOverride is a listener's settings for one broker id.
type BrokerOverride struct {
	Broker         int32  `json:"broker"`
	AdvertisedHost string `json:"advertisedHost"`
}

// Authentication is how a listener's clients, or a user, log in. An empty Type means no authentication.
type Authentication struct {
	Type string `json:"type"`
}

// KafkaUser is a client's identity, for which the User Operator keeps a Secret.
type KafkaUser struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Authentication Authentication `json:"authentication"`
	} `json:"spec"`
	Status struct {
		Secret string `json:"secret"`
	} `json:"status"`
}

// NodePool is a KafkaNodePool.
type NodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int         `json:"replicas"`
		Roles    []string    `json:"roles"`
		Storage  PoolStorage `json:"storage"`
		Template template    `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64   `json:"observedGeneration"`
		NodeIDs            []int32 `json:"nodeIds"`
	} `json:"status"`
}

// PoolStorage is a KafkaNodePool's storage. JBOD storage has a PoolStorage for each of its Volumes too.
type PoolStorage struct {
	Type        string        `json:"type"`
	ID          int           `json:"id"`
	DeleteClaim bool          `json:"deleteClaim"`
	Volumes     []PoolStorage `json:"volumes"`
}

type template struct {
	Pod *PodTemplate `json:"pod"`
}

// PodTemplate is the part of the pod template, in a Kafka resource or a KafkaNodePool, that Decant reads.
type PodTemplate struct {
	Tolerations []corev1.Toleration `json:"tolerations"`
}

// podSetObject is a StrimziPodSet.
type podSetObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Pods []corev1.Pod `json:"pods"`
	} `json:"spec"`
}

func findPool(o inventory.Objects, namespace, name string) *NodePool {
	return inventory.FindCustom[*NodePool](o, namespace, name)
}

// kafkaOf finds the Kafka resource of a pool or a pod, or returns nil.
func kafkaOf(o inventory.Objects, object metav1.Object) *Kafka {
	return inventory.FindCustom[*Kafka](o, object.GetNamespace(), object.GetLabels()[ClusterLabel])
}

// ClusterOf names the Kafka resource that a pod or a PVC belongs to, if the object is a broker's or a controller's. It
// returns "" for any other object. KindLabel alone is not enough, because Cruise Control, the exporter and ZooKeeper
// have the same value there.
func ClusterOf(object metav1.Object) string {
	labels := object.GetLabels()
	if cluster := labels[ClusterLabel]; labels[KindLabel] == "Kafka" && labels[componentLabel] == cluster+"-kafka" {
		return cluster
	}
	return ""
}

// IsBroker reports whether a pod is one of Strimzi's brokers, which may be a controller too.
func IsBroker(pod *corev1.Pod) bool {
	return ClusterOf(pod) != "" && pod.Labels[brokerRoleLabel] != "false"
}

func (p *NodePool) String() string { return "KafkaNodePool " + inventory.NameOf(p) }

// PodSetName names the StrimziPodSet that the operator creates for the pool.
func (p *NodePool) PodSetName() string { return p.Labels[ClusterLabel] + "-" + p.Name }

// PodName names the pod of one of the pool's node ids.
func (p *NodePool) PodName(id int32) string { return fmt.Sprintf("%s-%d", p.PodSetName(), id) }

func (p *NodePool) podNames(ids []int32) []string {
	pods := make([]string, len(ids))
	for i, id := range ids {
		pods[i] = p.PodName(id)
	}
	return pods
}

// PVCNames names the PVCs that the operator creates for one of the pool's pods.
func (p *NodePool) PVCNames(pod string) []string {
	const persistent = "persistent-claim"
	if p.Spec.Storage.Type == persistent {
		return []string{"data-" + pod}
	}
	var names []string
	for _, volume := range p.Spec.Storage.Volumes {
		if volume.Type == persistent {
			names = append(names, fmt.Sprintf("data-%d-%s", volume.ID, pod))
		}
	}
	return names
}

// isAnnotationTrue parses a boolean annotation in the same way as the operator.
func isAnnotationTrue(object metav1.Object, annotation string) bool {
	return strings.EqualFold(object.GetAnnotations()[annotation], "true")
}

// isOutOfPool reports whether the operator has removed a member's node id from its KafkaNodePool, and so will not start
// the member again.
func isOutOfPool(o inventory.Objects, member model.Member) bool {
	pool := findPool(o, member.Cluster.Namespace, member.Pool)
	if pool == nil {
		return false
	}
	// A missing id proves nothing in two cases: the operator has not written the status yet, or the status has fewer
	// ids than spec.replicas, so that the operator may still add the member's id.
	ids := pool.Status.NodeIDs
	hasStatus := len(ids) > 0 || pool.Status.ObservedGeneration >= max(1, pool.Generation)
	return hasStatus && len(ids) >= pool.Spec.Replicas && !slices.Contains(ids, member.Position)
}
