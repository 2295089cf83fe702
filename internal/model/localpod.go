package model

import "k8s.io/apimachinery/pkg/types"

// NodeLocalPod is a pod that can run only on the node that has its disk.
type NodeLocalPod struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Node      string    `json:"node"`
	NodeUID   types.UID `json:"nodeUID"`
	PVCs      []PVC     `json:"claims"`
	// GeneratedName is true if the name of the pod's replacement will have another random suffix.
	GeneratedName bool `json:"generatedName,omitempty"`
}

// AsNodeLocalPod returns the member as a pod that may have to be scheduled onto its cordoned node again.
func (m Member) AsNodeLocalPod() NodeLocalPod {
	return NodeLocalPod{Namespace: m.Cluster.Namespace, Pod: m.Pod, Node: m.Node, NodeUID: m.NodeUID, PVCs: m.PVCs, GeneratedName: m.GeneratedName}
}

// ToleratesCordonAnnotation is set on a pod that Decant has made tolerate the cordon of its node.
const ToleratesCordonAnnotation = "decant/revived"
