package kubernetes

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func owns(owner types.UID, pod *corev1.Pod) bool { return pod.OwnerReferences[0].UID == owner }

func (c *Cluster) podsOf(owner types.UID) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(c.pods.rows), func(pod *corev1.Pod) bool { return !owns(owner, pod) })
}

func isAvailable(pod *corev1.Pod) bool { return PodReady(pod) && pod.DeletionTimestamp == nil }

func ordinalOf(pod *corev1.Pod) int32 {
	ordinal, _ := strconv.ParseInt(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:], 10, 32)
	return int32(ordinal)
}

func podName(set *appsv1.StatefulSet, ordinal int32) string {
	return set.Name + "-" + strconv.Itoa(int(ordinal))
}

// syncStatefulSets is the StatefulSet controller. When it scales a StatefulSet down, it keeps the PVCs of the removed
// pods.
func (c *Cluster) syncStatefulSets() {
	for _, set := range c.sets.rows {
		ordered := set.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement
		if c.createMissingPods(set, ordered) {
			c.deleteSurplusPods(set, ordered)
		}
		c.updateStatefulSetStatus(set)
	}
}

// createMissingPods creates a StatefulSet's missing pods. Under OrderedReady, it stops at the first pod that is not
// available, and then returns false.
func (c *Cluster) createMissingPods(set *appsv1.StatefulSet, ordered bool) (finished bool) {
	for ordinal := range *set.Spec.Replicas {
		name := podName(set, ordinal)
		pod := c.pods.get(set.Namespace, name)
		if pod == nil && c.createPVCs(set, name) && c.admitForStatefulSet(set, RefusePods, c.pods.resource, name) {
			c.pods.put(statefulSetPod(set, ordinal))
		} else if pod != nil && pod.Status.Phase == corev1.PodPending && !c.SkipsPVCRecreation {
			c.createPVCs(set, name)
		}
		if ordered && (pod == nil || !isAvailable(pod)) {
			return false
		}
	}
	return true
}

// deleteSurplusPods deletes the pods beyond the replica count, highest ordinal first. Under OrderedReady it deletes one
// pod at a time. If the highest pod is unavailable, it then waits until all the other surplus pods are available.
func (c *Cluster) deleteSurplusPods(set *appsv1.StatefulSet, ordered bool) {
	surplus := slices.DeleteFunc(c.podsOf(set.UID), func(pod *corev1.Pod) bool { return ordinalOf(pod) < *set.Spec.Replicas })
	slices.SortFunc(surplus, func(a, b *corev1.Pod) int { return cmp.Compare(ordinalOf(b), ordinalOf(a)) })
	for i, pod := range surplus {
		if !ordered || isAvailable(pod) || !slices.ContainsFunc(surplus[i+1:], func(lower *corev1.Pod) bool { return !isAvailable(lower) }) {
			c.terminate(pod, PodDeleted, metav1.DeleteOptions{})
		}
		if ordered {
			return
		}
	}
}

// createPVCs creates a pod's missing PVCs. It returns false if a PVC is being deleted, or if admission denies a
// creation. It looks for deletions in cachedPVCs, so it misses a deletion that began after the previous Step.
func (c *Cluster) createPVCs(set *appsv1.StatefulSet, pod string) bool {
	for _, template := range set.Spec.VolumeClaimTemplates {
		name := template.Name + "-" + pod
		if cached := c.cachedPVCs.get(set.Namespace, name); cached != nil && cached.DeletionTimestamp != nil {
			return false
		}
		if c.pvcs.get(set.Namespace, name) == nil {
			if !c.admitForStatefulSet(set, RefusePVCs, c.pvcs.resource, name) {
				return false
			}
			c.pvcs.put(&corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: set.Namespace, Name: name, Labels: set.Spec.Selector.MatchLabels, Finalizers: []string{"kubernetes.io/pvc-protection"},
				},
				Spec:   template.Spec,
				Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending},
			})
		}
	}
	return true
}

func (c *Cluster) updateStatefulSetStatus(set *appsv1.StatefulSet) {
	var pods, ready int32
	for _, pod := range c.podsOf(set.UID) {
		pods++
		if PodReady(pod) {
			ready++
		}
	}
	if was := set.Status; was.Replicas != pods || was.ReadyReplicas != ready || was.ObservedGeneration != set.Generation {
		c.sets.edit(set, func(set *appsv1.StatefulSet) {
			set.Status = appsv1.StatefulSetStatus{
				ObservedGeneration: set.Generation, Replicas: pods, CurrentReplicas: pods, UpdatedReplicas: pods, ReadyReplicas: ready, AvailableReplicas: ready,
				CurrentRevision: revisionOf(set), UpdateRevision: revisionOf(set),
			}
		})
	}
}

func revisionOf(set *appsv1.StatefulSet) string { return set.Name + "-first" }

func statefulSetPod(set *appsv1.StatefulSet, ordinal int32) *corev1.Pod {
	pod := podFrom(&set.Spec.Template, set.Namespace, podName(set, ordinal), *metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet")))
	maps.Copy(pod.Labels, map[string]string{
		appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: strconv.Itoa(int(ordinal)), appsv1.StatefulSetRevisionLabel: revisionOf(set),
	})
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
	for _, template := range set.Spec.VolumeClaimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

// podFrom builds a pod from a template, with the default tolerations that admission adds.
func podFrom(template *corev1.PodTemplateSpec, namespace, name string, owner metav1.OwnerReference) *corev1.Pod {
	template = template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}
	pod.Namespace, pod.Name, pod.OwnerReferences = namespace, name, []metav1.OwnerReference{owner}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !tolerates(pod, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute}) {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
			})
		}
	}
	return pod
}

// workload simulates a ReplicaSet. It is not a stored object, because Decant never reads ReplicaSets.
type workload struct {
	namespace string
	owner     metav1.OwnerReference
	replicas  int32
	template  corev1.PodTemplateSpec
}

// syncWorkloads is the ReplicaSet controller. It replaces a pod as soon as the pod begins to terminate.
func (c *Cluster) syncWorkloads() {
	for _, w := range c.workloads {
		missing := w.replicas
		for _, pod := range c.pods.rows {
			if owns(w.owner.UID, pod) && pod.DeletionTimestamp == nil {
				missing--
			}
		}
		for range missing {
			c.pods.put(podFrom(&w.template, w.namespace, c.uniqueName(w.owner.Name), w.owner))
		}
	}
}
