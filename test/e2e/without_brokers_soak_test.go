//go:build soak

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// The pool has more nodes than fit in one batch, and more than the status lists in full.
func TestALargePoolWithAnEarlyCordon(t *testing.T) {
	const nodes = upgrade.LargePool + 5
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: nodes, PlainMaxUnavailable: lab.NoPDB})
	r.shell("kubectl scale deployment web --replicas 10")
	r.startWorker()
	assert.True(t, r.plan(0, "-l", "pool=old", "--provider", "lab").EarlyCordon)
	assert.False(t, r.plan(0, "-l", "pool=old", "--provider", "lab-reboot").EarlyCordon)
	r.start("-l", "pool=old", "--provider", "lab", "--max-unavailable", "20%", "--canary", "1")
	r.awaitPhase(upgrade.PhaseAwaitingApproval)
	assert.Len(t, r.cordonedNodes(), nodes-1)
	r.decant(0, "approve", id)
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, nodes, status.Summary().NodesDone)
	assert.Len(t, r.nodesInCloudCalls("/remove"), nodes)
	assert.Less(t, len(r.histories()[id].Events), 10*nodes)
}
