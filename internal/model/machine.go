package model

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/lists"
)

// Machine is the recorded identity of a node, and of the machine behind it.
type Machine struct {
	Node       string            `json:"node"`
	UID        types.UID         `json:"uid,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
	Zone       string            `json:"zone,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Taints are the keys of the node's taints. A new machine counts as usable even if it has these taints too.
	Taints []string `json:"taints,omitempty"`
}

// AsNode returns a placeholder Node for a machine that has no Node object, so that volumes can be matched to it.
func (m Machine) AsNode() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Node, Labels: m.Labels}}
}

// IsReplacedBy reports whether another machine has taken this machine's node name. node is the current Node of that
// name, or nil. The provider ids are compared only if one was recorded, because a new node gets its provider id some
// time after it joins.
func (m Machine) IsReplacedBy(node *corev1.Node) bool {
	return node != nil && m.UID != "" && (node.UID != m.UID || m.ProviderID != "" && node.Spec.ProviderID != m.ProviderID)
}

// MachineOf records the identity of a node.
func MachineOf(node *corev1.Node) Machine {
	return Machine{
		Node: node.Name, UID: node.UID, ProviderID: node.Spec.ProviderID, Zone: node.Labels[corev1.LabelTopologyZone], Labels: node.Labels,
		Taints: lists.Map(node.Spec.Taints, func(taint corev1.Taint) string { return taint.Key }),
	}
}

// MachineNamed returns a Machine for a node of which only the name is known. It sets the hostname label, because most
// local volumes select their node by that label.
func MachineNamed(node string) Machine {
	return Machine{Node: node, Labels: map[string]string{corev1.LabelHostname: node}}
}

// MachinesNamed returns machines that have only names, and no labels.
func MachinesNamed(nodes ...string) []Machine {
	return lists.Map(nodes, func(name string) Machine { return Machine{Node: name} })
}

// MachineAction is what a provider does to a drained machine.
type MachineAction string

// The values of MachineAction. With MachineExternal, somebody other than Decant upgrades the machine.
const (
	MachineExternal MachineAction = "external"
	MachineReplace  MachineAction = "replace"
	MachineReboot   MachineAction = "reboot"
)
