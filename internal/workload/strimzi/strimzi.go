// Package strimzi implements workload.Kind for Strimzi. It adds and removes members by editing a KafkaNodePool. The
// operator carries out each change asynchronously, and may refuse it.
//
// In this package, a pool is always a KafkaNodePool, and a node id is the id of a Kafka broker or controller.
package strimzi

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/conflicts/balancer"
	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
)

// Kind implements workload.Kind, and every optional interface that package workload lists.
type Kind struct{}

var (
	_ workload.SuccessorScaler = Kind{}
	_ kube.CustomKind          = Kind{}
	_ kube.EvictionInterceptor = Kind{}
	_ balancer.AutoRebalancer  = (*Kafka)(nil)
)

const podSetKind = "StrimziPodSet"

func (Kind) Name() string { return model.DefaultPoolKind }

// IsStateful reports whether a StrimziPodSet of a Kafka cluster controls the pod. It is false for Kafka Connect and
// MirrorMaker, which also run in StrimziPodSets but store no data.
func (Kind) IsStateful(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == podSetKind && pod.Labels[KindLabel] == "Kafka"
}

func (Kind) LabelsOf(object metav1.Object) inventory.OperatorLabels {
	labels := object.GetLabels()
	if labels[KindLabel] != "Kafka" {
		return inventory.OperatorLabels{}
	}
	isMember := ClusterOf(object) != ""
	return inventory.OperatorLabels{Operator: "Strimzi", System: "kafka", Cluster: labels[ClusterLabel],
		IsMember: isMember, IsVoter: isMember && labels[controllerRoleLabel] == "true"}
}

func (k Kind) WorkloadOf(o inventory.Objects, pod *corev1.Pod) inventory.Workload {
	if !k.IsStateful(pod) {
		return nil
	}
	set := podSet{namespace: pod.Namespace, name: metav1.GetControllerOfNoCopy(pod).Name, kafka: kafkaOf(o, pod)}
	if pool := findPool(o, pod.Namespace, pod.Labels[poolLabel]); pool != nil && pool.Labels[ClusterLabel] == ClusterOf(pod) {
		set.pool = pool
	}
	return set
}

func (Kind) Workloads(o inventory.Objects) (all []inventory.Workload) {
	for _, pool := range inventory.OfType[*NodePool](o.Custom) {
		all = append(all, podSetOf(o, pool))
	}
	return all
}

func (Kind) Resources() []kube.Listable { return []kube.Listable{Kafkas, nodePools} }
func (Kind) PodSelector() string        { return KindLabel + "=Kafka" }

func (Kind) DeclaredPods(ctx context.Context, api dynamic.Interface, namespace string) (pods []corev1.Pod, _ string, _ error) {
	sets, err := podSets.List(ctx, api, namespace)
	for _, set := range sets {
		for _, pod := range set.Spec.Pods {
			pod.Namespace, pod.OwnerReferences = namespace, []metav1.OwnerReference{*metav1.NewControllerRef(&set, set.GroupVersionKind())}
			pods = append(pods, pod)
		}
	}
	return pods, podSets.Name, err
}

func (Kind) PermissionsNeeded(namespace string, deletesBrokerDisks bool) []kube.Permission {
	verbs := []string{"list"}
	if deletesBrokerDisks {
		verbs = append(verbs, "get", "patch")
	}
	return append(Kafkas.Permissions(namespace, "list"), nodePools.Permissions(namespace, verbs...)...)
}

// MayInterceptEviction is true for brokers and controllers, because Strimzi's Drain Cleaner denies all their evictions.
func (Kind) MayInterceptEviction(pod *corev1.Pod) bool { return ClusterOf(pod) != "" }

// isFromDrainCleaner reports whether Drain Cleaner refused an eviction. It matches the refusal's text, because the
// webhook's name differs between installations. The status code is not enough: a failing webhook, or a pod with two
// PodDisruptionBudgets, also gives a 500.
func isFromDrainCleaner(refusal *kube.Refusal) bool {
	return refusal.Status.Code == http.StatusInternalServerError &&
		strings.HasSuffix(refusal.Status.Message, "denied the request: The pod will be rolled by the Strimzi Cluster Operator")
}

