package inventory

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
)

// What Decant reads of Strimzi's objects.

// Strimzi's labels.
const (
	StrimziKindLabel    = "strimzi.io/kind"
	StrimziClusterLabel = "strimzi.io/cluster"
	ComponentLabel      = "strimzi.io/name"
	PoolLabel           = "strimzi.io/pool-name"
	BrokerRoleLabel     = "strimzi.io/broker-role"
	ControllerRoleLabel = "strimzi.io/controller-role"
)

// The annotations by which a pool is told which ids to add or remove when its replicas change.
const (
	NextNodeIDs   = "strimzi.io/next-node-ids"
	RemoveNodeIDs = "strimzi.io/remove-node-ids"
)

// Kafka is a Strimzi cluster.
type Kafka struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Kafka struct {
			Listeners []KafkaListener `json:"listeners"`
			Template  strimziTemplate `json:"template"`
		} `json:"kafka"`
		CruiseControl struct {
			AutoRebalance []struct{} `json:"autoRebalance"`
		} `json:"cruiseControl"`
	} `json:"spec"`
}

// KafkaListener is a listener that a Kafka declares for clients.
type KafkaListener struct {
	Name           string         `json:"name"`
	Port           int            `json:"port"`
	Type           string         `json:"type"`
	TLS            bool           `json:"tls"`
	Authentication Authentication `json:"authentication"`
	Configuration  struct {
		// OwnCertificate is set if the listener's certificate is not from the cluster's authority.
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

// Authentication is how a listener's clients, or a user, log in. Its type is empty for not at all.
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
		Replicas int             `json:"replicas"`
		Roles    []string        `json:"roles"`
		Storage  PoolStorage     `json:"storage"`
		Template strimziTemplate `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64   `json:"observedGeneration"`
		NodeIDs            []int32 `json:"nodeIds"`
	} `json:"status"`
}

type PoolStorage struct {
	Type        string        `json:"type"`
	ID          int           `json:"id"`
	DeleteClaim bool          `json:"deleteClaim"`
	Volumes     []PoolStorage `json:"volumes"`
}

type strimziTemplate struct {
	Pod *PodTemplate `json:"pod"`
}

type PodTemplate struct {
	Tolerations []corev1.Toleration `json:"tolerations"`
}

// StrimziCluster names the Kafka resource of which a pod, or a claim's pod, is a broker or a controller, or returns "".
// Cruise Control, the exporter and ZooKeeper are of the kind Kafka too, and differ in their component.
func StrimziCluster(object metav1.Object) string {
	labels := object.GetLabels()
	if cluster := labels[StrimziClusterLabel]; labels[StrimziKindLabel] == "Kafka" && labels[ComponentLabel] == cluster+"-kafka" {
		return cluster
	}
	return ""
}

// StrimziBroker reports whether a pod is one of Strimzi's brokers, which may be a controller too.
func StrimziBroker(pod *corev1.Pod) bool {
	return StrimziCluster(pod) != "" && pod.Labels[BrokerRoleLabel] != "false"
}

func StrimziController(pod *corev1.Pod) bool {
	return StrimziCluster(pod) != "" && pod.Labels[ControllerRoleLabel] == "true"
}

// StrimziNamespaces lists the namespaces in which the objects show a Strimzi cluster.
func (o Objects) StrimziNamespaces() []string {
	var namespaces []string
	for i := range o.Pods {
		if StrimziCluster(&o.Pods[i]) != "" {
			namespaces = lists.AppendNew(namespaces, o.Pods[i].Namespace)
		}
	}
	for i := range o.PVCs {
		if StrimziCluster(&o.PVCs[i]) != "" {
			namespaces = lists.AppendNew(namespaces, o.PVCs[i].Namespace)
		}
	}
	return namespaces
}

// Kafka finds a Kafka resource.
func (o Objects) Kafka(namespace, name string) *Kafka { return Find(o.Kafkas, namespace, name) }

// NodePool finds a KafkaNodePool.
func (o Objects) NodePool(namespace, name string) *NodePool {
	return Find(o.NodePools, namespace, name)
}

func (o Objects) KafkaOf(object metav1.Object) *Kafka {
	return o.Kafka(object.GetNamespace(), object.GetLabels()[StrimziClusterLabel])
}

func (o Objects) poolOf(pod *corev1.Pod) *NodePool {
	pool := o.NodePool(pod.Namespace, pod.Labels[PoolLabel])
	if pool == nil || pool.Labels[StrimziClusterLabel] != StrimziCluster(pod) {
		return nil
	}
	return pool
}

func (p *NodePool) String() string { return "KafkaNodePool " + NameOf(p) }

// PodSetName names the StrimziPodSet that the operator makes of the pool.
func (p *NodePool) PodSetName() string { return p.Labels[StrimziClusterLabel] + "-" + p.Name }

// PodName names the pod of one of the pool's node ids.
func (p *NodePool) PodName(id int32) string { return fmt.Sprintf("%s-%d", p.PodSetName(), id) }

// PodNames names the pods of several.
func (p *NodePool) PodNames(ids []int32) []string {
	pods := make([]string, len(ids))
	for i, id := range ids {
		pods[i] = p.PodName(id)
	}
	return pods
}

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

// IsTrue reads an annotation as the operator does.
func IsTrue(object metav1.Object, annotation string) bool {
	return strings.EqualFold(object.GetAnnotations()[annotation], "true")
}

// OutOfPool reports whether the operator has dropped a member's id, and so will not start it again.
func (o Objects) OutOfPool(member model.Member) bool {
	pool := o.NodePool(member.Cluster.Namespace, member.Pool)
	if pool == nil {
		return false
	}
	// A list that is short proves nothing, since the operator may yet add this very id. Nor does an empty one that it has not written.
	ids := pool.Status.NodeIDs
	return (len(ids) > 0 || pool.Status.ObservedGeneration >= max(1, pool.Generation)) && len(ids) >= pool.Spec.Replicas && !slices.Contains(ids, member.Position)
}
