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
	"github.com/decant/decant/internal/model"
)

// What Decant reads of Cluster API's objects, in v1beta2 and in v1beta1.

const (
	clusters           = "clusters"
	machineDeployments = "machinedeployments"
	machineSets        = "machinesets"
	machines           = "machines"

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

type set struct {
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

	// Each version keeps the other's form of these in a field of its own.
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

// unscalable says why a change of the deployment's replicas would not take effect, or would not last.
func (c cluster) unscalable(d deployment) string {
	switch {
	case c.Spec.Paused:
		return "its Cluster is paused"
	case d.DeletionTimestamp != nil:
		return "it is being deleted"
	case d.pausedByOthers():
		return "it is paused"
	case d.replicasInGit() != "":
		return d.replicasInGit() + " sets its replicas, and by putting them back would delete a Machine of Cluster API's choosing; leave replicas out of its manifest"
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

// replicasInGit names a GitOps tool whose manifest has the replicas, by client-side or by server-side apply.
func (d deployment) replicasInGit() string {
	var applied struct {
		Spec struct {
			Replicas *int `json:"replicas"`
		} `json:"spec"`
	}
	if json.Unmarshal([]byte(d.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) == nil && applied.Spec.Replicas != nil {
		return conflicts.GitOpsTool(&d.ObjectMeta)
	}
	writers := slices.DeleteFunc(slices.Clone(d.ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource != "" || entry.FieldsV1 == nil || entry.Operation != metav1.ManagedFieldsOperationApply || !strings.Contains(entry.FieldsV1.String(), "f:replicas")
	})
	return conflicts.GitOpsTool(&metav1.ObjectMeta{ManagedFields: writers})
}

func (d deployment) pausedByOthers() bool {
	by, paused := d.Annotations[pausedAnnotation]
	return d.Spec.Paused || paused && by != pausedByDecant
}

// standsStill reports whether the controller has seen the pause, and so has no write to a MachineSet under way.
func (d deployment) standsStill() bool {
	paused := d.Status.condition("Paused")
	return paused.Status == metav1.ConditionTrue && paused.ObservedGeneration == d.Generation
}

// rolling reports whether Cluster API is replacing the deployment's Machines of its own accord.
func (d deployment) rolling(all []machine) bool {
	own := d.own(all)
	return cmp.Or(d.Spec.Rollout.Strategy.Type, d.Spec.V1Beta1Strategy.Type) != "OnDelete" &&
		slices.ContainsFunc(own, func(m machine) bool { return m.setName() != own[0].setName() })
}

func (d deployment) own(all []machine) []machine {
	return slices.DeleteFunc(slices.Clone(all), func(m machine) bool { return m.deploymentName() != d.Name })
}

func (m machine) deploymentName() string { return m.Labels[deploymentLabel] }

func (m machine) node() string { return m.Status.NodeRef.Name }

func (m machine) deleting() bool { return m.DeletionTimestamp != nil }

func (m machine) setName() string {
	if owner := metav1.GetControllerOf(&m.ObjectMeta); owner != nil && owner.Kind == "MachineSet" {
		return owner.Name
	}
	return ""
}

// is goes by the provider id where there is one, since a node's name can pass to another machine.
func (m machine) is(pinned model.Machine) bool {
	if pinned.ProviderID != "" {
		return m.Spec.ProviderID == pinned.ProviderID
	}
	return m.node() == pinned.Node
}

// Infrastructure providers share no reasons, and the condition is False during a healthy start too.
var (
	failingReason  = regexp.MustCompile(`(?i)fail|error`)
	failingMessage = regexp.MustCompile(`(?i)quota|capacity|exhausted|limit ?exceeded`)
)

// failure says why the Machine's infrastructure is not coming, and whether its provider has given up.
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

// find returns nil if no item matches.
func find[T any](items []T, matches func(T) bool) *T {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return &items[i]
	}
	return nil
}
