package clusterapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
)

// This file has the fields of Cluster API's objects that Decant reads, in both v1beta2 and v1beta1.

const (
	clusterResource    = "clusters"
	deploymentResource = "machinedeployments"
	machineSetResource = "machinesets"
	machineResource    = "machines"

	clusterLabel         = "cluster.x-k8s.io/cluster-name"
	deploymentLabel      = "cluster.x-k8s.io/deployment-name"
	topologyLabel        = "topology.cluster.x-k8s.io/deployment-name"
	pausedAnnotation     = "cluster.x-k8s.io/paused"
	autoscalerAnnotation = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
)

type cluster struct {
	Spec struct {
		Paused   bool `json:"paused"`
		Topology struct {
			Workers struct {
				MachineDeployments []struct {
					Name     string `json:"name"`
					Replicas *int   `json:"replicas"`
				} `json:"machineDeployments"`
			} `json:"workers"`
		} `json:"topology"`
	} `json:"spec"`
}

type deployment struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int     `json:"replicas"`
		Paused   bool    `json:"paused"`
		Template machine `json:"template"`
		Rollout  struct {
			Strategy strategy `json:"strategy"`
		} `json:"rollout"`
		V1Beta1Strategy strategy `json:"strategy"`
	} `json:"spec"`
	Status status `json:"status"`
}

type strategy struct {
	Type string `json:"type"`
}

type machineSet struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int `json:"replicas"`
	} `json:"spec"`
	Status status `json:"status"`
}

type machine struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ProviderID    string `json:"providerID"`
		FailureDomain string `json:"failureDomain"`
	} `json:"spec"`
	Status status `json:"status"`
}

type status struct {
	ObservedGeneration int64  `json:"observedGeneration"`
	Phase              string `json:"phase"`
	NodeRef            struct {
		Name string `json:"name"`
	} `json:"nodeRef"`
	Conditions []metav1.Condition `json:"conditions"`

	// The next fields cover the differences between the API versions. In v1beta1, the failure message is in
	// FailureMessage, and the conditions that Decant reads are in V1Beta2. In v1beta2, the failure message is in
	// Deprecated.
	FailureMessage string  `json:"failureMessage"`
	V1Beta2        *status `json:"v1beta2"`
	Deprecated     struct {
		V1Beta1 struct {
			FailureMessage string `json:"failureMessage"`
		} `json:"v1beta1"`
	} `json:"deprecated"`
}

func (s status) condition(kind string) metav1.Condition {
	if s.V1Beta2 != nil {
		return s.V1Beta2.condition(kind)
	}
	return *cmp.Or(meta.FindStatusCondition(s.Conditions, kind), &metav1.Condition{})
}

// whyNotScalable says why a change to the MachineDeployment's replicas would have no effect or would be reverted. It
// returns "" if the MachineDeployment can be scaled.
func (c cluster) whyNotScalable(d deployment) string {
	switch {
	case c.Spec.Paused:
		return "its Cluster is paused"
	case d.DeletionTimestamp != nil:
		return "it is being deleted"
	case d.isPausedByOthers():
		return "it is paused"
	case d.gitOpsToolForReplicas() != "":
		return d.gitOpsToolForReplicas() + " sets its replicas, and reverting Decant's change would delete a Machine that Cluster API chooses; " +
			"remove replicas from the MachineDeployment's manifest"
	case d.Status.condition("Paused").Status == "":
		return "it has no Paused condition, which Cluster API 1.9 and later set"
	}
	for _, entry := range c.Spec.Topology.Workers.MachineDeployments {
		if entry.Name == d.Labels[topologyLabel] && entry.Replicas != nil {
			return fmt.Sprintf("the Cluster's topology owns its replicas; leave replicas out of the entry %q there", entry.Name)
		}
	}
	return ""
}

