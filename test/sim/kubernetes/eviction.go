package kubernetes

import (
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// disruptionTimeout is how long a granted eviction counts against a PDB if the pod does not start to terminate.
const disruptionTimeout = 2 * time.Minute

// evict serves an eviction. It checks the PDB before the preconditions, as the API server does. An eviction with a
// stale UID therefore fails, but still uses up one of the PDB's allowed disruptions.
func (c *Cluster) evict(namespace, name string, options metav1.DeleteOptions) error {
	pod, err := c.pods.require(namespace, name, nil)
	if err != nil {
		return err
	}
	if pod.Status.Phase != corev1.PodPending && pod.DeletionTimestamp == nil {
		if err := c.takeDisruption(pod, isDryRun(options)); err != nil {
			return err
		}
	}
	if _, err = c.pods.require(namespace, name, options.Preconditions); err == nil && !isDryRun(options) {
		c.terminate(pod, PodEvicted, options)
	}
	return err
}

// takeDisruption uses up one of the disruptions that the pod's PDB allows, or returns the API server's refusal.
func (c *Cluster) takeDisruption(pod *corev1.Pod, dryRun bool) error {
	var pdb *policyv1.PodDisruptionBudget
	for _, candidate := range c.pdbs.rows {
		if !covers(candidate, pod) {
			continue
		}
		if pdb != nil {
			return &apierrors.StatusError{ErrStatus: metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
				Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
			}}
		}
		pdb = candidate
	}
	if pdb == nil {
		return nil
	}
	switch status := pdb.Status; {
	case !PodReady(pod) && status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0:
		return nil
	case status.DisruptionsAllowed == 0:
		refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type:    policyv1.DisruptionBudgetCause,
			Message: fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently", pdb.Name, status.DesiredHealthy, status.CurrentHealthy),
		}}
		return refusal
	case dryRun:
		return nil
	}
	c.pdbs.edit(pdb, func(pdb *policyv1.PodDisruptionBudget) {
		if pdb.Status.DisruptedPods == nil {
			pdb.Status.DisruptedPods = map[string]metav1.Time{}
		}
		pdb.Status.DisruptedPods[pod.Name] = now()
		pdb.Status.DisruptionsAllowed--
	})
	return nil
}

func covers(pdb *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	return pdb.Namespace == pod.Namespace && selects(pdb.Spec.Selector, pod)
}

// selects reports whether a selector matches a pod. It supports only matchLabels, because the simulation creates no
// other selector.
func selects(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	return hasLabels(pod.Labels, selector.MatchLabels)
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, set := labels[key]; !set || got != value {
			return false
		}
	}
	return true
}

// syncPDBs is the disruption controller.
func (c *Cluster) syncPDBs() {
	for _, pdb := range c.pdbs.rows {
		status, was := c.pdbStatus(pdb), pdb.Status
		if status.ExpectedPods != was.ExpectedPods || status.CurrentHealthy != was.CurrentHealthy || status.DisruptionsAllowed != was.DisruptionsAllowed ||
			status.ObservedGeneration != was.ObservedGeneration || len(status.DisruptedPods) != len(was.DisruptedPods) {
			c.pdbs.edit(pdb, func(pdb *policyv1.PodDisruptionBudget) { pdb.Status = status })
		}
	}
}

func (c *Cluster) pdbStatus(pdb *policyv1.PodDisruptionBudget) policyv1.PodDisruptionBudgetStatus {
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: pdb.Generation}
	replicasByOwner := map[string]int32{}
	for _, pod := range c.pods.rows {
		if !covers(pdb, pod) {
			continue
		}
		replicasByOwner[pod.OwnerReferences[0].Name] = c.ownerReplicas(pod)
		switch at, disrupted := pdb.Status.DisruptedPods[pod.Name]; {
		case pod.DeletionTimestamp != nil:
		case disrupted && !c.reachedOrSetTimer(at.Add(disruptionTimeout)):
			if status.DisruptedPods == nil {
				status.DisruptedPods = map[string]metav1.Time{}
			}
			status.DisruptedPods[pod.Name] = at
		case PodReady(pod):
			status.CurrentHealthy++
		}
	}
	for _, replicas := range replicasByOwner {
		status.ExpectedPods += replicas
	}
	status.DesiredHealthy = max(0, status.ExpectedPods-pdb.Spec.MaxUnavailable.IntVal)
	status.DisruptionsAllowed = max(0, status.CurrentHealthy-status.DesiredHealthy)
	return status
}

func (c *Cluster) ownerReplicas(pod *corev1.Pod) int32 {
	for _, w := range c.workloads {
		if owns(w.owner.UID, pod) {
			return w.replicas
		}
	}
	return *c.sets.get(pod.Namespace, pod.OwnerReferences[0].Name).Spec.Replicas
}
