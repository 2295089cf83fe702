package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Loss is something that the run gave up for good, or set out to, and the proof on which it did.
type Loss struct {
	// Subject is a pod as namespace/name, a machine, or a ghost.
	Subject string `json:"subject"`
	// BrokerID is how a proof names the broker whose disk it was. It need not be the number in the pod's name.
	BrokerID *int32 `json:"brokerID,omitempty"`
	// Node is where the disk or the pod was.
	Node string `json:"node,omitempty"`
	// A disk is some Claims, or else an EmptyDir, which goes with its pod.
	Claims   []model.PVC `json:"claims,omitempty"`
	EmptyDir bool        `json:"emptyDir,omitempty"`
	Fate     Fate        `json:"fate"`
	// At is when the history recorded the fate, or for an unknown one, the last try.
	At time.Time `json:"at"`
	// Proof was read by the activity that acted. A deletion has none if the try that made it lost its result.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// Stopped is the proof of a disk that was read once its pod had stopped. For an emptyDir it stands in for one that is lost.
	Stopped *upgrade.Proof `json:"stopped,omitempty"`
	// Partly is the proof on which some of its claims were deleted, before one failed for the others.
	Partly *upgrade.Proof `json:"partly,omitempty"`
	// Refusals counts the proofs that failed, and Refusal is why the last one did.
	Refusals int    `json:"refusals,omitempty"`
	Refusal  string `json:"refusal,omitempty"`
	// FromStatus is true if the activity's history is lost, and only the status's copy of the proof is left.
	FromStatus bool `json:"fromStatus,omitempty"`
}

// Fate is what the histories show to have become of a Loss.
type Fate string

// The fates.
const (
	FateUnknown  Fate = "unknown" // it was asked for, and no result is recorded
	FateKept     Fate = "kept"    // the proof failed, or the deletion was called off
	FateDeleted  Fate = "deleted"
	FateGivenUp  Fate = "given-up" // the provider has the order, and was not seen to carry it out
	FateOffered  Fate = "offered"  // to somebody else
	FateReleased Fate = "released" // from a provider's hold
	FateRemoved  Fate = "removed"
	FateRebooted Fate = "rebooted"
)

// GivenUp reports whether it is known to have been given up.
func (l Loss) GivenUp() bool { return l.Fate != "" && l.Fate != FateUnknown && l.Fate != FateKept }

// losses is one list of a report, in which a later call can find its entry.
type losses struct {
	list   []Loss
	places map[string]int
}

func (l *losses) find(key string) *Loss {
	if place, placed := l.places[key]; placed {
		return &l.list[place]
	}
	return nil
}

func (l *losses) entry(key string, first Loss) *Loss {
	if l.find(key) == nil {
		l.places[key], l.list = len(l.list), append(l.list, first)
	}
	return l.find(key)
}

// settle records a try, unless an earlier one is known to have taken effect.
func (l *Loss) settle(c *call, fate Fate, proof *upgrade.Proof) {
	switch {
	case l.GivenUp():
	case c.done:
		l.Fate, l.At, l.Proof = fate, c.Until, proof
	default:
		l.Fate, l.At = FateUnknown, c.From
	}
}

type lossLog struct{ disks, machines, members losses }

func lossesOf(top *board, calls []*call, lost []string) (disks, machines, members []Loss) {
	empty := func() losses { return losses{list: []Loss{}, places: map[string]int{}} }
	log := &lossLog{empty(), empty(), empty()}
	for _, c := range calls {
		log.takeDisk(c)
		log.takeMachine(c)
		log.takeMember(c)
	}
	if len(lost) > 0 {
		log.takeStatus(top)
	}
	// A disk gets its entry when its pod stops, and is of no interest if that was all.
	disks = slices.DeleteFunc(log.disks.list, func(l Loss) bool { return l.Fate == "" })
	for _, list := range [][]Loss{disks, log.machines.list, log.members.list} {
		slices.SortStableFunc(list, func(a, b Loss) int { return a.At.Compare(b.At) })
	}
	return disks, log.machines.list, log.members.list
}

