package clusterapi

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

const (
	// replaceFailedAfter spaces the attempts to get a machine from an infrastructure provider that gives up on each.
	replaceFailedAfter = time.Minute
	mostMessage        = 500
)

// Add raises a MachineDeployment's replicas, once for the key. The Node's name is known only when it has joined.
func (p *Provider) Add(ctx context.Context, key string, like model.Machine) (node string, err error) {
	err = p.retrying(ctx, func() (err error) {
		node, err = p.add(ctx, key, like)
		return err
	})
	return node, refuseIfDenied(err)
}

func (p *Provider) add(ctx context.Context, key string, like model.Machine) (string, error) {
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return "", err
	}
	// All are searched, since the settings may have changed since the key was first sent.
	for _, d := range deployments {
		placed, err := d.orders()
		if err != nil {
			return "", err
		}
		if placed.of(key) != nil {
			return p.follow(ctx, d, placed, key)
		}
	}
	source, err := p.settings.sourceFor(like, deployments)
	if err != nil {
		return "", err
	}
	return "", p.place(ctx, source, key)
}

// sourceFor picks the MachineDeployment for a node's zone. One with no failure domain serves if none names that zone.
func (s Settings) sourceFor(like model.Machine, deployments []deployment) (deployment, error) {
	var inZone, anywhere []deployment
	for _, name := range slices.Compact(slices.Sorted(slices.Values(s.AddTo))) {
		d := find(deployments, func(d deployment) bool { return d.Name == name })
		if d == nil {
			return deployment{}, s.missingSource(name)
		}
		switch domain := d.Spec.Template.Spec.FailureDomain; {
		case domain == "":
			anywhere = append(anywhere, *d)
		case like.Zone == "" || like.Zone == domain || strings.HasSuffix(like.Zone, "-"+domain): // Azure's domain 1 is the zone eastus-1
			inZone = append(inZone, *d)
		}
	}
	if len(inZone) == 0 {
		inZone = anywhere
	}
	if len(inZone) != 1 {
		return deployment{}, provider.Refusef("%d of the MachineDeployments in addTo fit the zone %q of node %s, and exactly one must", len(inZone), like.Zone, like.Node)
	}
	return inZone[0], nil
}

func (s Settings) missingSource(name string) error {
	return provider.Refusef("Cluster %s/%s has no MachineDeployment %s, which addTo names", s.Namespace, s.Cluster, name)
}

func (p *Provider) place(ctx context.Context, d deployment, key string) error {
	if err := p.requireScalable(ctx, d); err != nil {
		return err
	}
	existing, err := list[machine](ctx, p.management, machines, d.Name)
	if err != nil {
		return err
	}
	// The raise would only make up for the held Machine, which in turn waits for the new one.
	if held := find(existing, machine.held); held != nil && len(existing) > d.Spec.Replicas && !d.rolling(existing) {
		return provider.Refusef("MachineDeployment %s was scaled down and still counts the held Machine %s, so one more replica would start no machine; raise its replicas or add a node yourself", d.Name, held.Name)
	}
	placed, err := d.orders()
	if err != nil {
		return err
	}
	placed.assign(existing)
	placed = append(placed, newOrder(key, existing))
	_, err = p.management.apply(ctx, change{machineDeployments, d.ObjectMeta, placed.mark(), new(d.Spec.Replicas + 1)})
	return err
}

func (p *Provider) requireScalable(ctx context.Context, d deployment) error {
	owner, err := p.management.cluster(ctx)
	if err != nil {
		return err
	}
	return owner.requireScalable(d)
}

func (c cluster) requireScalable(d deployment) error {
	if why := c.unscalable(d); why != "" {
		return provider.Refusef("MachineDeployment %s cannot be scaled: %s", d.Name, why)
	}
	return nil
}

// follow reports on an order that has been placed.
func (p *Provider) follow(ctx context.Context, d deployment, placed orders, key string) (string, error) {
	if node := placed.of(key).Node; node != "" {
		return node, nil
	}
	existing, err := list[machine](ctx, p.management, machines, d.Name)
	if err != nil {
		return "", err
	}
	if placed.assign(existing) {
		if _, err := p.management.apply(ctx, change{machineDeployments, d.ObjectMeta, placed.mark(), nil}); err != nil {
			return "", err
		}
	}
	own := find(existing, func(m machine) bool { return m.Name == placed.of(key).Machine })
	if own == nil || own.node() != "" {
		return placed.of(key).Node, nil
	}
	message, terminal := own.failure()
	if message == "" {
		return "", nil
	}
	if terminal && !own.deleting() && time.Since(own.CreationTimestamp.Time) > replaceFailedAfter {
		if err := p.management.deleteMachine(ctx, *own); err != nil {
			return "", err
		}
	}
	return "", provider.Refusef("a new Machine of MachineDeployment %s fails: %.*s", d.Name, mostMessage, message)
}
