package safety

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// Cluster is what the checks may ask a member's cluster. No answer comes from a cache.
type Cluster interface {
	Observe(ctx context.Context) (observed.Cluster, error)
	CheckEmpty(ctx context.Context, broker int32) (system.EmptyCheck, error)
	Copies(ctx context.Context, broker int32) (observed.Copies, error)
	CatchUp(ctx context.Context, broker int32) (system.Readiness, error)
	// ObserveWithPods also reads the objects in the cluster's namespace, and the nodes' locks and stages.
	ObserveWithPods(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error)
}

// MemberInput is a member that is about to be decommissioned or stopped, or to lose its disk.
type MemberInput struct {
	Member  model.Member
	Cluster Cluster
	// WaveMembers are the members of the current wave, which are expected to be down.
	WaveMembers []model.WaveMember
	// Snapshot always has the Kubernetes objects, including the member's pod, PVCs and node if they exist.
	Snapshot observed.Snapshot

	// Discovered is the cluster as it was observed with the Snapshot, for MayDecommission and MayStopAndKeepDisk.
	Discovered *observed.DiscoveredCluster
	// Evacuation is for MayDecommission.
	Evacuation model.Evacuation
	// AllowOutage is for MayStopAndKeepDisk. It names the topics that the request allows to be unavailable.
	AllowOutage []string
	// RehearsalBlockers is for MayDeletePVCs. It has the blockers that the latest rehearsal found.
	RehearsalBlockers []upgrade.Blocker
	// MayRestart is for MayDeletePVCs. It is true if the member was scaled down, but its workload may start it again.
	MayRestart bool

	// Proof is set by the checks. It is the evidence that nothing is lost with the member's disk.
	Proof system.EmptyCheck
}

func clusterIsHealthy(_ context.Context, in *MemberInput) (*Objection, error) {
	return blockOn(health.ClusterBlockers(in.Snapshot, in.Discovered)...)
}

// clusterIsHealthyApartFromWave ignores the problems that follow from the wave's own brokers being down.
func clusterIsHealthyApartFromWave(_ context.Context, in *MemberInput) (*Objection, error) {
	discovered := *in.Discovered
	discovered.State.Unhealthy = problemsApartFrom(discovered.State, BrokersKeepingDisks(discovered.ExpectedDown))
	return blockOn(health.ClusterBlockers(in.Snapshot, &discovered)...)
}

// brokerIsUnchanged requires the pod to answer with the recorded broker id, from the recorded disk.
func brokerIsUnchanged(_ context.Context, in *MemberInput) (*Objection, error) {
	if in.Member.VoterOnly {
		return nil, nil
	}
	return blockOn(membership.CheckIdentity(in.Snapshot, in.Discovered, in.Member)...)
}

// replicasHaveRoom keeps a decommission from starting if it could never finish.
func replicasHaveRoom(_ context.Context, in *MemberInput) (*Objection, error) {
	_, shortfall := placement.Evacuate(in.Discovered.State, in.Evacuation, in.Snapshot.MinFreePercent)
	return blockOn(shortfall.Blockers(in.Member.String(), "Add a broker in the same rack or free some disk space, or abort and start again.")...)
}

// stopCausesNoOutage assumes that the whole wave is down at once, so that the nodes may then stop in any order.
func stopCausesNoOutage(_ context.Context, in *MemberInput) (*Objection, error) {
	stopping := in.Discovered.ExpectedDown
	if !in.Discovered.ExpectsPodDown(in.Member.Pod) {
		stopping = append(slices.Clone(stopping), in.Member.AsWaveMember())
	}
	return blockOn(OutageBlockers(in.Discovered.State, stopping, in.Member.String(), in.AllowOutage)...)
}

// otherBrokersAreInSync asks each broker directly if the cluster does not report that broker's lag. Such a cluster may
// have cached its health report before the broker restarted, but the broker's own answer is always current.
func otherBrokersAreInSync(ctx context.Context, in *MemberInput) (*Objection, error) {
	if in.Member.VoterOnly {
		return nil, nil
	}
	state := in.Discovered.State
	for _, id := range state.Rules().BrokersOfUnknownLag(state.LiveBrokerIDs()) {
		if id == in.Member.ID {
			continue
		}
		if readiness, err := in.Cluster.CatchUp(ctx, id); err != nil || readiness.Pending != "" {
			return &Objection{Pending: readiness.Pending}, err
		}
	}
	return nil, nil
}

// dataIsElsewhere requires that no data exists only on the member. An emptied broker that has replicas again is
// refused, because it can be emptied again. A broker that is being rebuilt is never empty, so the check waits until the
// other brokers have enough copies.
func dataIsElsewhere(ctx context.Context, in *MemberInput) (*Objection, error) {
	if in.Member.DiskAction == upgrade.FateKeep {
		return nil, nil
	}
	proof, blockers, err := ProveNoPartitionLost(ctx, in.Cluster, in.Member)
	in.Proof = proof
	if err != nil || len(blockers) > 0 {
		return &Objection{Blockers: blockers}, err
	}
	return refuseIf(!proof.Empty, proof.Evidence)
}

func quorumCanLoseVoter(ctx context.Context, in *MemberInput) (_ *Objection, err error) {
	if in.Member.DiskAction == upgrade.FateKeep || !in.Member.IsVoter() {
		return nil, nil
	}
	if in.Proof, err = ProveDiskDeletable(ctx, in.Cluster, in.Member); err != nil || in.Proof.Empty {
		return nil, err
	}
	return blockOn(VoterNeededBlocker(in.Member, in.Proof.Evidence))
}

