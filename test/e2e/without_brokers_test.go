package e2e

// These tests upgrade nodes without brokers. They cover maxUnavailable, failures and machines.

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// While no worker runs, the pool grows. That must neither raise a percentage of maxUnavailable nor add nodes to the
// upgrade.
func TestARestartedWorkerKeepsTheOriginalNodesAndMaxUnavailable(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 3, SpareNodes: 3})
	cordons := r.watchCordons()
	worker := r.startWorker()
	r.start("-l", "pool=old", "--max-unavailable", "50%", "--early-cordon", "false")
	r.awaitHandover("plain-0")
	worker.stop(syscall.SIGKILL)
	r.shell("kubectl label --overwrite nodes -l pool=new pool=old && kubectl label --overwrite node plain-1 pool=other")
	require.NoError(t, r.RebootNode(t.Context(), "plain-0"))

	r.startWorker()
	for _, node := range []string{"plain-1", "plain-2"} {
		r.awaitHandover(node)
		r.decant(0, "node-done", id)
	}
	assert.Equal(t, "3 of 3 nodes upgraded", r.awaitCleanEnd(upgrade.PhaseSucceeded).Message)
	sets := cordons()
	assert.Equal(t, 1, largestSetSize(sets))
	assert.NotContains(t, fmt.Sprint(sets), "new-")
}

func TestFailedNodesCountAgainstMaxUnavailable(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{PlainNodes: 4, PlainMaxUnavailable: lab.NoPDB}).withShortStallAfter()
	repair, repairSecond := r.Cloud.HangReboot("plain-0"), r.Cloud.HangReboot("plain-3")
	cordons := r.watchCordons()
	r.startWorker()
	r.start("--nodes", "plain-0,plain-1,plain-2,plain-3,old-0", "--disk", "keep", "--provider", "lab-reboot", "--max-unavailable", "2")

	// With one failed node, one other node at a time may be upgraded. With two, none may be, and that includes a
	// broker's node.
	r.awaitBlocker(upgrade.ReasonOverdue, "plain-0")
	r.awaitBlocker(upgrade.ReasonOverdue, "plain-3")
	status := r.awaitState("plain-2", upgrade.TaskDone)
	assert.Equal(t, upgrade.TaskPending, taskOf(status, "old-0").State)
	assert.Equal(t, []string{"plain-0", "plain-3"}, r.cordonedNodes())

	repairSecond()
	r.awaitState("old-0", upgrade.TaskDone)
	r.awaitBlocker(upgrade.ReasonOverdue, "plain-0")
	repair()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, 2, largestSetSize(cordons()))
}

func TestANewMachineThatNeverJoinsBlocksBeforeAnyDisruption(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4}).withShortStallAfter()
	pod, fix := r.pod("broker-0").UID, r.Cloud.BreakImage()
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab", "--early-cordon", "true", "--expect", "kubeletVersion="+lab.NewVersion)
	r.awaitBlocker(upgrade.ReasonMachine, "has not joined")
	assert.Empty(t, r.cordonedNodes())
	assert.Empty(t, r.Redpanda.Writes())
	assert.Equal(t, pod, r.pod("broker-0").UID)

	fix()
	r.decant(0, "resume", id)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, []string{"new-0", "old-0"}, r.nodesInCloudCalls("/remove"), "the machine that never joined is removed")
	assert.Equal(t, "new-1", r.pod("broker-0").Spec.NodeName)
}

func TestAFailedDrainIsSetAsideAndTriedAgainAtTheEnd(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 4, PlainMaxUnavailable: lab.NoPDB}).withShortStallAfter()
	// The PDB would allow the eviction, except that its second pod never becomes Ready.
	r.shell(`kubectl apply -f ` + r.tempFile(`
{apiVersion: v1, kind: Pod, metadata: {name: stuck, labels: {app: pair}}, spec: {nodeName: plain-0, containers: [{name: c, image: c}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: absent, labels: {app: pair}}, spec: {nodeSelector: {pool: none}, containers: [{name: c, image: c}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: pair}, spec: {minAvailable: 1, selector: {matchLabels: {app: pair}}}}
`) + ` && kubectl wait --for=condition=Ready pod/stuck && kubectl wait --for=jsonpath='{.status.expectedPods}'=2 pdb/pair`)
	r.startWorker()
	r.start("-l", "pool=old", "--allow-bare-pods")
	r.awaitHandover("plain-1")
	status := r.awaitState("plain-0", upgrade.TaskSetAside)
	assert.Contains(t, taskOf(status, "plain-0").Why, "default/stuck")
	assert.Equal(t, []string{"plain-1"}, r.cordonedNodes(), "a node that is set aside is uncordoned")

	require.NoError(t, r.RemoveNode(t.Context(), "plain-2"))
	r.decant(0, "node-done", id)
	r.awaitHandover("plain-3")
	r.decant(0, "node-done", id)
	r.awaitBlocker(upgrade.ReasonEviction, "default/stuck")
	r.shell("kubectl delete pdb pair")
	r.awaitHandover("plain-0")
	r.decant(0, "node-done", id)
	status = r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, "3 of 3 nodes upgraded, and 1 skipped", status.Message)
	assert.Equal(t, "it left the pool", taskOf(status, "plain-2").Why)
	require.Len(t, status.Notes, 1)
	assert.Contains(t, status.Notes[0], "plain-0 was set aside")
}

