package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// NodeDetectionDelay is how long a machine can be dead before Kubernetes marks its node.
const NodeDetectionDelay = time.Minute

// ProvenDead is the proof that nothing runs on a node's machine any more. NotReadyBlocker alone is none: the
// machine may only be cut off. A person's word holds for one outage, and not for a later one.
func ProvenDead(node *corev1.Node, word observed.MachineState) (evidence string, proven bool) {
	switch {
	case inventory.NodeReady(node):
		return "", false
	case word.Provider != "":
		return "provider " + word.Provider + " says that the machine is " + word.State, true
	case slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }):
		return "somebody gave the node the taint " + corev1.TaintNodeOutOfService, true
	case !word.DeclaredAt.IsZero() && !readinessChangedAt(node).After(word.DeclaredAt.Add(NodeDetectionDelay)):
		return "a person declared the machine dead at " + word.DeclaredAt.UTC().Format(time.RFC3339), true
	}
	return "", false
}

// readinessChangedAt is zero for a node that has never reported.
func readinessChangedAt(node *corev1.Node) time.Time {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// ProviderAnswer is one provider's word on a machine that is, or may be, its own.
type ProviderAnswer struct {
	// State is empty if the provider could not be asked, and Err then says why.
	State   string
	Err     error
	Stopped bool
}

// CombineAnswers turns the providers' statements, by name, into testimony. It takes them all to say
// that the machine has stopped: one that could not be asked might have said that it runs.
func CombineAnswers(statements map[string]ProviderAnswer) (word observed.MachineState, doubt string) {
	if len(statements) == 0 {
		return observed.MachineState{}, "no provider knows the machine"
	}
	names := slices.Sorted(maps.Keys(statements))
	said, unanimous := make([]string, len(names)), true
	for i, name := range names {
		statement := statements[name]
		said[i] = "provider " + name + " says that the machine is " + statement.State
		if statement.Err != nil {
			said[i] = fmt.Sprintf("provider %s cannot be asked: %v", name, statement.Err)
		}
		unanimous = unanimous && statement.Stopped && statement.Err == nil
	}
	if !unanimous {
		return observed.MachineState{}, strings.Join(said, "; ")
	}
	return observed.MachineState{Provider: names[0], State: statements[names[0]].State}, ""
}

// AllSayGone turns the providers' statements into proof that a machine's disks no longer exist. One that is only off may come back with them.
func AllSayGone(statements map[string]ProviderAnswer, gone string) (evidence string, proven bool) {
	word, doubt := CombineAnswers(statements)
	for name, statement := range statements {
		if doubt == "" && statement.State != gone {
			doubt = "provider " + name + " says that the machine is " + statement.State
		}
	}
	if doubt != "" {
		return doubt, false
	}
	return "provider " + word.Provider + " says that the machine is " + word.State, true
}

// RebuildApplies reports whether a node is to be rebuilt. Naming one lapses if it comes back, since it was then given up
// for lost in error, and holds for no later outage.
func RebuildApplies(r model.Rebuilds, node *corev1.Node) bool {
	changed := readinessChangedAt(node)
	if !inventory.NodeReady(node) {
		changed = changed.Add(-NodeDetectionDelay)
	}
	return r.All || slices.ContainsFunc(r.Requests, func(asked model.Rebuild) bool { return asked.Node == node.Name && !changed.After(asked.At) })
}
