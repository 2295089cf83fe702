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

// decide returns the verdict on an eviction. While the verdict may change soon, it judges again until ctx ends.
// It refuses an eviction that it cannot judge, because a drain will ask again and an eviction cannot be undone.
func (g *Guard) decide(ctx context.Context, e eviction) verdict {
	var previous verdict
	for {
		// A drain asks every few seconds, so the trace is kept only if the review starts an upgrade.
		traced, span := telemetry.Begin(ctx, "review an eviction")
		v, err := g.judge(traced, e)
		span.End(err)
		switch {
		case err != nil && previous.changesSoon:
			return previous
		case err != nil:
			g.Logger.Warn("Refused an eviction, because an error prevented judging it.", "pod", e.String(), "error", err)
			v = refuse("Decant cannot tell yet whether it is safe to evict pod %s: %v", e, err)
			v.undecided = true
			return v
		case !v.changesSoon || !g.sleep(ctx, rejudgeInterval):
			return v
		}
		previous = v
	}
}

// judge judges an eviction once, from live reads. For a pod that cannot be a member it reads only the pod.
func (g *Guard) judge(ctx context.Context, e eviction) (verdict, error) {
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
	lockHolder, err := g.lockHolderOf(ctx, pod, clusters)
	if err != nil {
		return verdict{}, err
	}
	nodeHolder, stage := kube.LockHolder(node)
	draining := kube.ExternalCordon(node).Excludes(pod)
	// A node that an upgrade has finished can still have the drain's cordon. No new upgrade starts while the drain's
	// own upgrade has the node's lock.
	if draining && !stage.Unfinished() && nodeHolder != upgradeID(upgrade.TriggerDrain, node.Name) {
		if v, err := g.judgeDrain(ctx, e, pod, node); err != nil || v.code != http.StatusOK || lockHolder == "" {
			return v, err
		}
	}
	if lockHolder == "" {
		return allow(), nil
	}
	return g.judgeLockedCluster(ctx, e, node, draining, lockHolder), nil
}

// mayBeMember reports whether a pod is a broker, or is stateful and so may be a voter.
func (g *Guard) mayBeMember(pod *corev1.Pod) bool {
	return g.Kube.Kinds().IsStateful(pod) || g.Catalog.IsMember(pod)
}

// judgeAbsentPod judges the eviction of a pod that runs on no node, or that does not exist and is nil.
//
// Allowing that eviction would end the drain, and the machine may be removed next. So the eviction is refused until the
// drain's upgrade has made the node safe to remove. That takes only a moment if the upgrade itself has stopped the pod.
func (g *Guard) judgeAbsentPod(ctx context.Context, e eviction, pod *corev1.Pod) (verdict, error) {
	holderByCluster, err := g.Kube.ClusterLockHolders(ctx, e.namespace)
	switch {
	case apierrors.IsForbidden(err) || e.dryRun: // Where Decant may not read the locks, no upgrade can have taken one.
		return allow(), nil
	case err != nil:
		return verdict{}, err
	}
	lockHolders := sets.New(slices.Collect(maps.Values(holderByCluster))...)
	candidates := lockHolders.Clone()
	if pod != nil && len(lockHolders) > 0 { // The upgrade of the node with the pod's disk may be queued behind a lock.
		snapshot, err := g.readNamespace(ctx, e.namespace)
		if err != nil {
			return verdict{}, err
		}
		candidates.Insert(upgradeID(upgrade.TriggerDrain, snapshot.HostOf(pod)))
	}
	for _, id := range sets.List(candidates) {
		if node, isDrain := strings.CutPrefix(id, upgradeID(upgrade.TriggerDrain, "")); !isDrain || node == "" {
			continue
		}
		status, err := g.latestUpgrade(ctx, id)
		if err != nil {
			return verdict{}, err
		}
		if status == nil || status.Phase.Ended() && !lockHolders.Has(id) {
			continue
		}
		// An upgrade lists no node before it has a plan, or if it ended without a rollback. The pod may be its member.
		if task := taskOfMember(*status, e); len(status.Nodes) > 0 && (task == nil || task.HandedOver()) {
			continue
		}
		v := refuseForUpgrade(e, id, *status)
		v.changesSoon = !status.Phase.Ended()
		return v, nil
	}
	return allow(), nil
}

// lockHolderOf returns the id of the upgrade that has locked the cluster of which the pod is a member, or "".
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

// judgeLockedCluster refuses the eviction of a member whose cluster an upgrade has locked, because the upgrade relies on
// every member that it has not stopped itself. draining says whether the member's current node is being drained.
func (g *Guard) judgeLockedCluster(ctx context.Context, e eviction, node *corev1.Node, draining bool, lockHolder string) verdict {
	status, err := g.Upgrades.Status(ctx, lockHolder)
	if err != nil {
		return refuse("the cluster of pod %s is locked by upgrade %s. Run `decant status %[2]s`", e, lockHolder)
	}
	isActiveDrain := status.Request.Trigger == upgrade.TriggerDrain && !status.Aborting && !status.Phase.Ended()
	drainedNode := taskOfMember(status, e)
	if isActiveDrain && drainedNode != nil && drainedNode.HandedOver() && drainedNode.Name != node.Name && !draining {
		// A drain evicts by name, and would evict the replacement pod next. A 404 ends the drain and stops no pod.
		message := fmt.Sprintf("pod %s has left %s, and the pod of that name on %s is its replacement", e, drainedNode.Name, node.Name)
		return verdict{code: http.StatusNotFound, message: message}
	}
	return refuseForUpgrade(e, lockHolder, status)
}

// taskOfMember returns the status of a drain upgrade's only node if the evicted pod is a member on that node, or nil.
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
	// changesSoon is true if the verdict may change within moments, so that it is worth judging again before answering.
	changesSoon bool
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