// ExplainRefusal finds out whether anything besides Drain Cleaner would refuse the eviction. The first dry run cannot
// show that, because the API server reports only one webhook's denial, and then skips the PodDisruptionBudget.
//
// So ExplainRefusal repeats the dry run with a wrong UID, which makes Drain Cleaner ignore the eviction. The API server
// checks the UID only after the other webhooks and the PodDisruptionBudget, so those still get to refuse.
func (Kind) ExplainRefusal(ctx context.Context, c *kube.Client, pod *corev1.Pod, firstRefusal *kube.Refusal) (*kube.Refusal, error) {
	if !isFromDrainCleaner(firstRefusal) {
		return firstRefusal, nil
	}
	firstRefusal.Interceptor = "Strimzi's Drain Cleaner"
	withOtherUID := pod.DeepCopy()
	withOtherUID.UID = "00000000-0000-0000-0000-000000000000"
	switch refusal, err := c.RawDryRunEvict(ctx, withOtherUID); {
	case err != nil || refusal != nil && !isFromDrainCleaner(refusal):
		return refusal, err
	case refusal == nil:
		return firstRefusal, nil
	}
	// Drain Cleaner refused again, so this version of it does not compare UIDs. Read the PodDisruptionBudgets directly.
	pdbs, err := c.PDBs(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	if exhausted := drain.ExhaustedPDB(inventory.Objects{PDBs: pdbs}, pod); exhausted != "" {
		return &kube.Refusal{Message: "PodDisruptionBudget " + exhausted + " allows no disruption now", Temporary: true}, nil
	}
	return firstRefusal, nil
}

// podSet adapts a StrimziPodSet to inventory.Workload.
type podSet struct {
	namespace, name string
	// pool and kafka are the resources that the StrimziPodSet is made from. Each is nil if it is missing or unreadable.
	pool  *NodePool
	kafka *Kafka
}

func podSetOf(o inventory.Objects, pool *NodePool) podSet {
	return podSet{namespace: pool.Namespace, name: pool.PodSetName(), pool: pool, kafka: kafkaOf(o, pool)}
}

func (w podSet) String() string    { return podSetKind + " " + w.namespace + "/" + w.name }
func (w podSet) Namespace() string { return w.namespace }
func (w podSet) WantedPods() []string {
	return w.pool.podNames(cmp.Or(w.pool, &NodePool{}).Status.NodeIDs)
}

func (w podSet) FillInMember(member *model.Member, pod *corev1.Pod) {
	if w.pool != nil {
		member.Pool, member.Position = w.pool.Name, inventory.OrdinalOf(pod.Name)
	}
}

func (w podSet) PVCNames(pod string) []string {
	return cmp.Or(w.pool, &NodePool{}).PVCNames(pod)
}

// NextPod copies the live pod, with the tolerations of the pool's pod template. If the pool has no pod template, it
// uses the tolerations of the Kafka resource's pod template.
func (w podSet) NextPod(pod *corev1.Pod) *corev1.Pod {
	next := inventory.AsRecreated(pod)
	if w.pool != nil {
		next.Spec.Tolerations = cmp.Or(w.pool.Spec.Template.Pod, cmp.Or(w.kafka, &Kafka{}).Spec.Kafka.Template.Pod, &PodTemplate{}).Tolerations
	}
	return next
}

// Annotations merges the annotations of the Kafka resource and the pool. If both have a key, the pool's value wins.
func (w podSet) Annotations() (source string, annotations map[string]string) {
	annotations = map[string]string{}
	if w.kafka != nil {
		source = "Kafka " + inventory.NameOf(w.kafka)
		maps.Copy(annotations, w.kafka.Annotations)
	}
	if w.pool != nil {
		source = w.pool.String()
		maps.Copy(annotations, w.pool.Annotations)
	}
	return source, annotations
}
