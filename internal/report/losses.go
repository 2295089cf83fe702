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
// that this was safe. A machine that was rebooted, or left for somebody else to upgrade, is listed as a Loss too.
//
// Some JSON names differ from their fields' names, because the JSON names are already released and must not change.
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
	// Proof is the proof that the activity read just before the deletion or removal. It is nil if the result of that
	// activity attempt never reached Temporal.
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
	// FromStatus is true if the entry was made from the copy of the proof in the run's status, because the history that
	// contains the activity is missing.
	FromStatus bool `json:"fromStatus,omitempty"`
}

// Result is what happened to the subject of a Loss, according to the histories.
type Result string

// The results.
const (
	ResultUnknown    Result = "unknown" // the activity was scheduled, and has no recorded result
	ResultKept       Result = "kept"    // the proof failed, or the deletion was cancelled
	ResultDeleted    Result = "deleted"
	ResultRequested  Result = "given-up" // the provider was asked to remove or reboot the machine; completion is not recorded
	ResultHandedOver Result = "offered"  // the machine was left for somebody else to upgrade
	ResultReleased   Result = "released" // the machine's lifecycle hook was released
	ResultRemoved    Result = "removed"
	ResultRebooted   Result = "rebooted"
)

// tookEffect reports whether the deletion, or the operation on the machine, is known to have taken place.
func (l Loss) tookEffect() bool {
	return l.Result != "" && l.Result != ResultUnknown && l.Result != ResultKept
}

// lossList is one of the report's lists of losses. index maps a key to a position in list, so that a later activity
// call can update the entry that an earlier call added.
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

// recordAttempt sets the loss's result and proof if the call finished, and sets the result to ResultUnknown if it did
// not. It changes nothing if an earlier attempt is known to have taken effect.
func (l *Loss) recordAttempt(c *activityCall, result Result, proof *upgrade.Proof) {
	switch {
	case l.tookEffect():
	case c.done:
		l.Result, l.At, l.Proof = result, c.Until, proof
	default:
		l.Result, l.At = ResultUnknown, c.From
	}
}

// lossCollector builds the report's lists of disks, machines and members from the activity calls.
type lossCollector struct{ disks, machines, members lossList }

func lossesOf(root *rootRecord, calls []*activityCall, missingIDs []string) (disks, machines, members []Loss) {
	collector := &lossCollector{newLossList(), newLossList(), newLossList()}
	for _, c := range calls {
		collector.addDiskCall(c)
		collector.addMachineCall(c)
		collector.addMemberCall(c)
	}
	if len(missingIDs) > 0 {
		collector.addFromStatus(root)
	}
	// A disk is added to the list, without a result, as soon as Decant stops its pod. Drop the disks that never got a
	// result.
	disks = slices.DeleteFunc(collector.disks.list, func(l Loss) bool { return l.Result == "" })
	for _, list := range [][]Loss{disks, collector.machines.list, collector.members.list} {
		slices.SortStableFunc(list, func(a, b Loss) int { return a.At.Compare(b.At) })
	}
	return disks, collector.machines.list, collector.members.list
}

// diskKey identifies a member's disk by the UID of the member's first PVC. For a member without a PVC, it uses the UID
// of the pod.
func diskKey(member model.Member) string {
	if len(member.PVCs) == 0 {
		return string(member.PodUID)
	}
	return string(member.PVCs[0].UID)
}

