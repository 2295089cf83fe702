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

// FastFailover is the annotation by which a workload opts in to faster failover.
const FastFailover = "decant/fast-failover"

// failoverSeconds is the shortest toleration that outlasts a kubelet's restart.
const failoverSeconds = 120

// PodOwner is one of the objects that stand behind a pod, such as its ReplicaSet or that one's Deployment.
type PodOwner struct {
	Ref corev1.ObjectReference
	// Annotations are nil for an object that Decant does not read.
	Annotations map[string]string
}

// Notice is something that the owner of a workload should know. Its reason is that of a Kubernetes Event.
type Notice struct {
	About           corev1.ObjectReference
	Reason, Message string
}

// Failover is what a pod's annotations ask for.
type Failover struct {
	// Seconds is how long the pod is to stay on a node that has failed. It is zero if the pod has not opted in.
	Seconds int64
	Notices []Notice

	// workload is what notices are about, so that a thousand pods raise one.
	workload corev1.ObjectReference
}

// FailoverOf reads the annotation of a pod and of its owners, which are listed from the pod outwards.
// The outermost one counts, since that can be changed without a restart.
func FailoverOf(pod *corev1.Pod, owners []PodOwner) Failover {
	f := Failover{workload: ReferenceTo(pod)}
	value, annotated := pod.Annotations[FastFailover]
	for i, owner := range owners {
		f.workload = owner.Ref
		// A Deployment copies its annotations to its ReplicaSet, and leaves them there when it loses them.
		copied := i+1 < len(owners) && owners[i+1].Ref.Kind == "Deployment"
		if own, set := owner.Annotations[FastFailover]; set && !copied {
			value, annotated = own, true
		}
	}
	switch duration, err := time.ParseDuration(value); {
	case !annotated || value == "false":
	case value == "true":
		f.Seconds = failoverSeconds
	case err != nil || duration < time.Second:
		f.note("FailoverUnreadable", "%s is %.40q, and is ignored: give true, false, or a duration of at least 1s such as 150s", FastFailover, value)
	default:
		if f.Seconds = int64(math.Ceil(duration.Seconds())); f.Seconds < failoverSeconds {
			f.note("FailoverTooShort", "%s is %s: below %d s, a mere restart of a kubelet can evict the pods", FastFailover, value, failoverSeconds)
		}
	}
	return f
}

func (f *Failover) note(reason, format string, args ...any) {
	f.Notices = append(slices.Clip(f.Notices), Notice{About: f.workload, Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// ReferenceTo names a pod in an Event.
func ReferenceTo(pod *corev1.Pod) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}

// Grant takes faster failover away from a pod that has, or may have, data on its node. The objects hold at least its claims and their volumes.
func Grant(o inventory.Objects, asked Failover, pod *corev1.Pod, member bool) Failover {
	if asked.Seconds == 0 {
		return asked
	}
	why, local := localDisk(o, pod, member)
	if local {
		asked.Seconds = 0
	}
	if why != "" {
		asked.note("FailoverLocalDisk", "%s leaves out the pods that have nowhere else to go: %s", FastFailover, why)
	}
	return asked
}

// localDisk reports whether a pod has data on its node, or is not known to have none. member is true for one of a broker cluster.
// It gives no reason for a claim that is not bound yet, which is how every claim begins.
func localDisk(o inventory.Objects, pod *corev1.Pod, member bool) (why string, local bool) {
	claimed := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.PersistentVolumeClaim != nil })
	for _, volume := range pod.Spec.Volumes {
		if name := inventory.PVCName(pod, volume); name != "" {
			switch bound := o.VolumeBehind(pod, name); {
			case bound == nil:
				local = true
			case o.KindOf(bound) == inventory.VolumeLocal:
				return "volume " + volume.Name + " is a local disk", true
			case o.KindOf(bound) == inventory.VolumeUnknown:
				return "volume " + volume.Name + " may be a local disk; say which its class is under storageClasses in the worker's configuration", true
			}
		}
		// Any StatefulSet may be a quorum's voters. What goes with such a pod is scratch only if its data has another place.
		goesWithPod := volume.EmptyDir != nil || volume.Ephemeral != nil
		mayHoldData := (member || o.Kinds.IsStateful(pod)) && (!claimed || strings.HasPrefix(volume.Name, "data"))
		switch {
		case goesWithPod && mayHoldData:
			return "volume " + volume.Name + " may hold a stateful pod's data, and goes with the pod", true
		case volume.HostPath != nil && inventory.KeepsDataOnNode(pod, volume):
			return "volume " + volume.Name + " is a writable hostPath", true
		case ofUnknownDriver(volume):
			return "volume " + volume.Name + " is writable, and its driver may keep it on the node", true
		}
	}
	if member && !claimed {
		return "a broker without a claim keeps its data on the node", true
	}
	return "", local
}

func ofUnknownDriver(volume corev1.Volume) bool {
	if csi := volume.CSI; csi != nil {
		return (csi.ReadOnly == nil || !*csi.ReadOnly) && !inventory.IsNetworkDriver(csi.Driver)
	}
	return volume.FlexVolume != nil && !volume.FlexVolume.ReadOnly
}
