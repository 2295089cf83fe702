package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// maxNodesPerUpgrade is the largest number of nodes that Kubernetes supports in one cluster.
const maxNodesPerUpgrade = 5000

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
		unknown := slices.DeleteFunc(slices.Clone(request.Nodes), func(name string) bool { return objects.Node(name) != nil })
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
	for _, node := range objects.Nodes {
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

// Fingerprint hashes the UIDs of the nodes, so it changes if a node is replaced by another of the same name.
func Fingerprint(objects inventory.Objects, nodes []string) string {
	uids := make([]string, len(nodes))
	for i, name := range nodes {
		uids[i] = string(objects.Node(name).UID)
	}
	slices.Sort(uids)
	sum := sha256.Sum256([]byte(strings.Join(uids, " ")))
	return hex.EncodeToString(sum[:8])
}

const fingerprintSeparator = "/"

// SplitFingerprint splits a plan's fingerprint into the Fingerprint of its nodes and the name of the first node that
// has a member. That name is empty if no node has a member.
func SplitFingerprint(fingerprint string) (nodes, firstNode string) {
	nodes, firstNode, _ = strings.Cut(fingerprint, fingerprintSeparator)
	return nodes, firstNode
}
