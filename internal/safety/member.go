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
	// Snapshot has the objects of the member's namespace, for the checks that read pods and PVCs.
	Snapshot observed.Snapshot

	// Discovered is the cluster as it was observed with the Snapshot, for MayDecommission and MayStopAndKeepDisk.
	Discovered *observed.DiscoveredCluster
	// Route is for MayDecommission.
	Route model.Route
	// AllowOutage is for MayStopAndKeepDisk. It names the topics that the request allows to be unavailable.
	AllowOutage []string
	// Rehearsal is for MayDeletePVCs. It has the blockers that the latest rehearsal found.
	Rehearsal []upgrade.Blocker
	// MayRestart is for MayDeletePVCs. It is true if the member was scaled down, but its workload may start it again.
	MayRestart bool

	// Proof is set by the checks. It is the evidence that nothing is lost with the member's disk.
	Proof system.EmptyCheck
}

func clusterIsHealthy(_ context.Context, c *MemberInput) (*Objection, error) {
	return blockOn(health.ClusterBlockers(c.Snapshot, c.Discovered)...)
}

// clusterIsHealthyApartFromWave ignores the problems that follow from the wave's own brokers being down.
func clusterIsHealthyApartFromWave(_ context.Context, c *MemberInput) (*Objection, error) {
	found := *c.Discovered
	found.State.Unhealthy = problemsApartFrom(found.State, BrokersKeepingDisks(found.ExpectedDown))
	return blockOn(health.ClusterBlockers(c.Snapshot, &found)...)
}

// brokerIsUnchanged requires the pod to answer with the recorded broker id, from the recorded disk.
func brokerIsUnchanged(_ context.Context, c *MemberInput) (*Objection, error) {
	if c.Member.VoterOnly {
		return nil, nil
	}
	return blockOn(membership.CheckIdentity(c.Snapshot, c.Discovered, c.Member)...)
}

// replicasHaveRoom keeps a decommission from starting if it could never finish.
func replicasHaveRoom(_ context.Context, c *MemberInput) (*Objection, error) {
	_, shortfall := placement.Evacuate(c.Discovered.State, c.Route, c.Snapshot.MinFreePercent)
	return blockOn(shortfall.Blockers(c.Member.String(), "Add a broker in the same rack or free some disk space, or abort and start again.")...)
}

// stopCausesNoOutage assumes that the whole wave is down at once, so that its result is valid in whatever order the
// nodes stop.
func stopCausesNoOutage(_ context.Context, c *MemberInput) (*Objection, error) {
	stopping := c.Discovered.ExpectedDown
	if !c.Discovered.ExpectsPodDown(c.Member.Pod) {
		stopping = append(slices.Clone(stopping), c.Member.AsWaveMember())
	}
	return blockOn(OutageBlockers(c.Discovered.State, stopping, c.Member.String(), c.AllowOutage)...)
}

// otherBrokersAreInSync asks each broker directly if the cluster does not report that broker's lag. Such a cluster may
// have cached its health report before the broker restarted, but the broker's own answer is always current.
func otherBrokersAreInSync(ctx context.Context, c *MemberInput) (*Objection, error) {
	if c.Member.VoterOnly {
		return nil, nil
	}
	state := c.Discovered.State
	for _, id := range state.Rules().BrokersOfUnknownLag(state.LiveBrokerIDs()) {
		if id == c.Member.ID {
			continue
		}
		if readiness, err := c.Cluster.CatchUp(ctx, id); err != nil || readiness.Pending != "" {
			return &Objection{Pending: readiness.Pending}, err
		}
	}
	return nil, nil
}

// dataIsElsewhere requires that no data exists only on the member. An emptied broker that has replicas again is
// refused, because it can be emptied again. A broker that is being rebuilt is never empty, so the check waits until the
// other brokers have enough copies.
func dataIsElsewhere(ctx context.Context, c *MemberInput) (*Objection, error) {
	if c.Member.DiskAction == upgrade.FateKeep {
		return nil, nil
	}
	proof, blockers, err := ProveNoPartitionLost(ctx, c.Cluster, c.Member)
	c.Proof = proof
	if err != nil || len(blockers) > 0 {
		return &Objection{Blockers: blockers}, err
	}
	return refuseIf(!proof.Empty, proof.Evidence)
}

func quorumCanLoseVoter(ctx context.Context, c *MemberInput) (_ *Objection, err error) {
	if c.Member.DiskAction == upgrade.FateKeep || !c.Member.IsVoter() {
		return nil, nil
	}
	if c.Proof, err = ProveDiskDeletable(ctx, c.Cluster, c.Member); err != nil || c.Proof.Empty {
		return nil, err
	}
	return blockOn(VoterNeededBlocker(c.Member, c.Proof.Evidence))
}

// noOtherBrokerIsDown objects if a broker is down that this upgrade has not stopped. Several failures at once suggest a
// fault in the network or in Kubernetes, during which no proof can be trusted.
func noOtherBrokerIsDown(ctx context.Context, c *MemberInput) (*Objection, error) {
	blockers, err := OtherBrokersDown(ctx, c.Cluster, c.Member, c.WaveMembers)
	if err != nil {
		return nil, err
	}
	return blockOn(blockers...)
}

