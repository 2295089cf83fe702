package model

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The types in this file are read once from the live system and then travel in the
// workflow history. Every later step acts on them, and never on a name alone.

// Machine is a node, as it was when it was pinned.
type Machine struct {
	Node       string            `json:"node"`
	UID        types.UID         `json:"uid,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
	Zone       string            `json:"zone,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Taints are the keys of its taints, which a machine like it may bear too.
	Taints []string `json:"taints,omitempty"`
}

// AsNode stands in for the Node object of a machine that has none, so that volumes can be matched to it.
func (m Machine) AsNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Node, Labels: m.Labels}}
}

// MachineOf pins a node.
func MachineOf(node *corev1.Node) Machine {
	machine := Machine{Node: node.Name, UID: node.UID, ProviderID: node.Spec.ProviderID, Zone: node.Labels[corev1.LabelTopologyZone], Labels: node.Labels}
	for _, taint := range node.Spec.Taints {
		machine.Taints = append(machine.Taints, taint.Key)
	}
	return machine
}

// MachineNamed is a machine of which only the name is known, with the label that local volumes most often select.
func MachineNamed(node string) Machine {
	return Machine{Node: node, Labels: map[string]string{corev1.LabelHostname: node}}
}

// MachinesNamed are machines of which only the names are known.
func MachinesNamed(nodes ...string) []Machine {
	machines := make([]Machine, len(nodes))
	for i, name := range nodes {
		machines[i].Node = name
	}
	return machines
}

// MachineAction is what a provider does to a drained machine.
type MachineAction string

// The actions.
const (
	MachineExternal MachineAction = "external"
	MachineReplace  MachineAction = "replace"
	MachineReboot   MachineAction = "reboot"
)
