//go:build soak

package e2e

// In these tests, emptying a broker takes three times as long as the cloud allows.

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/aws"
	"github.com/decant/decant/test/lab/gke"
	"github.com/decant/decant/upgrade"
)

// awaitMoveOutlasting returns once a stalled move has lasted three times the limit.
func (r *runner) awaitMoveOutlasting(limit time.Duration) {
	r.t.Helper()
	r.await("the move to outlast the cloud's limit", func(status upgrade.Status) bool {
		return status.Progress != nil && status.Progress.ReplicasLeft > 0 && time.Since(status.Progress.StartedAt) >= 3*limit
	})
}

func (r *runner) awaitAlarm(kind upgrade.AlarmKind) upgrade.Alarm {
	r.t.Helper()
	ofKind := func(alarm upgrade.Alarm) bool { return alarm.Kind == kind }
	alarms := r.await("the alarm "+string(kind), func(status upgrade.Status) bool { return slices.ContainsFunc(status.Alarms, ofKind) }).Alarms
	return alarms[slices.IndexFunc(alarms, ofKind)]
}

func (r *runner) requireFailedAudit() {
	r.t.Helper()
	report := auditOf(r.t, r.Lab)
	require.True(r.t, report.Violated(audit.DiskErased), "violations: %v", report.Violations)
}

func TestSlowMoveThroughALifecycleHook(t *testing.T) {
	const limit = 8 * time.Second
	account := aws.Start(aws.Options{Hooks: []aws.Hook{{HeartbeatTimeout: limit}}})
	k := newKafkaRunner(t, lab.Options{Vendor: account, Traces: true})
	t.Cleanup(func() { assert.NoError(t, account.Close()) })
	account.Attach(k.Cloud)
	r, received := k.withEnv(account.Env()...).withConfig(triggeredConfig + "\nestimates: {copyRate: 1KiB}\nproviders: {aws: " + account.Config() + "}").withNotifications()
	r.startWorker()
	placement := k.placement()

	k.setLeaderRate(1, 0, 1, 2)
	account.Terminate("old-0", true)
	hooked := r.forUpgrade("hold-old-0")
	assert.Contains(t, hooked.awaitAlarm(upgrade.AlarmDeadline).Message, "emptying old-0 takes about", "the estimate is hours, and the hook's global timeout minutes")
	hooked.awaitMoveOutlasting(limit)
	hooked.awaitThrottle("the cloud limits the time", upgrade.ThrottleLifted)
	assert.Equal(t, "Terminating:Wait", account.Lifecycle("old-0"))
	k.setLeaderRate(1<<30, 0, 1, 2)
	status := hooked.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Len(t, status.Alarms, 1)
	assert.Empty(t, account.Lifecycle("old-0"))
	hooked.requireTraced("kafka AlterPartitionAssignments", "aws autoscaling:CompleteLifecycleAction", "notification POST")
	assert.Len(t, r.nodeNames(), 3, "the group's replacement stays, and the surge machine has gone")
	k.requirePlacement(placement)

	// The same move, with the hook left to time out.
	k.setLeaderRate(1, 0, 1, 2)
	account.Terminate("old-1", true)
	lost := r.forUpgrade("hold-old-1")
	lost.awaitMove()
	account.TimeOutHook("old-1", aws.HookName)
	assert.Contains(t, lost.awaitAlarm(upgrade.AlarmHoldLost).Message, "streaming/broker-1")
	lost.awaitBlocker(upgrade.ReasonHoldLost, "old-1")
	lost.awaitEvents(received, upgrade.EventAlarm)
	r.eventually("the machine to go", func(context.Context) bool { return account.Lifecycle("old-1") == "" })
	r.requireFailedAudit()
}

func TestSlowMoveThroughANewPool(t *testing.T) {
	const limit = 3 * time.Second
	address := guardAddress(t)
	r, project := newGKERunner(t, lab.Options{System: lab.Redpanda, Brokers: 4, MoveTime: time.Second, Guard: address})
	r.startWorker("--guard", address)

	r.Redpanda.PauseMoves()
	r.start("--nodes", "old-0", "--provider", "gke")
	r.awaitMoveOutlasting(limit)
	assert.NotContains(t, project.Requests(), "deleteInstances", "the cloud is asked to take nothing before the data has moved")
	r.Redpanda.ResumeMoves()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []int{3, 1}, []int{project.Size(gke.OldPool, lab.Zone(0)), project.Size(gke.NewPool, lab.Zone(0))})

	// The same move, begun by the cloud's own upgrade. Not even the guard can extend that time limit.
	r.optIn("move", time.Hour)
	r.Redpanda.PauseMoves()
	drained, err := project.UpgradeNode(t.Context(), "old-1", limit)
	require.NoError(t, err)
	assert.False(t, drained)
	r.requireFailedAudit()
}
