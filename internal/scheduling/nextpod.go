package scheduling

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// NextPod is a pod as its owner would create it now.
type NextPod struct {
	Pod *corev1.Pod
	// NewPVCs are the PVCs that would be created for the pod. Its other PVCs must already exist.
	NewPVCs []*corev1.PersistentVolumeClaim
}

// ReplacementPod returns a member's next pod, whether or not the member keeps its disk. It reports false if there is
// neither a pod nor a StatefulSet from which to derive the next pod.
func ReplacementPod(objects inventory.Objects, member model.Member) (NextPod, bool) {
	pod := nextPodNamed(objects, member.Cluster.Namespace, objects.WithCurrentPodName(member).Pod, member.StatefulSet)
	if pod == nil {
		return NextPod{}, false
	}
	return WithNewPVCs(objects, pod, func(name string) bool {
		deleted := member.DiskAction != upgrade.FateKeep && slices.ContainsFunc(member.PVCs, func(pvc model.PVC) bool { return pvc.Name == name })
		return deleted || objects.PVC(pod.Namespace, name) == nil
	}), true
}

// AdditionalPod returns one more pod like the named one, with new PVCs. It reports false if the named pod is unknown.
func AdditionalPod(objects inventory.Objects, namespace, name string) (NextPod, bool) {
	if pod := nextPodNamed(objects, namespace, name, ""); pod != nil {
		return withAllNewPVCs(objects, pod), true
	}
	return NextPod{}, false
}

func withAllNewPVCs(objects inventory.Objects, pod *corev1.Pod) NextPod {
	return WithNewPVCs(objects, pod, func(string) bool { return true })
}

func nextPodNamed(objects inventory.Objects, namespace, name, statefulSet string) *corev1.Pod {
	live := objects.Pod(namespace, name)
	if declared := inventory.Find(objects.DeclaredPods, namespace, name); declared != nil {
		return inventory.WithDefaultRequests(declared.DeepCopy())
	}
	if live != nil && objects.WorkloadOf(live) != nil {
		return objects.WorkloadOf(live).NextPod(live)
	}
	if set := objects.StatefulSet(namespace, statefulSet); set != nil {
		return inventory.PodOfStatefulSet(set, name)
	}
	return nil
}

// WithAdmissionChanges predicts how admission webhooks and plugins will change the next pod, by copying their changes
// from a running pod of the same StatefulSet revision. Use it when a dry run of the next pod's creation has failed.
func WithAdmissionChanges(next, running *corev1.Pod) *corev1.Pod {
	revision := next.Labels[appsv1.StatefulSetRevisionLabel]
	if running == nil || revision == "" || running.Labels[appsv1.StatefulSetRevisionLabel] != revision {
		return next
	}
	pod, admitted := next.DeepCopy(), inventory.AsRecreated(running).Spec
	pod.Spec.InitContainers, pod.Spec.Containers = admitted.InitContainers, admitted.Containers
	pod.Spec.Tolerations, pod.Spec.NodeSelector = admitted.Tolerations, admitted.NodeSelector
	pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = running.Spec.Priority, running.Spec.PreemptionPolicy, running.Spec.Overhead
	return pod
}

// WithNewPVCs pairs a pod with the PVCs that would be created for it. These are the PVCs of its ephemeral volumes, and
// each PVC that its owner creates and for which isNew is true.
func WithNewPVCs(objects inventory.Objects, pod *corev1.Pod, isNew func(name string) bool) NextPod {
	next := NextPod{Pod: pod}
	for _, volume := range pod.Spec.Volumes {
		name := inventory.PVCName(pod, volume)
		var pvc *corev1.PersistentVolumeClaim
		switch {
		case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
			template := volume.Ephemeral.VolumeClaimTemplate
			pvc = &corev1.PersistentVolumeClaim{ObjectMeta: inventory.MetaAtCreation(template.ObjectMeta), Spec: *template.Spec.DeepCopy()}
		case name != "" && isNew(name):
			pvc = NextPVC(objects, pod, name)
		}
		if pvc != nil {
			pvc.Namespace, pvc.Name = pod.Namespace, name
			next.NewPVCs = append(next.NewPVCs, pvc)
		}
	}
	return next
}

// NextPVC returns the named PVC as the pod's owner would create it, or nil if the owner does not create it. For a
// StatefulSet it uses the current template, which may have changed since the existing PVC was created. Any other owner
// is assumed to create a copy of the existing PVC.
func NextPVC(objects inventory.Objects, pod *corev1.Pod, name string) *corev1.PersistentVolumeClaim {
	template := objects.PVC(pod.Namespace, name)
	if set := objects.StatefulSetOf(pod); set != nil {
		inSet, found := lists.Find(set.Spec.VolumeClaimTemplates, func(t corev1.PersistentVolumeClaim) bool { return t.Name+"-"+pod.Name == name })
		if !found {
			return nil
		}
		template = inSet.DeepCopy()
		if set.Spec.Selector != nil {
			for key, value := range set.Spec.Selector.MatchLabels {
				metav1.SetMetaDataLabel(&template.ObjectMeta, key, value)
			}
		}
	}
	if template == nil {
		return nil
	}
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: inventory.MetaAtCreation(template.ObjectMeta), Spec: *template.Spec.DeepCopy()}
	pvc.Spec.VolumeName = ""
	maps.DeleteFunc(pvc.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "pv.kubernetes.io/") || strings.HasSuffix(key, "/storage-provisioner") || key == selectedNodeAnnotation
	})
	return pvc
}
