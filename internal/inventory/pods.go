package inventory

import (
	"bytes"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

// The workload kinds of pods that have no controller.
const (
	KindBarePod   = "Pod"
	kindStaticPod = "static pod"
)

// cronJobSuffix is the scheduled time, in minutes since 1970, that a CronJob appends to the names of its Jobs.
var cronJobSuffix = regexp.MustCompile(`-\d{8}$`)

// WorkloadNameOf names the workload that a pod belongs to. The name is the same for every rollout, for every Job of a
// CronJob, and on every node. For example, it is the Deployment's name and not the ReplicaSet's.
func WorkloadNameOf(pod *corev1.Pod) model.WorkloadName {
	workload := func(kind, name string) model.WorkloadName {
		return model.WorkloadName{Kind: kind, Namespace: pod.Namespace, Name: name}
	}
	owner := metav1.GetControllerOf(pod)
	switch hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; {
	case isStaticPod(pod):
		return workload(kindStaticPod, strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName))
	case owner == nil:
		return workload(KindBarePod, pod.Name)
	case owner.Kind == "ReplicaSet" && strings.HasSuffix(owner.Name, "-"+hash):
		return workload("Deployment", strings.TrimSuffix(owner.Name, "-"+hash))
	case owner.Kind == "Job" && cronJobSuffix.MatchString(owner.Name):
		return workload("CronJob", cronJobSuffix.ReplaceAllString(owner.Name, ""))
	}
	return workload(owner.Kind, owner.Name)
}

func isStaticPod(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

// HasControllerKind reports whether a pod's controller is of one of the given kinds.
func HasControllerKind(pod *corev1.Pod, kinds ...string) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && slices.Contains(kinds, owner.Kind)
}

// IsDaemon reports whether a pod is a DaemonSet's pod or a static pod. A drain leaves these alone, because they would
// come straight back.
func IsDaemon(pod *corev1.Pod) bool { return isStaticPod(pod) || HasControllerKind(pod, "DaemonSet") }

// IsInterchangeable reports whether a pod belongs to a ReplicaSet, a ReplicationController or a Job. Such a pod has no
// identity and no PVCs of its own.
func IsInterchangeable(pod *corev1.Pod) bool {
	return HasControllerKind(pod, "ReplicaSet", "ReplicationController", "Job")
}

var volumeNameSuffix = regexp.MustCompile(`-pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsVolumeHelper reports whether a pod is a helper that a storage provisioner, such as local-path, starts to create or
// erase one volume. Such a pod has no owner, is named after the volume, ends by itself, and is deleted by its
// provisioner.
func IsVolumeHelper(pod *corev1.Pod) bool {
	return metav1.GetControllerOf(pod) == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyNever && volumeNameSuffix.MatchString(pod.Name)
}

// BypassesScheduler reports whether a pod's template sets nodeName, so that its controller puts the next pod on the
// same node even if the node is cordoned. It is true only for pods of Kubernetes' built-in controllers, because an
// operator that chooses nodes itself, such as Longhorn's, may respect a cordon.
func BypassesScheduler(pod *corev1.Pod) bool {
	return (IsInterchangeable(pod) || HasControllerKind(pod, "StatefulSet")) && slices.ContainsFunc(pod.ManagedFields, SetsNodeName)
}

// SetsNodeName reports whether an entry of managedFields includes spec.nodeName. No entry does if the scheduler chose
// the node, because a binding has no field manager.
func SetsNodeName(entry metav1.ManagedFieldsEntry) bool {
	var fields struct {
		Spec map[string]json.RawMessage `json:"f:spec"`
	}
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`)) &&
		json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec["f:nodeName"] != nil
}

// ImageOf returns the last path segment and the tag of a container's image. It leaves out the registry, which may be a
// mirror.
func ImageOf(container corev1.Container) (name, tag string) {
	image, _, _ := strings.Cut(container.Image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}
