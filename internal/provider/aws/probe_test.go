package aws

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
)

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
