// Package autoscaler detects the Kubernetes cluster autoscaler.
package autoscaler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// NoScaleDown is the annotation that stops the cluster autoscaler from removing a node.
const NoScaleDown = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// candidateTaint shows that the autoscaler is considering a node for removal, and has not begun to remove it.
const candidateTaint = "DeletionCandidateOfClusterAutoscaler"

// Autoscaler describes the cluster autoscaler.
var Autoscaler = controller.Autoscaler{
	Kind: upgrade.RivalClusterAutoscaler, Name: "the cluster autoscaler", Annotation: NoScaleDown, Detect: detect,
	IsRemoving: func(_ *corev1.Node, removalTaint string) bool { return removalTaint == inventory.AutoscalerTaint },
}

func detect(s observed.Snapshot, _ []*corev1.Node) (subject string, _ []string) {
	isAutoscaler := func(container corev1.Container) bool {
		name, _ := inventory.ImageOf(container)
		return name == "cluster-autoscaler"
	}
	for pod := range s.AllPods {
		if !inventory.PodFinished(pod) && slices.ContainsFunc(pod.Spec.Containers, isAutoscaler) {
			return "pod " + inventory.NameOf(pod), nil
		}
	}
	for i := range s.Nodes {
		if slices.ContainsFunc(s.Nodes[i].Spec.Taints, func(t corev1.Taint) bool { return t.Key == inventory.AutoscalerTaint || t.Key == candidateTaint }) {
			return "its taint on " + s.Nodes[i].Name, nil
		}
	}
	return "", nil
}
