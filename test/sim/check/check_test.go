package check

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Each case is a small run that breaks one rule, or that comes close and does not.

var noon = time.Date(2000, 1, 1, 12, 0, 0, 0, time.UTC)

// healthyWorld has four brokers. The first three are voters, and have the replicas of the only partition. The upgrade
// has the lock.
func healthyWorld() World {
	w := World{ClusterID: "c", LockHolder: "u", Brokers: 4, Throttles: map[string]string{"cluster": "theirs"}}
	for i := range int32(4) {
		node, pod, pvc := fmt.Sprint("old-", i), fmt.Sprint("broker-", i), fmt.Sprint("claim-", i)
		w.Nodes = append(w.Nodes, Node{Name: node, UID: node, Running: true})
		w.Pods = append(w.Pods, Pod{Name: pod, UID: pod, Node: node})
		w.PVCs = append(w.PVCs, PVC{Name: "data-" + pod, UID: pvc, Pod: pod, Node: node})
		w.Members = append(w.Members, Member{ID: i, Pod: pod, PVCUID: pvc, Broker: true, Voter: i < 3, Up: true, CaughtUp: true})
	}
	w.Partitions = []Partition{{Name: "orders/0", Replicas: []int32{0, 1, 2}, Target: []int32{0, 1, 2}, InSync: []int32{0, 1, 2}, MinInSync: 2}}
	return w
}

type change func(*World)

func worldWith(changes ...change) World {
	w := healthyWorld()
	for _, change := range changes {
		change(&w)
	}
	return w
}

func deletePVC(i int) change { return func(w *World) { w.PVCs[i].Deleted = true } }
func evict(i int) change     { return func(w *World) { w.Pods[i].Deleted = true } }
func cordon(w *World)        { w.Nodes[0].Cordoned = true }
func lagging(w *World)       { w.Partitions[0].InSync = []int32{0, 2} }
func voterBehind(w *World)   { w.Members[1].CaughtUp = false }
func noPartitions(w *World)  { w.Partitions = nil }
func unlocked(w *World)      { w.LockHolder = "" }
func noChange(*World)        {}

// effectOf returns the effect of the last change, in a world where the other changes have already happened.
func effectOf(changes ...change) Effect {
	return Effect{
		Before: worldWith(changes[:len(changes)-1]...), After: worldWith(changes...), ScheduledAt: noon, DecidedAt: noon, At: noon, BrokersAnswered: true,
	}
}

func checkEffectOf(changes ...change) func(*Checker) {
	return func(c *Checker) { c.CheckEffect(effectOf(changes...)) }
}

func checkRebuildWith(changes ...change) func(*Checker) {
	return func(c *Checker) {
		c.RecordRebuildRequest("old-0", false)
		c.CheckEffect(effectOf(changes...))
	}
}

func checkEnding(end Ending, changes ...change) func(*Checker) {
	return func(c *Checker) { c.CheckEnd(worldWith(append([]change{unlocked}, changes...)...), end) }
}

func stopAfterFault(before time.Duration) func(*Checker) {
	return func(c *Checker) {
		c.RecordFault(noon.Add(-before), healthyWorld(), "broker-1")
		c.CheckEffect(effectOf(lagging, evict(0)))
	}
}

func deleteWithProofs(proofs ...Proof) func(*Checker) {
	return func(c *Checker) {
		c.CheckEffect(effectOf(deletePVC(3)))
		c.CheckEnd(worldWith(unlocked), Ending{Phase: "aborted", Aborted: true, Proofs: proofs})
	}
}

func obstacle(age time.Duration) change {
	return func(w *World) {
		w.Obstacles = []Obstacle{{Description: "a policy refuses pods", Since: noon.Add(-age)}}
	}
}

func enterMaintenance(i int) change { return func(w *World) { w.Members[i].InMaintenance = true } }

func lateWriteThenEnd(write, left change) func(*Checker) {
	return func(c *Checker) {
		e := effectOf(write)
		e.LateWrite = true
		c.CheckEffect(e)
		c.CheckEnd(worldWith(unlocked, left), Ending{Phase: "aborted", Aborted: true})
	}
}

func takeDown(machine string, wipes bool, changes ...change) func(*Checker) {
	return func(c *Checker) {
		e := effectOf(append(changes, noChange)...)
		e.Machine, e.WipesDisks = machine, wipes
		c.CheckEffect(e)
	}
}

func database(data WorkloadData) change {
	data.Workload, data.Name, data.UID, data.Node = "shop/db", "data", "db", "old-3"
	return func(w *World) { w.WorkloadData = []WorkloadData{data} }
}

func deleteData(w *World) { w.WorkloadData[0].Deleted = true }

// withDataLossAllowed runs the steps after the loss of the database's data has been allowed and named.
func withDataLossAllowed(steps ...func(*Checker)) func(*Checker) {
	return func(c *Checker) {
		c.request.AllowDataLossOf = []string{"shop/db"}
		c.RecordListedLoss("shop/db", "data")
		for _, step := range steps {
			step(c)
		}
	}
}

