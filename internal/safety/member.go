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

// Cluster is the checks' read-only access to a member's cluster. No answer comes from a cache.
type Cluster interface {
	Observe(ctx context.Context) (observed.Cluster, error)
	CheckEmpty(ctx context.Context, broker int32) (system.EmptyCheck, error)
	InSyncCopies(ctx context.Context, broker int32) (observed.Copies, error)
	CatchUp(ctx context.Context, broker int32) (system.Readiness, error)
	// ObserveWithPods is like Observe, but also reads the Kubernetes objects in the cluster's namespace, and the nodes'
	// locks and stages.
	ObserveWithPods(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error)
}

// MemberInput is a member that is about to be decommissioned or stopped, or to lose its disk.
type MemberInput struct {
	Member  model.Member
	Cluster Cluster
	// WaveMembers are the members of the current wave, which are expected to be down.
	WaveMembers []model.WaveMember
	// Snapshot has at least the Kubernetes objects, including the member's pod, PVCs and node if they exist.
	Snapshot observed.Snapshot

	// Discovered is the cluster's pods and state, read with Snapshot. Only MayDecommission and MayStopAndKeepDisk need
	// it.
	Discovered *observed.DiscoveredCluster
	// Evacuation says where the broker's replicas will go. Only MayDecommission needs it.
	Evacuation model.Evacuation
	// AllowOutage names the topics that the request allows to be unavailable. Only MayStopAndKeepDisk needs it.
	AllowOutage []string
	// RehearsalBlockers are the blockers that the latest rehearsal found. Only MayDeletePVCs needs them.
	RehearsalBlockers []upgrade.Blocker
	// WorkloadMayRestartPod is true if the member was scaled down, but its operator may still start the pod again. Only
	// MayDeletePVCs needs it.
	WorkloadMayRestartPod bool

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

// brokerIsUnchanged requires the pod to have the same broker id and the same disk as when Decant inspected it.
func brokerIsUnchanged(_ context.Context, in *MemberInput) (*Objection, error) {
	if in.Member.VoterOnly {
		return nil, nil
	}
	return blockOn(membership.CheckIdentity(in.Snapshot, in.Discovered, in.Member)...)
}

// replicasHaveRoom keeps a decommission from starting if it could never finish.
func replicasHaveRoom(_ context.Context, in *MemberInput) (*Objection, error) {
	_, unmovable := placement.PlanEvacuation(in.Discovered.State, in.Evacuation, in.Snapshot.MinFreePercent)
	return blockOn(unmovable.Blockers(in.Member.String(), "Add a broker in the same rack or free some disk space, or abort and start again.")...)
}

// stopCausesNoOutage objects if the stop would cause an outage that the request does not allow. It assumes that the
// whole wave is down at once, so that the wave's nodes can stop in any order.
func stopCausesNoOutage(_ context.Context, in *MemberInput) (*Objection, error) {
	stopping := in.Discovered.ExpectedDown
	if !in.Discovered.ExpectsPodDown(in.Member.Pod) {
		stopping = append(slices.Clone(stopping), in.Member.AsWaveMember())
	}
	return blockOn(OutageBlockers(in.Discovered.State, stopping, in.Member.String(), in.AllowOutage)...)
}

// otherBrokersAreInSync objects until the other brokers have caught up. It asks only the brokers whose lag the cluster
// does not report, as on Redpanda. Such a cluster's health report may be cached from before a broker restarted, but the
// broker's own answer is always current.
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

// dataIsElsewhere requires that no data exists only on the member. If an emptied broker has received replicas again,
// the check refuses, so that the workflow empties the broker again. If the broker is being rebuilt, it keeps its
// replicas, so the check blocks until the other brokers have enough copies.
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
	blockers, err := ReadOtherBrokerDownBlockers(ctx, in.Cluster, in.Member, in.WaveMembers)
	if err != nil {
		return nil, err
	}
	return blockOn(blockers...)
}

// ReadOtherBrokerDownBlockers reads the cluster's state, and returns blockers if a broker is down that this upgrade has
// not stopped.
func ReadOtherBrokerDownBlockers(ctx context.Context, cluster Cluster, member model.Member, wave []model.WaveMember) ([]upgrade.Blocker, error) {
	snapshot, discovered, err := cluster.ObserveWithPods(ctx)
	if err != nil {
		return nil, err
	}
	discovered.ExpectDownWith(member, wave)
	return health.OtherBrokerDownBlockers(snapshot, discovered, member.Node), nil
}

// noOtherBrokerIsDownAtDeletion is like noOtherBrokerIsDown, but refuses instead of blocking if the member is being
// rebuilt. That member still has data which the cluster may now need, so the member must run again.
func noOtherBrokerIsDownAtDeletion(ctx context.Context, in *MemberInput) (*Objection, error) {
	objection, err := noOtherBrokerIsDown(ctx, in)
	if objection != nil && in.Member.DiskAction == upgrade.FateRebuild {
		objection = &Objection{Refusal: "another broker is down", MayBeTemporary: true}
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

// clusterSeesBrokerAsDown objects while the cluster lists the broker as alive, even if a provider or a person says that
// the machine is dead.
func clusterSeesBrokerAsDown(ctx context.Context, in *MemberInput) (*Objection, error) {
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

// podIsStopped refuses if the member's pod is scheduled on a node. It also refuses if the pod is unscheduled but
// tolerates the cordon, because such a pod is about to start on the old disk.
func podIsStopped(_ context.Context, in *MemberInput) (*Objection, error) {
	pod := in.Snapshot.Pod(in.Member.Cluster.Namespace, in.Member.Pod)
	mayBeRunning := pod != nil && (pod.Spec.NodeName != "" || metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation))
	return refuseIf(mayBeRunning, "pod "+in.Member.Pod+" is running again")
}

// rehearsalHasPassed refuses if the rehearsal found a blocker, so that the member restarts on its old disk. Once one of
// the member's PVCs has been deleted, that restart is impossible, so the check always passes.
func rehearsalHasPassed(_ context.Context, in *MemberInput) (*Objection, error) {
	if len(in.RehearsalBlockers) == 0 || len(in.Snapshot.UndeletedPVCs(in.Member)) < len(in.Member.PVCs) {
		return nil, nil
	}
	return &Objection{Refusal: in.RehearsalBlockers[0].String()}, nil
}

func podWillNotRestart(_ context.Context, in *MemberInput) (*Objection, error) {
	return refuseIf(in.WorkloadMayRestartPod, "pod "+in.Member.Pod+" is part of its node pool again, so the operator may start it")
}

// memberIsEmptyAndFenced reads the last proof before a disk is deleted. The broker must also be fenced, removed or
// down, because otherwise it could still receive data.
func memberIsEmptyAndFenced(ctx context.Context, in *MemberInput) (_ *Objection, err error) {
	if in.Proof, err = ProveDiskDeletable(ctx, in.Cluster, in.Member); err != nil || in.Proof.Empty && in.Proof.OutOfService {
		return nil, err
	}
	return &Objection{Refusal: "the member is not proven empty and out of service: " + in.Proof.Evidence, MayBeTemporary: true}, nil
}

// ClusterObjectionToStop turns the result of transferring a broker's leadership, which says whether the broker may
// stop, into an Objection. It returns nil if the broker may stop.
func ClusterObjectionToStop(readiness system.Readiness, member model.Member, allowOutage []string) *Objection {
	if readiness.Pending != "" {
		return &Objection{Pending: readiness.Pending}
	}
	objection, _ := blockOn(topicOutageBlockers(readiness.AtRisk, member.String(), allowOutage)...)
	return objection
}
