package health

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// NodeDetectionDelay is how long a machine can be dead before Kubernetes shows its node as NotReady.
const NodeDetectionDelay = time.Minute

// ProvenDead returns the evidence that nothing runs on a node's machine any more. NotReady alone is no evidence,
// because the machine may only be cut off from the network. If a person has declared the machine dead, that counts for
// the outage at that time, but not if the node recovers and goes down again.
func ProvenDead(node *corev1.Node, state observed.MachineState) (evidence string, proven bool) {
	switch {
	case inventory.NodeReady(node):
		return "", false
	case state.Provider != "":
		return describeAnswer(state.Provider, state.State), true
	case slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }):
		return "somebody gave the node the taint " + corev1.TaintNodeOutOfService, true
	case !state.DeclaredAt.IsZero() && !readinessChangedAt(node).After(state.DeclaredAt.Add(NodeDetectionDelay)):
		return "a person declared the machine dead at " + state.DeclaredAt.UTC().Format(time.RFC3339), true
	}
	return "", false
}

// readinessChangedAt returns when a node's Ready condition last changed, or zero if the node has never reported.
func readinessChangedAt(node *corev1.Node) time.Time {
	ready, _ := lists.Find(node.Status.Conditions, func(condition corev1.NodeCondition) bool { return condition.Type == corev1.NodeReady })
	return ready.LastTransitionTime.Time
}

// ProviderAnswer is what one provider reports about a machine that it manages, or may manage.
type ProviderAnswer struct {
	// State is the machine's state. It is empty if the provider could not be asked, and Err then says why.
	State     string
	Err       error
	OffOrGone bool
}

// CombineAnswers combines the providers' answers, which are keyed by provider name. It returns a state only if every
// provider reports that the machine is off or gone. Otherwise uncertainty lists the answers. A provider that could not
// be asked counts as disagreeing, because it might have reported that the machine runs.
func CombineAnswers(answers map[string]ProviderAnswer) (state observed.MachineState, uncertainty string) {
	if len(answers) == 0 {
		return observed.MachineState{}, "no provider knows the machine"
	}
	names := slices.Sorted(maps.Keys(answers))
	descriptions, unanimous := make([]string, len(names)), true
	for i, name := range names {
		answer := answers[name]
		descriptions[i] = describeAnswer(name, answer.State)
		if answer.Err != nil {
			descriptions[i] = fmt.Sprintf("provider %s cannot be asked: %v", name, answer.Err)
		}
		unanimous = unanimous && answer.OffOrGone && answer.Err == nil
	}
	if !unanimous {
		return observed.MachineState{}, strings.Join(descriptions, "; ")
	}
	return observed.MachineState{Provider: names[0], State: answers[names[0]].State}, ""
}

// AllSayGone reports whether every provider reports goneState, the state of a machine that no longer exists. Only that
// proves that the disks are lost, because a machine that is merely off may come back with its disks. If proven is
// false, evidence says why.
func AllSayGone(answers map[string]ProviderAnswer, goneState string) (evidence string, proven bool) {
	state, uncertainty := CombineAnswers(answers)
	for name, answer := range answers {
		if uncertainty == "" && answer.State != goneState {
			uncertainty = describeAnswer(name, answer.State)
		}
	}
	if uncertainty != "" {
		return uncertainty, false
	}
	return describeAnswer(state.Provider, state.State), true
}

func describeAnswer(provider, state string) string {
	return "provider " + provider + " says that the machine is " + state
}

// RebuildApplies reports whether a node is to be rebuilt. A rebuild request for one node stops applying if the node
// becomes Ready after the request, because the machine was not dead after all. The request does not apply again if the
// node later goes down once more.
func RebuildApplies(rebuilds model.Rebuilds, node *corev1.Node) bool {
	changedAt := readinessChangedAt(node)
	if !inventory.NodeReady(node) {
		changedAt = changedAt.Add(-NodeDetectionDelay)
	}
	return rebuilds.All || slices.ContainsFunc(rebuilds.Requests, func(request model.Rebuild) bool {
		return request.Node == node.Name && !changedAt.After(request.At)
	})
}
