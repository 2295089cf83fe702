package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Loss is a disk, machine, member or volume that the run deliberately destroyed, or tried to destroy, with the proof
// that this was safe. A machine that was rebooted, or left for somebody else to upgrade, is listed as a Loss too. A
// JSON name that differs from its field is the released name.
type Loss struct {
	// Subject is a pod as namespace/name, a machine, a ghost broker or a volume.
	Subject string `json:"subject"`
	// BrokerID is the id of the broker that owned the disk. Proofs name the broker by this id, which can differ from
	// the ordinal in the pod's name.
	BrokerID *int32 `json:"brokerID,omitempty"`
	// Node is where the disk or the pod was.
	Node string `json:"node,omitempty"`
	// A disk consists either of PVCs or of an emptyDir, which is erased with its pod.
	PVCs     []model.PVC `json:"claims,omitempty"`
	EmptyDir bool        `json:"emptyDir,omitempty"`
	Result   Result      `json:"fate"`
	// At is when the history recorded the result. If the result is unknown, At is the time of the last attempt.
	At time.Time `json:"at"`
	// Proof was read by the activity that did the deletion or removal. It is nil if that attempt's result never reached
	// Temporal.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// ProofAfterStop is the proof that was read after the disk's pod had stopped. For an emptyDir, it takes the place
	// of a missing Proof.
	ProofAfterStop *upgrade.Proof `json:"stopped,omitempty"`
	// PartialProof is set if only some of the disk's PVCs were deleted. The proof passed for those PVCs, and then
	// failed for the others.
	PartialProof *upgrade.Proof `json:"partly,omitempty"`
	// ProofFailures counts how often the proof failed, and LastProofFailure is the reason for the last failure.
	ProofFailures    int    `json:"refusals,omitempty"`
	LastProofFailure string `json:"refusal,omitempty"`
	// FromStatus is true if the activity's history is missing, so that only the status's copy of the proof is left.
	FromStatus bool `json:"fromStatus,omitempty"`
}

// Result is what happened to the subject of a Loss, according to the histories.
type Result string

// The results.
const (
	ResultUnknown   Result = "unknown" // the activity was scheduled, and has no recorded result
	ResultKept      Result = "kept"    // the proof failed, or the deletion was cancelled
	ResultDeleted   Result = "deleted"
	ResultRequested Result = "given-up" // the provider was asked to remove or reboot the machine, and was not seen to do so
	ResultOffered   Result = "offered"  // the machine was left for somebody else to upgrade
	ResultReleased  Result = "released" // the machine's lifecycle hook was released
	ResultRemoved   Result = "removed"
	ResultRebooted  Result = "rebooted"
)

// tookEffect reports whether the deletion, or the operation on the machine, is known to have taken place.
func (l Loss) tookEffect() bool {
	return l.Result != "" && l.Result != ResultUnknown && l.Result != ResultKept
}

// lossList is one of the report's lists of losses. Its index lets a later activity call update the entry of an earlier
// call.
type lossList struct {
	list  []Loss
	index map[string]int
}

func newLossList() lossList { return lossList{list: []Loss{}, index: map[string]int{}} }

func (l *lossList) find(key string) *Loss {
	if i, found := l.index[key]; found {
		return &l.list[i]
	}
	return nil
}

func (l *lossList) findOrAdd(key string, initial Loss) *Loss {
	if l.find(key) == nil {
		l.index[key], l.list = len(l.list), append(l.list, initial)
	}
	return l.find(key)
}

// recordAttempt records the result of a call, unless an earlier attempt is known to have taken effect.
func (l *Loss) recordAttempt(c *activityCall, result Result, proof *upgrade.Proof) {
	switch {
	case l.tookEffect():
	case c.done:
		l.Result, l.At, l.Proof = result, c.Until, proof
	default:
		l.Result, l.At = ResultUnknown, c.From
	}
}

type lossLog struct{ disks, machines, members lossList }

