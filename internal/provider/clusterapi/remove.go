package clusterapi

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// When a MachineDeployment's replicas are lowered, Cluster API chooses a MachineSet to shrink, and then a Machine in
// that set to delete. Decant must control both choices, so it removes a Machine in these steps:
//
//  1. Put removalHook on the Machine and delete the Machine. A MachineSet still counts a Machine that is being deleted,
//     and chooses it before any other. The hook keeps the Machine from disappearing too early.
//  2. Pause the MachineDeployment and lower its replicas. The pause keeps Cluster API from choosing a MachineSet.
//  3. Lower the replicas of the Machine's own MachineSet.
//  4. Release the hook, and unpause the MachineDeployment.

const (
	// removalHook keeps a deleted Machine in its MachineSet's count. Its value is the run id.
	removalHook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/decant"
	// removingAnnotation, on a MachineDeployment, and loweredAnnotation, on a MachineSet, have the UID of the Machine for
	// which the replicas were lowered. They are two keys because Cluster API copies a MachineDeployment's annotations to
	// its MachineSets.
	removingAnnotation = "decant/removing"
	loweredAnnotation  = "decant/lowered-for"
	// pausedByDecant is the value of pausedAnnotation with which Decant recognizes its own pause.
	pausedByDecant = "decant"
)

// Remove deletes the Machine, and lowers the replicas of its MachineSet and MachineDeployment. If somebody else has
// deleted the Machine, Remove does not lower the replicas.
func (p *Provider) Remove(ctx context.Context, key string, target model.Machine) error {
	var found *machine
	err := p.retryWhileWaiting(ctx, func() (err error) {
		found, err = p.machineOf(ctx, target)
		if err != nil || found == nil || found.isDeleting() {
			return refuseIfDenied(err)
		}
		return p.beginRemoval(ctx, provider.RunOf(key), *found)
	})
	switch {
	case err != nil:
		return err
	case found == nil: // An earlier call may have stopped just before its last writes.
		return p.finishAllRemovals(ctx)
	case found.deploymentName() == "":
		return nil
	default:
		return p.finishRemovals(ctx, found.deploymentName())
	}
}

func (p *Provider) beginRemoval(ctx context.Context, run string, m machine) (err error) {
	if !m.hasRemovalHook() {
		if err := p.requireRemovable(ctx, m); err != nil {
			return refuseIfDenied(err)
		}
		if m.ResourceVersion, err = p.management.patch(ctx, objectPatch{machines, m.ObjectMeta, annotationPatch{removalHook: run}, nil}); err != nil {
			return refuseIfDenied(err)
		}
	}
	return p.management.deleteMachine(ctx, m)
}

func (p *Provider) requireRemovable(ctx context.Context, m machine) error {
	if err := m.requireDeployment(); err != nil {
		return err
	}
	d, err := get[deployment](ctx, p.management, machineDeployments, m.deploymentName())
	if err != nil {
		return err
	}
	return p.requireScalable(ctx, d)
}

func (m machine) requireDeployment() error {
	if m.deploymentName() == "" || m.setName() == "" {
		return provider.Refusef("Machine %s of node %s belongs to no MachineDeployment", m.Name, m.nodeName())
	}
	return nil
}

// finishRemovals completes every removal that has begun in a MachineDeployment, including the removals of other runs.
// That is safe because the Machines are already deleted, and only the replicas remain to be lowered.
func (p *Provider) finishRemovals(ctx context.Context, deploymentName string) error {
	return p.retryWhileWaiting(ctx, func() error {
		for {
			snapshot, err := p.readSnapshot(ctx, deploymentName)
			if err != nil {
				return err
			}
			step, err := snapshot.nextPatch()
			if step == nil {
				return err
			}
			if _, err := p.management.patch(ctx, *step); err != nil {
				return err
			}
		}
	})
}

func (p *Provider) readSnapshot(ctx context.Context, name string) (snapshot deploymentSnapshot, err error) {
	// A deleted MachineDeployment is treated as having no replicas, so that the hooks on its Machines are released.
	if snapshot.deployment, err = get[deployment](ctx, p.management, machineDeployments, name); err != nil && !apierrors.IsNotFound(err) {
		return snapshot, err
	}
	if snapshot.machines, err = list[machine](ctx, p.management, machines, name); err != nil {
		return snapshot, err
	}
	if snapshot.sets, err = list[machineSet](ctx, p.management, machineSets, name); err != nil {
		return snapshot, err
	}
	reread, err := get[deployment](ctx, p.management, machineDeployments, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return snapshot, err
	}
	if reread.ResourceVersion != snapshot.ResourceVersion {
		return snapshot, waitError(fmt.Sprintf("MachineDeployment %s to stop changing", name))
	}
	return snapshot, nil
}

