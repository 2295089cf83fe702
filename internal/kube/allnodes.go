package kube

import (
	"context"
	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/model"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"slices"
	"strings"
)

// What is done to all of an upgrade's nodes at once.

// mostWrites is how many nodes are changed side by side.
const mostWrites = 8

// editNodes applies a change to every node, and writes the nodes that it alters.
func (c *Client) editNodes(ctx context.Context, change func(*corev1.Node) error) error {
	nodes := c.api.CoreV1().Nodes()
	listed, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(mostWrites)
	afterList, err := fence.CheckOnce(ctx)
	if err != nil {
		return err
	}
	for i := range listed {
		group.Go(func() error {
			err := write(afterList, nodes, &listed[i], change)
			if apierrors.IsConflict(err) {
				err = Edit(ctx, nodes, listed[i].Name, change)
			}
			return IgnoreNotFound(err)
		})
	}
	return group.Wait()
}

// LockNodes takes the nodes that still exist, or returns a LockedError. The scheduler then prefers
// other nodes to those that wait. Unlike a cordon, that strands no pod whose disk is on one.
func (c *Client) LockNodes(ctx context.Context, owner Owner, waiting, done []string) error {
	stages := map[string]Stage{}
	for _, name := range done {
		stages[name] = StageDone
	}
	for _, name := range waiting {
		stages[name] = StageWaiting
	}
	take := func(node *corev1.Node) error {
		if stage, named := stages[node.Name]; named && !owner.HasLocked(node) {
			return c.take(owner, node, stage)
		}
		return nil
	}
	// The same node first for everybody, so that of two upgrades that race for a pool one wins.
	if len(waiting) > 0 {
		if err := Edit(ctx, c.api.CoreV1().Nodes(), slices.Min(waiting), take); IgnoreNotFound(err) != nil {
			return err
		}
	}
	return c.editNodes(ctx, take)
}

// CordonWaiting cordons the owner's nodes whose turn has not come, or lifts those cordons.
func (c *Client) CordonWaiting(ctx context.Context, owner Owner, closed bool) error {
	return c.editNodes(ctx, func(node *corev1.Node) error {
		switch {
		case owner.StageOf(node) != StageWaiting:
		case closed:
			cordon(node)
		default:
			uncordon(node)
		}
		return nil
	})
}

// SetAvoidTaints makes the scheduler prefer other nodes to those named, as well as to those that the owner has yet to finish.
func (c *Client) SetAvoidTaints(ctx context.Context, owner Owner, avoid []string, otherRacks ...string) error {
	return c.editNodes(ctx, func(node *corev1.Node) error {
		outside := slices.Contains(otherRacks, node.Name)
		setTaint(node, avoidTaint(owner), owner.StageOf(node).Unfinished() || slices.Contains(avoid, node.Name) && !outside)
		setTaint(node, rackTaint(owner), outside)
		return nil
	})
}

// ReleaseNodes lifts the owner's cordons, taints, shields and locks from every node.
func (c *Client) ReleaseNodes(ctx context.Context, owner Owner) error {
	return c.editNodes(ctx, func(node *corev1.Node) error {
		clearSteering(node, owner)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, separationPrefix(owner)) })
		c.protection.Release(&node.ObjectMeta, owner)
		delete(node.Annotations, markSpared)
		if owner.HasLocked(node) {
			uncordon(node)
			setTaint(node, wipeTaint, false)
			delete(node.Annotations, markStage)
			delete(node.Annotations, markBoot)
			RemoveOwnerAnnotations(&node.ObjectMeta)
		}
		return nil
	})
}

// ProtectFromScaleDown shields nodes that the owner relies on and does not hold, for as long as it holds the cluster.
// It passes over those that an upgrade has in work, whose scale-down may have been allowed.
func (c *Client) ProtectFromScaleDown(ctx context.Context, owner Owner, cluster model.ClusterRef, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if _, err := c.RequireLock(ctx, owner, cluster); err != nil {
		return err
	}
	return c.editNodes(ctx, func(node *corev1.Node) error {
		if _, stage := LockHolder(node); slices.Contains(names, node.Name) && !stage.InProgress() {
			c.protection.Set(&node.ObjectMeta, owner)
		}
		return nil
	})
}

// AllowScaleDown lifts the protection from a node that the owner has drained, and which is therefore of no use to another upgrade either.
func (c *Client) AllowScaleDown(ctx context.Context, owner Owner, listed *corev1.Node) error {
	return IgnoreNotFound(editListed(ctx, c.api.CoreV1().Nodes(), listed.DeepCopy(), func(node *corev1.Node) error {
		if owner.StageOf(node).InProgress() {
			c.protection.lift(&node.ObjectMeta)
		}
		return nil
	}))
}
