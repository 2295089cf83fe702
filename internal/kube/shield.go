package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/model"
)

// shield keeps the cluster autoscaler and Karpenter from a node. One that an upgrade holds gets it with the same write.
var shield = override{mark: markShield, values: map[string]string{conflicts.NoScaleDown: "true", conflicts.DoNotDisrupt: "true"}}

// ProtectFromScaleDown shields nodes that the owner relies on and does not hold, for as long as it holds the cluster.
// It passes over those that an upgrade has in work, which may have been offered to an autoscaler.
func (c *Client) ProtectFromScaleDown(ctx context.Context, owner Owner, cluster model.ClusterRef, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if _, err := c.RequireLock(ctx, owner, cluster); err != nil {
		return err
	}
	return c.editNodes(ctx, func(node *corev1.Node) error {
		if _, stage := Holder(node); slices.Contains(names, node.Name) && !stage.InProgress() {
			shield.set(&node.ObjectMeta, owner)
		}
		return nil
	})
}

// AllowScaleDown lets an autoscaler have a node that the owner has drained, and which is therefore of no use to another upgrade either.
func (c *Client) AllowScaleDown(ctx context.Context, owner Owner, listed *corev1.Node) error {
	return ignoreNotFound(editListed(ctx, c.api.CoreV1().Nodes(), listed.DeepCopy(), func(node *corev1.Node) error {
		if owner.StageOf(node).InProgress() {
			shield.lift(&node.ObjectMeta)
		}
		return nil
	}))
}
