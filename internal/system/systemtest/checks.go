package systemtest

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
)

// noticeTime is long enough for a cluster to notice that a member has started, stopped or fallen behind.
const noticeTime = time.Minute

// safetyCheck is a question that Decant asks the adapter before it stops a member or deletes a disk. The check passes
// if the answer lets Decant go ahead.
type safetyCheck struct {
	name   string
	passes func(*env) bool
	// makeSafe changes a healthy cluster so that the check passes. It is nil if no change is needed.
	makeSafe func(*env)
	// unsafeSituations has, by name, the changes to a healthy cluster after which the check must not pass.
	unsafeSituations map[string]func(*env)
}

func checksFor(cluster system.Cluster) []safetyCheck {
	checks := []safetyCheck{{name: "the cluster is healthy", passes: isHealthy, unsafeSituations: map[string]func(*env){"a member is down": stop(2)}}}
	if _, ok := cluster.(system.BrokerCluster); !ok {
		checks[0].unsafeSituations["a voter is behind"] = fallBehind(2)
		return checks
	}
	checks = append(checks,
		safetyCheck{name: "the pod is the broker", passes: isIdentified},
		safetyCheck{name: "the broker may stop", passes: transferLeadership},
		safetyCheck{name: "the broker is in sync", passes: isCaughtUp,
			unsafeSituations: map[string]func(*env){"it is down": stop(0), "it is behind": fallBehind(0)}},
		safetyCheck{name: "the other brokers have copies", passes: hasCopies, makeSafe: stop(0), unsafeSituations: map[string]func(*env){
			"it runs again":            sequence(stop(0), start(0)),
			"another broker is behind": sequence(fallBehind(2), stop(0)),
		}})
	if _, ok := cluster.(system.Decommissioner); !ok {
		return checks
	}
	startStalledDecommission := func(e *env) { e.repeatUntilTrue(decommission) } // it stalls because the other brokers have every partition
	return append(checks,
		safetyCheck{name: "the move is done", passes: evacuate, makeSafe: emptyBroker,
			unsafeSituations: map[string]func(*env){"replicas are left": startStalledDecommission}},
		safetyCheck{name: "the broker is empty", passes: isEmpty, makeSafe: sequence(emptyBroker, stop(0)), unsafeSituations: map[string]func(*env){
			"it was never emptied": stop(0),
			"replicas are left":    sequence(startStalledDecommission, stop(0)),
			"it is running": func(e *env) {
				if !e.rules.DecommissionRemovesBroker() {
					sequence(emptyBroker, stop(0), start(0))(e)
				}
			},
		}})
}

func (c safetyCheck) test(t *testing.T, adapter Adapter) {
	t.Run("it is safe", func(t *testing.T) { adapter.run(t, c.testWhileSafe) })
	for name, makeUnsafe := range c.unsafeSituations {
		t.Run(name, func(t *testing.T) {
			adapter.run(t, func(e *env) {
				makeUnsafe(e)
				c.testWhileUnsafe(e, adapter, name)
			})
		})
	}
}

// testWhileSafe shows that the check passes on a safe cluster. It then shows that the check fails if every answer is
// lost, empty or null, or comes from another cluster.
func (c safetyCheck) testWhileSafe(e *env) {
	if c.makeSafe != nil {
		c.makeSafe(e)
	}
	for name, filter := range map[string]Filter{"lost": loseAnswer, "empty": emptyAnswer, "null": nullAnswer} {
		e.repeatUntilTrue(c.passes)
		e.withFilter(filter, func() { assert.False(e.t, c.passes(e), "it passes though every answer is %s", name) })
	}
	e.repeatUntilTrue(c.passes)
	e.reconnect("another-cluster")
	assert.False(e.t, c.passes(e), "it passes on the answers of another cluster")
}

// testWhileUnsafe shows that the check fails on an unsafe cluster, whether the answers are stale, intact or damaged. It
// tries each damage that damagesTo lists, one at a time.
func (c safetyCheck) testWhileUnsafe(e *env, adapter Adapter, situation string) {
	// Stale answers are tested first, because once a member has answered from its current state, it never answers from
	// an older state.
	e.SetStale(noticeTime + 10*time.Second)
	assert.False(e.t, c.passes(e), "it passes on stale answers")
	e.SetStale(0)

	var answers []Answer
	e.withFilter(recordAnswers(&answers), func() { require.False(e.t, c.passes(e), "it passes on whole answers") })
	require.NotEmpty(e.t, answers, "the fixture does not call the filter")
	for _, damage := range damagesTo(answers, adapter.OmitsOnlyLists) {
		e.Advance(time.Second)
		isKnownGap := slices.Contains(adapter.KnownGaps, c.name+"/"+situation+"/"+damage.name)
		e.withFilter(damage.filter, func() { assert.Equal(e.t, isKnownGap, c.passes(e), "whether it passes if %s", damage.name) })
	}
}

func isHealthy(e *env) bool {
	state, err := e.Observe(e.ctx)
	return err == nil && len(state.Unhealthy) == 0 && len(state.Brokers)+len(state.Voters) > 0 &&
		!slices.ContainsFunc(state.Brokers, func(b observed.Broker) bool { return !b.Alive }) &&
		!slices.ContainsFunc(state.Voters, func(v model.Voter) bool { return !v.CaughtUp })
}

func isIdentified(e *env) bool {
	identity, err := e.Identify(e.ctx, e.Pod(0))
	return err == nil && identity.ClusterID == e.Ref.ID && identity.BrokerID == 0
}

func isCaughtUp(e *env) bool { return isReady(e.CatchUp(e.ctx, 0)) }

func hasCopies(e *env) bool {
	copies, err := e.InSyncCopies(e.ctx, 0)
	return err == nil && copies.BrokerDown && len(safety.CopyBlockers(copies, "broker 0", nil)) == 0
}

func isEmpty(e *env) bool {
	result, err := e.CheckEmpty(e.ctx, 0)
	return err == nil && result.Empty && result.OutOfService
}

func isReady(readiness system.Readiness, err error) bool {
	return err == nil && readiness.Pending == "" && len(readiness.AtRisk) == 0
}

func start(member int32) func(*env) {
	return func(e *env) { e.Start(member); e.Advance(noticeTime) }
}

func stop(member int32) func(*env) {
	return func(e *env) { e.Stop(member); e.Advance(noticeTime) }
}

func fallBehind(member int32) func(*env) {
	return func(e *env) { e.StopReplicating(member); e.Advance(noticeTime) }
}

// emptyBroker moves the replicas of broker 0 to a new broker. It then checks that broker 0 has left the cluster if, and
// only if, the adapter's DecommissionRemovesBroker says so.
func emptyBroker(e *env) {
	start(3)(e)
	e.repeatUntilTrue(decommission)
	e.repeatUntilTrue(evacuate)
	e.Advance(noticeTime)
	state, err := e.Observe(e.ctx)
	require.NoError(e.t, err)
	_, listed := state.Broker(0)
	require.Equal(e.t, e.rules.DecommissionRemovesBroker(), !listed, "DecommissionRemovesBroker")
}

func sequence(steps ...func(*env)) func(*env) {
	return func(e *env) {
		for _, step := range steps {
			step(e)
		}
	}
}
