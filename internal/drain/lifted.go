package drain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
)

// Some operators give a pod a PodDisruptionBudget that lets nobody go, and lift it once the pod's node is cordoned.
// Others, such as Strimzi, never do, so each is known by name.

type operatorPDB struct {
	// operator says what it does at the cordon.
	operator string
	guards   func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool
	// peerLabel is shared by the pods that could take over. The operator lifts nothing unless there is one.
	peerLabel string
}

var operatorPDBs = []operatorPDB{
	{operator: "CloudNativePG switches over to a replica", peerLabel: "cnpg.io/cluster", guards: func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
		owner := metav1.GetControllerOf(pdb)
		return owner != nil && owner.Kind == "Cluster" && owner.Name == pod.Labels["cnpg.io/cluster"] && pod.Labels["cnpg.io/instanceRole"] == "primary"
	}},
	{operator: "Longhorn removes it when the node's volumes are detached and have replicas elsewhere", peerLabel: "longhorn.io/component", guards: func(pod *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
		return pod.Labels["longhorn.io/component"] == "instance-manager" && pdb.Name == pod.Name
	}},
}

// pdbLiftedAtCordon finds the operator that lifts a pod's only PodDisruptionBudget, or returns nil.
func pdbLiftedAtCordon(o inventory.Objects, pod *corev1.Pod) *operatorPDB {
	pdbs := PDBsOf(o, pod)
	if i := slices.IndexFunc(operatorPDBs, func(kind operatorPDB) bool { return len(pdbs) == 1 && kind.guards(pod, pdbs[0]) }); i >= 0 {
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
			notes = lists.AppendNew(notes, fmt.Sprintf("A PodDisruptionBudget in %s lets no pod go until its node is cordoned. %s, and the drain waits for that.", pod.Namespace, kind.operator))
		}
	}
	return notes
}
