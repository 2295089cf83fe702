// Package failover has the rules of faster failover: which pods have opted in, which tolerations they get, and which of
// them may be force-deleted from a dead machine. Its functions are pure. Package guard reads the objects and writes them.
package failover

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
)

// Annotation is the annotation by which a workload opts in to faster failover.
const Annotation = "decant/fast-failover"

// defaultSeconds is the toleration for the value "true". It is the shortest that outlasts a restart of the kubelet.
const defaultSeconds = 120

// PodOwner is a direct or indirect controller of a pod, such as its ReplicaSet or that ReplicaSet's Deployment.
type PodOwner struct {
	Ref corev1.ObjectReference
	// Annotations is nil for an owner that Decant does not read.
	Annotations map[string]string
}

// Warning is something that the owner of a workload should know. It becomes a Kubernetes Event on Object.
type Warning struct {
	Object          corev1.ObjectReference
	Reason, Message string
}

// Policy is what the annotation asks for one pod.
type Policy struct {
	// Seconds is how long the pod tolerates a failed node. It is zero if faster failover does not apply to the pod.
	Seconds  int64
	Warnings []Warning

	// workload is the pod's outermost owner. Warnings are about the workload, so that all its pods raise a single
	// Event.
	workload corev1.ObjectReference
}

// PolicyOf reads the annotation from a pod and its owners, which are listed from the pod outwards. The outermost
// annotation wins, because it can be changed without restarting the pods.
func PolicyOf(pod *corev1.Pod, owners []PodOwner) Policy {
	policy := Policy{workload: PodReference(pod)}
	value, annotated := pod.Annotations[Annotation]
	for i, owner := range owners {
		policy.workload = owner.Ref
		// A Deployment copies its annotations to its ReplicaSet, and the copies remain when the originals are removed.
		copied := i+1 < len(owners) && owners[i+1].Ref.Kind == "Deployment"
		if ownerValue, set := owner.Annotations[Annotation]; set && !copied {
			value, annotated = ownerValue, true
		}
	}
	switch duration, err := time.ParseDuration(value); {
	case !annotated || value == "false":
	case value == "true":
		policy.Seconds = defaultSeconds
	case err != nil || duration < time.Second:
		policy.addWarning("FailoverUnreadable",
			"The annotation %s is %.40q, and is ignored. Set it to true, false, or a duration of at least 1s such as 150s", Annotation, value)
	default:
		policy.Seconds = int64(math.Ceil(duration.Seconds()))
		if policy.Seconds < defaultSeconds {
			policy.addWarning("FailoverTooShort", "%s is %s: below %d s, a mere restart of a kubelet can evict the pods",
				Annotation, value, defaultSeconds)
		}
	}
	return policy
}

func (policy *Policy) addWarning(reason, format string, args ...any) {
	policy.Warnings = append(slices.Clip(policy.Warnings), Warning{Object: policy.workload, Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// PodReference returns the reference by which an Event names a pod.
func PodReference(pod *corev1.Pod) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}

// ExcludeLocalDisks turns the policy off for a pod that has, or may have, data on its node. The objects must include
// the pod's PVCs and their volumes.
func ExcludeLocalDisks(objects inventory.Objects, policy Policy, pod *corev1.Pod, isMember bool) Policy {
	if policy.Seconds == 0 {
		return policy
	}
	why, local := mayHaveLocalData(objects, pod, isMember)
	if local {
		policy.Seconds = 0
	}
	if why != "" {
		policy.addWarning("FailoverLocalDisk", "The annotation %s is ignored for pods whose data may be on their node: %s", Annotation, why)
	}
	return policy
}

// mayHaveLocalData reports whether a pod may have data on its node, and says why. For an unbound PVC it returns true
// without a reason: every PVC starts out unbound, so that deserves no warning.
func mayHaveLocalData(objects inventory.Objects, pod *corev1.Pod, isMember bool) (why string, local bool) {
	hasPVC := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.PersistentVolumeClaim != nil })
	for _, volume := range pod.Spec.Volumes {
		if name := inventory.PVCName(pod, volume); name != "" {
			switch boundVolume := objects.VolumeBehind(pod, name); {
			case boundVolume == nil:
				local = true
			case objects.KindOf(boundVolume) == inventory.VolumeLocal:
				return "volume " + volume.Name + " is a local disk", true
			case objects.KindOf(boundVolume) == inventory.VolumeUnknown:
				return "volume " + volume.Name + " may be a local disk. " +
					"Declare the kind of its StorageClass under storageClasses in the worker's configuration", true
			}
		}
		// Any StatefulSet may run a quorum's voters, so its emptyDir or ephemeral volume counts as scratch space only
		// if the pod also has a PVC, and the volume's name does not suggest data.
		deletedWithPod := volume.EmptyDir != nil || volume.Ephemeral != nil
		mayHoldData := (isMember || objects.Kinds.IsStateful(pod)) && (!hasPVC || strings.HasPrefix(volume.Name, "data"))
		switch {
		case deletedWithPod && mayHoldData:
			return "volume " + volume.Name + " may contain a stateful pod's data, and is deleted with the pod", true
		case volume.HostPath != nil && inventory.KeepsDataOnNode(pod, volume):
			return "volume " + volume.Name + " is a writable hostPath", true
		case isWritableWithUnknownDriver(volume):
			return "volume " + volume.Name + " is writable, and its driver may store it on the node", true
		}
	}
	if isMember && !hasPVC {
		return "a broker without a PVC keeps its data on the node", true
	}
	return "", local
}

func isWritableWithUnknownDriver(volume corev1.Volume) bool {
	if csi := volume.CSI; csi != nil {
		return (csi.ReadOnly == nil || !*csi.ReadOnly) && !inventory.IsNetworkDriver(csi.Driver)
	}
	return volume.FlexVolume != nil && !volume.FlexVolume.ReadOnly
}
