package systemtest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
)

// change is a sequence of adapter calls that changes a cluster and then undoes the change. Each call returns true once
// its part of the work is done.
type change struct {
	name    string
	prepare func(*env)
	calls   []func(*env) bool
}

func changesFor(cluster system.Cluster) (changes []change) {
	if _, ok := cluster.(system.BrokerCluster); ok {
		changes = append(changes, change{"a restart", sequence(), []func(*env) bool{transferLeadership, delayRecovery, restoreLeadership}})
	}
	if _, ok := cluster.(system.Decommissioner); ok {
		changes = append(changes,
			change{"a cancelled decommission", start(3), []func(*env) bool{decommission, recommission, restorePlacement, unthrottle}},
			change{"a finished decommission", start(3), []func(*env) bool{decommission, evacuate, uncordon, restorePlacement, unthrottle}})
	}
	return changes
}

func (c change) test(t *testing.T, adapter Adapter) {
	for name, test := range map[string]func(*env){
		"is safe to repeat and is undone":        c.testRepeats,
		"is not made before the undo log has it": c.testWhenUndoLogFails,
		"is not made to another cluster":         c.testOnAnotherCluster,
	} {
		t.Run(name, func(t *testing.T) { adapter.run(t, sequence(c.prepare, test)) })
	}
}

// testRepeats shows that each call is safe to repeat. It makes the call once while the answers to its writes are lost.
// It then repeats the call from a new connection until the call is done, and checks that one more call changes nothing.
func (c change) testRepeats(e *env) {
	loseWrites := func(answer Answer) ([]byte, error) {
		if answer.Write {
			return loseAnswer(answer)
		}
		return answer.JSON, nil
	}
	for i, call := range c.calls {
		e.withFilter(loseWrites, func() { call(e) })
		e.Advance(2 * time.Second) // give the members time to apply the writes
		e.reconnect(e.Ref.ID)
		e.repeatUntilTrue(call)
		before := e.Changes()
		assert.True(e.t, call(e), "call %d fails when it is repeated", i)
		assert.Equal(e.t, before, e.Changes(), "call %d changes something when it is repeated", i)
	}
	e.repeatUntilTrue(func(e *env) bool { return len(e.Changes()) == 0 })
	e.repeatUntilTrue(isHealthy)
}

// testWhenUndoLogFails shows that the first call sends no write while the undo log cannot be saved. If that call
// normally does write, it must also return the undo log's error.
func (c change) testWhenUndoLogFails(e *env) {
	saveErr := errors.New("the lock is gone")
	e.undoLog.SaveErr = saveErr
	assert.False(e.t, e.sendsWrite(c.calls[0]))
	err := e.firstCallErr
	e.undoLog.SaveErr = nil
	if e.sendsWrite(c.calls[0]) {
		assert.ErrorIs(e.t, err, saveErr)
	}
}

// testOnAnotherCluster shows that no call sends a write if the cluster's id is not the expected id. After each such
// attempt it completes the call with the right id, so that the next call finds the undo log that it needs.
func (c change) testOnAnotherCluster(e *env) {
	ownClusterID := e.Ref.ID
	for i, call := range c.calls {
		e.reconnect("another-cluster")
		require.False(e.t, e.sendsWrite(call), "call %d", i)
		e.reconnect(ownClusterID)
		e.repeatUntilTrue(call)
	}
}

// sendsWrite makes the call once, and reports whether the call sent a write to the cluster.
func (e *env) sendsWrite(call func(*env) bool) bool {
	var answers []Answer
	e.withFilter(recordAnswers(&answers), func() { call(e) })
	return slices.ContainsFunc(answers, func(answer Answer) bool { return answer.Write })
}

func transferLeadership(e *env) bool {
	var readiness system.Readiness
	readiness, e.firstCallErr = e.TransferLeadership(e.ctx, 0, e.undoLog)
	return isReady(readiness, e.firstCallErr)
}

func delayRecovery(e *env) bool { return e.DelayRecovery(e.ctx, 0, e.undoLog) == nil }

func restoreLeadership(e *env) bool { return isReady(e.RestoreLeadership(e.ctx, 0, e.undoLog)) }

func decommission(e *env) bool {
	e.firstCallErr = e.Decommission(e.ctx, 0, e.moveOptions())
	return e.firstCallErr == nil
}

func evacuate(e *env) bool {
	movement, err := e.ContinueDecommission(e.ctx, 0, e.moveOptions())
	return err == nil && movement.Done
}

func recommission(e *env) bool {
	removed, err := e.Recommission(e.ctx, 0, e.undoLog)
	return err == nil && !removed
}

func uncordon(e *env) bool { return isReady(e.Uncordon(e.ctx, e.undoLog)) }

func restorePlacement(e *env) bool {
	movement, err := e.RestorePlacement(e.ctx, nil, system.MoveOptions{Throttle: e.moveOptions().Throttle, UndoLog: e.undoLog})
	return err == nil && movement.Done
}

func unthrottle(e *env) bool { return e.Unthrottle(e.ctx, e.undoLog) == nil }
