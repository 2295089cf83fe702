package kube

import (
	"context"
	"slices"
	"strings"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/model"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// This file has the changes that are made to many nodes at once, and the nodes' protection from scale-down. The owner
// is the upgrade on whose behalf a change is made.

// maxParallelRequests is how many requests one call of a Client method sends to the API server at a time.
const maxParallelRequests = 8

// editNodes calls change for every node in the Kubernetes cluster, and patches the nodes that change has altered.
func (c *Client) editNodes(ctx context.Context, change func(*corev1.Node) error) error {
	nodes := c.api.CoreV1().Nodes()
	listed, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelRequests)
	fenceChecked, err := fence.CheckOnce(ctx)
	if err != nil {
		return err
	}
	for i := range listed {
		group.Go(func() error {
			err := patchIfUnchanged(fenceChecked, nodes, &listed[i], change)
			if apierrors.IsConflict(err) {
				err = Edit(ctx, nodes, listed[i].Name, change)
			}
			return IgnoreNotFound(err)
		})
	}
	return group.Wait()
}

// LockNodes locks the nodes in waiting at StageWaiting, and the nodes in done at StageDone. It skips a node that no
// longer exists, and returns a LockedError if another upgrade has locked one of the nodes. The waiting nodes get a
// PreferNoSchedule taint. Unlike a cordon, that taint still lets a pod return to its local disk.
func (c *Client) LockNodes(ctx context.Context, owner Owner, waiting, done []string) error {
	stages := map[string]Stage{}
	for _, name := range done {
		stages[name] = StageDone
	}
	for _, name := range waiting {
		stages[name] = StageWaiting
	}
	lock := func(node *corev1.Node) error {
		if stage, isNamed := stages[node.Name]; isNamed && !owner.HasLocked(node) {
			return c.lockAtStage(owner, node, stage)
		}
		return nil
	}
	// Lock the node with the lowest name first, so that two upgrades that race for the same nodes cannot each lock half
	// of them.
	if len(waiting) > 0 {
		if err := Edit(ctx, c.api.CoreV1().Nodes(), slices.Min(waiting), lock); IgnoreNotFound(err) != nil {
			return err
		}
	}
	return c.editNodes(ctx, lock)
}

// SetCordonOnWaitingNodes cordons the owner's nodes that are at StageWaiting, or uncordons them if cordoned is false.
func (c *Client) SetCordonOnWaitingNodes(ctx context.Context, owner Owner, cordoned bool) error {
	return c.editNodes(ctx, func(node *corev1.Node) error {
		switch {
		case owner.StageOf(node) != StageWaiting:
		case cordoned:
			cordon(node)
		default:
			uncordon(node)
		}
		return nil
	})
}

// SetAvoidTaints puts PreferNoSchedule taints on the nodes in avoid, on the nodes in nodesInOtherRacks, and on the
// nodes that the owner has yet to upgrade. It removes the owner's PreferNoSchedule taints from every other node.
func (c *Client) SetAvoidTaints(ctx context.Context, owner Owner, avoid []string, nodesInOtherRacks ...string) error {
	return c.editNodes(ctx, func(node *corev1.Node) error {
		inOtherRack := slices.Contains(nodesInOtherRacks, node.Name)
		setTaint(node, avoidTaint(owner), owner.StageOf(node).Unfinished() || slices.Contains(avoid, node.Name) && !inOtherRack)
		setTaint(node, rackTaint(owner), inOtherRack)
		return nil
	})
}

// ReleaseNodes removes the owner's cordons, taints, scale-down protection and locks from every node.
func (c *Client) ReleaseNodes(ctx context.Context, owner Owner) error {
	isSeparation := func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, separationPrefix(owner)) }
	return c.editNodes(ctx, func(node *corev1.Node) error {
		setTaint(node, avoidTaint(owner), false)
		setTaint(node, rackTaint(owner), false)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isSeparation)
		c.scaleDownProtection.Release(&node.ObjectMeta, owner)
		delete(node.Annotations, versionBumpAnnotation)
		if owner.HasLocked(node) {
			uncordon(node)
			setTaint(node, wipeTaint, false)
			delete(node.Annotations, stageAnnotation)
			delete(node.Annotations, bootIDAnnotation)
			RemoveOwnerAnnotations(&node.ObjectMeta)
		}
		return nil
	})
}

// ProtectFromScaleDown keeps autoscalers from removing nodes that the owner relies on but has not locked. The owner
// must have the cluster's lock. A node that any upgrade is working on is skipped, because that upgrade may have called
// AllowScaleDown.
func (c *Client) ProtectFromScaleDown(ctx context.Context, owner Owner, cluster model.ClusterRef, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if _, err := c.RequireLock(ctx, owner, cluster); err != nil {
		return err
	}
	return c.editNodes(ctx, func(node *corev1.Node) error {
		if _, stage := LockHolder(node); slices.Contains(names, node.Name) && !stage.InProgress() {
			c.scaleDownProtection.Set(&node.ObjectMeta, owner)
		}
		return nil
	})
}

// AllowScaleDown removes the scale-down protection from a node that the owner has drained. It removes other upgrades'
// protection too, because they cannot use a drained node either.
func (c *Client) AllowScaleDown(ctx context.Context, owner Owner, listed *corev1.Node) error {
	return IgnoreNotFound(editListed(ctx, c.api.CoreV1().Nodes(), listed.DeepCopy(), func(node *corev1.Node) error {
		if owner.StageOf(node).InProgress() {
			c.scaleDownProtection.restore(&node.ObjectMeta)
		}
		return nil
	}))
}
