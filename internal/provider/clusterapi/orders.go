package clusterapi

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/provider"
)

// ordersMark holds a MachineDeployment's orders. One conditional write thus raises the replicas and records why,
// and no two keys can claim one Machine.
const ordersMark = "decant/orders"

// order is one raise of the replicas.
type order struct {
	Key string `json:"key"`
	// The Machines that were there before it are those older than Since, by the API server's clock, and those
	// of that very second, which Besides names. A list of them all could outgrow an annotation.
	Since   time.Time `json:"since,omitzero"`
	Besides []string  `json:"besides,omitempty"`
	Machine string    `json:"machine,omitempty"`
	Node    string    `json:"node,omitempty"`
}

type orders []order

func (d deployment) orders() (placed orders, err error) {
	if text, ok := d.Annotations[ordersMark]; ok && json.Unmarshal([]byte(text), &placed) != nil {
		return nil, fmt.Errorf("the annotation %s of MachineDeployment %s is not as Decant wrote it", ordersMark, d.Name)
	}
	return placed, nil
}

func (o orders) mark() marks {
	if len(o) == 0 {
		return marks{ordersMark: nil}
	}
	text, _ := json.Marshal(o) // plain values always encode
	return marks{ordersMark: string(text)}
}

func (o orders) of(key string) *order {
	return find(o, func(order order) bool { return order.Key == key })
}

func newOrder(key string, existing []machine) order {
	placed := order{Key: key}
	for _, m := range existing {
		if created := m.CreationTimestamp.UTC(); created.After(placed.Since) {
			placed.Since, placed.Besides = created, []string{m.Name}
		} else if created.Equal(placed.Since) {
			placed.Besides = append(placed.Besides, m.Name)
		}
	}
	return placed
}

func (o order) precedes(m machine) bool {
	return !m.CreationTimestamp.Time.Before(o.Since) && !slices.Contains(o.Besides, m.Name)
}

// assign gives each open order a new Machine of its own, and reports whether anything changed.
// An order whose Machine is deleted before it joins gets the replacement.
func (o orders) assign(all []machine) (changed bool) {
	living := slices.DeleteFunc(slices.Clone(all), machine.deleting)
	// Oldest first, so that an early order leaves the later ones the Machines that they can take.
	slices.SortStableFunc(living, func(a, b machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i, open := range o {
		if open.Node != "" {
			continue
		}
		own := find(living, func(m machine) bool { return m.Name == open.Machine })
		if own == nil {
			own = find(living, func(m machine) bool {
				return open.precedes(m) && !slices.ContainsFunc(o, func(other order) bool { return other.Machine == m.Name })
			})
		}
		switch {
		case own != nil && own.node() != "":
			o[i], changed = order{Key: open.Key, Machine: own.Name, Node: own.node()}, true
		case own != nil && own.Name != open.Machine:
			o[i].Machine, changed = own.Name, true
		}
	}
	return changed
}

// without drops a run's orders. The open ones of other runs remember its Machines, so as not to take them for their own.
func (o orders) without(run string) (kept orders) {
	var taken []string
	for _, placed := range o {
		if provider.RunOf(placed.Key) != run {
			kept = append(kept, placed)
		} else if placed.Machine != "" {
			taken = append(taken, placed.Machine)
		}
	}
	for i, open := range kept {
		if open.Node == "" {
			kept[i].Besides = slices.Concat(open.Besides, taken)
		}
	}
	return kept
}
