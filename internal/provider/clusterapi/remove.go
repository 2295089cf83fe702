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
//  1. Put preTerminateHook on the Machine and delete the Machine. A MachineSet still counts a Machine that is being
//     deleted, and chooses that Machine first when it shrinks. The hook keeps the Machine from disappearing too early.
//  2. Pause the MachineDeployment and lower its replicas. The pause keeps Cluster API from choosing a MachineSet.
//  3. Lower the replicas of the Machine's own MachineSet.
//  4. Release the hook, and unpause the MachineDeployment.

const (
	// preTerminateHook is the annotation that keeps a deleted Machine from disappearing, so that its MachineSet still
	// counts the Machine. Its value is the run id.
	preTerminateHook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/decant"
	// removingAnnotation and loweredForAnnotation have the UID of the Machine for which the replicas were lowered. The
	// first is set on a MachineDeployment, and the second on a MachineSet. They need different names, because Cluster
	// API copies a MachineDeployment's annotations to its MachineSets.
	removingAnnotation   = "decant/removing"
	loweredForAnnotation = "decant/lowered-for"
	// pausedByDecant is the value that Decant gives pausedAnnotation, to tell its own pause from somebody else's.
	pausedByDecant = "decant"
)

// Remove deletes the Machine, and lowers the replicas of its MachineSet and MachineDeployment. If somebody else has
// deleted the Machine, Remove does not lower the replicas.
func (p *Provider) Remove(ctx context.Context, key string, target model.Machine) error {
	var found *machine
	err := p.retryTransientErrors(ctx, func() (err error) {
		found, err = p.machineOf(ctx, target)
		if err != nil || found == nil || found.isDeleting() {
			return forbiddenAsRefusal(err)
		}
		return p.beginRemoval(ctx, provider.RunOf(key), *found)
	})
	switch {
	case err != nil:
		return err
	case found == nil: // The Machine is gone, but an earlier call may have stopped before its last writes.
		return p.finishAllRemovals(ctx)
	case found.deploymentName() == "":
		return nil
	default:
		return p.finishRemovals(ctx, found.deploymentName())
	}
}

// beginRemoval does step 1 of a removal: it sets the pre-terminate hook, and deletes the Machine.
func (p *Provider) beginRemoval(ctx context.Context, runID string, m machine) (err error) {
	if !m.hasPreTerminateHook() {
		if err := p.requireRemovable(ctx, m); err != nil {
			return forbiddenAsRefusal(err)
		}
		if m.ResourceVersion, err = p.management.patch(ctx,
			objectPatch{machineResource, m.ObjectMeta, annotationPatch{preTerminateHook: runID}, nil}); err != nil {
			return forbiddenAsRefusal(err)
		}
	}
	return p.management.deleteMachine(ctx, m)
}

