package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// PDBsOf lists the PodDisruptionBudgets that select a pod.
func PDBsOf(o inventory.Objects, pod *corev1.Pod) (pdbs []*policyv1.PodDisruptionBudget) {
	for i := range o.PDBs {
		if pdb := &o.PDBs[i]; pdb.Namespace == pod.Namespace && inventory.LabelsMatch(pdb.Spec.Selector, pod) {
			pdbs = append(pdbs, pdb)
		}
	}
	return pdbs
}

// maxDisruptions is how many evictions a PDB allows when all its pods are healthy. known is false if the PDB's status
// is not up to date.
func maxDisruptions(pdb *policyv1.PodDisruptionBudget) (allowed int, known bool) {
	status := pdb.Status
	return int(status.ExpectedPods - status.DesiredHealthy), status.ExpectedPods > 0 && status.ObservedGeneration == pdb.Generation
}

// NeverEvictableBlockers returns a blocker if a pod's eviction would be refused however long Decant waited.
func NeverEvictableBlockers(o inventory.Objects, pod *corev1.Pod) []upgrade.Blocker {
	pdbs := PDBsOf(o, pod)
	if len(pdbs) == 0 || inventory.PodFinished(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	blocker := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: inventory.NameOf(pod)}
	evictsUnready := ptr.Deref(pdbs[0].Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	operator := operatorPDBOf(o, pod)
	switch allowed, known := maxDisruptions(pdbs[0]); {
	case len(pdbs) > 1:
		blocker.Message = fmt.Sprintf("this pod can never be evicted, because two PodDisruptionBudgets select it: %s and %s", pdbs[0].Name, pdbs[1].Name)
		blocker.Fix = "Narrow the selector of one of the PodDisruptionBudgets, or delete one."
	case !known || allowed > 0 || !inventory.PodReady(pod) && evictsUnready:
		return nil
	case operator != nil && hasFailoverPod(o, pod, operator.failoverLabel):
		return nil
	default:
		blocker.Message = fmt.Sprintf("this pod can never be evicted, because PodDisruptionBudget %s requires all its %d pod(s) to be available",
			pdbs[0].Name, pdbs[0].Status.ExpectedPods)
		blocker.Fix = "Add a replica, or loosen the PodDisruptionBudget. Decant never forces such an eviction."
	}
	return []upgrade.Blocker{blocker}
}

// MarkSharedPDBs finds the members of one node whose PDB could never allow their eviction in addition to the eviction
// of the members earlier in the slice. It sets BypassesPDB on each such member, in place, and returns a note about
// each.
func MarkSharedPDBs(o inventory.Objects, members []model.Member) (notes []string) {
	disruptions := map[*policyv1.PodDisruptionBudget][]string{}
	for i, member := range members {
		pdbs := PDBsOf(o, o.Pod(member.Cluster.Namespace, member.Pod))
		if len(pdbs) != 1 || member.WillBeScaledDown() {
			continue
		}
		pdb := pdbs[0]
		if allowed, known := maxDisruptions(pdb); known && allowed > 0 && len(disruptions[pdb]) >= allowed {
			members[i].BypassesPDB = true
			notes = append(notes, fmt.Sprintf("PodDisruptionBudget %s can never allow the eviction of %s together with %s. "+
				"Once %[3]s is evicted, and after its own quorum check, Decant deletes %[2]s by UID.",
				inventory.NameOf(pdb), member.Pod, wording.Enumerate(disruptions[pdb])))
			continue
		}
		disruptions[pdb] = append(disruptions[pdb], member.Pod)
	}
	return notes
}

// PDBsAllowStoppingTogether reports whether the PDBs allow all the nodes' members that keep their disks to be evicted
// at once. Evicting them in turn would be unsafe: a PDB allows the next eviction as soon as the previous member is
// Ready, which can be before that member has caught up.
func PDBsAllowStoppingTogether(o inventory.Objects, nodes []model.NodeDecision) bool {
	disruptions := map[*policyv1.PodDisruptionBudget]int{}
	for _, node := range nodes {
		for _, member := range node.MembersWith(upgrade.FateKeep) {
			for _, pdb := range PDBsOf(o, o.Pod(member.Cluster.Namespace, member.Pod)) {
				disruptions[pdb]++
				if allowed, _ := maxDisruptions(pdb); disruptions[pdb] > max(1, allowed) {
					return false
				}
			}
		}
	}
	return true
}

// ExhaustedPDB names a PDB that does not allow the pod's eviction now, or returns "". Use it when the eviction cannot
// be tried as a dry run.
func ExhaustedPDB(o inventory.Objects, pod *corev1.Pod) string {
	for _, pdb := range PDBsOf(o, pod) {
		if pdb.Status.DisruptionsAllowed < 1 || pdb.Status.ObservedGeneration < pdb.Generation {
			return pdb.Name
		}
	}
	return ""
}

// WhyRefusalIsPermanent says why a PDB will keep refusing a pod's eviction, or returns "" if the refusal may end.
func WhyRefusalIsPermanent(o inventory.Objects, pod *corev1.Pod, now time.Time) string {
	for _, pdb := range PDBsOf(o, pod) {
		for other := range o.AllPods {
			shouldBeReady := other.Namespace == pod.Namespace && !inventory.PodFinished(other) && other.DeletionTimestamp == nil
			if !shouldBeReady || inventory.PodReady(other) || !inventory.LabelsMatch(pdb.Spec.Selector, other) {
				continue
			}
			if why := whyUnhealthy(other, now); why != "" {
				return fmt.Sprintf("pod %s, which PodDisruptionBudget %s counts, %s", other.Name, pdb.Name, why)
			}
		}
	}
	return ""
}

// whyUnhealthy says what is wrong with a pod that is not Ready, or returns "" if the pod may just be starting.
func whyUnhealthy(pod *corev1.Pod, now time.Time) string {
	const slowestStart = 10 * time.Minute
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := container.State.Waiting
		if waiting != nil && (strings.HasSuffix(waiting.Reason, "BackOff") || strings.HasSuffix(waiting.Reason, "Error")) {
			return "is in " + waiting.Reason
		}
		if terminated := container.State.Terminated; terminated != nil && terminated.ExitCode != 0 && container.RestartCount > 0 {
			return "keeps crashing"
		}
	}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Status == corev1.ConditionTrue || now.Sub(condition.LastTransitionTime.Time) < slowestStart: // an autoscaler may be adding a node
		case condition.Reason == corev1.PodReasonUnschedulable:
			return "cannot be scheduled"
		case condition.Type == corev1.PodReady:
			return "has not been Ready since " + condition.LastTransitionTime.UTC().Format(time.RFC3339)
		}
	}
	return ""
}