// diskKey is the identity of the data: the pinned claims, or else the pod.
func diskKey(member model.Member) string {
	if len(member.PVCs) == 0 {
		return string(member.PodUID)
	}
	return string(member.PVCs[0].UID)
}

func (l *lossLog) disk(member model.Member) *Loss {
	emptyDir := len(member.PVCs) == 0 && member.Storage == model.StorageEmptyDir
	disk := Loss{Subject: member.String(), Node: member.Node, Claims: member.PVCs, EmptyDir: emptyDir}
	if member.HasID() {
		disk.BrokerID = &member.ID
	}
	return l.disks.entry(diskKey(member), disk)
}

func keepsDisks(stop *call) bool {
	return !slices.ContainsFunc(inputOf[activities.Stop](stop).Members, func(m model.Member) bool { return m.DiskAction != upgrade.FateKeep })
}

func (l *lossLog) takeDisk(c *call) {
	var members []model.Member
	switch c.activity {
	case activities.StopMembers.Name:
		if !keepsDisks(c) {
			members = inputOf[activities.Stop](c).Members
		}
	case activities.ScaleDown.Name, activities.AwaitFenced.Name, activities.DeletePVCs.Name:
		members = []model.Member{inputOf[model.Member](c)}
	case activities.Recommission.Name:
		// It voids any deletion that is still on its way, and says whether it came too late for that.
		in := inputOf[activities.RecommissionInput](c)
		if disk := l.disks.find(diskKey(in.Member)); disk != nil && disk.Fate == FateUnknown && len(disk.Claims) > 0 && c.done && !valueOf[bool](c) {
			disk.settle(c, FateKept, nil)
		}
	}
	for _, member := range members {
		disk, verdict := l.disk(member), valueOf[activities.Verdict](c)
		switch withPod := verdict.WithPod[member.String()]; {
		case verdict.Refused != "":
			if verdict.Proof != nil && c.activity == activities.DeletePVCs.Name {
				disk.Fate, disk.At, disk.Partly = FateUnknown, c.Until, verdict.Proof
			}
			disk.Refusals, disk.Refusal = disk.Refusals+1, verdict.Refused
			if disk.Fate != FateUnknown { // an earlier try may still take effect
				disk.settle(c, FateKept, nil)
			}
		case c.activity == activities.AwaitFenced.Name:
			disk.Stopped = cmp.Or(verdict.Proof, disk.Stopped)
		case c.activity == activities.DeletePVCs.Name && len(member.PVCs) > 0:
			disk.settle(c, FateDeleted, cmp.Or(verdict.Proof, disk.Proof))
		case disk.EmptyDir:
			disk.settle(c, FateDeleted, withPod)
		case withPod != nil: // its StatefulSet deletes the claims, unless DeleteClaims is there first
			disk.Fate, disk.At, disk.Proof = FateUnknown, c.Until, withPod
		}
	}
}

func (l *lossLog) takeMachine(c *call) {
	key := func(machine model.Machine) string { return fmt.Sprint(machine.Node, machine.UID) }
	try := func(machine model.Machine, fate Fate, proof *upgrade.Proof) {
		if earlier := l.machines.find(key(machine)); earlier != nil && earlier.GivenUp() {
			delete(l.machines.places, key(machine)) // a new order, after a failed one or a rebuild
		}
		l.machines.entry(key(machine), Loss{Subject: machine.Node}).settle(c, fate, proof)
	}
	switch c.activity {
	case activities.RemoveOrRebootMachine.Name:
		try(inputOf[activities.MachineOperation](c).Machine, FateGivenUp, valueOf[activities.MachineRelease](c).Proof)
	case activities.OfferMachine.Name:
		if c.done {
			try(inputOf[activities.DrainTarget](c).Machine, FateOffered, valueOf[activities.MachineRelease](c).Proof)
		}
	case activities.ReleaseIfEmptied.Name:
		if c.done {
			try(inputOf[activities.HookedMachine](c).Machine, FateReleased, valueOf[*upgrade.Proof](c))
		}
	case activities.AwaitRemoval.Name, activities.AwaitRestart.Name:
		if machine := l.machines.find(key(inputOf[activities.MachineOperation](c).Machine)); machine != nil && c.done {
			machine.Fate, machine.At = FateRemoved, c.Until
			if c.activity == activities.AwaitRestart.Name && !valueOf[activities.Restarted](c).Gone {
				machine.Fate = FateRebooted
			}
		}
	}
}

