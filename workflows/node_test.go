package workflows

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/sdk/workflow"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// nodeWithBroker returns a node with one broker, whose next step is the first that takes the node out of service.
func nodeWithBroker(t *task, diskAction upgrade.Fate) *nodeRun {
	decision := model.NodeDecision{Action: model.MachineReplace, Members: []model.Member{{Pod: "broker-0", Node: "old-0", DiskAction: diskAction}}}
	t.Task.Ahead = []upgrade.Step{upgrade.StepDeleteClaims, upgrade.StepDrain, upgrade.StepUpgradeMachine, upgrade.StepWaitHealthy}
	if diskAction == upgrade.FateKeep {
		t.Task.Ahead[0], t.Task.Ahead[1], decision.Action = upgrade.StepDrain, upgrade.StepStop, model.MachineReboot
	}
	return &nodeRun{task: t, decision: decision, hasTurn: true}
}

func TestTheStepsOfANodeAfterEachRefusalOrFailure(t *testing.T) {
	const (
		wipe    = "StopMembers AwaitOut DeleteClaims AwaitClaimsGone"
		again   = " Cordon BackOff AwaitEmpty "
		machine = " Drain GiveUpMachine AwaitRemoval"
		rest    = machine + " AwaitReturn AwaitHealthy"
		reboot  = " GiveUpMachine AwaitRestart AwaitReturn AwaitCatchUp StepUp AwaitHealthy"
	)
	deleted := func(input json.RawMessage) any {
		var in activities.RecommissionInput
		return json.Unmarshal(input, &in) == nil && in.WipeBegun
	}
	for name, c := range map[string]struct {
		diskAction upgrade.Fate
		script     answers
		want       string
	}{
		"every proof passes":       {upgrade.FateMove, nil, wipe + rest},
		"the stop is refused":      {upgrade.FateMove, answers{"StopMembers": {refusal}}, "StopMembers" + again + wipe + rest},
		"the broker is not fenced": {upgrade.FateMove, answers{"AwaitOut": {refusal}}, "StopMembers AwaitOut" + again + wipe + rest},
		"the deletion is refused":  {upgrade.FateMove, answers{"DeleteClaims": {refusal}}, "StopMembers AwaitOut DeleteClaims" + again + wipe + rest},
		"the scaling is refused": {upgrade.FateRetire, answers{"ScaleAway": {refusal}},
			"ScaleAway ScaleBack" + again + "ScaleAway AwaitOut DeleteClaims AwaitClaimsGone" + machine + " Forget AwaitHealthy"},

		"a disk is kept":                  {upgrade.FateKeep, nil, "Drain StopMembers AwaitStopped" + reboot},
		"a node goes down while it stops": {upgrade.FateKeep, answers{"AwaitStopped": {false}}, "Drain StopMembers AwaitStopped StopMembers AwaitStopped" + reboot},

		"the run fails before a deletion arrives": {upgrade.FateMove, answers{"DeleteClaims": {failure}}, "StopMembers AwaitOut DeleteClaims Recall Finish AwaitReturn"},
		"the run fails after a deletion has arrived": {upgrade.FateMove, answers{"DeleteClaims": {failure}, "Recall": {deleted}},
			"StopMembers AwaitOut DeleteClaims Recall " + wipe + " Finish AwaitReturn"},
		"the run fails while a broker with data is stopped": {upgrade.FateRebuild, answers{"AwaitOut": {failure}}, "StopMembers AwaitOut Cordon Recall Finish AwaitReturn StepUp"},
		"the removal request may have arrived":              {upgrade.FateMove, answers{"GiveUpMachine": {failure}, "LeaveCordon": {true}}, wipe + " Drain GiveUpMachine LeaveCordon AwaitReturn"},
		"the removal request was never sent":                {upgrade.FateMove, answers{"GiveUpMachine": {failure}}, wipe + " Drain GiveUpMachine LeaveCordon Finish AwaitReturn"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, callsOf(t, c.script, func(ctx workflow.Context, task *task) error {
				n := nodeWithBroker(task, c.diskAction)
				if err := n.runRemainingSteps(ctx); err != nil {
					return n.undo(ctx)
				}
				return nil
			}))
		})
	}
}

func TestNoMemberIsAllowedBackOntoAMachineThatMayBeRemoved(t *testing.T) {
	for sent, want := range map[bool]string{false: "Cordon", true: ""} {
		assert.Equal(t, want, callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			n := nodeWithBroker(task, upgrade.FateKeep)
			n.removalOrReboot.sent = sent
			return n.allowMembersBack(ctx)
		}))
	}
}

