package activities

import (
	"context"
	"fmt"
	"strings"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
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
type objection = *finding[Verdict]

// notYet objects for as long as something is in the way.
func notYet(by holdUp) objection { return &finding[Verdict]{holdUp: by} }

// refused objects for good: the member must run, and be emptied, again.
func refused(why string) objection {
	return &finding[Verdict]{done: true, value: Verdict{Refused: why}}
}

// objected ends a look whose check has objected or failed.
func objected(against objection, err error) (finding[Verdict], error) {
	if against == nil {
		return failed[Verdict](err)
	}
	return *against, err
}

func (a *Activities) proof(subject, evidence string) *upgrade.Proof {
	return &upgrade.Proof{Subject: subject, Evidence: evidence, ReadAt: a.Clock.Now().UTC()}
}

// vacancy reads whether nothing would be lost with a member's disk. A combined node must pass both as a broker and as a voter.
func (s session) vacancy(ctx context.Context, member plan.Member) (quorum.Vacancy, error) {
	vacancy, _, err := s.brokerVacancy(ctx, member)
	if err != nil || !vacancy.Empty || !member.Votes() {
		return vacancy, err
	}
	state, err := s.Observe(ctx)
	evidence, proven := state.Dispensable(member.Pod)
	if len(state.Unhealthy) > 0 && len(state.Brokers) == 0 {
		evidence, proven = strings.Join(state.Unhealthy, "; "), false
	}
	vacancy.Empty, vacancy.Evidence = proven, strings.TrimPrefix(vacancy.Evidence+"; "+evidence, "; ")
	return vacancy, err
}

// brokerVacancy has blockers only for a broker that is to be refilled, and so need not be empty.
func (s session) brokerVacancy(ctx context.Context, member plan.Member) (quorum.Vacancy, []upgrade.Blocker, error) {
	switch {
	case member.NoBroker:
		return quorum.Vacancy{Empty: true, Out: true}, nil, nil
	case member.Refills() && !member.Unjoined:
		return s.copies(ctx, member)
	case !member.Unjoined:
		vacancy, err := s.Vacancy(ctx, member.ID)
		return vacancy, nil, err
	}
	state, err := s.Observe(ctx)
	if err != nil || len(state.Unhealthy) > 0 || !state.AccountedForWithout(member.Pod) {
		vacancy := quorum.Vacancy{Evidence: "the cluster is unhealthy, or has a member that may be " + member.Pod}
		if err != nil || !member.Refills() {
			return vacancy, nil, err
		}
		return vacancy, []upgrade.Blocker{{
			Reason: upgrade.ReasonUnhealthy, Subject: member.String(), Message: "it is not proven empty: " + vacancy.Evidence,
			Fix: "Let the cluster recover. If this broker has been given replicas since, ask for its rebuild again.",
		}}, nil
	}
	return quorum.Vacancy{Empty: true, Out: true, Evidence: fmt.Sprintf("cluster %s is healthy, and all its %d members are live in other pods", state.ID, len(state.Brokers))}, nil, nil
}

// copies reads whether the other brokers have enough of all that a member holds.
func (s session) copies(ctx context.Context, member plan.Member) (quorum.Vacancy, []upgrade.Blocker, error) {
	copies, err := s.Copies(ctx, member.ID)
	if err != nil {
		return quorum.Vacancy{}, nil, err
	}
	if blockers := copies.Blockers(member.String(), member.AllowOutage); len(blockers) > 0 {
		return quorum.Vacancy{Evidence: blockers[0].Message}, blockers, nil
	}
	evidence := copies.Evidence(member.ID)
	if copies.Out {
		evidence += ", and it is down"
	}
	return quorum.Vacancy{Empty: true, Out: copies.Out, Evidence: evidence}, nil, nil
}
