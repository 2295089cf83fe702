package activities

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/upgrade"
)

func TestAnUnansweredWriteIsAwaitedForTheRestOfTheLimit(t *testing.T) {
	started := time.Unix(1e9, 0)
	for age, wait := range map[time.Duration]time.Duration{0: time.Minute, 40 * time.Second: 20 * time.Second, time.Hour: 0, -time.Hour: time.Minute} {
		ctx, _ := activityContext(t)
		a := &Activities{Clock: &skippingClock{now: started}, PollInterval: time.Second, LateWriteLimit: time.Minute}
		outcome, err := a.AwaitInFlightWrites(ctx, Call{LastReport: upgrade.Wait{WaitingFor: a.awaitingInFlightWrite().waitingFor}}, started.Add(-age))
		require.NoError(t, err)
		assert.True(t, outcome.Done)
		assert.Equal(t, wait, a.Clock.Since(started).Truncate(a.PollInterval), "an unanswered write from %s ago", age)
	}
}

func TestAStepThatFailsStillReportsItsUnansweredWrite(t *testing.T) {
	ctx, _ := activityContext(t)
	a := &Activities{Clock: &skippingClock{now: time.Unix(1e9, 0)}}
	_, err := a.pollUntilWritten(ctx, Call{}, func(ctx context.Context) error {
		fence.RecordUnanswered(ctx)
		return &kube.LockedError{Subject: "node old-0", Holder: "theirs"}
	})
	var failure *temporal.ApplicationError
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, upgrade.ErrorInProgress, failure.Type())
	var last Outcome[Nothing]
	require.NoError(t, failure.Details(&last))
	assert.Equal(t, a.Clock.Now(), last.UnansweredAt)
}
