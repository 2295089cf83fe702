package guard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/upgrade"
)

// handleDrain returns the verdict on an eviction from a node that somebody other than Decant has cordoned or tainted.
// If the clusters on the node have opted in to the guard, it refuses the eviction and starts the node's upgrade.
func (g *Guard) handleDrain(ctx context.Context, e eviction, pod *corev1.Pod, node *corev1.Node) (verdict, error) {
	cordon, id := kube.ExternalCordon(node), upgrade.TriggeredID(upgrade.TriggerDrain, node.Name)
	opted, err := g.readOptIn(ctx, pod, node, cordon)
	switch {
	case err != nil:
		return verdict{}, err
	case !opted.refusesEvictions():
		return g.judgeWithoutOptIn(ctx, e, id, opted), nil
	case e.dryRun:
		reason := cmp.Or(opted.invalidBecause, fmt.Sprintf("it would start an upgrade of node %s with disk: %s", node.Name, opted.disk))
		return warn("a real eviction of pod %s would be refused: %s", e, reason), nil
	case opted.invalidBecause != "":
		g.Logger.Error("Refused an eviction and started no upgrade, because the on-drain annotations cannot be followed.",
			"upgrade", id, "node", node.Name, "pod", e.String(), "why", opted.invalidBecause)
		return refuseWithoutUpgrade(e, opted.invalidBecause), nil
	}

	latest, err := g.latestUpgrade(ctx, id)
	switch {
	case err != nil:
		return verdict{}, err
	case isRunning(latest):
		return refuseWithProgress(*latest), nil
	case latest != nil:
		if reason := whyNoNewUpgrade(*latest, cordon, g.Clock.Now()); reason != "" {
			return refuse("%s", reason), nil
		}
	}
	if pod.DeletionTimestamp != nil {
		return allow(), nil // Somebody has deleted the pod, and a deletion is not a request to move its data.
	}
	// Use a dry run to detect an operator's webhook that restarts the pod on an eviction, such as Strimzi's Drain
	// Cleaner. Any other refusal or error is ignored here, because the upgrade's plan reports it.
	if refusal, _ := g.Kube.DryRunEvict(ctx, pod); refusal != nil && refusal.Interceptor != "" {
		return refuseWithoutUpgrade(e, fmt.Sprintf("%s also handles this pod's evictions, and would restart the pod during the move. "+
			"Exclude namespace %s from the webhook of %[1]s", refusal.Interceptor, e.namespace)), nil
	}
	err = g.startUpgrade(ctx, "the guard, at an eviction by "+e.user, DrainRequest(g.RequestTemplate, node.Name, opted.disk))
	return refuse("upgrade %s has begun with disk: %s, and will let this drain finish once that is safe. Follow it with `decant watch %[1]s`. "+
		"To cancel it, run `kubectl uncordon %[3]s` or remove the drain's taint", id, opted.disk, node.Name), err
}

// judgeWithoutOptIn judges an eviction to which no opt-in applies. It allows the eviction, unless the node's upgrade is
// still running because an opt-in applied earlier.
func (g *Guard) judgeWithoutOptIn(ctx context.Context, e eviction, id string, opted optIn) verdict {
	if latest, err := g.latestUpgrade(ctx, id); err == nil && isRunning(latest) {
		return refuseWithProgress(*latest)
	}
	if opted.ignoredBecause == "" {
		return allow()
	}
	g.Logger.Warn("Allowed an eviction without guarding it.", "pod", e.String(), "why", opted.ignoredBecause)
	return warn("this eviction is not guarded: %s", opted.ignoredBecause)
}

// readOptIn reads the workloads of the node's members, and returns the opt-in that applies to the pod's eviction.
//
// Only a cluster itself can say which pods are its voters. readOptIn first asks only the clusters that have opted in.
// If the resulting opt-in is "move", it also asks the other clusters, because the upgrade would delete their voters'
// disks too. So an unreachable cluster that has not opted in blocks only a drain that could delete its disks.
func (g *Guard) readOptIn(ctx context.Context, pod *corev1.Pod, node *corev1.Node, cordon inventory.ExternalCordon) (optIn, error) {
	// An opt-in can be on an operator's resource, and ReadForNode silently skips such resources if Decant may not read
	// them. Read returns an error in that case, so call it for the pod's namespace first.
	if g.Kube.Kinds().LabelsOf(pod).IsMember {
		if _, err := g.Kube.Read(ctx, kube.Scope{Namespace: pod.Namespace}); err != nil {
			return optIn{}, err
		}
	}
	objects, err := g.Kube.ReadForNode(ctx, node, g.mayBeMember, pod.Namespace)
	if err != nil {
		return optIn{}, err
	}
	snapshot, now := g.snapshotOf(objects), g.Clock.Now()
	readVotersAndOptIn := func(ofOptedInClusters bool) (optIn, error) {
		for _, cluster := range snapshot.Clusters {
			mayBeOnNode := snapshot.MayHaveMembersOn(cluster, []string{node.Name})
			if mayBeOnNode && clusterOptIn(snapshot.Objects, cluster, cordon, now).refusesEvictions() == ofOptedInClusters {
				if err := g.fillInVoters(ctx, cluster); err != nil {
					return optIn{}, err
				}
			}
		}
		return nodeOptIn(snapshot, pod, node, cordon, now), nil
	}
	if opted, err := readVotersAndOptIn(true); err != nil || opted.disk != upgrade.DiskMove {
		return opted, err
	}
	return readVotersAndOptIn(false)
}

// whyNoNewUpgrade says why the drain may not start a new upgrade of a node whose previous upgrade has ended. It returns
// "" if a new upgrade may start.
func whyNoNewUpgrade(ended upgrade.Status, cordon inventory.ExternalCordon, now time.Time) string {
	abortedBy, _ := ended.Sender(upgrade.SignalAbort)
	cordonedAgain := cordon.Since.Add(time.Second).After(ended.FinishedAt) // A taint's time is truncated to the second.
	switch {
	case ended.Phase == upgrade.PhaseSucceeded || abortedBy == upgrade.ByUncordon || cordonedAgain:
	case ended.Phase == upgrade.PhaseAborted:
		return fmt.Sprintf("upgrade %s was aborted during this drain. To start a new upgrade, uncordon the node and drain it again. "+
			"To let the drain through unguarded, remove the annotation %s", ended.ID, onDrainAnnotation)
	case now.Sub(ended.FinishedAt) < upgradeRetryDelay:
		return fmt.Sprintf("upgrade %s has %s (%s), and will be tried again within %s", ended.ID, ended.Phase, ended.Message, upgradeRetryDelay)
	}
	return ""
}

// DrainRequest returns the request for the upgrade that a drain of the node starts.
func DrainRequest(template upgrade.Request, node string, disk upgrade.Disk) upgrade.Request {
	template.Nodes, template.Trigger, template.Disk = []string{node}, upgrade.TriggerDrain, disk
	if disk == upgrade.DiskKeep {
		template.DiskSurvives, template.Surge, template.Retire = true, "", ""
	}
	return template
}
