package kube

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// A separation keeps a member's new pod off the nodes of the other members, with a temporary taint on those nodes.
//
// separationPrefix returns the prefix of the keys of one upgrade's separation taints. The cluster's lock records each
// separation in an annotation that has the same key as the taint.
func separationPrefix(owner Owner) string { return separationKeyPrefix + Digest(owner.Run) + "-" }

func separationTaint(owner Owner, separation model.Separation) corev1.Taint {
	return corev1.Taint{Key: separationPrefix(owner) + Digest(separation.String()), Effect: corev1.TaintEffectNoSchedule}
}

// TaintForSeparation puts the separation's taint on the named nodes, and removes it from all others. It first records
// the separation in the lock, where a cleanup can find it.
func (c *Client) TaintForSeparation(ctx context.Context, owner Owner, separation model.Separation, nodes []string) error {
	taint := separationTaint(owner, separation)
	if err := c.RecordInLock(ctx, owner, separation.Cluster, taint.Key, separation); err != nil {
		return err
	}
	return c.taintExactly(ctx, taint, nodes)
}

// taintExactly puts a taint on the named nodes, and takes it off all others.
func (c *Client) taintExactly(ctx context.Context, taint corev1.Taint, nodes []string) error {
	return c.editNodes(ctx, func(node *corev1.Node) error {
		setTaint(node, taint, slices.Contains(nodes, node.Name))
		return nil
	})
}

// RemoveSeparationTaints undoes TaintForSeparation.
func (c *Client) RemoveSeparationTaints(ctx context.Context, owner Owner, separation model.Separation) error {
	taint := separationTaint(owner, separation)
	if err := c.taintExactly(ctx, taint, nil); err != nil {
		return err
	}
	return c.annotateLock(ctx, owner, separation.Cluster, taint.Key, "")
}

// ExemptFromSeparation gives one unscheduled pod a toleration for the separation's taint. The pod's template is not
// changed.
func (c *Client) ExemptFromSeparation(ctx context.Context, owner Owner, separation model.Separation, pod *corev1.Pod) error {
	taint := separationTaint(owner, separation)
	return IgnoreNotFound(editListed(ctx, c.api.CoreV1().Pods(pod.Namespace), pod, func(live *corev1.Pod) error {
		if live.UID == pod.UID && !inventory.Tolerates(&live.Spec, taint) {
			live.Spec.Tolerations = append(live.Spec.Tolerations, tolerationOf(taint))
		}
		return nil
	}))
}

// MayPatchPods reports whether Decant has the permissions that ExemptFromSeparation needs in a namespace.
func (c *Client) MayPatchPods(ctx context.Context, namespace string) (bool, error) {
	denied, err := c.MissingPermissionsAmong(ctx, Permissions(namespace, "", "pods", "get", "patch"))
	return err == nil && len(denied) == 0, err
}

// Separations lists the separations that the owner has recorded in a cluster's lock.
func (c *Client) Separations(ctx context.Context, owner Owner, cluster model.ClusterRef) ([]model.Separation, error) {
	lock, err := c.readOwnLock(ctx, owner, cluster)
	if lock == nil {
		return nil, err
	}
	return separationsIn(lock.ObjectMeta), nil
}

func separationsIn(lock metav1.ObjectMeta) (separations []model.Separation) {
	for _, key := range slices.Sorted(maps.Keys(lock.Annotations)) {
		var separation model.Separation
		isSeparation := strings.HasPrefix(key, separationKeyPrefix) && json.Unmarshal([]byte(lock.Annotations[key]), &separation) == nil
		if isSeparation && len(separation.Pods) > 0 {
			separations = append(separations, separation)
		}
	}
	return separations
}
