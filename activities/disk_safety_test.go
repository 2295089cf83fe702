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

func deletePVCs(f *fixture) string { return runActivity(f, f.DeletePVCs, f.member) }

// afterStoppingPod wraps a step so that the member's pod is deleted just before it, after any other change.
func afterStoppingPod(step func(*fixture) string) func(*fixture) string {
	return func(f *fixture) string {
		if f.kube.Pod(streaming, f.member.Pod).UID == f.member.PodUID {
			f.recreatePod()
		}
		return step(f)
	}
}

// restartOnOldDisk leaves the member running in a new pod on its old disk.
func restartOnOldDisk(f *fixture) {
	f.recreatePod()
	f.uncordon()
	f.elapseUntil(func() bool { return f.kube.Pod(streaming, f.member.Pod).Spec.NodeName != "" })
}

func tolerateCordon(f *fixture) {
	f.recreatePod()
	require.NoError(f.t, f.Kube.TolerateCordon(f.ctx, f.kube.Pod(streaming, f.member.Pod)))
}

func TestAwaitFencedRequiresAStoppedFencedAndEmptyBroker(t *testing.T) {
	step := afterStoppingPod(func(f *fixture) string { return runActivity(f, f.AwaitFenced, f.member) })
	guardTest{system: brokers.Kafka, prepare: prepareEmptiedBroker, run: step, effects: []any{returnsProof}, unsafeCases: map[string]unsafeCase{
		"it has received a replica":                    {"is assigned", addLateTopic},
		"its pod is on the node again":                 {"running again", restartOnOldDisk},
		"its process runs on after its pod is deleted": {"to be fenced", (*fixture).forceDeleteRunningPod},
		"the brokers do not answer":                    brokersUnreachable,
	}}.test(t)
}

func TestAnEmptiedBrokersPVCIsDeletedOnlyOnProof(t *testing.T) {
	guardTest{system: brokers.Kafka, prepare: prepareEmptiedBroker, run: afterStoppingPod(deletePVCs), effects: []any{kubernetes.PVCDeleted, returnsProof}, unsafeCases: map[string]unsafeCase{
		"it has received a replica":                    {"is assigned", addLateTopic},
		"its pod is on the node again":                 {"running again", restartOnOldDisk},
		"its pod tolerates the cordon":                 {"running again", tolerateCordon},
		"its process runs on after its pod is deleted": {"the member is not proven empty and out of service", (*fixture).forceDeleteRunningPod},
		"the PVC is a replacement":                     {`"done":true`, replacePVC},
		"its pool still has it":                        {"part of its node pool again", func(f *fixture) { f.member.Pool, f.member.DiskAction = "brokers", upgrade.FateReplace }},
		"the brokers do not answer":                    brokersUnreachable,
		"another node is down":                         anotherNodeDown,
		"the lock is gone":                             lockLost,
	}}.test(t)
}

func TestAPVCWithReplicasIsDeletedOnlyWithEnoughCopiesElsewhere(t *testing.T) {
	for _, system := range []brokers.Kind{brokers.Kafka, brokers.Redpanda} {
		t.Run(string(system), guardTest{system: system, prepare: prepareRebuild, run: afterStoppingPod(deletePVCs), effects: []any{kubernetes.PVCChanged, kubernetes.PVCDeleted, returnsProof}, unsafeCases: map[string]unsafeCase{
			"it has an only copy":                          {"the only copy", func(f *fixture) { f.addTopic("sole", 1) }},
			"its process runs on after its pod is deleted": {"the member is not proven empty and out of service", (*fixture).forceDeleteRunningPod},
			"another node is down":                         {"another broker is down", anotherNodeDown.change},
			"the brokers do not answer":                    brokersUnreachable,
		}}.test)
	}
}

func TestAnUnregisteredBrokersPVCIsDeletedOnlyIfAllBrokersRunElsewhere(t *testing.T) {
	prepare := func(f *fixture) {
		prepareEmptiedBroker(f)
		f.member.IDUnknown = true
	}
	guardTest{system: brokers.Kafka, prepare: prepare, run: afterStoppingPod(deletePVCs), effects: []any{kubernetes.PVCDeleted}, unsafeCases: map[string]unsafeCase{
		"a member is at its address": {"may be broker-0", (*fixture).forceDeleteRunningPod},
		"the cluster is unhealthy":   {"unhealthy", func(f *fixture) { f.makeLag("broker-1") }},
	}}.test(t)
}

