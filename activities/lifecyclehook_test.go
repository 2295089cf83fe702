package activities

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

var epoch = time.Unix(1e9, 0).UTC()

// scriptedHook answers by the time that has passed.
type scriptedHook struct {
	provider.Provider
	clock   *skippingClock
	list    func(lasted time.Duration) ([]provider.LifecycleHook, error)
	renew   func(lasted time.Duration) error
	renewed []time.Duration
}

func (h *scriptedHook) ActiveHooks(context.Context) ([]provider.LifecycleHook, error) {
	return h.list(h.clock.Since(epoch))
}

func (h *scriptedHook) Renew(context.Context, provider.LifecycleHook) error {
	h.renewed = append(h.renewed, h.clock.Since(epoch))
	return h.renew(h.clock.Since(epoch))
}

func (h *scriptedHook) Release(context.Context, provider.LifecycleHook) error {
	return errors.New("a keeper must not release")
}

var (
	waiting  = provider.LifecycleHook{ProviderID: "cloud://old-0", Description: "the hook", RenewEvery: time.Minute, ExpiresAt: epoch.Add(48 * time.Hour)}
	deadline = &upgrade.Deadline{At: waiting.ExpiresAt, Of: "the longest hold of the hook"}
)

// keep runs RenewLifecycleHook with no Kubernetes at all.
func (h *scriptedHook) keep(t *testing.T, known *upgrade.Deadline) (outcome Outcome[HookUpdate], lasted time.Duration) {
	h.clock = &skippingClock{now: epoch}
	a := &Activities{Clock: h.clock, PollInterval: 2 * time.Second, StallAfter: time.Minute, Providers: map[string]provider.Provider{"cloud": h}}
	environment := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	environment.RegisterActivity(a)
	result, err := environment.ExecuteActivity(a.RenewLifecycleHook, Call{}, HookedMachine{Provider: "cloud", Deadline: known, DrainTarget: DrainTarget{Machine: model.Machine{ProviderID: waiting.ProviderID}}})
	require.NoError(t, err)
	require.NoError(t, result.Get(&outcome))
	return outcome, h.clock.Since(epoch)
}

func listedUntil(end time.Duration, afterwards ...provider.LifecycleHook) func(time.Duration) ([]provider.LifecycleHook, error) {
	return func(lasted time.Duration) ([]provider.LifecycleHook, error) {
		if lasted < end {
			return []provider.LifecycleHook{waiting}, nil
		}
		return afterwards, nil
	}
}

func failingFrom(start time.Duration, err error) func(time.Duration) error {
	return func(lasted time.Duration) error {
		if lasted < start {
			return nil
		}
		return err
	}
}

func TestAHoldIsRenewedAtOnceAndItsDeadlineReported(t *testing.T) {
	h := &scriptedHook{list: listedUntil(time.Hour), renew: failingFrom(0, nil)}
	outcome, _ := h.keep(t, nil)
	assert.Equal(t, HookUpdate{Deadline: deadline}, outcome.Value)
	assert.Equal(t, []time.Duration{0}, h.renewed)
}

func TestAHoldIsRenewedUntilTheProviderSaysThatItIsLost(t *testing.T) {
	h := &scriptedHook{list: listedUntil(100 * time.Hour), renew: failingFrom(time.Hour, provider.ErrHookLost)}
	outcome, lasted := h.keep(t, deadline)
	assert.True(t, outcome.Value.Over, "although a listing still has it")
	assert.InDelta(t, time.Hour, lasted, float64(2*time.Minute))
	assert.InDelta(t, 60, len(h.renewed), 3)
}

func TestAnEmptyListingDoesNotEndAHoldThatCanBeRenewed(t *testing.T) {
	h := &scriptedHook{list: listedUntil(time.Minute), renew: failingFrom(time.Hour, provider.ErrHookLost)}
	outcome, lasted := h.keep(t, deadline)
	assert.True(t, outcome.Value.Over)
	assert.GreaterOrEqual(t, lasted, time.Hour)
}

func TestAHoldThatWasNeverThereIsOver(t *testing.T) {
	h := &scriptedHook{list: listedUntil(0), renew: failingFrom(0, nil)}
	outcome, lasted := h.keep(t, nil)
	assert.True(t, outcome.Value.Over)
	assert.GreaterOrEqual(t, lasted, errorGracePeriod)
}

func TestAParkedMachineIsStillHeld(t *testing.T) {
	h := &scriptedHook{list: listedUntil(time.Hour, provider.LifecycleHook{ProviderID: waiting.ProviderID}), renew: failingFrom(time.Hour, provider.ErrHookLost)}
	outcome, _ := h.keep(t, deadline)
	assert.Equal(t, Outcome[HookUpdate]{Done: true}, outcome, "not over, and no deadline any more")
}

func TestAHoldThatCannotBeRenewedIsReportedAndNotTakenForLost(t *testing.T) {
	h := &scriptedHook{list: listedUntil(100 * time.Hour), renew: failingFrom(time.Hour, errors.New("throttled"))}
	outcome, _ := h.keep(t, deadline)
	require.False(t, outcome.Done)
	assert.True(t, slices.ContainsFunc(outcome.Wait.Blockers, func(b upgrade.Blocker) bool { return b.Message == "throttled" }), outcome.Wait)
}
