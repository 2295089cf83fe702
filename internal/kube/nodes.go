package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// Stage is how far an upgrade has got with a node that it has locked. That upgrade is the node's owner. The stage is
// stored in an annotation, and decides what a late or repeated step may still do to the node.
type Stage string

// The stages, in order.
const (
	StageWaiting          Stage = "waiting"  // the node's upgrade has not begun
	StageWorking          Stage = "working"  // the node is cordoned, and its members must keep running
	StageStopping         Stage = "stopping" // the members are being stopped, and must not return to the node
	StageRemovalRequested Stage = "given-up" // a provider may have been asked to remove or reboot the machine
	StageDone             Stage = "done"     // finished, but still locked, to count against maxUnavailable if it goes down
	StageAdded            Stage = "added"    // like StageDone, for a node that a provider added
	StageJoining          Stage = "joining"  // a provider's new node that is not usable yet; maxUnavailable ignores it
)

// StageOf returns a node's stage, or "" if the node is nil or the owner has not locked it.
func (owner Owner) StageOf(node *corev1.Node) Stage {
	if node == nil || !owner.HasLocked(node) {
		return ""
	}
	return Stage(node.Annotations[stageAnnotation])
}

// InProgress reports whether the node's upgrade has begun and has not ended.
func (s Stage) InProgress() bool {
	return s == StageWorking || s == StageStopping || s == StageRemovalRequested
}

// Unfinished reports whether the node is waiting or in progress.
func (s Stage) Unfinished() bool { return s == StageWaiting || s.InProgress() }

// wipeTaint keeps a stopped member from restarting on PVCs that are about to be deleted, even if somebody uncordons the
// node.
var wipeTaint = corev1.Taint{Key: wipeTaintKey, Effect: corev1.TaintEffectNoSchedule}

func setStage(node *corev1.Node, stage Stage) {
	node.Annotations[stageAnnotation] = string(stage)
	if stage != StageStopping {
		setTaint(node, wipeTaint, false)
	}
}

func (c *Client) lockAtStage(owner Owner, node *corev1.Node, stage Stage) error {
	if holder, locked := owner.OtherLockHolder(node); locked {
		return &LockedError{Subject: "node " + node.Name, Holder: holder}
	}
	owner.Annotate(&node.ObjectMeta)
	setStage(node, stage)
	setTaint(node, avoidTaint(owner), stage.Unfinished())
	c.scaleDownProtection.Set(&node.ObjectMeta, owner)
	return nil
}

// LockNode locks a node and sets its stage. It returns a LockedError if another upgrade has locked the node.
func (c *Client) LockNode(ctx context.Context, owner Owner, name string, stage Stage) error {
	return Edit(ctx, c.api.CoreV1().Nodes(), name, func(node *corev1.Node) error { return c.lockAtStage(owner, node, stage) })
}

// AdoptNode locks a node that a provider added, at StageJoining or StageAdded. It does nothing if the owner already has
// the node at a stage other than StageJoining.
func (c *Client) AdoptNode(ctx context.Context, owner Owner, listed *corev1.Node, stage Stage) error {
	return editListed(ctx, c.api.CoreV1().Nodes(), listed.DeepCopy(), func(node *corev1.Node) error {
		if owner.HasLocked(node) && owner.StageOf(node) != StageJoining {
			return nil
		}
		return c.lockAtStage(owner, node, stage)
	})
}

// Cordon cordons a locked node and sets StageWorking. That begins the node's upgrade, or resumes the upgrade if Decant
// began to stop the members and then abandoned that. If somebody else has already cordoned the node, Decant will not
// uncordon it later. Cordon returns false if the node was deleted or replaced.
func (c *Client) Cordon(ctx context.Context, owner Owner, machine model.Machine) (exists bool, err error) {
	err = Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		exists = node.UID == machine.UID
		if !exists {
			return nil
		}
		if stage := owner.StageOf(node); !stage.Unfinished() || stage == StageRemovalRequested {
			return lockLostError(machine.Node)
		}
		cordon(node)
		setStage(node, StageWorking)
		return nil
	})
	return exists && err == nil, IgnoreNotFound(err)
}

// ForceCordon is like Cordon, but accepts a node at any stage, and locks a node that is not locked yet. A node that is
// in progress keeps its stage. ForceCordon does nothing if the node was deleted or replaced.
func (c *Client) ForceCordon(ctx context.Context, owner Owner, machine model.Machine) error {
	return IgnoreNotFound(Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if node.UID != machine.UID {
			return nil
		}
		if !owner.StageOf(node).InProgress() {
			if err := c.lockAtStage(owner, node, StageWorking); err != nil {
				return err
			}
		}
		cordon(node)
		return nil
	}))
}

