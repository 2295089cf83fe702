package conflicts

import (
	"fmt"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/upgrade"
)

// This file finds the other controllers that set the replica count of a StatefulSet or a KafkaNodePool. Here "replicas"
// means pods, and not the copies of a partition.

// gitOpsManagers maps the names in an object's managedFields to GitOps tools. Such a name reveals a tool even if the
// tool is configured to set no tracking label or annotation.
var gitOpsManagers = map[string]string{
	"argocd-controller": "Argo CD", "argocd-application-controller": "Argo CD",
	"kustomize-controller": "Flux", "helm-controller": "Flux", "fleetagent": "Rancher Fleet",
}

// replicasOwner names the operator or the GitOps tool that would revert a change of the object's replica count. It
// returns "" if there is none, or if Decant can pause the operator.
func replicasOwner(object metav1.Object) string {
	switch owner := metav1.GetControllerOf(object); {
	case owner == nil:
		return GitOpsTool(object)
	case canPause(owner):
		return ""
	default:
		return owner.Kind + " " + owner.Name
	}
}

// GitOpsTool names the tool that applies an object from Git, or returns "".
func GitOpsTool(object metav1.Object) string {
	switch labels := object.GetLabels(); {
	case object.GetAnnotations()["argocd.argoproj.io/tracking-id"] != "", labels["argocd.argoproj.io/instance"] != "":
		return "Argo CD"
	case labels["kustomize.toolkit.fluxcd.io/name"] != "", labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	}
	for _, entry := range object.GetManagedFields() {
		if tool := gitOpsManagers[entry.Manager]; tool != "" {
			return tool
		}
	}
	return ""
}

// HPAOf finds the HorizontalPodAutoscaler that scales an object, or returns nil. This also detects KEDA, which works
// through a HorizontalPodAutoscaler.
func HPAOf(o inventory.Objects, object metav1.Object, kind string) *autoscalingv2.HorizontalPodAutoscaler {
	for i := range o.Autoscalers {
		hpa := &o.Autoscalers[i]
		if hpa.Namespace == object.GetNamespace() && hpa.Spec.ScaleTargetRef.Kind == kind && hpa.Spec.ScaleTargetRef.Name == object.GetName() {
			return hpa
		}
	}
	return nil
}

// CheckReplicasOwner returns blockers if another controller would undo the scaling of a workload. Setting
// replicasOwnerPaused in the request clears the blocker for an operator or a GitOps tool. The blocker for a
// HorizontalPodAutoscaler stays, because a HorizontalPodAutoscaler cannot be paused.
func CheckReplicasOwner(o inventory.Objects, request upgrade.Request, object metav1.Object, kind string) (blockers []upgrade.Blocker) {
	block := func(owner, fix string) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(object), Fix: fix,
			Message: owner + " manages this " + kind + " and would undo a change of its replicas, which could remove a broker that still has data",
		})
	}
	if owner := replicasOwner(object); owner != "" && !request.ReplicasOwnerPaused {
		block(owner, "Pause its reconciliation until the upgrade ends, and then set replicasOwnerPaused in the request.")
	}
	if hpa := HPAOf(o, object, kind); hpa != nil {
		kind, name := "HorizontalPodAutoscaler", hpa.Name
		if owner := metav1.GetControllerOf(hpa); owner != nil {
			kind, name = owner.Kind, owner.Name
		}
		block(kind+" "+name, fmt.Sprintf("Save its manifest, run `kubectl -n %s delete %s %s`, and create it again after the upgrade.",
			hpa.Namespace, strings.ToLower(kind), name))
	}
	return blockers
}
