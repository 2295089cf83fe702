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

// fakeHookProvider is a provider whose answers depend on how much time has passed.
type fakeHookProvider struct {
	provider.Provider
	clock   *skippingClock
	list    func(lasted time.Duration) ([]provider.LifecycleHook, error)
	renew   func(lasted time.Duration) error
	renewed []time.Duration
}

func (h *fakeHookProvider) ActiveHooks(context.Context) ([]provider.LifecycleHook, error) {
	return h.list(h.clock.Since(epoch))
}

func (h *fakeHookProvider) Renew(context.Context, provider.LifecycleHook) error {
	h.renewed = append(h.renewed, h.clock.Since(epoch))
	return h.renew(h.clock.Since(epoch))
}

func (h *fakeHookProvider) Release(context.Context, provider.LifecycleHook) error {
	return errors.New("a renewal must not release the hook")
}

var (
	activeHook = provider.LifecycleHook{ProviderID: "cloud://old-0", Description: "the hook", RenewEvery: time.Minute, ExpiresAt: epoch.Add(48 * time.Hour)}
	deadline   = &upgrade.Deadline{At: activeHook.ExpiresAt, Of: "the time limit of the hook"}
)

// runRenewal runs RenewLifecycleHook with no Kubernetes at all.
func (h *fakeHookProvider) runRenewal(t *testing.T, known *upgrade.Deadline) (outcome Outcome[HookUpdate], lasted time.Duration) {
	h.clock = &skippingClock{now: epoch}
	a := &Activities{Clock: h.clock, PollInterval: 2 * time.Second, StallAfter: time.Minute, Providers: map[string]provider.Provider{"cloud": h}}
	environment := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	environment.RegisterActivity(a)
	result, err := environment.ExecuteActivity(a.RenewLifecycleHook, Call{}, HookedMachine{Provider: "cloud", Deadline: known, DrainTarget: DrainTarget{Machine: model.Machine{ProviderID: activeHook.ProviderID}}})
	require.NoError(t, err)
	require.NoError(t, result.Get(&outcome))
	return outcome, h.clock.Since(epoch)
}

func listedUntil(end time.Duration, afterwards ...provider.LifecycleHook) func(time.Duration) ([]provider.LifecycleHook, error) {
	return func(lasted time.Duration) ([]provider.LifecycleHook, error) {
		if lasted < end {
			return []provider.LifecycleHook{activeHook}, nil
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

func TestALifecycleHookIsRenewedAtOnceAndItsDeadlineReported(t *testing.T) {
	h := &fakeHookProvider{list: listedUntil(time.Hour), renew: failingFrom(0, nil)}
	outcome, _ := h.runRenewal(t, nil)
	assert.Equal(t, HookUpdate{Deadline: deadline}, outcome.Value)
	assert.Equal(t, []time.Duration{0}, h.renewed)
}

func TestALifecycleHookIsRenewedUntilTheProviderReportsItLost(t *testing.T) {
	h := &fakeHookProvider{list: listedUntil(100 * time.Hour), renew: failingFrom(time.Hour, provider.ErrHookLost)}
	outcome, lasted := h.runRenewal(t, deadline)
	assert.True(t, outcome.Value.Ended, "although a listing still has it")
	assert.InDelta(t, time.Hour, lasted, float64(2*time.Minute))
	assert.InDelta(t, 60, len(h.renewed), 3)
}

func TestAnEmptyListingDoesNotEndALifecycleHookThatCanBeRenewed(t *testing.T) {
	h := &fakeHookProvider{list: listedUntil(time.Minute), renew: failingFrom(time.Hour, provider.ErrHookLost)}
	outcome, lasted := h.runRenewal(t, deadline)
	assert.True(t, outcome.Value.Ended)
	assert.GreaterOrEqual(t, lasted, time.Hour)
}

func TestALifecycleHookThatIsNeverListedHasEnded(t *testing.T) {
	h := &fakeHookProvider{list: listedUntil(0), renew: failingFrom(0, nil)}
	outcome, lasted := h.runRenewal(t, nil)
	assert.True(t, outcome.Value.Ended)
	assert.GreaterOrEqual(t, lasted, errorGracePeriod)
}

func TestAParkedMachinesLifecycleHookHasNotEnded(t *testing.T) {
	h := &fakeHookProvider{list: listedUntil(time.Hour, provider.LifecycleHook{ProviderID: activeHook.ProviderID}), renew: failingFrom(time.Hour, provider.ErrHookLost)}
	outcome, _ := h.runRenewal(t, deadline)
	assert.Equal(t, Outcome[HookUpdate]{Done: true}, outcome, "the hook has not ended, and has no deadline any more")
}

func TestAFailedRenewalBlocksButDoesNotEndTheLifecycleHook(t *testing.T) {
	h := &fakeHookProvider{list: listedUntil(100 * time.Hour), renew: failingFrom(time.Hour, errors.New("throttled"))}
	outcome, _ := h.runRenewal(t, deadline)
	require.False(t, outcome.Done)
	assert.True(t, slices.ContainsFunc(outcome.Wait.Blockers, func(b upgrade.Blocker) bool { return b.Message == "throttled" }), outcome.Wait)
}