// noOtherBrokerIsDown objects if a broker is down that this upgrade has not stopped. Several failures at once suggest a
// fault in the network or in Kubernetes, during which no proof can be trusted.
func noOtherBrokerIsDown(ctx context.Context, in *MemberInput) (*Objection, error) {
	blockers, err := OtherBrokersDown(ctx, in.Cluster, in.Member, in.WaveMembers)
	if err != nil {
		return nil, err
	}
	return blockOn(blockers...)
}

// OtherBrokersDown returns blockers if a broker is down on a node other than the member's.
func OtherBrokersDown(ctx context.Context, cluster Cluster, member model.Member, wave []model.WaveMember) ([]upgrade.Blocker, error) {
	snapshot, discovered, err := cluster.ObserveWithPods(ctx)
	if err != nil {
		return nil, err
	}
	discovered.ExpectDownWith(member, wave)
	return health.OtherBrokerDownBlockers(snapshot, discovered, member.Node), nil
}

// noOtherBrokerIsDownAtDeletion is like noOtherBrokerIsDown, but refuses instead of waiting if the member is being
// rebuilt. That member still has data which the cluster may now need, so it must run again.
func noOtherBrokerIsDownAtDeletion(ctx context.Context, in *MemberInput) (*Objection, error) {
	objection, err := noOtherBrokerIsDown(ctx, in)
	if objection != nil && in.Member.DiskAction == upgrade.FateRebuild {
		objection = &Objection{Refusal: "another broker is down", MayBeElection: true}
	}
	return objection, err
}

func diskIsUnchanged(_ context.Context, in *MemberInput) (*Objection, error) {
	hasChanged := len(in.Snapshot.UndeletedPVCs(in.Member)) < len(in.Member.PVCs)
	return refuseIf(hasChanged, "pod "+in.Member.Pod+" is on a different disk from the one that Decant inspected")
}

// nodeIsUp objects to scaling down a pod whose node is down, because no kubelet could confirm that the pod has stopped.
func nodeIsUp(_ context.Context, in *MemberInput) (*Objection, error) {
	node, pod := in.Member.Node, in.Snapshot.Pod(in.Member.Cluster.Namespace, in.Member.Pod)
	if node == "" || pod == nil || pod.Spec.NodeName != node || inventory.NodeReady(in.Snapshot.Node(node)) {
		return nil, nil
	}
	return blockOn(health.NodeDownBlocker(node))
}

func memberIsStillEmpty(ctx context.Context, in *MemberInput) (_ *Objection, err error) {
	if in.Proof, err = ProveDiskDeletable(ctx, in.Cluster, in.Member); err != nil {
		return nil, err
	}
	return refuseIf(!in.Proof.Empty, in.Proof.Evidence)
}

// clusterHasLostBroker objects while the cluster lists the broker as alive, whoever says that the machine is dead.
func clusterHasLostBroker(ctx context.Context, in *MemberInput) (*Objection, error) {
	state, err := in.Cluster.Observe(ctx)
	if broker, _ := state.Broker(in.Member.ID); err != nil || !broker.Alive || !in.Member.HasID() {
		return nil, err
	}
	return blockOn(upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: in.Member.Node,
		Message: fmt.Sprintf("the cluster still hears from broker %d, so the machine is not dead", in.Member.ID),
		Fix:     "Restart the node's kubelet, or power the machine off.",
	})
}

// podIsStopped refuses a pod that has a node. It also refuses a Pending pod that tolerates the cordon, because that pod
// is about to start on the old disk.
func podIsStopped(_ context.Context, in *MemberInput) (*Objection, error) {
	pod := in.Snapshot.Pod(in.Member.Cluster.Namespace, in.Member.Pod)
	mayBeRunning := pod != nil && (pod.Spec.NodeName != "" || metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation))
	return refuseIf(mayBeRunning, "pod "+in.Member.Pod+" is running again")
}

// rehearsalHasPassed refuses if the rehearsal found a blocker, so that the member restarts on its disk. It passes if
// one of the member's PVCs has already been deleted, because there is then no way back.
func rehearsalHasPassed(_ context.Context, in *MemberInput) (*Objection, error) {
	if len(in.RehearsalBlockers) == 0 || len(in.Snapshot.UndeletedPVCs(in.Member)) < len(in.Member.PVCs) {
		return nil, nil
	}
	return &Objection{Refusal: in.RehearsalBlockers[0].String()}, nil
}

func podWillNotRestart(_ context.Context, in *MemberInput) (*Objection, error) {
	return refuseIf(in.MayRestart, "pod "+in.Member.Pod+" is in its pool again")
}

// memberIsEmptyAndFenced is the proof on which a disk is deleted. Only a fenced broker is sure to receive no more data.
func memberIsEmptyAndFenced(ctx context.Context, in *MemberInput) (_ *Objection, err error) {
	if in.Proof, err = ProveDiskDeletable(ctx, in.Cluster, in.Member); err != nil || in.Proof.Empty && in.Proof.OutOfService {
		return nil, err
	}
	return &Objection{Refusal: "not proven empty and stopped: " + in.Proof.Evidence, MayBeElection: true}, nil
}

// SystemObjection converts the broker cluster's own answer on whether a broker may stop, which the cluster gives while
// it transfers the broker's leadership. It returns nil if the broker may stop.
func SystemObjection(readiness system.Readiness, member model.Member, allowOutage []string) *Objection {
	if readiness.Pending != "" {
		return &Objection{Pending: readiness.Pending}
	}
	objection, _ := blockOn(topicOutageBlockers(readiness.AtRisk, member.String(), allowOutage)...)
	return objection
}
