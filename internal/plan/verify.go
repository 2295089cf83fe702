package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// WhyNotUpgraded says how a node differs from the upgraded node that the request's `expect` describes. It returns "" if
// the node matches, or if expect is nil.
func WhyNotUpgraded(node *corev1.Node, expect *upgrade.Expect) string {
	if expect == nil {
		return ""
	}
	info := node.Status.NodeInfo
	switch {
	case !hasVersionPrefix(info.KubeletVersion, expect.KubeletVersion):
		return fmt.Sprintf("the node's kubelet is %s, not %s", info.KubeletVersion, expect.KubeletVersion)
	case !hasVersionPrefix(info.OSImage, expect.OSImage):
		return fmt.Sprintf("the node's OS image is %q, not %q", info.OSImage, expect.OSImage)
	}
	for _, key := range slices.Sorted(maps.Keys(expect.Labels)) {
		if value, set := node.Labels[key]; !set || value != expect.Labels[key] {
			return fmt.Sprintf("the node lacks the label %s=%s", key, expect.Labels[key])
		}
	}
	return ""
}

// hasVersionPrefix compares whole components, so that v1.3 is not a prefix of v1.35. An empty prefix matches any text.
func hasVersionPrefix(text, prefix string) bool {
	rest, hasPrefix := strings.CutPrefix(text, strings.TrimSuffix(prefix, "."))
	return prefix == "" || hasPrefix && (rest == "" || strings.ContainsRune(".-+ ", rune(rest[0])))
}

// WhyUnusable says why the named new node cannot yet take the place of the old machine, or returns "".
func WhyUnusable(objects inventory.Objects, name string, old model.Machine) string {
	node := objects.Node(name)
	switch {
	case node == nil:
		return "the node has not joined Kubernetes"
	case !inventory.NodeReady(node):
		return "the node is not Ready"
	case node.Spec.Unschedulable:
		return "the node is cordoned"
	case old.Zone != "" && node.Labels[corev1.LabelTopologyZone] != old.Zone:
		return fmt.Sprintf("the node is in zone %q, not in %s", node.Labels[corev1.LabelTopologyZone], old.Zone)
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "decant/") && !slices.Contains(old.Taints, taint.Key) {
			return fmt.Sprintf("the node has the taint %s, which %s lacks", taint.Key, old.Node)
		}
	}
	for _, pod := range objects.PodsOn(name) {
		if inventory.HasControllerKind(pod, "DaemonSet") && !inventory.PodReady(pod) {
			return fmt.Sprintf("the node's DaemonSet pod %s is not Ready%s", inventory.NameOf(pod), inventory.WhyNotRunning(pod))
		}
	}
	return ""
}
