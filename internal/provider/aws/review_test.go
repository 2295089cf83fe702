package aws

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
	"github.com/decant/decant/test/lab/cloud"
)

func (a *account) review() (string, error) {
	notes, err := a.worker().Review(a.t.Context(), a.old)
	return strings.Join(notes, "\n"), err
}

func TestAThousandNodesAreReviewedInFourRequests(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true, Hooks: []fake.Hook{{}}})
	for i := len(a.old); i < 1000; i++ {
		a.old = append(a.old, a.boot(fmt.Sprintf("old-%d", i), "a", brokers))
	}
	notes, err := a.review()
	require.NoError(t, err)
	assert.Equal(t, "AWS node group broker will have AZRebalance suspended during the upgrade.\n"+
		"AWS node group broker is tagged for the cluster autoscaler, which may change its size.", notes)
	assert.Equal(t, []string{"DescribeNodegroup", "DescribeAutoScalingGroups", "DescribeLifecycleHooks", "DescribeInstances"}, a.Requests())
}

func TestReviewNotes(t *testing.T) {
	short := []fake.Hook{{HeartbeatTimeout: 5 * time.Minute}}
	for want, options := range map[string]fake.Options{
		"has no termination hook decant":            {Hooks: []fake.Hook{{Name: "theirs"}}},
		"lets an instance wait for at most 8h20m0s": {Hooks: short},
		"lets an instance wait for at most 50m0s":   {Hooks: []fake.Hook{{HeartbeatTimeout: 30 * time.Second, Continue: true}}, Retain: true},
		"old-0 would be named i-000000000":          {NameByID: true},
	} {
		notes, err := newAccount(t, options).review()
		require.NoError(t, err)
		assert.Contains(t, notes, want)
	}
	notes, err := newAccount(t, fake.Options{Hooks: short, Retain: true}).review()
	require.NoError(t, err)
	assert.NotContains(t, notes, "hook", "retention outlasts any timeout")
}

func TestReviewNotesAutomaticReplacements(t *testing.T) {
	g := groupOf(types.AutoScalingGroup{MaxInstanceLifetime: new(int32(86400)), CapacityRebalance: new(true)})
	g.nodeGroup = &ekstypes.Nodegroup{Status: ekstypes.NodegroupStatusUpdating, NodeRepairConfig: &ekstypes.NodeRepairConfig{Enabled: new(true)}}
	for _, want := range []string{"24h0m0s old", "Capacity Rebalancing", "auto repair", "being updated"} {
		assert.Contains(t, strings.Join(g.automationNotes(), "\n"), want)
	}
}

func TestReviewRefusesWhatCannotBeDone(t *testing.T) {
	a := newAccount(t, fake.Options{})
	refused := func(text string) {
		t.Helper()
		_, err := a.review()
		providertest.RequireRefusal(t, err, text)
	}
	a.SetLimits(brokers, 4, 4)
	refused("raise the maximum")
	a.SetLimits(brokers, 3, 4)
	notes, err := a.review()
	require.NoError(t, err, "the lazy strategy has room")
	assert.Contains(t, notes, "at its maximum size of 4")

	a.settings.AddTo.Group = "next"
	refused("does not exist")
	a.AddGroup("next", brokers, "a")
	refused("no subnet in b")
	a.AddGroup("next", brokers, "b")
	refused("minimum size of 3: lower that to 0")
	a.SetLimits(brokers, 0, 4)
	a.SetLimits("next", 0, 3)
	refused("maximum size of 3: raise that to 4")
	a.SetLimits("next", 0, 4)
	_, err = a.review()
	require.NoError(t, err)

	a.old = append(a.old, a.boot("web-0", "a", cloud.PlainRole))
	refused("web-0")
}

func TestAProbeOnlyReadsAndNamesWhatIsDenied(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true, Hooks: []fake.Hook{{}}})
	result, err := a.worker().Probe(t.Context())
	require.NoError(t, err)
	require.Contains(t, result.Checked, "node group "+a.settings.NodeGroups[0])
	require.Empty(t, result.Warnings)
	reads := []string{"DescribeNodegroup", "DescribeAutoScalingGroups", "DescribeLifecycleHooks", "DescribeInstances"}
	require.Equal(t, reads, a.Requests())

	for _, action := range reads {
		allow := a.Deny(action)
		_, err := a.worker().Probe(t.Context())
		providertest.RequireRefusal(t, err, action)
		allow()
	}
	t.Setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
	_, err = a.worker().Probe(t.Context())
	providertest.RequireRefusal(t, err, "Signature")
	require.NotContains(t, err.Error(), "another-secret")
}

func TestAProbeReportsMissingGroupsAndHooks(t *testing.T) {
	a := newAccount(t, fake.Options{})
	a.settings.Groups, a.settings.LifecycleHook = append(a.settings.Groups, "misspelt"), "absent"
	result, err := a.worker().Probe(t.Context())
	require.NoError(t, err)
	require.Len(t, result.Warnings, 2)
	require.Contains(t, result.Warnings[0], "has no termination hook absent")
	require.Equal(t, "AWS has no group misspelt.", result.Warnings[1])

	a.settings.AddTo.Group = "misspelt"
	_, err = a.worker().Probe(t.Context())
	providertest.RequireRefusal(t, err, "addTo names misspelt")

	a.settings.Groups = []string{"misspelt"}
	_, err = a.worker().Probe(t.Context())
	providertest.RequireRefusal(t, err, "none of misspelt exists")
}