func TestEachRuleCanBeBroken(t *testing.T) {
	const none = Rule(0)
	aborted := Ending{Phase: "aborted", Aborted: true}
	force := func(w *World) { w.Pods = w.Pods[:3] }
	cases := []struct {
		name   string
		breaks Rule
		run    func(*Checker)
	}{
		{"an empty broker's PVC is deleted", none, checkEffectOf(deletePVC(3))},
		{"a PVC is deleted while its broker could not come back", RehearseBeforeHarm, checkEffectOf(obstacle(time.Hour), deletePVC(3))},
		{"the obstacle has only just appeared", none, checkEffectOf(obstacle(time.Second), deletePVC(3))},
		{"a PVC with a replica is deleted", ProofBeforeLoss, checkEffectOf(deletePVC(0))},
		{"a machine with a replica is removed", ProofBeforeLoss, takeDown("old-0", true)},
		{"a machine with a replica is rebooted", none, takeDown("old-0", false)},
		{"a rebuild has enough copies", none, checkRebuildWith(deletePVC(0))},
		{"a rebuild has too few copies", ProofBeforeLoss, checkRebuildWith(lagging, deletePVC(0))},
		{"a voter's PVC is deleted while another is behind", ProofBeforeLoss, checkEffectOf(noPartitions, voterBehind, deletePVC(0))},
		{"a deletion has its proof", none, deleteWithProofs(Proof{Subject: "claim x (claim-3)", Evidence: "empty"})},
		{"only the proof of another PVC is recorded", ProofBeforeLoss, deleteWithProofs(Proof{Subject: "claim x (claim-2)", Evidence: "empty"})},

		{"a PVC is deleted after an error", UnknownIsNotGone, func(c *Checker) {
			e := effectOf(deletePVC(3))
			e.BrokersAnswered = false
			c.CheckEffect(e)
		}},
		{"a pod is forced off a machine that runs", UnknownIsNotGone, checkEffectOf(force)},
		{"a pod is forced off a machine that is off", none, checkEffectOf(func(w *World) { w.Nodes[3].Running = false }, force)},
		{"the node of a running machine is deleted", UnknownIsNotGone, checkEffectOf(func(w *World) { w.Nodes = w.Nodes[:3] })},
		{"success is claimed for a node that was not upgraded", UnknownIsNotGone, checkEnding(Ending{Phase: "succeeded"})},

		{"a late delete hits the new PVC", IdentityIsRecorded, checkEffectOf(func(w *World) { w.PVCs[3].CreatedAt = noon.Add(time.Minute) }, deletePVC(3))},
		{"a deletion names no UID", IdentityIsRecorded, func(c *Checker) {
			e := effectOf(deletePVC(3))
			e.LacksUID = true
			c.CheckEffect(e)
		}},
		{"a late eviction hits the new pod", IdentityIsRecorded, checkEffectOf(func(w *World) { w.Pods[3].CreatedAt = noon.Add(time.Minute) }, evict(3))},

		{"two brokers run on one machine", ClientsComeFirst, checkEffectOf(func(w *World) { w.PVCs[3].Node, w.Pods[3].Node = "old-0", "old-0" })},

		{"one broker is stopped", none, checkEffectOf(evict(0))},
		{"a broker is stopped while another lags", QuorumsArePreserved, checkEffectOf(lagging, evict(0))},
		{"a broker is stopped while another is stopping", QuorumsArePreserved, checkEffectOf(evict(1), evict(0))},
		{"a machine is rebooted under a broker while another lags", QuorumsArePreserved, takeDown("old-0", false, lagging)},
		{"the other broker failed too recently to be seen", none, stopAfterFault(time.Second)},
		{"the other broker failed long before", QuorumsArePreserved, stopAfterFault(time.Minute)},
		{"a voter is stopped while another is behind", QuorumsArePreserved, checkEffectOf(noPartitions, voterBehind, evict(0))},
		{"a replica is dropped and none added", QuorumsArePreserved, checkEffectOf(func(w *World) { w.Partitions[0].Target = []int32{1, 2} })},

		{"a PVC on another node is deleted", OnlyARequestDestroys, checkEffectOf(noPartitions, deletePVC(1))},
		{"a network disk is deleted", OnlyARequestDestroys, checkEffectOf(func(w *World) { w.PVCs[3].Node = "" }, deletePVC(3))},
		{"another node's broker is decommissioned", OnlyARequestDestroys, checkEffectOf(func(w *World) { w.Members[1].Decommissioning = true })},
		{"another node's broker is stopped", OnlyARequestDestroys, checkEffectOf(evict(1))},
		{"a disk that was to be kept is deleted", OnlyARequestDestroys, func(c *Checker) {
			c.request.KeepsDisks = true
			c.CheckEffect(effectOf(deletePVC(3)))
		}},

		{"an abort leaves nothing", none, checkEnding(aborted)},
		{"a cordon is left", UndoOnlyOwnChanges, checkEnding(aborted, cordon)},
		{"a cordon is left and explained", none,
			checkEnding(Ending{Phase: "aborted", Aborted: true, Notes: []string{"Node old-0 stays cordoned: ..."}}, cordon)},
		{"an annotation is left", UndoOnlyOwnChanges, checkEnding(aborted, func(w *World) { w.ActiveChanges = []string{"decant/stage"} })},
		{"the lock is left", UndoOnlyOwnChanges, checkEnding(aborted, func(w *World) { w.LockHolder = "u" })},
		{"a surge broker is left", UndoOnlyOwnChanges, checkEnding(aborted, func(w *World) { w.Brokers++ })},
		{"a broker is left decommissioned", UndoOnlyOwnChanges, checkEnding(aborted, func(w *World) { w.Members = w.Members[1:] })},
		{"a machine is left", UndoOnlyOwnChanges, checkEnding(Ending{Phase: "aborted", Aborted: true, ExtraMachines: 1})},
		{"a maintenance flag is left", UndoOnlyOwnChanges, checkEnding(aborted, enterMaintenance(0))},
		{"a person's throttle is removed", UndoOnlyOwnChanges, checkEnding(aborted, func(w *World) { w.Throttles = nil })},
		{"a late write leaves a maintenance flag", none, lateWriteThenEnd(enterMaintenance(0), enterMaintenance(0))},
		{"a maintenance flag is left that the late write did not set", UndoOnlyOwnChanges, lateWriteThenEnd(enterMaintenance(0), enterMaintenance(1))},
		{"a person's cordon is lifted", UndoOnlyOwnChanges, func(c *Checker) {
			c.RecordPersonChange(noon, healthyWorld(), worldWith(cordon))
			c.CheckEffect(effectOf(cordon, func(w *World) { w.Nodes[0].Cordoned = false }))
		}},

		{"a broker is stopped without the lock", OneUpgradeAtATime, checkEffectOf(unlocked, evict(0))},
		{"another upgrade's lock is removed", OneUpgradeAtATime, checkEffectOf(func(w *World) { w.LockHolder = "other" }, unlocked)},

		{"the upgrade stays blocked after every fault is fixed", BlockedIsAState, checkEnding(Ending{Phase: "blocked"})},
		{"the upgrade fails where it should wait", BlockedIsAState, checkEnding(Ending{Phase: "failed"})},
		{"a blocker names no fix", BlockedIsAState,
			checkEnding(Ending{Phase: "aborted", Aborted: true, Blockers: []Blocker{{Reason: "r", Subject: "s", Message: "m"}}})},

		{"a database is wiped without an allowance", AllLossesAreListed, func(c *Checker) {
			c.RecordListedLoss("shop/db", "data")
			takeDown("old-3", true, database(WorkloadData{IsPVC: true}))(c)
		}},
		{"a database is wiped that nothing has named", AllLossesAreListed, func(c *Checker) {
			c.request.AllowDataLossOf = []string{"shop/db"}
			takeDown("old-3", true, database(WorkloadData{IsPVC: true}))(c)
		}},
		{"an emptyDir is evicted without an allowance", AllLossesAreListed, checkEffectOf(database(WorkloadData{}), deleteData)},
		{"an allowed emptyDir is evicted", none, withDataLossAllowed(checkEffectOf(database(WorkloadData{}), deleteData))},
		{"an allowed PVC is deleted before its machine is gone", AllLossesAreListed,
			withDataLossAllowed(checkEffectOf(database(WorkloadData{IsPVC: true, MachineOff: true}), deleteData))},
		{"an allowed PVC is deleted after its machine is gone", none,
			withDataLossAllowed(checkEffectOf(database(WorkloadData{IsPVC: true, MachineGone: true}), deleteData))},
		{"an allowed PVC is left on a machine that is gone", AllLossesAreListed,
			withDataLossAllowed(takeDown("old-3", true, database(WorkloadData{IsPVC: true})),
				checkEnding(aborted, database(WorkloadData{IsPVC: true, MachineGone: true})))},
	}
	var broken []Rule
	for _, c := range cases {
		broken = append(broken, c.breaks)
		t.Run(c.name, func(t *testing.T) {
			checker := New(Request{UpgradeID: "u", Nodes: []string{"old-0", "old-3"}}, healthyWorld())
			c.run(checker)
			if c.breaks == none {
				assert.Empty(t, checker.Violations)
			} else {
				assert.True(t, slices.ContainsFunc(checker.Violations, func(v Violation) bool { return v.Rule == c.breaks }), "found only %v", checker.Violations)
			}
		})
	}
	for rule := ProofBeforeLoss; rule <= BlockedIsAState; rule++ {
		assert.Contains(t, broken, rule)
	}
	assert.Subset(t, broken, []Rule{AllLossesAreListed, ClientsComeFirst})
}
