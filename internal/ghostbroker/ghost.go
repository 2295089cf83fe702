package ghostbroker

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Find judges the suspects of a cluster all of whose running pods have been asked who they are.
// What a removal would do to a ghost's partitions is left to CopyBlockers.
func Find(s observed.Snapshot, found *observed.DiscoveredCluster) []upgrade.Ghost {
	ghosts := []upgrade.Ghost{}
	for _, suspect := range found.State.SuspectedGhosts() {
		if suspect.Alive && found.AnswersAs(suspect.Pod, suspect.ID) {
			continue
		}
		ghost := upgrade.Ghost{Cluster: found.Ref.String(), ID: suspect.ID, Pod: suspect.Pod, Leaving: suspect.Leaving, Volumes: formerVolumes(s.Objects, found.Ref.Namespace, suspect.Pod)}
		ghost.Replicas, _ = found.State.Load(suspect.ID)
		if successor, err := successorOf(s, found, suspect); err != nil {
			ghost.Why = err.Error()
		} else {
			ghost.Successor = &successor
			ghost.Why = fmt.Sprintf("pod %s has its address and answers as broker %d, which cluster %s lists there as live", suspect.Pod, successor, found.State.ID)
		}
		ghosts = append(ghosts, ghost)
	}
	unrest := otherBrokersDown(s, found, ghosts)
	for i, ghost := range ghosts {
		if ghost.Proven() {
			ghosts[i].Blockers = slices.Concat(unrest, ghostBlockers(found.State, ghost))
		}
	}
	return ghosts
}

// successorOf proves that a member has been replaced, or says why that is not known.
func successorOf(s observed.Snapshot, found *observed.DiscoveredCluster, suspect observed.Broker) (int32, error) {
	if i := slices.IndexFunc(found.Pods, func(pod string) bool { return found.AnswersAs(pod, suspect.ID) }); i >= 0 {
		return 0, fmt.Errorf("pod %s still answers as this broker", found.Pods[i])
	}
	switch {
	case suspect.Host == "":
		return 0, errors.New("the cluster does not say at which address it ran")
	case net.ParseIP(suspect.Host) != nil:
		return 0, fmt.Errorf("it ran at %s, and an IP address passes from pod to pod", suspect.Host)
	case suspect.Pod == "":
		return 0, fmt.Errorf("no pod has its address, %s", suspect.Host)
	}
	live, err := liveMemberIn(s, found, suspect.Pod)
	switch {
	case err != nil:
		return 0, err
	case !observed.SameHost(live.Host, suspect.Host):
		return 0, fmt.Errorf("it ran at %s, and the broker in pod %s is at %s", suspect.Host, suspect.Pod, live.Host)
	case suspect.Alive:
		return 0, errors.New("the cluster still hears from it, so its old process may run somewhere")
	}
	return live.ID, nil
}

// liveMemberIn needs the pod and the cluster to agree on who runs there.
func liveMemberIn(s observed.Snapshot, found *observed.DiscoveredCluster, name string) (observed.Broker, error) {
	answer, asked := found.Identities[name]
	pod := s.Pod(found.Ref.Namespace, name)
	switch {
	case !asked || pod == nil:
		return observed.Broker{}, fmt.Errorf("pod %s is not running, or its node is down", name)
	case pod.DeletionTimestamp != nil:
		return observed.Broker{}, fmt.Errorf("pod %s is stopping", name)
	case answer.Err != nil:
		return observed.Broker{}, fmt.Errorf("pod %s does not say who it is (%w)", name, answer.Err)
	case answer.Identity.ClusterID != found.State.ID:
		return observed.Broker{}, fmt.Errorf("pod %s belongs to cluster %s, not to %s", name, answer.Identity.ClusterID, found.State.ID)
	}
	member, _ := found.State.Broker(answer.Identity.BrokerID)
	if !member.Alive || member.Pod != name {
		return observed.Broker{}, fmt.Errorf("pod %s answers as broker %d, which the cluster does not list there as live", name, answer.Identity.BrokerID)
	}
	return member, nil
}

// otherBrokersDown stops every removal while a real broker is down, or a pod is unaccounted for: its disk could be the ghost's.
func otherBrokersDown(s observed.Snapshot, found *observed.DiscoveredCluster, ghosts []upgrade.Ghost) []upgrade.Blocker {
	var problems []string
	for _, ghost := range ghosts {
		// One that Brokers leaves out holds nothing, so nothing depends on it.
		if broker, counts := found.State.Broker(ghost.ID); counts && !broker.Alive && !ghost.Proven() {
			problems = append(problems, fmt.Sprintf("broker %d is down", ghost.ID))
		}
	}
	for _, pod := range found.Pods {
		if _, err := liveMemberIn(s, found, pod); err != nil {
			problems = append(problems, err.Error())
		}
	}
	for _, set := range observed.StatefulSetsOf(s.Objects, found) {
		pods := slices.DeleteFunc(observed.PodsOf(s.Objects, found), func(pod *corev1.Pod) bool { return s.StatefulSetOf(pod) != set })
		if len(pods) < int(*set.Spec.Replicas) {
			problems = append(problems, fmt.Sprintf("StatefulSet %s has %d of its %d pods", set.Name, len(pods), *set.Spec.Replicas))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonBrokersDown, Subject: found.Ref.String(),
		Message: "no ghost is removed while another broker is down or unknown: " + strings.Join(problems, "; "),
		Fix:     "Get every other broker running and answering.",
	}}
}

