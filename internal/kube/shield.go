package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
)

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
		if _, stage := Holder(node); slices.Contains(names, node.Name) && !stage.InProgress() {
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
