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

// change is a sequence of calls that changes a cluster and then undoes the change. Each call reports whether it is done.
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
		"is not made before the undo log has it": c.testWithoutUndoLog,
		"is not made to another cluster":         c.testOnAnotherCluster,
	} {
		t.Run(name, func(t *testing.T) { adapter.run(t, sequence(c.prepare, test)) })
	}
}

// testRepeats first loses the answers to each call's writes. It then repeats the call from a new connection until the
// call is done, and once more after that.
func (c change) testRepeats(e *env) {
	loseWrites := func(answer Answer) ([]byte, error) {
		if answer.Write {
			return lose(answer)
		}
		return answer.JSON, nil
	}
	for i, call := range c.calls {
		e.withFilter(loseWrites, func() { call(e) })
		e.Advance(2 * time.Second) // until the members show the writes
		e.reconnect(e.Ref.ID)
		e.await(call)
		before := e.Changes()
		assert.True(e.t, call(e), "call %d fails when it is repeated", i)
		assert.Equal(e.t, before, e.Changes(), "call %d changes something when it is repeated", i)
	}
	e.await(func(e *env) bool { return len(e.Changes()) == 0 })
	e.await(isHealthy)
}

func (c change) testWithoutUndoLog(e *env) {
	unsaved := errors.New("the lock is gone")
	e.undoLog.SaveErr = unsaved
	assert.False(e.t, e.writes(c.calls[0]))
	err := e.err
	e.undoLog.SaveErr = nil
	if e.writes(c.calls[0]) {
		assert.ErrorIs(e.t, err, unsaved)
	}
}

// testOnAnotherCluster tries each call on another cluster, with the undo log that the earlier calls have filled.
func (c change) testOnAnotherCluster(e *env) {
	own := e.Ref.ID
	for i, call := range c.calls {
		e.reconnect("another-cluster")
		require.False(e.t, e.writes(call), "call %d", i)
		e.reconnect(own)
		e.await(call)
	}
}

// writes makes a call once, and reports whether it sent a write.
func (e *env) writes(call func(*env) bool) bool {
	var answers []Answer
	e.withFilter(record(&answers), func() { call(e) })
	return slices.ContainsFunc(answers, func(answer Answer) bool { return answer.Write })
}

func transferLeadership(e *env) bool {
	var readiness system.Readiness
	readiness, e.err = e.TransferLeadership(e.ctx, 0, e.undoLog)
	return isReady(readiness, e.err)
}

func delayRecovery(e *env) bool { return e.DelayRecovery(e.ctx, 0, e.undoLog) == nil }

func restoreLeadership(e *env) bool { return isReady(e.RestoreLeadership(e.ctx, 0, e.undoLog)) }

func decommission(e *env) bool {
	e.err = e.Decommission(e.ctx, 0, e.moveOptions())
	return e.err == nil
}

func evacuate(e *env) bool {
	movement, err := e.Evacuate(e.ctx, 0, e.moveOptions())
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
