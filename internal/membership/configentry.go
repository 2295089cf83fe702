package membership

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
)

// This file formats cluster entries for the worker's configuration. A blocker's fix suggests such an entry, ready to be
// pasted.

// NoSystem is the value of Entry.System that declares the selected pods to be neither brokers nor voters.
const NoSystem = "none"

// Entry has the fields of a configuration entry that select its pods.
type Entry struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	System    string `json:"system"`
	Selector  string `json:"selector,omitempty"`
}

// FormatEntry formats an entry as the YAML of a whole `clusters` list, in backticks. The YAML is one line, so that
// wrapping or indenting the blocker's text cannot break it.
func FormatEntry(entry any) string {
	var node yaml.Node
	text, _ := json.Marshal([]any{entry}) // an entry has only strings and numbers
	_ = yaml.Unmarshal(text, &node)       // JSON is YAML, in flow style
	unquote(&node)
	text, _ = yaml.Marshal(&node)
	return "`clusters: " + strings.TrimSpace(string(text)) + "`"
}

// unquote removes JSON's quotes, so that the YAML encoder quotes only the strings that need quotes. Values of up to
// three characters keep their quotes, because Helm would read a bare y or no as a boolean.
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

// clusterLabel is the label that a blocker's fix asks people to add to pods that no existing label can select.
const clusterLabel = "decant/cluster"

// NonMemberAdvice returns text for a blocker's fix, which says how to declare that the named pods are neither brokers
// nor voters. The entry that the text suggests selects no other member.
func NonMemberAdvice(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, names []string) string {
	pods, advice := observed.PodsNamed(snapshot.Objects, cluster, names), "use"
	entry, selector := Entry{Name: cluster.Ref.Name, Namespace: cluster.Ref.Namespace, System: NoSystem}, selectorFor(pods)
	matchesOtherPod := func(pod *corev1.Pod) bool {
		return !slices.Contains(pods, pod) && selector.Matches(labels.Set(pod.Labels))
	}
	overlaps := slices.ContainsFunc(snapshot.Clusters, func(other *observed.DiscoveredCluster) bool {
		return other.Ref.Namespace == entry.Namespace &&
			slices.ContainsFunc(observed.PodsNamed(snapshot.Objects, other, slices.Concat(other.Pods, other.Controllers)), matchesOtherPod)
	})
	if !selector.Empty() && !overlaps {
		entry.Selector = selector.String()
	} else if len(pods) < len(cluster.Pods)+len(cluster.Controllers) {
		entry.Selector = clusterLabel + "=" + NoSystem
		advice = "give such pods the label " + entry.Selector + " and use"
	}
	subject := "each of the pods "
	if len(names) == 1 {
		subject = "pod "
	}
	return fmt.Sprintf("Only if %s is neither a broker nor a voter, %s %s instead. Decant then drains such pods like ordinary pods.",
		subject+wording.Enumerate(names), advice, FormatEntry(entry))
}

// BrokersAdvice returns text for a blocker's fix, which says how to declare that exactly the named pods are a cluster's
// brokers. The text begins in lower case, because it continues the caller's sentence.
func BrokersAdvice(objects inventory.Objects, cluster model.ClusterRef, names []string) string {
	selector, advice := selectorFor(observed.PodsNamed(objects, &observed.DiscoveredCluster{Ref: cluster}, names)), "add"
	brokers := Entry{Name: cluster.Name, Namespace: cluster.Namespace, System: cluster.System, Selector: selector.String()}
	overlaps := slices.ContainsFunc(objects.Pods, func(pod corev1.Pod) bool {
		return pod.Namespace == cluster.Namespace && !slices.Contains(names, pod.Name) && selector.Matches(labels.Set(pod.Labels))
	})
	if overlaps || selector.Empty() {
		brokers.Selector = clusterLabel + "=" + cluster.Name
		advice = "give the brokers' pods the label " + brokers.Selector + " and add"
	}
	return fmt.Sprintf("%s %s to the configuration. If these pods already have an entry, replace it, but keep its port, tls and auth.",
		advice, FormatEntry(brokers))
}

// unstableLabels differ from pod to pod, or change with a rollout.
var unstableLabels = []string{
	"controller-revision-hash", "pod-template-hash", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index",
	"helm.sh/chart", "chart", "app.kubernetes.io/version", "version", "brokerId", "strimzi.io/pod-name",
	corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
}

// selectorFor builds the narrowest selector that matches the pods, and would still match them after they are recreated.
// It leaves out a label whose value differs between pods that have the same owner.
func selectorFor(pods []*corev1.Pod) labels.Selector {
	selector := labels.NewSelector()
	for key := range pods[0].Labels {
		var values []string
		byOwner, isStable := map[string]string{}, !slices.Contains(unstableLabels, key)
		for _, pod := range pods {
			value, owner := pod.Labels[key], cmp.Or(metav1.GetControllerOfNoCopy(pod), &metav1.OwnerReference{Name: pod.Name}).Name
			isStable = isStable && value != "" && cmp.Or(byOwner[owner], value) == value
			values, byOwner[owner] = lists.AppendNew(values, value), value
		}
		operator := selection.Equals
		if len(values) > 1 {
			operator = selection.In
		}
		if isStable {
			requirement, _ := labels.NewRequirement(key, operator, values) // the API server has validated the labels
			selector = selector.Add(*requirement)
		}
	}
	return selector
}
