package membership

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// The entries under clusters that a blocker offers for pasting.

// NoSystem is the system of an entry which says that a workload is no broker.
const NoSystem = "none"

// Entry has the fields of an entry that choose its pods.
type Entry struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	System    string `json:"system"`
	Selector  string `json:"selector,omitempty"`
}

// FormatEntry words an entry as a whole configuration in backticks. It is one line, so no rendering of a blocker can spoil its indentation.
func FormatEntry(entry any) string {
	var node yaml.Node
	text, _ := json.Marshal([]any{entry}) // an entry has only strings and numbers
	_ = yaml.Unmarshal(text, &node)       // JSON is YAML, in flow style
	unquote(&node)
	text, _ = yaml.Marshal(&node)
	return "`clusters: " + strings.TrimSpace(string(text)) + "`"
}

// unquote leaves it to the encoder to quote the strings that need it. Helm would read a bare y or no as a boolean.
func unquote(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && len(node.Value) > len("yes") {
		node.Style = 0
	}
	for i, child := range node.Content {
		if unquote(child); node.Kind == yaml.MappingNode && i%2 == 0 {
			child.Style = 0
		}
	}
}

// ownLabel is offered for pods whose own labels cannot tell them from their neighbours.
const ownLabel = "decant/cluster"

// NoBrokerAdvice says how to declare that some of a cluster's pods are no members. Its entry covers no other member.
func NoBrokerAdvice(s observed.Snapshot, found *observed.DiscoveredCluster, names []string) string {
	pods, advice := observed.PodsNamed(s.Objects, found, names), "use"
	none, choice := Entry{Name: found.Ref.Name, Namespace: found.Ref.Namespace, System: NoSystem}, choose(pods)
	overlaps := slices.ContainsFunc(s.Clusters, func(other *observed.DiscoveredCluster) bool {
		return other.Ref.Namespace == none.Namespace && slices.ContainsFunc(observed.PodsNamed(s.Objects, other, slices.Concat(other.Pods, other.Controllers)), func(pod *corev1.Pod) bool {
			return !slices.Contains(pods, pod) && choice.picks(pod)
		})
	})
	if len(choice) > 0 && !overlaps {
		none.Selector = choice.String()
	} else if len(pods) < len(found.Pods)+len(found.Controllers) {
		none.Selector = ownLabel + "=" + NoSystem
		advice = "give such pods the label " + none.Selector + " and use"
	}
	return fmt.Sprintf("Only if %s no broker and no voter, %s %s instead, and Decant drains such pods like any other.", subjectOf(names), advice, FormatEntry(none))
}

func subjectOf(pods []string) string {
	if len(pods) == 1 {
		return "pod " + pods[0] + " is"
	}
	return "each of the pods " + wording.Enumerate(pods) + " is"
}

// BrokersAdvice says how to declare that exactly these pods are a cluster's brokers. It is the end of a sentence.
func BrokersAdvice(o inventory.Objects, cluster model.ClusterRef, names []string) string {
	choice, advice := choose(observed.PodsNamed(o, &observed.DiscoveredCluster{Ref: cluster}, names)), "add"
	brokers := Entry{Name: cluster.Name, Namespace: cluster.Namespace, System: cluster.System, Selector: choice.String()}
	if slices.ContainsFunc(o.Pods, func(pod corev1.Pod) bool {
		return pod.Namespace == cluster.Namespace && !slices.Contains(names, pod.Name) && choice.picks(&pod)
	}) || len(choice) == 0 {
		brokers.Selector = ownLabel + "=" + cluster.Name
		advice = "give the brokers' pods the label " + brokers.Selector + " and add"
	}
	return fmt.Sprintf("%s %s to the configuration, in place of any entry that these pods have, but with its port, tls and auth.", advice, FormatEntry(brokers))
}

// choice has the values that each label may have.
type choice map[string][]string

// passingLabels differ from pod to pod, or change with a rollout.
var passingLabels = []string{
	"controller-revision-hash", "pod-template-hash", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index",
	"helm.sh/chart", "chart", "app.kubernetes.io/version", "version", "brokerId", "strimzi.io/pod-name",
	corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
}

// choose makes the narrowest selector that picks these pods, and also their replacements.
func choose(pods []*corev1.Pod) choice {
	c := choice{}
	for key := range pods[0].Labels {
		var values []string
		byOwner, lasts := map[string]string{}, !slices.Contains(passingLabels, key)
		for _, pod := range pods {
			value, owner := pod.Labels[key], cmp.Or(metav1.GetControllerOfNoCopy(pod), &metav1.OwnerReference{Name: pod.Name}).Name
			lasts = lasts && value != "" && cmp.Or(byOwner[owner], value) == value
			values, byOwner[owner] = lists.AppendNew(values, value), value
		}
		if lasts {
			c[key] = slices.Sorted(slices.Values(values))
		}
	}
	return c
}

func (c choice) picks(pod *corev1.Pod) bool {
	for key, values := range c {
		if !slices.Contains(values, pod.Labels[key]) {
			return false
		}
	}
	return true
}

func (c choice) String() string {
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if values := c[key]; len(values) == 1 {
			terms = append(terms, key+"="+values[0])
		} else {
			terms = append(terms, key+" in ("+strings.Join(values, ",")+")")
		}
	}
	return strings.Join(terms, ",")
}
