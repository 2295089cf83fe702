package kube

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// What is done to all of an upgrade's nodes at once.

// mostWrites is how many nodes are changed side by side.
const mostWrites = 8

// editNodes applies a change to every node, and writes those that it alters.
func (c *Client) editNodes(ctx context.Context, change func(*corev1.Node) error) error {
	return c.editNodesWhile(ctx, func() error { return nil }, change)
}

// editNodesWhile is editNodes for a change of which no node can tell whether it is late. It calls wanted
// between reading and writing: once for the list, and again for each node that it reads anew after a conflict.
func (c *Client) editNodesWhile(ctx context.Context, wanted func() error, change func(*corev1.Node) error) error {
	nodes := c.api.CoreV1().Nodes()
	listed, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	wantedAfterList := sync.OnceValue(wanted)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(mostWrites)
	for i := range listed {
		group.Go(func() error {
			err := write(ctx, nodes, &listed[i], confirmed(wantedAfterList, change))
			if apierrors.IsConflict(err) {
				err = edit(ctx, nodes, listed[i].Name, confirmed(wanted, change))
			}
			return ignoreNotFound(err)
		})
	}
	return group.Wait()
}

// confirmed wraps a change so that, if it alters the node, wanted must succeed before the node is written.
func confirmed(wanted func() error, change func(*corev1.Node) error) func(*corev1.Node) error {
	return func(node *corev1.Node) error {
		before := node.DeepCopy()
		if err := change(node); err != nil || equality.Semantic.DeepEqual(before, node) {
			return err
		}
		return wanted()
	}
}

// LockNodes takes the nodes that still exist, or returns a HeldError. The scheduler then prefers
// other nodes to those that wait. Unlike a cordon, that strands no pod whose disk is on one.
// It calls wanted between reading and writing, since no mark can yet tell that the upgrade has ended.
func (c *Client) LockNodes(ctx context.Context, owner Owner, waiting, done []string, wanted func() error) error {
	stages := map[string]Stage{}
	for _, name := range done {
		stages[name] = StageDone
	}
	for _, name := range waiting {
		stages[name] = StageWaiting
	}
	take := func(node *corev1.Node) error {
		if stage, named := stages[node.Name]; named && !owner.Holds(node) {
			return owner.take(node, stage)
		}
		return nil
	}
	// The same node first for everybody, so that of two upgrades that race for a pool one wins.
	if len(waiting) > 0 {
		if err := edit(ctx, c.api.CoreV1().Nodes(), slices.Min(waiting), confirmed(wanted, take)); ignoreNotFound(err) != nil {
			return err
		}
	}
	return c.editNodesWhile(ctx, wanted, take)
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

// Steer makes the scheduler prefer other nodes to those named, as well as to those that the owner has yet to finish.
func (c *Client) Steer(ctx context.Context, owner Owner, avoid []string, otherRacks ...string) error {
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
		shield.release(&node.ObjectMeta, owner)
		delete(node.Annotations, markSpared)
		if owner.Holds(node) {
			uncordon(node)
			setTaint(node, wipeTaint, false)
			delete(node.Annotations, markStage)
			delete(node.Annotations, markBoot)
			unstamp(&node.ObjectMeta)
		}
		return nil
	})
}
