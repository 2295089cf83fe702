//go:build soak

package e2e

import (
	"context"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/fakecontrollers"
	"github.com/decant/decant/upgrade"
)

// A broker's node is replaced while fakes of two autoscalers and of the Redpanda operator run. Each fake gets a reason
// to act, must not act during the upgrade, and must act afterwards.
func TestConflictingControllersArePausedDuringAnUpgrade(t *testing.T) {
	r := withConflictingControllers(newRedpandaRunner(t, lab.Options{SpareNodes: 3}).withShortStallAfter())
	r.shell("kubectl annotate node old-1 cluster-autoscaler.kubernetes.io/scale-down-disabled=true karpenter.sh/do-not-disrupt=false")
	request := []string{"--nodes", "old-0", "--provider", "lab"}
	r.checkPlans(request)
	nodeBefore, resourceBefore := r.node("old-1").Annotations, r.resourceAnnotations()

	// Another upgrade hands over a drained node, which an autoscaler is free to remove.
	worker := r.startWorker()
	r.decant(0, "upgrade", "--yes", "--detach", "--id", "other", "--nodes", "new-2")
	r.awaitOtherUpgrade(func(status upgrade.Status) bool { return len(status.AwaitingNodes) > 0 })

	// Nothing is scaled until the operator has shown that it is paused.
	r.Redpanda.PauseMoves()
	r.start(request...)
	r.awaitBlocker(upgrade.ReasonRival, "has not confirmed that it is paused")
	require.Len(t, r.brokerPods(), 3)
	r.runInBackground(r.operator.RunReconciler, r.operator.RunUnbinder)
	r.awaitMove()
	r.awaitSkipped(&r.operator.Reconciler, "broker")

	// The surge broker runs on one of three idle nodes. Each autoscaler manages one of the other two.
	idle := slices.DeleteFunc(r.idleNodes(), func(name string) bool { return name == "new-2" })
	require.Len(t, idle, 2)
	r.shell("kubectl label nodes --all --overwrite " + fakecontrollers.NodePoolLabel + "=default; kubectl label nodes new-2 " + idle[1] + " " + fakecontrollers.NodePoolLabel + "-")
	r.runInBackground(r.autoscaler.Run, r.karpenter.Run)
	r.awaitSkipped(&r.karpenter.ActionLog, idle[0])
	r.awaitSkipped(&r.autoscaler.ActionLog, idle[1])
	r.awaitOtherUpgrade(func(status upgrade.Status) bool { return status.Phase == upgrade.PhaseSucceeded })

	// While no worker runs, a restarted broker stays Pending, because its node is cordoned.
	worker.stop(syscall.SIGTERM)
	require.NoError(t, r.Client.CoreV1().Pods(lab.Namespace).Delete(t.Context(), "broker-0", metav1.DeleteOptions{}))
	r.awaitSkipped(&r.operator.Unbinder, "broker-0")
	assert.Equal(t, []string{"new-2"}, slices.Concat(r.autoscaler.ActedOn(), r.karpenter.ActedOn()))
	r.startWorker()
	r.Redpanda.ResumeMoves()

	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Empty(t, slices.Concat(r.operator.Reconciler.ActedOn(), r.operator.Unbinder.ActedOn()))
	assert.Equal(t, nodeBefore, r.node("old-1").Annotations)
	assert.Equal(t, resourceBefore, r.resourceAnnotations())
	r.checkControllersActAgain()
}

// conflictRunner is a runner with the conflicting controllers installed. None of them runs until the test starts it.
type conflictRunner struct {
	*runner
	operator              *fakecontrollers.RedpandaOperator
	autoscaler, karpenter *fakecontrollers.Autoscaler
}

func withConflictingControllers(r *runner) *conflictRunner {
	ctx, custom := r.t.Context(), dynamic.NewForConfigOrDie(r.RESTConfig)
	operator, err := fakecontrollers.NewRedpandaOperator(ctx, r.Client, custom, r.Redpanda, lab.Namespace)
	require.NoError(r.t, err)
	require.NoError(r.t, fakecontrollers.CreateNodeClaim(ctx, custom, "new-0"))
	r.shell("kubectl label node new-0 " + fakecontrollers.NodePoolLabel + "=default")
	c := &conflictRunner{
		runner: r, operator: operator,
		autoscaler: fakecontrollers.NewClusterAutoscaler(r.Client, r.RemoveNode, time.Second), karpenter: fakecontrollers.NewKarpenter(r.Client, r.RemoveNode, time.Second),
	}
	c.createPod(fakecontrollers.ClusterAutoscalerPod("old-1"))
	c.createPod(fakecontrollers.RedpandaOperatorPod("operator", "old-1", "--unbind-pvcs-after=1s"))
	r.t.Cleanup(func() {
		r.t.Logf("autoscaler: %v\nKarpenter: %v\nreconciler: %v\nunbinder: %v", c.autoscaler, c.karpenter, &operator.Reconciler, &operator.Unbinder)
	})
	return c
}