func (l *lossLog) takeMember(c *call) {
	switch c.activity {
	case activities.StopMembers.Name:
		if proof := valueOf[activities.Verdict](c).Proof; proof != nil {
			l.members.list = append(l.members.list, Loss{Subject: proof.Subject, Node: inputOf[activities.Stop](c).Machine.Node, Fate: FateDeleted, At: c.Until, Proof: proof})
		}
	case activities.DecommissionGhost.Name, activities.UnregisterGhost.Name:
		name, verdict := ghostbroker.Name(inputOf[activities.GhostTarget](c).Ghost), valueOf[activities.GhostVerdict](c)
		ghost := l.members.entry(name, Loss{Subject: name})
		ghost.Fate, ghost.At, ghost.Proof = FateUnknown, c.From, cmp.Or(ghost.Proof, verdict.Proof)
		if verdict.Returned {
			ghost.settle(c, FateKept, nil)
		} else if c.activity == activities.UnregisterGhost.Name && c.done {
			ghost.settle(c, FateRemoved, ghost.Proof)
		}
	case activities.RecommissionGhost.Name:
		in := inputOf[activities.GhostRecommission](c)
		switch ghost := l.members.find(ghostbroker.Name(in.Ghost)); {
		case ghost == nil || !c.done:
		case valueOf[bool](c):
			ghost.settle(c, FateRemoved, ghost.Proof)
		case !in.Ghost.Leaving && !in.Shared: // otherwise nothing may have been recalled
			ghost.settle(c, FateKept, nil)
		}
	}
}

// takeStatus adds the proofs that the children reported and that no call which is left accounts for.
func (l *lossLog) takeStatus(top *board) {
	known := map[string]bool{}
	key := func(proof *upgrade.Proof) string { return fmt.Sprint(proof.Subject, proof.ReadAt.UnixNano()) }
	for _, loss := range slices.Concat(l.disks.list, l.machines.list, l.members.list) {
		known[key(cmp.Or(loss.Proof, &upgrade.Proof{}))] = true
	}
	for _, e := range top.heard {
		for _, proof := range e.Task.Proofs {
			if known[key(&proof)] {
				continue
			}
			known[key(&proof)] = true
			loss := Loss{Subject: proof.Subject, Fate: FateDeleted, At: proof.ReadAt, Proof: &proof, FromStatus: true}
			if !e.OfGroup {
				loss.Node = e.Task.Name
			}
			switch kind, name, _ := strings.Cut(proof.Subject, " "); kind {
			case "claim":
				l.disks.list = append(l.disks.list, loss)
			case "machine":
				loss.Subject, loss.Node, loss.Fate = name, "", FateGivenUp
				l.machines.list = append(l.machines.list, loss)
			}
		}
	}
}

// evidence is the proof that stands for a loss.
func (l Loss) evidence() *upgrade.Proof {
	if l.EmptyDir {
		return cmp.Or(l.Proof, l.Stopped)
	}
	return l.Proof
}

func (l Loss) inDoubt() bool { return l.Fate == FateUnknown || l.GivenUp() && l.evidence() == nil }

func (r Report) doubtfulMachines() []Loss {
	return slices.DeleteFunc(slices.Clone(r.Machines), func(l Loss) bool { return !l.inDoubt() })
}
