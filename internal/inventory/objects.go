// Package inventory answers questions about Kubernetes objects that have already been read: which pods and PVCs are on
// a node, whether a volume is local, which workload creates a pod, and what a taint means.
//
// Its functions make no request and decide nothing about an upgrade. What the broker clusters report about themselves
// is in package observed.
package inventory

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/lists"
)

// Objects are the Kubernetes objects that were read for a decision.
type Objects struct {
	Nodes          []corev1.Node
	Pods           []corev1.Pod
	PVCs           []corev1.PersistentVolumeClaim
	Volumes        []corev1.PersistentVolume
	StorageClasses []storagev1.StorageClass
	StatefulSets   []appsv1.StatefulSet
	PDBs           []policyv1.PodDisruptionBudget
	// CSINodes and Capacities are read only if kube.Scope has ForPlanning and no Node, as for a plan or a rehearsal,
	// and only if HasLocalCSIVolumes is true.
	CSINodes   []storagev1.CSINode
	Capacities []storagev1.CSIStorageCapacity
	// Kinds are the kinds of workload that Decant knows, such as StatefulSets and Strimzi's. Custom has the custom
	// resources that describe such workloads, from each namespace in which such a workload has a pod or a PVC.
	Kinds  WorkloadKinds
	Custom []metav1.Object
	// Autoscalers and DeclaredPods are read only if kube.Scope has ForPlanning and no Node. DeclaredPods are the pods
	// whose full spec an operator has stored in a custom resource.
	Autoscalers  []autoscalingv2.HorizontalPodAutoscaler
	DeclaredPods []corev1.Pod
	// MissingPermissions names the permissions that Decant lacked to read Autoscalers or DeclaredPods.
	MissingPermissions []string
	// ClassKinds says, by StorageClass name, whether the worker's configuration declares the class's volumes local or
	// network. See KindOf.
	ClassKinds map[string]VolumeKind

	// PodsByNode and nodesByName are set only by Indexed.
	PodsByNode  map[string][]*corev1.Pod
	nodesByName map[string]*corev1.Node
}

// Indexed returns the objects with indexes by node name, so that a decision about many nodes does not scan every pod
// for every node.
func (o Objects) Indexed() Objects {
	o.nodesByName = make(map[string]*corev1.Node, len(o.Nodes))
	for i := range o.Nodes {
		o.nodesByName[o.Nodes[i].Name] = &o.Nodes[i]
	}
	o.PodsByNode = make(map[string][]*corev1.Pod, len(o.Nodes))
	for pod := range o.AllPods {
		o.PodsByNode[pod.Spec.NodeName] = append(o.PodsByNode[pod.Spec.NodeName], pod)
	}
	return o
}

// Node finds a node by name. Like the other lookups, it returns nil if the object does not exist.
func (o Objects) Node(name string) *corev1.Node {
	if o.nodesByName != nil {
		return o.nodesByName[name]
	}
	return Find(o.Nodes, "", name)
}

// Pod finds a pod.
func (o Objects) Pod(namespace, name string) *corev1.Pod { return Find(o.Pods, namespace, name) }

// PVC finds a PersistentVolumeClaim.
func (o Objects) PVC(namespace, name string) *corev1.PersistentVolumeClaim {
	return Find(o.PVCs, namespace, name)
}

// StatefulSet finds a StatefulSet.
func (o Objects) StatefulSet(namespace, name string) *appsv1.StatefulSet {
	return Find(o.StatefulSets, namespace, name)
}

// StorageClass finds a StorageClass.
func (o Objects) StorageClass(name string) *storagev1.StorageClass {
	return Find(o.StorageClasses, "", name)
}

// PodsOn lists the pods scheduled to a node.
func (o Objects) PodsOn(node string) []*corev1.Pod {
	if o.PodsByNode != nil {
		return o.PodsByNode[node]
	}
	return o.PodsWhere(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node })
}

