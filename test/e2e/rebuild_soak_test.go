//go:build soak

package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// powerOff stops the nodes' machines, and returns once the nodes are NotReady.
func (r *runner) powerOff(nodes ...string) {
	r.t.Helper()
	for _, node := range nodes {
		require.NoError(r.t, r.StopNode(r.t.Context(), node))
	}
	r.eventually("the nodes to turn NotReady", func(context.Context) bool {
		return !slices.ContainsFunc(nodes, func(node string) bool { return inventory.NodeReady(r.node(node)) })
	})
}

func requireProof(t *testing.T, task upgrade.Task, subject, evidence string) {
	t.Helper()
	require.True(t, slices.ContainsFunc(task.Proofs, func(p upgrade.Proof) bool {
		return strings.Contains(p.Subject, subject) && strings.Contains(p.Evidence, evidence)
	}), "no proof of %q for %s in %v", evidence, subject, task.Proofs)
}

// The cluster has no room for a move, so a live node is rebuilt in place. Then a node whose machine has died is
// rebuilt, together with its controller.
func TestRebuildOnKafka(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Colocate: true, NoThrottle: true})
	k.startWorker()
	rebuild := []string{"--disk", "rebuild", "--nodes", "old-0", "--provider", "lab-reboot"}
	require.NoError(t, k.createTopic("solo", 0))
	k.eventually("the topic", func(context.Context) bool { return k.placement()["solo/0"] != nil })
	assert.Contains(t, blockerOf(t, k.plan(3, append(rebuild, "--allow-outage", "*")...), upgrade.ReasonOnlyCopy).Message, "solo/0")
	_, err := k.admin.DeleteTopic(t.Context(), "solo")
	require.NoError(t, err)
	k.eventually("a plan without the topic", func(context.Context) bool {
		return k.spawn(program, append([]string{"plan"}, rebuild...)...).wait() == 0
	})

	placement, disk := k.placement(), k.pvc("datadir-broker-0").UID
	k.start(rebuild...)
	requireProof(t, k.awaitCleanEnd(upgrade.PhaseSucceeded).Nodes[0], string(disk), "at least 2 replica(s) in sync elsewhere, and it is down")
	assert.NotEqual(t, disk, k.pvc("datadir-broker-0").UID)

	k.powerOff("old-1")
	assert.Contains(t, blockerOf(t, k.plan(3, "--nodes", "old-1"), upgrade.ReasonNodeDown).Fix, "`decant upgrade --nodes old-1 --disk rebuild`")
	k.start("--disk", "rebuild", "--nodes", "old-1", "--provider", "lab")
	status := k.awaitCleanEnd(upgrade.PhaseSucceeded)
	requireProof(t, status.Nodes[0], "controller-1, deleted by force", "provider lab says that the machine is off")
	assert.NotContains(t, k.nodeNames(), "old-1")
	k.requirePlacement(placement)
}

func TestNothingIsRebuiltWhileSeveralBrokerNodesAreNotReady(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 3, SpareNodes: 1}).withShortStallAfter()
	r.startWorker()
	nodes, disks := []string{"old-0", "old-1", "old-2"}, []string{string(r.diskUID("broker-0")), string(r.diskUID("broker-1")), string(r.diskUID("broker-2"))}
	r.powerOff(nodes...)
	// Even a request to rebuild is not enough, although the provider reports that the machines are off.
	require.NoError(t, r.upgrades.Start(t.Context(), id, upgrade.Request{Nodes: nodes[:1], Disk: upgrade.DiskRebuild, Provider: "lab"}))
	r.awaitBlocker(upgrade.ReasonUnreachable, "streaming/broker")
	require.NoError(t, r.StartNode(t.Context(), "old-2"))
	r.awaitBlocker(upgrade.ReasonBrokersDown, "old-1")
	r.decant(0, "abort", id, "--wait")

	for _, node := range nodes[:2] {
		require.NoError(t, r.StartNode(t.Context(), node))
	}
	r.eventually("a healthy cluster", func(context.Context) bool { return r.Redpanda.Healthy() })
	assert.Equal(t, disks, []string{string(r.diskUID("broker-0")), string(r.diskUID("broker-1")), string(r.diskUID("broker-2"))})
	assert.Empty(t, r.decommissions())
	assert.Empty(t, r.leftovers())
}

// The surge broker's machine dies. Its node is not one of the request's nodes.
func TestAnotherNodeThatDiesIsRebuiltDuringTheMove(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1}).withShortStallAfter()
	r.startWorker()
	r.startWithMovesPaused("--provider", "lab")
	host := r.pod("broker-3").Spec.NodeName
	r.powerOff(host)
	r.awaitBlocker(upgrade.ReasonNodeDown, host)
	r.decant(0, "rebuild", id, host)
	r.await("the dead machine to be replaced", func(status upgrade.Status) bool { return taskOf(status, host).Upgraded })
	r.Redpanda.ResumeMoves()
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	requireProof(t, taskOf(status, host), "broker-3, deleted by force", "provider lab says that the machine is off")
	assert.Equal(t, []string{"broker-0", "broker-1", "broker-2"}, r.brokerPods())
	assert.Len(t, r.memberIDs(), 3)
	assert.NotContains(t, r.nodeNames(), host)
}

// The machine dies during the move, returns, and then dies permanently. No provider is configured that could report its
// state.
func TestANotReadyNodeIsRebuiltOnlyOnceItIsDeclaredDead(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 2}).withConfig("{stallAfter: 1m, providers: {}}")
	r.shell(`kubectl create deployment web --image web --dry-run=client -o yaml |
		kubectl patch --local -f - -o yaml -p '{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "old-0"}}}}}' | kubectl create -f -
		kubectl rollout status deployment/web`) // This pod is outside the brokers' namespace, and must be force-deleted too.
	r.startWorker()
	disk := r.pvc("datadir-broker-0").UID
	r.startWithMovesPaused()
	r.powerOff("old-0")
	r.awaitBlocker(upgrade.ReasonNodeDown, "old-0")
	require.NoError(t, r.StartNode(t.Context(), "old-0"))
	r.await("the node's return to be noticed", func(status upgrade.Status) bool {
		return !slices.ContainsFunc(status.Blockers, func(b upgrade.Blocker) bool { return b.Reason == upgrade.ReasonNodeDown })
	})

	r.powerOff("old-0")
	stuck := r.pod("broker-0").UID
	require.NoError(t, r.Client.CoreV1().Pods(lab.Namespace).Delete(t.Context(), "broker-0", metav1.DeleteOptions{}))
	assert.Contains(t, r.decant(2, "rebuild", id, "old-9").stderr.String(), "is not part of upgrade")
	r.decant(0, "rebuild", id, "old-0")
	r.awaitBlocker(upgrade.ReasonNodeDown, "does not prove that its machine is off")
	assert.Equal(t, stuck, r.pod("broker-0").UID, "NotReady alone force-deletes no pod")
	assert.Nil(t, r.pvc("datadir-broker-0").DeletionTimestamp)

	r.decant(0, "rebuild", id, "old-0", "--dead")
	r.awaitHandover("old-0")
	r.Redpanda.ResumeMoves()
	r.eventually("the old id to go while the machine is still awaited", func(context.Context) bool { return !slices.Contains(r.memberIDs(), 0) })
	require.NoError(t, r.Client.CoreV1().Nodes().Delete(t.Context(), "old-0", metav1.DeleteOptions{}))
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	requireProof(t, status.Nodes[0], "broker-0, deleted by force", "a person declared the machine dead")
	requireProof(t, status.Nodes[0], string(disk), "in sync elsewhere")
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
}
