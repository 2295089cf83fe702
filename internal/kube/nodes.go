package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/plan"
)

// LockNode takes a node for an upgrade, or returns a HeldError.
func (c *Client) LockNode(ctx context.Context, owner Owner, name string) error {
	return edit(ctx, c.api.CoreV1().Nodes(), name, func(node *corev1.Node) error {
		if rival, held := owner.Rival(node); held {
			return &HeldError{Subject: "node " + name, Holder: rival}
		}
		owner.stamp(&node.ObjectMeta)
		return nil
	})
}

// Cordon cordons a node that the owner holds. A cordon that was already there stays somebody else's.
func (c *Client) Cordon(ctx context.Context, owner Owner, machine plan.Machine) error {
	return edit(ctx, c.api.CoreV1().Nodes(), machine.Node, func(node *corev1.Node) error {
		if node.UID != machine.UID || !owner.Holds(node) {
			return lockLost(machine.Node)
		}
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable = true
			node.Annotations[markCordoned] = "true"
		}
		return nil
	})
}

// RequireCordon returns an InterferenceError unless the node is the pinned one, held by the owner, and cordoned.
func RequireCordon(owner Owner, machine plan.Machine, node *corev1.Node) error {
	switch {
	case node == nil || node.UID != machine.UID:
		return &InterferenceError{machine.Node, "the node was deleted or replaced before Decant had emptied it", "Check the brokers, then abort."}
	case !owner.Holds(node):
		return lockLost(machine.Node)
	case !node.Spec.Unschedulable:
		return &InterferenceError{machine.Node, "somebody uncordoned the node", "Cordon it again, or abort."}
	}
	return nil
}

// ReleaseNode lifts the owner's cordon, taint and lock. It does nothing to a node that the owner does not hold.
func (c *Client) ReleaseNode(ctx context.Context, owner Owner, name string) error {
	return ignoreNotFound(edit(ctx, c.api.CoreV1().Nodes(), name, func(node *corev1.Node) error {
		setTaint(node, avoidTaint(owner), false)
		if owner.Holds(node) {
			if _, ours := node.Annotations[markCordoned]; ours {
				node.Spec.Unschedulable = false
			}
			delete(node.Annotations, markCordoned)
			unstamp(&node.ObjectMeta)
		}
		return nil
	}))
}

// LeaveCordon gives the owner's cordon up to whoever comes next, so that releasing the node keeps it closed.
func (c *Client) LeaveCordon(ctx context.Context, owner Owner, name string) error {
	return ignoreNotFound(edit(ctx, c.api.CoreV1().Nodes(), name, func(node *corev1.Node) error {
		if owner.Holds(node) {
			delete(node.Annotations, markCordoned)
		}
		return nil
	}))
}

// ReleaseNodes releases every node that bears one of the owner's marks.
func (c *Client) ReleaseNodes(ctx context.Context, owner Owner) error {
	nodes, err := c.api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		if owner.Holds(&node) || hasTaint(&node, avoidTaint(owner)) {
			if err := c.ReleaseNode(ctx, owner, node.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Steer makes the scheduler prefer other nodes to those that the owner still holds and those named.
// Unlike a cordon, this strands no pod whose disk is on one of them.
func (c *Client) Steer(ctx context.Context, owner Owner, avoid []string) error {
	nodes, err := c.api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return owner.Holds(&node) }) {
		avoid = nil // a late attempt, after the upgrade has let go
	}
	taint := avoidTaint(owner)
	for _, node := range nodes.Items {
		wanted := owner.Holds(&node) || slices.Contains(avoid, node.Name)
		if wanted == hasTaint(&node, taint) {
			continue
		}
		err := edit(ctx, c.api.CoreV1().Nodes(), node.Name, func(node *corev1.Node) error {
			setTaint(node, taint, wanted)
			return nil
		})
		if ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// DeleteNode deletes the Node object of a machine that is gone.
func (c *Client) DeleteNode(ctx context.Context, machine plan.Machine) error {
	if machine.UID == "" {
		return nil // it never joined
	}
	return ignoreGone(c.api.CoreV1().Nodes().Delete(ctx, machine.Node, *metav1.NewPreconditionDeleteOptions(string(machine.UID))))
}

// avoidTaint has a key for each owner, since several upgrades may avoid the same node.
func avoidTaint(owner Owner) corev1.Taint {
	return corev1.Taint{Key: markAvoid + digest(owner.Run), Effect: corev1.TaintEffectPreferNoSchedule}
}

func hasTaint(node *corev1.Node, taint corev1.Taint) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}

func setTaint(node *corev1.Node, taint corev1.Taint, wanted bool) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	if wanted {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// ignoreGone also accepts a failed UID precondition: the object that was meant no longer exists.
func ignoreGone(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return ignoreNotFound(err)
}
