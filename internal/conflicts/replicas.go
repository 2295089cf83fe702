package conflicts

import (
	"fmt"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/upgrade"
)

// Who else sets the replicas of a StatefulSet or a KafkaNodePool.

// gitOpsManagers are the field managers under which the tools write, whatever label or annotation they track an object by.
var gitOpsManagers = map[string]string{
	"argocd-controller": "Argo CD", "argocd-application-controller": "Argo CD", "kustomize-controller": "Flux", "helm-controller": "Flux", "fleetagent": "Rancher Fleet",
}

// replicasOwner names the operator or the GitOps tool that would put the replicas back.
func replicasOwner(set metav1.Object) string {
	if owner := metav1.GetControllerOf(set); owner != nil {
		if pausedByDecant(owner) {
			return ""
		}
		return owner.Kind + " " + owner.Name
	}
	return GitOpsTool(set)
}

// GitOpsTool names the tool that applies an object from Git, or returns "".
func GitOpsTool(set metav1.Object) string {
	switch labels := set.GetLabels(); {
	case set.GetAnnotations()["argocd.argoproj.io/tracking-id"] != "", labels["argocd.argoproj.io/instance"] != "":
		return "Argo CD"
	case labels["kustomize.toolkit.fluxcd.io/name"] != "", labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	}
	for _, entry := range set.GetManagedFields() {
		if tool := gitOpsManagers[entry.Manager]; tool != "" {
			return tool
		}
	}
	return ""
}

// HPAOf finds the HorizontalPodAutoscaler that scales an object, or returns nil. KEDA works through one too.
func HPAOf(o inventory.Objects, set metav1.Object, kind string) *autoscalingv2.HorizontalPodAutoscaler {
	for i := range o.Autoscalers {
		if hpa := &o.Autoscalers[i]; hpa.Namespace == set.GetNamespace() && hpa.Spec.ScaleTargetRef.Kind == kind && hpa.Spec.ScaleTargetRef.Name == set.GetName() {
			return hpa
		}
	}
	return nil
}

// CheckReplicasOwner blocks a change of replicas that somebody would undo. No request can say that an autoscaler is paused, since it has no pause.
func CheckReplicasOwner(o inventory.Objects, request upgrade.Request, set metav1.Object, kind string) (blockers []upgrade.Blocker) {
	block := func(owner, fix string) {
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(set), Fix: fix,
			Message: owner + " manages this " + kind + " and would undo a change of its replicas, which could take a broker away with its data",
		})
	}
	if owner := replicasOwner(set); owner != "" && !request.ReplicasOwnerPaused {
		block(owner, "Pause its reconciliation for the length of the upgrade, then set replicasOwnerPaused.")
	}
	if hpa := HPAOf(o, set, kind); hpa != nil {
		kind, name := "HorizontalPodAutoscaler", hpa.Name
		if owner := metav1.GetControllerOf(hpa); owner != nil {
			kind, name = owner.Kind, owner.Name
		}
		block(kind+" "+name, fmt.Sprintf("Save its manifest, run `kubectl -n %s delete %s %s`, and create it again after the upgrade.", hpa.Namespace, strings.ToLower(kind), name))
	}
	return blockers
}
