package guard

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

// rejudgeInterval is the time between two judgements of an eviction whose verdict may change soon.
const rejudgeInterval = 200 * time.Millisecond

// eviction is a request to evict a pod, from somebody other than Decant.
type eviction struct {
	namespace, pod string
	// user is the Kubernetes user who requests the eviction.
	user   string
	dryRun bool
}

func (e eviction) String() string { return e.namespace + "/" + e.pod }

// judgeUntilFinal returns the verdict on an eviction. While the verdict may change soon, it judges the eviction again,
// until ctx ends. If an error prevents a verdict, it refuses the eviction, because a drain retries after a refusal,
// whereas an eviction cannot be undone.
func (g *Guard) judgeUntilFinal(ctx context.Context, e eviction) verdict {
	var previous verdict
	for {
		// A drain retries every few seconds, which would produce many traces. So this trace is exported only if an
		// upgrade starts.
		traced, span := telemetry.Begin(ctx, "review an eviction")
		v, err := g.judgeOnce(traced, e)
		span.End(err)
		switch {
		case err != nil && previous.mayChangeSoon:
			return previous
		case err != nil:
			g.Logger.Warn("Refused an eviction, because an error prevented judging it.", "pod", e.String(), "error", err)
			v = refuse("Decant cannot tell yet whether it is safe to evict pod %s: %v", e, err)
			v.undecided = true
			return v
		case !v.mayChangeSoon || !g.sleep(ctx, rejudgeInterval):
			return v
		}
		previous = v
	}
}

