// Package karpenter is the provider that adds and removes machines through Karpenter's NodeClaims. Karpenter starts a
// machine only for a Pending pod, but Decant needs the machine before the pod exists. The provider therefore creates
// the NodeClaims itself.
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
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// Provider replaces Karpenter's machines. It keeps all its state on the NodeClaims.
type Provider struct {
	provider.ReplaceOnly
	settings Settings
	api      dynamic.Interface
}

var (
	_ provider.Provider             = (*Provider)(nil)
	_ provider.PlanReviewer         = (*Provider)(nil)
	_ provider.AccessProber         = (*Provider)(nil)
	_ provider.AutoscalingSuspender = (*Provider)(nil)
)

// New validates the settings and returns the provider. It makes no request.
func New(settings Settings, api dynamic.Interface) (*Provider, error) {
	if err := settings.validate(); err != nil {
		return nil, err
	}
	return &Provider{ReplaceOnly: provider.ReplaceOnly{Kind: "Karpenter"}, settings: settings, api: api}, nil
}

// Add creates the NodeClaim for the idempotency key, unless the NodeClaim exists. If the cloud has no capacity,
// Karpenter deletes the NodeClaim, and a later call creates it again.
func (p *Provider) Add(ctx context.Context, key string, oldMachine model.Machine) (string, error) {
	name := fmt.Sprintf("decant-%.5x", sha256.Sum256([]byte(key)))
	claim, err := typedResource[nodeClaim](nodeClaims).Get(ctx, p.api, "", name)
	if apierrors.IsNotFound(err) {
		if err := p.checkNoRecentFailure(ctx, name); err != nil {
			return "", err
		}
		return "", forbiddenAsRefusal(p.createNodeClaim(ctx, name, provider.RunOf(key), oldMachine))
	}
	if err != nil {
		return "", forbiddenAsRefusal(err)
	}
	launched := meta.FindStatusCondition(claim.Status.Conditions, "Launched")
	if launched != nil && launched.Status != metav1.ConditionTrue && launched.Reason != "AwaitingReconciliation" {
		return "", provider.Refusef("Karpenter cannot launch NodeClaim %s: %s: %.*s",
			name, launched.Reason, provider.MaxQuoteLength, launched.Message)
	}
	return claim.Status.NodeName, nil
}

// checkNoRecentFailure returns a Refusal if a NodeClaim of this name had a warning Event in the last minute. Once
// Karpenter has deleted a NodeClaim that failed, only that Event says why. The Refusal also keeps Add from creating the
// NodeClaim again at once.
func (p *Provider) checkNoRecentFailure(ctx context.Context, claimName string) error {
	const retryAfter = time.Minute
	selector := fields.Set{"involvedObject.kind": "NodeClaim", "involvedObject.name": claimName, "type": corev1.EventTypeWarning}
	list, err := p.api.Resource(events).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return forbiddenAsRefusal(err)
	}
	for _, item := range list.Items {
		var event corev1.Event
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &event); err != nil {
			return err
		}
		if time.Since(event.LastTimestamp.Time) < retryAfter {
			return provider.Refusef("Karpenter could not launch NodeClaim %s: %s: %.*s", claimName, event.Reason, provider.MaxQuoteLength, event.Message)
		}
	}
	return nil
}

