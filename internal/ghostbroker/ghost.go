// Package ghostbroker finds ghost brokers and decides whether they may be removed. A ghost broker is an id that a
// cluster still lists, although that broker's pod has lost its disk and rejoined under a new id. The broker with the
// new id is the ghost's successor.
//
// The package's functions read an observed.Snapshot and call no API. The workflows and activities carry out the
// removal.
package ghostbroker

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// Find lists a cluster's suspected ghost brokers. For each, it says whether the broker is proven to be a ghost, and
// what blocks its removal. Every running pod must already have been asked for its identity. CopyBlockers checks a
// ghost's partitions separately.
func Find(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []upgrade.Ghost {
	ghosts := []upgrade.Ghost{}
	for _, suspect := range cluster.State.SuspectedGhosts() {
		if suspect.Alive && cluster.AnswersAs(suspect.Pod, suspect.ID) {
			continue
		}
		ghost := upgrade.Ghost{Cluster: cluster.Ref.String(), ID: suspect.ID, Pod: suspect.Pod, Leaving: suspect.Leaving}
		ghost.Volumes = formerVolumes(snapshot.Objects, cluster.Ref.Namespace, suspect.Pod)
		ghost.Replicas, _ = cluster.State.Load(suspect.ID)
		if successor, err := successorOf(snapshot, cluster, suspect); err != nil {
			ghost.Why = err.Error()
		} else {
			ghost.Successor = &successor
			ghost.Why = fmt.Sprintf("pod %s has its address and answers as broker %d, which cluster %s lists there as live",
				suspect.Pod, successor, cluster.State.ID)
		}
		ghosts = append(ghosts, ghost)
	}
	clusterBlockers := otherBrokerDownBlockers(snapshot, cluster, ghosts)
	for i, ghost := range ghosts {
		if ghost.Proven() {
			ghosts[i].Blockers = slices.Concat(clusterBlockers, removalBlockers(cluster.State, ghost))
		}
	}
	return ghosts
}

// successorOf returns the id of the live broker that now runs at a suspected ghost's address. If Decant cannot prove
// that there is such a successor, the error says why.
func successorOf(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, suspect observed.Broker) (int32, error) {
	if pod, answers := lists.Find(cluster.Pods, func(pod string) bool { return cluster.AnswersAs(pod, suspect.ID) }); answers {
		return 0, fmt.Errorf("pod %s still answers as this broker", pod)
	}
	switch {
	case suspect.Host == "":
		return 0, errors.New("the cluster does not say at which address this broker ran")
	case net.ParseIP(suspect.Host) != nil:
		return 0, fmt.Errorf("this broker ran at %s, and an IP address does not identify a pod", suspect.Host)
	case suspect.Pod == "":
		return 0, fmt.Errorf("no pod has this broker's address, %s", suspect.Host)
	}
	live, err := liveBrokerIn(snapshot, cluster, suspect.Pod)
	switch {
	case err != nil:
		return 0, err
	case !observed.SameHost(live.Host, suspect.Host):
		return 0, fmt.Errorf("this broker ran at %s, but the broker in pod %s is at %s", suspect.Host, suspect.Pod, live.Host)
	case suspect.Alive:
		return 0, errors.New("the cluster still lists this broker as live, so its old process may be running somewhere")
	}
	return live.ID, nil
}

// liveBrokerIn returns the live broker in the named pod. It fails unless the pod and the cluster agree on which broker
// that is.
func liveBrokerIn(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, name string) (observed.Broker, error) {
	answer, asked := cluster.Identities[name]
	pod := snapshot.Pod(cluster.Ref.Namespace, name)
	switch {
	case !asked || pod == nil:
		return observed.Broker{}, fmt.Errorf("pod %s is not running, or its node is down", name)
	case pod.DeletionTimestamp != nil:
		return observed.Broker{}, fmt.Errorf("pod %s is stopping", name)
	case answer.Err != nil:
		return observed.Broker{}, fmt.Errorf("pod %s does not report its broker id (%w)", name, answer.Err)
	case answer.Identity.ClusterID != cluster.State.ID:
		return observed.Broker{}, fmt.Errorf("pod %s belongs to cluster %s, not to %s", name, answer.Identity.ClusterID, cluster.State.ID)
	}
	broker, _ := cluster.State.Broker(answer.Identity.BrokerID)
	if !broker.Alive || broker.Pod != name {
		return observed.Broker{}, fmt.Errorf("pod %s answers as broker %d, which the cluster does not list there as live", name, answer.Identity.BrokerID)
	}
	return broker, nil
}

// otherBrokerDownBlockers blocks the removal of every ghost while some broker is down and is not a proven ghost. It
// also blocks while a pod is missing, or its broker id is unconfirmed. That broker or that pod could still have a
// ghost's disk.
func otherBrokerDownBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, ghosts []upgrade.Ghost) []upgrade.Blocker {
	var problems []string
	for _, ghost := range ghosts {
		// Skip a fenced broker that is missing from State.Brokers. Such a broker has no replicas, so nothing depends on
		// it.
		if broker, listed := cluster.State.Broker(ghost.ID); listed && !broker.Alive && !ghost.Proven() {
			problems = append(problems, fmt.Sprintf("broker %d is down", ghost.ID))
		}
	}
	for _, pod := range cluster.Pods {
		if _, err := liveBrokerIn(snapshot, cluster, pod); err != nil {
			problems = append(problems, err.Error())
		}
	}
	for _, set := range observed.StatefulSetsOf(snapshot.Objects, cluster) {
		pods := lists.Filter(observed.PodsOf(snapshot.Objects, cluster), func(pod *corev1.Pod) bool { return snapshot.StatefulSetOf(pod) == set })
		if len(pods) < int(*set.Spec.Replicas) {
			problems = append(problems, fmt.Sprintf("StatefulSet %s has %d of its %d pods", set.Name, len(pods), *set.Spec.Replicas))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonBrokersDown, Subject: cluster.Ref.String(),
		Message: "no ghost is removed while another broker is down or unidentified: " + strings.Join(problems, "; "),
		Fix:     "Get every other broker running and answering.",
	}}
}

