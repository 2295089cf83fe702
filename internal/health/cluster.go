// Package health decides, from an observed.Snapshot, whether a cluster is healthy enough to lose a member, which nodes
// and brokers are down, and whether a machine is proven dead. Its functions do no I/O.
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

// ClusterBlockers returns the reasons why a cluster is not healthy enough to lose a member. The members in
// cluster.ExpectedDown do not count against its health.
func ClusterBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	if cluster.Err != nil {
		return append([]upgrade.Blocker{observed.UnreachableBlocker(cluster.Ref, cluster.Err)}, StrandedMemberBlockers(snapshot, cluster)...)
	}
	var blockers []upgrade.Blocker
	if problems := slices.Concat(cluster.State.Unhealthy, PodProblems(snapshot, cluster), brokerAndVoterProblems(cluster)); len(problems) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonUnhealthy, Subject: cluster.Ref.String(),
			Message: "the cluster is not healthy: " + strings.Join(problems, "; "),
			Fix:     "Get every broker and voter running, and let the replicas catch up." + restartAdvice(snapshot, cluster) + ghostAdvice(cluster.State),
		})
	}
	blockers = slices.Concat(blockers, StrandedMemberBlockers(snapshot, cluster), UnschedulableMemberBlockers(snapshot, cluster))
	for _, broker := range cluster.State.Brokers {
		if broker.InMaintenance && !cluster.ExpectsBrokerDown(broker.ID) {
			blockers = append(blockers, maintenanceBlocker(cluster.Ref, broker))
		}
	}
	return blockers
}

// restartAdvice returns a sentence to append to a blocker's fix if a Ready pod is not a live member of its cluster, and
// otherwise "". The pod's broker may have been unregistered while it ran, and a restart registers it again. Redpanda
// never accepts a removed broker again, so it gets no such advice.
func restartAdvice(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) string {
	if cluster.State.Rules().DecommissionRemovesBroker() {
		return ""
	}
	for _, name := range cluster.Pods {
		if pod := snapshot.Pod(cluster.Ref.Namespace, name); !cluster.ExpectsPodDown(name) && inventory.PodReady(pod) && !cluster.State.HasLiveBrokerIn(name) {
			return fmt.Sprintf(" If pod %s is running but does not rejoin the cluster, restart it with `kubectl -n %s delete pod %[1]s`.",
				name, pod.Namespace)
		}
	}
	return ""
}

// PodProblems describes the cluster's pods that are not Ready, are not live members, or mount a Terminating PVC.
func PodProblems(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []string {
	var problems []string
	for _, name := range cluster.Pods {
		if cluster.ExpectsPodDown(name) {
			continue
		}
		pod := snapshot.Pod(cluster.Ref.Namespace, name)
		switch {
		case !inventory.PodReady(pod):
			problems = append(problems, fmt.Sprintf("pod %s is not Ready%s", name, inventory.WhyNotRunning(pod)))
		case !cluster.State.HasLiveBrokerIn(name) && cluster.IsBroker(name):
			problems = append(problems, fmt.Sprintf("pod %s is not a live member", name))
		}
		for _, pvcName := range inventory.PVCNames(pod) {
			if pvc := snapshot.PVC(cluster.Ref.Namespace, pvcName); pvc != nil && pvc.DeletionTimestamp != nil {
				problems = append(problems, fmt.Sprintf("PVC %s is being deleted, and will be gone when pod %s next stops", pvcName, name))
			}
		}
	}
	return problems
}

func brokerAndVoterProblems(cluster *observed.DiscoveredCluster) []string {
	var problems []string
	for _, broker := range cluster.State.Brokers {
		if broker.Leaving && !cluster.ExpectsBrokerDown(broker.ID) {
			problems = append(problems, fmt.Sprintf("broker %d is being decommissioned", broker.ID))
		}
	}
	for _, voter := range cluster.State.Voters {
		if !voter.CaughtUp && !cluster.ExpectsPodDown(voter.Pod) {
			problems = append(problems, voter.String()+" is down or behind")
		}
	}
	return problems
}

func maintenanceBlocker(cluster model.ClusterRef, broker observed.Broker) upgrade.Blocker {
	description := fmt.Sprintf("broker %d", broker.ID)
	fix := "Decant did not put this broker in maintenance mode. If its pod has restarted, the Helm chart's hook did, and failed to end the mode. " +
		"Unless somebody is working on the broker, run `" + broker.EndMaintenanceCommand + "`."
	if broker.Pod != "" {
		description += " at the address of " + broker.Pod
	}
	if !broker.Alive {
		description += ", which is down,"
		fix = fmt.Sprintf("Bring the broker back and end its maintenance mode, or decommission broker %d if it is permanently gone.", broker.ID)
	}
	return upgrade.Blocker{
		Reason: upgrade.ReasonMaintenance, Subject: cluster.String(),
		Message: description + " is in maintenance mode, and only one broker at a time can be in that mode", Fix: fix,
	}
}

// ghostAdvice returns a sentence to append to a blocker's fix if two brokers share an address, and otherwise "".
func ghostAdvice(state observed.Cluster) string {
	if !slices.ContainsFunc(state.SuspectedGhosts(), state.IsAddressTaken) {
		return ""
	}
	return " Two brokers share an address, so one may be a ghost broker. Check with `decant ghosts`, and remove it with `decant ghosts --remove`."
}
