//go:build soak

package e2e

import (
	"context"
	"encoding/json"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestLocalResumesAfterInterruptAndCrash(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1}).withEnv("DECANT_CONFIG=", "TEMPORAL_ADDRESS="+closedAddress())
	command := []string{"upgrade", "--local", "--nodes", "old-0", "--settle", "0s", "--yes", "--id", id}
	assert.Contains(t, r.withEnv("PATH=").decant(1, command...).stderr.String(), "neither beside decant nor on PATH")
	r.Redpanda.PauseMoves()

	first := r.spawn(program, command...)
	first.awaitOutput("replicas and")
	assert.Equal(t, 130, first.stop(syscall.SIGINT))
	assert.Contains(t, first.stderr.String(), "run the same command again")
	assert.Contains(t, r.decant(1, "upgrade", "--local", "--nodes", "old-1", "--yes").stderr.String(), "upgrade "+id+" of old-0 is unfinished")

	second := r.spawn(program, command...)
	second.awaitOutput("Resuming upgrade " + id)
	second.awaitOutput("replicas and")
	second.stop(syscall.SIGKILL)

	r.Redpanda.ResumeMoves()
	third := r.spawn(program, command...)
	third.awaitOutput("old-0 is drained and ready for you to upgrade")
	r.decant(0, "node-done", "--local", id)
	require.Zero(t, third.wait())
	assert.Equal(t, []string{"/v1/brokers/0/decommission", "/v1/brokers/3/decommission"}, r.decommissions())
	assert.Empty(t, r.leftovers())
	r.requireCleanAudit()

	var listed []upgrade.Summary
	require.NoError(t, json.Unmarshal([]byte(r.decant(0, "list", "--local", "-o", "json").stdout.String()), &listed))
	require.Len(t, listed, 1, "three commands, one upgrade")
}

func TestAWaitResumesOnAnotherWorker(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	first := r.startWorker()
	r.startWithMovesPaused("--provider", "lab-reboot")
	before := r.awaitMove()

	// takeOver replaces the worker, and also returns the timeout by which Temporal learned that the last attempt had
	// ended.
	takeOver := func(old *process, signal syscall.Signal) (*process, enumspb.TimeoutType) {
		var attempt int32
		r.eventually("the wait to run", func(ctx context.Context) bool {
			pending := r.pendingActivity(ctx, "old-0")
			attempt = pending.GetAttempt()
			return pending.GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED && pending.GetHeartbeatDetails() != nil
		})
		next := r.startWorker()
		old.stop(signal)
		stopped := time.Now()
		r.eventually("another attempt", func(ctx context.Context) bool {
			pending := r.pendingActivity(ctx, "old-0")
			return pending.GetAttempt() > attempt && pending.GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED
		})
		t.Logf("resumed %s after the signal %q", time.Since(stopped).Round(100*time.Millisecond), signal)
		return next, r.pendingActivity(t.Context(), "old-0").GetLastFailure().GetTimeoutFailureInfo().GetTimeoutType()
	}
	second, timeout := takeOver(first, syscall.SIGTERM)
	assert.Equal(t, enumspb.TIMEOUT_TYPE_UNSPECIFIED, timeout, "a clean stop hands over without a timeout")
	_, timeout = takeOver(second, syscall.SIGKILL)
	assert.Equal(t, enumspb.TIMEOUT_TYPE_HEARTBEAT, timeout)

	after := r.awaitMove()
	assert.True(t, before.StartedAt.Equal(after.StartedAt), "progress carries over")
	r.Redpanda.ResumeMoves()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Len(t, r.decommissions(), 1)
}
