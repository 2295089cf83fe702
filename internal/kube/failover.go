package kube

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/failover"
)

// markRetimed is on a pod: the seconds of its tolerations before and with faster failover.
const markRetimed = "decant/retimed"

// retimed takes a mark that cannot be read for none, which leaves the tolerations as they are.
func retimed(pod *corev1.Pod) failover.Retimed {
	var record failover.Retimed
	if mark, marked := pod.Annotations[markRetimed]; !marked || json.Unmarshal([]byte(mark), &record) != nil {
		return nil
	}
	return record
}

// NeedsRetiming reports whether Retime would change the pod.
func NeedsRetiming(pod *corev1.Pod, seconds int64) bool {
	earlier := retimed(pod)
	if seconds == 0 && len(earlier) == 0 {
		return false
	}
	tolerations, record := failover.Retime(pod, earlier, seconds)
	return !maps.Equal(record, earlier) || !equality.Semantic.DeepEqual(tolerations, pod.Spec.Tolerations)
}

// Retime sets how long a pod stays on a node that has failed, or restores that if seconds is zero. The mark
// goes in the same write. A pod that has changed since it was read is left, for the caller to judge anew.
func (c *Client) Retime(ctx context.Context, pod *corev1.Pod, seconds int64) error {
	err := write(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.DeepCopy(), func(pod *corev1.Pod) error {
		var record failover.Retimed
		pod.Spec.Tolerations, record = failover.Retime(pod, retimed(pod), seconds)
		if len(record) == 0 {
			delete(pod.Annotations, markRetimed)
			return nil
		}
		mark, err := json.Marshal(record)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, markRetimed, string(mark))
		return err
	})
	return ignoreGone(err)
}

// Announce records a notice as a warning Event. The name follows from the notice, so that all the workers make one between them.
func (c *Client) Announce(ctx context.Context, notice failover.Notice, now time.Time) error {
	about := notice.About
	_, err := c.api.CoreV1().Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: about.Namespace, Name: "decant." + digest(string(about.UID)+about.Name+notice.Message)},
		InvolvedObject: about, Type: corev1.EventTypeWarning, Reason: notice.Reason, Message: notice.Message,
		Source: corev1.EventSource{Component: "decant"}, Count: 1, FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now),
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// DeniedForFailover words the permissions that faster failover lacks in these namespaces, or in all if there are none.
func (c *Client) DeniedForFailover(ctx context.Context, namespaces []string) ([]string, error) {
	needed := slices.Concat(
		Permissions("", "", "nodes", "get", "list", "watch"),
		Permissions("", "", "persistentvolumes", "list", "watch"),
		Permissions("", "storage.k8s.io", "storageclasses", "list"),
	)
	for _, namespace := range orAll(namespaces) {
		needed = slices.Concat(needed,
			Permissions(namespace, "", "pods", "list", "watch", "patch", "delete"),
			Permissions(namespace, "", "persistentvolumeclaims", "list", "watch"),
			Permissions(namespace, "", "events", "create"),
			Permissions(namespace, "apps", "deployments", "list", "watch"),
			Permissions(namespace, "apps", "replicasets", "list", "watch"),
			Permissions(namespace, "apps", "statefulsets", "list", "watch"),
			Permissions(namespace, "batch", "jobs", "list", "watch"),
			Permissions(namespace, "batch", "cronjobs", "list", "watch"),
		)
	}
	return c.DeniedAmong(ctx, needed)
}

func orAll(namespaces []string) []string {
	if len(namespaces) == 0 {
		return []string{metav1.NamespaceAll}
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}
