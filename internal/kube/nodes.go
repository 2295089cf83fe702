package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// Stage is how far an upgrade has come with a node that it holds. It decides what a late or repeated step may still do there.
type Stage string

// The stages, in order.
const (
	StageWaiting          Stage = "waiting"  // its turn has not come
	StageWorking          Stage = "working"  // it is cordoned, and its members must keep running
	StageStopping         Stage = "stopping" // its members are being stopped, and must not be let back
	StageRemovalRequested Stage = "given-up" // a provider may have been told to remove or reboot it
	StageDone             Stage = "done"     // it is held only so that it counts if it goes down
	StageAdded            Stage = "added"    // as done, but a provider added it
	StageJoining          Stage = "joining"  // a provider added it, and it does not count until it is usable
)

// StageOf is "" for a node that is absent, or that the owner does not hold.
func (o Owner) StageOf(node *corev1.Node) Stage {
	if node == nil || !o.HasLocked(node) {
		return ""
	}
	return Stage(node.Annotations[markStage])
}

// InProgress reports whether the node's turn has come and is not over.
func (s Stage) InProgress() bool {
	return s == StageWorking || s == StageStopping || s == StageRemovalRequested
}

// Unfinished reports whether the node is still to be upgraded.
func (s Stage) Unfinished() bool { return s == StageWaiting || s.InProgress() }

// wipeTaint keeps a stopped member off the PVCs that are about to be deleted, even if somebody uncordons its node.
var wipeTaint = corev1.Taint{Key: markWiping, Effect: corev1.TaintEffectNoSchedule}

func setStage(node *corev1.Node, stage Stage) {
	if node.Annotations[markStage] = string(stage); stage != StageStopping {
		setTaint(node, wipeTaint, false)
	}
}

func (c *Client) take(o Owner, node *corev1.Node, stage Stage) error {
	if rival, held := o.OtherLockHolder(node); held {
		return &LockedError{Subject: "node " + node.Name, Holder: rival}
	}
	o.Annotate(&node.ObjectMeta)
	setStage(node, stage)
	setTaint(node, avoidTaint(o), stage.Unfinished())
	c.protection.Set(&node.ObjectMeta, o)
	return nil
}

// LockNode holds a node at a stage, or returns a LockedError.
func (c *Client) LockNode(ctx context.Context, owner Owner, name string, stage Stage) error {
	return Edit(ctx, c.api.CoreV1().Nodes(), name, func(node *corev1.Node) error { return c.take(owner, node, stage) })
}

// AdoptNode holds a new machine as joining or as added, and sets none back.
func (c *Client) AdoptNode(ctx context.Context, owner Owner, listed *corev1.Node, stage Stage) error {
	return editListed(ctx, c.api.CoreV1().Nodes(), listed.DeepCopy(), func(node *corev1.Node) error {
		if owner.HasLocked(node) && owner.StageOf(node) != StageJoining {
			return nil
		}
		return c.take(owner, node, stage)
	})
}

// Cordon begins the work on a node, or takes it up again after its members were stopped in vain.
// A cordon that was already there stays somebody else's. It reports false if the node is gone.
func (c *Client) Cordon(ctx context.Context, owner Owner, machine model.Machine) (exists bool, err error) {
	err = Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if exists = node.UID == machine.UID; !exists {
			return nil
		}
		if stage := owner.StageOf(node); !stage.Unfinished() || stage == StageRemovalRequested {
			return lockLost(machine.Node)
		}
		cordon(node)
		setStage(node, StageWorking)
		return nil
	})
	return exists && err == nil, IgnoreNotFound(err)
}

// ForceCordon is Cordon for a node at any stage, or at none. It sets back no stage of the work, and does nothing to a node that is gone.
func (c *Client) ForceCordon(ctx context.Context, owner Owner, machine model.Machine) error {
	return IgnoreNotFound(Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if node.UID != machine.UID {
			return nil
		}
		if !owner.StageOf(node).InProgress() {
			if err := c.take(owner, node, StageWorking); err != nil {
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
		node.Annotations[markCordoned] = "true"
	}
}

func uncordon(node *corev1.Node) {
	if _, ours := node.Annotations[markCordoned]; ours {
		node.Spec.Unschedulable = false
	}
	delete(node.Annotations, markCordoned)
}

// ExternalCordon reads whether somebody other than Decant has closed a node.
func ExternalCordon(node *corev1.Node) inventory.ExternalCordon {
	return inventory.ExternalCordonOf(node, metav1.HasAnnotation(node.ObjectMeta, markCordoned))
}

// LockHolder returns the upgrade that holds a node, if one does, and how far it has come with it.
func LockHolder(node *corev1.Node) (upgrade string, stage Stage) {
	owner, _ := ownerOf(node)
	return owner.Upgrade, owner.StageOf(node)
}

// RequireCordon returns an InterferenceError unless the node is the pinned one, in the owner's work, and cordoned.
func RequireCordon(owner Owner, machine model.Machine, node *corev1.Node) error {
	switch {
	case node == nil || node.UID != machine.UID:
		return &InterferenceError{machine.Node, "the node was deleted or replaced before Decant had emptied it", "Check the brokers, then abort."}
	case !owner.StageOf(node).InProgress():
		return lockLost(machine.Node)
	case !node.Spec.Unschedulable:
		return &InterferenceError{machine.Node, "somebody uncordoned the node", "Cordon it again, or abort."}
	}
	return nil
}

// SetStage moves a cordoned node between working and stopping, and adds any taints in the same write. One that was given up stays so.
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

// CancelStop sets a node back from stopping to working, which lets its members return. The caller has seen that none has stopped.
// It fails if the node has changed since it was read, because a later attempt may have stopped them meanwhile.
func (c *Client) CancelStop(ctx context.Context, asRead *corev1.Node) error {
	return write(ctx, c.api.CoreV1().Nodes(), asRead.DeepCopy(), func(node *corev1.Node) error {
		setStage(node, StageWorking)
		return nil
	})
}

// BeginWipe is SetStage to stopping for members that lose their disks. EndWipe, or the next stage, removes its taint.
func (c *Client) BeginWipe(ctx context.Context, owner Owner, machine model.Machine) error {
	return c.SetStage(ctx, owner, machine, StageStopping, wipeTaint)
}

// EndWipe lets DaemonSets' pods onto the node again, which a cordon alone does not keep off.
func (c *Client) EndWipe(ctx context.Context, owner Owner, name string) error {
	return c.editHeld(ctx, owner, name, func(node *corev1.Node) { setTaint(node, wipeTaint, false) })
}

// MarkRemovalRequested marks a cordoned node whose machine is about to be removed or rebooted. It returns the boot id that the node had when it was first marked.
func (c *Client) MarkRemovalRequested(ctx context.Context, owner Owner, machine model.Machine) (bootID string, err error) {
	err = Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if err := RequireCordon(owner, machine, node); err != nil {
			return err
		}
		if owner.StageOf(node) != StageRemovalRequested {
			setStage(node, StageRemovalRequested)
			node.Annotations[markBoot] = node.Status.NodeInfo.BootID
		}
		bootID = node.Annotations[markBoot]
		return nil
	})
	return bootID, err
}

