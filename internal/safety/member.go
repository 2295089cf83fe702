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

// Cluster is what the checks may ask a member's cluster. Every answer is read when it is asked for.
type Cluster interface {
	Observe(ctx context.Context) (observed.Cluster, error)
	CheckEmpty(ctx context.Context, broker int32) (system.EmptyCheck, error)
	Copies(ctx context.Context, broker int32) (observed.Copies, error)
	CatchUp(ctx context.Context, broker int32) (system.Readiness, error)
	// ObserveWithPods also reads the cluster's namespace, and the upgrade's annotations on the nodes.
	ObserveWithPods(ctx context.Context) (observed.Snapshot, *observed.DiscoveredCluster, error)
}

// MemberCase is a member that is about to be decommissioned or stopped, or to lose its disk.
type MemberCase struct {
	Member  model.Member
	Cluster Cluster
	// WaveMembers are the members of the current wave, which may be down without that being a fault.
	WaveMembers []model.WaveMember
	// Snapshot has the objects of the member's namespace, for the lists that look at pods and PVCs.
	Snapshot observed.Snapshot

	// Found is the cluster as it was observed with the Snapshot, for MayDecommission and MayStopAndKeepDisk.
	Found *observed.DiscoveredCluster
	// Route is for MayDecommission.
	Route model.Route
	// AllowOutage is for MayStopAndKeepDisk. It names the topics that the request allows to be unavailable.
	AllowOutage []string
	// Rehearsal is for MayDeletePVCs. It has the blockers that the latest rehearsal found.
	Rehearsal []upgrade.Blocker
	// MayRestart is for MayDeletePVCs. It is true if the workload may start a member again that was scaled down.
	MayRestart bool

	// Proof is set by the checks. It is the evidence that nothing is lost with the member's disk.
	Proof system.EmptyCheck
}

func clusterIsHealthy(_ context.Context, c *MemberCase) (*Objection, error) {
	return blockOn(health.ClusterBlockers(c.Snapshot, c.Found)...)
}

// clusterIsHealthyApartFromWave ignores the problems that follow from the wave's own brokers being down.
func clusterIsHealthyApartFromWave(_ context.Context, c *MemberCase) (*Objection, error) {
	found := *c.Found
	found.State.Unhealthy = problemsApartFrom(found.State, BrokersKeepingDisks(found.ExpectedDown))
	return blockOn(health.ClusterBlockers(c.Snapshot, &found)...)
}

// brokerIsUnchanged requires the pod to answer with the recorded broker id, from the recorded disk.
func brokerIsUnchanged(_ context.Context, c *MemberCase) (*Objection, error) {
	if c.Member.VoterOnly {
		return nil, nil
	}
	return blockOn(membership.CheckIdentity(c.Snapshot, c.Found, c.Member)...)
}

// replicasHaveRoom keeps a decommission from starting if it could never finish.
func replicasHaveRoom(_ context.Context, c *MemberCase) (*Objection, error) {
	_, shortfall := placement.Evacuate(c.Found.State, c.Route, c.Snapshot.MinFreePercent)
	return blockOn(shortfall.Blockers(c.Member.String(), "Add a broker in the same rack or free some disk, or abort and start again.")...)
}

// stopCausesNoOutage assumes that the whole wave is down at once, so that it holds in whatever order the nodes stop.
func stopCausesNoOutage(_ context.Context, c *MemberCase) (*Objection, error) {
	stopping := c.Found.ExpectedDown
	if !c.Found.ExpectsPodDown(c.Member.Pod) {
		stopping = append(slices.Clone(stopping), c.Member.AsWaveMember())
	}
	return blockOn(OutageBlockers(c.Found.State, stopping, c.Member.String(), c.AllowOutage)...)
}

