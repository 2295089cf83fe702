package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/decant/decant/internal/model"
)

// A change to an object that bears no mark yet cannot be made conditional on the lock. So a release
// first closes the lock, and such a change looks at it afterwards: one of the two sees the other.

// CloseLock announces the release of a cluster, if the owner holds it.
func (c *Client) CloseLock(ctx context.Context, owner Owner, cluster model.ClusterRef) error {
	return c.annotateLock(ctx, owner, cluster, markClosing, "true")
}

// whileLocked makes a change that a release would restore, and undoes it if the release has begun meanwhile.
func (c *Client) whileLocked(ctx context.Context, owner Owner, cluster model.ClusterRef, change, undo func() error) error {
	lost := lockLost(cluster.String())
	if open, err := c.isOpen(ctx, owner, cluster); !open {
		return cmp.Or(err, lost)
	}
	changeErr := change()
	open, err := c.isOpen(ctx, owner, cluster)
	if open || err != nil {
		return cmp.Or(changeErr, err)
	}
	return cmp.Or(undo(), lost)
}

// LockNodesUnder is LockNodes for an upgrade that holds a cluster. An attempt that has stalled past the release takes its marks off again.
func (c *Client) LockNodesUnder(ctx context.Context, owner Owner, cluster model.ClusterRef, waiting, done []string, wanted func() error) error {
	return c.whileLocked(ctx, owner, cluster,
		func() error { return c.LockNodes(ctx, owner, waiting, done, wanted) },
		func() error { return c.ReleaseNodes(ctx, owner) })
}

// SteerUnder is Steer, undone if the cluster's release has begun meanwhile.
func (c *Client) SteerUnder(ctx context.Context, owner Owner, cluster model.ClusterRef, avoid, otherRacks []string) error {
	return c.whileLocked(ctx, owner, cluster, func() error { return c.Steer(ctx, owner, avoid, otherRacks...) }, func() error {
		return c.editNodes(ctx, func(node *corev1.Node) error {
			clearSteering(node, owner)
			return nil
		})
	})
}

func (c *Client) isOpen(ctx context.Context, owner Owner, cluster model.ClusterRef) (bool, error) {
	lock, err := c.ownLock(ctx, owner, cluster)
	return lock != nil && !metav1.HasAnnotation(lock.ObjectMeta, markClosing), err
}

// annotateLock removes the annotation if the value is empty.
func (c *Client) annotateLock(ctx context.Context, owner Owner, cluster model.ClusterRef, key, value string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lock, err := c.ownLock(ctx, owner, cluster)
		if lock == nil || lock.Annotations[key] == value {
			return err
		}
		if lock.Annotations[key] = value; value == "" {
			delete(lock.Annotations, key)
		}
		_, err = c.api.CoreV1().ConfigMaps(lock.Namespace).Update(ctx, lock, metav1.UpdateOptions{})
		return err
	})
}
