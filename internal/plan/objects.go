package plan

import (
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Objects are the Kubernetes objects that decisions read.
type Objects struct {
	Nodes          []corev1.Node
	Pods           []corev1.Pod
	Claims         []corev1.PersistentVolumeClaim
	Volumes        []corev1.PersistentVolume
	StorageClasses []storagev1.StorageClass
	StatefulSets   []appsv1.StatefulSet
	Budgets        []policyv1.PodDisruptionBudget
	// CSINodes and Capacities are read only for a decision over the whole pool, and only if HasLocalCSIVolumes.
	CSINodes   []storagev1.CSINode
	Capacities []storagev1.CSIStorageCapacity
	// Kafkas and NodePools are those of the namespaces that have pods or claims of Strimzi's.
	Kafkas    []Kafka
	NodePools []NodePool
	// Autoscalers and DeclaredPods, which are those in the StrimziPodSets, are read only for a decision over the whole pool.
	Autoscalers  []autoscalingv2.HorizontalPodAutoscaler
	DeclaredPods []corev1.Pod
	// Unread names the permissions for want of which one of those two is empty.
	Unread []string
	// ClassKinds overrides the kind of the volumes of a storage class.
	ClassKinds map[string]VolumeKind

	// podsByNode and nodesByName are nil unless the objects are indexed.
	podsByNode  map[string][]*corev1.Pod
	nodesByName map[string]*corev1.Node
}

// Indexed keeps a decision over a whole pool from reading every pod for every node.
func (o Objects) Indexed() Objects {
	o.nodesByName = make(map[string]*corev1.Node, len(o.Nodes))
	for i := range o.Nodes {
		o.nodesByName[o.Nodes[i].Name] = &o.Nodes[i]
	}
	o.podsByNode = make(map[string][]*corev1.Pod, len(o.Nodes))
	for i := range o.Pods {
		pod := &o.Pods[i]
		o.podsByNode[pod.Spec.NodeName] = append(o.podsByNode[pod.Spec.NodeName], pod)
	}
	return o
}

// Node returns nil if there is no such node, as do the other look-ups.
func (o Objects) Node(name string) *corev1.Node {
	if o.nodesByName != nil {
		return o.nodesByName[name]
	}
	return find(o.Nodes, "", name)
}

// Pod finds a pod.
func (o Objects) Pod(namespace, name string) *corev1.Pod { return find(o.Pods, namespace, name) }

// Claim finds a claim.
func (o Objects) Claim(namespace, name string) *corev1.PersistentVolumeClaim {
	return find(o.Claims, namespace, name)
}

// StatefulSet finds a StatefulSet.
func (o Objects) StatefulSet(namespace, name string) *appsv1.StatefulSet {
	return find(o.StatefulSets, namespace, name)
}

// PodsOn lists the pods scheduled to a node.
func (o Objects) PodsOn(node string) []*corev1.Pod {
	if o.podsByNode != nil {
		return o.podsByNode[node]
	}
	var pods []*corev1.Pod
	for i := range o.Pods {
		if o.Pods[i].Spec.NodeName == node {
			pods = append(pods, &o.Pods[i])
		}
	}
	return pods
}

func (o Objects) volumeOf(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim == nil {
		return nil
	}
	return find(o.Volumes, "", claim.Spec.VolumeName)
}

// volumeBehind is the volume of one of a pod's claims, or nil if that is absent or not bound.
func (o Objects) volumeBehind(pod *corev1.Pod, claim string) *corev1.PersistentVolume {
	return o.volumeOf(o.Claim(pod.Namespace, claim))
}

func (o Objects) statefulSetOf(pod *corev1.Pod) *appsv1.StatefulSet {
	if pod == nil {
		return nil
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "StatefulSet" && owner.APIVersion == "apps/v1" {
		return find(o.StatefulSets, pod.Namespace, owner.Name)
	}
	return nil
}

func find[T any, P interface {
	*T
	metav1.Object
}](objects []T, namespace, name string) P {
	for i := range objects {
		if object := P(&objects[i]); object.GetName() == name && object.GetNamespace() == namespace {
			return object
		}
	}
	return nil
}

// NameOf is namespace/name.
func NameOf(object metav1.Object) string { return object.GetNamespace() + "/" + object.GetName() }

// NodeReady reports whether the node's kubelet says that it is Ready.
func NodeReady(node *corev1.Node) bool {
	if node == nil {
		return false
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// PodReady reports whether the pod is Ready and not on its way out.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

// Finished reports whether all of a pod's containers have ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