// FindStuckEviction returns a pod that would stall a node's drain, or nil. evicted are the pods that the drain will
// evict, in order. A pod stalls the drain if its PDB allows its eviction only once a pod that was evicted earlier runs
// again, and no other node has room for such a pod.
func FindStuckEviction(o inventory.Objects, evicted []*corev1.Pod) (stuck *corev1.Pod, pdbName string) {
	disruptions := map[*policyv1.PodDisruptionBudget]int{}
	for _, pod := range lists.Filter(evicted, inventory.PodReady) {
		for _, pdb := range PDBsOf(o, pod) {
			disruptions[pdb]++
			fitsElsewhere := func(node corev1.Node) bool {
				nextPod := scheduling.WithNewPVCs(o, pod, func(string) bool { return false })
				return node.Name != pod.Spec.NodeName &&
					scheduling.WhyUnschedulable(o, inventory.AsSchedulable(&node), nextPod, scheduling.Changes{AllowPreemption: true}) == ""
			}
			allowed, known := maxDisruptions(pdb)
			isFirstOverLimit := known && allowed > 0 && disruptions[pdb] == allowed+1
			if isFirstOverLimit && !slices.ContainsFunc(o.Nodes, fitsElsewhere) {
				return pod, pdb.Name
			}
		}
	}
	return nil, ""
}

