package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// Allowances are the losses that a request accepts.
type Allowances struct {
	BarePods  bool `json:"barePods,omitempty"`
	EmptyDirs bool `json:"emptyDirs,omitempty"`
	// LocalData covers emptyDirs too.
	LocalData bool `json:"localData,omitempty"`
	// DiskSurvives means that nothing on the node's disks is lost, but for emptyDirs.
	DiskSurvives bool `json:"diskSurvives,omitempty"`
	// TheirDrain leaves every pod but the members to whoever is draining the node.
	TheirDrain bool `json:"theirDrain,omitempty"`
}

// AllowancesOf reads them from a request and what its provider does.
func AllowancesOf(request upgrade.Request, action MachineAction) Allowances {
	return Allowances{
		BarePods: request.AllowBarePods, EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss,
		DiskSurvives: request.Disk == upgrade.DiskKeep && (action == MachineReboot || action == MachineExternal && request.DiskSurvives),
		TheirDrain:   request.Trigger == upgrade.TriggerDrain,
	}
}

// Drain is what emptying a node takes. While there are blockers, nothing is evicted.
type Drain struct {
	Evict    []*corev1.Pod
	Blockers []upgrade.Blocker
}

// DrainOf judges every pod and local claim on a node, apart from the broker pods that are dealt with separately.
func (o Objects) DrainOf(node *corev1.Node, brokers []*corev1.Pod, allow Allowances) Drain {
	var drain Drain
	if allow.TheirDrain {
		return drain
	}
	accounted := map[string]bool{}
	account := func(pod *corev1.Pod) {
		for _, claim := range ClaimNames(pod) {
			accounted[pod.Namespace+"/"+claim] = true
		}
	}
	for _, broker := range brokers {
		account(broker)
	}
	for _, pod := range o.PodsOn(node.Name) {
		if slices.Contains(brokers, pod) {
			continue
		}
		if !finished(pod) {
			account(pod)
		}
		if staysOnNode(pod) {
			continue
		}
		if StrimziCluster(pod) != "" && !finished(pod) {
			// No allowance covers it, and Drain Cleaner would answer its eviction with a restart.
			drain.Blockers = append(drain.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonLayout, Subject: NameOf(pod),
				Message: "Strimzi labels this pod a broker or a controller, and no quorum check of Decant's covers it on " + node.Name,
				Fix:     "Get its cluster's brokers running, so that they can be asked. If the pod is new there, abort and start again.",
			})
			continue
		}
		drain.Evict = append(drain.Evict, pod)
		if !finished(pod) {
			drain.Blockers = append(drain.Blockers, o.lossesOf(pod, allow)...)
		}
	}
	for _, claim := range o.ClaimsOn(node) {
		switch set := o.setThatMade(claim); {
		case accounted[NameOf(claim)] || allow.DiskSurvives:
		case set != "":
			// Brokers and voters are known by their pods, so no allowance covers a disk whose pod is away.
			drain.Blockers = append(drain.Blockers, podAway(claim, set, node))
		case !allow.LocalData:
			drain.Blockers = append(drain.Blockers, localData(NameOf(claim), "this claim's volume is on node "+node.Name, "allowLocalDataLoss"))
		}
	}
	return drain
}

func podAway(claim *corev1.PersistentVolumeClaim, set string, node *corev1.Node) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLocalData, Subject: NameOf(claim),
		Message: fmt.Sprintf("this claim of %s is on node %s while its pod is not, so it may be the disk of a broker that is down", set, node.Name),
		Fix:     "Get the pod running, or delete the claim if its data is not needed.",
	}
}

// betweenPods blocks on the claims whose pods are about to be recreated. Until then nothing shows whether they are members' disks.
func (o Objects) betweenPods(node *corev1.Node) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	living := o.podsLivingOn(node)
	for _, claim := range o.ClaimsOn(node) {
		mounted := slices.ContainsFunc(living, func(pod *corev1.Pod) bool {
			return pod.Namespace == claim.Namespace && slices.Contains(ClaimNames(pod), claim.Name)
		})
		if set := o.setThatMade(claim); set != "" && !mounted && !o.scaledAway(claim) {
			blockers = append(blockers, podAway(claim, set, node))
		}
	}
	return blockers
}

// scaledAway reports whether a claim was left by a pod that its StatefulSet no longer wants.
func (o Objects) scaledAway(claim *corev1.PersistentVolumeClaim) bool {
	for i := range o.StatefulSets {
		set := &o.StatefulSets[i]
		for _, template := range set.Spec.VolumeClaimTemplates {
			pod := strings.TrimPrefix(claim.Name, template.Name+"-")
			if position := positionOf(set, pod); set.Namespace == claim.Namespace && pod == PodName(set, position) {
				return position >= *set.Spec.Replicas
			}
		}
	}
	return false
}

// JobLabel marks the pod of a Job that Decant runs on a drained node.
const JobLabel = "decant/job"

// staysOnNode is true of DaemonSet and mirror pods, which would only come back, and of the Job that upgrades the machine.
func staysOnNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOf(pod)
	return mirror || pod.Labels[JobLabel] != "" || owner != nil && owner.Kind == "DaemonSet"
}

func (o Objects) lossesOf(pod *corev1.Pod, allow Allowances) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	if metav1.GetControllerOf(pod) == nil && !allow.BarePods {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonBarePod, Subject: NameOf(pod),
			Message: "no controller would recreate this pod after its eviction from " + pod.Spec.NodeName,
			Fix:     "Delete or move the pod yourself, or set allowBarePods.",
		})
	}
	var volumes []string
	onlyEmptyDirs := true
	for _, volume := range pod.Spec.Volumes {
		claim := ClaimName(pod, volume)
		switch kind := o.KindOf(o.volumeBehind(pod, claim)); {
		case allow.DiskSurvives && volume.EmptyDir == nil:
			continue
		case claim != "" && kind != VolumeNetwork:
			volumes = append(volumes, fmt.Sprintf("claim %s (%s)", claim, kind))
		case keepsDataOnNode(pod, volume):
			volumes = append(volumes, "volume "+volume.Name)
		default:
			continue
		}
		onlyEmptyDirs = onlyEmptyDirs && volume.EmptyDir != nil
	}
	allowed, allowance := allow.LocalData, "allowLocalDataLoss"
	if onlyEmptyDirs {
		allowed, allowance = allowed || allow.EmptyDirs, "allowEmptyDirLoss"
	}
	if len(volumes) > 0 && !allowed {
		blockers = append(blockers, localData(NameOf(pod), fmt.Sprintf("this pod keeps data on node %s, in %s", pod.Spec.NodeName, Enumerate(volumes)), allowance))
	}
	return blockers
}

func localData(subject, message, allowance string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLocalData, Subject: subject, Message: message,
		Fix: "Move or delete that data first, or set " + allowance + " if it may be lost.",
	}
}