func lossesOf(root *rootRecord, calls []*activityCall, missingIDs []string) (disks, machines, members []Loss) {
	log := &lossLog{newLossList(), newLossList(), newLossList()}
	for _, c := range calls {
		log.addDiskCall(c)
		log.addMachineCall(c)
		log.addMemberCall(c)
	}
	if len(missingIDs) > 0 {
		log.addFromStatus(root)
	}
	// A disk gets its entry when its pod stops. Drop the entry if nothing else happened to the disk.
	disks = slices.DeleteFunc(log.disks.list, func(l Loss) bool { return l.Result == "" })
	for _, list := range [][]Loss{disks, log.machines.list, log.members.list} {
		slices.SortStableFunc(list, func(a, b Loss) int { return a.At.Compare(b.At) })
	}
	return disks, log.machines.list, log.members.list
}

// diskKey identifies a member's data by the UID of its first recorded PVC, or by the UID of its pod if it has no PVC.
func diskKey(member model.Member) string {
	if len(member.PVCs) == 0 {
		return string(member.PodUID)
	}
	return string(member.PVCs[0].UID)
}

func (l *lossLog) disk(member model.Member) *Loss {
	emptyDir := len(member.PVCs) == 0 && member.Storage == model.StorageEmptyDir
	disk := Loss{Subject: member.String(), Node: member.Node, PVCs: member.PVCs, EmptyDir: emptyDir}
	if member.HasID() {
		disk.BrokerID = &member.ID
	}
	return l.disks.findOrAdd(diskKey(member), disk)
}

func stopKeepsDisks(stop *activityCall) bool {
	return lists.All(inputOf[activities.MemberStop](stop).Members, func(m model.Member) bool { return m.DiskAction == upgrade.FateKeep })
}

func (l *lossLog) addDiskCall(c *activityCall) {
	var members []model.Member
	switch c.activity {
	case activities.StopMembers.Name:
		if !stopKeepsDisks(c) {
			members = inputOf[activities.MemberStop](c).Members
		}
	case activities.ScaleDown.Name, activities.AwaitFenced.Name, activities.DeletePVCs.Name:
		members = []model.Member{inputOf[model.Member](c)}
	case activities.Recommission.Name:
		// Recommission keeps a PVC deletion that is still in flight from taking effect. It returns true if the deletion
		// had already happened.
		disk := l.disks.find(diskKey(inputOf[activities.RecommissionInput](c).Member))
		if disk != nil && disk.Result == ResultUnknown && len(disk.PVCs) > 0 && c.done && !resultOf[bool](c) {
			disk.recordAttempt(c, ResultKept, nil)
		}
	}
	for _, member := range members {
		disk, verdict := l.disk(member), resultOf[activities.Verdict](c)
		switch podProof := verdict.PodProofs[member.String()]; {
		case verdict.Refusal != "":
			if verdict.Proof != nil && c.activity == activities.DeletePVCs.Name {
				disk.Result, disk.At, disk.PartialProof = ResultUnknown, c.Until, verdict.Proof
			}
			disk.ProofFailures, disk.LastProofFailure = disk.ProofFailures+1, verdict.Refusal
			if disk.Result != ResultUnknown { // an earlier attempt may still take effect
				disk.recordAttempt(c, ResultKept, nil)
			}
		case c.activity == activities.AwaitFenced.Name:
			disk.ProofAfterStop = cmp.Or(verdict.Proof, disk.ProofAfterStop)
		case c.activity == activities.DeletePVCs.Name && len(member.PVCs) > 0:
			disk.recordAttempt(c, ResultDeleted, cmp.Or(verdict.Proof, disk.Proof))
		case disk.EmptyDir:
			disk.recordAttempt(c, ResultDeleted, podProof)
		case podProof != nil: // the StatefulSet controller deletes the PVCs with the pod, unless DeletePVCs deletes them first
			disk.Result, disk.At, disk.Proof = ResultUnknown, c.Until, podProof
		}
	}
}

