package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// noticeDelay is how long a machine can be dead before Kubernetes marks its node.
const noticeDelay = time.Minute

// Testimony is what others say of a machine. The zero value is silence.
type Testimony struct {
	// Provider names one that has just said that the machine is off or gone, and State is which.
	Provider, State string
	// Doubt is what one said instead.
	Doubt string
	// DeclaredAt is when a person said that it is dead.
	DeclaredAt time.Time
}

// Dead is the proof that nothing runs on a node's machine any more. NotReady alone is none: the
// machine may only be cut off. A person's word holds for one outage, and not for a later one.
func Dead(node *corev1.Node, word Testimony) (evidence string, proven bool) {
	switch {
	case NodeReady(node):
		return "", false
	case word.Provider != "":
		return "provider " + word.Provider + " says that the machine is " + word.State, true
	case slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }):
		return "somebody gave the node the taint " + corev1.TaintNodeOutOfService, true
	case !word.DeclaredAt.IsZero() && !readinessChangedAt(node).After(word.DeclaredAt.Add(noticeDelay)):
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

// Statement is one provider's word on a machine that is, or may be, its own.
type Statement struct {
	// State is empty if the provider could not be asked, and Err then says why.
	State   string
	Err     error
	Stopped bool
}

// Agree turns the providers' statements, by name, into testimony. It takes them all to say
// that the machine has stopped: one that could not be asked might have said that it runs.
func Agree(statements map[string]Statement) (word Testimony, doubt string) {
	if len(statements) == 0 {
		return Testimony{}, "no provider knows the machine"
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
		return Testimony{}, strings.Join(said, "; ")
	}
	return Testimony{Provider: names[0], State: statements[names[0]].State}, ""
}