func TestEveryStepThatKeepsADiskFencesAnInFlightDeletion(t *testing.T) {
	for name, c := range map[string]struct {
		step   func(*fixture) string
		fenced bool
	}{
		"a step that keeps nothing": {step: func(f *fixture) string { return runActivity(f, f.AwaitGate, Nothing{}) }},
		"Recommission": {func(f *fixture) string {
			return runActivity(f, f.Recommission, RecommissionInput{Member: f.member, WipeBegun: true})
		}, true},
		"UndoScaleDown": {func(f *fixture) string { return runActivity(f, f.UndoScaleDown, f.member) }, true},
		"CancelMoves": {func(f *fixture) string {
			return runActivity(f, f.CancelMoves, MoveCancellation{Cluster: f.cluster, Nodes: []string{"old-0"}})
		}, true},
		"keepScheduled": {keepMemberScheduled, true},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
				prepareEmptiedBroker(f)
				f.recreatePod()
				asRead := f.kube.PVC(streaming, f.member.PVCs[0].Name)
				require.Contains(f.t, c.step(f), `"done":true`)
				assert.Equal(f.t, c.fenced, apierrors.IsConflict(f.Kube.DeletePVC(f.ctx, asRead)))
			})
		})
	}
}

func TestARecommissionIsTooLateOnceThePVCIsDeleted(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		prepareEmptiedBroker(f)
		in := RecommissionInput{Member: f.member, WipeBegun: true}
		assert.JSONEq(f.t, `{"done":true}`, runActivity(f, f.Recommission, in))
		f.kube.DeletePVC(streaming, f.member.PVCs[0].Name)
		assert.JSONEq(f.t, `{"done":true,"value":true}`, runActivity(f, f.Recommission, in))
	})
}

func keepMemberScheduled(f *fixture) string {
	f.call.KeepScheduled = []model.NodeLocalPod{f.member.AsNodeLocalPod()}
	return runActivity(f, f.AwaitGate, Nothing{})
}

func TestOnlyARecordedMemberThatShouldRunToleratesTheCordon(t *testing.T) {
	prepare := func(f *fixture) {
		f.recordMember("broker-0", upgrade.FateMove)
		f.recreatePod()
	}
	guardTest{system: brokers.Kafka, prepare: prepare, run: keepMemberScheduled, effects: []any{kubernetes.PodChanged}, unsafeCases: map[string]unsafeCase{
		"Decant has stopped it": {"", func(f *fixture) {
			require.NoError(f.t, f.Kube.SetStage(f.ctx, f.call.Owner, f.machine, kube.StageStopping))
		}},
		"the node is a replacement": {"", func(f *fixture) { f.member.NodeUID = "earlier" }},
		"the PVC is a replacement":  {"", replacePVC},
		"the pod does not mount the recorded PVC": {"", func(f *fixture) {
			other := f.kube.PVC(streaming, "datadir-broker-1")
			f.member.PVCs = []model.PVC{{Name: other.Name, UID: other.UID}}
		}},
		"the PVC is deleted meanwhile": {"", func(f *fixture) {
			f.hookOn, f.hook = "get claim", func() { f.kube.DeletePVC(streaming, f.member.PVCs[0].Name) }
		}},
	}}.test(t)
}

func TestAQueuedUpgradeSchedulesNoPodOnANodeThatAnotherHasLocked(t *testing.T) {
	prepare := func(f *fixture) {
		f.recordMember("broker-0", upgrade.FateMove)
		f.recreatePod()
		require.NoError(f.t, f.Kube.DisownCordon(f.ctx, f.machine))
		require.NoError(f.t, f.Kube.ReleaseNodes(f.ctx, f.call.Owner))
	}
	step := func(f *fixture) string { return runActivity(f, f.AwaitUncordon, TriggerNode{Machine: f.machine}) }
	guardTest{system: brokers.Kafka, prepare: prepare, run: step, effects: []any{kubernetes.PodChanged}, unsafeCases: map[string]unsafeCase{
		"the other upgrade locks the node meanwhile": {"an uncordon", func(f *fixture) {
			f.hookOn, f.hook = "list pod", func() { f.kube.Annotate("old-0", "decant/upgrade", "theirs") }
		}},
	}}.test(t)
}
