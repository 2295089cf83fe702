package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// SurgeRemoval says which surge brokers can be removed once the upgrade no longer needs them.
type SurgeRemoval struct {
	// Members are the brokers that can be removed together. KeepReason says why the other surge brokers must stay.
	Members    []model.Member
	KeepReason string
	// WaitingFor or HealthBlockers is set if it is too early to decide. The caller should poll again.
	WaitingFor     string
	HealthBlockers []upgrade.Blocker
}

// DecideSurgeRemoval decides which of a workload's surge brokers can be removed. If an earlier removal was interrupted
// and left a broker's PVCs behind, only that broker is considered. With waitForJoin, a broker that is still starting is
// given time to join the cluster, so that it can be decommissioned properly.
func DecideSurgeRemoval(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, surplus workload.Surplus, waitForJoin bool) SurgeRemoval {
	hasPVCs := func(pod string) bool { return len(snapshot.PVCsCreatedFor(surplus.Workload, pod)) > 0 }
	if pod, found := lists.Find(surplus.Removed, hasPVCs); found {
		switch {
		case cluster.State.AllBrokersAliveInOtherPods(pod):
			return decideRemovalOfPods(snapshot, cluster, surplus.Workload, []string{pod}, false)
		case waitForJoin:
			return SurgeRemoval{WaitingFor: "every broker to run, which shows that the disk of " + pod + " is not needed"}
		}
		// The broker that is down may be this one, with a replica that it got as it stopped. The proof for its disk
		// then fails, and the workflow brings the broker back.
		return SurgeRemoval{Members: []model.Member{surgeMember(snapshot, cluster, surplus.Workload, pod)}}
	}
	removal := decideRemovalOfPods(snapshot, cluster, surplus.Workload, surplus.Pods, waitForJoin)
	if surplus.OneAtATime && len(removal.Members) > 0 {
		// A broker that never joined is removed first, because it keeps the cluster from being healthy.
		first := max(0, slices.IndexFunc(removal.Members, func(m model.Member) bool { return m.IDUnknown }))
		removal.Members = removal.Members[first : first+1]
	}
	return removal
}

// RemovedButRegistered returns the ids of the empty, fenced brokers whose pods and PVCs the upgrade has removed.
func RemovedButRegistered(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, surplus workload.Surplus) (ids []int32) {
	for _, pod := range surplus.Removed {
		if len(snapshot.PVCsCreatedFor(surplus.Workload, pod)) == 0 {
			ids = append(ids, cluster.State.EmptyFencedBrokersAt(model.Member{Cluster: cluster.Ref, Pod: pod})...)
		}
	}
	return ids
}

// surgeMember records the surge broker in a pod that may be missing. A quota, or an earlier pod that is not Ready, may
// keep the pod from ever being created.
func surgeMember(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, owner inventory.Workload, name string) model.Member {
	pod := cmp.Or(snapshot.Pod(owner.Namespace(), name), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace(), Name: name}})
	member := membership.RecordUnplanned(snapshot, cluster, owner, pod)
	member.DiskAction = upgrade.FateRetire
	return member
}

// decideRemovalOfPods checks the brokers in the named pods, in order. The brokers before the first one that must stay
// can be removed.
func decideRemovalOfPods(
	snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, owner inventory.Workload, pods []string, waitForJoin bool,
) SurgeRemoval {
	var members []model.Member
	for _, name := range pods {
		if snapshot.Pod(owner.Namespace(), name) == nil && waitForJoin {
			return SurgeRemoval{WaitingFor: fmt.Sprintf("pod %s to be created", name)}
		}
		member := surgeMember(snapshot, cluster, owner, name)
		isStarting := waitForJoin && member.Node != ""
		if member.IDUnknown && (isStarting || !cluster.State.AllBrokersAliveInOtherPods(name)) {
			return SurgeRemoval{WaitingFor: fmt.Sprintf("pod %s to join the cluster", name)}
		}
		members = append(members, member)
		if member.IDUnknown {
			cluster.ExpectedDown = append(cluster.ExpectedDown, member.AsWaveMember())
		}
	}
	if problems := cluster.State.Unhealthy; len(cluster.ExpectedDown) > 0 && len(problems) > 0 {
		return SurgeRemoval{WaitingFor: fmt.Sprintf("the cluster to be healthy (%s)", strings.Join(problems, "; "))}
	}
	var evacuation model.Evacuation
	for i, member := range members {
		if cluster.State.VoterIn(member.Pod) != nil {
			return SurgeRemoval{Members: members[:i], KeepReason: member.String() + " has become a KRaft voter"}
		}
		if member.IDUnknown {
			continue
		}
		if blockers := health.ClusterBlockers(snapshot, cluster); len(blockers) > 0 {
			return SurgeRemoval{HealthBlockers: blockers}
		}
		evacuation.Leaving = append(evacuation.Leaving, member.ID)
		switch _, unmovable := placement.PlanEvacuation(cluster.State, evacuation, snapshot.MinFreePercent); {
		case !unmovable.Any():
		case slices.ContainsFunc(cluster.State.Brokers, func(b observed.Broker) bool { return b.Disk == nil }):
			return SurgeRemoval{WaitingFor: "every broker to report its free disk"}
		case unmovable.FromClusterLimits().Any() && slices.ContainsFunc(cluster.State.Partitions, func(p observed.Partition) bool { return p.Moving }):
			return SurgeRemoval{WaitingFor: "the cluster's own moves to end, which may make room"}
		default:
			return SurgeRemoval{Members: members[:i], KeepReason: unmovable.Blockers(member.String(), "")[0].String()}
		}
	}
	return SurgeRemoval{Members: members}
}
