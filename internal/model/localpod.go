package model

import "k8s.io/apimachinery/pkg/types"

// NodeLocalPod is a pod that can run only on the node that has its disk.
type NodeLocalPod struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Node      string    `json:"node"`
	NodeUID   types.UID `json:"nodeUID"`
	PVCs      []PVC     `json:"claims"`
	// GeneratedName is true if the next pod gets another random suffix.
	GeneratedName bool `json:"generatedName,omitempty"`
}

// AsNodeLocalPod is the member as a pod that may have to be let back onto its cordoned node.
func (m Member) AsNodeLocalPod() NodeLocalPod {
	return NodeLocalPod{Namespace: m.Cluster.Namespace, Pod: m.Pod, Node: m.Node, NodeUID: m.NodeUID, PVCs: m.PVCs, GeneratedName: m.GeneratedName}
}

// ToleratesCordonAnnotation is the annotation of a pod that Decant has let back onto its cordoned node.
const ToleratesCordonAnnotation = "decant/revived"
