package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Mismatch says how a node differs from what is expected of an upgraded one, or returns "".
func Mismatch(node *corev1.Node, expect *upgrade.Expect) string {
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

// Unusable says why a new machine cannot yet stand in for an old one, or returns "".
func Unusable(o inventory.Objects, name string, like model.Machine) string {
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
