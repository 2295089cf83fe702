package activities

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

func deleteClaims(s *scene) string { return perform(s, s.DeletePVCs, s.member) }

// stoppedBefore has the member's pod deleted just before a step, after whatever else has changed.
func stoppedBefore(step func(*scene) string) func(*scene) string {
	return func(s *scene) string {
		if s.kube.Pod(streaming, s.member.Pod).UID == s.member.PodUID {
			s.recreate()
		}
		return step(s)
	}
}

// runAgain leaves the member in a new pod on its disk.
func runAgain(s *scene) {
	s.recreate()
	s.uncordon()
	s.until(func() bool { return s.kube.Pod(streaming, s.member.Pod).Spec.NodeName != "" })
}

func aboutToRunAgain(s *scene) {
	s.recreate()
	require.NoError(s.t, s.Kube.TolerateCordon(s.ctx, s.kube.Pod(streaming, s.member.Pod)))
}

func TestAMovedBrokerIsOutOnlyOnceItIsStoppedFencedAndEmpty(t *testing.T) {
	step := stoppedBefore(func(s *scene) string { return perform(s, s.AwaitFenced, s.member) })
	trial{system: brokers.Kafka, prepare: emptied, step: step, effects: []any{proven}, obstacle: map[string]obstacle{
		"it has received a replica":    {"is assigned", newTopic},
		"its pod is on the node again": {"running again", runAgain},
		"its process outlives its pod": {"to be fenced", (*scene).outlivePod},
		"the brokers do not answer":    brokersSilent,
	}}.run(t)
}

func TestAMovedBrokersClaimIsDeletedOnlyOnProof(t *testing.T) {
	trial{system: brokers.Kafka, prepare: emptied, step: stoppedBefore(deleteClaims), effects: []any{kubernetes.PVCDeleted, proven}, obstacle: map[string]obstacle{
		"it has received a replica":    {"is assigned", newTopic},
		"its pod is on the node again": {"running again", runAgain},
		"its pod has been let back":    {"running again", aboutToRunAgain},
		"its process outlives its pod": {"not proven empty and stopped", (*scene).outlivePod},
		"the claim is a replacement":   {`"done":true`, otherClaim},
		"its pool still has it":        {"in its pool again", func(s *scene) { s.member.Pool, s.member.DiskAction = "brokers", upgrade.FateReplace }},
		"the brokers do not answer":    brokersSilent,
		"another node is down":         anotherNodeDown,
		"the lock is gone":             unlocked,
	}}.run(t)
}

func TestAFullClaimIsDeletedOnlyWithEnoughCopiesElsewhere(t *testing.T) {
	for _, system := range []brokers.Kind{brokers.Kafka, brokers.Redpanda} {
		t.Run(string(system), trial{system: system, prepare: toRebuild, step: stoppedBefore(deleteClaims), effects: []any{kubernetes.PVCChanged, kubernetes.PVCDeleted, proven}, obstacle: map[string]obstacle{
			"it has an only copy":          {"the only copy", func(s *scene) { s.addTopic("sole", 1) }},
			"its process outlives its pod": {"not proven empty and stopped", (*scene).outlivePod},
			"another node is down":         {"another broker is down", anotherNodeDown.change},
			"the brokers do not answer":    brokersSilent,
		}}.run)
	}
}

func TestTheClaimOfABrokerWithNoIDIsDeletedOnlyIfAllMembersAreElsewhere(t *testing.T) {
	prepare := func(s *scene) {
		emptied(s)
		s.member.Unregistered = true
	}
	trial{system: brokers.Kafka, prepare: prepare, step: stoppedBefore(deleteClaims), effects: []any{kubernetes.PVCDeleted}, obstacle: map[string]obstacle{
		"a member is at its address": {"may be broker-0", (*scene).outlivePod},
		"the cluster is unhealthy":   {"unhealthy", func(s *scene) { s.lag("broker-1") }},
	}}.run(t)
}

