package aws

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider"
	standin "github.com/decant/decant/test/lab/aws"
)

func (a *account) holds(worker *AWS) []provider.LifecycleHook {
	a.t.Helper()
	holds, err := worker.ActiveHooks(a.t.Context())
	require.NoError(a.t, err)
	return holds
}

// hold is the only one.
func (a *account) hold() provider.LifecycleHook {
	a.t.Helper()
	holds := a.holds(a.worker())
	require.Len(a.t, holds, 1)
	return holds[0]
}

func TestAHoldIsListedRenewedAndReleased(t *testing.T) {
	a := newAccount(t, standin.Options{Managed: true, Retain: true, Hooks: []standin.Hook{{HeartbeatTimeout: 2 * time.Minute}}}).restrained()
	watcher := a.worker()
	require.Empty(t, a.holds(watcher))
	earliest := time.Now().Truncate(time.Millisecond)
	a.Terminate("old-1", true)
	latest := time.Now()
	a.added("pushes the termination off the first page of activities", a.old[0])

	hold := a.hold()
	assert.True(t, hold.IsFor(a.old[1]))
	assert.Equal(t, "old-1", hold.Node)
	assert.Equal(t, "lifecycle hook decant of node group broker", hold.Description)
	assert.Equal(t, 30*time.Second, hold.RenewEvery)
	assert.WithinRange(t, hold.ExpiresAt.Add(-200*time.Minute), earliest, latest)
	assert.Equal(t, []provider.LifecycleHook{hold}, a.holds(watcher), "every worker says the same")
	assert.Equal(t, []string{"DescribeAutoScalingGroups"}, a.requestsOf(func() { a.holds(watcher) }))

	require.NoError(t, a.worker().Renew(t.Context(), hold))
	assert.Equal(t, 1, a.Heartbeats("old-1"))
	require.NoError(t, a.worker().Release(t.Context(), hold))
	a.awaitTerminated("old-1") // ABANDON would have retained it
	require.NoError(t, a.worker().Release(t.Context(), hold))
	assert.Empty(t, a.holds(watcher))
}

func TestOnlyDecantsHookHolds(t *testing.T) {
	a := newAccount(t, standin.Options{Hooks: []standin.Hook{{Name: "theirs"}}})
	a.Terminate("old-0", true)
	assert.Empty(t, a.holds(a.worker()))
	a.settings.LifecycleHook = ""
	assert.Empty(t, a.requestsOf(func() { assert.Empty(t, a.holds(a.worker())) }))
}

func TestAGroupThatIsGoneHidesNoHold(t *testing.T) {
	a := newAccount(t, standin.Options{Managed: true, Hooks: []standin.Hook{{}}})
	a.settings.Groups, a.settings.NodeGroups = []string{"deleted"}, []string{"deleted", brokers}
	a.Terminate("old-0", true)
	assert.True(t, a.hold().IsFor(a.old[0]))
}

func TestAFaultOfEKSHidesNoHold(t *testing.T) {
	a := newAccount(t, standin.Options{Managed: true, Hooks: []standin.Hook{{}}})
	a.settings.NodeGroups = []string{"deleted", brokers}
	a.Terminate("old-0", true)
	want := a.hold()

	a.Deny("DescribeNodegroup")
	assert.Equal(t, want, a.hold())
	require.NoError(t, a.worker().Renew(t.Context(), a.hold()))

	a.settings.Cluster = "another"
	assert.Empty(t, a.holds(a.worker()), "a node group of that name in another cluster")

	a.Deny("DescribeAutoScalingGroups")
	_, err := a.worker().ActiveHooks(t.Context())
	requireRefusal(t, err, "autoscaling:DescribeAutoScalingGroups")
}

func TestAHoldIsListedWithoutTheDetailsThatCannotBeRead(t *testing.T) {
	a := newAccount(t, standin.Options{Hooks: []standin.Hook{{}}})
	a.Terminate("old-0", true)
	allowActivities, allowInstances, watcher := a.Deny("DescribeScalingActivities"), a.Deny("DescribeInstances"), a.worker()
	holds := a.holds(watcher)
	require.Len(t, holds, 1)
	assert.True(t, holds[0].IsFor(a.old[0]))
	assert.NotZero(t, holds[0].ExpiresAt, "zero would mean never")

	allowActivities()
	allowInstances()
	assert.Equal(t, []provider.LifecycleHook{a.hold()}, a.holds(watcher))
}

func TestAReleaseLeavesOtherHooksAlone(t *testing.T) {
	a := newAccount(t, standin.Options{Retain: true, Hooks: []standin.Hook{{}, {Name: "theirs"}}})
	a.Terminate("old-0", true)
	worker := a.worker()
	for range 3 {
		require.NoError(t, worker.Release(t.Context(), a.hold()))
	}
	assert.Equal(t, 1, a.count("CompleteLifecycleAction"))
	require.NoError(t, a.worker().Release(t.Context(), a.hold()))
	assert.Equal(t, standin.Waiting, a.Lifecycle("old-0"))

	a.TimeOutHook("old-0", "theirs")
	require.NoError(t, worker.Release(t.Context(), a.hold()))
	a.awaitTerminated("old-0")
}

func TestAHoldIsLostOnlyWhenAWSSaysSo(t *testing.T) {
	a := newAccount(t, standin.Options{Hooks: []standin.Hook{{}}})
	a.Terminate("old-0", true)
	hold := a.hold()
	allow := a.Deny("RecordLifecycleActionHeartbeat")
	requireRefusal(t, a.worker().Renew(t.Context(), hold), "AccessDenied")
	allow()
	elsewhere := hold
	elsewhere.Handle += "-renamed"
	requireRefusal(t, a.worker().Renew(t.Context(), elsewhere), "name not found")

	a.TimeOutHook("old-0", standin.HookName)
	require.ErrorIs(t, a.worker().Renew(t.Context(), hold), provider.ErrHookLost)
}

func TestTheStandInsTimeoutsDestroyTheMachine(t *testing.T) {
	for name, hook := range map[string]standin.Hook{"heartbeat": {HeartbeatTimeout: time.Second, GlobalTimeout: time.Hour}, "global": {GlobalTimeout: time.Second}} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, standin.Options{Hooks: []standin.Hook{hook}})
			a.Terminate("old-0", false)
			a.awaitTerminated("old-0")
			a.requireState(a.old[0], provider.Gone)
		})
	}
}

func TestARetainedInstanceIsHeldUntilItIsReleased(t *testing.T) {
	a := newAccount(t, standin.Options{Retain: true, Hooks: []standin.Hook{{}}})
	a.Terminate("old-0", true)
	waiting := a.hold()
	a.TimeOutHook("old-0", standin.HookName)
	require.NoError(t, a.worker().Renew(t.Context(), waiting))
	retained := a.hold()
	assert.Zero(t, retained.RenewEvery)
	assert.Zero(t, retained.ExpiresAt)
	require.NoError(t, a.remove(a.old[0]))
	require.Equal(t, standin.Retained, a.Lifecycle("old-0"))

	require.NoError(t, a.worker().Release(t.Context(), waiting))
	a.awaitTerminated("old-0")
	assert.Equal(t, 4, a.Group(brokers).Desired)
}
