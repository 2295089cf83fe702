package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/decant/decant/upgrade"
)

// NextPod is a pod as its owner would create it now.
type NextPod struct {
	Pod *corev1.Pod
	// NewPVCs are those that its owner would create for it. Its other PVCs must exist.
	NewPVCs []*corev1.PersistentVolumeClaim
}

// ReplacementOf is the pod that follows a member's. It reports false if neither that pod nor a StatefulSet is there to go by.
func (o Objects) ReplacementOf(member Member) (NextPod, bool) {
	pod := o.nextPodNamed(member.Cluster.Namespace, o.Current(member).Pod, member.StatefulSet)
	if pod == nil {
		return NextPod{}, false
	}
	return o.withPVCs(pod, func(name string) bool {
		deleted := member.Fate != upgrade.FateKeep && slices.ContainsFunc(member.Claims, func(claim Claim) bool { return claim.Name == name })
		return deleted || o.Claim(pod.Namespace, name) == nil
	}), true
}

// AnotherLike is one more pod of a pod's owner, with PVCs of its own. It reports false if there is no such pod.
func (o Objects) AnotherLike(namespace, name string) (NextPod, bool) {
	pod := o.nextPodNamed(namespace, name, "")
	if pod == nil {
		return NextPod{}, false
	}
	return o.withPVCs(pod, func(string) bool { return true }), true
}

func (o Objects) nextPodNamed(namespace, name, statefulSet string) *corev1.Pod {
	live := o.Pod(namespace, name)
	if declared := find(o.DeclaredPods, namespace, name); declared != nil {
		return withDefaultRequests(declared.DeepCopy())
	}
	if live != nil && o.workloadOf(live) != nil {
		return o.workloadOf(live).nextPod(live)
	}
	if set := o.StatefulSet(namespace, statefulSet); set != nil {
		return podOfStatefulSet(set, name)
	}
	return nil
}

// podOfStatefulSet adds to PodFromTemplate the labels and the volumes that the StatefulSet controller does.
func podOfStatefulSet(set *appsv1.StatefulSet, name string) *corev1.Pod {
	pod := withDefaultRequests(PodFromTemplate(set, name).DeepCopy())
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, name)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.PodIndexLabel, strconv.Itoa(int(OrdinalOf(name))))
	metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetRevisionLabel, set.Status.UpdateRevision)
	for _, template := range set.Spec.VolumeClaimTemplates {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + name}}
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == template.Name })
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: template.Name, VolumeSource: source})
	}
	return pod
}

// withDefaultRequests lets a limit stand for a missing request, as the API server does for a pod and not for a template.
func withDefaultRequests(pod *corev1.Pod) *corev1.Pod {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if resources := &containers[i].Resources; len(resources.Limits) > 0 {
				requests := resources.Limits.DeepCopy()
				maps.Copy(requests, resources.Requests)
				resources.Requests = requests
			}
		}
	}
	return pod
}

// AsLastAdmitted gives a next pod what admission added to a running pod of the same template. It is for a dry run that returned no pod.
func AsLastAdmitted(next, running *corev1.Pod) *corev1.Pod {
	revision := next.Labels[appsv1.StatefulSetRevisionLabel]
	if running == nil || revision == "" || running.Labels[appsv1.StatefulSetRevisionLabel] != revision {
		return next
	}
	pod, admitted := next.DeepCopy(), createdAgain(running).Spec
	pod.Spec.InitContainers, pod.Spec.Containers, pod.Spec.Tolerations, pod.Spec.NodeSelector = admitted.InitContainers, admitted.Containers, admitted.Tolerations, admitted.NodeSelector
	pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = running.Spec.Priority, running.Spec.PreemptionPolicy, running.Spec.Overhead
	return pod
}

// createdAgain is a live pod without what Kubernetes and Decant have added to it since it was created.
func createdAgain(live *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: createdMeta(live.ObjectMeta), Spec: *live.Spec.DeepCopy()}
	pod.OwnerReferences = slices.Clone(live.OwnerReferences)
	pod.Spec.NodeName, pod.Spec.EphemeralContainers, pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = "", nil, nil, nil, nil
	if metav1.HasAnnotation(pod.ObjectMeta, Revived) {
		delete(pod.Annotations, Revived)
		pod.Spec.Tolerations = slices.DeleteFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == CordonTaint.Key })
	}
	return pod
}

func createdMeta(live metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: live.Namespace, Name: live.Name, Labels: maps.Clone(live.Labels), Annotations: maps.Clone(live.Annotations)}
}

// withPVCs pairs a pod with the PVCs that would be created for it: those of its ephemeral volumes, and those of its owner's for which isNew holds.
func (o Objects) withPVCs(pod *corev1.Pod, isNew func(name string) bool) NextPod {
	next := NextPod{Pod: pod}
	for _, volume := range pod.Spec.Volumes {
		name := ClaimName(pod, volume)
		var pvc *corev1.PersistentVolumeClaim
		switch {
		case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
			template := volume.Ephemeral.VolumeClaimTemplate
			pvc = &corev1.PersistentVolumeClaim{ObjectMeta: createdMeta(template.ObjectMeta), Spec: *template.Spec.DeepCopy()}
		case name != "" && isNew(name):
			pvc = o.nextPVC(pod, name)
		}
		if pvc != nil {
			pvc.Namespace, pvc.Name = pod.Namespace, name
			next.NewPVCs = append(next.NewPVCs, pvc)
		}
	}
	return next
}

// nextPVC is the named PVC as the pod's owner would create it, or nil if the owner does not create it.
// A StatefulSet may have been recreated with another template, and any other owner is taken to repeat itself.
func (o Objects) nextPVC(pod *corev1.Pod, name string) *corev1.PersistentVolumeClaim {
	model := o.Claim(pod.Namespace, name)
	if set := o.statefulSetOf(pod); set != nil {
		i := slices.IndexFunc(set.Spec.VolumeClaimTemplates, func(template corev1.PersistentVolumeClaim) bool { return template.Name+"-"+pod.Name == name })
		if i < 0 {
			return nil
		}
		model = set.Spec.VolumeClaimTemplates[i].DeepCopy()
		if set.Spec.Selector != nil {
			for key, value := range set.Spec.Selector.MatchLabels {
				metav1.SetMetaDataLabel(&model.ObjectMeta, key, value)
			}
		}
	}
	if model == nil {
		return nil
	}
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: createdMeta(model.ObjectMeta), Spec: *model.Spec.DeepCopy()}
	pvc.Spec.VolumeName = ""
	maps.DeleteFunc(pvc.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "pv.kubernetes.io/") || strings.HasSuffix(key, "/storage-provisioner") || key == storagehelpers.AnnSelectedNode
	})
	return pvc
}