func cordon(node *corev1.Node) {
	if !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		node.Annotations[cordonedAnnotation] = "true"
	}
}

func uncordon(node *corev1.Node) {
	if metav1.HasAnnotation(node.ObjectMeta, cordonedAnnotation) {
		node.Spec.Unschedulable = false
	}
	delete(node.Annotations, cordonedAnnotation)
}

// ExternalCordon reports whether, and how, somebody other than Decant has made a node unschedulable.
func ExternalCordon(node *corev1.Node) inventory.ExternalCordon {
	return inventory.ExternalCordonOf(node, metav1.HasAnnotation(node.ObjectMeta, cordonedAnnotation))
}

// LockHolder returns the id of the upgrade that has locked a node, and the node's stage. Both are "" if the node is not
// locked.
func LockHolder(node *corev1.Node) (upgrade string, stage Stage) {
	owner, _ := ownerOf(node)
	return owner.Upgrade, owner.StageOf(node)
}

// RequireCordon returns an InterferenceError unless the node has the machine's UID, is in progress and is cordoned.
func RequireCordon(owner Owner, machine model.Machine, node *corev1.Node) error {
	switch {
	case node == nil || node.UID != machine.UID:
		return &InterferenceError{machine.Node, "the node was deleted or replaced before Decant had emptied it",
			"Check that the brokers are healthy, and then abort the upgrade."}
	case !owner.StageOf(node).InProgress():
		return lockLostError(machine.Node)
	case !node.Spec.Unschedulable:
		return &InterferenceError{machine.Node, "somebody uncordoned the node",
			"Cordon it again with `kubectl cordon " + machine.Node + "`, or abort."}
	}
	return nil
}

// SetStage moves a cordoned node between StageWorking and StageStopping, and adds the given taints in the same write.
// It does not change a node that is at StageRemovalRequested.
func (c *Client) SetStage(ctx context.Context, owner Owner, machine model.Machine, stage Stage, taints ...corev1.Taint) error {
	return Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if err := RequireCordon(owner, machine, node); err != nil || owner.StageOf(node) == StageRemovalRequested {
			return err
		}
		setStage(node, stage)
		for _, taint := range taints {
			setTaint(node, taint, true)
		}
		return nil
	})
}

// CancelStop moves a node back from StageStopping to StageWorking, which lets its members run there again. The caller
// must have seen that no member has stopped. CancelStop fails if the node has changed since it was read, because a
// later attempt of the activity may have stopped the members in the meantime.
func (c *Client) CancelStop(ctx context.Context, asRead *corev1.Node) error {
	return patchIfUnchanged(ctx, c.api.CoreV1().Nodes(), asRead.DeepCopy(), func(node *corev1.Node) error {
		setStage(node, StageWorking)
		return nil
	})
}

// BeginWipe sets StageStopping and wipeTaint, for members that will lose their disks. The taint stays until EndWipe is
// called or the node moves to another stage.
func (c *Client) BeginWipe(ctx context.Context, owner Owner, machine model.Machine) error {
	return c.SetStage(ctx, owner, machine, StageStopping, wipeTaint)
}

// EndWipe removes wipeTaint. The taint must not stay longer than needed because, unlike a cordon, it also keeps
// DaemonSet pods off the node.
func (c *Client) EndWipe(ctx context.Context, owner Owner, name string) error {
	return c.editLockedNode(ctx, owner, name, func(node *corev1.Node) { setTaint(node, wipeTaint, false) })
}

// MarkRemovalRequested sets StageRemovalRequested on a cordoned node whose machine is about to be removed or rebooted.
// It returns the boot id that the node had at the first such call, so that a repeated call does not hide a reboot.
func (c *Client) MarkRemovalRequested(ctx context.Context, owner Owner, machine model.Machine) (bootID string, err error) {
	err = Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if err := RequireCordon(owner, machine, node); err != nil {
			return err
		}
		if owner.StageOf(node) != StageRemovalRequested {
			setStage(node, StageRemovalRequested)
			node.Annotations[bootIDAnnotation] = node.Status.NodeInfo.BootID
		}
		bootID = node.Annotations[bootIDAnnotation]
		return nil
	})
	return bootID, err
}

// BootIDAtRemovalRequest returns the boot id that MarkRemovalRequested recorded, if the node is still at
// StageRemovalRequested.
func (owner Owner) BootIDAtRemovalRequest(node *corev1.Node) (bootID string, requested bool) {
	if owner.StageOf(node) != StageRemovalRequested {
		return "", false
	}
	return node.Annotations[bootIDAnnotation], true
}

// RebootedSinceRequest reports whether the node's boot id has changed since MarkRemovalRequested recorded it.
func RebootedSinceRequest(node *corev1.Node) bool {
	return node != nil && node.Annotations[bootIDAnnotation] != "" && node.Annotations[bootIDAnnotation] != node.Status.NodeInfo.BootID
}