// Name is how blockers and the status refer to a ghost.
func Name(ghost upgrade.Ghost) string {
	return fmt.Sprintf("broker %d of %s", ghost.ID, ghost.Cluster)
}

// Route sends a proven ghost's replicas to its successor, where Decant is the one to place them.
func Route(ghost upgrade.Ghost) model.Route {
	return model.Route{Leaving: []int32{ghost.ID}, Targets: map[int32]int32{ghost.ID: *ghost.Successor}}
}

func ghostBlockers(c observed.Cluster, ghost upgrade.Ghost) []upgrade.Blocker {
	_, shortfall := placement.Evacuate(c, Route(ghost), 0)
	// Racks and free disk are left out, since a ghost's partitions are a replica short. The move names them if it stalls.
	blockers := placement.Shortfall{ReplicationFactor: shortfall.ReplicationFactor}.Blockers(Name(ghost), "Add a broker, or lower their replication factor.")
	if !c.LacksDiskReports() {
		blockers = append(blockers, shortfall.FromClusterLimits().Blockers(Name(ghost), "")...)
	}
	if slices.ContainsFunc(c.Voters, func(v model.Voter) bool { return v.ID == ghost.ID }) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonVoter, Subject: Name(ghost), Message: "it still has a seat in the metadata quorum",
			Fix: "Take it out of the quorum first, or give its pod the old id again.",
		})
	}
	voting := c.Rules().VotingBrokers(c.Brokers)
	down := slices.DeleteFunc(slices.Clone(voting), func(b observed.Broker) bool { return b.Alive })
	if len(voting) > 0 && 2*len(down) >= len(voting) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOutage, Subject: ghost.Cluster,
			Message: fmt.Sprintf("the metadata quorum has lost its majority: %d of its %d members are down", len(down), len(voting)),
			Fix:     recoverFix(ghost, "recover the cluster with its own tools"),
		})
	}
	return blockers
}

// CopyBlockers judges what a proven ghost's partitions have elsewhere. Unlike a rebuild it lets one that is
// short of in-sync replicas pass, since the move is what mends it, unless the move itself needs their majority.
func CopyBlockers(c observed.Cluster, ghost upgrade.Ghost, copies observed.Copies) []upgrade.Blocker {
	var sole, outvoted []string
	for _, partition := range copies.Partitions {
		switch {
		case len(partition.InSync) == 0:
			sole = append(sole, partition.String())
		case !c.Rules().RecoversDuringOutage() && len(partition.InSync) < partition.Needed:
			outvoted = append(outvoted, partition.String())
		}
	}
	var blockers []upgrade.Blocker
	add := func(reason upgrade.Reason, message, fix string) {
		blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: Name(ghost), Message: message, Fix: fix})
	}
	if !copies.BrokerDown {
		add(upgrade.ReasonIdentity, "not every broker shows it down, so its old process may run somewhere", "Find that process and stop it.")
	}
	if len(sole) > 0 {
		add(upgrade.ReasonOnlyCopy, "it had the only copy known to be in sync of "+wording.Enumerate(sole), recoverFix(ghost, "that data is lost: delete the topics"))
	}
	if len(outvoted) > 0 {
		add(upgrade.ReasonOutage, "no majority of replicas is known to be in sync for "+wording.Enumerate(outvoted), recoverFix(ghost, "recover them with the cluster's own tools, or delete the topics"))
	}
	return blockers
}

func recoverFix(ghost upgrade.Ghost, otherwise string) string {
	disk := "its old disk"
	if len(ghost.Volumes) > 0 {
		disk += ", which may be volume " + wording.Enumerate(ghost.Volumes)
	}
	return fmt.Sprintf("Start broker %d again on %s. If that is gone for good, %s.", ghost.ID, disk, otherwise)
}

// formerVolumes names the volumes that were bound to earlier claims of the same names as the pod's.
func formerVolumes(o inventory.Objects, namespace, name string) []string {
	pod := o.Pod(namespace, name)
	if pod == nil {
		return nil
	}
	var names []string
	for _, volume := range o.Volumes {
		ref := volume.Spec.ClaimRef
		if ref == nil || ref.Namespace != namespace || !slices.Contains(inventory.PVCNames(pod), ref.Name) {
			continue
		}
		if claim := o.PVC(namespace, ref.Name); ref.UID != "" && (claim == nil || claim.UID != ref.UID) {
			names = append(names, volume.Name)
		}
	}
	return names
}
