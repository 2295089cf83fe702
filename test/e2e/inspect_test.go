package e2e

// These helpers read directly from Kubernetes and Temporal, without going through Decant.

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/decant/decant/test/lab"
)

func (r *runner) node(name string) *corev1.Node {
	r.t.Helper()
	node, err := r.Client.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return node
}

func (r *runner) nodeNames() []string {
	return strings.Fields(r.shell(`kubectl get nodes -o jsonpath='{.items[*].metadata.name}'`))
}

func (r *runner) pod(name string) *corev1.Pod {
	r.t.Helper()
	pod, err := r.Client.CoreV1().Pods(lab.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return pod
}

func (r *runner) pvc(name string) *corev1.PersistentVolumeClaim {
	r.t.Helper()
	pvc, err := r.Client.CoreV1().PersistentVolumeClaims(lab.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return pvc
}

// diskUID returns the UID of a member's data PVC, and requires that the PVC is not being deleted.
func (r *runner) diskUID(pod string) types.UID {
	r.t.Helper()
	pvc := r.pvc("datadir-" + pod)
	require.Nil(r.t, pvc.DeletionTimestamp)
	return pvc.UID
}

func (r *runner) brokerPods() []string {
	return strings.Fields(r.shell(`kubectl -n streaming get pods -l app.kubernetes.io/instance=broker -o jsonpath='{.items[*].metadata.name}'`))
}

// killPod deletes a pod, and waits until its replacement runs.
func (r *runner) killPod(name string) *corev1.Pod {
	r.t.Helper()
	killed := r.pod(name).UID
	require.NoError(r.t, r.Client.CoreV1().Pods(lab.Namespace).Delete(r.t.Context(), name, metav1.DeleteOptions{}))
	r.eventually(name+" to run again", func(ctx context.Context) bool {
		pod, err := r.Client.CoreV1().Pods(lab.Namespace).Get(ctx, name, metav1.GetOptions{})
		return err == nil && pod.UID != killed && pod.Status.Phase == corev1.PodRunning
	})
	return r.pod(name)
}

// leftovers lists cordons, Decant's annotations, taints and locks, and the PVCs of pods that were scaled away.
func (r *runner) leftovers() []string {
	r.t.Helper()
	ctx, all := r.t.Context(), metav1.ListOptions{}
	var found []string
	addAnnotations := func(object metav1.Object) {
		for key := range object.GetAnnotations() {
			if strings.HasPrefix(key, "decant/") && !strings.HasPrefix(key, "decant/on-drain") && key != "decant/reachable" {
				found = append(found, object.GetName()+" has "+key)
			}
		}
	}
	nodes, err := r.Client.CoreV1().Nodes().List(ctx, all)
	require.NoError(r.t, err)
	for _, node := range nodes.Items {
		addAnnotations(&node)
		if node.Spec.Unschedulable {
			found = append(found, node.Name+" is cordoned")
		}
		for _, taint := range node.Spec.Taints {
			if strings.HasPrefix(taint.Key, "decant/") {
				found = append(found, node.Name+" has taint "+taint.Key)
			}
		}
	}
	sets, err := r.Client.AppsV1().StatefulSets("").List(ctx, all)
	require.NoError(r.t, err)
	configMaps, err := r.Client.CoreV1().ConfigMaps("").List(ctx, all)
	require.NoError(r.t, err)
	pvcs, err := r.Client.CoreV1().PersistentVolumeClaims("").List(ctx, all)
	require.NoError(r.t, err)
	for _, configMap := range configMaps.Items {
		addAnnotations(&configMap)
	}
	for _, set := range sets.Items {
		addAnnotations(&set)
		for _, pvc := range pvcs.Items {
			_, ordinal, made := strings.Cut(pvc.Name, "-"+set.Name+"-")
			if position, err := strconv.Atoi(ordinal); made && err == nil && pvc.Namespace == set.Namespace && position >= int(*set.Spec.Replicas) {
				found = append(found, pvc.Name+" has no pod")
			}
		}
	}
	for _, pvc := range pvcs.Items {
		addAnnotations(&pvc)
	}
	services, err := r.Client.CoreV1().Services("").List(ctx, all)
	require.NoError(r.t, err)
	for _, service := range services.Items {
		addAnnotations(&service)
	}
	secrets, err := r.Client.CoreV1().Secrets(lab.Namespace).List(ctx, all)
	require.NoError(r.t, err)
	for _, secret := range secrets.Items {
		addAnnotations(&secret)
	}
	return found
}

// histories returns the histories of the main upgrade and its descendants, by workflow id.
func (r *runner) histories() map[string]*historypb.History {
	r.t.Helper()
	histories := map[string]*historypb.History{}
	var read func(workflowID string)
	read = func(workflowID string) {
		history := &historypb.History{}
		for events := r.temporal.GetWorkflowHistory(r.t.Context(), workflowID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			require.NoError(r.t, err)
			history.Events = append(history.Events, event)
			if child := event.GetChildWorkflowExecutionStartedEventAttributes(); child != nil {
				read(child.GetWorkflowExecution().GetWorkflowId())
			}
		}
		histories[workflowID] = history
	}
	read(r.upgradeID)
	return histories
}

// pendingActivity returns the activity that a node's workflow is running, or nil.
func (r *runner) pendingActivity(ctx context.Context, node string) *workflowpb.PendingActivityInfo {
	described, err := r.temporal.DescribeWorkflow(ctx, id+".node."+node, "")
	if err != nil || len(described.RawResponse.GetPendingActivities()) == 0 {
		return nil
	}
	return described.RawResponse.GetPendingActivities()[0]
}

func (r *runner) workflowCount() int64 {
	r.t.Helper()
	counted, err := r.temporal.CountWorkflow(r.t.Context(), &workflowservice.CountWorkflowExecutionsRequest{})
	require.NoError(r.t, err)
	return counted.GetCount()
}

func (r *runner) podWasRecreated(ctx context.Context, name string, was types.UID) bool {
	pod, err := r.Client.CoreV1().Pods(lab.Namespace).Get(ctx, name, metav1.GetOptions{})
	return err == nil && pod.UID != was
}

func (r *runner) cordonedNodes() []string {
	return strings.Fields(r.shell(`kubectl get nodes --field-selector spec.unschedulable=true -o jsonpath='{.items[*].metadata.name}'`))
}

// nodesInCloudCalls lists, in order, the nodes of the calls to one path of the cloud's API. It leaves out repeated
// calls.
func (r *runner) nodesInCloudCalls(path string) []string {
	var nodes []string
	for _, call := range r.Cloud.Calls() {
		if call.Path == path && !call.Repeated {
			nodes = append(nodes, call.Node)
		}
	}
	return nodes
}

// watchCordons starts to watch the nodes. The returned function stops the watch, and returns every set of nodes that
// was cordoned at the same time.
func (r *runner) watchCordons() func() [][]string {
	r.t.Helper()
	watcher, err := r.Client.CoreV1().Nodes().Watch(r.t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	require.NoError(r.t, err)
	var sets [][]string
	var reading sync.WaitGroup
	reading.Go(func() {
		var now []string
		for event := range watcher.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				now = slices.DeleteFunc(slices.Clone(now), func(name string) bool { return name == node.Name })
				if node.Spec.Unschedulable && event.Type != watch.Deleted {
					now = append(now, node.Name)
				}
				sets = append(sets, now)
			}
		}
	})
	return func() [][]string {
		watcher.Stop()
		reading.Wait()
		return sets
	}
}

func largestSetSize(sets [][]string) int {
	return len(slices.MaxFunc(sets, func(a, b []string) int { return len(a) - len(b) }))
}

// pvcUIDs returns the UID of every PVC in the brokers' namespace, by name.
func (r *runner) pvcUIDs() map[string]types.UID {
	r.t.Helper()
	pvcs, err := r.Client.CoreV1().PersistentVolumeClaims(lab.Namespace).List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	uids := map[string]types.UID{}
	for _, pvc := range pvcs.Items {
		uids[pvc.Name] = pvc.UID
	}
	return uids
}