// ClearRemovalRequested moves a node back from StageRemovalRequested to StageStopping. Call it only when no request to
// the provider is still in flight.
func (c *Client) ClearRemovalRequested(ctx context.Context, owner Owner, name string) error {
	return c.editLockedNode(ctx, owner, name, func(node *corev1.Node) {
		if owner.StageOf(node) == StageRemovalRequested {
			setStage(node, StageStopping)
		}
	})
}

// Postpone moves a node back to StageWaiting, and removes Decant's cordon unless keepCordon is true.
func (c *Client) Postpone(ctx context.Context, owner Owner, name string, keepCordon bool) error {
	return c.editLockedNode(ctx, owner, name, func(node *corev1.Node) {
		if stage := owner.StageOf(node); stage != StageWaiting && stage != StageWorking && stage != StageStopping {
			return // this call arrived late, and the node has reached a later stage
		}
		setStage(node, StageWaiting)
		if !keepCordon {
			uncordon(node)
		}
	})
}

// Uncordon removes the owner's cordon and avoidTaint from a node, and sets StageDone. It also restores the scale-down
// protection, in case AllowScaleDown removed it.
func (c *Client) Uncordon(ctx context.Context, owner Owner, name string) error {
	return c.editLockedNode(ctx, owner, name, func(node *corev1.Node) {
		uncordon(node)
		setTaint(node, avoidTaint(owner), false)
		c.scaleDownProtection.Set(&node.ObjectMeta, owner)
		setStage(node, StageDone)
	})
}

// KeepCordonIfRemovalRequested prepares a node for a rollback. If the removal of the node's machine was requested, it
// removes cordonedAnnotation, so that ReleaseNodes leaves the node cordoned. Otherwise it sets StageDone, so that an
// activity attempt that is still running can no longer request the removal.
func (c *Client) KeepCordonIfRemovalRequested(ctx context.Context, owner Owner, name string) (kept bool, err error) {
	err = c.editLockedNode(ctx, owner, name, func(node *corev1.Node) {
		kept = owner.StageOf(node) == StageRemovalRequested
		if kept {
			delete(node.Annotations, cordonedAnnotation)
		} else {
			setStage(node, StageDone)
		}
	})
	return kept, err
}

// DisownCordon removes a node's cordonedAnnotation, so that no upgrade uncordons the node. A node whose machine is
// about to be terminated then stays cordoned, even if the upgrade that cordoned it is aborted.
func (c *Client) DisownCordon(ctx context.Context, machine model.Machine) error {
	return Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if node.UID != machine.UID || !node.Spec.Unschedulable {
			return &InterferenceError{machine.Node, "the node was replaced or uncordoned",
				"Cordon it again with `kubectl cordon " + machine.Node + "`."}
		}
		delete(node.Annotations, cordonedAnnotation)
		return nil
	})
}

// editLockedNode edits a node that the owner has locked. It does nothing to any other node, or if the node is gone.
func (c *Client) editLockedNode(ctx context.Context, owner Owner, name string, change func(*corev1.Node)) error {
	return IgnoreNotFound(Edit(ctx, c.api.CoreV1().Nodes(), name, func(node *corev1.Node) error {
		if owner.HasLocked(node) {
			change(node)
		}
		return nil
	}))
}

// DeleteNode deletes the Node object of a machine that is gone.
func (c *Client) DeleteNode(ctx context.Context, machine model.Machine) error {
	if machine.UID == "" {
		return nil // the machine never registered as a node
	}
	return ignoreGoneOrChanged(c.api.CoreV1().Nodes().Delete(ctx, machine.Node, *metav1.NewPreconditionDeleteOptions(string(machine.UID))))
}

// avoidTaint makes the scheduler prefer other nodes. Each owner has its own key, because two upgrades may taint the
// same node.
func avoidTaint(owner Owner) corev1.Taint {
	return corev1.Taint{Key: avoidTaintPrefix + Digest(owner.Run), Effect: corev1.TaintEffectPreferNoSchedule}
}

// rackTaint is put on the nodes outside a new broker's rack, so that the scheduler prefers a node in the rack. Uncordon
// removes avoidTaint, but leaves this taint in place.
func rackTaint(owner Owner) corev1.Taint {
	return corev1.Taint{Key: avoidTaint(owner).Key + "-rack", Effect: corev1.TaintEffectPreferNoSchedule}
}

func setTaint(node *corev1.Node, taint corev1.Taint, wanted bool) {
	matches := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	if !wanted {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches)
	} else if !slices.ContainsFunc(node.Spec.Taints, matches) {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
}