func (r *conflictRunner) checkPlans(request []string) {
	plan := r.plan(0, request...)
	handlings := map[upgrade.RivalKind]upgrade.RivalHandling{}
	for _, rival := range plan.Rivals {
		handlings[rival.Kind] = rival.Handling
	}
	assert.Equal(r.t, map[upgrade.RivalKind]upgrade.RivalHandling{
		upgrade.RivalClusterAutoscaler: upgrade.RivalHeldOff, upgrade.RivalKarpenter: upgrade.RivalHeldOff,
		upgrade.RivalRedpandaOperator: upgrade.RivalHeldOff, upgrade.RivalPVCUnbinder: upgrade.RivalHeldOff,
	}, handlings)
	assert.Contains(r.t, strings.Join(plan.Notes, "\n"), "The first to expire is new-0")

	r.createPod(fakecontrollers.RedpandaOperatorPod("eager-operator", "old-1", "--additional-controllers=decommission"))
	shown := r.decant(3, append([]string{"plan"}, request...)...).stdout.String()
	assert.Regexp(r.t, `(?s)karpenter \(NodePool default\)\s+held-off.*decommissioner \(pod default/eager-operator\)\s+blocks.*--additional-controllers`, shown)
	r.shell("kubectl delete pod eager-operator --namespace default")
}

// checkControllersActAgain breaks the cluster, so it must come after the audit.
func (r *conflictRunner) checkControllersActAgain() {
	added, err := r.AddNode(r.t.Context(), lab.Zone(0))
	require.NoError(r.t, err)
	r.eventually("the idle nodes to go", func(context.Context) bool { return len(r.idleNodes()) == 0 })
	assert.Contains(r.t, r.autoscaler.ActedOn(), added)
	assert.NotEmpty(r.t, r.karpenter.ActedOn())

	r.shell("kubectl scale statefulset broker --replicas 4 --namespace streaming")
	r.eventually("the scaling to be undone", func(ctx context.Context) bool {
		set, err := r.Client.AppsV1().StatefulSets(lab.Namespace).Get(ctx, lab.BrokerSet, metav1.GetOptions{})
		return err == nil && *set.Spec.Replicas == 3
	})

	disk := r.diskUID("broker-2")
	r.shell("kubectl cordon old-2; kubectl delete pod broker-2 --namespace streaming --wait=false")
	r.eventually("the PVC to be unbound", func(ctx context.Context) bool {
		pvc, err := r.Client.CoreV1().PersistentVolumeClaims(lab.Namespace).Get(ctx, "datadir-broker-2", metav1.GetOptions{})
		return err == nil && pvc.UID != disk
	})
}

func (r *conflictRunner) runInBackground(controllers ...func(context.Context)) {
	var running sync.WaitGroup
	for _, run := range controllers {
		running.Go(func() { run(r.t.Context()) })
	}
	r.t.Cleanup(running.Wait)
}

func (r *conflictRunner) createPod(pod *corev1.Pod) {
	_, err := r.Client.CoreV1().Pods(pod.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

func (r *conflictRunner) awaitSkipped(record *fakecontrollers.ActionLog, name string) {
	r.t.Helper()
	r.eventually("a conflicting controller to consider "+name, func(context.Context) bool {
		return slices.Contains(slices.Concat(record.Skipped(), record.ActedOn()), name)
	})
	require.NotContains(r.t, record.ActedOn(), name)
}

func (r *conflictRunner) awaitOtherUpgrade(reached func(upgrade.Status) bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), waitTimeout)
	defer cancel()
	status, err := r.upgrades.Await(ctx, "other", reached, func(error) {})
	require.NoError(r.t, err)
	require.True(r.t, reached(status), "the other upgrade is %s", status.Phase)
}

func (r *conflictRunner) idleNodes() (names []string) {
	nodes, err := fakecontrollers.IdleNodes(r.t.Context(), r.Client)
	require.NoError(r.t, err)
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

func (r *conflictRunner) resourceAnnotations() map[string]string {
	resource, err := r.operator.Resource(r.t.Context())
	require.NoError(r.t, err)
	return resource.GetAnnotations()
}
