// Package karpenter is the provider that adds and removes machines through Karpenter's NodeClaims.
// Karpenter starts a machine only for a Pending pod, and Decant needs the machine before it creates the pod.
package karpenter

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// Provider is a provider.Provider, Reviewer, Restrainer and Prober. All that it must remember is on the NodeClaims.
type Provider struct {
	settings Settings
	api      dynamic.Interface
}

// New checks the settings. It makes no request.
func New(settings Settings, api dynamic.Interface) (*Provider, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &Provider{settings: settings, api: api}, nil
}

// Action is to replace.
func (*Provider) Action() model.MachineAction { return model.MachineReplace }

// Reboot is refused.
func (*Provider) Reboot(context.Context, string, model.Machine) error {
	return provider.Refusef("Karpenter cannot reboot a machine")
}

// Add creates the key's NodeClaim unless it exists. Karpenter deletes one for which the cloud has no capacity, so a later call tries again.
func (p *Provider) Add(ctx context.Context, key string, like model.Machine) (string, error) {
	name := fmt.Sprintf("decant-%.5x", sha256.Sum256([]byte(key)))
	claim, err := get[nodeClaim](ctx, p.api, nodeClaims, name)
	if apierrors.IsNotFound(err) {
		if err := p.recentFailure(ctx, name); err != nil {
			return "", err
		}
		return "", refuseIfDenied(p.create(ctx, name, provider.RunOf(key), like))
	}
	if err != nil {
		return "", refuseIfDenied(err)
	}
	if launched := meta.FindStatusCondition(claim.Status.Conditions, "Launched"); launched != nil && launched.Status != metav1.ConditionTrue && launched.Reason != "AwaitingReconciliation" {
		return "", provider.Refusef("Karpenter cannot launch NodeClaim %s: %s: %.500s", name, launched.Reason, launched.Message)
	}
	return claim.Status.NodeName, nil
}

// recentFailure quotes why Karpenter has just deleted a NodeClaim, which only an Event tells. While it does so, no other is created.
func (p *Provider) recentFailure(ctx context.Context, claim string) error {
	const retryAfter = time.Minute
	selector := fields.Set{"involvedObject.kind": "NodeClaim", "involvedObject.name": claim, "type": corev1.EventTypeWarning}
	list, err := p.api.Resource(events).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return refuseIfDenied(err)
	}
	for _, item := range list.Items {
		var event corev1.Event
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &event); err != nil {
			return err
		}
		if time.Since(event.LastTimestamp.Time) < retryAfter {
			return provider.Refusef("Karpenter could not launch NodeClaim %s: %s: %.500s", claim, event.Reason, event.Message)
		}
	}
	return nil
}

func (p *Provider) create(ctx context.Context, name, run string, like model.Machine) error {
	pool, err := p.poolFor(ctx, like)
	if err != nil {
		return err
	}
	if exhausted := pool.exhausted(); exhausted != "" {
		return provider.Refusef("NodePool %s has reached its limit of %s", pool.Name, exhausted)
	}
	claim, err := p.settings.claimLike(pool, like)
	if err != nil {
		return err
	}
	claim.SetName(name)
	// Karpenter copies these to the Node as it registers, and would otherwise consolidate it while it is still empty.
	annotations := claim.GetAnnotations()
	annotations[orderedBy] = run
	if annotations[doNotDisrupt] != "true" {
		annotations[doNotDisrupt], annotations[shielded] = "true", "true"
	}
	claim.SetAnnotations(annotations)
	if _, err = p.api.Resource(nodeClaims).Create(ctx, claim, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (p *Provider) poolFor(ctx context.Context, like model.Machine) (nodePool, error) {
	name := cmp.Or(p.settings.NodePool, like.Labels[nodePoolLabel])
	if name == "" {
		return nodePool{}, stranger(like)
	}
	return p.pool(ctx, name)
}

func (p *Provider) pool(ctx context.Context, name string) (nodePool, error) {
	pool, err := get[nodePool](ctx, p.api, nodePools, name)
	switch {
	case apierrors.IsNotFound(err):
		return pool, provider.Refusef("there is no NodePool %s; name the one that new machines come from in the provider's nodePool", name)
	case meta.IsStatusConditionFalse(pool.Status.Conditions, "Ready"):
		return pool, provider.Refusef("NodePool %s is not Ready: %s", name, meta.FindStatusCondition(pool.Status.Conditions, "Ready").Message)
	case err == nil && pool.Spec.Replicas != nil:
		return pool, provider.Refusef("NodePool %s has a fixed number of replicas, so Karpenter would undo the adding or the removing of a machine", name)
	}
	return pool, err
}

// Remove deletes the machine's NodeClaim. Karpenter then drains the node, destroys the machine and deletes the Node.
func (p *Provider) Remove(ctx context.Context, _ string, machine model.Machine) error {
	claim, err := p.claimOf(ctx, machine)
	if err == nil && claim != nil {
		err = p.delete(ctx, *claim)
	}
	return refuseIfDenied(err)
}

func (p *Provider) delete(ctx context.Context, claim nodeClaim) error {
	err := p.api.Resource(nodeClaims).Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &claim.UID}})
	return ignoreNotFound(err)
}

