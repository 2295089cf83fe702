package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// maxDisruptions is how many pods a budget lets go when all are healthy, if its controller has worked that out.
func maxDisruptions(pdb *policyv1.PodDisruptionBudget) (allowed int, known bool) {
	status := pdb.Status
	return int(status.ExpectedPods - status.DesiredHealthy), status.ExpectedPods > 0 && status.ObservedGeneration == pdb.Generation
}

// NeverEvictableBlockers blocks a pod whose eviction would be refused however long Decant waited.
func NeverEvictableBlockers(o inventory.Objects, pod *corev1.Pod) []upgrade.Blocker {
	pdbs := PDBsOf(o, pod)
	if len(pdbs) == 0 || inventory.PodFinished(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	blocker := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: inventory.NameOf(pod)}
	policy, lifted := pdbs[0].Spec.UnhealthyPodEvictionPolicy, pdbLiftedAtCordon(o, pod)
	switch allowed, known := maxDisruptions(pdbs[0]); {
	case len(pdbs) > 1:
		blocker.Message = fmt.Sprintf("it can never be evicted, because two disruption budgets select it, %s and %s", pdbs[0].Name, pdbs[1].Name)
		blocker.Fix = "Narrow or delete one of them."
	case !known || allowed > 0 || !inventory.PodReady(pod) && policy != nil && *policy == policyv1.AlwaysAllow:
		return nil
	case lifted != nil && hasPeer(o, pod, lifted.peerLabel):
		return nil
	default:
		blocker.Message = fmt.Sprintf("it can never be evicted, because disruption budget %s wants all its %d pod(s) to stay", pdbs[0].Name, pdbs[0].Status.ExpectedPods)
		blocker.Fix = "Add a replica, or loosen the budget. Decant never forces such an eviction."
	}
	return []upgrade.Blocker{blocker}
}

// MarkSharedPDBs marks the members of one node that a shared budget could never let go beside the others.
func MarkSharedPDBs(o inventory.Objects, members []model.Member) (notes []string) {
	disruptions := map[*policyv1.PodDisruptionBudget][]string{}
	for i, member := range members {
		pdbs := PDBsOf(o, o.Pod(member.Cluster.Namespace, member.Pod))
		if len(pdbs) != 1 || member.IsScaledDown() {
			continue
		}
		pdb := pdbs[0]
		if allowed, known := maxDisruptions(pdb); known && allowed > 0 && len(disruptions[pdb]) >= allowed {
			members[i].BypassesPDB = true
			notes = append(notes, fmt.Sprintf("Disruption budget %s can never let %s go together with %s. Once that is evicted, and after its own quorum check, Decant deletes %[2]s by UID.",
				inventory.NameOf(pdb), member.Pod, wording.Enumerate(disruptions[pdb])))
			continue
		}
		disruptions[pdb] = append(disruptions[pdb], member.Pod)
	}
	return notes
}