// Name returns the name by which blockers and the status refer to a ghost.
func Name(ghost upgrade.Ghost) string {
	return fmt.Sprintf("broker %d of %s", ghost.ID, ghost.Cluster)
}

// Evacuation returns the evacuation that moves a proven ghost's replicas to its successor. A cluster that chooses where
// replicas go, as Redpanda does, ignores the target.
func Evacuation(ghost upgrade.Ghost) model.Evacuation {
	return model.Evacuation{Leaving: []int32{ghost.ID}, Targets: map[int32]int32{ghost.ID: *ghost.Successor}}
}

// removalBlockers returns blockers unless a proven ghost's replicas have somewhere to go, and the metadata quorum
// allows the ghost's removal.
func removalBlockers(state observed.Cluster, ghost upgrade.Ghost) []upgrade.Blocker {
	_, unmovable := placement.PlanEvacuation(state, Evacuation(ghost), 0)
	// A lack of suitable racks or of free disk space is not a blocker, because the ghost's partitions already lack a
	// replica and need the move. If racks or disk space stall the move, Decant reports that during the move.
	blockers := placement.UnmovableTopics{TooFewBrokers: unmovable.TooFewBrokers}.
		Blockers(Name(ghost), "Add a broker, or lower the replication factor of these topics.")
	if !state.LacksDiskReports() {
		blockers = append(blockers, unmovable.FromClusterLimits().Blockers(Name(ghost), "")...)
	}
	if slices.ContainsFunc(state.Voters, func(v model.Voter) bool { return v.ID == ghost.ID }) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonVoter, Subject: Name(ghost), Message: "this broker is still a voter in the metadata quorum",
			Fix: "Remove the broker from the quorum first, or give its pod the old id again.",
		})
	}
	voting := state.Rules().VotingBrokers(state.Brokers)
	down := lists.Filter(voting, func(b observed.Broker) bool { return !b.Alive })
	if len(voting) > 0 && 2*len(down) >= len(voting) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOutage, Subject: ghost.Cluster,
			Message: fmt.Sprintf("the metadata quorum has lost its majority: %d of its %d members are down", len(down), len(voting)),
			Fix:     recoverFix(ghost, "recover the cluster with its own tools"),
		})
	}
	return blockers
}