// operatorPDB describes a PodDisruptionBudget that allows no eviction until the pod's node is cordoned. An operator
// then lifts the PDB, so that the pod can be evicted. Only the operators in operatorPDBs do that. Others, such as
// Strimzi, never lift their PDBs.
type operatorPDB struct {
	// actionAtCordon is a clause for the plan's note that says what the operator does.
	actionAtCordon string
	matches        func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool
	// failoverLabel is the key of a label whose value is the same on the pods that could take over from the protected
	// pod. The operator lifts the PDB only if there is such a pod.
	failoverLabel string
}

var operatorPDBs = []operatorPDB{
	{
		actionAtCordon: "CloudNativePG switches over to a replica", failoverLabel: "cnpg.io/cluster",
		matches: func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
			owner := metav1.GetControllerOf(pdb)
			return owner != nil && owner.Kind == "Cluster" && owner.Name == pod.Labels["cnpg.io/cluster"] && pod.Labels["cnpg.io/instanceRole"] == "primary"
		},
	},
	{
		actionAtCordon: "Longhorn removes the PodDisruptionBudget when the node's volumes are detached and have replicas elsewhere",
		failoverLabel:  "longhorn.io/component",
		matches: func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
			return pod.Labels["longhorn.io/component"] == "instance-manager" && pdb.Name == pod.Name
		},
	},
}

// operatorPDBOf returns the entry of operatorPDBs that matches a pod's PodDisruptionBudget. It returns nil if no entry
// matches, or unless the pod has exactly one PDB.
func operatorPDBOf(o inventory.Objects, pod *corev1.Pod) *operatorPDB {
	pdbs := PDBsOf(o, pod)
	if i := slices.IndexFunc(operatorPDBs, func(operator operatorPDB) bool { return len(pdbs) == 1 && operator.matches(pod, pdbs[0]) }); i >= 0 {
		return &operatorPDBs[i]
	}
	return nil
}

// hasFailoverPod reports whether another pod, with the same value of the label, could take over from the given pod. The
// other pod must also have the same kind of owner, because a database's Jobs and connection poolers have that label
// too.
func hasFailoverPod(o inventory.Objects, pod *corev1.Pod, label string) bool {
	ownerKind := func(pod *corev1.Pod) string {
		return ptr.Deref(metav1.GetControllerOf(pod), metav1.OwnerReference{}).Kind
	}
	for i := range o.Pods {
		other := &o.Pods[i]
		hasSameLabel := other.Namespace == pod.Namespace && other.Labels[label] == pod.Labels[label]
		if hasSameLabel && other.Name != pod.Name && ownerKind(other) == ownerKind(pod) {
			return true
		}
	}
	return false
}

// NeedsOperatorFailover reports whether a pod on the node can be evicted only after its operator has made a failover.
func NeedsOperatorFailover(o inventory.Objects, node string) bool {
	return slices.ContainsFunc(o.PodsOn(node), func(pod *corev1.Pod) bool { return operatorPDBOf(o, pod) != nil })
}

// OperatorPDBNotes returns a plan's notes about the PDBs that an operator lifts after the cordon.
func OperatorPDBNotes(o inventory.Objects, evicted []*corev1.Pod) (notes []string) {
	for _, pod := range evicted {
		if operator := operatorPDBOf(o, pod); operator != nil && hasFailoverPod(o, pod, operator.failoverLabel) {
			notes = lists.AppendNew(notes, fmt.Sprintf("A PodDisruptionBudget in namespace %s allows no eviction until the pod's node is cordoned. "+
				"%s, and the drain waits for that.", pod.Namespace, operator.actionAtCordon))
		}
	}
	return notes
}
