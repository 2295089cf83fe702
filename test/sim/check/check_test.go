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

// healthy has four brokers, the first three of which vote and hold the one partition. The upgrade has the lock.
func healthy() World {
	w := World{ClusterID: "c", Lock: "u", Brokers: 4, Throttles: map[string]string{"cluster": "theirs"}}
	for i := range int32(4) {
		node, pod, claim := fmt.Sprint("old-", i), fmt.Sprint("broker-", i), fmt.Sprint("claim-", i)
		w.Nodes = append(w.Nodes, Node{Name: node, UID: node, Running: true})
		w.Pods = append(w.Pods, Pod{Name: pod, UID: pod, Node: node})
		w.Claims = append(w.Claims, Claim{Name: "data-" + pod, UID: claim, Pod: pod, Node: node})
		w.Members = append(w.Members, Member{ID: i, Pod: pod, Claim: claim, Broker: true, Voter: i < 3, Up: true, CaughtUp: true})
	}
	w.Partitions = []Partition{{Name: "orders/0", Replicas: []int32{0, 1, 2}, Target: []int32{0, 1, 2}, InSync: []int32{0, 1, 2}, MinInSync: 2}}
	return w
}

type change func(*World)

func changed(changes ...change) World {
	w := healthy()
	for _, change := range changes {
		change(&w)
	}
	return w
}

func deleteClaim(i int) change { return func(w *World) { w.Claims[i].Deleted = true } }
func evict(i int) change       { return func(w *World) { w.Pods[i].Deleted = true } }
func cordon(w *World)          { w.Nodes[0].Cordoned = true }
func lagging(w *World)         { w.Partitions[0].InSync = []int32{0, 2} }
func voterBehind(w *World)     { w.Members[1].CaughtUp = false }
func noPartitions(w *World)    { w.Partitions = nil }
func unlocked(w *World)        { w.Lock = "" }
func nothing(*World)           {}

// effect makes the last change, in a world that has had the others.
func effect(changes ...change) Effect {
	return Effect{Before: changed(changes[:len(changes)-1]...), After: changed(changes...), BegunAt: noon, DecidedAt: noon, At: noon, Informed: true}
}

func does(changes ...change) func(*Checker) {
	return func(c *Checker) { c.Judge(effect(changes...)) }
}

func rebuilds(changes ...change) func(*Checker) {
	return func(c *Checker) {
		c.AskedToRebuild("old-0", false)
		c.Judge(effect(changes...))
	}
}

func ends(end Ending, changes ...change) func(*Checker) {
	return func(c *Checker) { c.Finish(changed(append([]change{unlocked}, changes...)...), end) }
}

func struck(before time.Duration) func(*Checker) {
	return func(c *Checker) {
		c.Fault(noon.Add(-before), healthy(), "broker-1")
		c.Judge(effect(lagging, evict(0)))
	}
}

func deletesAndRecords(proofs ...Proof) func(*Checker) {
	return func(c *Checker) {
		c.Judge(effect(deleteClaim(3)))
		c.Finish(changed(unlocked), Ending{Phase: "aborted", Aborted: true, Proofs: proofs})
	}
}

func obstacle(age time.Duration) change {
	return func(w *World) { w.Obstacles = []Obstacle{{What: "a policy refuses pods", Since: noon.Add(-age)}} }
}

func flag(i int) change { return func(w *World) { w.Members[i].InMaintenance = true } }

func strays(write, left change) func(*Checker) {
	return func(c *Checker) {
		e := effect(write)
		e.Stray = true
		c.Judge(e)
		c.Finish(changed(unlocked, left), Ending{Phase: "aborted", Aborted: true})
	}
}

func takesDown(machine string, wipes bool, changes ...change) func(*Checker) {
	return func(c *Checker) {
		e := effect(append(changes, nothing)...)
		e.Machine, e.Wipes = machine, wipes
		c.Judge(e)
	}
}

func database(data Data) change {
	data.Workload, data.Name, data.UID, data.Node = "shop/db", "data", "db", "old-3"
	return func(w *World) { w.Data = []Data{data} }
}

