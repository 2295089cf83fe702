package activities

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// BrokerMove is the move of all replicas off one broker.
type BrokerMove struct {
	Member     model.Member     `json:"member"`
	Evacuation model.Evacuation `json:"route"` // stored histories use this JSON name
	Throttle   upgrade.Rate     `json:"throttle,omitempty"`
	Auto       AutoThrottle     `json:"auto,omitzero"`
	// Permanent is true if the replicas will not move back, as when a surge broker is emptied.
	Permanent bool `json:"final,omitempty"`
}

func (in BrokerMove) moveOptions(s session) system.MoveOptions {
	return system.MoveOptions{
		Evacuation: in.Evacuation, Final: in.Permanent, Throttle: max(0, in.Throttle), MinFreePercent: s.a.MinFreePercent, UndoLog: s.lock,
		PollInterval: s.a.PollInterval, DiskIsGone: in.Member.RebuildsBroker(),
	}
}

// LeavingBrokers are the brokers of one cluster that a wave empties.
type LeavingBrokers struct {
	Cluster model.ClusterRef `json:"cluster"`
	Brokers []int32          `json:"brokers"`
	// Successors are the new, permanent brokers that take over from Brokers.
	Successors []model.Successors `json:"successions,omitempty"` // stored histories use this JSON name
}

// ChooseTargets pairs the leaving brokers with the empty brokers that receive their replicas.
func (a *Activities) ChooseTargets(ctx context.Context, call Call, in LeavingBrokers) (Outcome[model.Evacuation], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (model.Evacuation, error) {
		snapshot, discovered, err := s.observe(ctx)
		if err != nil {
			return model.Evacuation{}, err
		}
		if blockers := health.ClusterBlockers(snapshot, discovered); len(blockers) > 0 {
			return model.Evacuation{}, a.blockedBy(blockers...)
		}
		addLocksAndStages(&snapshot, call.Owner)
		evacuation := placement.ChooseTargets(discovered.State, in.Brokers, snapshot.BrokersLeftToUpgrade(discovered))
		return evacuation.WithSuccessors(in.Cluster, in.Successors), nil
	})
}

// Decommission starts to move the replicas off a broker. It first checks the broker's identity, and that the replicas
// have somewhere to go.
func (a *Activities) Decommission(ctx context.Context, call Call, in BrokerMove) (Outcome[Nothing], error) {
	rehearsal := rehearser{a: a, call: call}
	if in.Permanent {
		in.Member.PVCs = nil // Do not check the PVCs' identity, because a surge broker may have been rebuilt on new PVCs.
	}
	return pollMove(ctx, a, call, in.Member.Cluster, in, func(ctx context.Context, s session, options system.MoveOptions) (Nothing, error) {
		rehearsalBlockers, err := rehearsal.blockers(ctx)
		if err != nil {
			return Nothing{}, err
		}
		snapshot, discovered, err := s.observe(ctx, in.Member.Pod)
		if err != nil {
			return Nothing{}, err
		}
		hasBegun := discovered.State.Rules().DecommissionBegun(discovered.State, in.Member.ID)
		discovered.ExpectDown(lists.Filter(call.WaveMembers, func(other model.WaveMember) bool { return other.Pod != in.Member.Pod }))
		if !hasBegun {
			input := s.newCheckInput(call, in.Member, snapshot.Objects)
			input.Snapshot, input.Discovered, input.Evacuation = snapshot, discovered, in.Evacuation
			objection, err := safety.MayDecommission.Run(ctx, input)
			if err != nil {
				return Nothing{}, err
			}
			if objection != nil {
				reason := a.objectionAsWait(in.Member.String(), objection)
				reason.blockers = append(reason.blockers, rehearsalBlockers...)
				return Nothing{}, reason
			}
			if len(rehearsalBlockers) > 0 {
				return Nothing{}, a.blockedBy(rehearsalBlockers...)
			}
			if err := a.requireOpenGate(ctx, call.Gate); err != nil {
				return Nothing{}, err
			}
		}
		return Nothing{}, s.Decommission(ctx, in.Member.ID, options)
	})
}

