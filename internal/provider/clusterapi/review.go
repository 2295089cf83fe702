package clusterapi

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Review checks that the affected MachineDeployments can be scaled. It makes three requests, however many machines
// there are.
func (p *Provider) Review(ctx context.Context, target []model.Machine) ([]string, error) {
	return p.review(ctx, func(deployments []deployment, all []machine) ([]string, error) {
		return p.affectedDeployments(target, deployments, all)
	})
}

// review checks the MachineDeployments whose names pick returns.
func (p *Provider) review(ctx context.Context, pick func([]deployment, []machine) ([]string, error)) ([]string, error) {
	owner, err := p.management.cluster(ctx)
	if apierrors.IsNotFound(err) {
		return nil, provider.Refusef("%v; check the provider's cluster, namespace, version and kubeconfig", err)
	}
	if err != nil {
		return nil, refuseIfDenied(err)
	}
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return nil, refuseIfDenied(err)
	}
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return nil, refuseIfDenied(err)
	}
	affected, err := pick(deployments, all)
	if err != nil {
		return nil, err
	}
	var notes []string
	for _, d := range deployments {
		if slices.Contains(affected, d.Name) {
			if err := owner.requireScalable(d); err != nil {
				return notes, err
			}
			notes = append(notes, p.settings.notesOn(d, d.ownMachines(all))...)
		}
	}
	return notes, nil
}

// affectedDeployments returns the names of the MachineDeployments that would shrink or grow.
func (p *Provider) affectedDeployments(target []model.Machine, deployments []deployment, all []machine) (names []string, err error) {
	for _, target := range target {
		m := find(all, func(m machine) bool { return m.matches(target) })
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

func (s Settings) notesOn(d deployment, own []machine) (notes []string) {
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, fmt.Sprintf("MachineDeployment %s %s.", d.Name, text))
		}
	}
	_, autoscaled := d.Annotations[autoscalerAnnotation]
	note(autoscaled, "is also scaled by the cluster autoscaler; Decant ignores the autoscaler's minimum and maximum size")
	note(d.isRollingOut(own), "is in a rolling update, so Cluster API deletes its Machines by itself")
	withTemplate := append(slices.DeleteFunc(slices.Clone(own), machine.isDeleting), d.Spec.Template)
	note(s.Hook && slices.ContainsFunc(withTemplate, func(m machine) bool { return !m.hasPreDrainHook() }),
		"lacks the annotation "+preDrainHook+" on its template or a Machine, so a deletion there would not wait for Decant")
	note(!s.Hook && slices.ContainsFunc(withTemplate, machine.hasPreDrainHook),
		"has Decant's pre-drain hook, which blocks every removal unless a provider has hook: true")
	return notes
}
