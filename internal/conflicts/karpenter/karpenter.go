// Package karpenter detects Karpenter, and warns of the ways in which Karpenter removes nodes in spite of the
// annotation DoNotDisrupt. The provider that asks Karpenter for machines is in package provider/karpenter.
package karpenter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

const (
	// DoNotDisrupt is the annotation that stops Karpenter from disrupting a node voluntarily.
	DoNotDisrupt = "karpenter.sh/do-not-disrupt"
	poolLabel    = "karpenter.sh/nodepool"
)

// Autoscaler describes Karpenter.
var Autoscaler = controller.Autoscaler{
	Kind: upgrade.RivalKarpenter, Name: "Karpenter", Annotation: DoNotDisrupt, Detect: detect, Read: readLimits,
	IsRemoving: func(node *corev1.Node, removalTaint string) bool {
		return strings.HasPrefix(removalTaint, "karpenter.sh/") || node.Labels[poolLabel] != "" && node.DeletionTimestamp != nil
	},
}

type nodeClaim struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]any `json:"spec"`
	Status            map[string]any `json:"status"`
}

var nodeClaims = kube.CustomResource[nodeClaim]{Group: "karpenter.sh", Name: "nodeclaims", Versions: []string{"v1"}}

// readLimits reads each node's expireAfter and terminationGracePeriod into the snapshot. It reads them from the
// NodeClaims instead of the NodePools, because a change to a NodePool does not apply to its existing nodes.
func readLimits(ctx context.Context, api dynamic.Interface, s *observed.Snapshot) {
	if !slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool { return node.Labels[poolLabel] != "" }) {
		return
	}
	listed, err := nodeClaims.List(ctx, api, "")
	if err != nil {
		s.NodeLimitsErr = fmt.Errorf("listing nodeclaims.karpenter.sh: %w", err)
	}
	s.NodeLimits = map[string]observed.NodeLimits{}
	for _, item := range listed {
		lifetime, lifetimeErr := item.duration("expireAfter")
		grace, graceErr := item.duration("terminationGracePeriod")
		s.NodeLimitsErr = cmp.Or(s.NodeLimitsErr, lifetimeErr, graceErr)
		limits := observed.NodeLimits{GracePeriod: grace}
		if lifetime > 0 {
			limits.Expires = item.CreationTimestamp.Add(lifetime)
		}
		node, _ := item.Status["nodeName"].(string)
		s.NodeLimits[node] = limits
	}
}

func (c nodeClaim) duration(field string) (time.Duration, error) {
	text, _ := c.Spec[field].(string)
	if text == "" || text == "Never" {
		return 0, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%s of NodeClaim %s: %w", field, c.Name, err)
	}
	return duration, nil
}

func detect(s observed.Snapshot, nodes []*corev1.Node) (subject string, notes []string) {
	var pools, names []string
	for _, node := range nodes {
		if pool := node.Labels[poolLabel]; pool != "" {
			pools, names = append(pools, pool), append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return "", nil
	}
	notes = nodeLimitNotes(s, names)
	if pod := podWithNodeRepair(s.Objects); pod != "" {
		notes = append(notes, fmt.Sprintf("Karpenter's node repair is on, in pod %s. It ignores %s, and terminates a node that stays NotReady "+
			"for some minutes. If a reboot hangs, the node's local disks are lost.", pod, DoNotDisrupt))
	}
	return "NodePool " + wording.Enumerate(pools), notes
}

// podWithNodeRepair names a Karpenter pod that has the feature gate NodeRepair on, or returns "".
func podWithNodeRepair(o inventory.Objects) string {
	enablesRepair := func(text string) bool { return strings.Contains(text, "NodeRepair=true") }
	isRepairGate := func(variable corev1.EnvVar) bool {
		return variable.Name == "FEATURE_GATES" && enablesRepair(variable.Value)
	}
	for pod := range o.AllPods {
		for _, container := range pod.Spec.Containers {
			if slices.ContainsFunc(container.Env, isRepairGate) || slices.ContainsFunc(container.Args, enablesRepair) {
				return inventory.NameOf(pod)
			}
		}
	}
	return ""
}

func nodeLimitNotes(s observed.Snapshot, nodes []string) []string {
	if s.NodeLimitsErr != nil {
		return []string{fmt.Sprintf("Decant cannot tell whether expireAfter or terminationGracePeriod lets Karpenter remove nodes "+
			"in spite of %s: %v.", DoNotDisrupt, s.NodeLimitsErr)}
	}
	var notes []string
	expiring := lists.Filter(nodes, func(name string) bool { return !s.NodeLimits[name].Expires.IsZero() })
	withGracePeriod := lists.Filter(nodes, func(name string) bool { return s.NodeLimits[name].GracePeriod > 0 })
	if len(expiring) > 0 {
		firstToExpire := slices.MinFunc(expiring, func(a, b string) int { return s.NodeLimits[a].Expires.Compare(s.NodeLimits[b].Expires) })
		notes = append(notes, fmt.Sprintf("Karpenter's expireAfter is set for %s, and no annotation prevents expiry. "+
			"The first to expire is %s, at %s. The upgrade must have finished with that node by then.",
			wording.Enumerate(expiring), firstToExpire, s.NodeLimits[firstToExpire].Expires.UTC().Format(time.RFC3339)))
	}
	if len(withGracePeriod) > 0 {
		notes = append(notes, fmt.Sprintf("Karpenter's terminationGracePeriod is set for %s. Once such a node expires or is deleted, "+
			"its pods are killed at the end of that period, even if they still have data.", wording.Enumerate(withGracePeriod)))
	}
	return notes
}
