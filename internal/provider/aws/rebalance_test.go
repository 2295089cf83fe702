package aws

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
)

func (a *account) resumeAutoscaling(run string) error {
	return a.worker().EndRun(a.t.Context(), run)
}

func (a *account) requireSuspended() {
	a.t.Helper()
	require.Equal(a.t, []string{azRebalance}, a.Group(brokers).Suspended)
}

func (a *account) requireRestored() {
	a.t.Helper()
	require.Empty(a.t, a.Group(brokers).Suspended)
	require.Empty(a.t, a.Group(brokers).Tags)
}

// emptyZoneA leaves the group with two instances in one zone and none in the other.
func (a *account) emptyZoneA() {
	require.NoError(a.t, a.remove(a.old[0]))
	require.NoError(a.t, a.remove(a.old[2]))
}

func TestRebalancingIsSuspendedOnlyInAffectedGroups(t *testing.T) {
	a := newAccount(t, fake.Options{})
	a.AddGroup("bystander", brokers, "a", "b")
	a.configure()
	assert.Empty(t, a.requestsOf(func() { require.NoError(t, a.worker().SuspendAutoscaling(t.Context(), "run", nil)) }))
	a.withRebalanceSuspended().withRebalanceSuspended().requireSuspended()
	assert.Empty(t, a.Group("bystander").Suspended)
	assert.Empty(t, a.Group("bystander").Tags)

	require.NoError(t, a.resumeAutoscaling("another run"))
	a.requireSuspended()
	require.NoError(t, a.resumeAutoscaling("run"))
	a.requireRestored()
}

func TestSomebodyElsesSuspensionStays(t *testing.T) {
	a := newAccount(t, fake.Options{})
	a.Suspend(brokers, azRebalance)
	require.NoError(t, a.withRebalanceSuspended().resumeAutoscaling("run"))
	a.requireSuspended()
	assert.Empty(t, a.Group(brokers).Tags)
}

// Each write in turn fails before or after it takes effect. In every case, the next worker's EndRun restores
// the group.
func TestACrashAtAnyCallIsUndone(t *testing.T) {
	crashes := map[string]func(*account, string) (fix func()){
		"before ": func(a *account, action string) func() { return a.Deny(action) },
		"after ": func(a *account, action string) func() {
			a.LoseReply(action)
			return func() {}
		},
	}
	for when, crash := range crashes {
		for _, action := range []string{"CreateOrUpdateTags", "SuspendProcesses"} {
			t.Run("suspending, crash "+when+action, func(t *testing.T) {
				a := newAccount(t, fake.Options{})
				fix := crash(a, action)
				require.Error(t, a.worker().SuspendAutoscaling(t.Context(), "run", a.old))
				fix()
				require.NoError(t, a.resumeAutoscaling("run"))
				a.requireRestored()
			})
		}
		for _, action := range []string{"CreateOrUpdateTags", "ResumeProcesses", "DeleteTags"} {
			t.Run("resuming, crash "+when+action, func(t *testing.T) {
				a := newAccount(t, fake.Options{}).withRebalanceSuspended()
				fix := crash(a, action)
				require.Error(t, a.resumeAutoscaling("run"))
				fix()
				require.NoError(t, a.resumeAutoscaling("run"))
				a.requireRestored()
			})
		}
	}
}

// A second run starts or ends just before each of the first run's requests in turn.
func TestOverlappingRuns(t *testing.T) {
	for _, action := range []string{"DescribeAutoScalingGroups", "CreateOrUpdateTags", "ResumeProcesses", "DeleteTags"} {
		t.Run("a run starts before "+action, func(t *testing.T) {
			a := newAccount(t, fake.Options{}).withRebalanceSuspended()
			a.BeforeNextCall(action, func() { assert.NoError(t, a.worker().SuspendAutoscaling(t.Context(), "second", a.old)) })
			require.NoError(t, a.resumeAutoscaling("run"))
			a.requireSuspended()
			require.NoError(t, a.resumeAutoscaling("second"))
			a.requireRestored()
		})
	}
	for _, action := range []string{"CreateOrUpdateTags", "DeleteTags"} {
		t.Run("a run ends before "+action, func(t *testing.T) {
			a := newAccount(t, fake.Options{}).withRebalanceSuspended()
			require.NoError(t, a.worker().SuspendAutoscaling(t.Context(), "second", a.old))
			a.BeforeNextCall(action, func() { assert.NoError(t, a.resumeAutoscaling("second")) })
			require.NoError(t, a.resumeAutoscaling("run"))
			a.requireRestored()
		})
	}
}

func TestRebalancingIsNotResumedWhenZonesBecameUnbalanced(t *testing.T) {
	a := newAccount(t, fake.Options{}).withRebalanceSuspended()
	a.emptyZoneA()
	providertest.RequireRefusal(t, a.resumeAutoscaling("run"), "delete the group's tag decant/suspended-by/run")
	a.Untag(brokers, "decant/suspended-by/run")
	require.NoError(t, a.resumeAutoscaling("run"))
	assert.Equal(t, []string{"old-1", "old-3"}, a.Group(brokers).InService["b"])
	assert.Empty(t, a.Group(brokers).Tags)

	a.Resume(brokers, azRebalance)
	assert.Equal(t, []string{"old-3"}, a.Group(brokers).InService["b"], "resuming the process terminates an instance")
}

func TestRebalancingIsResumedWhenTheHookProtectsUnbalancedZones(t *testing.T) {
	a := newAccount(t, fake.Options{Hooks: []fake.Hook{{}}}).withRebalanceSuspended()
	a.emptyZoneA()
	require.NoError(t, a.resumeAutoscaling("run"))
	a.requireRestored()
	assert.Equal(t, fake.Waiting, a.Lifecycle("old-1"))
}

func TestRebalancingIsResumedWhenZonesWereAlreadyUnbalanced(t *testing.T) {
	a := newAccount(t, fake.Options{})
	a.AddGroup(brokers, brokers, "c")
	a.StockOut("c")
	require.NoError(t, a.withRebalanceSuspended().resumeAutoscaling("run"))
	a.requireRestored()
}
