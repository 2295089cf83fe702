package safety

import (
	"context"
	"fmt"
	"strings"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// ProveDiskDeletable asks the cluster whether a member's disk can be deleted without losing anything. The result's
// Empty is true if the disk can be deleted, even if it still contains data. A member that is both a broker and a voter
// must pass the proofs for both roles.
func ProveDiskDeletable(ctx context.Context, cluster Cluster, member model.Member) (system.EmptyCheck, error) {
	proof, _, err := ProveNoPartitionLost(ctx, cluster, member)
	if err != nil || !proof.Empty || !member.IsVoter() {
		return proof, err
	}
	state, err := cluster.Observe(ctx)
	evidence, proven := CanLoseVoter(state, member.Pod)
	if len(state.Unhealthy) > 0 && len(state.Brokers) == 0 {
		evidence, proven = strings.Join(state.Unhealthy, "; "), false
	}
	proof.Empty, proof.Evidence = proven, strings.TrimPrefix(proof.Evidence+"; "+evidence, "; ")
	return proof, err
}

// ProveNoPartitionLost is the part of ProveDiskDeletable that concerns partitions. It returns blockers only for a
// broker that is being rebuilt. Any other broker that fails the proof gets no blocker, because its remaining replicas
// can be moved away and the proof repeated.
func ProveNoPartitionLost(ctx context.Context, cluster Cluster, member model.Member) (system.EmptyCheck, []upgrade.Blocker, error) {
	switch {
	case member.VoterOnly:
		return system.EmptyCheck{Empty: true, OutOfService: true}, nil, nil
	case member.IDUnknown:
		return proveEmptyWithoutID(ctx, cluster, member)
	case member.RebuildsBroker():
		return proveCopies(ctx, cluster, member)
	}
	proof, err := cluster.CheckEmpty(ctx, member.ID)
	return proof, nil, err
}

// proveEmptyWithoutID is the proof for a pod whose broker id is unknown. The pod counts as empty if the cluster is
// healthy, and all the cluster's brokers run in other pods.
func proveEmptyWithoutID(ctx context.Context, cluster Cluster, member model.Member) (system.EmptyCheck, []upgrade.Blocker, error) {
	state, err := cluster.Observe(ctx)
	if err == nil && len(state.Unhealthy) == 0 && state.AllBrokersAliveInOtherPods(member.Pod) {
		evidence := fmt.Sprintf("cluster %s is healthy, and all its %d members are live in other pods", state.ID, len(state.Brokers))
		return system.EmptyCheck{Empty: true, OutOfService: true, Evidence: evidence}, nil, nil
	}
	proof := system.EmptyCheck{Evidence: "the cluster is unhealthy, or has a member that may be " + member.Pod}
	if err != nil || !member.RebuildsBroker() {
		return proof, nil, err
	}
	return proof, []upgrade.Blocker{{
		Reason: upgrade.ReasonUnhealthy, Subject: member.String(), Message: "this broker is not proven empty: " + proof.Evidence,
		Fix: "Let the cluster recover. If this broker has since received replicas, request its rebuild again.",
	}}, nil
}

// proveCopies reads whether the other brokers have enough in-sync copies of all the member's partitions.
func proveCopies(ctx context.Context, cluster Cluster, member model.Member) (system.EmptyCheck, []upgrade.Blocker, error) {
	copies, err := cluster.InSyncCopies(ctx, member.ID)
	if err != nil {
		return system.EmptyCheck{}, nil, err
	}
	if blockers := CopyBlockers(copies, member.String(), member.AllowOutage); len(blockers) > 0 {
		return system.EmptyCheck{Evidence: blockers[0].Message}, blockers, nil
	}
	evidence := CopyEvidence(copies, member.ID)
	if copies.BrokerDown {
		evidence += ", and it is down"
	}
	return system.EmptyCheck{Empty: true, OutOfService: copies.BrokerDown, Evidence: evidence}, nil, nil
}

// CopyBlockers returns blockers for the partitions that would lose their only in-sync copy with a broker's disk, or
// would have too few in-sync replicas. allowOutage can waive the second kind of blocker, but never the first.
func CopyBlockers(copies observed.Copies, subject string, allowOutage []string) []upgrade.Blocker {
	var onlyCopies, tooFewReplicas []string
	for _, partition := range copies.Partitions {
		switch {
		case len(partition.InSync) == 0:
			onlyCopies = append(onlyCopies, partition.String())
		case len(partition.InSync) < partition.Needed && !allowsOutage(allowOutage, partition.Topic):
			tooFewReplicas = append(tooFewReplicas, partition.String())
		}
	}
	var blockers []upgrade.Blocker
	if len(onlyCopies) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOnlyCopy, Subject: subject,
			Message: "this broker's disk has the only copy known to be in sync of " + wording.Enumerate(onlyCopies),
			Fix: "Get the broker running and give those partitions another replica, or use disk: move. " +
				"If the disk is permanently lost, so are the partitions: delete their topics.",
		})
	}
	if len(tooFewReplicas) > 0 {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonOutage, Subject: subject,
			Message: fmt.Sprintf("without this broker's disk, %s would have too few replicas in sync to take writes", wording.Enumerate(tooFewReplicas)),
			Fix: "Let the other replicas of those partitions catch up, or add replicas. " +
				"On Kafka, you can accept the outage by naming their topics under allowOutage.",
		})
	}
	return blockers
}

// CopyEvidence describes the copies that other brokers have of a broker's partitions. The description proves that the
// broker's disk can be deleted only if CopyBlockers returns no blocker.
func CopyEvidence(copies observed.Copies, id int32) string {
	if len(copies.Partitions) == 0 {
		return fmt.Sprintf("according to %s, broker %d has no replica", copies.ReportedBy, id)
	}
	fewest := len(copies.Partitions[0].InSync)
	for _, partition := range copies.Partitions {
		fewest = min(fewest, len(partition.InSync))
	}
	return fmt.Sprintf("according to %s, each of the %d partitions on broker %d has at least %d replica(s) in sync elsewhere",
		copies.ReportedBy, len(copies.Partitions), id, fewest)
}
