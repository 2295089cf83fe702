// Package failover has the rules of faster failover: which pods have opted in, which tolerations they get, and which of
// them may be force-deleted from a dead machine. Its functions are pure. Package guard reads the objects and writes them.
package failover

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// Annotation is the annotation by which a workload opts in to faster failover.
const Annotation = "decant/fast-failover"

// defaultFailoverSeconds is the tolerationSeconds that a pod gets if the annotation's value is "true". With a shorter
// time, a restart of the kubelet could evict the pod.
const defaultFailoverSeconds = 120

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
	// Seconds is the tolerationSeconds for the pod: how long the pod stays on a NotReady or unreachable node. It is
	// zero if faster failover does not apply to the pod.
	Seconds  int64
	Warnings []Warning

	// workload is the pod's outermost owner, or the pod itself if it has no owner. Warnings are recorded on the
	// workload, so that all its pods share one Event.
	workload corev1.ObjectReference
}

// PolicyOf reads the annotation from a pod and its owners. owners starts with the pod's direct owner. If several
// objects have the annotation, the outermost owner's value wins, because that value can be changed without restarting
// the pods.
func PolicyOf(pod *corev1.Pod, owners []PodOwner) Policy {
	policy := Policy{workload: PodReference(pod)}
	value, annotated := pod.Annotations[Annotation]
	for i, owner := range owners {
		policy.workload = owner.Ref
		// Ignore the annotation on a Deployment's ReplicaSet. It is a copy of the Deployment's annotation, and remains
		// after the original has been removed.
		copied := i+1 < len(owners) && owners[i+1].Ref.Kind == "Deployment"
		if ownerValue, set := owner.Annotations[Annotation]; set && !copied {
			value, annotated = ownerValue, true
		}
	}
	switch duration, err := time.ParseDuration(value); {
	case !annotated || value == "false":
	case value == "true":
		policy.Seconds = defaultFailoverSeconds
	case err != nil || duration < time.Second:
		policy.addWarning("FailoverUnreadable",
			"The annotation %s is %.40q, and is ignored. Set it to true, false, or a duration of at least 1s such as 150s", Annotation, value)
	default:
		policy.Seconds = int64(math.Ceil(duration.Seconds()))
		if policy.Seconds < defaultFailoverSeconds {
			policy.addWarning("FailoverTooShort", "%s is %s: below %d s, a mere restart of a kubelet can evict the pods",
				Annotation, value, defaultFailoverSeconds)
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

// DisableIfLocalData returns the policy with faster failover turned off if the pod has, or may have, data on its node.
// Otherwise it returns the policy unchanged. The objects must include the pod's PVCs and their volumes.
func DisableIfLocalData(objects inventory.Objects, policy Policy, pod *corev1.Pod, isMember bool) Policy {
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

// mayHaveLocalData reports whether a pod may have data on its node. why is the text for a warning. For an unbound PVC,
// local is true and why is "", because every PVC starts out unbound and that deserves no warning.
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
		// Any stateful pod could be a voter that keeps its data in an emptyDir or an ephemeral volume. So such a volume
		// counts as scratch space only if the pod also has a PVC, and the volume's name does not begin with "data".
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

// kubernetesDefaultSeconds is the toleration that Kubernetes gives a pod that declares none.
const kubernetesDefaultSeconds = 300

// tolerationChanges records which of a pod's tolerations Decant has changed, by taint key.
type tolerationChanges map[string]tolerationChange

// tolerationChange has one toleration's seconds before and after Decant's change. The JSON tags must not change,
// because existing pods have them in their annotations.
type tolerationChange struct {
	Before int64 `json:"was"`
	After  int64 `json:"set"`
}

// desiredTolerations returns the tolerations that a pod should have, and the changes to record in its annotation.
// recorded is what the annotation has now. If seconds is zero, the result is the pod's original tolerations.
func desiredTolerations(pod *corev1.Pod, recorded tolerationChanges, seconds int64) ([]corev1.Toleration, tolerationChanges) {
	if pod.DeletionTimestamp != nil || inventory.PodFinished(pod) {
		return pod.Spec.Tolerations, recorded
	}
	tolerations, changes := slices.Clone(pod.Spec.Tolerations), tolerationChanges{}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		// Kubernetes uses the first toleration that matches. A toleration without a key also covers other taints, so
		// Decant does not change it.
		taint := &corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute}
		i := slices.IndexFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), taint, false) })
		if i < 0 || tolerations[i].Key != key || tolerations[i].TolerationSeconds == nil {
			continue
		}
		original := *tolerations[i].TolerationSeconds
		switch change, found := recorded[key]; {
		case found && original == change.After:
			original = change.Before
		case found && original != change.Before:
			// Somebody else has changed the toleration since Decant set it, so leave their value. Keep the recorded
			// change, so that later calls also recognize the value as theirs.
			if seconds > 0 {
				changes[key] = change
			}
			continue
		case original < kubernetesDefaultSeconds: // The pod's author has already shortened the default, so keep that time.
			continue
		}
		tolerations[i].TolerationSeconds = &original
		if seconds > 0 && seconds != original {
			tolerations[i].TolerationSeconds, changes[key] = &seconds, tolerationChange{Before: original, After: seconds}
		}
	}
	return tolerations, changes
}