func (p *Provider) finishAllRemovals(ctx context.Context) error {
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return err
	}
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return err
	}
	sets, err := list[machineSet](ctx, p.management, machineSets, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		hasLoweredSet := slices.ContainsFunc(sets, func(s machineSet) bool {
			return s.Labels[deploymentLabel] == d.Name && s.Annotations[loweredAnnotation] != ""
		})
		if hasLoweredSet || d.Annotations[removingAnnotation] != "" || slices.ContainsFunc(d.ownMachines(all), machine.isBeingRemoved) {
			if err := p.finishRemovals(ctx, d.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// deploymentSnapshot is a MachineDeployment with its Machines and MachineSets. The MachineDeployment did not change
// while the others were read, and the MachineSets were read after the Machines.
type deploymentSnapshot struct {
	deployment
	machines []machine
	sets     []machineSet
}

func (m machine) hasRemovalHook() bool { return m.Annotations[removalHook] != "" }
func (m machine) isBeingRemoved() bool { return m.hasRemovalHook() && m.isDeleting() }

// removalHookRelease returns the patch that releases the removal hook.
func (m machine) removalHookRelease() *objectPatch {
	return &objectPatch{machines, m.ObjectMeta, annotationPatch{removalHook: nil}, nil}
}

// nextPatch returns the next write of the removals in progress, or a waitError if a controller has to catch up first.
// It returns nil and no error once all removals are complete.
func (snapshot deploymentSnapshot) nextPatch() (*objectPatch, error) {
	if uid := snapshot.Annotations[removingAnnotation]; uid != "" {
		return snapshot.continueRemoval(uid)
	}
	if annotated := firstOrNil(snapshot.sets, func(s machineSet) bool { return s.Annotations[loweredAnnotation] != "" }); annotated != nil {
		return &objectPatch{machineSets, annotated.ObjectMeta, annotationPatch{loweredAnnotation: nil}, nil}, nil
	}
	leaving := firstOrNil(snapshot.machines, machine.isBeingRemoved)
	ownSet, _ := snapshot.planShrink(leaving, snapshot.Spec.Replicas-1)
	switch {
	case leaving == nil:
		return nil, nil
	case snapshot.Spec.Replicas == 0 || ownSet == nil:
		return leaving.removalHookRelease(), nil
	case leaving.Status.Phase != "Deleting": // The controllers share a cache, so the MachineSet's controller has then seen the deletion too.
		return nil, waitError("Cluster API to notice the deletion of Machine " + leaving.Name)
	case snapshot.isPausedByOthers():
		return nil, waitError(fmt.Sprintf("MachineDeployment %s to be unpaused", snapshot.Name))
	default:
		pause := annotationPatch{removingAnnotation: leaving.UID, pausedAnnotation: pausedByDecant}
		return &objectPatch{machineDeployments, snapshot.ObjectMeta, pause, new(snapshot.Spec.Replicas - 1)}, nil
	}
}

// continueRemoval returns the next write of the removal for which the MachineDeployment was paused and its replicas
// were lowered.
func (snapshot deploymentSnapshot) continueRemoval(uid string) (*objectPatch, error) {
	leaving := firstOrNil(snapshot.machines, func(m machine) bool { return string(m.UID) == uid && m.isBeingRemoved() })
	loweredSet := firstOrNil(snapshot.sets, func(s machineSet) bool { return s.Annotations[loweredAnnotation] == uid })
	// If somebody has removed the pause, the controller shrinks a MachineSet, and Decant must not shrink a second one.
	if _, paused := snapshot.Annotations[pausedAnnotation]; paused && loweredSet == nil {
		ownSet, replicas := snapshot.planShrink(leaving, snapshot.Spec.Replicas)
		switch {
		case ownSet == nil: // The Machine is no longer counted, so the lower replicas would delete another Machine.
			return snapshot.unpausePatch(snapshot.Spec.Replicas + 1), nil
		case !snapshot.isPauseObserved():
			return nil, waitError("Cluster API to pause MachineDeployment " + snapshot.Name)
		default:
			return &objectPatch{machineSets, ownSet.ObjectMeta, annotationPatch{loweredAnnotation: uid}, &replicas}, nil
		}
	}
	switch {
	case loweredSet != nil && loweredSet.Status.ObservedGeneration < loweredSet.Generation:
		return nil, waitError("Cluster API to notice the lower replicas of MachineSet " + loweredSet.Name)
	case leaving != nil:
		return leaving.removalHookRelease(), nil
	default:
		return snapshot.unpausePatch(snapshot.Spec.Replicas), nil
	}
}

// planShrink returns the Machine's MachineSet, and the replicas that the set should have without the Machine. It
// returns nil if lowering the MachineDeployment's replicas to deploymentReplicas would delete another Machine.
//
// The MachineSet may have shrunk already. That happens after a scale-down. Up to Cluster API 1.11, an old MachineSet
// under the OnDelete strategy also shrinks as soon as one of its Machines is deleted.
func (snapshot deploymentSnapshot) planShrink(m *machine, deploymentReplicas int) (ownSet *machineSet, replicas int) {
	ownSet = firstOrNil(snapshot.sets, func(s machineSet) bool { return m != nil && s.Name == m.setName() })
	if ownSet == nil {
		return nil, 0
	}
	liveMachines, replicasOfAllSets := 0, 0
	for _, other := range snapshot.machines {
		if other.setName() == ownSet.Name && !other.isDeleting() {
			liveMachines++
		}
	}
	for _, s := range snapshot.sets {
		replicasOfAllSets += s.Spec.Replicas
	}
	switch {
	case ownSet.Spec.Replicas > liveMachines:
		return ownSet, ownSet.Spec.Replicas - 1
	case replicasOfAllSets <= deploymentReplicas:
		return ownSet, ownSet.Spec.Replicas
	default:
		return nil, 0
	}
}

func (snapshot deploymentSnapshot) unpausePatch(replicas int) *objectPatch {
	annotations := annotationPatch{removingAnnotation: nil}
	if snapshot.Annotations[pausedAnnotation] == pausedByDecant {
		annotations[pausedAnnotation] = nil
	}
	return &objectPatch{machineDeployments, snapshot.ObjectMeta, annotations, &replicas}
}
