package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// ClusterBlockers returns why a cluster is not fit to lose a member, or nothing.
func ClusterBlockers(s observed.Snapshot, found *observed.DiscoveredCluster) []upgrade.Blocker {
	if found.Err != nil {
		return append([]upgrade.Blocker{observed.UnreachableBlocker(found.Ref, found.Err)}, StrandedMemberBlockers(s, found)...)
	}
	var blockers []upgrade.Blocker
	if problems := slices.Concat(found.State.Unhealthy, PodProblems(s, found), memberProblems(found)); len(problems) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonUnhealthy, Subject: found.Ref.String(),
			Message: "the cluster is not healthy: " + strings.Join(problems, "; "),
			Fix:     "Bring every member up and let its replicas catch up." + restartAdvice(s, found) + ghostAdvice(found.State),
		})
	}
	blockers = slices.Concat(blockers, StrandedMemberBlockers(s, found), unschedulableMembers(s, found))
	for _, broker := range found.State.Brokers {
		if broker.InMaintenance && !found.ExpectsBrokerDown(broker.ID) {
			blockers = append(blockers, maintenanceSlot(found.Ref, broker))
		}
	}
	return blockers
}

// restartAdvice is for a broker that was unregistered while it ran. Unless removal is permanent, a restart registers it again.
func restartAdvice(s observed.Snapshot, found *observed.DiscoveredCluster) string {
	if found.State.Rules().DecommissionRemovesBroker() {
		return ""
	}
	for _, name := range found.Pods {
		if pod := s.Pod(found.Ref.Namespace, name); !found.ExpectsPodDown(name) && inventory.PodReady(pod) && !found.State.IsLiveIn(name) {
			return fmt.Sprintf(" If %s runs and stays out of the cluster, restart it with `kubectl -n %s delete pod %[1]s`.", name, pod.Namespace)
		}
	}
	return ""
}

func PodProblems(s observed.Snapshot, found *observed.DiscoveredCluster) []string {
	var problems []string
	for _, name := range found.Pods {
		if found.ExpectsPodDown(name) {
			continue
		}
		pod := s.Pod(found.Ref.Namespace, name)
		switch {
		case !inventory.PodReady(pod):
			problems = append(problems, fmt.Sprintf("pod %s is not Ready%s", name, inventory.WhyNotRunning(pod)))
		case !found.State.IsLiveIn(name) && found.IsBroker(name):
			problems = append(problems, fmt.Sprintf("pod %s is not a live member", name))
		}
		for _, claimName := range inventory.PVCNames(pod) {
			if pvc := s.PVC(found.Ref.Namespace, claimName); pvc != nil && pvc.DeletionTimestamp != nil {
				problems = append(problems, fmt.Sprintf("claim %s is being deleted, and goes when pod %s next stops", claimName, name))
			}
		}
	}
	return problems
}

func memberProblems(f *observed.DiscoveredCluster) []string {
	var problems []string
	for _, broker := range f.State.Brokers {
		if broker.Leaving && !f.ExpectsBrokerDown(broker.ID) {
			problems = append(problems, fmt.Sprintf("broker %d is being decommissioned", broker.ID))
		}
	}
	for _, voter := range f.State.Voters {
		if !voter.CaughtUp && !f.ExpectsPodDown(voter.Pod) {
			problems = append(problems, voter.String()+" is down or behind")
		}
	}
	return problems
}

func maintenanceSlot(cluster model.ClusterRef, holder observed.Broker) upgrade.Blocker {
	who, fix := fmt.Sprintf("broker %d", holder.ID), "Decant did not put it there. If its pod has restarted, the chart's hook has, and has failed to take it out. "+
		"Unless somebody is working on that broker, run `"+holder.EndMaintenanceCommand+"`."
	if holder.Pod != "" {
		who += " at the address of " + holder.Pod
	}
	if !holder.Alive {
		who, fix = who+", which is down,", fmt.Sprintf("Bring it back and take it out of maintenance, or decommission broker %d if it is gone for good.", holder.ID)
	}
	return upgrade.Blocker{
		Reason: upgrade.ReasonMaintenance, Subject: cluster.String(),
		Message: who + " is in maintenance mode, and only one broker can be", Fix: fix,
	}
}

// ghostAdvice is to follow the fix for an unhealthy cluster.
func ghostAdvice(c observed.Cluster) string {
	if !slices.ContainsFunc(c.SuspectedGhosts(), c.IsAddressTaken) {
		return ""
	}
	return " A member whose address another one has may be a ghost: `decant ghosts` tells, and `decant ghosts --remove` removes it."
}
