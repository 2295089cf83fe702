package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file decides which nodes a request covers, and whether one upgrade can take them all.

const (
	// maxNodesPerUpgrade is the largest number of nodes that Kubernetes supports in one cluster.
	maxNodesPerUpgrade = 5000
	// maxMemberNodes limits the nodes with members, and maxExternalNodes limits the nodes under the provider external.
	// Each such node's workflow sends many status signals to the top workflow, and Temporal accepts at most 10,000
	// signals for a workflow.
	maxMemberNodes   = 250
	maxExternalNodes = 2000
	// maxPlanBytes is a little below Temporal's payload limit of 2 MiB, because a dry run returns the plan inside a
	// status, which needs room too.
	maxPlanBytes = 1900 << 10
)

// ResolveNodes returns the names of the nodes that a request lists or selects, or an InputError.
func ResolveNodes(objects inventory.Objects, request upgrade.Request) ([]string, error) {
	names, err := matchNodes(objects, request)
	if len(names) > maxNodesPerUpgrade {
		return nil, upgrade.BadInput("the request covers %d nodes, and one upgrade takes at most %d", len(names), maxNodesPerUpgrade)
	}
	return names, err
}

func matchNodes(objects inventory.Objects, request upgrade.Request) ([]string, error) {
	if len(request.Nodes) > 0 {
		unknown := lists.Filter(request.Nodes, func(name string) bool { return objects.Node(name) == nil })
		if len(unknown) > 0 {
			return nil, upgrade.BadInput("unknown node %s: this Kubernetes cluster has no node of that name", wording.Enumerate(unknown))
		}
		return request.Nodes, nil
	}
	selector, err := labels.Parse(request.Selector)
	if err != nil {
		return nil, upgrade.BadInput("selector %q: %v", request.Selector, err)
	}
	names := objects.NodeNamesWhere(func(node *corev1.Node) bool { return selector.Matches(labels.Set(node.Labels)) })
	if len(names) == 0 {
		return nil, upgrade.BadInput("selector %q matches no node", request.Selector)
	}
	slices.Sort(names)
	return names, nil
}

// Fingerprint hashes the UIDs of the nodes, so it changes if a node is replaced by another of the same name.
func Fingerprint(objects inventory.Objects, nodes []string) string {
	uids := lists.Map(nodes, func(name string) string { return string(objects.Node(name).UID) })
	slices.Sort(uids)
	sum := sha256.Sum256([]byte(strings.Join(uids, " ")))
	return hex.EncodeToString(sum[:8])
}

const fingerprintSeparator = "/"

// SplitFingerprint splits a plan's fingerprint into its two parts: the hash that Fingerprint returned, and the name of
// the plan's first node with a member. That name is empty if no node has a member.
func SplitFingerprint(fingerprint string) (nodes, firstNode string) {
	nodes, firstNode, _ = strings.Cut(fingerprint, fingerprintSeparator)
	return nodes, firstNode
}

// CheckDecision returns an error if the decision's nodes do not match the request's PlanFingerprint, or if the decision
// is too large for Temporal.
func CheckDecision(request upgrade.Request, decision model.Decision) error {
	nodes := len(decision.Plan.Nodes)
	memberNodes := nodes - len(decision.WithoutBrokers)
	approvedHash, _ := SplitFingerprint(request.PlanFingerprint)
	switch plannedHash, _ := SplitFingerprint(decision.Plan.Fingerprint); {
	case request.PlanFingerprint != "" && approvedHash != plannedHash:
		return upgrade.BadInput("these are not the nodes that the plan was made for: they have changed, or the worker uses another Kubernetes cluster")
	case memberNodes > maxMemberNodes:
		return upgrade.BadInput("the request covers %d nodes with brokers or voters, and one upgrade takes at most %d", memberNodes, maxMemberNodes)
	case nodes > maxExternalNodes && request.Provider == upgrade.ProviderExternal:
		return upgrade.BadInput("the request covers %d nodes, and one upgrade with the provider external takes at most %d", nodes, maxExternalNodes)
	}
	// A plan that is too large is rejected. Its list of the data that will be lost is never shortened to fit, because
	// Decant may destroy only the data that the plan names.
	encoded, err := json.Marshal(decision)
	if len(encoded) > maxPlanBytes {
		return upgrade.BadInput("the plan for these %d nodes and all their volumes takes %s, but Temporal stores at most %s; upgrade fewer nodes at a time",
			nodes, upgrade.Bytes(len(encoded)), upgrade.Bytes(maxPlanBytes))
	}
	return err
}
