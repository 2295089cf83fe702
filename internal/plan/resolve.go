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

// maxNodes is the most that Kubernetes supports in one cluster.
const maxNodes = 5000

// Resolve returns the nodes that a request means, or an InputError.
func Resolve(o inventory.Objects, request upgrade.Request) ([]string, error) {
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
