package kube

import (
	"context"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
)

// fromDrainCleaner goes by the words, since two budgets and a failing webhook give a 500 too, and the webhook's name is its installer's choice.
func fromDrainCleaner(pod *corev1.Pod, status metav1.Status) bool {
	return status.Code == http.StatusInternalServerError && inventory.StrimziCluster(pod) != "" &&
		strings.HasSuffix(status.Message, "denied the request: The pod will be rolled by the Strimzi Cluster Operator")
}

// tryPastDrainCleaner finds what its denial hides: the API server reports only one webhook's, and never gets to the budget.
// Drain Cleaner passes over an eviction for another UID, which then meets both before it fails its precondition.
func (c *Client) tryPastDrainCleaner(ctx context.Context, pod *corev1.Pod, denial *Refusal) (*Refusal, error) {
	other := pod.DeepCopy()
	other.UID = "00000000-0000-0000-0000-000000000000"
	switch refusal, err := c.askToEvict(ctx, other, []string{metav1.DryRunAll}); {
	case err != nil || refusal != nil && !refusal.DrainCleaner:
		return refusal, err
	case refusal == nil:
		return denial, nil
	}
	// This release of it does not compare UIDs.
	budgets, err := c.budgets(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	if spent := drain.ExhaustedPDB((inventory.Objects{PDBs: budgets}), pod); spent != "" {
		return &Refusal{Message: "disruption budget " + spent + " allows no disruption now", Temporary: true}, nil
	}
	return denial, nil
}
