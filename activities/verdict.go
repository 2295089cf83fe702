package activities

import (
	"context"
	"fmt"
	"strings"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// Verdict is the result of a step that needs proof that a member can be done without.
type Verdict struct {
	// Refused says why the proof failed. The member must then run again, and be emptied again.
	Refused string `json:"refused,omitempty"`
	// Proof is nil if there was nothing left to do. Beside a refusal, it is that of the claims that were deleted first.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// WithPod has the proofs on which members were stopped whose disks go with their pods.
	WithPod PodProofs `json:"withPod,omitempty"`
}

// PodProofs are by the member's name.
type PodProofs map[string]*upgrade.Proof

// attach adds the proofs of all an activity's looks to its result, since the look that acted may have lost its reply.
func (p PodProofs) attach(outcome Outcome[Verdict], err error) (Outcome[Verdict], error) {
	if outcome.Done && outcome.Value.Refused == "" && len(p) > 0 {
		outcome.Value.WithPod = p
	}
	return outcome, err
}

// objection is how a look ends if a member may not go. A check that has none returns nil.
type objection = *pollResult[Verdict]

// notYet objects for as long as something is in the way.
func notYet(by waitReason) objection { return &pollResult[Verdict]{waitReason: by} }

// refused objects for good: the member must run, and be emptied, again.
func refused(why string) objection {
	return &pollResult[Verdict]{done: true, value: Verdict{Refused: why}}
}

// objected ends a look whose check has objected or failed.
func objected(against objection, err error) (pollResult[Verdict], error) {
	if against == nil {
		return failed[Verdict](err)
	}
	return *against, err
}

func (a *Activities) proof(subject, evidence string) *upgrade.Proof {
	return &upgrade.Proof{Subject: subject, Evidence: evidence, ReadAt: a.Clock.Now().UTC()}
}

// checkEmpty reads whether nothing would be lost with a member's disk. A combined node must pass both as a broker and as a voter.
func (s session) checkEmpty(ctx context.Context, member model.Member) (system.EmptyCheck, error) {
	emptiness, _, err := s.checkBrokerEmpty(ctx, member)
	if err != nil || !emptiness.Empty || !member.IsVoter() {
		return emptiness, err
	}
	state, err := s.Observe(ctx)
	evidence, proven := safety.CanLoseVoter(state, member.Pod)
	if len(state.Unhealthy) > 0 && len(state.Brokers) == 0 {
		evidence, proven = strings.Join(state.Unhealthy, "; "), false
	}
	emptiness.Empty, emptiness.Evidence = proven, strings.TrimPrefix(emptiness.Evidence+"; "+evidence, "; ")
	return emptiness, err
}

// checkBrokerEmpty has blockers only for a broker that is to be refilled, and so need not be empty.
func (s session) checkBrokerEmpty(ctx context.Context, member model.Member) (system.EmptyCheck, []upgrade.Blocker, error) {
	switch {
	case member.VoterOnly:
		return system.EmptyCheck{Empty: true, Out: true}, nil, nil
	case member.RebuildsBroker() && !member.Unregistered:
		return s.copies(ctx, member)
	case !member.Unregistered:
		emptiness, err := s.CheckEmpty(ctx, member.ID)
		return emptiness, nil, err
	}
	state, err := s.Observe(ctx)
	if err != nil || len(state.Unhealthy) > 0 || !state.AllBrokersLiveOutside(member.Pod) {
		emptiness := system.EmptyCheck{Evidence: "the cluster is unhealthy, or has a member that may be " + member.Pod}
		if err != nil || !member.RebuildsBroker() {
			return emptiness, nil, err
		}
		return emptiness, []upgrade.Blocker{{
			Reason: upgrade.ReasonUnhealthy, Subject: member.String(), Message: "it is not proven empty: " + emptiness.Evidence,
			Fix: "Let the cluster recover. If this broker has been given replicas since, ask for its rebuild again.",
		}}, nil
	}
	return system.EmptyCheck{Empty: true, Out: true, Evidence: fmt.Sprintf("cluster %s is healthy, and all its %d members are live in other pods", state.ID, len(state.Brokers))}, nil, nil
}

// copies reads whether the other brokers have enough of all that a member holds.
func (s session) copies(ctx context.Context, member model.Member) (system.EmptyCheck, []upgrade.Blocker, error) {
	copies, err := s.Copies(ctx, member.ID)
	if err != nil {
		return system.EmptyCheck{}, nil, err
	}
	if blockers := safety.CopyBlockers(copies, member.String(), member.AllowOutage); len(blockers) > 0 {
		return system.EmptyCheck{Evidence: blockers[0].Message}, blockers, nil
	}
	evidence := safety.CopyEvidence(copies, member.ID)
	if copies.BrokerDown {
		evidence += ", and it is down"
	}
	return system.EmptyCheck{Empty: true, Out: copies.BrokerDown, Evidence: evidence}, nil, nil
}