func TestExpectSkipsAndVerifies(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 3, PlainMaxUnavailable: lab.NoPDB}).withShortStallAfter()
	require.NoError(t, r.ReimageNode(t.Context(), "plain-0"))
	r.Cloud.KeepVersionOnReboot("plain-1")
	request := []string{"-l", "pool=old", "--provider", "lab-reboot", "--expect", "kubeletVersion=" + lab.NewVersion}
	assert.Equal(t, []string{"plain-0"}, r.plan(0, request...).Skipped)
	r.startWorker()
	r.start(request...)
	r.awaitBlocker(upgrade.ReasonMachine, "the node's kubelet is "+lab.OldVersion)
	assert.Equal(t, []string{"plain-1"}, r.cordonedNodes())

	require.NoError(t, r.ReimageNode(t.Context(), "plain-1"))
	assert.Equal(t, "2 of 2 nodes upgraded, and 1 skipped", r.awaitCleanEnd(upgrade.PhaseSucceeded).Message)
	assert.Equal(t, []string{"plain-1", "plain-2"}, r.nodesInCloudCalls("/reboot"))
}

func TestOneRackIsUpgradedAtATime(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 4, Racks: 2, PlainMaxUnavailable: lab.NoPDB})
	r.startWorker()
	r.start("-l", "pool=old", "--max-unavailable", "rack")
	for _, rack := range [][]string{{"plain-0", "plain-2"}, {"plain-1", "plain-3"}} {
		r.awaitHandover(rack[0])
		r.awaitHandover(rack[1])
		assert.Contains(t, r.decant(2, "node-done", id).stderr.String(), "name the node that is done")
		r.decant(0, "node-done", id, rack[0])
		r.awaitState(rack[0], upgrade.TaskDone)
		assert.Equal(t, rack[1:], r.cordonedNodes(), "the next rack waits for the whole of this one")
		r.decant(0, "node-done", id, rack[1])
	}
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

// The node reboots by itself while the provider refuses Decant's request.
func TestAnUnrelatedRebootDoesNotCountAsTheUpgrade(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2})
	cloud, err := url.Parse(r.CloudURL)
	require.NoError(t, err)
	var accepting atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !accepting.Load() {
			http.Error(w, `{"message":"change freeze"}`, http.StatusConflict)
			return
		}
		httputil.NewSingleHostReverseProxy(cloud).ServeHTTP(w, request)
	}))
	t.Cleanup(proxy.Close)
	config, err := os.ReadFile(r.configFile)
	require.NoError(t, err)
	// If the pause interrupted a request, Decant could not know whether the provider had accepted it. The long poll
	// interval ensures that no request is in flight.
	r.withConfig(strings.ReplaceAll(string(config), r.CloudURL, proxy.URL)).withConfig("pollInterval: 1h").startWorker()
	r.Cloud.SetMachineTime(time.Second)
	r.start("--nodes", "plain-0", "--provider", "lab-reboot")
	r.awaitBlocker(upgrade.ReasonProvider, "change freeze")

	r.decant(0, "pause", id)
	r.awaitWaitingFor("plain-0", "a resume")
	require.NoError(t, r.RebootNode(t.Context(), "plain-0"))
	accepting.Store(true)
	assert.Empty(t, r.Cloud.Calls())
	r.decant(0, "resume", id)
	r.awaitPhase(upgrade.PhaseSucceeded)
	assert.Equal(t, lab.NewVersion, r.node("plain-0").Status.NodeInfo.KubeletVersion)
}

func TestTheJobProvider(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2}).withShortStallAfter()
	withJob := func(command string) *runner {
		return r.withConfig(`providers: {patch: {job: {namespace: default, template: {
			containers: [{name: patch, image: patch, command: [lab, ` + command + `], volumeMounts: [{name: host, mountPath: /host}]}],
			volumes: [{name: host, hostPath: {path: /}}]}}}}`)
	}
	worker := withJob("fail").startWorker()
	withJob("fail").start("-l", "pool=old", "--provider", "patch", "--expect", "kubeletVersion="+lab.NewVersion)
	r.awaitBlocker(upgrade.ReasonProvider, lab.JobFailureMessage)
	assert.Equal(t, []string{"plain-0"}, r.cordonedNodes())

	worker.stop(syscall.SIGTERM)
	withJob("reboot").startWorker()
	r.decant(0, "resume", id)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, lab.NewVersion, r.node("plain-1").Status.NodeInfo.KubeletVersion)
	r.eventually("the Jobs to go", func(context.Context) bool { return r.shell("kubectl get jobs -o name") == "" })
}

func TestThePlanListsEveryBlockerAtOnce(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{PlainNodes: 1, PlainMaxUnavailable: "0"})
	r.shell(`kubectl create clusterrole reader --verb get,list,watch --resource nodes,pods,persistentvolumes,persistentvolumeclaims,storageclasses,statefulsets,poddisruptionbudgets,configmaps,secrets,services
		kubectl create clusterrolebinding reader --clusterrole reader --user reader
		kubectl run bare --image bare --overrides '{"spec":{"nodeName":"old-1"}}'`)
	as := func(user string) *runner {
		return r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
			request.Header.Set("Impersonate-User", user)
			apiServer.ServeHTTP(w, request)
		})
	}
	plan := as("reader").plan(3, "-l", "pool=old")
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonPermission).Message, "delete persistentvolumeclaims in streaming")
	assert.NotContains(t, blockerOf(t, plan, upgrade.ReasonPermission).Message, "list")
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonEviction).Message, "can never be evicted")
	assert.Contains(t, blockerOf(t, plan, upgrade.ReasonNowhereToSchedule).Message, "before old-0")
	assert.Equal(t, "default/bare", blockerOf(t, plan, upgrade.ReasonBarePod).Subject)
	assert.Len(t, plan.Waves, 5, "a blocked plan still shows what would happen")

	assert.Contains(t, blockerOf(t, as("nobody").plan(3, "-l", "pool=old"), upgrade.ReasonPermission).Message, "list nodes")
}
