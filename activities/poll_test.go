package activities

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/upgrade"
)

// skippingClock lets every pause pass at once.
type skippingClock struct {
	clock.Clock
	now time.Time
}

func (c *skippingClock) Now() time.Time                  { return c.now }
func (c *skippingClock) Since(t time.Time) time.Duration { return c.now.Sub(t) }
func (c *skippingClock) After(pause time.Duration) <-chan time.Time {
	c.now = c.now.Add(pause)
	passed := make(chan time.Time, 1)
	passed <- c.now
	return passed
}

// runWait runs the poll loop over once, which is given how long the wait has lasted. It also returns how long the loop
// ran, rounded down to the poll interval.
func runWait(t *testing.T, call Call, once func(a *Activities, lasted time.Duration) (Nothing, error)) (Outcome[Nothing], time.Duration, error) {
	t.Helper()
	started := time.Unix(1e9, 0)
	a := &Activities{Kube: kubetest.New(fake.NewSimpleClientset()), Clock: &skippingClock{now: started}, PollInterval: time.Second, StallAfter: time.Minute}
	environment := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	environment.RegisterActivityWithOptions(func(ctx context.Context) (Outcome[Nothing], error) {
		return poll(ctx, a, call, func(context.Context) (Nothing, error) { return once(a, a.Clock.Since(started)) })
	}, activity.RegisterOptions{Name: "wait"})
	var outcome Outcome[Nothing]
	result, err := environment.ExecuteActivity("wait")
	if err == nil {
		require.NoError(t, result.Get(&outcome))
	}
	return outcome, a.Clock.Since(started).Truncate(a.PollInterval), err
}

func TestAnErrorNeverCompletesAStepAndBlocksOnlyIfItLasts(t *testing.T) {
	failing := func(until time.Duration) func(*Activities, time.Duration) (Nothing, error) {
		return func(_ *Activities, lasted time.Duration) (Nothing, error) {
			if lasted < until {
				return Nothing{}, errors.New("no answer")
			}
			return Nothing{}, nil
		}
	}
	outcome, lasted, err := runWait(t, Call{}, failing(errorGracePeriod))
	require.NoError(t, err)
	assert.True(t, outcome.Done)
	assert.Equal(t, errorGracePeriod, lasted)

	outcome, _, err = runWait(t, Call{}, failing(time.Hour))
	require.NoError(t, err)
	assert.False(t, outcome.Done)
	assert.Equal(t, "no answer", outcome.Wait.Blockers[0].Message)
}

func TestAWaitIsReportedOnceWhenOverdueAndThenGoesOn(t *testing.T) {
	slow := func(a *Activities, lasted time.Duration) (Nothing, error) {
		if lasted < time.Hour {
			return Nothing{}, a.expecting("pod", "a start")
		}
		return Nothing{}, nil
	}
	outcome, lasted, err := runWait(t, Call{}, slow)
	require.NoError(t, err)
	assert.Equal(t, time.Minute, lasted)
	assert.Equal(t, upgrade.ReasonOverdue, outcome.Wait.Blockers[0].Reason)

	outcome, _, err = runWait(t, Call{LastReport: outcome.Wait, ReportCount: 1}, slow)
	require.NoError(t, err)
	assert.True(t, outcome.Done)
}

func TestABlockerWhoseMessageChangesIsReportedALimitedNumberOfTimes(t *testing.T) {
	blocker := upgrade.Blocker{Reason: upgrade.ReasonNowhereToSchedule, Subject: "pod", Message: "the node lacks a label"}
	seen := upgrade.Wait{Blockers: []upgrade.Blocker{blocker}}
	blocker.Message = "the node is cordoned"
	changed := func(a *Activities, lasted time.Duration) (Nothing, error) {
		if lasted < 2*newMessageDelay {
			return Nothing{}, a.blockedBy(blocker)
		}
		return Nothing{}, nil
	}
	outcome, lasted, err := runWait(t, Call{LastReport: seen, ReportCount: 1}, changed)
	require.NoError(t, err)
	assert.Equal(t, newMessageDelay, lasted)
	assert.Equal(t, []upgrade.Blocker{blocker}, outcome.Wait.Blockers)

	outcome, _, err = runWait(t, Call{LastReport: seen, ReportCount: reportsBeforeSpacing / 2}, changed)
	require.NoError(t, err)
	assert.True(t, outcome.Done)
}