// AwaitEmpty waits, for as long as it takes, until the broker has no replicas.
func (a *Activities) AwaitEmpty(ctx context.Context, call Call, in BrokerMove) (Outcome[Nothing], error) {
	meter := progress.ResumeMeter(lastWait(ctx, call).Progress)
	return pollMove(ctx, a, call, in.Member.Cluster, in, func(ctx context.Context, s session, options system.MoveOptions) (Nothing, error) {
		status, err := s.ContinueDecommission(ctx, in.Member.ID, options)
		if err != nil || status.Done {
			return Nothing{}, err
		}
		reason := a.awaitingMove(meter, in.Member.String(), fmt.Sprintf("replicas to leave broker %d", in.Member.ID), status)
		return Nothing{}, waitOrError(s.addDownNodeBlockers(ctx, reason, in.Member))
	})
}

// PlacementRestore is the input of RestorePlacement.
type PlacementRestore struct {
	Cluster      model.ClusterRef    `json:"cluster"`
	Replacements []model.Replacement `json:"bequests,omitempty"` // stored histories use this JSON name
	Throttle     upgrade.Rate        `json:"throttle,omitempty"`
	Auto         AutoThrottle        `json:"auto,omitzero"`
}

// RestorePlacement moves replicas and leadership back to where they were before the upgrade. The result names the
// topics that could not move back.
func (a *Activities) RestorePlacement(ctx context.Context, call Call, in PlacementRestore) (Outcome[string], error) {
	meter := progress.ResumeMeter(lastWait(ctx, call).Progress)
	move := BrokerMove{Throttle: in.Throttle, Auto: in.Auto}
	return pollMove(ctx, a, call, in.Cluster, move, func(ctx context.Context, s session, options system.MoveOptions) (string, error) {
		status, err := s.RestorePlacement(ctx, in.Replacements, options)
		if err == nil && !status.Done && len(status.Stranded) > 0 {
			// Stranded topics cannot move back at present. Stop trying only if the cluster is healthy, because the
			// cause may be a broker that is down for just a moment.
			snapshot, discovered, observeErr := s.observe(ctx)
			if observeErr != nil {
				return "", observeErr
			}
			if blockers := health.ClusterBlockers(snapshot, discovered); len(blockers) > 0 {
				return "", a.awaitingRecovery(blockers)
			}
			options.Final = true
			status, err = s.RestorePlacement(ctx, in.Replacements, options)
		}
		if balancer, isBalancer := s.Cluster.(system.Balancer); isBalancer && err == nil {
			status, err = s.rebalance(ctx, balancer, in.Replacements, options)
		}
		if err != nil || status.Done {
			return wording.Enumerate(status.Stranded), err
		}
		return "", s.withUnscheduledMembers(ctx, a.awaitingMove(meter, in.Cluster.String(), "replicas and leaders to return", status))
	})
}

// withUnscheduledMembers adds, to a wait that has blockers, a blocker for each member that has no node. It is for the
// steps after a wave. They may need such a member to run, and nothing else would ask for its node, because an abort
// can end a wave while a member is Pending.
func (s session) withUnscheduledMembers(ctx context.Context, reason waitError) error {
	if len(reason.blockers) == 0 {
		return reason
	}
	snapshot, discovered, err := s.a.discover(ctx, s.ref)
	if err != nil {
		return err
	}
	reason.blockers = append(reason.blockers, health.UnschedulableMemberBlockers(snapshot, discovered)...)
	return reason
}

// awaitingMove returns the wait for a move, with its progress. It adds a blocker if the move has made no progress for
// StallAfter. If the cluster reports an obstacle to the move, the blocker comes sooner.
func (a *Activities) awaitingMove(meter *progress.Meter, subject, waitingFor string, status system.MoveStatus) waitError {
	current := meter.Update(a.Clock.Now(), status.ReplicasLeft, upgrade.Bytes(status.BytesLeft))
	limit, cause := a.StallAfter, "the cluster names no cause"
	if len(status.Obstacles) > 0 {
		limit, cause = min(limit, errorGracePeriod), strings.Join(status.Obstacles, "; ")
	}
	reason := waitError{waitingFor: waitingFor, progress: &current}
	if a.Clock.Since(current.AdvancedAt) >= limit {
		reason.blockers = []upgrade.Blocker{{
			Reason: upgrade.ReasonStalled, Subject: subject,
			Message: fmt.Sprintf("the move has made no progress since %s, with %d replicas left: %s",
				current.AdvancedAt.UTC().Format(time.RFC3339), current.ReplicasLeft, cause),
			Fix: "Get every broker running, and restart any broker that counts as down although its pod is running. Free disk space where it is short, " +
				"and raise the brokers' throttle if it is below the rate of writes. The move then continues by itself.",
		}}
	}
	return reason
}