func TestTheProofsForADiskAndAMachineAreKept(t *testing.T) {
	disk, machine := upgrade.Proof{Subject: "PVC"}, upgrade.Proof{Subject: "machine"}
	var kept []upgrade.Proof
	callsOf(t, answers{"DeleteClaims": {activities.Verdict{Proof: &disk}}, "GiveUpMachine": {activities.MachineHandover{Proof: &machine}}}, func(ctx workflow.Context, task *task) error {
		defer func() { kept = task.Task.Proofs }()
		return nodeWithBroker(task, upgrade.FateMove).runRemainingSteps(ctx)
	})
	assert.Equal(t, []upgrade.Proof{disk, machine}, kept)
}

func TestASurgeBrokerIsEmptiedFirstAndStaysIfAProofFails(t *testing.T) {
	const emptied = "PinSurge Decommission AwaitEmpty ScaleAway "
	for refusingActivity, want := range map[string]string{
		"nobody":       emptied + "AwaitOut DeleteClaims AwaitClaimsGone Forget PinSurge",
		"ScaleAway":    emptied + "BackOff PinSurge",
		"DeleteClaims": emptied + "AwaitOut DeleteClaims ScaleBack BackOff PinSurge",
	} {
		script := answers{refusingActivity: {refusal}, "PinSurge": {activities.SurgeBrokers{Members: []model.Member{{Pod: "broker-3", DiskAction: upgrade.FateRetire}}}}}
		assert.Equal(t, want, callsOf(t, script, func(ctx workflow.Context, task *task) error {
			return (&groupRun{task: task}).removeSurge(ctx, model.ClusterRef{})
		}), refusingActivity)
	}
}

func TestTwoMachinesOfOneNameAreRemovedUnderDifferentKeys(t *testing.T) {
	const name = "ip-10-0-0-7"
	var keys []string
	record := func(input json.RawMessage) any {
		var operation activities.MachineOperation
		assert.NoError(t, json.Unmarshal(input, &operation))
		keys = append(keys, operation.Key)
		return nil
	}
	unjoined := activities.SurplusMachine{Machine: model.Machine{Node: name}}
	joined := func(uid types.UID) activities.SurplusMachine {
		return activities.SurplusMachine{Machine: model.Machine{Node: name, UID: uid}, Joined: true}
	}
	script := answers{"TakeSpare": {unjoined, unjoined, unjoined, joined("first"), joined("second")}, "GiveUpMachine": {record, record, record, record, record}}
	callsOf(t, script, func(ctx workflow.Context, task *task) error {
		n := nodeWithBroker(task, upgrade.FateMove)
		group := &groupRun{task: task}
		group.surplusMachines = []string{name, name}
		return errors.Join(
			n.removeUnusableMachine(ctx, "add-replacement", 0, name), n.removeUnusableMachine(ctx, "add-replacement", 1, name), n.removeUnusableMachine(ctx, "add-surge-0", 0, name),
			group.removeSurplusMachines(ctx),
		)
	})
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), 5, keys)
}

func TestANodeWithNoGroupRemovesItsOwnSurplusMachine(t *testing.T) {
	request := func(input json.RawMessage) any {
		assert.JSONEq(t, `["added-1"]`, string(input))
		return activities.SurplusMachine{Machine: model.Machine{Node: "added-1"}}
	}
	assert.Equal(t, "TakeSpare GiveUpMachine AwaitRemoval", callsOf(t, answers{"TakeSpare": {request}}, func(ctx workflow.Context, task *task) error {
		task.result.SurplusMachines = []string{"added-1"}
		return (&nodeRun{task: task}).removeOwnSurplusMachines(ctx, nil)
	}))
}

func TestAnAbortCancelsARebuildThatWasRequestedBeforeIt(t *testing.T) {
	for requestedAfterAbort, want := range map[bool]string{false: "Finish", true: "StopMembers AwaitOut DeleteClaims AwaitClaimsGone Finish AwaitReturn AwaitRefill StepUp"} {
		assert.Equal(t, want, callsOf(t, nil, func(ctx workflow.Context, task *task) error {
			n := nodeWithBroker(task, upgrade.FateRebuild)
			n.rebuilding, n.rollingBack = true, requestedAfterAbort
			assert.ErrorIs(t, n.finishOrRollBack(ctx, workflow.ErrCanceled), workflow.ErrCanceled)
			return nil
		}))
	}
}

func TestAnAbortWaitsForABrokerThatWasStoppedBeforeItsRebuildWasRequested(t *testing.T) {
	assert.Equal(t, "Finish AwaitReturn StepUp", callsOf(t, nil, func(ctx workflow.Context, task *task) error {
		n := nodeWithBroker(task, upgrade.FateRebuild)
		n.stopBegun, n.rebuilding = true, true
		assert.ErrorIs(t, n.finishOrRollBack(ctx, workflow.ErrCanceled), workflow.ErrCanceled)
		return nil
	}))
}
