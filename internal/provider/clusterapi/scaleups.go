package clusterapi

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/provider"
)

// scaleUpsAnnotation stores a MachineDeployment's scale-ups. Because the annotation is on the MachineDeployment, one
// conditional write both raises the replicas and records the idempotency key, and two keys cannot be assigned the same
// Machine.
const scaleUpsAnnotation = "decant/orders"

// scaleUp is the record of one increase of the replicas. A record is open until it names its node.
type scaleUp struct {
	Key string `json:"key"`
	// Since and Excluded identify the Machines that cannot belong to this scale-up: the Machines created before Since,
	// by the API server's clock, and the Machines that Excluded names. Timestamps have only seconds, so Excluded starts
	// with the existing Machines that were created at Since. A list of all existing Machines could be too large for an
	// annotation.
	Since    time.Time `json:"since,omitzero"`
	Excluded []string  `json:"besides,omitempty"` // Stored annotations use this name.
	Machine  string    `json:"machine,omitempty"`
	Node     string    `json:"node,omitempty"`
}

type scaleUps []scaleUp

func (d deployment) scaleUps() (records scaleUps, err error) {
	if text, ok := d.Annotations[scaleUpsAnnotation]; ok && json.Unmarshal([]byte(text), &records) != nil {
		return nil, fmt.Errorf("the annotation %s of MachineDeployment %s is not as Decant wrote it", scaleUpsAnnotation, d.Name)
	}
	return records, nil
}

func (records scaleUps) asAnnotation() annotationPatch {
	if len(records) == 0 {
		return annotationPatch{scaleUpsAnnotation: nil}
	}
	text, _ := json.Marshal(records) // Scale-ups always encode.
	return annotationPatch{scaleUpsAnnotation: string(text)}
}

func (records scaleUps) forKey(key string) *scaleUp {
	return firstOrNil(records, func(record scaleUp) bool { return record.Key == key })
}

func newScaleUp(key string, existing []machine) scaleUp {
	record := scaleUp{Key: key}
	for _, m := range existing {
		if created := m.CreationTimestamp.UTC(); created.After(record.Since) {
			record.Since, record.Excluded = created, []string{m.Name}
		} else if created.Equal(record.Since) {
			record.Excluded = append(record.Excluded, m.Name)
		}
	}
	return record
}

func (r scaleUp) startedBefore(m machine) bool {
	return !m.CreationTimestamp.Time.Before(r.Since) && !slices.Contains(r.Excluded, m.Name)
}

// assignMachines assigns a different new Machine to each open scale-up, and reports whether anything changed. If a
// scale-up's Machine is deleted before it joins, the scale-up gets the Machine that Cluster API creates instead.
func (records scaleUps) assignMachines(all []machine) (changed bool) {
	live := slices.DeleteFunc(slices.Clone(all), machine.isDeleting)
	// Assign the oldest Machines first, because a later scale-up can take only newer Machines.
	slices.SortStableFunc(live, func(a, b machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i, open := range records {
		if open.Node != "" {
			continue
		}
		assigned := firstOrNil(live, func(m machine) bool { return m.Name == open.Machine })
		if assigned == nil {
			assigned = firstOrNil(live, func(m machine) bool {
				return open.startedBefore(m) && !slices.ContainsFunc(records, func(other scaleUp) bool { return other.Machine == m.Name })
			})
		}
		switch {
		case assigned != nil && assigned.nodeName() != "":
			records[i], changed = scaleUp{Key: open.Key, Machine: assigned.Name, Node: assigned.nodeName()}, true
		case assigned != nil && assigned.Name != open.Machine:
			records[i].Machine, changed = assigned.Name, true
		}
	}
	return changed
}

// withoutRun returns the scale-ups of all other runs. It excludes the given run's Machines from the scale-ups that are
// still open, which could otherwise be assigned those Machines.
func (records scaleUps) withoutRun(run string) (kept scaleUps) {
	var taken []string
	for _, record := range records {
		if provider.RunOf(record.Key) != run {
			kept = append(kept, record)
		} else if record.Machine != "" {
			taken = append(taken, record.Machine)
		}
	}
	for i, open := range kept {
		if open.Node == "" {
			kept[i].Excluded = slices.Concat(open.Excluded, taken)
		}
	}
	return kept
}
