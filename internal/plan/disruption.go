package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/upgrade"
)

func (o Objects) budgetsOf(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
	var budgets []*policyv1.PodDisruptionBudget
	for i := range o.Budgets {
		if budget := &o.Budgets[i]; budget.Namespace == pod.Namespace {
			if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
				budgets = append(budgets, budget)
			}
		}
	}
	return budgets
}

// mostDisruptions is how many pods a budget lets go when all are healthy, if its controller has worked that out.
func mostDisruptions(budget *policyv1.PodDisruptionBudget) (most int, known bool) {
	status := budget.Status
	return int(status.ExpectedPods - status.DesiredHealthy), status.ExpectedPods > 0 && status.ObservedGeneration == budget.Generation
}

// neverEvictable blocks a pod whose eviction would be refused however long Decant waited.
func (o Objects) neverEvictable(pod *corev1.Pod) []upgrade.Blocker {
	budgets := o.budgetsOf(pod)
	if len(budgets) == 0 || Finished(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	blocker := upgrade.Blocker{Reason: upgrade.ReasonEviction, Subject: NameOf(pod)}
	policy, lifted := budgets[0].Spec.UnhealthyPodEvictionPolicy, o.liftedAtCordon(pod)
	switch most, known := mostDisruptions(budgets[0]); {
	case len(budgets) > 1:
		blocker.Message = fmt.Sprintf("it can never be evicted, because two disruption budgets select it, %s and %s", budgets[0].Name, budgets[1].Name)
		blocker.Fix = "Narrow or delete one of them."
	case !known || most > 0 || !PodReady(pod) && policy != nil && *policy == policyv1.AlwaysAllow:
		return nil
	case lifted != nil && o.hasPeer(pod, lifted.peerLabel):
		return nil
	default:
		blocker.Message = fmt.Sprintf("it can never be evicted, because disruption budget %s wants all its %d pod(s) to stay", budgets[0].Name, budgets[0].Status.ExpectedPods)
		blocker.Fix = "Add a replica, or loosen the budget. Decant never forces such an eviction."
	}
	return []upgrade.Blocker{blocker}
}

// shareBudgets marks the members of one node that a shared budget could never let go beside the others.
func (o Objects) shareBudgets(members []Member) (notes []string) {
	spent := map[*policyv1.PodDisruptionBudget][]string{}
	for i, member := range members {
		budgets := o.budgetsOf(o.Pod(member.Cluster.Namespace, member.Pod))
		if len(budgets) != 1 || member.ScalesAway() {
			continue
		}
		budget := budgets[0]
		if most, known := mostDisruptions(budget); known && most > 0 && len(spent[budget]) >= most {
			members[i].PastBudget = true
			notes = append(notes, fmt.Sprintf("Disruption budget %s can never let %s go together with %s. Once that is evicted, and after its own quorum check, Decant deletes %[2]s by UID.",
				NameOf(budget), member.Pod, Enumerate(spent[budget])))
			continue
		}
		spent[budget] = append(spent[budget], member.Pod)
	}
	return notes
}

// budgetsLetStop reports whether the members that keep their disks could all be evicted at once. If they could
// only go in turn, each would follow as soon as the one before was Ready, and not when it had caught up.
func (o Objects) budgetsLetStop(nodes []NodeDecision) bool {
	spent := map[*policyv1.PodDisruptionBudget]int{}
	for _, node := range nodes {
		for _, member := range node.Having(upgrade.FateKeep) {
			for _, budget := range o.budgetsOf(o.Pod(member.Cluster.Namespace, member.Pod)) {
				spent[budget]++
				if most, _ := mostDisruptions(budget); spent[budget] > max(1, most) {
					return false
				}
			}
		}
	}
	return true
}

// SpentBudget names a budget that lets the pod not go now, or returns "". It stands in for an eviction that cannot be tried.
func (o Objects) SpentBudget(pod *corev1.Pod) string {
	for _, budget := range o.budgetsOf(pod) {
		if budget.Status.DisruptionsAllowed < 1 || budget.Status.ObservedGeneration < budget.Generation {
			return budget.Name
		}
	}
	return ""
}

// LastingRefusal says why the PodDisruptionBudget that refuses a pod's eviction will not relent by itself, or returns "".
func (o Objects) LastingRefusal(pod *corev1.Pod, now time.Time) string {
	for _, budget := range o.budgetsOf(pod) {
		for other := range o.allPods {
			if other.Namespace != pod.Namespace || PodReady(other) || Finished(other) || other.DeletionTimestamp != nil || !labelsMatch(budget.Spec.Selector, other) {
				continue
			}
			if why := ailment(other, now); why != "" {
				return fmt.Sprintf("pod %s, which PodDisruptionBudget %s counts, %s", other.Name, budget.Name, why)
			}
		}
	}
	return ""
}

// ailment says why a pod that is not Ready is not merely starting, or returns "".
func ailment(pod *corev1.Pod, now time.Time) string {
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

// StuckBehind finds one of a node's evicted pods that its PodDisruptionBudget lets go only once another of them runs
// elsewhere, although no other node has room for that one. It returns nil for none.
func (o Objects) StuckBehind(evicted []*corev1.Pod) (stuck *corev1.Pod, budgetName string) {
	spent := map[*policyv1.PodDisruptionBudget]int{}
	for _, pod := range evicted {
		for _, budget := range o.budgetsOf(pod) {
			if !PodReady(pod) {
				continue
			}
			spent[budget]++
			fitsElsewhere := func(node corev1.Node) bool {
				return node.Name != pod.Spec.NodeName && o.Misfit(Reopened(&node), o.withPVCs(pod, func(string) bool { return false }), Changes{Preempts: true}) == ""
			}
			if most, known := mostDisruptions(budget); known && most > 0 && spent[budget] == most+1 && !slices.ContainsFunc(o.Nodes, fitsElsewhere) {
				return pod, budget.Name
			}
		}
	}
	return nil, ""
}
