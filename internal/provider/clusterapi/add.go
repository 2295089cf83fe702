package clusterapi

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// replaceFailedAfter is the age at which a permanently failed Machine is deleted so that Cluster API creates
// another. It spaces out the attempts if every Machine fails.
const replaceFailedAfter = time.Minute

// Add raises a MachineDeployment's replicas by one, once for each idempotency key. It returns the node's name only
// after the node has joined.
func (p *Provider) Add(ctx context.Context, key string, like model.Machine) (node string, err error) {
	err = p.retryWhileWaiting(ctx, func() (err error) {
		node, err = p.advanceScaleUp(ctx, key, like)
		return err
	})
	return node, refuseIfDenied(err)
}

func (p *Provider) advanceScaleUp(ctx context.Context, key string, like model.Machine) (string, error) {
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return "", err
	}
	// Search every MachineDeployment, because addTo may have changed since the first call with this key.
	for _, d := range deployments {
		records, err := d.scaleUps()
		if err != nil {
			return "", err
		}
		if records.forKey(key) != nil {
			return p.checkScaleUp(ctx, d, records, key)
		}
	}
	toGrow, err := p.settings.deploymentToGrow(like, deployments)
	if err != nil {
		return "", err
	}
	return "", p.startScaleUp(ctx, toGrow, key)
}

// deploymentToGrow chooses the MachineDeployment in addTo for a node's zone. If no failure domain matches the zone, it
// chooses a MachineDeployment that has no failure domain.
func (s Settings) deploymentToGrow(like model.Machine, deployments []deployment) (deployment, error) {
	var inZone, anywhere []deployment
	for _, name := range slices.Compact(slices.Sorted(slices.Values(s.AddTo))) {
		d := firstOrNil(deployments, func(d deployment) bool { return d.Name == name })
		if d == nil {
			return deployment{}, s.missingDeploymentError(name)
		}
		switch domain := d.Spec.Template.Spec.FailureDomain; {
		case domain == "":
			anywhere = append(anywhere, *d)
		// On Azure, the failure domain 1 is a zone such as eastus-1.
		case like.Zone == "" || like.Zone == domain || strings.HasSuffix(like.Zone, "-"+domain):
			inZone = append(inZone, *d)
		}
	}
	if len(inZone) == 0 {
		inZone = anywhere
	}
	if len(inZone) != 1 {
		return deployment{}, provider.Refusef("%d of the MachineDeployments in addTo match the zone %q of node %s, but exactly one must match",
			len(inZone), like.Zone, like.Node)
	}
	return inZone[0], nil
}

func (s Settings) missingDeploymentError(name string) error {
	return provider.Refusef("Cluster %s/%s has no MachineDeployment %s, which addTo names", s.Namespace, s.Cluster, name)
}

func (p *Provider) startScaleUp(ctx context.Context, d deployment, key string) error {
	if err := p.requireScalable(ctx, d); err != nil {
		return err
	}
	existing, err := list[machine](ctx, p.management, machines, d.Name)
	if err != nil {
		return err
	}
	// After a scale-down, one more replica would only cover the Machine that waits at the hook, and no new Machine
	// would start. Decant would then wait for a new Machine, and never release the hook.
	if waiting := firstOrNil(existing, machine.isAtPreDrainHook); waiting != nil && len(existing) > d.Spec.Replicas && !d.isRollingOut(existing) {
		return provider.Refusef("MachineDeployment %s was scaled down and still counts Machine %s, which waits at the pre-drain hook, "+
			"so one more replica would start no machine; raise its replicas or add a node yourself", d.Name, waiting.Name)
	}
	records, err := d.scaleUps()
	if err != nil {
		return err
	}
	records.assignMachines(existing)
	records = append(records, newScaleUp(key, existing))
	_, err = p.management.patch(ctx, objectPatch{machineDeployments, d.ObjectMeta, records.asAnnotation(), new(d.Spec.Replicas + 1)})
	return err
}

func (p *Provider) requireScalable(ctx context.Context, d deployment) error {
	capiCluster, err := p.management.readCluster(ctx)
	if err != nil {
		return err
	}
	return capiCluster.requireScalable(d)
}

func (c cluster) requireScalable(d deployment) error {
	if why := c.whyNotScalable(d); why != "" {
		return provider.Refusef("MachineDeployment %s cannot be scaled: %s", d.Name, why)
	}
	return nil
}

// checkScaleUp returns the node of a scale-up that has started, or "" if the node has not joined yet. It returns a
// Refusal if the new Machine is failing.
func (p *Provider) checkScaleUp(ctx context.Context, d deployment, records scaleUps, key string) (string, error) {
	if node := records.forKey(key).Node; node != "" {
		return node, nil
	}
	existing, err := list[machine](ctx, p.management, machines, d.Name)
	if err != nil {
		return "", err
	}
	if records.assignMachines(existing) {
		if _, err := p.management.patch(ctx, objectPatch{machineDeployments, d.ObjectMeta, records.asAnnotation(), nil}); err != nil {
			return "", err
		}
	}
	newMachine := firstOrNil(existing, func(m machine) bool { return m.Name == records.forKey(key).Machine })
	if newMachine == nil || newMachine.nodeName() != "" {
		return records.forKey(key).Node, nil
	}
	message, terminal := newMachine.failure()
	if message == "" {
		return "", nil
	}
	if terminal && !newMachine.isDeleting() && time.Since(newMachine.CreationTimestamp.Time) > replaceFailedAfter {
		if err := p.management.deleteMachine(ctx, *newMachine); err != nil {
			return "", err
		}
	}
	return "", provider.Refusef("a new Machine of MachineDeployment %s fails: %.*s", d.Name, provider.MaxQuoteLength, message)
}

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
