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

// minAgeToDeleteFailedMachine is the age at which Decant deletes a permanently failed Machine, so that Cluster API
// creates another. The delay spaces out the attempts if every Machine fails.
const minAgeToDeleteFailedMachine = time.Minute

// Add raises a MachineDeployment's replicas by one, once for each idempotency key. It returns "" until the new node has
// joined Kubernetes, and then the node's name.
func (p *Provider) Add(ctx context.Context, key string, oldMachine model.Machine) (node string, err error) {
	err = p.retryTransientErrors(ctx, func() (err error) {
		node, err = p.startOrContinueScaleUp(ctx, key, oldMachine)
		return err
	})
	return node, forbiddenAsRefusal(err)
}

func (p *Provider) startOrContinueScaleUp(ctx context.Context, key string, oldMachine model.Machine) (string, error) {
	deployments, err := list[deployment](ctx, p.management, deploymentResource, "")
	if err != nil {
		return "", err
	}
	// Search every MachineDeployment, because the setting addTo may have changed since the first call with this key.
	for _, d := range deployments {
		records, err := d.scaleUps()
		if err != nil {
			return "", err
		}
		if records.forKey(key) != nil {
			return p.continueScaleUp(ctx, d, records, key)
		}
	}
	toGrow, err := p.settings.deploymentToGrow(oldMachine, deployments)
	if err != nil {
		return "", err
	}
	return "", p.startScaleUp(ctx, toGrow, key)
}

// deploymentToGrow chooses, among the MachineDeployments in the setting addTo, the one whose failure domain is the old
// machine's zone. If there is none, it chooses the one that has no failure domain.
func (s Settings) deploymentToGrow(oldMachine model.Machine, deployments []deployment) (deployment, error) {
	var inZone, withoutDomain []deployment
	for _, name := range slices.Compact(slices.Sorted(slices.Values(s.AddTo))) {
		d := firstOrNil(deployments, func(d deployment) bool { return d.Name == name })
		if d == nil {
			return deployment{}, s.missingDeploymentError(name)
		}
		switch domain := d.Spec.Template.Spec.FailureDomain; {
		case domain == "":
			withoutDomain = append(withoutDomain, *d)
		// On Azure, a failure domain such as "1" is the suffix of a zone such as "eastus-1".
		case oldMachine.Zone == "" || oldMachine.Zone == domain || strings.HasSuffix(oldMachine.Zone, "-"+domain):
			inZone = append(inZone, *d)
		}
	}
	if len(inZone) == 0 {
		inZone = withoutDomain
	}
	if len(inZone) != 1 {
		return deployment{}, provider.Refusef("%d of the MachineDeployments in addTo match the zone %q of node %s, but exactly one must match",
			len(inZone), oldMachine.Zone, oldMachine.Node)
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
	existing, err := list[machine](ctx, p.management, machineResource, d.Name)
	if err != nil {
		return err
	}
	// Refuse if somebody's scale-down has left a Machine waiting at the pre-drain hook. Cluster API still counts that
	// Machine, so one more replica would start no new Machine. Decant would wait for the new Machine forever, and never
	// release the hook.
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
	_, err = p.management.patch(ctx, objectPatch{deploymentResource, d.ObjectMeta, records.asAnnotation(), new(d.Spec.Replicas + 1)})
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

// continueScaleUp records which Machine belongs to a scale-up that has started. It returns the Machine's node name, or
// "" if the node has not joined yet. If the Machine is failing, continueScaleUp returns a Refusal, and deletes the
// Machine if the failure is permanent.
func (p *Provider) continueScaleUp(ctx context.Context, d deployment, records scaleUps, key string) (string, error) {
	if node := records.forKey(key).Node; node != "" {
		return node, nil
	}
	existing, err := list[machine](ctx, p.management, machineResource, d.Name)
	if err != nil {
		return "", err
	}
	if records.assignMachines(existing) {
		if _, err := p.management.patch(ctx, objectPatch{deploymentResource, d.ObjectMeta, records.asAnnotation(), nil}); err != nil {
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
	if terminal && !newMachine.isDeleting() && time.Since(newMachine.CreationTimestamp.Time) > minAgeToDeleteFailedMachine {
		if err := p.management.deleteMachine(ctx, *newMachine); err != nil {
			return "", err
		}
	}
	return "", provider.Refusef("a new Machine of MachineDeployment %s is failing to start: %.*s", d.Name, provider.MaxQuoteLength, message)
}

// scaleUpsAnnotation stores a MachineDeployment's scale-ups. The annotation is on the MachineDeployment itself, so that
// one conditional write can both raise the replicas and record the idempotency key. Conditional writes also keep two
// keys from being assigned the same Machine.
const scaleUpsAnnotation = "decant/orders"

// scaleUp is the record of one increase of the replicas. A record is called open while its Node is empty.
type scaleUp struct {
	Key string `json:"key"`
	// Since and Excluded identify the Machines that cannot belong to this scale-up: those created before Since, and
	// those that Excluded names. Since is the creation time of the newest Machine that existed when the scale-up began.
	// Excluded initially names the existing Machines with that creation time, because timestamps have only whole
	// seconds. Naming all existing Machines instead could make the annotation too large.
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

func (r scaleUp) couldHaveCreated(m machine) bool {
	return !m.CreationTimestamp.Time.Before(r.Since) && !slices.Contains(r.Excluded, m.Name)
}

// assignMachines assigns a different new Machine to each open scale-up, and reports whether anything changed. If a
// scale-up's Machine is deleted before it joins, the scale-up gets the Machine that Cluster API creates instead.
func (records scaleUps) assignMachines(all []machine) (changed bool) {
	live := slices.DeleteFunc(slices.Clone(all), machine.isDeleting)
	// Assign the oldest Machines first, because a later scale-up can take only newer Machines.
	slices.SortStableFunc(live, func(a, b machine) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i, record := range records {
		if record.Node != "" {
			continue
		}
		assigned := firstOrNil(live, func(m machine) bool { return m.Name == record.Machine })
		if assigned == nil {
			assigned = firstOrNil(live, func(m machine) bool {
				return record.couldHaveCreated(m) && !slices.ContainsFunc(records, func(other scaleUp) bool { return other.Machine == m.Name })
			})
		}
		switch {
		case assigned != nil && assigned.nodeName() != "":
			records[i], changed = scaleUp{Key: record.Key, Machine: assigned.Name, Node: assigned.nodeName()}, true
		case assigned != nil && assigned.Name != record.Machine:
			records[i].Machine, changed = assigned.Name, true
		}
	}
	return changed
}

// withoutRun returns the scale-ups of all runs except the given run. It adds the given run's Machines to Excluded in
// each open scale-up, because those Machines would otherwise look unassigned.
func (records scaleUps) withoutRun(runID string) (kept scaleUps) {
	var machinesOfRun []string
	for _, record := range records {
		if provider.RunOf(record.Key) != runID {
			kept = append(kept, record)
		} else if record.Machine != "" {
			machinesOfRun = append(machinesOfRun, record.Machine)
		}
	}
	for i, record := range kept {
		if record.Node == "" {
			kept[i].Excluded = slices.Concat(record.Excluded, machinesOfRun)
		}
	}
	return kept
}
