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

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
)

// A node pool's count does not show who raised it, so the PUT that raises the count also writes a record of the
// scale-up. The records are stored in the node pool's tags, which AKS copies only to the pool's Azure resources. Labels
// and taints are unsuitable, because AKS copies them to the Nodes.

const (
	recordTagPrefix = "decant-order-"
	// maxRecords limits the records on one node pool. It leaves room for AKS's and the user's tags, because a scale set
	// can have only 50 tags.
	maxRecords = 16

	initialRetryDelay = 2 * time.Second
	maxRetryDelay     = 2 * time.Minute
)

// scaleUp is the record of one increase of a node pool's count. A record is called open while its Node is empty. Only
// the latest record can be open, because the PUT of the next scale-up fills in or deletes the open record.
type scaleUp struct {
	RunDigest string    `json:"run"`
	StartedAt time.Time `json:"at"`
	// NewestVMCreatedAt is the creation time, by Azure's clock, of the pool's newest VM when the scale-up began. The
	// first VM that is created later belongs to this scale-up. Instance ids cannot identify that VM, because they are
	// unordered and are reused.
	NewestVMCreatedAt time.Time `json:"after,omitzero"`
	// Failures counts the earlier attempts that failed, and Cause is Azure's error code for the last of them.
	Failures int    `json:"failures,omitempty"`
	Cause    string `json:"cause,omitempty"`
	// Node is empty while the record is open.
	Node string `json:"node,omitempty"`
}

// scaleUps has a pool's records, by tag name.
type scaleUps map[string]scaleUp

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

func recordTagFor(key string) string { return recordTagPrefix + digest(key) }

func scaleUpsOf(p pool) (scaleUps, error) {
	records := scaleUps{}
	for tag, value := range p.Tags {
		if strings.HasPrefix(tag, recordTagPrefix) {
			var r scaleUp
			if json.Unmarshal([]byte(value), &r) != nil || r.StartedAt.IsZero() {
				return nil, provider.Refusef("the tag %s of node pool %s is not as Decant wrote it: restore the tag, or delete it if no upgrade is running",
					tag, p.Name)
			}
			records[tag] = r
		}
	}
	return records, nil
}

// mergeIntoTags returns the pool's tags, with Decant's tags replaced by these records. It keeps only the newest
// maxRecords records. The result is never nil, because AKS treats nil as "no change".
func (records scaleUps) mergeIntoTags(p pool) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, p.Tags)
	maps.DeleteFunc(tags, func(tag, _ string) bool { return strings.HasPrefix(tag, recordTagPrefix) })
	newestFirst := slices.SortedFunc(maps.Keys(records), func(a, b string) int { return records[b].StartedAt.Compare(records[a].StartedAt) })
	for _, tag := range newestFirst[:min(len(newestFirst), maxRecords)] {
		value, _ := json.Marshal(records[tag]) // A scaleUp always encodes.
		tags[tag] = string(value)
	}
	return tags
}

// openRecordTag returns the tag name of the open record, or "" if there is none.
func (records scaleUps) openRecordTag() string {
	for tag, r := range records {
		if r.Node == "" {
			return tag
		}
	}
	return ""
}

// mustWait reports whether Add must wait because the pool is busy, or because the retry of a failed scale-up is not due
// yet. If the wait follows a failed attempt, mustWait also returns a Refusal that describes the failure.
func (records scaleUps) mustWait(p pool, now time.Time) (bool, error) {
	open, exists := records[records.openRecordTag()]
	switch {
	case p.isBusy():
		return true, open.refusalIfFailed(p)
	case exists && p.ProvisioningState == failed && now.Sub(open.StartedAt) < min(initialRetryDelay<<min(open.Failures, 10), maxRetryDelay):
		return true, scaleUp{Cause: failureCode(p)}.refusalIfFailed(p)
	}
	return false, nil
}

func failureCode(p pool) string {
	return fmt.Sprintf("%.60s", cmp.Or(p.Status.ProvisioningError.Code, "no reason given"))
}

// addStep is what Add does next when no operation is running on the pool. If records is set, Add writes records and
// count to the pool. Add then returns node and err. A step that retries a failed scale-up has both records and err.
type addStep struct {
	node string
	// records is nil if the pool needs no write.
	records scaleUps
	count   int
	err     error
}

// nextStep decides what Add does next for one idempotency key. It never lowers the count, because AKS would then choose
// a node and drain it.
func (records scaleUps) nextStep(key string, p pool, vms []vm, now time.Time) addStep {
	records = maps.Clone(records)
	current := scaleUp{RunDigest: digest(provider.RunOf(key)), StartedAt: now.UTC().Truncate(time.Millisecond)}
	openTag := records.openRecordTag()
	open, openGotNoMachine := records[openTag], false
	if openTag != "" {
		// Ignore a VM that a failed allocation left behind. It never ran, and the next attempt replaces it.
		vms = slices.DeleteFunc(slices.Clone(vms), func(v vm) bool {
			return p.ProvisioningState != succeeded && (v.provisioningState == failed || v.provisioningState == creating) &&
				v.created.After(open.NewestVMCreatedAt)
		})
		node := firstNodeCreatedAfter(open.NewestVMCreatedAt, vms)
		if node != "" && openTag == recordTagFor(key) {
			return addStep{node: node}
		}
		// If the open scale-up got no machine, delete its record, because the current scale-up takes its place. If the
		// deleted record's machine is still needed, Decant will call Add with that record's key again.
		openGotNoMachine = node == ""
		if openGotNoMachine {
			delete(records, openTag)
		} else {
			records[openTag] = scaleUp{RunDigest: open.RunDigest, StartedAt: open.StartedAt, Node: node}
		}
	}
	switch {
	case p.ProvisioningState == failed && openGotNoMachine:
		current.Failures, current.Cause = open.Failures+1, failureCode(p)
	case p.ProvisioningState != succeeded:
		return addStep{err: unfinishedOperationError(p)}
	}
	for _, v := range vms {
		if v.created.After(current.NewestVMCreatedAt) {
			current.NewestVMCreatedAt = v.created
		}
	}
	// Make the current record the newest, even if the workers' clocks disagree.
	for _, r := range records {
		if !current.StartedAt.After(r.StartedAt) {
			current.StartedAt = r.StartedAt.Add(time.Millisecond)
		}
	}
	records[recordTagFor(key)] = current
	return addStep{records: records, count: max(p.Count, len(vms)+1), err: current.refusalIfFailed(p)}
}

func firstNodeCreatedAfter(after time.Time, vms []vm) string {
	later := lists.Filter(vms, func(v vm) bool { return v.created.After(after) })
	if len(later) == 0 {
		return ""
	}
	return slices.MinFunc(later, func(a, b vm) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.node, b.node)) }).node
}

// refusalIfFailed returns a Refusal if an earlier attempt of the scale-up failed. It does so even while a retry is
// running, so that the upgrade's status does not alternate between blocked and running.
func (r scaleUp) refusalIfFailed(p pool) error {
	if r.Cause == "" {
		return nil
	}
	return provider.Refusef("node pool %s could not get another machine (%s), and Decant keeps trying; "+
		"see the cluster's activity log in Azure for details", p.Name, r.Cause)
}

func unfinishedOperationError(p pool) error {
	return provider.Refusef("node pool %s is in the state %s, and changing it would resume its unfinished operation, which may drain its nodes: "+
		"finish or fix that operation in AKS first", p.Name, p.ProvisioningState)
}
