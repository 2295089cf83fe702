package aws

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
	"github.com/decant/decant/test/lab/cloud"
)

func (a *account) requireState(machine model.Machine, want provider.State) {
	a.t.Helper()
	state, err := a.worker().State(a.t.Context(), machine)
	require.NoError(a.t, err)
	require.Equal(a.t, want, state)
}

// The removal is repeated after a lost reply, at the hook, once the instance is terminated, and once EC2 has forgotten it.
func TestARepeatedRemovalTerminatesOneInstance(t *testing.T) {
	a := newAccount(t, fake.Options{Hooks: []fake.Hook{{}}}).withRebalanceSuspended()
	a.LoseReply("TerminateInstanceInAutoScalingGroup")
	providertest.RequirePlainError(t, a.remove(a.old[2]), "Terminate")
	require.NoError(t, a.remove(a.old[2]))
	assert.Equal(t, fake.Waiting, a.Lifecycle("old-2"), "the hook is the caller's to release")
	a.requireState(a.old[2], provider.Running)

	require.NoError(t, a.worker().Release(t.Context(), a.onlyHook()))
	a.awaitTerminated("old-2")
	for range 2 {
		require.NoError(t, a.remove(a.old[2]))
		a.requireState(a.old[2], provider.Gone)
		a.ExpireRecords()
	}
	assert.Equal(t, map[string][]string{"a": {"old-0"}, "b": {"old-1", "old-3"}}, a.Group(brokers).InService)
	assert.Equal(t, 3, a.Group(brokers).Desired)
}

func TestWhatARemovalRefuses(t *testing.T) {
	a := newAccount(t, fake.Options{})
	providertest.RequireRefusal(t, a.remove(a.old[0]), "would rebalance")
	a.withRebalanceSuspended().EnterStandby("old-3")
	providertest.RequireRefusal(t, a.remove(a.old[3]), "is in the state Standby")
	a.SetLimits(brokers, 3, 9)
	providertest.RequireRefusal(t, a.remove(a.old[0]), "minimum size of 3: lower")
	providertest.RequireRefusal(t, a.remove(a.boot("web-0", "a", cloud.PlainRole)), "none of the provider's groups")
	providertest.RequireRefusal(t, a.remove(model.Machine{Node: "old-0", ProviderID: "aws:///a/i-0123456789abcdef0"}), "none of the provider's groups")
	providertest.RequireRefusal(t, a.remove(model.Machine{Node: "old-0", ProviderID: "gce://project/a/old-0"}), "not an EC2 instance")
	providertest.RequireRefusal(t, a.remove(model.Machine{Node: "old-0"}), "no provider id")
	assert.Zero(t, a.count("TerminateInstanceInAutoScalingGroup"))
}

func TestAMachineThatNeverJoinedIsRemovedByName(t *testing.T) {
	a := newAccount(t, fake.Options{}).withRebalanceSuspended()
	unjoined := model.Machine{Node: a.mustAdd("first", a.old[0])}
	a.requireState(unjoined, provider.Running)
	require.NoError(t, a.remove(unjoined))
	a.awaitTerminated(unjoined.Node)
	a.requireState(unjoined, provider.Gone)

	a.ReuseAddress(unjoined.Node)
	require.Equal(t, unjoined.Node, a.mustAdd("second", a.old[0]))
	require.NoError(t, a.remove(unjoined))
	assert.Equal(t, fake.InService, a.Lifecycle(unjoined.Node), "a delayed repeat does not terminate a new instance of the same name")
	require.NoError(t, a.worker().Remove(t.Context(), "another removal", unjoined))
	a.awaitTerminated(unjoined.Node)
}

func TestState(t *testing.T) {
	a := newAccount(t, fake.Options{})
	for ok, want := range map[cloud.State]provider.State{cloud.Pending: provider.Pending, cloud.Running: provider.Running, cloud.Off: provider.Off} {
		a.states.Store("old-0", ok)
		a.requireState(a.old[0], want)
	}
	a.requireState(a.boot("web-0", "a", cloud.PlainRole), provider.Running)

	for _, unknown := range []model.Machine{{Node: "old-0", ProviderID: "aws:///a/i-0123456789abcdef0"}, {Node: "ip-10-9-9-9"}} {
		_, err := a.worker().State(t.Context(), unknown)
		assert.ErrorContains(t, err, "EC2", "an instance that is not listed is not gone")
	}
}

func TestInstanceID(t *testing.T) {
	const id = "i-0123456789abcdef0"
	assert.Equal(t, id, instanceID(model.Machine{ProviderID: "aws:///eu-west-1a/" + id}))
	assert.Equal(t, id, instanceID(model.Machine{ProviderID: "aws:////" + id}))
	assert.Equal(t, id, instanceID(model.Machine{Node: id + ".eu-west-1.compute.internal"}))
	assert.Empty(t, instanceID(model.Machine{Node: id, ProviderID: "aws:///eu-west-1a/0f3c/fargate-ip-10-0-0-1"}))
}
