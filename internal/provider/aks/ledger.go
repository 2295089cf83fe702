package aks

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/provider"
)

// A count says nothing of who raised it, so each order is recorded by the PUT that places it. The records are tags,
// which AKS copies only to the pool's Azure resources: labels and taints would reach the Nodes.

const (
	tagPrefix = "decant-order-"
	// mostRecords leaves room for AKS's tags and the user's among the 50 of a scale set.
	mostRecords = 16

	firstRetry   = 2 * time.Second
	longestRetry = 2 * time.Minute
)

// record is one order. Only the latest is open: the PUT of the next writes its machine down.
type record struct {
	Run string    `json:"run"`
	At  time.Time `json:"at"`
	// After is when the pool's youngest VM had been created, by Azure's clock. The next one is this order's.
	// Instance ids would not do: they come in no order, and are used again.
	After time.Time `json:"after,omitzero"`
	// Failures counts the attempts before this one, and Cause is Azure's code for the last of them.
	Failures int    `json:"failures,omitempty"`
	Cause    string `json:"cause,omitempty"`
	// Node is empty while the record is open.
	Node string `json:"node,omitempty"`
}

// ledger is a pool's records, by tag.
type ledger map[string]record

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

func tagOf(key string) string { return tagPrefix + digest(key) }

func ledgerOf(p pool) (ledger, error) {
	l := ledger{}
	for tag, value := range p.Tags {
		if strings.HasPrefix(tag, tagPrefix) {
			var r record
			if json.Unmarshal([]byte(value), &r) != nil || r.At.IsZero() {
				return nil, provider.Refusef("the tag %s of node pool %s is not as Decant wrote it: restore it, or delete it if no upgrade runs", tag, p.Name)
			}
			l[tag] = r
		}
	}
	return l, nil
}

// tags are the pool's own with the latest records. They are never nil, which AKS would take for no change.
func (l ledger) tags(p pool) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, p.Tags)
	maps.DeleteFunc(tags, func(tag, _ string) bool { return strings.HasPrefix(tag, tagPrefix) })
	latest := slices.SortedFunc(maps.Keys(l), func(a, b string) int { return l[b].At.Compare(l[a].At) })
	for _, tag := range latest[:min(len(latest), mostRecords)] {
		value, _ := json.Marshal(l[tag]) // it has only plain fields
		tags[tag] = string(value)
	}
	return tags
}

// open gives the tag of the open record, or "".
func (l ledger) open() string {
	for tag, r := range l {
		if r.Node == "" {
			return tag
		}
	}
	return ""
}

// waits reports whether nothing can be ordered yet, with a Refusal if that is because of a failure.
func (l ledger) waits(p pool, now time.Time) (bool, error) {
	open, exists := l[l.open()]
	switch {
	case p.busy():
		return true, open.refusal(p)
	case exists && p.ProvisioningState == failed && now.Sub(open.At) < min(firstRetry<<min(open.Failures, 10), longestRetry):
		return true, record{Cause: causeOf(p)}.refusal(p)
	}
	return false, nil
}

func causeOf(p pool) string {
	return fmt.Sprintf("%.60s", cmp.Or(p.Status.ProvisioningError.Code, "no reason given"))
}

// step is what a look at an idle pool comes to. It may have both a write and an error, when a failed order is placed again.
type step struct {
	node string
	// ledger is nil if nothing is to be written.
	ledger ledger
	count  int
	err    error
}

// next decides about one key. It never lowers the count, since AKS would then choose a node and drain it.
func (l ledger) next(key string, p pool, vms []vm, now time.Time) step {
	l = maps.Clone(l)
	order, tag := record{Run: digest(provider.RunOf(key)), At: now.UTC().Truncate(time.Millisecond)}, l.open()
	open, unfilled := l[tag], false
	if tag != "" {
		// A failed allocation can leave a VM that never ran, which the next attempt replaces.
		vms = slices.DeleteFunc(slices.Clone(vms), func(v vm) bool {
			return p.ProvisioningState != succeeded && (v.provisioningState == failed || v.provisioningState == creating) && v.created.After(open.After)
		})
		node := firstAfter(open.After, vms)
		if node != "" && tag == tagOf(key) {
			return step{node: node}
		}
		// An order with no machine gives way to this one. Its key places it again, if anybody still wants it.
		if unfilled = node == ""; unfilled {
			delete(l, tag)
		} else {
			l[tag] = record{Run: open.Run, At: open.At, Node: node}
		}
	}
	switch {
	case p.ProvisioningState == failed && unfilled:
		order.Failures, order.Cause = open.Failures+1, causeOf(p)
	case p.ProvisioningState != succeeded:
		return step{err: unsound(p)}
	}
	for _, v := range vms {
		if v.created.After(order.After) {
			order.After = v.created
		}
	}
	// The order of the records must not hang on the workers' clocks.
	for _, r := range l {
		if !order.At.After(r.At) {
			order.At = r.At.Add(time.Millisecond)
		}
	}
	l[tagOf(key)] = order
	return step{ledger: l, count: max(p.Count, len(vms)+1), err: order.refusal(p)}
}

func firstAfter(after time.Time, vms []vm) string {
	later := slices.DeleteFunc(slices.Clone(vms), func(v vm) bool { return !v.created.After(after) })
	if len(later) == 0 {
		return ""
	}
	return slices.MinFunc(later, func(a, b vm) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.node, b.node)) }).node
}

// refusal stands during a further attempt too, so that the upgrade does not flicker between blocked and running.
func (r record) refusal(p pool) error {
	if r.Cause == "" {
		return nil
	}
	return provider.Refusef("node pool %s could not get another machine (%s), and Decant keeps trying; the cluster's activity log says more", p.Name, r.Cause)
}

func unsound(p pool) error {
	return provider.Refusef("node pool %s is in the state %s, and a change would resume whatever was left undone, which may drain its nodes: mend that first", p.Name, p.ProvisioningState)
}
