package clusterapi

import (
	"context"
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
		return provider.Refusef("MachineDeployment %s was scaled down and still counts Machine %s, which waits at the pre-drain hook, so one more replica would start no machine; raise its replicas or add a node yourself",
			d.Name, waiting.Name)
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