func (p *Provider) createNodeClaim(ctx context.Context, name, runID string, oldMachine model.Machine) error {
	pool, err := p.nodePoolForNewMachine(ctx, oldMachine)
	if err != nil {
		return err
	}
	if limit := pool.describeReachedLimit(); limit != "" {
		return provider.Refusef("NodePool %s has reached its limit of %s", pool.Name, limit)
	}
	claim, err := p.settings.newNodeClaim(pool, oldMachine)
	if err != nil {
		return err
	}
	claim.SetName(name)
	// Karpenter copies these annotations to the Node when it registers. Without do-not-disrupt, Karpenter would
	// consolidate the node while it is still empty.
	annotations := claim.GetAnnotations()
	annotations[createdByAnnotation] = runID
	if annotations[doNotDisruptAnnotation] != "true" {
		annotations[doNotDisruptAnnotation], annotations[doNotDisruptByDecantAnnotation] = "true", "true"
	}
	claim.SetAnnotations(annotations)
	if _, err = p.api.Resource(nodeClaims).Create(ctx, claim, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (p *Provider) nodePoolForNewMachine(ctx context.Context, oldMachine model.Machine) (nodePool, error) {
	name := cmp.Or(p.settings.NodePool, oldMachine.Labels[nodePoolLabel])
	if name == "" {
		return nodePool{}, noNodeClaimError(oldMachine)
	}
	return p.readAndCheckNodePool(ctx, name)
}

func (p *Provider) readAndCheckNodePool(ctx context.Context, name string) (nodePool, error) {
	pool, err := typedResource[nodePool](nodePools).Get(ctx, p.api, "", name)
	switch {
	case apierrors.IsNotFound(err):
		return pool, provider.Refusef("there is no NodePool %s; set the provider's nodePool to the NodePool for new machines", name)
	case meta.IsStatusConditionFalse(pool.Status.Conditions, "Ready"):
		return pool, provider.Refusef("NodePool %s is not Ready: %s", name, meta.FindStatusCondition(pool.Status.Conditions, "Ready").Message)
	case err == nil && pool.Spec.Replicas != nil:
		return pool, provider.Refusef("NodePool %s has a fixed number of replicas, so Karpenter would undo any addition or removal of a machine",
			name)
	}
	return pool, err
}

// Remove deletes the machine's NodeClaim. Karpenter then drains the node, destroys the machine and deletes the Node.
func (p *Provider) Remove(ctx context.Context, _ string, machine model.Machine) error {
	claim, err := p.nodeClaimOf(ctx, machine)
	if err == nil && claim != nil {
		err = p.deleteNodeClaim(ctx, *claim)
	}
	return forbiddenAsRefusal(err)
}

func (p *Provider) deleteNodeClaim(ctx context.Context, claim nodeClaim) error {
	err := p.api.Resource(nodeClaims).Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &claim.UID}})
	return kube.IgnoreNotFound(err)
}

// State returns the machine's state. It never returns Off, because a NodeClaim has no power state.
func (p *Provider) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	switch claim, err := p.nodeClaimOf(ctx, machine); {
	case err != nil:
		return "", forbiddenAsRefusal(err)
	case claim == nil:
		return provider.Gone, nil
	case claim.Status.NodeName == "":
		return provider.Pending, nil
	default:
		return provider.Running, nil
	}
}

// nodeClaimOf returns a machine's NodeClaim, or nil if the machine is gone. It returns a Refusal if the Node exists
// without a NodeClaim. Such a Node is not Karpenter's, because Karpenter deletes a NodeClaim only after it has deleted
// the machine and the Node.
func (p *Provider) nodeClaimOf(ctx context.Context, machine model.Machine) (*nodeClaim, error) {
	claims, err := listNodeClaims(ctx, p.api)
	if err != nil {
		return nil, err
	}
	if claim, found := lists.Find(claims, func(claim nodeClaim) bool { return claim.matches(machine) }); found {
		return &claim, nil
	}
	node, err := p.api.Resource(nodes).Get(ctx, machine.Node, metav1.GetOptions{})
	if err != nil || machine.UID != "" && node.GetUID() != machine.UID {
		return nil, kube.IgnoreNotFound(err)
	}
	return nil, noNodeClaimError(machine)
}

func noNodeClaimError(machine model.Machine) error {
	return provider.Refusef("node %s has no NodeClaim, so it is not Karpenter's", machine.Node)
}

// Review returns a Refusal if Karpenter could not remove one of the machines, or could not launch a similar machine.
func (p *Provider) Review(ctx context.Context, machines []model.Machine) ([]string, error) {
	claims, err := listNodeClaims(ctx, p.api)
	if err != nil {
		return nil, forbiddenAsRefusal(err)
	}
	var notes provider.Notes
	pools := map[string]nodePool{} // By the name of the old machine's NodePool.
	for _, machine := range machines {
		if !slices.ContainsFunc(claims, func(claim nodeClaim) bool { return claim.matches(machine) }) {
			return nil, noNodeClaimError(machine)
		}
		pool, alreadyRead := pools[machine.Labels[nodePoolLabel]]
		if !alreadyRead {
			if pool, err = p.nodePoolForNewMachine(ctx, machine); err != nil {
				return nil, forbiddenAsRefusal(err)
			}
			pools[machine.Labels[nodePoolLabel]] = pool
			limit := pool.describeReachedLimit()
			notes.AddIf(limit != "", "NodePool %s has reached its limit of %s, "+
				"so no machine can be added until the limit is raised or a node is removed.", pool.Name, limit)
		}
		if _, err := p.settings.newNodeClaim(pool, machine); err != nil {
			return nil, err
		}
	}
	return notes, nil
}