// OtherBrokersDown returns blockers if a broker is down on a node other than the member's.
func OtherBrokersDown(ctx context.Context, cluster Cluster, member model.Member, wave []model.WaveMember) ([]upgrade.Blocker, error) {
	snapshot, found, err := cluster.ObserveWithPods(ctx)
	if err != nil {
		return nil, err
	}
	found.ExpectDownWith(member, wave)
	return health.OtherBrokerDownBlockers(snapshot, found, member.Node), nil
}

// noOtherBrokerIsDownAtDeletion is like noOtherBrokerIsDown, but refuses instead of waiting if the member is being
// rebuilt. That member still has data which the cluster may now need, so it must run again.
func noOtherBrokerIsDownAtDeletion(ctx context.Context, c *MemberInput) (*Objection, error) {
	objection, err := noOtherBrokerIsDown(ctx, c)
	if objection != nil && c.Member.DiskAction == upgrade.FateRebuild {
		objection = &Objection{Refusal: "another broker is down", MayBeElection: true}
	}
	return objection, err
}

func diskIsUnchanged(_ context.Context, c *MemberInput) (*Objection, error) {
	changed := len(c.Snapshot.UndeletedPVCs(c.Member)) < len(c.Member.PVCs)
	return refuseIf(changed, "pod "+c.Member.Pod+" is on a different disk from the one that Decant inspected")
}

// nodeIsUp objects to scaling down a pod whose node is down, because no kubelet could confirm that the pod has stopped.
func nodeIsUp(_ context.Context, c *MemberInput) (*Objection, error) {
	node, pod := c.Member.Node, c.Snapshot.Pod(c.Member.Cluster.Namespace, c.Member.Pod)
	if node == "" || pod == nil || pod.Spec.NodeName != node || inventory.NodeReady(c.Snapshot.Node(node)) {
		return nil, nil
	}
	return blockOn(health.NodeDownBlocker(node))
}

func memberIsStillEmpty(ctx context.Context, c *MemberInput) (_ *Objection, err error) {
	if c.Proof, err = ProveDiskDeletable(ctx, c.Cluster, c.Member); err != nil {
		return nil, err
	}
	return refuseIf(!c.Proof.Empty, c.Proof.Evidence)
}

// clusterHasLostBroker objects while the cluster lists the broker as alive, even if a provider or a person says that
// the machine is dead.
func clusterHasLostBroker(ctx context.Context, c *MemberInput) (*Objection, error) {
	state, err := c.Cluster.Observe(ctx)
	if broker, _ := state.Broker(c.Member.ID); err != nil || !broker.Alive || !c.Member.HasID() {
		return nil, err
	}
	return blockOn(upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: c.Member.Node,
		Message: fmt.Sprintf("the cluster still hears from broker %d, so the machine is not dead", c.Member.ID),
		Fix:     "Restart the node's kubelet, or power the machine off.",
	})
}

// podIsStopped refuses a pod that has a node. It also refuses a Pending pod that tolerates the cordon, because that pod
// is about to start on the old disk.
func podIsStopped(_ context.Context, c *MemberInput) (*Objection, error) {
	pod := c.Snapshot.Pod(c.Member.Cluster.Namespace, c.Member.Pod)
	runs := pod != nil && (pod.Spec.NodeName != "" || metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation))
	return refuseIf(runs, "pod "+c.Member.Pod+" is running again")
}

// rehearsalHasPassed refuses if the rehearsal found a blocker, so that the member restarts on its disk. It passes if
// one of the member's PVCs has already been deleted, because there is then no way back.
func rehearsalHasPassed(_ context.Context, c *MemberInput) (*Objection, error) {
	if len(c.Rehearsal) == 0 || len(c.Snapshot.UndeletedPVCs(c.Member)) < len(c.Member.PVCs) {
		return nil, nil
	}
	return &Objection{Refusal: c.Rehearsal[0].String()}, nil
}

func podWillNotRestart(_ context.Context, c *MemberInput) (*Objection, error) {
	return refuseIf(c.MayRestart, "pod "+c.Member.Pod+" is in its pool again")
}

// memberIsEmptyAndFenced is the proof on which a disk is deleted. Only a fenced broker is sure to receive no more data.
func memberIsEmptyAndFenced(ctx context.Context, c *MemberInput) (_ *Objection, err error) {
	if c.Proof, err = ProveDiskDeletable(ctx, c.Cluster, c.Member); err != nil || c.Proof.Empty && c.Proof.OutOfService {
		return nil, err
	}
	return &Objection{Refusal: "not proven empty and stopped: " + c.Proof.Evidence, MayBeElection: true}, nil
}

// SystemObjection converts a system's own answer on whether a broker may stop, which the system gives while it
// transfers the broker's leadership. It returns nil if the broker may stop.
func SystemObjection(readiness system.Readiness, member model.Member, allowOutage []string) *Objection {
	if readiness.Pending != "" {
		return &Objection{Pending: readiness.Pending}
	}
	objection, _ := blockOn(topicOutageBlockers(readiness.AtRisk, member.String(), allowOutage)...)
	return objection
}
