package e2e

// These tests cover drains, volumes and providers.

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestWholePoolOneNodeAfterAnother(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{PlainNodes: 2})
	defer r.alsoInSimulation(quotaUsedUpAtFirst)()
	r.startWorker()
	assert.Contains(t, blockerOf(t, r.plan(3, "-l", "pool=old"), upgrade.ReasonNowhereToSchedule).Message, "1 more machine")

	r.Cloud.RefuseAdds("quota exceeded")
	r.start("-l", "pool=old", "--provider", "lab")
	r.awaitBlocker(upgrade.ReasonProvider, "quota exceeded")
	r.Cloud.AllowAdds()
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)

	assert.Empty(t, r.shell("kubectl get nodes -l pool=old -o name"))
	assert.Len(t, r.nodeNames(), 5, "the surge broker's machine is returned")
	assert.Len(t, r.decommissions(), 4, "one surge broker serves all three")
	for i := 1; i < len(status.Nodes); i++ {
		earlier := status.Nodes[i-1].Steps
		assert.False(t, status.Nodes[i].Steps[1].StartedAt.Before(earlier[len(earlier)-1].FinishedAt))
	}
}

func TestTheExternalProviderNoticesARebootAndADeletion(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	r.startWorker()
	r.start("--nodes", "old-0,old-1")
	r.awaitHandover("old-0")
	require.NoError(t, r.ReimageNode(t.Context(), "old-0"))
	r.awaitHandover("old-1")
	require.NoError(t, r.RemoveNode(t.Context(), "old-1"))
	r.awaitStep(upgrade.StepWaitHealthy)
	added, err := r.AddNode(t.Context(), lab.Zone(0))
	require.NoError(t, err)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"old-0", added}, []string{r.pod("broker-0").Spec.NodeName, r.pod("broker-1").Spec.NodeName})
}

func TestDrainRespectsPDBsAndLeavesDaemonSetAndMirrorPods(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{PlainNodes: 2})
	r.shell(`kubectl apply -f ` + r.tempFile(`
{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {app: bare}}, spec: {nodeName: plain-0, containers: [{name: c, image: c}], volumes: [{name: scratch, emptyDir: {}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: mirror, annotations: {kubernetes.io/config.mirror: x}}, spec: {nodeName: plain-0, containers: [{name: c, image: c}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: absent, labels: {app: bare}}, spec: {nodeSelector: {pool: none}, containers: [{name: c, image: c}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: bare}, spec: {minAvailable: 1, selector: {matchLabels: {app: bare}}}}
`) + ` && kubectl wait --for=condition=Ready pod/bare && kubectl wait --for=jsonpath='{.status.expectedPods}'=2 pdb/bare`)
	plan := r.plan(3, "--nodes", "plain-0")
	assert.Equal(t, "default/bare", blockerOf(t, plan, upgrade.ReasonBarePod).Subject)
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonLocalData).Message, "scratch")
	onNode := `kubectl get pods --field-selector spec.nodeName=plain-0 -o jsonpath='{.items[*].metadata.uid}'`
	staying := r.shell(`kubectl get pods --field-selector spec.nodeName=plain-0 -l 'app notin (web,bare)' -o jsonpath='{.items[*].metadata.uid}'`)

	// With polls this far apart, only a watch can wake the drain.
	r.withConfig("{pollInterval: 1h, stallAfter: 1ns}").startWorker()
	r.start("--nodes", "plain-0", "--allow-bare-pods", "--allow-empty-dir-loss")
	r.awaitBlocker(upgrade.ReasonEviction, "default/bare")
	r.shell("kubectl get pod bare && kubectl delete pdb bare")
	r.awaitHandover("plain-0")
	assert.Equal(t, staying, r.shell(onNode), "the DaemonSet's pod and the mirror pod stay")
	r.decant(0, "node-done", id)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestBrokerOnEmptyDirIsEmptiedBeforeItsEviction(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1, DataVolume: lab.EmptyDir})
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []int{1, 2, 4}, r.memberIDs())
	r.requireProofOfEachDisk(2)
}

func TestBrokerOnHostPathBlocks(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1, DataVolume: lab.HostPath})
	assert.Contains(t, blockerOf(t, r.plan(3, "--nodes", "old-0", "--allow-local-data-loss"), upgrade.ReasonVolume).Message, "hostPath")
}
