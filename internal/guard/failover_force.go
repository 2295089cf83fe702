package guard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
)

// These constants keep Decant within a cloud's rate limit when a whole zone fails. The forceDeleter polls every
// machineCheckMultiplier times the poll interval, so by default a worker asks about at most ten machines every 10 s.
const (
	machineCheckMultiplier  = 5
	maxMachineChecksPerPoll = 10
)

// machineCheckTimeout limits how old the proof of a machine's death can be when a pod is force-deleted.
const machineCheckTimeout = 30 * time.Second

// forceDeleter force-deletes the Terminating pods of NotReady nodes, once their machines are proven dead.
type forceDeleter struct {
	*Guard
	cache       *objectCache
	interval    time.Duration
	failedNodes map[string]*failedNode // by name
}

// failedNode is a NotReady node with Terminating pods that have opted in to faster failover. It stores no proof that
// the machine is dead, because each check must prove that again.
type failedNode struct {
	name string
	// pods are collected before the providers are asked about the machine. They were already Terminating by then, so
	// the machine will not start them even if it boots after the provider's answer.
	pods      []*corev1.Pod
	nextCheck time.Time
	backoff   time.Duration
	// lastMessages has the last message that was reported about each pod, by the pod's name. The key "" has the last
	// message about the node itself.
	lastMessages map[string]string
}

// recordMessage remembers the latest message about a subject, and reports whether it differs from the one before.
func (n *failedNode) recordMessage(subject, message string) (changed bool) {
	changed = n.lastMessages[subject] != message
	n.lastMessages[subject] = message
	return changed
}

// poll checks the failed nodes that are due, longest overdue first. Each check doubles that node's backoff.
func (d *forceDeleter) poll(ctx context.Context) {
	d.updateFailedNodes()
	now := d.Clock.Now()
	due := slices.SortedFunc(maps.Values(d.failedNodes), func(a, b *failedNode) int { return a.nextCheck.Compare(b.nextCheck) })
	due = slices.DeleteFunc(due, func(failed *failedNode) bool { return failed.nextCheck.After(now) })
	var checks sync.WaitGroup
	defer checks.Wait()
	for _, failed := range due[:min(len(due), maxMachineChecksPerPoll)] {
		failed.backoff = min(max(machineCheckMultiplier*d.interval, 2*failed.backoff), retryMultiplier*d.interval)
		failed.nextCheck = now.Add(failed.backoff)
		checks.Go(func() {
			if err := d.forceDeleteIfDead(ctx, failed); err != nil && ctx.Err() == nil && failed.recordMessage("", err.Error()) {
				d.Logger.Error("Cannot check or force-delete the Terminating pods of a NotReady node.", "node", failed.name, "error", err)
			}
		})
	}
}

// updateFailedNodes recomputes d.failedNodes from the cache. A node that was already in the map keeps its backoff and
// messages.
func (d *forceDeleter) updateFailedNodes() {
	failed := map[string]*failedNode{}
	for pod := range d.cache.pods {
		if !failover.AwaitsKubelet(pod) {
			continue
		}
		// If the Node has been deleted, Kubernetes itself removes its pods.
		node := d.cache.node(pod.Spec.NodeName)
		if node == nil || inventory.NodeReady(node) || d.failoverPolicy(d.cache, pod).Seconds == 0 {
			continue
		}
		if failed[node.Name] == nil {
			failed[node.Name] = cmp.Or(d.failedNodes[node.Name], &failedNode{name: node.Name, lastMessages: map[string]string{}})
			failed[node.Name].pods = nil
		}
		failed[node.Name].pods = append(failed[node.Name].pods, pod)
	}
	d.failedNodes = failed
}

// forceDeleteIfDead force-deletes a failed node's pods if the node's machine is proven dead. It decides from live
// reads, and not from the cache.
func (d *forceDeleter) forceDeleteIfDead(ctx context.Context, failed *failedNode) error {
	ctx, cancel := context.WithTimeout(ctx, machineCheckTimeout)
	defer cancel()
	node, err := d.Kube.Node(ctx, failed.name)
	if err != nil || node == nil || inventory.NodeReady(node) {
		return err
	}
	var machine observed.MachineState
	if _, provenByTaint := health.ProvenDead(node, machine); !provenByTaint {
		var whyUnproven string
		machine, whyUnproven = health.CombineAnswers(provider.QueryProviders(ctx, d.Providers, "", model.MachineOf(node)))
		if whyUnproven != "" {
			if failed.recordMessage("", whyUnproven) {
				d.Logger.Warn(fmt.Sprintf("Pods stay Terminating, because their machine is not proven dead. If you know that it is off, "+
					"run `kubectl taint node %s %s=nodeshutdown:NoExecute`.", node.Name, corev1.TaintNodeOutOfService),
					"node", node.Name, "why", whyUnproven)
			}
			return nil
		}
	}
	podsByNamespace := map[string][]*corev1.Pod{}
	for _, pod := range failed.pods {
		podsByNamespace[pod.Namespace] = append(podsByNamespace[pod.Namespace], pod)
	}
	var firstErr error // An error about one pod does not stop the deletion of the others.
	for _, namespace := range slices.Sorted(maps.Keys(podsByNamespace)) {
		snapshot, err := d.snapshotFor(ctx, podsByNamespace[namespace])
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		for _, pod := range podsByNamespace[namespace] {
			if why := failover.WhyNotForceDelete(snapshot, pod); why == "" {
				firstErr = cmp.Or(firstErr, d.forceDelete(ctx, pod, node, machine))
			} else if failed.recordMessage(inventory.NameOf(pod), why) {
				d.reportOnPod(ctx, pod, "FailoverHeld", "Did not force-delete the pod from the dead node "+node.Name+": "+why)
			}
		}
	}
	return firstErr
}

// snapshotFor reads a snapshot of the pods' namespace, which must be the same for all the pods. If no pod is a member
// and no pod has a PVC, it reads nothing and returns an empty snapshot.
func (d *forceDeleter) snapshotFor(ctx context.Context, pods []*corev1.Pod) (observed.Snapshot, error) {
	if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return d.Catalog.IsMember(pod) || len(inventory.PVCNames(pod)) > 0 }) {
		return observed.Snapshot{Objects: inventory.Objects{Kinds: d.Kube.Kinds()}}, nil
	}
	return d.readNamespace(ctx, pods[0].Namespace)
}

// forceDelete reads the node once more, and force-deletes the pod only if the node is still proven dead and still has
// the machine that the providers were asked about.
func (d *forceDeleter) forceDelete(ctx context.Context, pod *corev1.Pod, checkedNode *corev1.Node, machine observed.MachineState) error {
	node, err := d.Kube.Node(ctx, checkedNode.Name)
	if err != nil || node == nil || node.UID != checkedNode.UID || node.Spec.ProviderID != checkedNode.Spec.ProviderID {
		return err
	}
	evidence, dead := health.ProvenDead(node, machine)
	if !dead {
		return nil
	}
	if err := d.Kube.ForceDeletePod(ctx, pod); err != nil {
		return err
	}
	d.reportOnPod(ctx, pod, "FailoverForced", "Force-deleted the pod from the dead node "+node.Name+": "+evidence)
	return nil
}

func (d *forceDeleter) reportOnPod(ctx context.Context, pod *corev1.Pod, reason, message string) {
	d.reportWarning(ctx, failover.Warning{Object: failover.PodReference(pod), Reason: reason, Message: message})
}