// CopyBlockers returns blockers unless a proven ghost's partitions have copies on other brokers. One in-sync copy is
// enough, unlike in the check before a rebuild, because moving the ghost's replica is what repairs the partition. The
// exception is a system that can move a partition only while a majority of its replicas is in sync.
func CopyBlockers(state observed.Cluster, ghost upgrade.Ghost, copies observed.Copies) []upgrade.Blocker {
	var onlyCopy, withoutMajority []string
	for _, partition := range copies.Partitions {
		switch {
		case len(partition.InSync) == 0:
			onlyCopy = append(onlyCopy, partition.String())
		case !state.Rules().RecoversDuringOutage() && len(partition.InSync) < partition.Needed:
			withoutMajority = append(withoutMajority, partition.String())
		}
	}
	var blockers []upgrade.Blocker
	add := func(reason upgrade.Reason, message, fix string) {
		blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: Name(ghost), Message: message, Fix: fix})
	}
	if !copies.BrokerDown {
		add(upgrade.ReasonIdentity, "some brokers do not show this broker as down, so its old process may be running somewhere",
			"Find that process and stop it.")
	}
	if len(onlyCopy) > 0 {
		add(upgrade.ReasonOnlyCopy, "this broker had the only copy known to be in sync of "+wording.Enumerate(onlyCopy),
			recoverFix(ghost, "the data is lost: delete the topics"))
	}
	if len(withoutMajority) > 0 {
		add(upgrade.ReasonOutage, "no majority of replicas is known to be in sync for "+wording.Enumerate(withoutMajority),
			recoverFix(ghost, "recover the partitions with the cluster's own tools, or delete the topics"))
	}
	return blockers
}

// recoverFix returns the fix for a blocker that only the ghost's old disk can clear. The argument ifDiskIsLost says
// what to do if that disk no longer exists.
func recoverFix(ghost upgrade.Ghost, ifDiskIsLost string) string {
	disk := "its old disk"
	if len(ghost.Volumes) > 0 {
		disk += ", which may be volume " + wording.Enumerate(ghost.Volumes)
	}
	return fmt.Sprintf("Start broker %d again on %s. If that disk is permanently lost, %s.", ghost.ID, disk, ifDiskIsLost)
}

// formerVolumes names the volumes that were bound to earlier PVCs with the same names as the pod's PVCs.
func formerVolumes(objects inventory.Objects, namespace, name string) []string {
	pod := objects.Pod(namespace, name)
	if pod == nil {
		return nil
	}
	var names []string
	for _, volume := range objects.Volumes {
		ref := volume.Spec.ClaimRef
		if ref == nil || ref.Namespace != namespace || !slices.Contains(inventory.PVCNames(pod), ref.Name) {
			continue
		}
		if pvc := objects.PVC(namespace, ref.Name); ref.UID != "" && (pvc == nil || pvc.UID != ref.UID) {
			names = append(names, volume.Name)
		}
	}
	return names
}

// Choose picks the ghost brokers to remove: the ghosts with the given ids or, if there are no ids, all proven ghosts.
// The notes explain which brokers stay. It returns an upgrade.InputError if a given id is not a proven ghost.
func Choose(cluster *observed.DiscoveredCluster, ghosts []upgrade.Ghost, ids []int32) (chosen []upgrade.Ghost, notes []string, err error) {
	for _, id := range ids {
		switch ghost, suspected := lists.Find(ghosts, func(ghost upgrade.Ghost) bool { return ghost.ID == id }); {
		case !suspected:
			return nil, nil, upgrade.BadInput("broker %d is not a ghost: cluster %s lists it as live, or does not list it", id, cluster.Ref)
		case !ghost.Proven():
			return nil, nil, upgrade.BadInput("%s is not proven to be a ghost: %s", Name(ghost), ghost.Why)
		}
	}
	for _, ghost := range ghosts {
		switch {
		case !ghost.Proven():
			notes = append(notes, fmt.Sprintf("Broker %d stays, because it is not proven to be a ghost: %s.", ghost.ID, ghost.Why))
		case len(ids) == 0 || slices.Contains(ids, ghost.ID):
			chosen = append(chosen, ghost)
		}
	}
	if cluster.State.WhyFencedUnknown != "" {
		notes = append(notes, cluster.State.WhyFencedUnknown+".")
	}
	return chosen, notes, nil
}

// ListUnproven lists, as unproven ghosts, the brokers that were down when the cluster was last read. Use it instead of
// Find if a later read has failed with err.
func ListUnproven(cluster *observed.DiscoveredCluster, err error) []upgrade.Ghost {
	var ghosts []upgrade.Ghost
	why := observed.UnreachableBlocker(cluster.Ref, err).Message
	for _, suspect := range cluster.State.SuspectedGhosts() {
		if replicas, _ := cluster.State.Load(suspect.ID); !suspect.Alive {
			ghosts = append(ghosts, upgrade.Ghost{Cluster: cluster.Ref.String(), ID: suspect.ID, Pod: suspect.Pod, Replicas: replicas, Why: why})
		}
	}
	return ghosts
}

// UnprovenBlocker is the blocker for a broker that is no longer proven to be a ghost, although its removal has begun.
func UnprovenBlocker(ghost upgrade.Ghost, why string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonIdentity, Subject: Name(ghost), Message: "this broker is no longer proven to be a ghost: " + why,
		Fix: "Get the pod at the broker's address running and answering, or abort.",
	}
}
