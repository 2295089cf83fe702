package activities

import (
	"cmp"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// Verdict is the result of a step that needs proof that a member can be done without.
type Verdict struct {
	// Refusal says why the proof failed. The member must then run again, and be emptied again.
	Refusal string `json:"refused,omitempty"`
	// Proof is nil if there was nothing left to do. Beside a refusal, it is that of the claims that were deleted first.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// PodProofs has the proofs on which members were stopped whose disks go with their pods.
	PodProofs PodProofs `json:"withPod,omitempty"`
}

// PodProofs are by the member's name.
type PodProofs map[string]*upgrade.Proof

// attach adds the proofs of all an activity's looks to its result, since the look that acted may have lost its reply.
func (p PodProofs) attach(outcome Outcome[Verdict], err error) (Outcome[Verdict], error) {
	if outcome.Done && outcome.Value.Refusal == "" && len(p) > 0 {
		outcome.Value.PodProofs = p
	}
	return outcome, err
}

func (a *Activities) newProof(subject, evidence string) *upgrade.Proof {
	return &upgrade.Proof{Subject: subject, Evidence: evidence, ReadAt: a.Clock.Now().UTC()}
}

// memberCase begins the case for a list of safety checks. The caller adds what that list needs.
func (s session) memberCase(call Call, member model.Member) *safety.MemberCase {
	return &safety.MemberCase{Member: member, Cluster: s, WaveMembers: call.WaveMembers}
}

// objectionResult ends a poll whose safety checks have objected or failed. subject is what the checks were about.
func (a *Activities) objectionResult(subject string, objection *safety.Objection, err error) (pollResult[Verdict], error) {
	switch {
	case err != nil:
		return failed[Verdict](err)
	case len(objection.Blockers) > 0 || objection.Pending != "":
		return waitFor[Verdict](a.waitReasonForObjection(subject, objection))
	}
	// A proof can fail with no evidence, and a Verdict without a reason would read as a pass.
	return done(Verdict{Refusal: cmp.Or(objection.Refusal, "the check "+objection.Check+" failed")})
}

// waitReasonForObjection is for an objection that is no refusal.
func (a *Activities) waitReasonForObjection(subject string, objection *safety.Objection) waitReason {
	if len(objection.Blockers) > 0 {
		return a.blockedBy(objection.Blockers...)
	}
	reason := a.expecting(subject, "%s", objection.Pending)
	reason.blockers[0].Message += objection.Detail
	reason.blockers[0].Fix = cmp.Or(objection.Fix, reason.blockers[0].Fix)
	return reason
}
