package clusterapi

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Review makes three requests, however many the machines.
func (p *Provider) Review(ctx context.Context, pinned []model.Machine) ([]string, error) {
	return p.review(ctx, func(deployments []deployment, all []machine) ([]string, error) {
		return p.concerned(pinned, deployments, all)
	})
}

// review judges the MachineDeployments that pick names.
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
	concerned, err := pick(deployments, all)
	if err != nil {
		return nil, err
	}
	var notes []string
	for _, d := range deployments {
		if slices.Contains(concerned, d.Name) {
			if err := owner.requireScalable(d); err != nil {
				return notes, err
			}
			notes = append(notes, p.settings.notesOn(d, d.own(all))...)
		}
	}
	return notes, nil
}

// concerned names the MachineDeployments that would shrink or grow.
func (p *Provider) concerned(pinned []model.Machine, deployments []deployment, all []machine) (names []string, err error) {
	for _, target := range pinned {
		m := find(all, func(m machine) bool { return m.is(target) })
		if m == nil {
			return nil, provider.Refusef("%s", p.stranger(target))
		}
		if err := m.requireDeployment(); err != nil {
			return nil, err
		}
		source, err := p.settings.sourceFor(target, deployments)
		if err != nil {
			return nil, err
		}
		names = append(names, m.deploymentName(), source.Name)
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
	note(autoscaled, "is also scaled by the cluster autoscaler; Decant does not keep to its least and greatest size")
	note(d.rolling(own), "is in a rolling update, so Cluster API deletes its Machines of its own accord")
	withTemplate := append(slices.DeleteFunc(slices.Clone(own), machine.deleting), d.Spec.Template)
	note(s.Hook && slices.ContainsFunc(withTemplate, func(m machine) bool { return !m.bearsHook() }),
		"lacks the annotation "+preDrainHook+" on its template or a Machine, so a deletion there would not wait for Decant")
	note(!s.Hook && slices.ContainsFunc(withTemplate, machine.bearsHook),
		"bears Decant's pre-drain hook, which holds up every removal unless a provider has hook: true")
	return notes
}