// gitOpsToolForReplicas returns the name of the GitOps tool that sets the replicas, or "" if there is none. It
// recognizes both client-side and server-side apply.
func (d deployment) gitOpsToolForReplicas() string {
	var applied struct {
		Spec struct {
			Replicas *int `json:"replicas"`
		} `json:"spec"`
	}
	if json.Unmarshal([]byte(d.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) == nil && applied.Spec.Replicas != nil {
		return conflicts.GitOpsTool(&d.ObjectMeta)
	}
	writers := lists.Filter(d.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && entry.FieldsV1 != nil &&
			entry.Operation == metav1.ManagedFieldsOperationApply && strings.Contains(entry.FieldsV1.String(), "f:replicas")
	})
	return conflicts.GitOpsTool(&metav1.ObjectMeta{ManagedFields: writers})
}

func (d deployment) isPausedByOthers() bool {
	pausedBy, paused := d.Annotations[pausedAnnotation]
	return d.Spec.Paused || paused && pausedBy != pausedByDecant
}

// isPauseObserved reports whether the MachineDeployment's controller has seen that the MachineDeployment is paused. If
// so, none of the controller's writes to a MachineSet can still be in flight.
func (d deployment) isPauseObserved() bool {
	paused := d.Status.condition("Paused")
	return paused.Status == metav1.ConditionTrue && paused.ObservedGeneration == d.Generation
}

// isRollingOut reports whether Cluster API is replacing the MachineDeployment's Machines in a rolling update.
func (d deployment) isRollingOut(all []machine) bool {
	ownMachines := d.ownMachines(all)
	return cmp.Or(d.Spec.Rollout.Strategy.Type, d.Spec.V1Beta1Strategy.Type) != "OnDelete" &&
		slices.ContainsFunc(ownMachines, func(m machine) bool { return m.setName() != ownMachines[0].setName() })
}

func (d deployment) ownMachines(all []machine) []machine {
	return lists.Filter(all, func(m machine) bool { return m.deploymentName() == d.Name })
}

func (m machine) deploymentName() string { return m.Labels[deploymentLabel] }

func (m machine) nodeName() string { return m.Status.NodeRef.Name }

func (m machine) isDeleting() bool { return m.DeletionTimestamp != nil }

func (m machine) setName() string {
	if owner := metav1.GetControllerOf(&m.ObjectMeta); owner != nil && owner.Kind == "MachineSet" {
		return owner.Name
	}
	return ""
}

// matches reports whether this is the target's Machine. It compares provider ids if the target has one, because another
// machine can later get the same node name.
func (m machine) matches(target model.Machine) bool {
	if target.ProviderID != "" {
		return m.Spec.ProviderID == target.ProviderID
	}
	return m.nodeName() == target.Node
}

// These patterns recognize a failure in the InfrastructureReady condition. The condition's status is not enough,
// because it is also False during a healthy start. Patterns are needed because each infrastructure provider has its own
// reasons.
var (
	failingReason  = regexp.MustCompile(`(?i)fail|error`)
	failingMessage = regexp.MustCompile(`(?i)quota|capacity|exhausted|limit ?exceeded`)
)

// failure returns the reason why the Machine's infrastructure is failing, or "". terminal is true if the failure is
// permanent, so that Cluster API's infrastructure provider no longer retries.
func (m machine) failure() (message string, terminal bool) {
	if message := cmp.Or(m.Status.FailureMessage, m.Status.Deprecated.V1Beta1.FailureMessage); message != "" {
		return message, true
	}
	ready := m.Status.condition("InfrastructureReady")
	if ready.Status == metav1.ConditionFalse && (failingReason.MatchString(ready.Reason) || failingMessage.MatchString(ready.Message)) {
		return cmp.Or(ready.Message, ready.Reason), false
	}
	return "", false
}

// firstOrNil returns the first item that matches, or nil.
func firstOrNil[T any](items []T, matches func(T) bool) *T {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return &items[i]
	}
	return nil
}