func TestWhateverKeepsADiskVoidsADeletionThatIsOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		step   func(*scene) string
		voided bool
	}{
		"a step that keeps nothing": {step: func(s *scene) string { return perform(s, s.AwaitGate, Nothing{}) }},
		"Recall": {func(s *scene) string {
			return perform(s, s.Recommission, RecommissionInput{Member: s.member, MayBeDeleting: true})
		}, true},
		"ScaleBack": {func(s *scene) string { return perform(s, s.UndoScaleDown, s.member) }, true},
		"Rescind": {func(s *scene) string {
			return perform(s, s.CancelMoves, MoveCancellation{Cluster: s.cluster, Nodes: []string{"old-0"}})
		}, true},
		"tending": {tendMember, true},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
				emptied(s)
				s.recreate()
				asRead := s.kube.PVC(streaming, s.member.PVCs[0].Name)
				require.Contains(s.t, c.step(s), `"done":true`)
				assert.Equal(s.t, c.voided, apierrors.IsConflict(s.Kube.DeletePVC(s.ctx, asRead)))
			})
		})
	}
}

func TestARecallIsTooLateOnceTheClaimIsDeleted(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		emptied(s)
		retreat := RecommissionInput{Member: s.member, MayBeDeleting: true}
		assert.JSONEq(s.t, `{"done":true}`, perform(s, s.Recommission, retreat))
		s.kube.DeletePVC(streaming, s.member.PVCs[0].Name)
		assert.JSONEq(s.t, `{"done":true,"value":true}`, perform(s, s.Recommission, retreat))
	})
}

func tendMember(s *scene) string {
	s.call.KeepScheduled = []model.NodeLocalPod{s.member.AsNodeLocalPod()}
	return perform(s, s.AwaitGate, Nothing{})
}

func TestOnlyThePinnedMemberIsLetBackAndOnlyWhileItIsToRun(t *testing.T) {
	prepare := func(s *scene) {
		s.pin("broker-0", upgrade.FateMove)
		s.recreate()
	}
	trial{system: brokers.Kafka, prepare: prepare, step: tendMember, effects: []any{kubernetes.PodChanged}, obstacle: map[string]obstacle{
		"Decant has stopped it": {"", func(s *scene) {
			require.NoError(s.t, s.Kube.SetStage(s.ctx, s.call.Owner, s.machine, kube.StageStopping))
		}},
		"the node is a replacement":  {"", func(s *scene) { s.member.NodeUID = "earlier" }},
		"the claim is a replacement": {"", otherClaim},
		"the pod does not mount the pinned claim": {"", func(s *scene) {
			other := s.kube.PVC(streaming, "datadir-broker-1")
			s.member.PVCs = []model.PVC{{Name: other.Name, UID: other.UID}}
		}},
		"the claim is deleted meanwhile": {"", func(s *scene) {
			s.cue, s.meanwhile = "get claim", func() { s.kube.DeletePVC(streaming, s.member.PVCs[0].Name) }
		}},
	}}.run(t)
}

func TestAQueuedUpgradeLetsNoPodBackOntoANodeThatAnotherHolds(t *testing.T) {
	prepare := func(s *scene) {
		s.pin("broker-0", upgrade.FateMove)
		s.recreate()
		require.NoError(s.t, s.Kube.DisownCordon(s.ctx, s.machine))
		require.NoError(s.t, s.Kube.ReleaseNodes(s.ctx, s.call.Owner))
	}
	step := func(s *scene) string { return perform(s, s.AwaitUncordon, TriggerNode{Machine: s.machine}) }
	trial{system: brokers.Kafka, prepare: prepare, step: step, effects: []any{kubernetes.PodChanged}, obstacle: map[string]obstacle{
		"the other takes it meanwhile": {"an uncordon", func(s *scene) {
			s.cue, s.meanwhile = "list pod", func() { s.kube.Annotate("old-0", "decant/upgrade", "theirs") }
		}},
	}}.run(t)
}
