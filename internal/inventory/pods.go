package inventory

import (
	"bytes"
	"encoding/json"
	"github.com/decant/decant/internal/model"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"path"
	"regexp"
	"slices"
	"strings"
)

// The kinds that no owner reference names.
const (
	KindBarePod   = "Pod"
	kindStaticPod = "static pod"
)

// cronJobSuffix is the scheduled time, in minutes since 1970, that a CronJob appends to the names of its Jobs.
var cronJobSuffix = regexp.MustCompile(`-\d{8}$`)

// WorkloadNameOf gives a name that stays the same from one rollout, run or node to the next.
func WorkloadNameOf(pod *corev1.Pod) model.WorkloadName {
	workload := func(kind, name string) model.WorkloadName {
		return model.WorkloadName{Kind: kind, Namespace: pod.Namespace, Name: name}
	}
	owner := metav1.GetControllerOf(pod)
	switch hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; {
	case isMirror(pod):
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

func isMirror(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

// IsDaemon is true of DaemonSet and static pods, which a drain leaves alone because they would only come back.
func IsDaemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return isMirror(pod) || owner != nil && owner.Kind == "DaemonSet"
}

// IsInterchangeable is true of the pods of a ReplicaSet or a Job, which have no identity and no PVCs of their own.
func IsInterchangeable(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && slices.Contains([]string{"ReplicaSet", "ReplicationController", "Job"}, owner.Kind)
}

var volumeSuffix = regexp.MustCompile(`-pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsVolumeHelper is true of the ownerless pod with which a provisioner such as local-path makes or erases
// one volume. It is named after the volume, ends by itself, and is deleted by its provisioner.
func IsVolumeHelper(pod *corev1.Pod) bool {
	return metav1.GetControllerOf(pod) == nil && pod.Spec.RestartPolicy == corev1.RestartPolicyNever && volumeSuffix.MatchString(pod.Name)
}

// BypassesScheduler reports whether a pod's template has its node's name. Its controller then puts the next one on that node, cordoned or not.
// An operator that names nodes itself, as Longhorn's does, may well heed a cordon.
func BypassesScheduler(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && slices.Contains([]string{"ReplicaSet", "ReplicationController", "StatefulSet", "Job"}, owner.Kind) &&
		slices.ContainsFunc(pod.ManagedFields, SetsNodeName)
}

// SetsNodeName reports whether a field manager set spec.nodeName. The scheduler's binding is recorded under no manager.
func SetsNodeName(entry metav1.ManagedFieldsEntry) bool {
	var fields struct {
		Spec map[string]json.RawMessage `json:"f:spec"`
	}
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`)) &&
		json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec["f:nodeName"] != nil
}

// Flags are the values of a container's --flags, by name. One that stands alone has the value "".
type Flags map[string][]string

func FlagsOf(container corev1.Container) Flags {
	found, words := Flags{}, slices.Concat(container.Command, container.Args)
	for i, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		if !isFlag {
			continue
		}
		name, value, joined := strings.Cut(flag, "=")
		if !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value = words[i+1]
		}
		found[name] = append(found[name], value)
	}
	return found
}

func (f Flags) Last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (f Flags) IsOn(name string) bool { return len(f[name]) > 0 && f.Last(name) != "false" }

// ImageOf leaves out the registry, which may be a mirror.
func ImageOf(container corev1.Container) (name, tag string) {
	image, _, _ := strings.Cut(container.Image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}