// otherBrokersAreInSync asks each broker whose lag the cluster does not list. Such a cluster's health report may have
// been cached before that broker restarted, and the broker's own answer cannot have been.
func otherBrokersAreInSync(ctx context.Context, c *MemberCase) (*Objection, error) {
	if c.Member.VoterOnly {
		return nil, nil
	}
	state := c.Found.State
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

// dataIsElsewhere refuses a broker that has replicas again, since it can be emptied again. A broker that is being
// rebuilt is never empty, so for that broker the check waits until the others have enough copies.
func dataIsElsewhere(ctx context.Context, c *MemberCase) (*Objection, error) {
	if c.Member.DiskAction == upgrade.FateKeep {
		return nil, nil
	}
	proof, blockers, err := ProveBrokerData(ctx, c.Cluster, c.Member)
	c.Proof = proof
	if err != nil || len(blockers) > 0 {
		return &Objection{Blockers: blockers}, err
	}
	return refuseIf(!proof.Empty, proof.Evidence)
}

func quorumCanLoseVoter(ctx context.Context, c *MemberCase) (_ *Objection, err error) {
	if c.Member.DiskAction == upgrade.FateKeep || !c.Member.IsVoter() {
		return nil, nil
	}
	if c.Proof, err = ProveDisk(ctx, c.Cluster, c.Member); err != nil || c.Proof.Empty {
		return nil, err
	}
	return blockOn(VoterNeededBlocker(c.Member, c.Proof.Evidence))
}

// noOtherBrokerIsDown passes over the brokers that this upgrade has stopped. Several failures at once suggest
// a fault of the network or of Kubernetes, during which no proof can be trusted.
func noOtherBrokerIsDown(ctx context.Context, c *MemberCase) (*Objection, error) {
	blockers, err := OtherBrokersDown(ctx, c.Cluster, c.Member, c.WaveMembers)
	if err != nil {
		return nil, err
	}
	return blockOn(blockers...)
}

// OtherBrokersDown returns blockers if a broker is down on another node than the member's.
func OtherBrokersDown(ctx context.Context, cluster Cluster, member model.Member, wave []model.WaveMember) ([]upgrade.Blocker, error) {
	snapshot, found, err := cluster.ObserveWithPods(ctx)
	if err != nil {
		return nil, err
	}
	found.ExpectDownWith(member, wave)
	return health.OtherBrokerDownBlockers(snapshot, found, member.Node), nil
}

// noOtherBrokerIsDownAtDeletion does not let a broker that is being rebuilt wait. That broker still has data which the
// cluster may now need, so it must run again.
func noOtherBrokerIsDownAtDeletion(ctx context.Context, c *MemberCase) (*Objection, error) {
	objection, err := noOtherBrokerIsDown(ctx, c)
	if objection != nil && c.Member.DiskAction == upgrade.FateRebuild {
		objection = &Objection{Refusal: "another broker is down", MayBeElection: true}
	}
	return objection, err
}

func diskIsUnchanged(_ context.Context, c *MemberCase) (*Objection, error) {
	changed := len(c.Snapshot.UndeletedPVCs(c.Member)) < len(c.Member.PVCs)
	return refuseIf(changed, "pod "+c.Member.Pod+" has another disk than the one that was inspected")
}

// nodeIsUp keeps a pod from being scaled down while no kubelet could confirm that it has stopped.
func nodeIsUp(_ context.Context, c *MemberCase) (*Objection, error) {
	node, pod := c.Member.Node, c.Snapshot.Pod(c.Member.Cluster.Namespace, c.Member.Pod)
	if node == "" || pod == nil || pod.Spec.NodeName != node || inventory.NodeReady(c.Snapshot.Node(node)) {
		return nil, nil
	}
	return blockOn(health.NodeDownBlocker(node))
}

func memberIsStillEmpty(ctx context.Context, c *MemberCase) (_ *Objection, err error) {
	if c.Proof, err = ProveDisk(ctx, c.Cluster, c.Member); err != nil {
		return nil, err
	}
	return refuseIf(!c.Proof.Empty, c.Proof.Evidence)
}

// clusterHasLostBroker outranks a provider or a person who says that the machine is dead.
func clusterHasLostBroker(ctx context.Context, c *MemberCase) (*Objection, error) {
	state, err := c.Cluster.Observe(ctx)
	if broker, _ := state.Broker(c.Member.ID); err != nil || !broker.Alive || !c.Member.HasID() {
		return nil, err
	}
	return blockOn(upgrade.Blocker{
		Reason: upgrade.ReasonNodeDown, Subject: c.Member.Node,
		Message: fmt.Sprintf("the cluster still hears from broker %d, so the machine is not dead", c.Member.ID),
		Fix:     "Bring its kubelet back, or power the machine off.",
	})
}

// podIsStopped also refuses a Pending pod that tolerates the cordon, since that pod is about to start on the old disk.
func podIsStopped(_ context.Context, c *MemberCase) (*Objection, error) {
	pod := c.Snapshot.Pod(c.Member.Cluster.Namespace, c.Member.Pod)
	runs := pod != nil && (pod.Spec.NodeName != "" || metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation))
	return refuseIf(runs, "pod "+c.Member.Pod+" is running again")
}

// rehearsalHasPassed sends the member back to its disk, unless one of its PVCs has been deleted already.
func rehearsalHasPassed(_ context.Context, c *MemberCase) (*Objection, error) {
	if len(c.Rehearsal) == 0 || len(c.Snapshot.UndeletedPVCs(c.Member)) < len(c.Member.PVCs) {
		return nil, nil
	}
	return &Objection{Refusal: c.Rehearsal[0].String()}, nil
}

func podWillNotRestart(_ context.Context, c *MemberCase) (*Objection, error) {
	return refuseIf(c.MayRestart, "pod "+c.Member.Pod+" is in its pool again")
}

// memberIsEmptyAndFenced is the proof on which a disk is deleted. Only a fenced broker is sure to receive no more data.
func memberIsEmptyAndFenced(ctx context.Context, c *MemberCase) (_ *Objection, err error) {
	if c.Proof, err = ProveDisk(ctx, c.Cluster, c.Member); err != nil || c.Proof.Empty && c.Proof.Out {
		return nil, err
	}
	return &Objection{Refusal: "not proven empty and stopped: " + c.Proof.Evidence, MayBeElection: true}, nil
}

// SystemObjection reads a system's own answer on whether a broker may stop, which it gives as it moves leadership away.
func SystemObjection(readiness system.Readiness, member model.Member, allowOutage []string) *Objection {
	if readiness.Pending != "" {
		return &Objection{Pending: readiness.Pending}
	}
	objection, _ := blockOn(topicOutageBlockers(readiness.AtRisk, member.String(), allowOutage)...)
	return objection
}
