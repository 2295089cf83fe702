package aws

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
)

func TestEachKeyLaunchesOneInstanceInTheZone(t *testing.T) {
	for prefix, options := range map[string]fake.Options{"ip-10-": {}, "i-0": {Managed: true, NameByID: true}} {
		t.Run(prefix, func(t *testing.T) {
			a := newAccount(t, options).withRebalanceSuspended()
			for _, key := range []string{"first", "second"} {
				name, err := a.worker().Add(t.Context(), key, a.old[1])
				require.NoError(t, err)
				require.Empty(t, name, "both are in flight")
			}
			first, second := a.mustAdd("first", a.old[1]), a.mustAdd("second", a.old[1])
			assert.Regexp(t, "^"+prefix, first)

			a.ExpireRecords()
			assert.Equal(t, first, a.mustAdd("first", a.old[1]), "the client token has expired")
			assert.Equal(t, map[string][]string{"a": {"old-0", "old-2"}, "b": {"old-1", "old-3", first, second}}, a.Group(brokers).InService)
		})
	}
}

// The group has room for only one more instance, and the key has had a failed launch before.
func TestALostReplyLaunchesNoSecondInstance(t *testing.T) {
	for _, action := range []string{"LaunchInstances", "CreateTags", "DeleteTags"} {
		t.Run(action, func(t *testing.T) {
			a := newAccount(t, fake.Options{}).withRebalanceSuspended()
			a.SetLimits(brokers, 0, 5)
			raise := a.ExhaustQuota()
			_, err := a.add("key", a.old[0])
			providertest.RequireRefusal(t, err, "VcpuLimitExceeded")
			raise()

			a.LoseReply(action)
			_, err = a.add("key", a.old[0])
			providertest.RequirePlainError(t, err, action)
			name := a.mustAdd("key", a.old[0])
			assert.Equal(t, []string{"old-0", "old-2", name}, a.Group(brokers).InService["a"])
		})
	}
}

func TestAddIsRefusedUntilTheCauseIsFixed(t *testing.T) {
	for want, cause := range map[string]func(*account) (end func()){
		"VcpuLimitExceeded":                    func(a *account) func() { return a.ExhaustQuota() },
		"InsufficientInstanceCapacity":         func(a *account) func() { return a.StockOut("a") },
		"Client.VolumeLimitExceeded":           func(a *account) func() { return a.FailStarts("Client.VolumeLimitExceeded") },
		"autoscaling:LaunchInstances: AccessD": func(a *account) func() { return a.Deny("LaunchInstances") },
		"maximum size of 4: raise": func(a *account) func() {
			a.SetLimits(brokers, 0, 4)
			return func() { a.SetLimits(brokers, 0, 5) }
		},
		"would rebalance": func(a *account) func() {
			a.Resume(brokers, azRebalance)
			return func() { a.Suspend(brokers, azRebalance) }
		},
	} {
		t.Run(want, func(t *testing.T) {
			a := newAccount(t, fake.Options{}).withRebalanceSuspended()
			before, end := a.Group(brokers), cause(a)
			for range 2 {
				_, err := a.add("key", a.old[0])
				providertest.RequireRefusal(t, err, want)
				require.Equal(t, before.Desired, a.Group(brokers).Desired)
			}
			end()
			name := a.mustAdd("key", a.old[0])
			assert.Equal(t, []string{"old-0", "old-2", name}, a.Group(brokers).InService["a"])
			assert.Equal(t, before.Tags, a.Group(brokers).Tags)
		})
	}
}

func TestARefusedLaunchIsNotRepeatedAtOnce(t *testing.T) {
	a := newAccount(t, fake.Options{}).withRebalanceSuspended()
	a.ExhaustQuota()
	worker := a.worker()
	for range 3 {
		_, err := worker.Add(t.Context(), "key", a.old[0])
		providertest.RequireRefusal(t, err, "VcpuLimitExceeded")
	}
	assert.Equal(t, 1, a.count("LaunchInstances"))

	require.NoError(t, worker.EndRun(t.Context(), "run"))
	assert.Empty(t, a.Group(brokers).Tags, "an abandoned launch leaves no tag")
}

func TestADenialAfterTheLaunchIsNotARefusal(t *testing.T) {
	a := newAccount(t, fake.Options{}).withRebalanceSuspended()
	a.Deny("CreateTags")
	_, err := a.add("key", a.old[0])
	providertest.RequirePlainError(t, err, "was launched, but a later step failed: ec2:CreateTags")
}

func TestAnInstanceThatEC2NoLongerListsIsReplacedInItsOwnGroup(t *testing.T) {
	a := newAccount(t, fake.Options{})
	a.AddGroup("another", brokers, "a", "b")
	a.configure()
	require.NoError(t, a.withRebalanceSuspended().remove(a.old[0]))
	a.awaitTerminated("old-0")
	a.ExpireRecords()
	name := a.mustAdd("key", a.old[0])
	assert.Equal(t, []string{"old-2", name}, a.Group(brokers).InService["a"])

	_, err := a.add("other", model.Machine{Node: "stranger", ProviderID: "aws:///a/i-0123456789abcdef0", Zone: "a"})
	providertest.RequireRefusal(t, err, "none of the provider's groups")
}

func TestAddToSendsNewMachinesToAnotherGroup(t *testing.T) {
	for name, destination := range map[string]Destination{"group": {Group: "next"}, "node group": {NodeGroup: "next"}} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t, fake.Options{Managed: destination.NodeGroup != ""})
			a.settings.AddTo = destination
			_, err := a.add("key", a.old[0])
			providertest.RequireRefusal(t, err, "next, which does not exist")

			a.AddGroup("next", brokers, "a", "c")
			first, second := a.withRebalanceSuspended().mustAdd("key", a.old[0]), a.mustAdd("second", a.old[2])
			assert.Equal(t, map[string][]string{"a": {first, second}}, a.Group("next").InService)
			_, err = a.add("third", a.old[1])
			providertest.RequireRefusal(t, err, "no subnet in b")
		})
	}
}

func TestAGroupThatMixesPurchaseTypesIsRecognised(t *testing.T) {
	for baseAndPercent, mixes := range map[[2]int32]bool{{0, 100}: false, {2, 100}: false, {0, 0}: false, {0, 50}: true, {1, 0}: true} {
		var g group
		assert.False(t, g.mixesPurchaseTypes())
		g.MixedInstancesPolicy = &types.MixedInstancesPolicy{InstancesDistribution: &types.InstancesDistribution{
			OnDemandBaseCapacity: &baseAndPercent[0], OnDemandPercentageAboveBaseCapacity: &baseAndPercent[1],
		}}
		assert.Equal(t, mixes, g.mixesPurchaseTypes(), baseAndPercent)
	}
}