func deleteData(w *World) { w.Data[0].Deleted = true }

// allowed runs some steps once the database's loss is allowed and named.
func allowed(steps ...func(*Checker)) func(*Checker) {
	return func(c *Checker) {
		c.request.AllowDataLossOf = []string{"shop/db"}
		c.Named("shop/db", "data")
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
		{"an empty broker's claim is deleted", none, does(deleteClaim(3))},
		{"a claim is deleted while its broker could not come back", RehearseBeforeHarm, does(obstacle(time.Hour), deleteClaim(3))},
		{"the obstacle has only just come", none, does(obstacle(time.Second), deleteClaim(3))},
		{"a claim with a replica is deleted", ProofBeforeLoss, does(deleteClaim(0))},
		{"a machine with a replica is removed", ProofBeforeLoss, takesDown("old-0", true)},
		{"a machine with a replica is rebooted", none, takesDown("old-0", false)},
		{"a rebuild has enough copies", none, rebuilds(deleteClaim(0))},
		{"a rebuild has too few copies", ProofBeforeLoss, rebuilds(lagging, deleteClaim(0))},
		{"a voter's claim is deleted while another is behind", ProofBeforeLoss, does(noPartitions, voterBehind, deleteClaim(0))},
		{"a deletion has its proof", none, deletesAndRecords(Proof{Subject: "claim x (claim-3)", Evidence: "empty"})},
		{"only another's proof is recorded", ProofBeforeLoss, deletesAndRecords(Proof{Subject: "claim x (claim-2)", Evidence: "empty"})},

		{"a claim is deleted after an error", UnknownIsNotGone, func(c *Checker) {
			e := effect(deleteClaim(3))
			e.Informed = false
			c.Judge(e)
		}},
		{"a pod is forced off a machine that runs", UnknownIsNotGone, does(force)},
		{"a pod is forced off a machine that is off", none, does(func(w *World) { w.Nodes[3].Running = false }, force)},
		{"the node of a running machine is deleted", UnknownIsNotGone, does(func(w *World) { w.Nodes = w.Nodes[:3] })},
		{"success is claimed for a node that was not upgraded", UnknownIsNotGone, ends(Ending{Phase: "succeeded"})},

		{"a late delete hits the new claim", IdentityIsPinned, does(func(w *World) { w.Claims[3].Born = noon.Add(time.Minute) }, deleteClaim(3))},
		{"a deletion names no UID", IdentityIsPinned, func(c *Checker) {
			e := effect(deleteClaim(3))
			e.Unpinned = true
			c.Judge(e)
		}},
		{"a late eviction hits the new pod", IdentityIsPinned, does(func(w *World) { w.Pods[3].Born = noon.Add(time.Minute) }, evict(3))},

		{"two brokers run on one machine", ClientsComeFirst, does(func(w *World) { w.Claims[3].Node, w.Pods[3].Node = "old-0", "old-0" })},

		{"one broker is stopped", none, does(evict(0))},
		{"a broker is stopped while another lags", QuorumsHold, does(lagging, evict(0))},
		{"a broker is stopped while another is stopping", QuorumsHold, does(evict(1), evict(0))},
		{"a machine is rebooted under a broker while another lags", QuorumsHold, takesDown("old-0", false, lagging)},
		{"the other failed too late to be seen", none, struck(time.Second)},
		{"the other failed long before", QuorumsHold, struck(time.Minute)},
		{"a voter is stopped while another is behind", QuorumsHold, does(noPartitions, voterBehind, evict(0))},
		{"a replica is dropped and none added", QuorumsHold, does(func(w *World) { w.Partitions[0].Target = []int32{1, 2} })},

		{"a claim on another node is deleted", OnlyARequestDestroys, does(noPartitions, deleteClaim(1))},
		{"a network disk is deleted", OnlyARequestDestroys, does(func(w *World) { w.Claims[3].Node = "" }, deleteClaim(3))},
		{"another node's broker is decommissioned", OnlyARequestDestroys, does(func(w *World) { w.Members[1].Leaving = true })},
		{"another node's broker is stopped", OnlyARequestDestroys, does(evict(1))},
		{"a disk that was to be kept is deleted", OnlyARequestDestroys, func(c *Checker) {
			c.request.KeepsDisks = true
			c.Judge(effect(deleteClaim(3)))
		}},

		{"an abort leaves nothing", none, ends(aborted)},
		{"a cordon is left", UndoOursOnly, ends(aborted, cordon)},
		{"a cordon is left and explained", none, ends(Ending{Phase: "aborted", Aborted: true, Notes: []string{"Node old-0 stays cordoned: ..."}}, cordon)},
		{"a mark is left", UndoOursOnly, ends(aborted, func(w *World) { w.Marks = []string{"decant/stage"} })},
		{"the lock is left", UndoOursOnly, ends(aborted, func(w *World) { w.Lock = "u" })},
		{"a surge broker is left", UndoOursOnly, ends(aborted, func(w *World) { w.Brokers++ })},
		{"a broker is left decommissioned", UndoOursOnly, ends(aborted, func(w *World) { w.Members = w.Members[1:] })},
		{"a machine is left", UndoOursOnly, ends(Ending{Phase: "aborted", Aborted: true, Machines: 1})},
		{"a maintenance flag is left", UndoOursOnly, ends(aborted, flag(0))},
		{"a person's throttle is removed", UndoOursOnly, ends(aborted, func(w *World) { w.Throttles = nil })},
		{"a stray write leaves a flag", none, strays(flag(0), flag(0))},
		{"another flag is left than the stray write's", UndoOursOnly, strays(flag(0), flag(1))},
		{"a person's cordon is lifted", UndoOursOnly, func(c *Checker) {
			c.PersonChanged(noon, healthy(), changed(cordon))
			c.Judge(effect(cordon, func(w *World) { w.Nodes[0].Cordoned = false }))
		}},

		{"a broker is stopped without the lock", OneOperation, does(unlocked, evict(0))},
		{"a rival's lock is removed", OneOperation, does(func(w *World) { w.Lock = "rival" }, unlocked)},

		{"it stays blocked in a mended world", BlockedIsAState, ends(Ending{Phase: "blocked"})},
		{"it fails where it should wait", BlockedIsAState, ends(Ending{Phase: "failed"})},
		{"a blocker names no fix", BlockedIsAState, ends(Ending{Phase: "aborted", Aborted: true, Blockers: []Blocker{{Reason: "r", Subject: "s", Message: "m"}}})},

		{"a database is wiped without an allowance", NoDataUnnamed, func(c *Checker) {
			c.Named("shop/db", "data")
			takesDown("old-3", true, database(Data{PVC: true}))(c)
		}},
		{"a database is wiped that nothing has named", NoDataUnnamed, func(c *Checker) {
			c.request.AllowDataLossOf = []string{"shop/db"}
			takesDown("old-3", true, database(Data{PVC: true}))(c)
		}},
		{"an emptyDir is evicted without an allowance", NoDataUnnamed, does(database(Data{}), deleteData)},
		{"an allowed emptyDir is evicted", none, allowed(does(database(Data{}), deleteData))},
		{"an allowed PVC is deleted before its machine is gone", NoDataUnnamed, allowed(does(database(Data{PVC: true, Off: true}), deleteData))},
		{"an allowed PVC is deleted after it", none, allowed(does(database(Data{PVC: true, Gone: true}), deleteData))},
		{"an allowed PVC is left on a machine that is gone", NoDataUnnamed, allowed(takesDown("old-3", true, database(Data{PVC: true})), ends(aborted, database(Data{PVC: true, Gone: true})))},
	}
	var broken []Rule
	for _, c := range cases {
		broken = append(broken, c.breaks)
		t.Run(c.name, func(t *testing.T) {
			checker := New(Request{Upgrade: "u", Nodes: []string{"old-0", "old-3"}}, healthy())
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
	assert.Subset(t, broken, []Rule{NoDataUnnamed, ClientsComeFirst})
}