// Probe lists the NodeClaims, and reads the NodePool that the settings name.
func (p *Provider) Probe(ctx context.Context) (provider.ProbeResult, error) {
	claims, err := listNodeClaims(ctx, p.api)
	if err == nil && p.settings.NodePool != "" {
		_, err = p.readAndCheckNodePool(ctx, p.settings.NodePool)
	}
	return provider.ProbeResult{
		Checked:    "listed " + wording.Count(len(claims), "NodeClaim"),
		NotChecked: "creating and deleting a NodeClaim",
	}, forbiddenAsRefusal(err)
}

// SuspendAutoscaling does nothing, because every upgrade already protects its nodes from Karpenter's disruption,
// whichever provider the upgrade uses. The method exists because Decant calls EndRun only on an AutoscalingSuspender.
func (*Provider) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// EndRun deletes the run's NodeClaims whose nodes never joined. It removes Decant's annotations from the
// run's other NodeClaims, so that Karpenter can disrupt their nodes as usual.
func (p *Provider) EndRun(ctx context.Context, runID string) error {
	claims, err := listNodeClaims(ctx, p.api)
	if err != nil {
		return err
	}
	for _, claim := range claims {
		if claim.Annotations[createdByAnnotation] != runID {
			continue
		}
		if claim.Status.NodeName == "" {
			err = p.deleteNodeClaim(ctx, claim)
		} else {
			err = p.removeDecantAnnotations(ctx, claim)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeDecantAnnotations removes the annotations that Decant set, from the NodeClaim and from its Node. It patches the
// NodeClaim last, because a retry of EndRun skips a NodeClaim that no longer has createdByAnnotation.
func (p *Provider) removeDecantAnnotations(ctx context.Context, claim nodeClaim) error {
	annotations := map[string]any{createdByAnnotation: nil}
	if claim.Annotations[doNotDisruptByDecantAnnotation] != "" {
		annotations[doNotDisruptByDecantAnnotation], annotations[doNotDisruptAnnotation] = nil, nil
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}}) // Plain values always encode.
	_, err := p.api.Resource(nodes).Patch(ctx, claim.Status.NodeName, types.MergePatchType, patch, metav1.PatchOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	_, err = p.api.Resource(nodeClaims).Patch(ctx, claim.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return kube.IgnoreNotFound(err)
}

// Settings is the provider's section of the worker's configuration. All fields are optional.
type Settings struct {
	// NodePool is the NodePool of the new machines. By default a new machine is in the old machine's NodePool.
	NodePool string `json:"nodePool"`
	// InstanceTypes are the types that a new machine may have. By default a new machine has the old machine's type.
	InstanceTypes []string `json:"instanceTypes"`
}

func (s Settings) validate() error {
	if s.NodePool != "" && len(validation.IsDNS1123Subdomain(s.NodePool)) > 0 {
		return fmt.Errorf("nodePool: %q cannot be the name of a NodePool", s.NodePool)
	}
	for _, name := range s.InstanceTypes {
		if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
			return fmt.Errorf("instanceTypes: %q cannot be the name of an instance type", name)
		}
	}
	return nil
}

// Permissions lists the Kubernetes permissions that the provider needs in addition to the worker's permissions on
// nodes.
func Permissions() []kube.Permission {
	return append([]kube.Permission{
		{Group: nodePools.Group, Resource: nodePools.Resource, Verb: "get"},
		{Resource: events.Resource, Verb: "list"},
	}, kube.Permissions("", nodeClaims.Group, nodeClaims.Resource, "get", "list", "create", "patch", "delete")...)
}
