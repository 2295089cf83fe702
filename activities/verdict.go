package activities

import (
	"cmp"
	"slices"
	"time"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// Verdict is the result of a step that needs proof that the cluster can do without a member.
type Verdict struct {
	// Refusal says why the proof failed. The member must then run again, and be emptied again.
	Refusal string `json:"refused,omitempty"` // stored histories use this JSON name
	// Proof is nil if there was nothing left to do. If Refusal is set too, Proof is the proof for the PVCs that were
	// deleted before the refusal.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// PodProofs has the proofs for the members whose disks, such as an emptyDir, are erased together with their pods.
	PodProofs PodProofs `json:"withPod,omitempty"` // stored histories use this JSON name
}

// PodProofs maps a member's namespace/name to the proof that its disk may be erased with its pod.
type PodProofs map[string]*upgrade.Proof

// addToOutcome adds the proofs from all polls to an activity's result. The last poll alone may have no proof, because
// an earlier poll may have removed the pod without getting a reply.
func (p PodProofs) addToOutcome(outcome Outcome[Verdict], err error) (Outcome[Verdict], error) {
	if outcome.Done && outcome.Value.Refusal == "" && len(p) > 0 {
		outcome.Value.PodProofs = p
	}
	return outcome, err
}

func (a *Activities) newProof(subject, evidence string) *upgrade.Proof {
	return &upgrade.Proof{Subject: subject, Evidence: evidence, ReadAt: a.Clock.Now().UTC()}
}

// newCheckInput returns the input that all the safety checks of a member share. The caller adds what its checks need.
func (s session) newCheckInput(call Call, member model.Member, objects inventory.Objects) *safety.MemberInput {
	return &safety.MemberInput{Member: member, Cluster: s, WaveMembers: call.WaveMembers, Snapshot: observed.Snapshot{Objects: objects}}
}

// objectionAsVerdict returns the result of a poll whose safety checks have objected or failed: the error, a wait, or a
// Verdict with a Refusal. subject names what was checked.
func (a *Activities) objectionAsVerdict(subject string, objection *safety.Objection, err error) (Verdict, error) {
	switch {
	case err != nil:
		return Verdict{}, err
	case len(objection.Blockers) > 0 || objection.Pending != "":
		return Verdict{}, a.objectionAsWait(subject, objection)
	}
	// Never leave Refusal empty, because that would mean success. A proof can fail without giving any evidence.
	return Verdict{Refusal: cmp.Or(objection.Refusal, "the check "+objection.Check+" failed")}, nil
}

// objectionAsWait returns the wait for an objection. It turns even a Refusal into a wait, because some steps return no
// Verdict and so cannot refuse.
func (a *Activities) objectionAsWait(subject string, objection *safety.Objection) waitError {
	if len(objection.Blockers) > 0 {
		return a.blockedBy(objection.Blockers...)
	}
	reason := a.expecting(subject, "%s", cmp.Or(objection.Pending, "this problem to clear: "+objection.Refusal))
	reason.blockers[0].Message += objection.Detail
	reason.blockers[0].Fix = cmp.Or(objection.Fix, reason.blockers[0].Fix)
	return reason
}

// electionGrace makes a step wait while its proof fails, because the cause may be the leader elections that follow a
// member's stop. If the proof still fails, or the cluster still does not answer, after a grace period, the step
// refuses. The workflow then restarts the node's members, which the cluster may need.
type electionGrace struct {
	a            *Activities
	member       model.Member
	waveMembers  []model.WaveMember
	failingSince time.Time
}

// refuseOrWait returns the result of a poll whose proof has failed with the given evidence, or could not be read
// because of err. It grants the grace period only if the stop can have caused an election.
func (g *electionGrace) refuseOrWait(evidence string, err error) (Verdict, error) {
	sharesNodeWithVoter := slices.ContainsFunc(g.waveMembers, func(other model.WaveMember) bool { return other.IsVoter && other.Node == g.member.Node })
	mayBeElection := g.member.IsVoter() || g.member.RebuildsBroker() || err != nil && sharesNodeWithVoter
	if !mayBeElection {
		return Verdict{Refusal: evidence}, err
	}
	if err != nil {
		evidence = err.Error()
	}
	g.failingSince = cmp.Or(g.failingSince, g.a.Clock.Now())
	if g.a.Clock.Since(g.failingSince) >= 2*errorGracePeriod {
		return Verdict{Refusal: evidence}, nil
	}
	return Verdict{}, waitOrError(waitFor("the other members to be caught up: %s", evidence), err)
}
