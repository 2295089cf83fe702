package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

var predecessor = model.Machine{Node: machine.Node, UID: "predecessor"}

func TestRemovalIsRequestedOnlyForANodeInProgressAndNoLateStepUndoesIt(t *testing.T) {
	ctx := t.Context()
	client, api := newClient(newNode(machine.Node))
	stage := func() kube.Stage { return us.StageOf(readNode(t, client, machine.Node)) }
	requestRemovalAt := func(bootID string) (string, error) {
		node := readNode(t, client, machine.Node)
		node.Status.NodeInfo.BootID = bootID
		_, err := api.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		require.NoError(t, err)
		return client.MarkRemovalRequested(ctx, us, machine)
	}
	require.NoError(t, client.LockNodes(ctx, us, []string{machine.Node}, nil))
	_, err := requestRemovalAt("early")
	require.ErrorAs(t, err, new(*kube.InterferenceError))
	require.NoError(t, client.ClearRemovalRequested(ctx, us, machine.Node))
	require.Equal(t, kube.StageWaiting, stage())

	require.NoError(t, errOf(client.Cordon(ctx, us, machine)))
	for _, bootID := range []string{"first", "second"} {
		recorded, err := requestRemovalAt(bootID)
		require.NoError(t, err)
		assert.Equal(t, "first", recorded, "a repeat must not hide the reboot")
	}
	require.NoError(t, client.Postpone(ctx, us, machine.Node, false))
	require.NoError(t, client.ForceCordon(ctx, us, machine))
	require.Equal(t, kube.StageRemovalRequested, stage())

	require.NoError(t, client.ClearRemovalRequested(ctx, us, machine.Node))
	require.Equal(t, kube.StageStopping, stage())
}

func TestForceCordonChangesOnlyTheRecordedNode(t *testing.T) {
	for name, c := range map[string]struct {
		machine model.Machine
		stage   kube.Stage
	}{
		"the recorded node":             {machine: machine, stage: kube.StageWorking},
		"another node of the same name": {machine: predecessor},
	} {
		client, _ := newClient(newNode(machine.Node))
		assert.NoError(t, client.ForceCordon(t.Context(), us, c.machine), name)
		node := readNode(t, client, machine.Node)
		assert.Equal(t, c.stage, us.StageOf(node), name)
		assert.Equal(t, c.stage != "", node.Spec.Unschedulable, name)
	}
}

func TestDisownCordonKeepsOnlyTheRecordedNodeCordoned(t *testing.T) {
	ctx, interference := t.Context(), new(*kube.InterferenceError)
	client, _ := newClient(newNode(machine.Node))
	require.NoError(t, client.LockNodes(ctx, us, []string{machine.Node}, nil))
	require.ErrorAs(t, client.DisownCordon(ctx, machine), interference, "the node is not cordoned")
	require.NoError(t, errOf(client.Cordon(ctx, us, machine)))
	require.ErrorAs(t, client.DisownCordon(ctx, predecessor), interference)
	require.NoError(t, client.DisownCordon(ctx, machine))
	require.NoError(t, client.ReleaseNodes(ctx, us))
	assert.True(t, readNode(t, client, machine.Node).Spec.Unschedulable)
}