// changesAnnotation is the pod annotation that stores tolerationChanges as JSON.
const changesAnnotation = "decant/retimed"

// recordedChanges returns the changes in a pod's annotation. An unreadable annotation counts as no changes.
func recordedChanges(pod *corev1.Pod) tolerationChanges {
	var changes tolerationChanges
	if value, found := pod.Annotations[changesAnnotation]; !found || json.Unmarshal([]byte(value), &changes) != nil {
		return nil
	}
	return changes
}

// TolerationsNeedUpdate reports whether UpdateTolerations would change the pod.
func TolerationsNeedUpdate(pod *corev1.Pod, seconds int64) bool {
	recorded := recordedChanges(pod)
	if seconds == 0 && len(recorded) == 0 {
		return false
	}
	tolerations, changes := desiredTolerations(pod, recorded, seconds)
	return !maps.Equal(changes, recorded) || !equality.Semantic.DeepEqual(tolerations, pod.Spec.Tolerations)
}

// UpdateTolerations sets how long a pod tolerates a failed node, or restores the original time if seconds is zero. It
// records the change in an annotation of the pod, so that one write saves the tolerations and their record.
func UpdateTolerations(pod *corev1.Pod, seconds int64) error {
	var changes tolerationChanges
	pod.Spec.Tolerations, changes = desiredTolerations(pod, recordedChanges(pod), seconds)
	if len(changes) == 0 {
		delete(pod.Annotations, changesAnnotation)
		return nil
	}
	encoded, err := json.Marshal(changes)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, changesAnnotation, string(encoded))
	return err
}

// AwaitsKubelet reports whether a pod is Terminating, and its kubelet has not confirmed that it has stopped. A pod
// whose grace period is zero waits only for its finalizers, which a force deletion does not remove.
func AwaitsKubelet(pod *corev1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return pod.DeletionTimestamp != nil && pod.Spec.NodeName != "" && grace != nil && *grace > 0
}

// WhyNotForceDelete says why a pod on a dead machine must not be force-deleted. It returns "" if force-deleting the pod
// is safe. The snapshot must cover the pod's namespace.
func WhyNotForceDelete(snapshot observed.Snapshot, pod *corev1.Pod) string {
	at := slices.IndexFunc(snapshot.Clusters, func(c *observed.DiscoveredCluster) bool { return c.PodMayBeMember(snapshot.Objects, pod) })
	isMember := at >= 0
	if _, local := mayHaveLocalData(snapshot.Objects, pod, isMember); local {
		return "the pod has, or may have, a local disk"
	}
	if !isMember {
		return ""
	}
	if down := downMembers(snapshot, snapshot.Clusters[at]); len(down) > 1 {
		return fmt.Sprintf("several members of %s are down: %s", snapshot.Clusters[at].Ref, wording.Enumerate(down))
	}
	return ""
}

// downMembers lists a cluster's members that are not Ready, are on a failed node or have no pod. It uses only what
// Kubernetes reports, because a cluster with several brokers down may not answer.
func downMembers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) (down []string) {
	missingPods := map[string]int{}
	for _, name := range cluster.Pods {
		pod := snapshot.Pod(cluster.Ref.Namespace, name)
		if node := snapshot.Node(pod.Spec.NodeName); node == nil || !inventory.NodeReady(node) || !inventory.PodReady(pod) {
			down = append(down, name)
		}
		if workload := snapshot.StatefulWorkloadOf(pod); workload != nil {
			if _, counted := missingPods[workload.String()]; !counted {
				missingPods[workload.String()] = len(workload.WantedPods())
			}
			missingPods[workload.String()]--
		}
	}
	for workload, count := range missingPods {
		for range count {
			down = append(down, "a missing pod of "+workload)
		}
	}
	return down
}
