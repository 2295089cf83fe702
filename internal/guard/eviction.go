package guard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

const lookAgainAfter = 200 * time.Millisecond

// eviction is somebody else's request to evict a pod.
type eviction struct {
	namespace, pod, by string
	dryRun             bool
}

func (e eviction) String() string { return e.namespace + "/" + e.pod }

// rule refuses what it cannot judge, since a drain asks again and an eviction cannot be taken back.
func (g *Guard) rule(ctx context.Context, e eviction) ruling {
	var earlier ruling
	for {
		// A drain asks every few seconds, so only the review that starts an upgrade is kept.
		judging, work := telemetry.Begin(ctx, "review an eviction")
		found, err := g.judge(judging, e)
		work.End(err)
		switch {
		case err != nil && earlier.soon:
			return earlier
		case err != nil:
			g.Logger.Warn("Refused an eviction that could not be judged.", "pod", e.String(), "error", err)
			found = refuse("Decant cannot tell yet whether %s may go: %v", e, err)
			found.blind = true
			return found
		case !found.soon:
			return found
		}
		select {
		case <-g.Clock.After(lookAgainAfter):
			earlier = found
		case <-ctx.Done():
			return found
		}
	}
}

// judge reads everything live, and reads little for a pod that is no concern of Decant's.
func (g *Guard) judge(ctx context.Context, e eviction) (ruling, error) {
	pod, err := g.Kube.Pod(ctx, e.namespace, e.pod)
	switch {
	case err != nil:
		return ruling{}, err
	case pod != nil && !g.Kube.Kinds().IsStateful(pod) && !g.Catalog.IsMember(pod):
		return allow(), nil
	case pod == nil || pod.Spec.NodeName == "" || inventory.PodFinished(pod):
		return g.judgeAway(ctx, e, pod)
	}
	node, err := g.Kube.Node(ctx, pod.Spec.NodeName)
	if err != nil || node == nil || !inventory.NodeReady(node) {
		return allow(), err
	}
	pods, err := g.Kube.Pods(ctx, e.namespace)
	clusters := g.Catalog.Find(pods)
	if err != nil || len(clusters) == 0 {
		return allow(), err
	}
	holder, err := g.holderOf(ctx, pod, clusters)
	if err != nil {
		return ruling{}, err
	}
	nodeHolder, stage := kube.LockHolder(node)
	closed := kube.ExternalCordon(node).Excludes(pod)
	// A node that its own drain's upgrade still holds may be done, and yet bear that drain's cordon.
	if closed && !stage.Unfinished() && nodeHolder != idOf(upgrade.TriggerDrain, node.Name) {
		if found, err := g.judgeDrain(ctx, e, pod, node); err != nil || found.code != http.StatusOK || holder == "" {
			return found, err
		}
	}
	if holder == "" {
		return allow(), nil
	}
	return g.judgeHeld(ctx, e, node, closed, holder), nil
}

// judgeAway is for a pod that is on no node, or is nil. Its eviction would end a drain, and perhaps the machine, so that
// is refused until the drain's own upgrade has handed the node over. That may be in a moment, if the upgrade has stopped the pod.
func (g *Guard) judgeAway(ctx context.Context, e eviction, pod *corev1.Pod) (ruling, error) {
	holders, err := g.Kube.ClusterLockHolders(ctx, e.namespace)
	if apierrors.IsForbidden(err) || e.dryRun { // no upgrade of its own gets as far as a lock there
		return allow(), nil
	}
	held := slices.Collect(maps.Values(holders))
	ids := slices.Clone(held)
	if err == nil && pod != nil && len(ids) > 0 { // the upgrade of its disk's node may be queued behind those
		var objects inventory.Objects
		objects, err = g.Kube.Read(ctx, kube.Scope{Namespace: e.namespace})
		objects.ClassKinds = g.ClassKinds
		ids = append(ids, idOf(upgrade.TriggerDrain, objects.HostOf(pod)))
	}
	if err != nil {
		return ruling{}, err
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if !strings.HasPrefix(id, idOf(upgrade.TriggerDrain, "")) || id == idOf(upgrade.TriggerDrain, "") {
			continue
		}
		status, err := g.last(ctx, id)
		if err != nil {
			return ruling{}, err
		}
		if status == nil || status.Phase.Ended() && !slices.Contains(held, id) {
			continue
		}
		// An upgrade that has no nodes yet, or that ended without winding up, does not say whose it is.
		if len(status.Nodes) > 0 && (!slices.Contains(status.Nodes[0].Members, e.String()) || status.Nodes[0].HandedOver()) {
			continue
		}
		if status.Phase.Ended() {
			return refuse("%s may still have data on its node, which upgrade %s held when it ended. Run `decant cleanup %[2]s`", e, id), nil
		}
		found := progressOf(*status)
		found.soon = true
		return found, nil
	}
	return allow(), nil
}

// holderOf names the upgrade that holds the cluster of which the pod is a broker or a voter, or returns "".
func (g *Guard) holderOf(ctx context.Context, pod *corev1.Pod, clusters []*observed.DiscoveredCluster) (string, error) {
	holders, err := g.Kube.ClusterLockHolders(ctx, pod.Namespace)
	if own, broker := g.Catalog.Locate(pod); err != nil || broker {
		return holders[own.String()], err
	}
	for _, found := range clusters {
		if holder := holders[found.Ref.String()]; holder != "" {
			if err := g.findVoters(ctx, found); err != nil || found.State.VoterIn(pod.Name) != nil {
				return holder, err
			}
		}
	}
	return "", nil
}

