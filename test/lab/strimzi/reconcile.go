package strimzi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab/crd"
)

const manualRollAnnotation = "strimzi.io/manual-rolling-update"

// reconcile reconciles the Kafka resource and its KafkaNodePools once. Like the real operator, it runs the steps in
// this order, and stops at the first step that fails.
func (o *Operator) reconcile(ctx context.Context) error {
	clusters, err := crd.List[kafkaResource](ctx, o.clientFor(kafkaKind))
	index := slices.IndexFunc(clusters, func(cluster kafkaResource) bool { return cluster.Name == o.clusterName() })
	if index < 0 || clusters[index].Annotations["strimzi.io/pause-reconciliation"] == "true" {
		return err
	}
	cluster := clusters[index]
	pools, err := crd.List[nodePool](ctx, o.clientFor(PoolKind))
	if err != nil {
		return err
	}
	pools = slices.DeleteFunc(pools, func(pool nodePool) bool { return pool.Labels[ClusterLabel] != cluster.Name })
	for i := range pools {
		if err := pools[i].validate(); err != nil {
			return err
		}
		pools[i].cluster = cluster
	}
	assignIDs(pools)
	steps := []func(context.Context, []nodePool) error{
		o.cancelUnsafeScaleDown, o.restartAnnotatedPod, o.createPVCs, o.scaleDown, o.updateStatuses, o.createConfigurations, o.updatePDB,
		o.updatePodSets, o.deleteOrphanedPodSets, o.awaitPods, o.unregisterRemovedBrokers, o.deleteUnusedPVCs,
	}
	if cluster.Annotations["strimzi.io/skip-broker-scaledown-check"] == "true" {
		steps = steps[1:]
	}
	for _, step := range steps {
		if err := step(ctx, pools); err != nil {
			return err
		}
	}
	return nil
}

// restartAnnotatedPod deletes one pod that is annotated for a manual rolling update, but only if all the cluster's pods
// are ready. That condition takes the place of the real operator's safety checks.
func (o *Operator) restartAnnotatedPod(ctx context.Context, _ []nodePool) error {
	pods := o.clusterPods()
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Annotations[manualRollAnnotation] == "true" })
	if i < 0 || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !isReady(pod) }) {
		return nil
	}
	return o.Client.CoreV1().Pods(namespace).Delete(ctx, pods[i].Name, metav1.DeleteOptions{})
}

func (o *Operator) createPVCs(ctx context.Context, pools []nodePool) error {
	for _, pool := range pools {
		for _, pvc := range pool.pvcs() {
			_, err := o.Client.CoreV1().PersistentVolumeClaims(namespace).Create(ctx, pvc, metav1.CreateOptions{})
			if ignoreIf(err, apierrors.IsAlreadyExists) != nil {
				return err
			}
		}
	}
	return nil
}

func (o *Operator) scaleDown(ctx context.Context, pools []nodePool) error {
	return o.updatePodSets(ctx, slices.DeleteFunc(slices.Clone(pools), func(pool nodePool) bool { return len(pool.desiredIDs) >= len(pool.Status.NodeIDs) }))
}

func (o *Operator) updateStatuses(ctx context.Context, pools []nodePool) error {
	for _, pool := range pools {
		status := fields{
			"nodeIds":            append([]int{}, pool.desiredIDs...),
			"replicas":           len(pool.desiredIDs),
			"roles":              pool.Spec.Roles,
			"observedGeneration": pool.Generation,
		}
		if err := crd.Patch(ctx, o.clientFor(PoolKind), pool.Name, fields{"status": status}, "status"); err != nil {
			return err
		}
	}
	return nil
}

func (o *Operator) updatePDB(ctx context.Context, pools []nodePool) error {
	pdbs, desired := o.Client.PolicyV1().PodDisruptionBudgets(namespace), newPDB(o.clusterName(), len(desiredPodNames(pools)))
	patch := fmt.Appendf(nil, `{"spec":{"minAvailable":%s}}`, desired.Spec.MinAvailable)
	_, err := pdbs.Patch(ctx, desired.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		_, err = pdbs.Create(ctx, desired, metav1.CreateOptions{})
	}
	return err
}

func (o *Operator) updatePodSets(ctx context.Context, pools []nodePool) error {
	for _, pool := range pools {
		pods := []corev1.Pod{}
		for _, id := range pool.desiredIDs {
			pods = append(pods, o.desiredPod(pool, id))
		}
		err := crd.Patch(ctx, o.clientFor(podSetKind), pool.podSetName(), fields{"spec": fields{"pods": pods}})
		if apierrors.IsNotFound(err) {
			set := podSetKind.New(pool.podSetName(), fields{"pods": pods})
			set.SetLabels(pool.labels())
			set.SetOwnerReferences(pool.ownerReferences())
			_, err = o.clientFor(podSetKind).Create(ctx, set, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteOrphanedPodSets deletes the StrimziPodSets of deleted KafkaNodePools. Kubernetes' garbage collector also
// deletes them, so pausing the reconciliation does not protect them.
func (o *Operator) deleteOrphanedPodSets(ctx context.Context, pools []nodePool) error {
	sets, err := crd.List[podSet](ctx, o.clientFor(podSetKind))
	for _, set := range sets {
		if !slices.ContainsFunc(pools, func(pool nodePool) bool { return pool.podSetName() == set.Name }) {
			err = errors.Join(err, ignoreIf(o.clientFor(podSetKind).Delete(ctx, set.Name, metav1.DeleteOptions{}), apierrors.IsNotFound))
		}
	}
	return err
}

// awaitPods waits for every desired pod to be ready. The next reconciliation cannot start in the meantime.
func (o *Operator) awaitPods(ctx context.Context, pools []nodePool) error {
	return wait.PollUntilContextTimeout(ctx, pollInterval, operationTimeout, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(desiredPodNames(pools), func(name string) bool {
			pod, err := o.Pods.Pods(namespace).Get(name)
			return err != nil || !isReady(pod)
		}), nil
	})
}

// deleteUnusedPVCs deletes each PVC that no desired pod uses, if the PVC's delete-claim annotation is "true". It does
// not check what the broker stored there.
func (o *Operator) deleteUnusedPVCs(ctx context.Context, pools []nodePool) error {
	client := o.Client.CoreV1().PersistentVolumeClaims(namespace)
	pvcs, err := client.List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(clusterLabels(o.clusterName()))})
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, pool := range pools {
		for _, pvc := range pool.pvcs() {
			needed[pvc.Name] = true
		}
	}
	for _, pvc := range pvcs.Items {
		if !needed[pvc.Name] && pvc.Annotations[deleteClaimAnnotation] == "true" {
			if err := client.Delete(ctx, pvc.Name, metav1.DeleteOptions{}); ignoreIf(err, apierrors.IsNotFound) != nil {
				return err
			}
		}
	}
	return nil
}

func desiredPodNames(pools []nodePool) (names []string) {
	for _, pool := range pools {
		for _, id := range pool.desiredIDs {
			names = append(names, pool.podName(id))
		}
	}
	return names
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready
}
