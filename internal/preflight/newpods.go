package preflight

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// newPod is a pod that the upgrade needs Kubernetes to create: a member's next pod, a successor or a surge broker.
type newPod struct {
	// NextPod includes the changes of admission once checkAdmission has run.
	scheduling.NextPod
	// subject is the namespace/name that the pod's blockers show, and description is how their messages refer to the
	// pod.
	subject, description string
	// member is the member that the pod replaces or, if added is above zero, the member that it is modelled on.
	member model.Member
	// added is how many such pods are added while the member's pod still runs. It is zero for a replacement.
	added int
	// node is the decision for the member's node. getsMachine is true if a provider has yet to add a machine for the
	// pod.
	node        model.NodeDecision
	getsMachine bool
}

func (r *rehearsal) listNewPods() (pods []*newPod) {
	for _, node := range r.Nodes {
		getsMachine := node.GetsNewMachine && (r.Request.Strategy == upgrade.StrategyLazy || !r.MachinesAdded)
		for _, member := range node.Members {
			pod := &newPod{subject: member.String(), description: "the next pod of this member", member: member, node: node, getsMachine: getsMachine}
			var known bool
			switch {
			case !member.IsScaledDown():
				pod.NextPod, known = scheduling.ReplacementPod(r.Snapshot.Objects, member)
			case member.DiskAction == upgrade.FateReplace && !r.MachinesAdded:
				pod.description, pod.added = "the successor of this broker", 1
				pod.NextPod, known = scheduling.AdditionalPod(r.Snapshot.Objects, member.Cluster.Namespace, member.Pod)
			}
			if known {
				pods = append(pods, pod)
			}
		}
	}
	return append(pods, r.surgePods()...)
}

func (r *rehearsal) surgePods() (pods []*newPod) {
	for _, surge := range r.Surges {
		next, known := scheduling.AdditionalPod(r.Snapshot.Objects, surge.Cluster.Namespace, surge.ModelPod)
		i := slices.IndexFunc(r.Nodes, func(node model.NodeDecision) bool { return node.Machine.Node == surge.ModelNode })
		if known && i >= 0 {
			pods = append(pods, &newPod{
				NextPod: next, subject: surge.Cluster.Namespace + "/" + surge.Pods[0], description: "this surge broker", added: surge.Brokers,
				member: model.Member{Cluster: surge.Cluster, Pod: surge.ModelPod}, node: r.Nodes[i], getsMachine: surge.Machines > 0,
			})
		}
	}
	return pods
}

// evictedFrom lists the pods that a node's drain evicts. It returns nil for a node that is down, because the members
// there do not wait for a drain.
func (r *rehearsal) evictedFrom(decision model.NodeDecision) []*corev1.Pod {
	node := r.Snapshot.Node(decision.Machine.Node)
	if node == nil || !inventory.NodeReady(node) {
		return nil
	}
	return drain.PlanFor(r.Snapshot, node, r.Snapshot.PodsOfMembers(decision.Members), model.AllowancesOf(r.Request, decision.Action)).Evict
}

// returnDependsOnDrain reports whether a member would stay down until the node's drain ends. That is so if the member
// loses its disk before the drain, and its next machine becomes available only after the drain.
func (r *rehearsal) returnDependsOnDrain(node model.NodeDecision) bool {
	machineComesFirst := node.GetsNewMachine && r.Request.Strategy == upgrade.StrategyEager
	return len(node.MembersWith(upgrade.FateMove, upgrade.FateRebuild)) > 0 && !machineComesFirst
}