// judgeHeld refuses, since the upgrade counts on every member that it has not stopped itself.
func (g *Guard) judgeHeld(ctx context.Context, e eviction, node *corev1.Node, closed bool, holder string) ruling {
	status, err := g.Upgrades.Status(ctx, holder)
	switch from := drainedFrom(status, e.String()); {
	case err != nil:
		return refuse("the cluster of %s is held by upgrade %s. See `decant status %[2]s`", e, holder)
	case status.Phase.Ended():
		return refuse("the cluster of %s is still held by upgrade %s, which has ended. Run `decant cleanup %[2]s`", e, holder)
	case from != nil && from.HandedOver() && from.Name != node.Name && !closed:
		// A drain asks by name, and would go on to evict the replacement. This answer ends it, and stops nothing.
		return ruling{code: http.StatusNotFound, message: fmt.Sprintf("%s has left %s; the pod of that name on %s is its replacement", e, from.Name, node.Name)}
	}
	return progressOf(status)
}

// judgeDrain starts the upgrade of a node that somebody else has closed, if its clusters have asked for that.
func (g *Guard) judgeDrain(ctx context.Context, e eviction, pod *corev1.Pod, node *corev1.Node) (ruling, error) {
	closure := kube.ExternalCordon(node)
	consent, err := g.consentFor(ctx, pod, node, closure)
	id := idOf(upgrade.TriggerDrain, node.Name)
	switch {
	case err != nil:
		return ruling{}, err
	case !consent.Stands():
		return g.judgeUnguarded(ctx, e, id, consent), nil
	case e.dryRun:
		return warn("a real eviction of %s would be held: %s", e, cmp.Or(consent.Fault, fmt.Sprintf("it would start an upgrade of %s with disk: %s", node.Name, consent.Disk))), nil
	case consent.Fault != "":
		g.Logger.Error("Refused an eviction, and started nothing.", "upgrade", id, "node", node.Name, "pod", e.String(), "why", consent.Fault)
		return refuse("%s stays, and nothing is started: %s", e, consent.Fault), nil
	}
	last, err := g.last(ctx, id)
	switch {
	case err != nil:
		return ruling{}, err
	case last == nil:
	case !last.Phase.Ended():
		return progressOf(*last), nil
	default:
		if obstacle := standsInTheWay(*last, closure, g.Clock.Now()); obstacle != "" {
			return refuse("%s", obstacle), nil
		}
	}
	if pod.DeletionTimestamp != nil {
		return allow(), nil // somebody has deleted it, which is no request to move anything
	}
	if refusal, _ := g.Kube.TryEvict(ctx, pod); refusal != nil && refusal.Interceptor != "" { // whatever else refuses is for the plan to name
		return refuse("%s stays, and nothing is started: %s answers its evictions too, and would restart it mid-move. Take this namespace out of its webhook", e, refusal.Interceptor), nil
	}
	err = g.start(ctx, "the guard, at an eviction by "+e.by, DrainRequest(g.Settings, node.Name, consent.Disk))
	return refuse("upgrade %s has begun, with disk: %s, and lets this drain finish once that is safe. Uncordon %s to call it off. See `decant watch %[1]s`", id, consent.Disk, node.Name), err
}

// judgeUnguarded allows, unless the node's upgrade was asked for while the annotation stood, and is still queued.
func (g *Guard) judgeUnguarded(ctx context.Context, e eviction, id string, consent Consent) ruling {
	if queued, err := g.last(ctx, id); err == nil && queued != nil && !queued.Phase.Ended() {
		return progressOf(*queued)
	}
	if consent.Lapsed == "" {
		return allow()
	}
	g.Logger.Warn("Left an eviction unguarded.", "pod", e.String(), "why", consent.Lapsed)
	return warn("this eviction is not guarded: %s", consent.Lapsed)
}

// consentFor asks a cluster that has not opted in for its voters only before a move, which would delete
// their disks. Otherwise its outage would hold up a drain that is no concern of Decant's.
func (g *Guard) consentFor(ctx context.Context, pod *corev1.Pod, node *corev1.Node, closure inventory.ExternalCordon) (consent Consent, err error) {
	// A read of all namespaces passes over what Decant may not see of an operator's resources, and so would miss this pod's opt-in.
	if g.Kube.Kinds().LabelsOf(pod).IsMember {
		if _, err := g.Kube.Read(ctx, kube.Scope{Namespace: pod.Namespace}); err != nil {
			return consent, err
		}
	}
	objects, err := g.Kube.ReadAround(ctx, node, func(pod *corev1.Pod) bool { return g.Kube.Kinds().IsStateful(pod) || g.Catalog.IsMember(pod) }, pod.Namespace)
	if err != nil {
		return consent, err
	}
	objects.ClassKinds = g.ClassKinds
	snapshot, now := observed.Snapshot{Objects: objects, Clusters: g.Catalog.Find(objects.Pods)}, g.Clock.Now()
	for _, optedIn := range []bool{true, false} {
		for _, found := range snapshot.Clusters {
			if snapshot.MayHaveMembersOn(found, []string{node.Name}) && ConsentOf(snapshot.Objects, found, closure, now).Stands() == optedIn {
				if err := g.findVoters(ctx, found); err != nil {
					return consent, err
				}
			}
		}
		if consent = ConsentFor(snapshot, pod, node, closure, now); consent.Disk != upgrade.DiskMove {
			break
		}
	}
	return consent, nil
}
