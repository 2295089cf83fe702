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
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// SurgeRemoval is the verdict on the surge brokers at the end.
type SurgeRemoval struct {
	// Members can go together, and Keep says why the others must stay.
	Members    []model.Member
	KeepReason string
	// WaitingFor says what has yet to happen before there is a verdict, and Recovering what is wrong with the cluster for now.
	WaitingFor     string
	HealthBlockers []upgrade.Blocker
}

// DecideSurgeRemoval decides which of a workload's surplus brokers can go. The PVCs that an interrupted removal has left
// go first. While patient, a broker that is starting is given time to join, so that it can leave in good order.
func DecideSurgeRemoval(s observed.Snapshot, found *observed.DiscoveredCluster, surplus workload.Surplus, patient bool) SurgeRemoval {
	for _, pod := range surplus.Removed {
		if len(s.PVCsCreatedFor(surplus.Workload, pod)) > 0 {
			return decideRemoval(s, found, surplus.Workload, []string{pod}, false)
		}
	}
	removal := decideRemoval(s, found, surplus.Workload, surplus.Pods, patient)
	if surplus.OneAtATime && len(removal.Members) > 0 {
		// One that never joined goes first, as it keeps the cluster from being healthy.
		first := max(0, slices.IndexFunc(removal.Members, func(m model.Member) bool { return m.Unregistered }))
		removal.Members = removal.Members[first : first+1]
	}
	return removal
}

func decideRemoval(s observed.Snapshot, found *observed.DiscoveredCluster, set inventory.Workload, pods []string, patient bool) SurgeRemoval {
	var members []model.Member
	for _, name := range pods {
		pod := s.Pod(set.Namespace(), name)
		if pod == nil && patient {
			return SurgeRemoval{WaitingFor: fmt.Sprintf("pod %s to be created", name)}
		}
		// A quota, or an earlier pod that is not Ready, can keep one from ever being created.
		pod = cmp.Or(pod, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace(), Name: name}})
		member := membership.RecordUnplanned(s, found, set, pod)
		member.DiskAction = upgrade.FateRetire
		starting := patient && pod.Spec.NodeName != ""
		if member.Unregistered && (starting || !found.State.AllBrokersLiveOutside(name)) {
			return SurgeRemoval{WaitingFor: fmt.Sprintf("pod %s to join the cluster", name)}
		}
		members = append(members, member)
		if member.Unregistered {
			found.ExpectedDown = append(found.ExpectedDown, member.AsWaveMember())
		}
	}
	if problems := found.State.Unhealthy; len(found.ExpectedDown) > 0 && len(problems) > 0 {
		return SurgeRemoval{WaitingFor: fmt.Sprintf("the cluster to be healthy (%s)", strings.Join(problems, "; "))}
	}
	var route model.Route
	for i, member := range members {
		if found.State.VoterIn(member.Pod) != nil {
			return SurgeRemoval{Members: members[:i], KeepReason: member.String() + " has become a KRaft voter"}
		}
		if member.Unregistered {
			continue
		}
		if blockers := health.ClusterBlockers(s, found); len(blockers) > 0 {
			return SurgeRemoval{HealthBlockers: blockers}
		}
		route.Leaving = append(route.Leaving, member.ID)
		switch _, shortfall := placement.Evacuate(found.State, route, s.MinFreePercent); {
		case !shortfall.Any():
		case slices.ContainsFunc(found.State.Brokers, func(b observed.Broker) bool { return b.Disk == nil }):
			return SurgeRemoval{WaitingFor: "every broker to report its free disk"}
		case shortfall.FromClusterLimits().Any() && slices.ContainsFunc(found.State.Partitions, func(p observed.Partition) bool { return p.Moving }):
			return SurgeRemoval{WaitingFor: "the cluster's own moves to end, which may make room"}
		default:
			return SurgeRemoval{Members: members[:i], KeepReason: shortfall.Blockers(member.String(), "")[0].String()}
		}
	}
	return SurgeRemoval{Members: members}
}
