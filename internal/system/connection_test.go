package system_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

// The fakes embed nil interfaces, so any call that reaches the adapter panics.
func TestAMissingOptionalInterfaceNeverPassesAProof(t *testing.T) {
	ctx, c := t.Context(), system.Connection{Cluster: struct{ system.Cluster }{}}
	unsupported := func(result any, err error) {
		t.Helper()
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.Zero(t, result)
	}
	unsupported(c.Identify(ctx, nil))
	unsupported(c.TransferLeadership(ctx, 0, nil))
	unsupported(c.CatchUp(ctx, 0))
	unsupported(c.RestoreLeadership(ctx, 0, nil))
	unsupported(c.InSyncCopies(ctx, 0))
	unsupported(nil, c.Decommission(ctx, 0, system.MoveOptions{}))
	unsupported(c.ContinueDecommission(ctx, 0, system.MoveOptions{}))
	unsupported(c.CheckEmpty(ctx, 0))
	unsupported(c.Recommission(ctx, 0, nil))
	unsupported(nil, c.Unregister(ctx, 0))
	unsupported(c.ReplaceVoter(ctx, model.Voter{}))
	assert.False(t, c.CanReplaceBrokers())
	assert.False(t, c.CanReplaceVoters())
}

func TestAStepThatASystemDoesNotNeedDoesNothing(t *testing.T) {
	ctx, c := t.Context(), system.Connection{Cluster: struct{ system.Cluster }{}}
	nothing := func(result any, err error) {
		t.Helper()
		assert.NoError(t, err)
		assert.Zero(t, result)
	}
	nothing(nil, c.Unthrottle(ctx, nil))
	nothing(c.Uncordon(ctx, nil))
	nothing(nil, c.DelayRecovery(ctx, 0, nil))
	nothing(c.ClearStaleMaintenance(ctx))
	nothing(nil, c.CheckRights(ctx))
	movement, err := c.RestorePlacement(ctx, nil, system.MoveOptions{})
	assert.NoError(t, err)
	assert.Equal(t, system.MoveStatus{Done: true}, movement)

	c.Cluster = struct {
		system.Cluster
		system.Decommissioner
	}{}
	nothing(nil, c.Unregister(ctx, 0))
}
