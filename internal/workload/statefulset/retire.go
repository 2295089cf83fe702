package statefulset

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Retirement lists the StatefulSets that retire: their brokers move their replicas to the brokers of another
// StatefulSet, and are removed permanently.
type Retirement struct {
	Sets     []string
	Blockers []upgrade.Blocker
	Notes    []string
}

// DecideRetirement decides which StatefulSets retire. Call it only once per upgrade. The decision depends on the
// receiving brokers being nearly empty, so it would change once they have received replicas.
func DecideRetirement(s observed.Snapshot, request upgrade.Request) Retirement {
	var r Retirement
	if _, surges := request.Surge.Count(); surges || request.Retire == upgrade.False || request.Disk != upgrade.DiskMove {
		return r
	}
	for _, cluster := range s.Clusters {
		for _, set := range observed.StatefulSetsOf(s.Objects, cluster) {
			old, targets := oldAndTargetBrokers(s, cluster, set)
			if len(old) == 0 || len(targets) == 0 {
				continue
			}
			obstacle := whyNotRetire(s, cluster, set, old)
			if obstacle == "" && request.Retire == upgrade.Auto && !hasEmptyTargets(cluster.State, old, targets) {
				obstacle = "the brokers of the other StatefulSet are too few, or already have data, so they may be a permanent second pool; " +
					"set retire to true if they are meant to take over"
			}
			switch {
			case obstacle == "":
				r.Sets = append(r.Sets, inventory.NameOf(set))
				r.Blockers = append(r.Blockers, checkScaling(s.Objects, request, set, cluster.State.Rules())...)
				r.Notes = append(r.Notes, fmt.Sprintf("StatefulSet %s is scaled down to %d permanently. "+
					"Change its replicas wherever they are declared.", inventory.NameOf(set), int(*set.Spec.Replicas)-len(old)))
			case request.Retire == upgrade.True:
				r.Blockers = append(r.Blockers, upgrade.Blocker{Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(set),
					Message: "its brokers cannot retire: " + obstacle, Fix: "Fix that, or set retire to false."})
			default:
				r.Notes = append(r.Notes, fmt.Sprintf("The brokers of %s will restart on new disks instead of retiring: %s.", inventory.NameOf(set), obstacle))
			}
		}
	}
	if request.Retire == upgrade.True && len(r.Sets)+len(r.Blockers) == 0 {
		r.Blockers = append(r.Blockers, upgrade.Blocker{
			Reason: upgrade.ReasonLayout, Subject: request.Targets(),
			Message: "no broker on these nodes can retire, because its cluster has no second StatefulSet on other nodes",
			Fix:     "Start a second StatefulSet of brokers in the same cluster, or set retire to auto.",
		})
	}
	return r
}

// oldAndTargetBrokers returns two lists. old are the StatefulSet's brokers on the nodes to upgrade. targets are the
// brokers that could take their replicas: they belong to the cluster's other StatefulSets, and are not on the nodes to
// upgrade.
func oldAndTargetBrokers(s observed.Snapshot, cluster *observed.DiscoveredCluster, set *appsv1.StatefulSet) (old, targets []observed.Broker) {
	for _, broker := range cluster.State.Brokers {
		pod := s.Pod(cluster.Ref.Namespace, broker.Pod)
		switch own := s.StatefulSetOf(pod); {
		case own == set && s.Unfinished.Has(pod.Spec.NodeName):
			old = append(old, broker)
		case own != nil && own != set && !s.Unfinished.Has(pod.Spec.NodeName):
			targets = append(targets, broker)
		}
	}
	return old, targets
}

// whyNotRetire says why the old brokers cannot retire. It returns "" if they can.
func whyNotRetire(s observed.Snapshot, cluster *observed.DiscoveredCluster, set *appsv1.StatefulSet, old []observed.Broker) string {
	for _, broker := range old {
		pod := s.Pod(set.Namespace, broker.Pod)
		member, _ := membership.Record(s, cluster, pod)
		isElsewhere := func(b observed.Broker) bool { return s.Pod(set.Namespace, b.Pod).Spec.NodeName != pod.Spec.NodeName }
		switch {
		case member.Voter != nil:
			return broker.Pod + " is also a KRaft controller"
		case member.Storage == model.StorageNetwork:
			return broker.Pod + " has a network disk, which is always kept"
		case int(*set.Spec.Replicas-inventory.PositionOf(set, broker.Pod)) > len(old):
			return "a StatefulSet shrinks only from its end, and its last pods are not all on these nodes"
		case len(slices.DeleteFunc(slices.Clone(old), isElsewhere)) > 1:
			return "several of its brokers share node " + pod.Spec.NodeName
		}
	}
	return ""
}

// hasEmptyTargets reports whether each old broker has its own nearly empty target broker in the same rack. It is false
// if the old brokers are empty too, because empty targets then do not show that the other StatefulSet is meant to take
// over.
func hasEmptyTargets(cluster observed.Cluster, old, targets []observed.Broker) bool {
	const factor = 10 // a nearly empty target has at most a tenth of the old broker's replicas and bytes
	counts, bytes, unmatched := cluster.ReplicaCounts(), map[int32]int64{}, slices.Clone(targets)
	for _, partition := range cluster.Partitions {
		for _, id := range partition.Replicas {
			bytes[id] += partition.Bytes
		}
	}
	for _, broker := range old {
		i := slices.IndexFunc(unmatched, func(b observed.Broker) bool {
			return b.Rack == broker.Rack && factor*counts[b.ID] <= counts[broker.ID] && factor*bytes[b.ID] <= bytes[broker.ID]
		})
		if i < 0 {
			return false
		}
		unmatched = slices.Delete(unmatched, i, i+1)
	}
	return slices.ContainsFunc(old, func(b observed.Broker) bool { return counts[b.ID] > 0 })
}