// Unthrottle restores the replication limits that Decant's throttle replaced. It restores only the limits on
// in.Brokers, or all limits if in.Brokers is empty.
func (a *Activities) Unthrottle(ctx context.Context, call Call, in LeavingBrokers) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		return Nothing{}, s.Unthrottle(ctx, s.lock, in.Brokers...)
	})
}

// RecommissionInput is a member whose decommission or rebuild is to be cancelled.
type RecommissionInput struct {
	Member model.Member `json:"member"`
	// WipeBegun is true once Decant may have requested the deletion of the member's PVCs.
	WipeBegun bool `json:"mayBeDeleting,omitempty"`
}

// Recommission cancels the decommission of a broker. The result is true if that is too late, because a PVC has been
// deleted or the cluster has removed the broker. Recommission checks the PVCs itself, because the workflow cannot know
// whether an interrupted deletion took effect.
func (a *Activities) Recommission(ctx context.Context, call Call, in RecommissionInput) (Outcome[bool], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (bool, error) {
		if in.WipeBegun {
			if intact, err := a.Kube.FencePVCDeletion(ctx, in.Member.AsNodeLocalPod()); err != nil || !intact {
				return true, err
			}
		}
		if !in.Member.HasID() {
			return false, nil
		}
		return s.Recommission(ctx, in.Member.ID, s.lock)
	})
}

// UnregisterBroker removes a broker id that will not return. If Decant never learned the id, because the broker was
// always down, it unregisters every empty, fenced broker at the pod's address.
func (a *Activities) UnregisterBroker(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		if !member.IDUnknown {
			return Nothing{}, s.Unregister(ctx, member.ID)
		}
		state, err := s.Observe(ctx)
		for _, id := range state.EmptyFencedBrokersAt(member) {
			err = cmp.Or(err, s.Unregister(ctx, id))
		}
		return Nothing{}, err
	})
}

// DecommissionOldID decommissions the old id of a broker that lost its disk and has rejoined with a new id.
func (a *Activities) DecommissionOldID(ctx context.Context, call Call, in BrokerMove) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		state, err := s.Observe(ctx)
		if err != nil {
			return Nothing{}, err
		}
		broker, isListed := state.Broker(in.Member.ID)
		if broker.Alive {
			return Nothing{}, a.expecting(in.Member.String(), "broker %d, whose disk was deleted, to be listed as down", in.Member.ID)
		}
		if isListed && !broker.Leaving {
			if err := a.requireNoBlockers(safety.ReadOtherBrokerDownBlockers(ctx, s, in.Member, call.WaveMembers)); err != nil {
				return Nothing{}, err
			}
		}
		return Nothing{}, s.Decommission(ctx, in.Member.ID, in.moveOptions(s))
	})
}

// AwaitRebuild waits, for as long as it takes, until a broker that started on an empty disk has all its replicas in
// sync.
func (a *Activities) AwaitRebuild(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	meter := progress.ResumeMeter(lastWait(ctx, call).Progress)
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		readiness, err := s.CatchUp(ctx, member.ID)
		if err != nil || readiness.Pending == "" {
			return Nothing{}, err
		}
		state, err := s.Observe(ctx)
		if err != nil {
			return Nothing{}, err
		}
		broker, _ := state.Broker(member.ID)
		rebuild := system.MoveStatus{ReplicasLeft: state.LaggingReplicas(member.ID), BytesLeft: broker.BytesBehind}
		return Nothing{}, a.awaitingMove(meter, member.String(), fmt.Sprintf("broker %d to re-replicate its data", member.ID), rebuild)
	})
}