// PodsWhere lists the pods that match.
func (o Objects) PodsWhere(matches func(*corev1.Pod) bool) []*corev1.Pod {
	return where(o.Pods, matches)
}

// NodesWhere lists the nodes that match.
func (o Objects) NodesWhere(matches func(*corev1.Node) bool) []*corev1.Node {
	return where(o.Nodes, matches)
}

// NodeNamesWhere names the nodes that match.
func (o Objects) NodeNamesWhere(matches func(*corev1.Node) bool) []string {
	return lists.Map(o.NodesWhere(matches), (*corev1.Node).GetName)
}

// where is like lists.Filter, but returns pointers into the slice, because Kubernetes objects are costly to copy.
func where[T any](objects []T, matches func(*T) bool) (matching []*T) {
	for i := range objects {
		if matches(&objects[i]) {
			matching = append(matching, &objects[i])
		}
	}
	return matching
}

// VolumeOf returns the PersistentVolume that a PVC is bound to, or nil if the PVC is nil or unbound.
func (o Objects) VolumeOf(pvc *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if pvc == nil {
		return nil
	}
	return Find(o.Volumes, "", pvc.Spec.VolumeName)
}

// VolumeBehind returns the PersistentVolume of a pod's named PVC, or nil if the PVC is absent or unbound.
func (o Objects) VolumeBehind(pod *corev1.Pod, pvc string) *corev1.PersistentVolume {
	return o.VolumeOf(o.PVC(pod.Namespace, pvc))
}

// StatefulSetOf returns the StatefulSet that controls a pod, or nil. The pod may be nil.
func (o Objects) StatefulSetOf(pod *corev1.Pod) *appsv1.StatefulSet {
	if pod == nil {
		return nil
	}
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "StatefulSet" && owner.APIVersion == "apps/v1" {
		return Find(o.StatefulSets, pod.Namespace, owner.Name)
	}
	return nil
}

// Find returns a pointer to the named object in the slice, or nil.
func Find[T any, P interface {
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

// FindCustom finds a custom resource of type T, or returns the zero value.
func FindCustom[T metav1.Object](objects Objects, namespace, name string) T {
	object, _ := lists.Find(OfType[T](objects.Custom), func(object T) bool { return object.GetNamespace() == namespace && object.GetName() == name })
	return object
}

// OfType lists the items of type T, such as the custom resources of one type, or the workload kinds that implement an
// optional interface.
func OfType[T, Item any](items []Item) (matching []T) {
	for _, item := range items {
		if typed, is := any(item).(T); is {
			matching = append(matching, typed)
		}
	}
	return matching
}

// NameOf returns an object's namespace/name.
func NameOf(object metav1.Object) string { return object.GetNamespace() + "/" + object.GetName() }

// NodeReady reports whether a node is Ready. A nil node is not.
func NodeReady(node *corev1.Node) bool {
	if node == nil {
		return false
	}
	ready, _ := lists.Find(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	return ready.Status == corev1.ConditionTrue
}

// PodReady reports whether a pod is Ready and is not terminating.
func PodReady(pod *corev1.Pod) bool {
	ready, _ := lists.Find(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	return ready.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
}

// PodFinished reports whether a pod has succeeded or failed, so that none of its containers will run again.
func PodFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// AllPods iterates over the pods without copying them.
func (o Objects) AllPods(yield func(*corev1.Pod) bool) {
	for i := range o.Pods {
		if !yield(&o.Pods[i]) {
			return
		}
	}
}

// LabelsMatch reports whether a selector matches an object's labels. An invalid selector matches nothing.
func LabelsMatch(selector *metav1.LabelSelector, object metav1.Object) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(object.GetLabels()))
}

// WhyNotRunning returns why a pod is unscheduled or has a waiting container, as " (reason)" to append to a message. It
// returns "" if the pod's status gives no reason.
func WhyNotRunning(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Message != "" {
			return " (" + condition.Message + ")"
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return fmt.Sprintf(" (%s: %s)", container.Name, waiting.Reason)
		}
	}
	return ""
}
