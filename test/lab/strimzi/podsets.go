package strimzi

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/test/lab/crd"
)

// syncPodSets makes one pass of the StrimziPodSet controller, which creates each set's missing pods and deletes the
// pods that the set no longer lists. It does so even while the Kafka resource's reconciliation is paused, and it
// ignores PVCs.
func (o *Operator) syncPodSets(ctx context.Context) error {
	sets, err := crd.List[podSet](ctx, o.clientFor(podSetKind))
	client := o.Client.CoreV1().Pods(namespace)
	for _, set := range sets {
		for _, pod := range set.Spec.Pods {
			if _, getErr := o.Pods.Pods(namespace).Get(pod.Name); getErr != nil {
				pod.OwnerReferences = podSetKind.OwnerReferences(&set)
				_, callErr := client.Create(ctx, &pod, metav1.CreateOptions{})
				err = errors.Join(err, ignoreIf(callErr, apierrors.IsAlreadyExists))
			}
		}
		for _, pod := range o.clusterPods() {
			wanted := slices.ContainsFunc(set.Spec.Pods, func(desired corev1.Pod) bool { return desired.Name == pod.Name })
			if metav1.IsControlledBy(pod, &set) && !wanted && pod.DeletionTimestamp == nil {
				err = errors.Join(err, ignoreIf(client.Delete(ctx, pod.Name, metav1.DeleteOptions{}), apierrors.IsNotFound))
			}
		}
	}
	return err
}

func (o *Operator) clusterPods() []*corev1.Pod {
	pods, _ := o.Pods.Pods(namespace).List(labels.SelectorFromSet(labels.Set(clusterLabels(o.clusterName())))) // listing a cache cannot fail
	return pods
}

func ignoreIf(err error, expected func(error) bool) error {
	if expected(err) {
		return nil
	}
	return err
}