// judgeOnce judges an eviction from live reads, and may start an upgrade. If the pod cannot be a member, it reads
// nothing but the pod.
func (g *Guard) judgeOnce(ctx context.Context, e eviction) (verdict, error) {
	pod, err := g.Kube.Pod(ctx, e.namespace, e.pod)
	switch {
	case err != nil:
		return verdict{}, err
	case pod != nil && !g.mayBeMember(pod):
		return allow(), nil
	case pod == nil || pod.Spec.NodeName == "" || inventory.PodFinished(pod):
		return g.judgeAbsentPod(ctx, e, pod)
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
	clusterLockHolder, err := g.lockHolderOf(ctx, pod, clusters)
	if err != nil {
		return verdict{}, err
	}
	nodeLockHolder, stage := kube.LockHolder(node)
	draining := kube.ExternalCordon(node).SuggestsDrainOf(pod)
	// Start no upgrade if some upgrade is still to finish the node, or if the drain's own upgrade has the node's lock.
	// The second case matters because a finished node can still have the drain's cordon.
	if draining && !stage.Unfinished() && nodeLockHolder != upgrade.TriggeredID(upgrade.TriggerDrain, node.Name) {
		if v, err := g.handleDrain(ctx, e, pod, node); err != nil || v.code != http.StatusOK || clusterLockHolder == "" {
			return v, err
		}
	}
	if clusterLockHolder == "" {
		return allow(), nil
	}
	return g.judgeLockedCluster(ctx, e, node, draining, clusterLockHolder), nil
}

// mayBeMember reports whether a pod is a broker, or is stateful and so may be a voter.
func (g *Guard) mayBeMember(pod *corev1.Pod) bool {
	return g.Kube.Kinds().IsStateful(pod) || g.Catalog.IsMember(pod)
}

// judgeAbsentPod judges the eviction of a pod that is not running on any node. pod is nil if the pod does not exist.
//
// Allowing the eviction would end the drain, and the machine might be removed next with the member's disk on it. So the
// eviction is refused until the upgrade that the drain started has made the node safe to remove. If that upgrade
// stopped the pod itself, the wait is short.
func (g *Guard) judgeAbsentPod(ctx context.Context, e eviction, pod *corev1.Pod) (verdict, error) {
	holderByCluster, err := g.Kube.ClusterLockHolders(ctx, e.namespace)
	switch {
	case apierrors.IsForbidden(err) || e.dryRun: // No upgrade can have a lock in a namespace whose locks Decant may not read.
		return allow(), nil
	case err != nil:
		return verdict{}, err
	}
	lockHolders := sets.New(slices.Collect(maps.Values(holderByCluster))...)
	upgradeIDs := lockHolders.Clone()
	if pod != nil && len(lockHolders) > 0 { // The upgrade of the node that has the pod's disk may still be waiting for a lock.
		snapshot, err := g.readNamespace(ctx, e.namespace)
		if err != nil {
			return verdict{}, err
		}
		upgradeIDs.Insert(upgrade.TriggeredID(upgrade.TriggerDrain, snapshot.HostOf(pod)))
	}
	for _, id := range sets.List(upgradeIDs) {
		if node, isDrain := strings.CutPrefix(id, upgrade.TriggeredID(upgrade.TriggerDrain, "")); !isDrain || node == "" {
			continue
		}
		status, err := g.latestUpgrade(ctx, id)
		if err != nil {
			return verdict{}, err
		}
		if status == nil || status.Phase.Ended() && !lockHolders.Has(id) {
			continue
		}
		// Skip an upgrade if the pod is not a member on its node, or if that node is already safe to remove. A status
		// lists no node before the upgrade has a plan, or after it was terminated. The pod may then be a member, so
		// refuse.
		if task := taskOfMember(*status, e); len(status.Nodes) > 0 && (task == nil || task.HandedOver()) {
			continue
		}
		v := refuseForUpgrade(e, id, *status)
		v.mayChangeSoon = !status.Phase.Ended()
		return v, nil
	}
	return allow(), nil
}

// lockHolderOf returns the id of the upgrade that has locked the pod's cluster. It returns "" if the pod is not a
// member of a locked cluster.
func (g *Guard) lockHolderOf(ctx context.Context, pod *corev1.Pod, clusters []*observed.DiscoveredCluster) (string, error) {
	holders, err := g.Kube.ClusterLockHolders(ctx, pod.Namespace)
	if ref, isBroker := g.Catalog.Locate(pod); err != nil || isBroker {
		return holders[ref.String()], err
	}
	for _, cluster := range clusters {
		if holder := holders[cluster.Ref.String()]; holder != "" {
			if err := g.fillInVoters(ctx, cluster); err != nil || cluster.State.VoterIn(pod.Name) != nil {
				return holder, err
			}
		}
	}
	return "", nil
}

// judgeLockedCluster refuses the eviction of a member whose cluster an upgrade has locked. The upgrade counts on every
// member staying up, unless it has stopped the member itself. draining says whether the node on which the member
// currently runs is being drained.
func (g *Guard) judgeLockedCluster(ctx context.Context, e eviction, node *corev1.Node, draining bool, lockHolder string) verdict {
	status, err := g.Upgrades.Status(ctx, lockHolder)
	if err != nil {
		return refuse("the cluster of pod %s is locked by upgrade %s. Run `decant status %[2]s`", e, lockHolder)
	}
	isActiveDrain := status.Request.Trigger == upgrade.TriggerDrain && !status.Aborting && !status.Phase.Ended()
	drainedTask := taskOfMember(status, e)
	if isActiveDrain && drainedTask != nil && drainedTask.HandedOver() && drainedTask.Name != node.Name && !draining {
		// The pod is the member's replacement, on another node. The drain is still retrying, because it evicts by name.
		// A 404 tells the drain that the old pod is gone, and leaves the replacement running.
		message := fmt.Sprintf("pod %s has left %s, and the pod of that name on %s is its replacement", e, drainedTask.Name, node.Name)
		return verdict{code: http.StatusNotFound, message: message}
	}
	return refuseForUpgrade(e, lockHolder, status)
}

// taskOfMember returns the task for the only node of an upgrade that a drain started. It returns nil if the pod to
// evict is not among that node's members.
func taskOfMember(status upgrade.Status, e eviction) *upgrade.Task {
	if len(status.Nodes) == 0 || !slices.Contains(status.Nodes[0].Members, e.String()) {
		return nil
	}
	return &status.Nodes[0]
}

// verdict is the answer to one eviction.
type verdict struct {
	// code is an HTTP status code. 200 allows the eviction.
	code int32
	// message is the reason for a refusal, or a warning if the eviction is allowed.
	message string
	// mayChangeSoon is true if the verdict may change within moments, so that it is worth judging again before
	// answering.
	mayChangeSoon bool
	// undecided is true if the eviction is refused because an error prevented judging it.
	undecided bool
}

// decision returns the verdict's label in the metrics.
func (v verdict) decision() metrics.Decision {
	switch {
	case v.undecided:
		return metrics.Undecided
	case v.code == http.StatusNotFound:
		return metrics.Replaced
	case v.code != http.StatusOK:
		return metrics.Refused
	case v.message != "":
		return metrics.Warned
	}
	return metrics.Allowed
}

func allow() verdict { return verdict{code: http.StatusOK} }

// warn allows an eviction with a warning.
func warn(format string, args ...any) verdict {
	return verdict{code: http.StatusOK, message: fmt.Sprintf(format, args...)}
}

// refuse refuses an eviction with a 429, which is the only refusal after which a drain asks again.
func refuse(format string, args ...any) verdict {
	return verdict{code: http.StatusTooManyRequests, message: fmt.Sprintf(format, args...)}
}

func refuseWithoutUpgrade(e eviction, reason string) verdict {
	return refuse("pod %s is not evicted, and no upgrade was started: %s", e, reason)
}

// refuseForUpgrade refuses an eviction because of an upgrade that is running, or that ended and left its lock behind.
func refuseForUpgrade(e eviction, id string, status upgrade.Status) verdict {
	if status.Phase.Ended() {
		return refuse("upgrade %s ended without releasing its lock, so it may be unsafe to evict pod %s. Run `decant cleanup %[1]s`", id, e)
	}
	return refuseWithProgress(status)
}

// refuseWithProgress refuses an eviction with one line that gives a running upgrade's alarms, and then its progress.
func refuseWithProgress(status upgrade.Status) verdict {
	var parts []string
	for _, alarm := range status.Alarms {
		parts = append(parts, "ALARM: "+alarm.Message)
	}
	progress := fmt.Sprintf("upgrade %s is %s (%s)", status.ID, status.Phase, status.Message)
	switch {
	case len(status.Nodes) == 0 && len(status.Blockers) > 0 && status.Blockers[0].Reason == upgrade.ReasonInProgress:
		progress = fmt.Sprintf("upgrade %s is queued behind upgrade %s", status.ID, status.Blockers[0].Upgrade)
	case len(status.Blockers) > 0:
		progress += fmt.Sprintf(". Blocked by %s. %s", status.Blockers[0], strings.TrimSuffix(status.Blockers[0].Fix, "."))
	case status.Progress != nil:
		progress += ": " + status.Progress.String()
	}
	return refuse("%s. Follow the upgrade with `decant watch %s`", strings.Join(append(parts, progress), ". "), status.ID)
}
