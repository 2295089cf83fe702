//go:build soak

package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/karpenter"
	"github.com/decant/decant/upgrade"
)

// The cluster has no free node, and its NodePool would remove an empty node at once.
func TestKarpenterReplacesThreeBrokersNodes(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Vendor: karpenter.Vendor{}}).withConfig("providers: {karpenter: {karpenter: {}}}")
	stop, err := karpenter.Start(r.ctx, r.Lab)
	require.NoError(t, err)
	t.Cleanup(stop)
	r.shell("kubectl wait --timeout=5m --for=condition=Ready nodeclaims --all")
	limit := func(cpus string) {
		r.shell(`kubectl patch nodepool brokers --type merge -p '{"spec":{"limits":{"cpu":` + cpus + `}}}'`)
	}
	limit("24")
	r.shell("kubectl wait --timeout=5m --for=jsonpath={.status.resources.cpu}=24 nodepool/brokers")
	r.startWorker()

	r.start("--selector", "pool=old", "--provider", "karpenter")
	r.awaitBlocker(upgrade.ReasonProvider, "NodePool brokers has reached its limit of 24 cpu")
	limit("null")
	var added []string
	r.await("a machine", func(status upgrade.Status) bool {
		return slices.ContainsFunc(status.Nodes, func(node upgrade.Task) bool { return node.Current() == upgrade.StepMove })
	})
	for _, name := range r.nodeNames() {
		if labels := r.node(name).Labels; strings.HasPrefix(name, "kwok-decant-") {
			added = append(added, labels[corev1.LabelTopologyZone]+" "+labels[corev1.LabelInstanceTypeStable]+" "+labels["karpenter.sh/capacity-type"])
		}
	}
	assert.Equal(t, []string{karpenter.Zone + " " + karpenter.InstanceType + " on-demand"}, slices.Compact(added))
	r.awaitCleanEnd(upgrade.PhaseSucceeded)

	// Karpenter also starts machines of its own for pods that are Pending for a moment.
	r.eventually("only the brokers' nodes to be left", func(context.Context) bool { return len(r.nodeNames()) == 3 })
	assert.NotRegexp(t, "old-", r.nodeNames())
	assert.NotRegexp(t, "decant/|do-not-disrupt", r.shell("kubectl get nodes,nodeclaims -o json"))
	assert.NotContains(t, r.shell("kubectl get nodeclaims -o json"), `"Drifted"`)
}