func TestAFailedPollDoesNotClearABlocker(t *testing.T) {
	stalled := upgrade.Wait{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonStalled}}}
	outcome, lasted, err := runWait(t, Call{LastReport: stalled}, func(_ *Activities, lasted time.Duration) (Nothing, error) {
		if lasted < 5*time.Second {
			return Nothing{}, errors.New("no answer")
		}
		return Nothing{}, waitError{waitingFor: "replicas"}
	})
	require.NoError(t, err)
	assert.Equal(t, 5*time.Second, lasted)
	assert.Empty(t, outcome.Wait.Blockers)
}

func TestFailedPollsDoNotHideABlocker(t *testing.T) {
	outcome, lasted, err := runWait(t, Call{}, func(a *Activities, lasted time.Duration) (Nothing, error) {
		if lasted > time.Hour {
			return Nothing{}, nil
		}
		if lasted%(10*time.Second) > 7*time.Second {
			return Nothing{}, errors.New("no answer")
		}
		return Nothing{}, a.blockedBy(upgrade.Blocker{Reason: upgrade.ReasonStalled})
	})
	require.NoError(t, err)
	assert.Equal(t, errorGracePeriod, lasted)
	assert.Equal(t, []upgrade.Blocker{{Reason: upgrade.ReasonStalled}}, outcome.Wait.Blockers)
}

func TestAWaitThatFollowsAMoveShowsNoThrottle(t *testing.T) {
	moving := upgrade.Wait{Progress: &upgrade.Progress{ReplicasLeft: 2, Throttle: 1 << 20, ThrottleCause: upgrade.ThrottleFloor}}
	outcome, _, err := runWait(t, Call{LastReport: moving}, func(a *Activities, _ time.Duration) (Nothing, error) {
		return Nothing{}, a.blockedBy(upgrade.Blocker{Reason: upgrade.ReasonUnhealthy})
	})
	require.NoError(t, err)
	assert.Equal(t, &upgrade.Progress{ReplicasLeft: 2}, outcome.Wait.Progress)
}

func TestAStepThatFlapsReportsLessOften(t *testing.T) {
	_, lasted, err := runWait(t, Call{ReportCount: reportsBeforeSpacing + 10}, func(*Activities, time.Duration) (Nothing, error) {
		return Nothing{}, &kube.InterferenceError{}
	})
	require.NoError(t, err)
	assert.Equal(t, 10*time.Minute, lasted)
}

func TestThePauseBetweenPollsIsShortWhileAChangeIsLikely(t *testing.T) {
	a := &Activities{PollInterval: 2 * time.Second}
	left := func(remaining time.Duration) *upgrade.Progress {
		return &upgrade.Progress{TimeRemaining: new(upgrade.Duration(remaining))}
	}
	assert.Equal(t, 100*time.Millisecond, a.pauseBetweenPolls(0, nil), "a wait has just begun")
	assert.Equal(t, 500*time.Millisecond, a.pauseBetweenPolls(5*time.Second, nil))
	assert.Equal(t, a.PollInterval, a.pauseBetweenPolls(time.Hour, &upgrade.Progress{}), "a move has no estimate")
	assert.Equal(t, a.PollInterval, a.pauseBetweenPolls(0, left(time.Hour)))
	assert.Equal(t, 250*time.Millisecond, a.pauseBetweenPolls(time.Hour, left(time.Second)), "a move is about to end")
	assert.Equal(t, 100*time.Millisecond, a.pauseBetweenPolls(time.Hour, left(0)), "an estimate that has run out is no busy loop")
}

func TestBadInputAndAnotherUpgradesLockFailAnActivity(t *testing.T) {
	for kind, cause := range map[string]error{upgrade.ErrorBadInput: upgrade.BadInput("wrong"), upgrade.ErrorInProgress: &kube.LockedError{Holder: "first"}} {
		_, _, err := runWait(t, Call{}, func(*Activities, time.Duration) (Nothing, error) { return Nothing{}, cause })
		failure, ok := errors.AsType[*temporal.ApplicationError](err)
		require.True(t, ok, kind)
		assert.Equal(t, kind, failure.Type())
		assert.True(t, failure.NonRetryable())
	}
}
