package clusterapi

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/provider"
)

// scaleUpsAnnotation stores a MachineDeployment's scale-ups. One conditional write can thus raise the replicas and
// record the key, and two keys cannot be assigned the same Machine.
const scaleUpsAnnotation = "decant/orders"

// scaleUp is the record of one increase of the replicas. A record is open until it names its node.
type scaleUp struct {
	Key string `json:"key"`
	// Since and Excluded identify the Machines that cannot belong to this scale-up: those created before Since, by the
	// API server's clock, and those that Excluded names. Timestamps have only seconds, so Excluded starts with the
	// existing Machines that were created at Since. A list of all existing Machines could be too large for an
	// annotation.
	Since    time.Time `json:"since,omitzero"`
	Excluded []string  `json:"besides,omitempty"`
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

func (o scaleUps) asAnnotation() annotationPatch {
	if len(o) == 0 {
		return annotationPatch{scaleUpsAnnotation: nil}
	}
	text, _ := json.Marshal(o) // Scale-ups always encode.
	return annotationPatch{scaleUpsAnnotation: string(text)}
}

func (o scaleUps) forKey(key string) *scaleUp {
	return find(o, func(record scaleUp) bool { return record.Key == key })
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

func (o scaleUp) startedBefore(m machine) bool {
	return !m.CreationTimestamp.Time.Before(o.Since) && !slices.Contains(o.Excluded, m.Name)
}

// assignMachines assigns a different new Machine to each open scale-up, and reports whether anything changed. If a
// scale-up's Machine is deleted before it joins, the scale-up gets the replacement.
func (o scaleUps) assignMachines(all []machine) (changed bool) {
	live := slices.DeleteFunc(slices.Clone(all), machine.isDeleting)
	// Assign the oldest Machines first, because a later scale-up can take only newer Machines.
	slices.SortStableFunc(live, func(a, b machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i, open := range o {
		if open.Node != "" {
			continue
		}
		own := find(live, func(m machine) bool { return m.Name == open.Machine })
		if own == nil {
			own = find(live, func(m machine) bool {
				return open.startedBefore(m) && !slices.ContainsFunc(o, func(other scaleUp) bool { return other.Machine == m.Name })
			})
		}
		switch {
		case own != nil && own.node() != "":
			o[i], changed = scaleUp{Key: open.Key, Machine: own.Name, Node: own.node()}, true
		case own != nil && own.Name != open.Machine:
			o[i].Machine, changed = own.Name, true
		}
	}
	return changed
}

// withoutRun returns the scale-ups of all other runs. It adds the run's Machines to the exclusions of those that are
// open, so that they are not assigned these Machines.
func (o scaleUps) withoutRun(run string) (kept scaleUps) {
	var taken []string
	for _, record := range o {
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