func (l *lossLog) addMachineCall(c *activityCall) {
	key := func(machine model.Machine) string { return fmt.Sprint(machine.Node, machine.UID) }
	attempt := func(machine model.Machine, result Result, proof *upgrade.Proof) {
		if earlier := l.machines.find(key(machine)); earlier != nil && earlier.tookEffect() {
			delete(l.machines.index, key(machine)) // this is a new operation, after a failed operation or a rebuild
		}
		l.machines.findOrAdd(key(machine), Loss{Subject: machine.Node}).recordAttempt(c, result, proof)
	}
	switch c.activity {
	case activities.RemoveOrRebootMachine.Name:
		attempt(inputOf[activities.MachineOperation](c).Machine, ResultRequested, resultOf[activities.MachineHandover](c).Proof)
	case activities.OfferMachine.Name:
		if c.done {
			attempt(inputOf[activities.DrainTarget](c).Machine, ResultOffered, resultOf[activities.MachineHandover](c).Proof)
		}
	case activities.ReleaseIfEmptied.Name:
		if c.done {
			attempt(inputOf[activities.HookedMachine](c).Machine, ResultReleased, resultOf[*upgrade.Proof](c))
		}
	case activities.AwaitRemoval.Name, activities.AwaitRestart.Name:
		if machine := l.machines.find(key(inputOf[activities.MachineOperation](c).Machine)); machine != nil && c.done {
			machine.Result, machine.At = ResultRemoved, c.Until
			if c.activity == activities.AwaitRestart.Name && !resultOf[activities.RestartResult](c).Gone {
				machine.Result = ResultRebooted
			}
		}
	}
}

func (l *lossLog) addMemberCall(c *activityCall) {
	switch c.activity {
	case activities.StopMembers.Name:
		if proof := resultOf[activities.Verdict](c).Proof; proof != nil {
			node := inputOf[activities.MemberStop](c).Machine.Node
			l.members.list = append(l.members.list, Loss{Subject: proof.Subject, Node: node, Result: ResultDeleted, At: c.Until, Proof: proof})
		}
	case activities.DecommissionGhost.Name, activities.UnregisterGhost.Name:
		name, verdict := ghostbroker.Name(inputOf[activities.GhostTarget](c).Ghost), resultOf[activities.GhostVerdict](c)
		ghost := l.members.findOrAdd(name, Loss{Subject: name})
		ghost.Result, ghost.At, ghost.Proof = ResultUnknown, c.From, cmp.Or(ghost.Proof, verdict.Proof)
		if verdict.Returned {
			ghost.recordAttempt(c, ResultKept, nil)
		} else if c.activity == activities.UnregisterGhost.Name && c.done {
			ghost.recordAttempt(c, ResultRemoved, ghost.Proof)
		}
	case activities.RecommissionGhost.Name:
		in := inputOf[activities.GhostRecommission](c)
		switch ghost := l.members.find(ghostbroker.Name(in.Ghost)); {
		case ghost == nil || !c.done:
		case resultOf[bool](c):
			ghost.recordAttempt(c, ResultRemoved, ghost.Proof)
		case !in.Ghost.Leaving && !in.SharesLock: // otherwise the decommission may not have been cancelled
			ghost.recordAttempt(c, ResultKept, nil)
		}
	}
}