// BootIDAtRemovalRequest returns the boot id with which the owner gave the node up, if it has.
func (o Owner) BootIDAtRemovalRequest(node *corev1.Node) (bootID string, givenUp bool) {
	if o.StageOf(node) != StageRemovalRequested {
		return "", false
	}
	return node.Annotations[markBoot], true
}

// RebootedSinceRequest reports whether a node was given up before, under another boot id than its present one.
func RebootedSinceRequest(node *corev1.Node) bool {
	return node != nil && node.Annotations[markBoot] != "" && node.Annotations[markBoot] != node.Status.NodeInfo.BootID
}

// ClearRemovalRequested undoes MarkRemovalRequested, once no order can take effect.
func (c *Client) ClearRemovalRequested(ctx context.Context, owner Owner, name string) error {
	return c.editHeld(ctx, owner, name, func(node *corev1.Node) {
		if owner.StageOf(node) == StageRemovalRequested {
			setStage(node, StageStopping)
		}
	})
}

// Postpone puts a node back among those that wait.
func (c *Client) Postpone(ctx context.Context, owner Owner, name string, keepCordon bool) error {
	return c.editHeld(ctx, owner, name, func(node *corev1.Node) {
		if stage := owner.StageOf(node); stage != StageWaiting && stage != StageWorking && stage != StageStopping {
			return // a late attempt
		}
		setStage(node, StageWaiting)
		if !keepCordon {
			uncordon(node)
		}
	})
}

// Uncordon lifts the owner's cordon and taint from a node, and shields again one that had been offered.
func (c *Client) Uncordon(ctx context.Context, owner Owner, name string) error {
	return c.editHeld(ctx, owner, name, func(node *corev1.Node) {
		uncordon(node)
		setTaint(node, avoidTaint(owner), false)
		c.protection.Set(&node.ObjectMeta, owner)
		setStage(node, StageDone)
	})
}

// KeepCordonIfRemovalRequested hands the owner's cordon on a node that was given up to whoever comes next, so that
// releasing the node keeps it closed. Any other node it finishes, so that it can no longer be given up.
func (c *Client) KeepCordonIfRemovalRequested(ctx context.Context, owner Owner, name string) (left bool, err error) {
	err = c.editHeld(ctx, owner, name, func(node *corev1.Node) {
		if left = owner.StageOf(node) == StageRemovalRequested; left {
			delete(node.Annotations, markCordoned)
		} else {
			setStage(node, StageDone)
		}
	})
	return left, err
}

// DisownCordon keeps a machine that is about to be destroyed closed, even if the upgrade that cordoned it is aborted.
func (c *Client) DisownCordon(ctx context.Context, machine model.Machine) error {
	return Edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if node.UID != machine.UID || !node.Spec.Unschedulable {
			return &InterferenceError{machine.Node, "the node was replaced or uncordoned", "Cordon it again."}
		}
		delete(node.Annotations, markCordoned)
		return nil
	})
}

// editHeld does nothing to a node that is gone, or that the owner does not hold.
func (c *Client) editHeld(ctx context.Context, owner Owner, name string, change func(*corev1.Node)) error {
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
		return nil // it never joined
	}
	return ignoreGone(c.api.CoreV1().Nodes().Delete(ctx, machine.Node, *metav1.NewPreconditionDeleteOptions(string(machine.UID))))
}

// avoidTaint has a key for each owner, since several upgrades may avoid the same node.
func avoidTaint(owner Owner) corev1.Taint {
	return corev1.Taint{Key: markAvoid + Digest(owner.Run), Effect: corev1.TaintEffectPreferNoSchedule}
}

// rackTaint is for the nodes outside a new broker's rack. Unlike avoidTaint, it stays when such a node's own upgrade ends.
func rackTaint(owner Owner) corev1.Taint {
	return corev1.Taint{Key: avoidTaint(owner).Key + "-rack", Effect: corev1.TaintEffectPreferNoSchedule}
}

func clearSteering(node *corev1.Node, owner Owner) {
	setTaint(node, avoidTaint(owner), false)
	setTaint(node, rackTaint(owner), false)
}

func setTaint(node *corev1.Node, taint corev1.Taint, wanted bool) {
	matches := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	if !wanted {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches)
	} else if !slices.ContainsFunc(node.Spec.Taints, matches) {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
}