// State is never Off, which a NodeClaim does not tell.
func (p *Provider) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	switch claim, err := p.claimOf(ctx, machine); {
	case err != nil:
		return "", refuseIfDenied(err)
	case claim == nil:
		return provider.Gone, nil
	case claim.Status.NodeName == "":
		return provider.Pending, nil
	default:
		return provider.Running, nil
	}
}

// claimOf returns nil only for a machine that has gone. Karpenter lets a NodeClaim go after the machine and its Node,
// so a Node that has no NodeClaim is not Karpenter's.
func (p *Provider) claimOf(ctx context.Context, machine model.Machine) (*nodeClaim, error) {
	claims, err := listClaims(ctx, p.api)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(claims, func(claim nodeClaim) bool { return claim.is(machine) }); i >= 0 {
		return &claims[i], nil
	}
	node, err := p.api.Resource(nodes).Get(ctx, machine.Node, metav1.GetOptions{})
	if err != nil || machine.UID != "" && node.GetUID() != machine.UID {
		return nil, ignoreNotFound(err)
	}
	return nil, stranger(machine)
}

func stranger(machine model.Machine) error {
	return provider.Refusef("node %s has no NodeClaim, so it is not Karpenter's", machine.Node)
}

// Review refuses the machines that Karpenter could not remove, or could not add another like.
func (p *Provider) Review(ctx context.Context, machines []model.Machine) (notes []string, _ error) {
	claims, err := listClaims(ctx, p.api)
	if err != nil {
		return nil, refuseIfDenied(err)
	}
	pools := map[string]nodePool{}
	for _, machine := range machines {
		if !slices.ContainsFunc(claims, func(claim nodeClaim) bool { return claim.is(machine) }) {
			return nil, stranger(machine)
		}
		pool, read := pools[machine.Labels[nodePoolLabel]]
		if !read {
			if pool, err = p.poolFor(ctx, machine); err != nil {
				return nil, refuseIfDenied(err)
			}
			pools[machine.Labels[nodePoolLabel]] = pool
			if exhausted := pool.exhausted(); exhausted != "" {
				notes = append(notes, fmt.Sprintf("NodePool %s has reached its limit of %s, and no machine is added while that is so.", pool.Name, exhausted))
			}
		}
		if _, err := p.settings.claimLike(pool, machine); err != nil {
			return nil, err
		}
	}
	return notes, nil
}

// Probe lists the NodeClaims, and reads the NodePool that the settings name.
func (p *Provider) Probe(ctx context.Context) (provider.ProbeResult, error) {
	claims, err := listClaims(ctx, p.api)
	if err == nil && p.settings.NodePool != "" {
		_, err = p.pool(ctx, p.settings.NodePool)
	}
	return provider.ProbeResult{Checked: "listed " + wording.Count(len(claims), "NodeClaim"), NotChecked: "creating and deleting one"}, refuseIfDenied(err)
}

// SuspendAutoscaling changes nothing, since the upgrade marks the nodes that it needs against disruption under any provider.
// It is here because only a Restrainer hears of the end of a run.
func (*Provider) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// ResumeAutoscaling deletes the run's NodeClaims that never joined, and leaves the others to Karpenter's usual disruption.
func (p *Provider) ResumeAutoscaling(ctx context.Context, run string) error {
	claims, err := listClaims(ctx, p.api)
	for _, claim := range claims {
		marks := map[string]any{orderedBy: nil}
		if claim.Annotations[shielded] != "" {
			marks[shielded], marks[doNotDisrupt] = nil, nil
		}
		unmark, _ := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": marks}}) // plain values always encode
		switch {
		case err != nil || claim.Annotations[orderedBy] != run:
		case claim.Status.NodeName == "":
			err = p.delete(ctx, claim)
		default: // the Node comes first, since the NodeClaim's mark is what makes a repeated call find it
			_, err = p.api.Resource(nodes).Patch(ctx, claim.Status.NodeName, types.MergePatchType, unmark, metav1.PatchOptions{})
			if err = ignoreNotFound(err); err == nil {
				_, err = p.api.Resource(nodeClaims).Patch(ctx, claim.Name, types.MergePatchType, unmark, metav1.PatchOptions{})
				err = ignoreNotFound(err)
			}
		}
	}
	return err
}
