package clusterapi

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// Review checks that Decant can scale each MachineDeployment that the upgrade would shrink or grow. It makes three
// requests, however many machines there are.
func (p *Provider) Review(ctx context.Context, targets []model.Machine) ([]string, error) {
	return p.reviewDeployments(ctx, func(deployments []deployment, all []machine) ([]string, error) {
		return p.affectedDeployments(targets, deployments, all)
	})
}

// reviewDeployments checks that the MachineDeployments that selectAffected names can be scaled, and returns the notes
// on them.
func (p *Provider) reviewDeployments(ctx context.Context, selectAffected func([]deployment, []machine) ([]string, error)) ([]string, error) {
	capiCluster, err := p.management.readCluster(ctx)
	if apierrors.IsNotFound(err) {
		return nil, provider.Refusef("%v; check the provider's cluster, namespace, version and kubeconfig", err)
	}
	if err != nil {
		return nil, forbiddenAsRefusal(err)
	}
	deployments, err := list[deployment](ctx, p.management, deploymentResource, "")
	if err != nil {
		return nil, forbiddenAsRefusal(err)
	}
	all, err := list[machine](ctx, p.management, machineResource, "")
	if err != nil {
		return nil, forbiddenAsRefusal(err)
	}
	affected, err := selectAffected(deployments, all)
	if err != nil {
		return nil, err
	}
	var notes []string
	for _, d := range deployments {
		if slices.Contains(affected, d.Name) {
			if err := capiCluster.requireScalable(d); err != nil {
				return notes, err
			}
			notes = append(notes, p.settings.notesOn(d, d.ownMachines(all))...)
		}
	}
	return notes, nil
}

// affectedDeployments returns the names of the MachineDeployments that would shrink or grow.
func (p *Provider) affectedDeployments(targets []model.Machine, deployments []deployment, all []machine) (names []string, err error) {
	for _, target := range targets {
		m := firstOrNil(all, func(m machine) bool { return m.matches(target) })
		if m == nil {
			return nil, provider.Refusef("%s", p.noMachineMessage(target))
		}
		if err := m.requireDeployment(); err != nil {
			return nil, err
		}
		toGrow, err := p.settings.deploymentToGrow(target, deployments)
		if err != nil {
			return nil, err
		}
		names = append(names, m.deploymentName(), toGrow.Name)
	}
	return names, nil
}

// notesOn warns if the autoscaler or a rolling update also acts on a MachineDeployment. It also warns if Decant's
// pre-drain hook is missing although the setting hook is true, or is present although that setting is false.
func (s Settings) notesOn(d deployment, ownMachines []machine) (notes provider.Notes) {
	_, autoscaled := d.Annotations[autoscalerAnnotation]
	notes.AddIf(autoscaled,
		"MachineDeployment %s is also scaled by the cluster autoscaler; Decant ignores the autoscaler's minimum and maximum size.", d.Name)
	notes.AddIf(d.isRollingOut(ownMachines), "MachineDeployment %s is in a rolling update, so Cluster API deletes its Machines by itself.", d.Name)
	liveAndTemplate := append(slices.DeleteFunc(slices.Clone(ownMachines), machine.isDeleting), d.Spec.Template)
	notes.AddIf(s.Hook && !lists.All(liveAndTemplate, machine.hasPreDrainHook),
		"MachineDeployment %s lacks the annotation %s on its template or a Machine, so a deletion there would not wait for Decant.",
		d.Name, preDrainHook)
	notes.AddIf(!s.Hook && slices.ContainsFunc(liveAndTemplate, machine.hasPreDrainHook),
		"MachineDeployment %s has Decant's pre-drain hook, which blocks every removal unless a provider has hook: true.", d.Name)
	return notes
}

// Probe reviews the MachineDeployments that the setting addTo names.
func (p *Provider) Probe(ctx context.Context) (provider.ProbeResult, error) {
	notes, err := p.reviewDeployments(ctx, func(deployments []deployment, _ []machine) ([]string, error) {
		for _, name := range p.settings.AddTo {
			if firstOrNil(deployments, func(d deployment) bool { return d.Name == name }) == nil {
				return nil, p.settings.missingDeploymentError(name)
			}
		}
		return p.settings.AddTo, nil
	})
	return provider.ProbeResult{
		Checked: fmt.Sprintf("read Cluster %s/%s and its MachineDeployments %s",
			p.settings.Namespace, p.settings.Cluster, wording.Enumerate(p.settings.AddTo)),
		NotChecked: "scaling them, and deleting Machines", Warnings: notes,
	}, err
}