// addFromStatus adds the proofs that the child workflows reported and that appear in none of the remaining histories.
func (l *lossLog) addFromStatus(root *rootRecord) {
	known := map[string]bool{}
	key := func(proof *upgrade.Proof) string { return fmt.Sprint(proof.Subject, proof.ReadAt.UnixNano()) }
	for _, loss := range slices.Concat(l.disks.list, l.machines.list, l.members.list) {
		known[key(cmp.Or(loss.Proof, &upgrade.Proof{}))] = true
	}
	for _, update := range root.updates {
		for _, proof := range update.Task.Proofs {
			if known[key(&proof)] {
				continue
			}
			known[key(&proof)] = true
			loss := Loss{Subject: proof.Subject, Result: ResultDeleted, At: proof.ReadAt, Proof: &proof, FromStatus: true}
			if !update.IsClusterTask {
				loss.Node = update.Task.Name
			}
			// The first word of a proof's subject is recorded in histories, and says what kind of thing was destroyed.
			switch kind, name, _ := strings.Cut(proof.Subject, " "); kind {
			case "claim":
				l.disks.list = append(l.disks.list, loss)
			case "machine":
				loss.Subject, loss.Node, loss.Result = name, "", ResultRequested
				l.machines.list = append(l.machines.list, loss)
			}
		}
	}
}

// evidence returns the proof to show for the loss, or nil if no proof is on record.
func (l Loss) evidence() *upgrade.Proof {
	if l.EmptyDir {
		return cmp.Or(l.Proof, l.ProofAfterStop)
	}
	return l.Proof
}

// isUnverified reports whether the result is unknown, or the loss took effect with no proof on record.
func (l Loss) isUnverified() bool {
	return l.Result == ResultUnknown || l.tookEffect() && l.evidence() == nil
}

// workloadLossesOf lists the volumes of other workloads that the run destroyed, as they were recorded just before each
// drain. A volume that was lost with its machine gets the result and the proof of that machine.
func workloadLossesOf(calls []*activityCall, machines []Loss) []Loss {
	log := newLossList()
	// erasedByDrain has, for each node, the keys of the volumes that are erased when their pods are evicted.
	erasedByDrain := map[string][]string{}
	for _, c := range calls {
		switch c.activity {
		case activities.RecordLosses.Name:
			node := inputOf[activities.LossInspection](c).Machine.Node
			for _, data := range resultOf[model.AllowedLoss](c).Data {
				for _, volume := range data.Volumes {
					key, subject := volumeKey(node, data, volume), fmt.Sprintf("%s of %s %s", volume, data.Kind, data.Workload)
					proof := &upgrade.Proof{Subject: subject, Evidence: "the request allows its loss", ReadAt: c.Until}
					log.findOrAdd(key, Loss{Subject: subject, Node: node, Proof: proof})
					if volume.Evicted {
						erasedByDrain[node] = append(erasedByDrain[node], key)
					}
				}
			}
		case activities.Drain.Name:
			for _, key := range erasedByDrain[inputOf[activities.DrainTarget](c).Machine.Node] {
				log.find(key).recordAttempt(c, ResultDeleted, log.find(key).Proof)
			}
		case activities.DeleteLostPVCs.Name:
			result := resultOf[activities.PVCDeletions](c)
			for _, pvc := range inputOf[activities.LostPVCs](c).PVCs {
				if loss := log.find(pvc.String()); loss != nil && (!c.done || slices.Contains(result.Deleted, pvc)) {
					loss.recordAttempt(c, ResultDeleted, result.Proof)
				}
			}
		}
	}
	lastMachineByNode := map[string]Loss{}
	for _, machine := range machines {
		lastMachineByNode[machine.Subject] = machine
	}
	for i := range log.list {
		if loss := &log.list[i]; loss.Result == "" {
			machine := lastMachineByNode[loss.Node]
			loss.Result, loss.At, loss.Proof = machine.Result, machine.At, machine.Proof
		}
	}
	return slices.DeleteFunc(log.list, func(loss Loss) bool { return loss.Result == "" })
}

// volumeKey identifies a volume. The key of a PVC is its namespace/name.
func volumeKey(node string, data upgrade.WorkloadData, volume upgrade.LostVolume) string {
	if volume.Type == upgrade.VolumePVC {
		return data.Namespace() + "/" + volume.Name
	}
	return fmt.Sprint(node, " ", data.Kind, " ", data.Workload, " ", volume)
}
