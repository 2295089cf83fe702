package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/aws"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/upgrade"
)

// The managed node group has two nodes in one zone and one in another, so the first launch alone would trigger a
// rebalance. The group also has Decant's lifecycle hook, at which Decant's own removals wait.
func TestTheAWSProvider(t *testing.T) {
	account := aws.Start(aws.Options{Managed: true, Hooks: []aws.Hook{{}}})
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 3, Racks: 2, Vendor: account})
	t.Cleanup(func() { assert.NoError(t, account.Close()) })
	account.Attach(r.Cloud)
	r = r.withEnv(account.Env()...).withConfig("providers: {aws: " + account.Config() + "}")
	before := account.Group(cloud.PlainRole)

	request := []string{"-l", "pool=old", "--provider", "aws", "--expect", "kubeletVersion=" + lab.NewVersion}
	assert.Contains(t, r.plan(0, request...).Notes, "AWS node group plain will have AZRebalance suspended during the upgrade.")
	raise := account.ExhaustQuota()
	r.startWorker()
	r.start(request...)
	r.awaitBlocker(upgrade.ReasonProvider, "VcpuLimitExceeded")
	blocked := account.Group(cloud.PlainRole)
	assert.Equal(t, []string{"AZRebalance"}, blocked.Suspended)
	assert.Equal(t, before.InService, blocked.InService)

	account.LoseReply("TerminateInstanceInAutoScalingGroup")
	raise()
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	require.Equal(t, "3 of 3 nodes upgraded", status.Message)
	replacement := func(node string) string { return taskOf(status, node).NewMachine }
	after := account.Group(cloud.PlainRole)
	assert.ElementsMatch(t, []string{replacement("plain-0"), replacement("plain-2")}, after.InService[lab.Zone(0)])
	assert.Equal(t, []string{replacement("plain-1")}, after.InService[lab.Zone(1)])
	assert.Equal(t, before.Desired, after.Desired)
	assert.Equal(t, before.Tags, after.Tags)
	assert.Empty(t, after.Suspended)

	// A pipeline terminates a machine that an upgrade has handed over. The hook's upgrade queues behind that upgrade,
	// which is waiting for this very removal.
	node := replacement("plain-1")
	r.start("--nodes", node)
	r.awaitHandover(node)
	account.Terminate(node, true)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	hooked := *r
	hooked.upgradeID = "hold-" + node
	status = hooked.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, upgrade.TaskSkipped, status.Nodes[0].State)
	assert.Empty(t, status.Alarms)
}