func (p *Provider) requireRemovable(ctx context.Context, m machine) error {
	if err := m.requireDeployment(); err != nil {
		return err
	}
	d, err := get[deployment](ctx, p.management, deploymentResource, m.deploymentName())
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

// finishRemovals completes every removal that has begun in a MachineDeployment. It is safe to complete other runs'
// removals too, because their Machines are already deleted, and only the replicas remain to be lowered.
func (p *Provider) finishRemovals(ctx context.Context, deploymentName string) error {
	return p.retryTransientErrors(ctx, func() error {
		for {
			snapshot, err := p.readSnapshot(ctx, deploymentName)
			if err != nil {
				return err
			}
			patch, err := snapshot.nextPatch()
			if patch == nil {
				return err
			}
			if _, err := p.management.patch(ctx, *patch); err != nil {
				return err
			}
		}
	})
}

func (p *Provider) readSnapshot(ctx context.Context, name string) (snapshot deploymentSnapshot, err error) {
	// A deleted MachineDeployment is treated as having no replicas, so that the hooks on its Machines are released.
	if snapshot.deployment, err = get[deployment](ctx, p.management, deploymentResource, name); err != nil && !apierrors.IsNotFound(err) {
		return snapshot, err
	}
	if snapshot.machines, err = list[machine](ctx, p.management, machineResource, name); err != nil {
		return snapshot, err
	}
	if snapshot.sets, err = list[machineSet](ctx, p.management, machineSetResource, name); err != nil {
		return snapshot, err
	}
	reread, err := get[deployment](ctx, p.management, deploymentResource, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return snapshot, err
	}
	if reread.ResourceVersion != snapshot.ResourceVersion {
		return snapshot, waitError(fmt.Sprintf("MachineDeployment %s to stop changing", name))
	}
	return snapshot, nil
}

func (p *Provider) finishAllRemovals(ctx context.Context) error {
	all, err := list[machine](ctx, p.management, machineResource, "")
	if err != nil {
		return err
	}
	deployments, err := list[deployment](ctx, p.management, deploymentResource, "")
	if err != nil {
		return err
	}
	sets, err := list[machineSet](ctx, p.management, machineSetResource, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		hasLoweredSet := slices.ContainsFunc(sets, func(s machineSet) bool {
			return s.Labels[deploymentLabel] == d.Name && s.Annotations[loweredForAnnotation] != ""
		})
		if hasLoweredSet || d.Annotations[removingAnnotation] != "" || slices.ContainsFunc(d.ownMachines(all), machine.isBeingRemovedByDecant) {
			if err := p.finishRemovals(ctx, d.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// deploymentSnapshot is a MachineDeployment with its Machines and MachineSets. The Machines were read first, then the
// MachineSets, and the MachineDeployment did not change during those reads.
type deploymentSnapshot struct {
	deployment
	machines []machine
	sets     []machineSet
}

func (m machine) hasPreTerminateHook() bool    { return m.Annotations[preTerminateHook] != "" }
func (m machine) isBeingRemovedByDecant() bool { return m.hasPreTerminateHook() && m.isDeleting() }

func (m machine) patchToReleasePreTerminateHook() *objectPatch {
	return &objectPatch{machineResource, m.ObjectMeta, annotationPatch{preTerminateHook: nil}, nil}
}

// nextPatch returns the next write of the removals in progress, or a waitError if a controller has to catch up first.
// It returns nil and no error once all removals are complete.
func (snapshot deploymentSnapshot) nextPatch() (*objectPatch, error) {
	if uid := snapshot.Annotations[removingAnnotation]; uid != "" {
		return snapshot.nextPatchOfRemoval(uid)
	}
	if annotated := firstOrNil(snapshot.sets, func(s machineSet) bool { return s.Annotations[loweredForAnnotation] != "" }); annotated != nil {
		return &objectPatch{machineSetResource, annotated.ObjectMeta, annotationPatch{loweredForAnnotation: nil}, nil}, nil
	}
	leaving := firstOrNil(snapshot.machines, machine.isBeingRemovedByDecant)
	ownSet, _ := snapshot.setToShrink(leaving, snapshot.Spec.Replicas-1)
	switch {
	case leaving == nil:
		return nil, nil
	case snapshot.Spec.Replicas == 0 || ownSet == nil:
		return leaving.patchToReleasePreTerminateHook(), nil
	case leaving.Status.Phase != "Deleting":
		// The phase Deleting shows that the Machine's controller has seen the deletion. The MachineSet's controller has
		// then seen it too, because the two share a cache.
		return nil, waitError("Cluster API to notice the deletion of Machine " + leaving.Name)
	case snapshot.isPausedByOthers():
		return nil, waitError(fmt.Sprintf("MachineDeployment %s to be unpaused", snapshot.Name))
	default:
		pause := annotationPatch{removingAnnotation: leaving.UID, pausedAnnotation: pausedByDecant}
		return &objectPatch{deploymentResource, snapshot.ObjectMeta, pause, new(snapshot.Spec.Replicas - 1)}, nil
	}
}

// nextPatchOfRemoval returns the next write for removing the Machine with this UID. Step 2 of that removal is done: the
// MachineDeployment was paused, and its replicas were lowered.
func (snapshot deploymentSnapshot) nextPatchOfRemoval(uid string) (*objectPatch, error) {
	leaving := firstOrNil(snapshot.machines, func(m machine) bool { return string(m.UID) == uid && m.isBeingRemovedByDecant() })
	loweredSet := firstOrNil(snapshot.sets, func(s machineSet) bool { return s.Annotations[loweredForAnnotation] == uid })
	// Shrink the MachineSet only while the MachineDeployment is paused. If somebody has unpaused it, Cluster API
	// shrinks a MachineSet by itself, and Decant must not shrink a second one.
	if _, paused := snapshot.Annotations[pausedAnnotation]; paused && loweredSet == nil {
		ownSet, replicas := snapshot.setToShrink(leaving, snapshot.Spec.Replicas)
		switch {
		case ownSet == nil: // Undo step 2: no MachineSet counts the Machine, so another Machine would be deleted.
			return snapshot.patchToUnpause(snapshot.Spec.Replicas + 1), nil
		case !snapshot.isPauseObserved():
			return nil, waitError("Cluster API to pause MachineDeployment " + snapshot.Name)
		default:
			return &objectPatch{machineSetResource, ownSet.ObjectMeta, annotationPatch{loweredForAnnotation: uid}, &replicas}, nil
		}
	}
	switch {
	case loweredSet != nil && loweredSet.Status.ObservedGeneration < loweredSet.Generation:
		return nil, waitError("Cluster API to notice the lower replicas of MachineSet " + loweredSet.Name)
	case leaving != nil:
		return leaving.patchToReleasePreTerminateHook(), nil
	default:
		return snapshot.patchToUnpause(snapshot.Spec.Replicas), nil
	}
}

// setToShrink returns the Machine's MachineSet, and the replicas that the set should have without the Machine. It
// returns nil if there is no such set, or if lowering the MachineDeployment's replicas to deploymentReplicas would
// delete another Machine.
//
// If the MachineSet has shrunk already, its replicas are returned unchanged. That happens after a scale-down. Up to
// Cluster API 1.11, it also happens under the OnDelete strategy, where an old MachineSet shrinks as soon as one of its
// Machines is deleted.
func (snapshot deploymentSnapshot) setToShrink(m *machine, deploymentReplicas int) (ownSet *machineSet, replicas int) {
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

func (snapshot deploymentSnapshot) patchToUnpause(replicas int) *objectPatch {
	annotations := annotationPatch{removingAnnotation: nil}
	if snapshot.Annotations[pausedAnnotation] == pausedByDecant {
		annotations[pausedAnnotation] = nil
	}
	return &objectPatch{deploymentResource, snapshot.ObjectMeta, annotations, &replicas}
}
