package aws

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
)

func (a *account) activeHooks(worker *AWS) []provider.LifecycleHook {
	a.t.Helper()
	hooks, err := worker.ActiveHooks(a.t.Context())
	require.NoError(a.t, err)
	return hooks
}

// onlyHook requires that exactly one instance is waiting at Decant's hook, and returns the hook.
func (a *account) onlyHook() provider.LifecycleHook {
	a.t.Helper()
	hooks := a.activeHooks(a.worker())
	require.Len(a.t, hooks, 1)
	return hooks[0]
}

func TestALifecycleHookIsListedRenewedAndReleased(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true, Retain: true, Hooks: []fake.Hook{{HeartbeatTimeout: 2 * time.Minute}}}).withRebalanceSuspended()
	watcher := a.worker()
	require.Empty(t, a.activeHooks(watcher))
	earliest := time.Now().Truncate(time.Millisecond)
	a.Terminate("old-1", true)
	latest := time.Now()
	a.mustAdd("pushes the termination off the first page of activities", a.old[0])

	hook := a.onlyHook()
	assert.True(t, hook.IsFor(a.old[1]))
	assert.Equal(t, "old-1", hook.Node)
	assert.Equal(t, "lifecycle hook decant of node group broker", hook.Description)
	assert.Equal(t, 30*time.Second, hook.RenewEvery)
	assert.WithinRange(t, hook.ExpiresAt.Add(-200*time.Minute), earliest, latest)
	assert.Equal(t, []provider.LifecycleHook{hook}, a.activeHooks(watcher), "every worker says the same")
	assert.Equal(t, []string{"DescribeAutoScalingGroups"}, a.requestsOf(func() { a.activeHooks(watcher) }))

	require.NoError(t, a.worker().Renew(t.Context(), hook))
	assert.Equal(t, 1, a.Heartbeats("old-1"))
	require.NoError(t, a.worker().Release(t.Context(), hook))
	a.awaitTerminated("old-1") // ABANDON would have retained it
	require.NoError(t, a.worker().Release(t.Context(), hook))
	assert.Empty(t, a.activeHooks(watcher))
}

func TestOnlyDecantsHookIsListed(t *testing.T) {
	a := newAccount(t, fake.Options{Hooks: []fake.Hook{{Name: "theirs"}}})
	a.Terminate("old-0", true)
	assert.Empty(t, a.activeHooks(a.worker()))
	a.settings.LifecycleHook = ""
	assert.Empty(t, a.requestsOf(func() { assert.Empty(t, a.activeHooks(a.worker())) }))
}

func TestHooksAreListedWhenAnotherGroupWasDeleted(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true, Hooks: []fake.Hook{{}}})
	a.settings.Groups, a.settings.NodeGroups = []string{"deleted"}, []string{"deleted", brokers}
	a.Terminate("old-0", true)
	assert.True(t, a.onlyHook().IsFor(a.old[0]))
}

func TestHooksAreListedWhenEKSFails(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true, Hooks: []fake.Hook{{}}})
	a.settings.NodeGroups = []string{"deleted", brokers}
	a.Terminate("old-0", true)
	want := a.onlyHook()

	a.Deny("DescribeNodegroup")
	assert.Equal(t, want, a.onlyHook())
	require.NoError(t, a.worker().Renew(t.Context(), a.onlyHook()))

	a.settings.Cluster = "another"
	assert.Empty(t, a.activeHooks(a.worker()), "a node group of that name in another cluster")

	a.Deny("DescribeAutoScalingGroups")
	_, err := a.worker().ActiveHooks(t.Context())
	providertest.RequireRefusal(t, err, "autoscaling:DescribeAutoScalingGroups")
}

func TestAHookIsListedWithoutTheDetailsThatCannotBeRead(t *testing.T) {
	a := newAccount(t, fake.Options{Hooks: []fake.Hook{{}}})
	a.Terminate("old-0", true)
	allowActivities, allowInstances, watcher := a.Deny("DescribeScalingActivities"), a.Deny("DescribeInstances"), a.worker()
	hooks := a.activeHooks(watcher)
	require.Len(t, hooks, 1)
	assert.True(t, hooks[0].IsFor(a.old[0]))
	assert.NotZero(t, hooks[0].ExpiresAt, "zero would mean never")

	allowActivities()
	allowInstances()
	assert.Equal(t, []provider.LifecycleHook{a.onlyHook()}, a.activeHooks(watcher))
}

func TestAReleaseLeavesOtherHooksAlone(t *testing.T) {
	a := newAccount(t, fake.Options{Retain: true, Hooks: []fake.Hook{{}, {Name: "theirs"}}})
	a.Terminate("old-0", true)
	worker := a.worker()
	for range 3 {
		require.NoError(t, worker.Release(t.Context(), a.onlyHook()))
	}
	assert.Equal(t, 1, a.count("CompleteLifecycleAction"))
	require.NoError(t, a.worker().Release(t.Context(), a.onlyHook()))
	assert.Equal(t, fake.Waiting, a.Lifecycle("old-0"))

	a.TimeOutHook("old-0", "theirs")
	require.NoError(t, worker.Release(t.Context(), a.onlyHook()))
	a.awaitTerminated("old-0")
}

func TestAHookIsLostOnlyWhenAWSSaysSo(t *testing.T) {
	a := newAccount(t, fake.Options{Hooks: []fake.Hook{{}}})
	a.Terminate("old-0", true)
	hook := a.onlyHook()
	allow := a.Deny("RecordLifecycleActionHeartbeat")
	providertest.RequireRefusal(t, a.worker().Renew(t.Context(), hook), "AccessDenied")
	allow()
	elsewhere := hook
	elsewhere.Handle += "-renamed"
	providertest.RequireRefusal(t, a.worker().Renew(t.Context(), elsewhere), "name not found")

	a.TimeOutHook("old-0", fake.HookName)
	require.ErrorIs(t, a.worker().Renew(t.Context(), hook), provider.ErrHookLost)
}

func TestTheFakeTerminatesTheInstanceWhenAHookTimesOut(t *testing.T) {
	for name, hook := range map[string]fake.Hook{"heartbeat": {HeartbeatTimeout: time.Second, GlobalTimeout: time.Hour}, "global": {GlobalTimeout: time.Second}} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, fake.Options{Hooks: []fake.Hook{hook}})
			a.Terminate("old-0", false)
			a.awaitTerminated("old-0")
			a.requireState(a.old[0], provider.Gone)
		})
	}
}

func TestARetainedInstanceWaitsUntilItIsReleased(t *testing.T) {
	a := newAccount(t, fake.Options{Retain: true, Hooks: []fake.Hook{{}}})
	a.Terminate("old-0", true)
	waiting := a.onlyHook()
	a.TimeOutHook("old-0", fake.HookName)
	require.NoError(t, a.worker().Renew(t.Context(), waiting))
	retained := a.onlyHook()
	assert.Zero(t, retained.RenewEvery)
	assert.Zero(t, retained.ExpiresAt)
	require.NoError(t, a.remove(a.old[0]))
	require.Equal(t, fake.Retained, a.Lifecycle("old-0"))

	require.NoError(t, a.worker().Release(t.Context(), waiting))
	a.awaitTerminated("old-0")
	assert.Equal(t, 4, a.Group(brokers).Desired)
}
