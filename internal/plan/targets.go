package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"maps"
	"slices"
	"strings"
)

// maxNodes is the most that Kubernetes supports in one cluster.
const maxNodes = 5000

// ResolveNodes returns the nodes that a request means, or an InputError.
func ResolveNodes(o inventory.Objects, request upgrade.Request) ([]string, error) {
	names, err := match(o, request)
	if len(names) > maxNodes {
		return nil, upgrade.BadInput("the request covers %d nodes, and one upgrade takes at most %d", len(names), maxNodes)
	}
	return names, err
}

func match(o inventory.Objects, request upgrade.Request) ([]string, error) {
	if len(request.Nodes) > 0 {
		unknown := slices.DeleteFunc(slices.Clone(request.Nodes), func(name string) bool { return o.Node(name) != nil })
		if len(unknown) > 0 {
			return nil, upgrade.BadInput("unknown node %s: this Kubernetes cluster has no node of that name", wording.Enumerate(unknown))
		}
		return request.Nodes, nil
	}
	selector, err := labels.Parse(request.Selector)
	if err != nil {
		return nil, upgrade.BadInput("selector %q: %v", request.Selector, err)
	}
	var names []string
	for _, node := range o.Nodes {
		if selector.Matches(labels.Set(node.Labels)) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, upgrade.BadInput("selector %q matches no node", request.Selector)
	}
	slices.Sort(names)
	return names, nil
}

// Fingerprint identifies exactly these nodes, and no later ones of the same names.
func Fingerprint(o inventory.Objects, nodes []string) string {
	uids := make([]string, len(nodes))
	for i, name := range nodes {
		uids[i] = string(o.Node(name).UID)
	}
	slices.Sort(uids)
	sum := sha256.Sum256([]byte(strings.Join(uids, " ")))
	return hex.EncodeToString(sum[:8])
}

const fingerprintSeparator = "/"

// SplitFingerprint parts a plan's fingerprint into that of its nodes, and the first of them that has a broker or a voter, if any has.
func SplitFingerprint(fingerprint string) (nodes, firstNode string) {
	nodes, firstNode, _ = strings.Cut(fingerprint, fingerprintSeparator)
	return nodes, firstNode
}

// WhyNotUpgraded says how a node differs from what is expected of an upgraded one, or returns "".
func WhyNotUpgraded(node *corev1.Node, expect *upgrade.Expect) string {
	if expect == nil {
		return ""
	}
	info := node.Status.NodeInfo
	switch {
	case !beginsWith(info.KubeletVersion, expect.KubeletVersion):
		return fmt.Sprintf("its kubelet is %s, not %s", info.KubeletVersion, expect.KubeletVersion)
	case !beginsWith(info.OSImage, expect.OSImage):
		return fmt.Sprintf("its OS image is %q, not %q", info.OSImage, expect.OSImage)
	}
	for _, key := range slices.Sorted(maps.Keys(expect.Labels)) {
		if value, set := node.Labels[key]; !set || value != expect.Labels[key] {
			return fmt.Sprintf("it lacks the label %s=%s", key, expect.Labels[key])
		}
	}
	return ""
}

// beginsWith matches whole components, so that v1.3 is not the beginning of v1.35.
func beginsWith(text, beginning string) bool {
	rest, found := strings.CutPrefix(text, strings.TrimSuffix(beginning, "."))
	return beginning == "" || found && (rest == "" || strings.ContainsRune(".-+ ", rune(rest[0])))
}

// WhyUnusable says why a new machine cannot yet stand in for an old one, or returns "".
func WhyUnusable(o inventory.Objects, name string, like model.Machine) string {
	node := o.Node(name)
	switch {
	case node == nil:
		return "it has not joined Kubernetes"
	case !inventory.NodeReady(node):
		return "it is not Ready"
	case node.Spec.Unschedulable:
		return "it is cordoned"
	case like.Zone != "" && node.Labels[corev1.LabelTopologyZone] != like.Zone:
		return fmt.Sprintf("it is in zone %q, not in %s", node.Labels[corev1.LabelTopologyZone], like.Zone)
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "decant/") && !slices.Contains(like.Taints, taint.Key) {
			return fmt.Sprintf("it has the taint %s, which %s lacks", taint.Key, like.Node)
		}
	}
	for _, pod := range o.PodsOn(name) {
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" && !inventory.PodReady(pod) {
			return fmt.Sprintf("its DaemonSet pod %s is not Ready%s", inventory.NameOf(pod), inventory.WhyNotRunning(pod))
		}
	}
	return ""
}
