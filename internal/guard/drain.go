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

// judgeDrain judges an eviction from a node that somebody else has cordoned or tainted. If the clusters on the node have
// opted in, it refuses the eviction and starts the node's upgrade.
func (g *Guard) judgeDrain(ctx context.Context, e eviction, pod *corev1.Pod, node *corev1.Node) (verdict, error) {
	cordon, id := kube.ExternalCordon(node), upgradeID(upgrade.TriggerDrain, node.Name)
	opted, err := g.readOptIn(ctx, pod, node, cordon)
	switch {
	case err != nil:
		return verdict{}, err
	case !opted.guardsMembers():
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
		if reason := whyNotRestart(*latest, cordon, g.Clock.Now()); reason != "" {
			return refuse("%s", reason), nil
		}
	}
	if pod.DeletionTimestamp != nil {
		return allow(), nil // Somebody has deleted the pod, and a deletion is not a request to move its data.
	}
	// Only a webhook that restarts the pod matters here. The upgrade's plan reports any other refusal or error.
	if refusal, _ := g.Kube.DryRunEvict(ctx, pod); refusal != nil && refusal.Interceptor != "" {
		return refuseWithoutUpgrade(e, fmt.Sprintf("%s also handles this pod's evictions, and would restart the pod during the move. "+
			"Exclude namespace %s from the webhook of %[1]s", refusal.Interceptor, e.namespace)), nil
	}
	err = g.startUpgrade(ctx, "the guard, at an eviction by "+e.user, DrainRequest(g.Settings, node.Name, opted.disk))
	return refuse("upgrade %s has begun with disk: %s, and will let this drain finish once that is safe. Follow it with `decant watch %[1]s`. "+
		"To cancel it, run `kubectl uncordon %[3]s` or remove the drain's taint", id, opted.disk, node.Name), err
}

// judgeWithoutOptIn allows the eviction, unless the node's upgrade started before the opt-in ended and is still running.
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

// readOptIn reads the objects around a node, and returns the opt-in that applies to the pod's eviction.
//
// It first asks the clusters that have opted in for their voters. It asks the other clusters only if the opt-in is then
// "move", which would delete their voters' disks too. That way their outage blocks no drain that leaves them alone.
func (g *Guard) readOptIn(ctx context.Context, pod *corev1.Pod, node *corev1.Node, cordon inventory.ExternalCordon) (optIn, error) {
	// ReadForNode silently skips the operator resources that Decant may not read, and would miss an opt-in on them. So
	// read the pod's own namespace first, which fails if Decant lacks that permission.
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
	afterAskingClusters := func(optedIn bool) (optIn, error) {
		for _, cluster := range snapshot.Clusters {
			mayBeOnNode := snapshot.MayHaveMembersOn(cluster, []string{node.Name})
			if mayBeOnNode && clusterOptIn(snapshot.Objects, cluster, cordon, now).guardsMembers() == optedIn {
				if err := g.fillInVoters(ctx, cluster); err != nil {
					return optIn{}, err
				}
			}
		}
		return nodeOptIn(snapshot, pod, node, cordon, now), nil
	}
	if opted, err := afterAskingClusters(true); err != nil || opted.disk != upgrade.DiskMove {
		return opted, err
	}
	return afterAskingClusters(false)
}

// whyNotRestart says why a node whose upgrade has ended may not get a new upgrade yet, or returns "" if it may.
func whyNotRestart(ended upgrade.Status, cordon inventory.ExternalCordon, now time.Time) string {
	abortedBy, _ := ended.Sender(upgrade.SignalAbort)
	cordonedAgain := cordon.Since.Add(time.Second).After(ended.FinishedAt) // A taint's time is truncated to the second.
	switch {
	case ended.Phase == upgrade.PhaseSucceeded || abortedBy == upgrade.ByUncordon || cordonedAgain:
	case ended.Phase == upgrade.PhaseAborted:
		return fmt.Sprintf("upgrade %s was aborted during this drain. To start a new upgrade, uncordon the node and drain it again. "+
			"To let the drain through unguarded, remove the annotation %s", ended.ID, onDrainAnnotation)
	case now.Sub(ended.FinishedAt) < restartDelay:
		return fmt.Sprintf("upgrade %s has %s (%s), and will be tried again within %s", ended.ID, ended.Phase, ended.Message, restartDelay)
	}
	return ""
}

// DrainRequest returns the request for the upgrade that a drain of the node starts.
func DrainRequest(settings upgrade.Request, node string, disk upgrade.Disk) upgrade.Request {
	settings.Nodes, settings.Trigger, settings.Disk = []string{node}, upgrade.TriggerDrain, disk
	if disk == upgrade.DiskKeep {
		settings.DiskSurvives, settings.Surge, settings.Retire = true, "", ""
	}
	return settings
}
