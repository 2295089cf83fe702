package clusterapi

import "fmt"

// Lowering a MachineDeployment's replicas lets Cluster API choose first a MachineSet and then a Machine of it.
// Decant leaves it neither choice. A MachineSet counts a Machine that is being deleted, and gives that one up
// before any other, so the Machine is deleted first and kept from vanishing until the replicas are down.
// The MachineDeployment is paused meanwhile, so that the set that shrinks is the Machine's own.

const (
	// removalHook keeps a deleted Machine in its set's count. Its value is the run.
	removalHook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/decant"
	// removingMark on a MachineDeployment and loweredMark on a MachineSet hold the UID of the Machine that their replicas were lowered for.
	// They differ because a MachineDeployment's annotations are copied to its sets.
	removingMark   = "decant/removing"
	loweredMark    = "decant/lowered-for"
	pausedByDecant = "decant"
)

// family is a MachineDeployment with its sets and Machines, all read while it had this version, and the sets last.
type family struct {
	deployment
	machines []machine
	sets     []set
}

func (m machine) hooked() bool  { return m.Annotations[removalHook] != "" }
func (m machine) leaving() bool { return m.hooked() && m.deleting() }

func (m machine) unhook() *change {
	return &change{machines, m.ObjectMeta, marks{removalHook: nil}, nil}
}

// next returns the one write that brings the family's removals forward, a notYet, or neither when all are through.
func (f family) next() (*change, error) {
	if uid := f.Annotations[removingMark]; uid != "" {
		return f.carryOn(uid)
	}
	if marked := find(f.sets, func(s set) bool { return s.Annotations[loweredMark] != "" }); marked != nil {
		return &change{machineSets, marked.ObjectMeta, marks{loweredMark: nil}, nil}, nil
	}
	leaving := find(f.machines, machine.leaving)
	own, _ := f.shrink(leaving, f.Spec.Replicas-1)
	switch {
	case leaving == nil:
		return nil, nil
	case f.Spec.Replicas == 0 || own == nil:
		return leaving.unhook(), nil
	case leaving.Status.Phase != "Deleting": // the controllers share a cache, so the set's has seen it too
		return nil, notYet("Cluster API to notice the deletion of Machine " + leaving.Name)
	case f.pausedByOthers():
		return nil, notYet(fmt.Sprintf("MachineDeployment %s to be unpaused", f.Name))
	default:
		return &change{machineDeployments, f.ObjectMeta, marks{removingMark: leaving.UID, pausedAnnotation: pausedByDecant}, new(f.Spec.Replicas - 1)}, nil
	}
}

// carryOn goes on with the removal for which the deployment has been paused and lowered.
func (f family) carryOn(uid string) (*change, error) {
	leaving := find(f.machines, func(m machine) bool { return string(m.UID) == uid && m.leaving() })
	lowered := find(f.sets, func(s set) bool { return s.Annotations[loweredMark] == uid })
	// If somebody has lifted the pause, the controller lowers a set, and Decant must not lower a second.
	if _, paused := f.Annotations[pausedAnnotation]; paused && lowered == nil {
		own, replicas := f.shrink(leaving, f.Spec.Replicas)
		switch {
		case own == nil: // the Machine no longer counts, so the lower number would cost another
			return f.resume(f.Spec.Replicas + 1), nil
		case !f.standsStill():
			return nil, notYet("Cluster API to pause MachineDeployment " + f.Name)
		default:
			return &change{machineSets, own.ObjectMeta, marks{loweredMark: uid}, &replicas}, nil
		}
	}
	switch {
	case lowered != nil && lowered.Status.ObservedGeneration < lowered.Generation:
		return nil, notYet("Cluster API to notice the lower replicas of MachineSet " + lowered.Name)
	case leaving != nil:
		return leaving.unhook(), nil
	default:
		return f.resume(f.Spec.Replicas), nil
	}
}

// shrink returns the Machine's set and its replicas without it, or nil if the deployment's going down to wanted would cost another Machine.
// The set may have given the Machine up already: after a scale-down, or under OnDelete, where up to release 1.11 an old set does so at once.
func (f family) shrink(m *machine, wanted int) (own *set, replicas int) {
	own = find(f.sets, func(s set) bool { return m != nil && s.Name == m.setName() })
	if own == nil {
		return nil, 0
	}
	staying, total := 0, 0
	for _, other := range f.machines {
		if other.setName() == own.Name && !other.deleting() {
			staying++
		}
	}
	for _, s := range f.sets {
		total += s.Spec.Replicas
	}
	switch {
	case own.Spec.Replicas > staying:
		return own, own.Spec.Replicas - 1
	case total <= wanted:
		return own, own.Spec.Replicas
	default:
		return nil, 0
	}
}

func (f family) resume(replicas int) *change {
	lifted := marks{removingMark: nil}
	if f.Annotations[pausedAnnotation] == pausedByDecant {
		lifted[pausedAnnotation] = nil
	}
	return &change{machineDeployments, f.ObjectMeta, lifted, &replicas}
}
