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

// This file writes the entries for the configuration's clusters list that a blocker's fix offers for pasting.

// NoSystem is the system of an entry that declares its pods not to be brokers or voters.
const NoSystem = "none"

// Entry has the fields of a configuration entry that select its pods.
type Entry struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	System    string `json:"system"`
	Selector  string `json:"selector,omitempty"`
}

// FormatEntry formats an entry as a complete configuration, in backticks. The result is one line, so that no rendering
// of a blocker can break its indentation.
func FormatEntry(entry any) string {
	var node yaml.Node
	text, _ := json.Marshal([]any{entry}) // an entry has only strings and numbers
	_ = yaml.Unmarshal(text, &node)       // JSON is YAML, in flow style
	unquote(&node)
	text, _ = yaml.Marshal(&node)
	return "`clusters: " + strings.TrimSpace(string(text)) + "`"
}

// unquote removes JSON's quotes, so that the encoder quotes only the strings that need it. Values of up to three
// characters keep their quotes, because Helm would read a bare y or no as a boolean.
func unquote(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && len(node.Value) > len("yes") {
		node.Style = 0
	}
	for i, child := range node.Content {
		unquote(child)
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			child.Style = 0
		}
	}
}

// clusterLabel is the label that a fix asks people to add if no existing label distinguishes the pods from other pods.
const clusterLabel = "decant/cluster"

// NoBrokerAdvice returns a sentence that says how to declare that the named pods are neither brokers nor voters. The
// entry that it offers matches no other member.
func NoBrokerAdvice(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, names []string) string {
	pods, advice := observed.PodsNamed(snapshot.Objects, cluster, names), "use"
	entry, selector := Entry{Name: cluster.Ref.Name, Namespace: cluster.Ref.Namespace, System: NoSystem}, selectorFor(pods)
	matchesOtherPod := func(pod *corev1.Pod) bool { return !slices.Contains(pods, pod) && selector.matches(pod) }
	overlaps := slices.ContainsFunc(snapshot.Clusters, func(other *observed.DiscoveredCluster) bool {
		return other.Ref.Namespace == entry.Namespace &&
			slices.ContainsFunc(observed.PodsNamed(snapshot.Objects, other, slices.Concat(other.Pods, other.Controllers)), matchesOtherPod)
	})
	if len(selector) > 0 && !overlaps {
		entry.Selector = selector.String()
	} else if len(pods) < len(cluster.Pods)+len(cluster.Controllers) {
		entry.Selector = clusterLabel + "=" + NoSystem
		advice = "give such pods the label " + entry.Selector + " and use"
	}
	return fmt.Sprintf("Only if %s neither a broker nor a voter, %s %s instead. Decant then drains such pods like ordinary pods.",
		podsAre(names), advice, FormatEntry(entry))
}

func podsAre(pods []string) string {
	if len(pods) == 1 {
		return "pod " + pods[0] + " is"
	}
	return "each of the pods " + wording.Enumerate(pods) + " is"
}

// BrokersAdvice returns the second half of a sentence that says how to declare that exactly the named pods are a
// cluster's brokers.
func BrokersAdvice(objects inventory.Objects, cluster model.ClusterRef, names []string) string {
	selector, advice := selectorFor(observed.PodsNamed(objects, &observed.DiscoveredCluster{Ref: cluster}, names)), "add"
	brokers := Entry{Name: cluster.Name, Namespace: cluster.Namespace, System: cluster.System, Selector: selector.String()}
	overlaps := slices.ContainsFunc(objects.Pods, func(pod corev1.Pod) bool {
		return pod.Namespace == cluster.Namespace && !slices.Contains(names, pod.Name) && selector.matches(&pod)
	})
	if overlaps || len(selector) == 0 {
		brokers.Selector = clusterLabel + "=" + cluster.Name
		advice = "give the brokers' pods the label " + brokers.Selector + " and add"
	}
	return fmt.Sprintf("%s %s to the configuration. If these pods already have an entry, replace it, but keep its port, tls and auth.",
		advice, FormatEntry(brokers))
}

// labelSelector maps each label key to the values that match.
type labelSelector map[string][]string

// unstableLabels differ from pod to pod, or change with a rollout.
var unstableLabels = []string{
	"controller-revision-hash", "pod-template-hash", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index",
	"helm.sh/chart", "chart", "app.kubernetes.io/version", "version", "brokerId", "strimzi.io/pod-name",
	corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
}

// selectorFor builds the narrowest selector that matches the pods and would also match their replacements.
func selectorFor(pods []*corev1.Pod) labelSelector {
	selector := labelSelector{}
	for key := range pods[0].Labels {
		var values []string
		byOwner, stable := map[string]string{}, !slices.Contains(unstableLabels, key)
		for _, pod := range pods {
			value, owner := pod.Labels[key], cmp.Or(metav1.GetControllerOfNoCopy(pod), &metav1.OwnerReference{Name: pod.Name}).Name
			stable = stable && value != "" && cmp.Or(byOwner[owner], value) == value
			values, byOwner[owner] = lists.AppendNew(values, value), value
		}
		if stable {
			selector[key] = slices.Sorted(slices.Values(values))
		}
	}
	return selector
}

func (selector labelSelector) matches(pod *corev1.Pod) bool {
	for key, values := range selector {
		if !slices.Contains(values, pod.Labels[key]) {
			return false
		}
	}
	return true
}

func (selector labelSelector) String() string {
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if values := selector[key]; len(values) == 1 {
			terms = append(terms, key+"="+values[0])
		} else {
			terms = append(terms, key+" in ("+strings.Join(values, ",")+")")
		}
	}
	return strings.Join(terms, ",")
}
