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

// newPod is a pod that the work relies on being created: a member's next one, a successor's or a surge broker's.
type newPod struct {
	// NextPod is as admission has left it, once that has been asked.
	scheduling.NextPod
	// subject is its namespace/name, and role says what it is for.
	subject, role string
	// member is the one whose place it takes, or else one that it is like. It is added beside that member if adds is above zero.
	member model.Member
	adds   int
	// node is the decision on the member's node, and getsMachine is true if a provider has yet to add a machine for it.
	node        model.NodeDecision
	getsMachine bool
}

func (r *rehearsal) listNewPods() (pods []*newPod) {
	for _, node := range r.Nodes {
		getsMachine := node.GetsNewMachine && (r.Request.Strategy == upgrade.StrategyLazy || !r.MachinesAdded)
		for _, member := range node.Members {
			pod := &newPod{subject: member.String(), role: "the next pod of this member", member: member, node: node, getsMachine: getsMachine}
			var known bool
			switch {
			case !member.IsScaledDown():
				pod.NextPod, known = scheduling.ReplacementPod(r.Snapshot.Objects, member)
			case member.DiskAction == upgrade.FateReplace && !r.MachinesAdded:
				pod.role, pod.adds = "the broker that takes over from this one", 1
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
				NextPod: next, subject: surge.Cluster.Namespace + "/" + surge.Pods[0], role: "this surge broker", adds: surge.Brokers,
				member: model.Member{Cluster: surge.Cluster, Pod: surge.ModelPod}, node: r.Nodes[i], getsMachine: surge.Machines > 0,
			})
		}
	}
	return pods
}

// evictedFrom leaves out a node that is down, where a drain is not what the members wait for.
func (r *rehearsal) evictedFrom(decision model.NodeDecision) []*corev1.Pod {
	node := r.Snapshot.Node(decision.Machine.Node)
	if node == nil || !inventory.NodeReady(node) {
		return nil
	}
	return drain.PlanFor(r.Snapshot, node, r.Snapshot.PodsOfMembers(decision.Members), model.AllowancesOf(r.Request, decision.Action)).Evict
}

// returnDependsOnDrain reports whether a member loses its disk before the drain, and then needs the machine that only the drain frees or lets come.
func (r *rehearsal) returnDependsOnDrain(node model.NodeDecision) bool {
	machineComesFirst := node.GetsNewMachine && r.Request.Strategy == upgrade.StrategyEager
	return len(node.MembersWith(upgrade.FateMove, upgrade.FateRebuild)) > 0 && !machineComesFirst
}