// PDBsAllowStopping reports whether the members that keep their disks could all be evicted at once. If they could
// only go in turn, each would follow as soon as the one before was Ready, and not when it had caught up.
func PDBsAllowStopping(o inventory.Objects, nodes []model.NodeDecision) bool {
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

// ExhaustedPDB names a budget that lets the pod not go now, or returns "". It stands in for an eviction that cannot be tried.
func ExhaustedPDB(o inventory.Objects, pod *corev1.Pod) string {
	for _, pdb := range PDBsOf(o, pod) {
		if pdb.Status.DisruptionsAllowed < 1 || pdb.Status.ObservedGeneration < pdb.Generation {
			return pdb.Name
		}
	}
	return ""
}

// WhyRefusalIsPermanent says why the PodDisruptionBudget that refuses a pod's eviction will not relent by itself, or returns "".
func WhyRefusalIsPermanent(o inventory.Objects, pod *corev1.Pod, now time.Time) string {
	for _, pdb := range PDBsOf(o, pod) {
		for other := range o.AllPods {
			if other.Namespace != pod.Namespace || inventory.PodReady(other) || inventory.PodFinished(other) || other.DeletionTimestamp != nil || !inventory.LabelsMatch(pdb.Spec.Selector, other) {
				continue
			}
			if why := whyUnhealthy(other, now); why != "" {
				return fmt.Sprintf("pod %s, which PodDisruptionBudget %s counts, %s", other.Name, pdb.Name, why)
			}
		}
	}
	return ""
}

// whyUnhealthy says why a pod that is not Ready is not merely starting, or returns "".
func whyUnhealthy(pod *corev1.Pod, now time.Time) string {
	const slowestStart = 10 * time.Minute
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && (strings.HasSuffix(waiting.Reason, "BackOff") || strings.HasSuffix(waiting.Reason, "Error")) {
			return "is in " + waiting.Reason
		}
		if ended := container.State.Terminated; ended != nil && ended.ExitCode != 0 && container.RestartCount > 0 {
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

// FindStuckEviction finds one of a node's evicted pods that its PodDisruptionBudget lets go only once another of them runs
// elsewhere, although no other node has room for that one. It returns nil for none.
func FindStuckEviction(o inventory.Objects, evicted []*corev1.Pod) (stuck *corev1.Pod, pdbName string) {
	disruptions := map[*policyv1.PodDisruptionBudget]int{}
	for _, pod := range evicted {
		for _, pdb := range PDBsOf(o, pod) {
			if !inventory.PodReady(pod) {
				continue
			}
			disruptions[pdb]++
			fitsElsewhere := func(node corev1.Node) bool {
				return node.Name != pod.Spec.NodeName && scheduling.WhyUnschedulable(o, inventory.AsSchedulable(&node), scheduling.WithPVCs(o, pod, func(string) bool { return false }), scheduling.Changes{AllowPreemption: true}) == ""
			}
			if allowed, known := maxDisruptions(pdb); known && allowed > 0 && disruptions[pdb] == allowed+1 && !slices.ContainsFunc(o.Nodes, fitsElsewhere) {
				return pod, pdb.Name
			}
		}
	}
	return nil, ""
}

// Some operators give a pod a PodDisruptionBudget that lets nobody go, and lift it once the pod's node is cordoned.
// Others, such as Strimzi, never do, so each is known by name.
type operatorPDB struct {
	// actionAtCordon says what it does at the cordon.
	actionAtCordon string
	matches        func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool
	// peerLabel is shared by the pods that could take over. The operator lifts nothing unless there is one.
	peerLabel string
}

var operatorPDBs = []operatorPDB{
	{actionAtCordon: "CloudNativePG switches over to a replica", peerLabel: "cnpg.io/cluster", matches: func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
		owner := metav1.GetControllerOf(pdb)
		return owner != nil && owner.Kind == "Cluster" && owner.Name == pod.Labels["cnpg.io/cluster"] && pod.Labels["cnpg.io/instanceRole"] == "primary"
	}},
	{actionAtCordon: "Longhorn removes it when the node's volumes are detached and have replicas elsewhere", peerLabel: "longhorn.io/component", matches: func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
		return pod.Labels["longhorn.io/component"] == "instance-manager" && pdb.Name == pod.Name
	}},
}

// pdbLiftedAtCordon finds the operator that lifts a pod's only PodDisruptionBudget, or returns nil.
func pdbLiftedAtCordon(o inventory.Objects, pod *corev1.Pod) *operatorPDB {
	pdbs := PDBsOf(o, pod)
	if i := slices.IndexFunc(operatorPDBs, func(kind operatorPDB) bool { return len(pdbs) == 1 && kind.matches(pod, pdbs[0]) }); i >= 0 {
		return &operatorPDBs[i]
	}
	return nil
}

// hasPeer leaves out a database's Jobs and connection poolers, which bear its label and have other owners.
func hasPeer(o inventory.Objects, pod *corev1.Pod, label string) bool {
	kindOf := func(pod *corev1.Pod) string {
		if owner := metav1.GetControllerOf(pod); owner != nil {
			return owner.Kind
		}
		return ""
	}
	for i := range o.Pods {
		if other := &o.Pods[i]; other.Namespace == pod.Namespace && other.Name != pod.Name && other.Labels[label] == pod.Labels[label] && kindOf(other) == kindOf(pod) {
			return true
		}
	}
	return false
}

// AwaitsOperator reports whether a pod on the node can go only once a pod elsewhere has taken over.
func AwaitsOperator(o inventory.Objects, node string) bool {
	return slices.ContainsFunc(o.PodsOn(node), func(pod *corev1.Pod) bool { return pdbLiftedAtCordon(o, pod) != nil })
}

func OperatorPDBNotes(o inventory.Objects, evicted []*corev1.Pod) (notes []string) {
	for _, pod := range evicted {
		if kind := pdbLiftedAtCordon(o, pod); kind != nil && hasPeer(o, pod, kind.peerLabel) {
			notes = lists.AppendNew(notes, fmt.Sprintf("A PodDisruptionBudget in %s lets no pod go until its node is cordoned. %s, and the drain waits for that.", pod.Namespace, kind.actionAtCordon))
		}
	}
	return notes
}
