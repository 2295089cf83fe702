package scheduling

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// NextPod is a pod as its owner would create it now.
type NextPod struct {
	Pod *corev1.Pod
	// NewPVCs are those that its owner would create for it. Its other PVCs must exist.
	NewPVCs []*corev1.PersistentVolumeClaim
}

// ReplacementPod is the pod that follows a member's. It reports false if neither that pod nor a StatefulSet is there to go by.
func ReplacementPod(o inventory.Objects, member model.Member) (NextPod, bool) {
	pod := nextPodNamed(o, member.Cluster.Namespace, o.WithCurrentPod(member).Pod, member.StatefulSet)
	if pod == nil {
		return NextPod{}, false
	}
	return WithPVCs(o, pod, func(name string) bool {
		deleted := member.DiskAction != upgrade.FateKeep && slices.ContainsFunc(member.PVCs, func(pvc model.PVC) bool { return pvc.Name == name })
		return deleted || o.PVC(pod.Namespace, name) == nil
	}), true
}

// AdditionalPod is one more pod of a pod's owner, with PVCs of its own. It reports false if there is no such pod.
func AdditionalPod(o inventory.Objects, namespace, name string) (NextPod, bool) {
	pod := nextPodNamed(o, namespace, name, "")
	if pod == nil {
		return NextPod{}, false
	}
	return WithPVCs(o, pod, func(string) bool { return true }), true
}

func nextPodNamed(o inventory.Objects, namespace, name, statefulSet string) *corev1.Pod {
	live := o.Pod(namespace, name)
	if declared := inventory.Find(o.DeclaredPods, namespace, name); declared != nil {
		return inventory.WithDefaultRequests(declared.DeepCopy())
	}
	if live != nil && o.WorkloadOf(live) != nil {
		return o.WorkloadOf(live).NextPod(live)
	}
	if set := o.StatefulSet(namespace, statefulSet); set != nil {
		return inventory.PodOfStatefulSet(set, name)
	}
	return nil
}

// WithAdmissionChanges gives a next pod what admission added to a running pod of the same template. It is for a dry run that returned no pod.
func WithAdmissionChanges(next, running *corev1.Pod) *corev1.Pod {
	revision := next.Labels[appsv1.StatefulSetRevisionLabel]
	if running == nil || revision == "" || running.Labels[appsv1.StatefulSetRevisionLabel] != revision {
		return next
	}
	pod, admitted := next.DeepCopy(), inventory.AsRecreated(running).Spec
	pod.Spec.InitContainers, pod.Spec.Containers, pod.Spec.Tolerations, pod.Spec.NodeSelector = admitted.InitContainers, admitted.Containers, admitted.Tolerations, admitted.NodeSelector
	pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = running.Spec.Priority, running.Spec.PreemptionPolicy, running.Spec.Overhead
	return pod
}

// WithPVCs pairs a pod with the PVCs that would be created for it: those of its ephemeral volumes, and those of its owner's for which isNew holds.
func WithPVCs(o inventory.Objects, pod *corev1.Pod, isNew func(name string) bool) NextPod {
	next := NextPod{Pod: pod}
	for _, volume := range pod.Spec.Volumes {
		name := inventory.PVCName(pod, volume)
		var pvc *corev1.PersistentVolumeClaim
		switch {
		case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
			template := volume.Ephemeral.VolumeClaimTemplate
			pvc = &corev1.PersistentVolumeClaim{ObjectMeta: inventory.MetaAtCreation(template.ObjectMeta), Spec: *template.Spec.DeepCopy()}
		case name != "" && isNew(name):
			pvc = NextPVC(o, pod, name)
		}
		if pvc != nil {
			pvc.Namespace, pvc.Name = pod.Namespace, name
			next.NewPVCs = append(next.NewPVCs, pvc)
		}
	}
	return next
}

// NextPVC is the named PVC as the pod's owner would create it, or nil if the owner does not create it.
// A StatefulSet may have been recreated with another template, and any other owner is taken to repeat itself.
func NextPVC(o inventory.Objects, pod *corev1.Pod, name string) *corev1.PersistentVolumeClaim {
	template := o.PVC(pod.Namespace, name)
	if set := o.StatefulSetOf(pod); set != nil {
		i := slices.IndexFunc(set.Spec.VolumeClaimTemplates, func(template corev1.PersistentVolumeClaim) bool { return template.Name+"-"+pod.Name == name })
		if i < 0 {
			return nil
		}
		template = set.Spec.VolumeClaimTemplates[i].DeepCopy()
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