func (l *lossCollector) findOrAddDisk(member model.Member) *Loss {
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

func (l *lossCollector) addDiskCall(c *activityCall) {
	var members []model.Member
	switch c.activity {
	case activities.StopMembers.Name:
		if !stopKeepsDisks(c) {
			members = inputOf[activities.MemberStop](c).Members
		}
	case activities.ScaleDown.Name, activities.AwaitFenced.Name, activities.DeletePVCs.Name:
		members = []model.Member{inputOf[model.Member](c)}
	case activities.Recommission.Name:
		// Recommission makes sure that a PVC deletion that is still in flight can no longer take effect. If it returns
		// false, the point of no return had not been passed, so the disk was kept.
		disk := l.disks.find(diskKey(inputOf[activities.RecommissionInput](c).Member))
		if disk != nil && disk.Result == ResultUnknown && len(disk.PVCs) > 0 && c.done && !resultOf[bool](c) {
			disk.recordAttempt(c, ResultKept, nil)
		}
	}
	for _, member := range members {
		disk, verdict := l.findOrAddDisk(member), resultOf[activities.Verdict](c)
		switch podProof := verdict.PodProofs[member.String()]; {
		case verdict.Refusal != "":
			if verdict.Proof != nil && c.activity == activities.DeletePVCs.Name {
				disk.Result, disk.At, disk.PartialProof = ResultUnknown, c.Until, verdict.Proof
			}
			disk.ProofFailures, disk.LastProofFailure = disk.ProofFailures+1, verdict.Refusal
			if disk.Result != ResultUnknown { // an unknown result stays unknown, because that deletion may still take effect
				disk.recordAttempt(c, ResultKept, nil)
			}
		case c.activity == activities.AwaitFenced.Name:
			disk.ProofAfterStop = cmp.Or(verdict.Proof, disk.ProofAfterStop)
		case c.activity == activities.DeletePVCs.Name && len(member.PVCs) > 0:
			disk.recordAttempt(c, ResultDeleted, cmp.Or(verdict.Proof, disk.Proof))
		case disk.EmptyDir:
			disk.recordAttempt(c, ResultDeleted, podProof)
		case podProof != nil: // the StatefulSet controller deletes these PVCs with the pod, unless DeletePVCs does so first
			disk.Result, disk.At, disk.Proof = ResultUnknown, c.Until, podProof
		}
	}
}

func (l *lossCollector) addMachineCall(c *activityCall) {
	key := func(machine model.Machine) string { return fmt.Sprint(machine.Node, machine.UID) }
	recordOperation := func(machine model.Machine, result Result, proof *upgrade.Proof) {
		if earlier := l.machines.find(key(machine)); earlier != nil && earlier.tookEffect() {
			delete(l.machines.index, key(machine)) // a further operation on the machine, after a failure or a rebuild, gets a new entry
		}
		l.machines.findOrAdd(key(machine), Loss{Subject: machine.Node}).recordAttempt(c, result, proof)
	}
	switch c.activity {
	case activities.RemoveOrRebootMachine.Name:
		recordOperation(inputOf[activities.MachineOperation](c).Machine, ResultRequested, resultOf[activities.MachineHandover](c).Proof)
	case activities.HandOverMachine.Name:
		if c.done {
			recordOperation(inputOf[activities.DrainTarget](c).Machine, ResultHandedOver, resultOf[activities.MachineHandover](c).Proof)
		}
	case activities.ReleaseHookIfEmptied.Name:
		if c.done {
			recordOperation(inputOf[activities.HookedMachine](c).Machine, ResultReleased, resultOf[*upgrade.Proof](c))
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

func (l *lossCollector) addMemberCall(c *activityCall) {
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
		case !in.Ghost.Leaving && !in.SharesLock: // with Leaving or SharesLock, the decommission may still be going on
			ghost.recordAttempt(c, ResultKept, nil)
		}
	}
}

// addFromStatus adds the losses whose histories are missing. It finds them through their proofs, which the child
// workflows also reported to the root workflow for its status.
func (l *lossCollector) addFromStatus(root *rootRecord) {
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
			// The first word of a proof's subject says what was destroyed: "claim" for a PVC, or "machine". Stored
			// histories contain these words.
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

// proofToShow returns the proof that the report shows for the loss, or nil if no proof is on record.
func (l Loss) proofToShow() *upgrade.Proof {
	if l.EmptyDir {
		return cmp.Or(l.Proof, l.ProofAfterStop)
	}
	return l.Proof
}

// lacksResultOrProof reports whether the loss's result is unknown, or the loss took effect with no proof on record.
func (l Loss) lacksResultOrProof() bool {
	return l.Result == ResultUnknown || l.tookEffect() && l.proofToShow() == nil
}

// workloadLossesOf lists the destroyed volumes of workloads other than brokers and voters. The activity RecordLosses
// lists such volumes just before each drain. If a volume was lost with its machine, its entry copies the Result and the
// Proof of the machine's entry.
func workloadLossesOf(calls []*activityCall, machines []Loss) []Loss {
	volumes := newLossList()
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
					volumes.findOrAdd(key, Loss{Subject: subject, Node: node, Proof: proof})
					if volume.Evicted {
						erasedByDrain[node] = append(erasedByDrain[node], key)
					}
				}
			}
		case activities.Drain.Name:
			for _, key := range erasedByDrain[inputOf[activities.DrainTarget](c).Machine.Node] {
				volumes.find(key).recordAttempt(c, ResultDeleted, volumes.find(key).Proof)
			}
		case activities.DeleteLostPVCs.Name:
			result := resultOf[activities.PVCDeletions](c)
			for _, pvc := range inputOf[activities.LostPVCs](c).PVCs {
				if loss := volumes.find(pvc.String()); loss != nil && (!c.done || slices.Contains(result.Deleted, pvc)) {
					loss.recordAttempt(c, ResultDeleted, result.Proof)
				}
			}
		}
	}
	lastMachineByNode := map[string]Loss{}
	for _, machine := range machines {
		lastMachineByNode[machine.Subject] = machine
	}
	for i := range volumes.list {
		if loss := &volumes.list[i]; loss.Result == "" {
			machine := lastMachineByNode[loss.Node]
			loss.Result, loss.At, loss.Proof = machine.Result, machine.At, machine.Proof
		}
	}
	return slices.DeleteFunc(volumes.list, func(loss Loss) bool { return loss.Result == "" })
}

// volumeKey identifies a volume. The key of a PVC is its namespace/name.
func volumeKey(node string, data upgrade.WorkloadData, volume upgrade.LostVolume) string {
	if volume.Type == upgrade.VolumePVC {
		return data.Namespace() + "/" + volume.Name
	}
	return fmt.Sprint(node, " ", data.Kind, " ", data.Workload, " ", volume)
}
